//! Opens the listening sockets: as many as the model wants on a TCP address, and one on a Unix path.
//!
//! Accepted sockets inherit their options from these.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::anyhow;
use highwater_io::tcp;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::{Address, Config, Dispatch, Listen, Traits};
use crate::worker::Listening;
use crate::worker::listen_queue::{self, DEFER_ACCEPT};

/// The workers of a forking server that was killed hold its sockets for a moment longer.
const ORPHANS_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

/// An address in use. Dropping it removes a Unix socket's file.
pub struct Bound {
    address: Address,
    sockets: Vec<Arc<OwnedFd>>,
    traits: Traits,
}

pub fn all(config: &Config, workers: usize) -> anyhow::Result<Vec<Bound>> {
    let mut bound = Vec::new();
    for listen in &config.listen {
        match bind(&listen.address, config, workers) {
            Ok(mut one) => {
                one.traits = listen.traits;
                bound.push(one);
            }
            Err(error) if listen.optional && is_missing_address(&error) => {}
            Err(error) => return Err(explain(&listen.address, &error)),
        }
    }
    Ok(bound)
}

fn bind(address: &Address, config: &Config, workers: usize) -> io::Result<Bound> {
    let (dispatch, give_up) = (&config.dispatch, Instant::now() + ORPHANS_PATIENCE);
    loop {
        let attempt = match address {
            Address::Tcp(address) => bind_tcp(
                *address,
                takes_ipv4_too(*address, &config.listen),
                workers,
                dispatch,
            ),
            Address::Unix(path) => bind_unix(path, workers, dispatch),
        };
        let is_in_use = matches!(&attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse);
        if !(is_in_use && dispatch.model.forks() && Instant::now() < give_up) {
            return attempt;
        }
        thread::sleep(RETRY);
    }
}

impl Bound {
    /// The next worker's socket. The address is free again when every worker has dropped its own.
    pub fn take_listener(&mut self) -> Listening {
        let socket = self.sockets.pop().expect("a socket for each worker");
        Listening {
            socket,
            is_tcp: matches!(self.address, Address::Tcp(_)),
            traits: self.traits,
        }
    }

    pub fn url(&self) -> String {
        match &self.address {
            Address::Tcp(address) if self.traits.tls => format!("https://{address}/"),
            Address::Tcp(address) => format!("http://{address}/"),
            unix @ Address::Unix(_) => unix.to_string(),
        }
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        self.sockets.clear();
        // A successor may have taken the path while we finished our responses.
        if let Address::Unix(path) = &self.address {
            remove_if_stale(path);
        }
    }
}

/// `[::]` serves IPv4 as well, unless IPv4 has a listener of its own on that port.
fn takes_ipv4_too(address: SocketAddr, listens: &[Listen]) -> bool {
    !listens.iter().any(|other| {
        matches!(other.address, Address::Tcp(other) if other.is_ipv4() && other.port() == address.port())
    })
}

fn bind_tcp(
    address: SocketAddr,
    with_ipv4: bool,
    workers: usize,
    dispatch: &Dispatch,
) -> io::Result<Bound> {
    // The first socket binds without `SO_REUSEPORT`, so a port that another server has is an error
    // and is not silently shared. It gains the option once the port is ours.
    let first = tcp_socket(address, with_ipv4, dispatch)?;
    listen(&first, &address.into(), dispatch)?;
    first.set_reuse_port(workers > 1)?;
    let address = first.local_addr()?.as_socket().unwrap_or(address);
    let mut sockets = vec![Arc::new(first.into())];
    for _ in 1..workers {
        let socket = tcp_socket(address, with_ipv4, dispatch)?;
        socket.set_reuse_port(true)?;
        listen(&socket, &address.into(), dispatch)?;
        sockets.push(Arc::new(socket.into()));
    }
    Ok(Bound {
        address: Address::Tcp(address),
        sockets,
        traits: Traits::default(),
    })
}

fn tcp_socket(address: SocketAddr, with_ipv4: bool, dispatch: &Dispatch) -> io::Result<Socket> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    if address.is_ipv6() {
        socket.set_only_v6(!with_ipv4)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(dispatch.nodelay)?;
    if let Some(bytes) = dispatch.send_buffer {
        socket.set_send_buffer_size(bytes)?;
    }
    tcp::defer_accept(socket.as_fd(), DEFER_ACCEPT)?;
    Ok(socket)
}

fn listen(socket: &Socket, address: &SockAddr, dispatch: &Dispatch) -> io::Result<()> {
    socket.bind(address)?;
    let queue = dispatch.listen_queue.unwrap_or(listen_queue::LONGEST);
    socket.listen(queue.try_into().unwrap_or(i32::MAX))
}

fn bind_unix(path: &Path, workers: usize, dispatch: &Dispatch) -> io::Result<Bound> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    remove_if_stale(path);
    listen(&socket, &SockAddr::unix(path)?, dispatch)?;
    Ok(Bound {
        address: Address::Unix(path.into()),
        sockets: std::iter::repeat_n(Arc::new(socket.into()), workers).collect(),
        traits: Traits::default(),
    })
}

/// Removes a socket file on which nobody listens, and nothing else.
fn remove_if_stale(path: &Path) {
    let connect = || {
        Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?.connect(&SockAddr::unix(path)?)
    };
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
        && connect().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        // If this fails, so does the next bind, with its own message.
        let _ = fs::remove_file(path);
    }
}

fn is_missing_address(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL)
    )
}

fn explain(address: &Address, error: &io::Error) -> anyhow::Error {
    let cause = match (error.kind(), address) {
        (io::ErrorKind::AddrInUse, _) => {
            "address already in use (stop what has it, or choose another with --listen)".into()
        }
        (io::ErrorKind::PermissionDenied, Address::Tcp(_)) => {
            "permission denied (use a port above 1023, or grant CAP_NET_BIND_SERVICE)".into()
        }
        (io::ErrorKind::AddrNotAvailable, _) => "this machine has no such address".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot listen on {address}: {cause}")
}
