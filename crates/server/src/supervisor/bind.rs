//! Opens the listening sockets: as many as the model wants on a TCP address, and one on a Unix path.
//!
//! Accepted sockets inherit their options from these.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::anyhow;
use highwater_io::tcp;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::{Address, Config, Dispatch, Listen};
use crate::worker::listen_queue::{self, DEFER_ACCEPT};

/// How long to retry a busy address: the workers of a killed forking server hold its sockets for a
/// moment.
const BIND_RETRY_TIME: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(20);

/// The address with its port filled in, and its sockets. `None` if it is optional and missing.
pub fn bind_new(
    listen: &Listen,
    config: &Config,
    workers: usize,
) -> anyhow::Result<Option<(Address, Vec<Socket>)>> {
    match bind(&listen.address, config, workers) {
        Ok(bound) => Ok(Some(bound)),
        Err(error) if listen.optional && is_missing_address(&error) => Ok(None),
        Err(error) => Err(explain(&listen.address, &error)),
    }
}

/// Adds `SO_REUSEPORT` sockets to inherited ones until each worker has its own. If that needs a
/// privilege that was dropped, the workers share the existing sockets.
pub fn add_reuseport_sockets(
    sockets: &mut Vec<Socket>,
    address: SocketAddr,
    workers: usize,
    dispatch: &Dispatch,
) {
    let with_ipv4 = sockets[0].only_v6().is_ok_and(|only| !only);
    let _ = add_sockets(sockets, address, with_ipv4, workers, dispatch);
}

/// Resets an inherited listener's options and backlog to this configuration's.
pub fn reset(socket: &Socket, address: &Address, dispatch: &Dispatch) {
    // On a listener these fail only where there is nothing to undo.
    if matches!(address, Address::Tcp(_)) {
        let _ = set_tcp_options(socket, dispatch);
    }
    let _ = start_listening(socket, dispatch);
}

fn bind(address: &Address, config: &Config, workers: usize) -> io::Result<(Address, Vec<Socket>)> {
    let (dispatch, give_up) = (&config.dispatch, Instant::now() + BIND_RETRY_TIME);
    loop {
        let attempt = match address {
            Address::Tcp(address) => bind_tcp(
                *address,
                takes_ipv4_too(*address, &config.listen),
                workers,
                dispatch,
            ),
            Address::Unix(path) => bind_unix(path, dispatch),
        };
        let is_in_use = matches!(&attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse);
        if !(is_in_use && dispatch.model.forks() && Instant::now() < give_up) {
            return attempt;
        }
        thread::sleep(RETRY);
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
) -> io::Result<(Address, Vec<Socket>)> {
    // The first socket binds without `SO_REUSEPORT`, so a port that another server has is an error
    // and is not silently shared. It gains the option once the port is ours.
    let first = tcp_socket(address, with_ipv4, dispatch)?;
    listen(&first, &address.into(), dispatch)?;
    let address = first.local_addr()?.as_socket().unwrap_or(address);
    let mut sockets = vec![first];
    add_sockets(&mut sockets, address, with_ipv4, workers, dispatch)?;
    Ok((Address::Tcp(address), sockets))
}

fn add_sockets(
    sockets: &mut Vec<Socket>,
    address: SocketAddr,
    with_ipv4: bool,
    wanted: usize,
    dispatch: &Dispatch,
) -> io::Result<()> {
    while sockets.len() < wanted {
        sockets[0].set_reuse_port(true)?;
        let socket = tcp_socket(address, with_ipv4, dispatch)?;
        socket.set_reuse_port(true)?;
        listen(&socket, &address.into(), dispatch)?;
        sockets.push(socket);
    }
    Ok(())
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
    set_tcp_options(&socket, dispatch)?;
    Ok(socket)
}

fn set_tcp_options(socket: &Socket, dispatch: &Dispatch) -> io::Result<()> {
    socket.set_tcp_nodelay(dispatch.nodelay)?;
    if let Some(bytes) = dispatch.send_buffer {
        socket.set_send_buffer_size(bytes)?;
    }
    tcp::defer_accept(socket.as_fd(), DEFER_ACCEPT)
}

fn listen(socket: &Socket, address: &SockAddr, dispatch: &Dispatch) -> io::Result<()> {
    socket.bind(address)?;
    start_listening(socket, dispatch)
}

fn start_listening(socket: &Socket, dispatch: &Dispatch) -> io::Result<()> {
    let size = dispatch.listen_queue.unwrap_or(listen_queue::MAX_BACKLOG);
    socket.listen(size.try_into().unwrap_or(i32::MAX))?;
    // Delaying the ACK saves a packet on each connection. A Unix socket has no such option.
    let _ = tcp::set_quick_ack(socket.as_fd(), false);
    Ok(())
}

fn bind_unix(path: &Path, dispatch: &Dispatch) -> io::Result<(Address, Vec<Socket>)> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    remove_if_stale(path);
    listen(&socket, &SockAddr::unix(path)?, dispatch)?;
    Ok((Address::Unix(path.into()), vec![socket]))
}

/// Removes a socket file on which nobody listens, and nothing else.
pub fn remove_if_stale(path: &Path) {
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
