//! A listening socket, as one loop sees it.
//!
//! The driver only says that connections wait. Accepting is a plain system call on every driver, so
//! the caller's limit is exact, and what it leaves stays in the kernel's queue.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags};

use crate::driver::{self, Token};

pub struct Listener {
    socket: Arc<OwnedFd>,
    token: Token,
    /// A ring is torn down some milliseconds after its process, and would keep the port taken for
    /// that long. So it watches an epoll set, which holds no reference, in the listener's place.
    _epoll_proxy: Option<OwnedFd>,
}

impl Listener {
    /// Watches a non-blocking listening socket, which other loops may share.
    pub fn new(socket: Arc<OwnedFd>) -> io::Result<Self> {
        let mut epoll_proxy = None;
        if driver::with(|driver| driver.holds_files()) {
            let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            epoll::add(
                &set,
                &socket,
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )?;
            epoll_proxy = Some(set);
        }
        let watched = epoll_proxy.as_ref().unwrap_or(&socket).as_raw_fd();
        let is_unix = rustix::net::sockopt::socket_domain(&socket)? == AddressFamily::UNIX;
        let token = driver::with(
            |driver| match is_unix || driver.options().shared_listeners {
                true => driver.watch_shared(watched),
                false => driver.watch(watched),
            },
        );
        Ok(Self {
            socket,
            token,
            _epoll_proxy: epoll_proxy,
        })
    }

    /// Whether connections may be waiting. While this holds, the listener wakes no loop.
    #[inline]
    pub fn is_ready(&self) -> bool {
        driver::with(|driver| driver.is_readable(self.token))
    }

    /// The next connection, non-blocking, with its address if that is wanted and is an IP address.
    /// `None` means that the queue is empty.
    pub fn accept(&self, with_address: bool) -> io::Result<Option<(OwnedFd, Option<SocketAddr>)>> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted = if with_address {
            rustix::net::acceptfrom_with(&self.socket, flags)
                .map(|(fd, peer)| (fd, peer.and_then(|peer| peer.try_into().ok())))
        } else {
            rustix::net::accept_with(&self.socket, flags).map(|fd| (fd, None))
        };
        match accepted {
            Ok(connection) => Ok(Some(connection)),
            Err(Errno::AGAIN) => {
                self.mark_drained();
                Ok(None)
            }
            Err(errno) => Err(errno.into()),
        }
    }

    /// Notes that every connection that this turn's events reported is accepted. That spares the
    /// `accept` that would fail, for which the kernel builds and frees a whole socket.
    pub fn mark_drained(&self) {
        driver::with(|driver| driver.await_readable(self.token));
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        driver::with(|driver| driver.unwatch(self.token));
    }
}
