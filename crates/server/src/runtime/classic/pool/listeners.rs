//! The listeners that all workers share. Each address has one queue, and any worker may accept from
//! it.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use highwater_io::tcp;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;
use rustix::net::{SocketFlags, acceptfrom_with};

use crate::telemetry::counters::{Counter, Counters};
use crate::worker::{Accepted, Listening, is_connections_fault};

pub struct SharedListeners {
    listeners: RwLock<Vec<Listening>>,
    /// The listener to try first, so that a busy one cannot starve the others.
    next: AtomicUsize,
}

/// One worker's epoll set over the listeners. `EPOLLEXCLUSIVE` wakes one worker for each
/// connection, as a blocking `accept` would.
pub struct AcceptWaiter(OwnedFd);

/// What woke the manager.
#[derive(Default)]
pub struct Wakeup {
    pub by_notification: bool,
    pub by_client: bool,
}

impl SharedListeners {
    pub fn new(listeners: Vec<Listening>) -> Self {
        Self {
            listeners: RwLock::new(listeners),
            next: AtomicUsize::new(0),
        }
    }

    /// An accept phase: gives `take` up to `limit` connections, and never blocks.
    pub fn accept(
        &self,
        limit: usize,
        counters: Counters,
        mut take: impl FnMut(Accepted),
    ) -> io::Result<()> {
        let (listeners, began) = (self.listeners(), Instant::now());
        let first = self.next.fetch_add(1, Ordering::Relaxed);
        let (mut taken, mut outcome) = (0, Ok(()));
        for offset in 0..listeners.len() {
            let listener = &listeners[first.wrapping_add(offset) % listeners.len()];
            while taken < limit && outcome.is_ok() {
                match accept_one(listener) {
                    Ok(accepted) => {
                        take(accepted);
                        taken += 1;
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        counters.add(Counter::AcceptsBlocked, 1);
                        break;
                    }
                    Err(error) if is_connections_fault(&error) => {}
                    Err(error) => outcome = Err(error),
                }
            }
        }
        counters.accept_phase(taken as u64);
        counters.add_time(Counter::AcceptTime, began.elapsed());
        outcome
    }

    /// How many connections wait. A Unix socket tells only whether any do.
    pub fn waiting(&self) -> usize {
        let length = |listener: &Listening| match tcp::Info::of(listener.socket.as_fd()) {
            Ok(info) => info.listen_queue() as usize,
            Err(_) => {
                let mut watched = [PollFd::new(&listener.socket, PollFlags::IN)];
                poll(&mut watched, Some(&Timespec::default())).unwrap_or(0)
            }
        };
        self.listeners().iter().map(length).sum()
    }

    /// Sleeps until a notification, a signal or, if `for_clients`, a connection arrives.
    pub fn wait(
        &self,
        notifier: BorrowedFd<'_>,
        for_clients: bool,
        timeout: Option<Duration>,
    ) -> io::Result<Wakeup> {
        let listeners = self.listeners();
        let sockets = listeners.iter().filter(|_| for_clients);
        let mut watched: Vec<_> = std::iter::once(notifier)
            .chain(sockets.map(|listener| listener.socket.as_fd()))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        match poll(&mut watched, timespec(timeout).as_ref()) {
            Err(Errno::INTR) => return Ok(Wakeup::default()),
            other => other?,
        };
        let is_ready = |fd: &PollFd<'_>| !fd.revents().is_empty();
        Ok(Wakeup {
            by_notification: is_ready(&watched[0]),
            by_client: watched[1..].iter().any(is_ready),
        })
    }

    pub fn waiter(&self) -> io::Result<AcceptWaiter> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let flags = epoll::EventFlags::IN | epoll::EventFlags::EXCLUSIVE;
        for listener in self.listeners().iter() {
            epoll::add(&set, &listener.socket, epoll::EventData::new_u64(0), flags)?;
        }
        Ok(AcceptWaiter(set))
    }

    /// Closes this process's descriptors. An address is free once every process has done so.
    pub fn close(&self) {
        let listeners = self.listeners.write();
        listeners.unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn listeners(&self) -> RwLockReadGuard<'_, Vec<Listening>> {
        let listeners = self.listeners.read();
        listeners.unwrap_or_else(PoisonError::into_inner)
    }
}

impl AcceptWaiter {
    /// Whether a connection waits. False after a signal, or after `timeout`.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<bool> {
        let mut events = [MaybeUninit::uninit()];
        match epoll::wait(&self.0, &mut events, timespec(timeout).as_ref()) {
            Ok((ready, _)) => Ok(!ready.is_empty()),
            Err(Errno::INTR) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }
}

fn accept_one(listener: &Listening) -> io::Result<Accepted> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let (socket, peer) = acceptfrom_with(&listener.socket, flags)?;
    let peer = peer.and_then(|peer| SocketAddr::try_from(peer).ok());
    Ok(Accepted {
        socket,
        peer: peer.map(|address| address.ip()),
        options: listener.options,
    })
}

fn timespec(timeout: Option<Duration>) -> Option<Timespec> {
    timeout.and_then(|timeout| timeout.try_into().ok())
}
