//! Takes over the connection that inetd, or a program like it, has made our standard input.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, ensure};
use rustix::fs::fstat;
use rustix::stdio;
use socket2::{Socket, Type};

use crate::config::{Config, ListenerOptions, Root};
use crate::telemetry::error_log;
use crate::worker::Accepted;

/// Redirects every standard stream that is the connection to `/dev/null`. Otherwise a log line
/// would land in a response, and the client would not see the close.
pub fn take_connection(config: &Config) -> anyhow::Result<Accepted> {
    let socket = Socket::from(io::stdin().as_fd().try_clone_to_owned()?);
    let peer = socket
        .peer_addr()
        .ok()
        .filter(|_| socket.r#type().is_ok_and(|kind| kind == Type::STREAM))
        .context(
            "--model inetd needs a connected stream socket as standard input \
             (use `stream nowait` with inetd, or Accept=yes with systemd)",
        )?;
    let is_connection = |stream| is_same_file(stream, socket.as_fd());
    let logs_to_stdout = config.logs().any(|log| log.path.is_none());
    ensure!(
        !(logs_to_stdout && is_connection(stdio::stdout())),
        "--access-log - would write to the client under --model inetd (give a path)"
    );

    socket.set_nonblocking(true)?;
    if peer.as_socket().is_some() {
        socket.set_tcp_nodelay(config.dispatch.nodelay)?;
    }
    if let Some(bytes) = config.dispatch.send_buffer {
        socket.set_send_buffer_size(bytes)?;
    }

    let null = File::options().read(true).write(true).open("/dev/null");
    let null = null.context("cannot open /dev/null")?;
    stdio::dup2_stdin(&null)?;
    if is_connection(stdio::stdout()) {
        stdio::dup2_stdout(&null)?;
    }
    if is_connection(stdio::stderr()) {
        stdio::dup2_stderr(&null)?;
    }
    if let Err(error) = config.sites.roots().try_for_each(Root::check) {
        error_log::post(format!("{error:#}"));
    }
    Ok(Accepted {
        socket: socket.into(),
        peer: peer.as_socket().map(|address| address.ip()),
        options: ListenerOptions {
            tls: config.sites.first_with_certificate().is_some(),
            ..ListenerOptions::default()
        },
    })
}

fn is_same_file(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> bool {
    let identity = |fd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    identity(one).is_ok_and(|one| identity(other) == Ok(one))
}
