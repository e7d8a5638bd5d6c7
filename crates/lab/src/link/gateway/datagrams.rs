//! Carries UDP, so that programs behind the link can look up names and speak QUIC.

use std::collections::HashSet;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::real_address;

/// Each exchange has a thread, until it has been quiet for a while.
const MAX_EXCHANGES: usize = 1024;
const QUIET: Timespec = Timespec {
    tv_sec: 30,
    tv_nsec: 0,
};

/// The client's address and the server's.
type Pair = (SocketAddr, SocketAddr);

pub struct Handle {
    open: HashSet<Pair>,
    started: Sender<(UdpSocket, Pair)>,
    ended: Receiver<Pair>,
}

pub fn start() -> io::Result<Handle> {
    let ((started, to_start), (to_end, ended)) = (channel(), channel());
    thread::Builder::new().spawn(move || {
        for (inner, pair @ (_, server)) in to_start {
            let ending = to_end.clone();
            let exchange = move || {
                // UDP promises nothing, so a failure only ends the exchange.
                let _ = carry(inner, server);
                let _ = ending.send(pair);
            };
            if thread::Builder::new().spawn(exchange).is_err() {
                let _ = to_end.send(pair);
            }
        }
    })?;
    Ok(Handle {
        open: HashSet::new(),
        started,
        ended,
    })
}

impl Handle {
    /// Must be called in the far side's namespace, where the socket that faces the client belongs.
    pub fn open(&mut self, client: SocketAddr, server: SocketAddr) -> io::Result<()> {
        for pair in self.ended.try_iter() {
            self.open.remove(&pair);
        }
        if self.open.contains(&(client, server)) {
            return Ok(());
        }
        if self.open.len() >= MAX_EXCHANGES {
            return Err(io::Error::other(format!(
                "{MAX_EXCHANGES} UDP exchanges are open"
            )));
        }
        let inner = datagram_socket(server)?;
        inner.set_reuse_address(true)?;
        inner.bind(&server.into())?;
        inner.connect(&client.into())?;
        self.open.insert((client, server));
        (self.started.send((inner.into(), (client, server)))).map_err(io::Error::other)
    }
}

fn carry(inner: UdpSocket, server: SocketAddr) -> io::Result<()> {
    let outer = UdpSocket::from(datagram_socket(server)?);
    outer.connect(real_address(server))?;
    let mut datagram = vec![0; 1 << 16];
    loop {
        let mut both = [&inner, &outer].map(|socket| PollFd::new(socket, PollFlags::IN));
        match poll(&mut both, Some(&QUIET)) {
            Ok(0) => return Ok(()),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        for (from, to) in [(&inner, &outer), (&outer, &inner)] {
            if let Ok(length) = from.recv(&mut datagram) {
                let _ = to.send(&datagram[..length]);
            }
        }
    }
}

fn datagram_socket(peer: SocketAddr) -> io::Result<Socket> {
    Socket::new(Domain::for_address(peer), Type::DGRAM.nonblocking(), None)
}
