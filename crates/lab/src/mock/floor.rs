//! `highwater-lab floor`: the least CPU per request that a server can spend.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use highwater_io::floor::{self, Canned};
use socket2::{Domain, Socket, Type};

use crate::exit;

const LARGEST_ANSWER: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// How it learns of events
    #[arg(long, value_enum, default_value = "uring")]
    driver: Driver,
    /// The size of a reply's body
    #[arg(long, value_name = "SIZE", default_value = "1B")]
    body_size: ByteSize,
    /// Close each connection after its first answer
    #[arg(long)]
    close: bool,
    /// Replies in each answer, for a client that pipelines that many requests
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    replies: u16,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Driver {
    Uring,
    Epoll,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let size = args.body_size.as_u64();
    if size.saturating_mul(args.replies.into()) > LARGEST_ANSWER {
        return Err(exit::usage(
            "--body-size times --replies must be at most 1GiB",
        ));
    }
    let connection = if args.close {
        "Connection: close\r\n"
    } else {
        ""
    };
    let mut reply =
        format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n{connection}\r\n").into_bytes();
    reply.resize(reply.len() + size as usize, b'x');
    let canned = Canned {
        reply: reply.repeat(args.replies.into()).leak(),
        then_close: args.close,
    };

    let listener =
        listen(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = listener.local_addr()?.as_socket().unwrap_or(args.listen);
    eprintln!("highwater-lab: floor on http://{address}/");
    let Err(error) = match args.driver {
        Driver::Uring => floor::serve_on_uring(listener.into(), canned),
        Driver::Epoll => floor::serve_on_epoll(listener.into(), canned),
    };
    Err(error).context("the floor's loop failed")
}

fn listen(address: SocketAddr) -> std::io::Result<Socket> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    highwater_io::tcp::defer_accept(socket.as_fd(), Duration::from_secs(1))?;
    socket.bind(&address.into())?;
    socket.listen(65_535)?;
    Ok(socket)
}
