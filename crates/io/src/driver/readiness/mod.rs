//! The backend for mechanisms that only say when a system call may succeed.

mod epoll;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

pub use epoll::Epoll;
use rustix::io::Errno;

use super::Backend;
use super::slot::{Events, Interest, Slot, Slots, Token};

/// A mechanism that reports descriptors which have become ready.
pub trait Poller {
    /// Changes what is reported for `fd` from `old` to `new`.
    fn update(
        &mut self,
        fd: RawFd,
        token: Token,
        old: Interest,
        new: Interest,
    ) -> Result<(), Errno>;

    /// Like an update to no interest, for a descriptor that is about to be closed.
    fn closing(&mut self, fd: RawFd, token: Token, old: Interest);

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<()>;
}

pub struct Readiness<P> {
    poller: P,
    events: Vec<(Token, Events)>,
}

impl<P> Readiness<P> {
    pub fn new(poller: P) -> Self {
        Self {
            poller,
            events: Vec::new(),
        }
    }
}

impl<P: Poller> Backend for Readiness<P> {
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.poller.wait(timeout, &mut self.events)
    }

    fn dispatch(&mut self, slots: &mut Slots) {
        for (token, events) in self.events.drain(..) {
            if let Some(slot) = slots.get(token) {
                slot.on_events(events);
            }
        }
    }

    fn arm(&mut self, slot: &mut Slot, interest: Interest) {
        let old = slot.armed;
        let new = Interest {
            read: old.read | interest.read,
            write: old.write | interest.write,
        };
        if new == old {
            return;
        }
        match self.poller.update(slot.fd, slot.token, old, new) {
            Ok(()) => slot.armed = new,
            // A socket that cannot be watched would wait for ever, so it fails instead.
            Err(errno) => {
                slot.input_end = Some(Err(errno));
                slot.on_send_error(errno);
                slot.on_events(Events(libc::POLLERR as u32));
            }
        }
    }

    fn forget(&mut self, slot: &mut Slot) {
        let old = std::mem::take(&mut slot.armed);
        if old != Interest::default() {
            // Events that still come name a generation that has passed.
            let _ = self
                .poller
                .update(slot.fd, slot.token, old, Interest::default());
        }
    }

    fn close(&mut self, slot: &mut Slot) {
        self.poller.closing(slot.fd, slot.token, slot.armed);
        // SAFETY: the slot owns its descriptor, and is closed once.
        drop(unsafe { OwnedFd::from_raw_fd(slot.fd) });
    }
}
