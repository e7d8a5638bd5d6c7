//! `highwater-lab backend`: a stand-in application with N workers and a service time.
//!
//! Like most applications it does not notice that a client has left, and serves it all the same.

mod application;
mod connection;
mod route;
mod speed;
mod threads;
mod workers;

use std::cell::Cell;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use highwater_io::task::Order;
use highwater_io::{EventLoop, Listener, Options, Socket};
use rustix::io::Errno;
use signal_hook::consts::{SIGINT, SIGTERM};
use socket2::{Domain, Type};

use crate::exit::usage;
use crate::units;
use application::Application;
use route::{Route, parse_body_size};
use speed::Change;
use workers::{Distribution, Resize};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen; port 0 takes any free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// How many requests are served at once
    #[arg(long, value_name = "N", default_value = "8", value_parser = units::parse_nonzero_count)]
    workers: u32,
    /// The mean time for which a request holds a worker
    #[arg(long, value_name = "TIME", default_value = "20ms", value_parser = units::parse_duration)]
    service_time: Duration,
    /// Give the paths that start with PATH a service time of their own, such as /search=200ms.
    /// A * is any one segment. The options are skip-queue, stream and size=SIZE (repeatable)
    #[arg(long, value_name = "PATH=TIME[,OPTION...]")]
    route: Vec<Route>,
    /// Make each worker a thread that spends the service time as CPU time
    #[arg(long, conflicts_with_all = ["speed", "resize"])]
    cpu: bool,
    /// How service times vary around their mean
    #[arg(long, value_name = "LAW", default_value = "constant")]
    distribution: Distribution,
    /// Change the workers' speed, that long after the first request: 0.5@10s halves it, and 0
    /// stalls them (repeatable)
    #[arg(long, value_name = "FACTOR@TIME")]
    speed: Vec<Change>,
    /// Change the number of workers, that long after the first request: 4@10s (repeatable)
    #[arg(long, value_name = "N@TIME")]
    resize: Vec<Resize>,
    /// How many requests may wait for a worker. Any more get 503
    #[arg(long, value_name = "N", default_value = "10k", value_parser = units::parse_count)]
    queue: u32,
    /// The size of each reply's body, up to 1GiB
    #[arg(long, value_name = "SIZE", default_value = "100B", value_parser = parse_body_size)]
    body_size: usize,
    /// The same seed gives the same service times
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let application = Rc::new(Application::new(&args).map_err(usage)?);
    highwater_io::process::raise_descriptor_limit()?;
    let (mut event_loop, _) = EventLoop::best(Options::default())?;
    let stopped = watch_signals()?;
    let socket =
        listen(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = socket.local_addr()?.as_socket().unwrap_or(args.listen);
    let listener = Listener::new(Arc::new(socket.into()))?;
    eprintln!(
        "listening on http://{address}/ with {} workers at {}",
        args.workers,
        units::format_duration(args.service_time)
    );

    let mut retry = None;
    while !stopped.get() {
        let now = event_loop.get_events(retry)?;
        retry = accept_all(&listener, &application)?.map(|pause| now + pause);
        event_loop.work(Order::Ready);
    }
    let counters = serde_json::to_string(&application.counters())?;
    writeln!(io::stdout(), "{counters}")?;
    Ok(ExitCode::SUCCESS)
}

/// Gives a time after which to try again, if connections had to be left waiting.
fn accept_all(listener: &Listener, application: &Rc<Application>) -> Result<Option<Duration>> {
    while listener.is_ready() {
        match listener.accept(false) {
            Ok(Some((fd, _))) => {
                highwater_io::spawn(connection::serve(Socket::new(fd), application.clone()));
            }
            Ok(None) => break,
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CONNABORTED) => {}
            Err(_) => return Ok(Some(Duration::from_millis(10))),
        }
    }
    Ok(None)
}

fn listen(address: SocketAddr) -> io::Result<socket2::Socket> {
    let domain = Domain::for_address(address);
    let socket = socket2::Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

/// The flag is set in the turn after SIGINT or SIGTERM.
fn watch_signals() -> io::Result<Rc<Cell<bool>>> {
    let (heard, told) = UnixStream::pair()?;
    heard.set_nonblocking(true)?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, told.try_clone()?)?;
    }
    let stopped = Rc::new(Cell::new(false));
    let (heard, flag) = (Socket::new(heard.into()), stopped.clone());
    highwater_io::spawn(async move {
        let _ = heard.recv().await;
        flag.set(true);
    });
    Ok(stopped)
}
