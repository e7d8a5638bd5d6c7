//! The backend for mechanisms that only say when a system call may succeed.
//!
//! A descriptor stays registered for as long as that costs nothing. With a level-triggered
//! mechanism it is removed when no task acts on its events, or the loop would never sleep.

mod epoll;
mod hybrid;
mod poll;
mod rtsig;
mod select;
mod signal_queue;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

pub use epoll::{Epoll, Trigger};
pub use hybrid::Hybrid;
pub use poll::{Poll, probe};
pub use rtsig::Rtsig;
use rustix::io::Errno;
pub use select::Select;

use super::Backend;
use super::slot::{Events, Interest, Slot, Slots, Token};
use crate::meter::{self, Call, Count};

/// A mechanism that reports descriptors which have become ready.
pub trait Poller {
    /// Whether every report is true when it is made, and tells a hang-up from input.
    const EXACT: bool;

    /// Changes what is reported for `fd` from `old` to `new`. Even if they are the same, the next
    /// wait reports what is ready already.
    fn update(
        &mut self,
        fd: RawFd,
        token: Token,
        old: Interest,
        new: Interest,
    ) -> Result<(), Errno>;

    /// Like an update to no interest, for a descriptor that is about to be closed.
    fn closing(&mut self, fd: RawFd, token: Token, old: Interest) {
        let _ = self.update(fd, token, old, Interest::NONE);
    }

    /// Says that other loops may watch the same open file, before its first update.
    fn share(&mut self, _fd: RawFd) {}

    /// Whether `fd` is level-triggered: reported by every wait while it is ready.
    fn repeats(&self, fd: RawFd) -> bool;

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

impl<P: Poller> Readiness<P> {
    pub fn boxed(poller: P) -> Box<Self> {
        Box::new(Self {
            poller,
            events: Vec::new(),
        })
    }

    fn set_interest(&mut self, slot: &mut Slot, new: Interest) {
        match self.poller.update(slot.fd, slot.token, slot.armed, new) {
            Ok(()) => slot.armed = new,
            // A socket that cannot be watched would wait for ever, so it fails instead.
            Err(errno) => {
                slot.input_end = Some(Err(errno));
                slot.on_send_error(errno);
                slot.on_events(Events(libc::POLLERR as u32));
            }
        }
    }

    fn apply(&mut self, slot: &mut Slot, events: Events) {
        let is_old_news = slot.readable && events.readable();
        if self.poller.repeats(slot.fd) {
            let wanted = Interest {
                read: slot.armed.read && !is_old_news,
                write: slot.armed.write && !events.writable(),
            };
            if wanted != slot.armed {
                self.set_interest(slot, wanted);
            }
        } else if !P::EXACT {
            slot.may_have_ended |= is_old_news;
        }
        slot.on_events(events);
    }
}

impl<P: Poller> Backend for Readiness<P> {
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.poller.wait(timeout, &mut self.events)
    }

    fn dispatch(&mut self, slots: &mut Slots) {
        meter::add(Count::Events, self.events.len());
        let mut reports = std::mem::take(&mut self.events);
        for (token, events) in reports.drain(..) {
            if let Some(slot) = slots.get(token) {
                self.apply(slot, events);
            }
        }
        self.events = reports;
    }

    fn arm(&mut self, slot: &mut Slot, interest: Interest) {
        let new = slot.armed.and(interest);
        if new != slot.armed {
            self.set_interest(slot, new);
        }
    }

    fn await_room(&mut self, slot: &mut Slot) {
        self.set_interest(slot, slot.armed.and(Interest::WRITE));
    }

    fn share(&mut self, slot: &Slot) {
        self.poller.share(slot.fd);
    }

    fn forget(&mut self, slot: &mut Slot) {
        let old = std::mem::take(&mut slot.armed);
        if old != Interest::NONE {
            // If this fails, later events carry the slot's old generation and are ignored.
            let _ = self.poller.update(slot.fd, slot.token, old, Interest::NONE);
        }
    }

    fn close(&mut self, slot: &mut Slot) {
        self.poller.closing(slot.fd, slot.token, slot.armed);
        // SAFETY: the slot owns its descriptor, and is closed once.
        let fd = unsafe { OwnedFd::from_raw_fd(slot.fd) };
        meter::call(Call::Close, || drop(fd));
    }

    fn is_exact(&self) -> bool {
        P::EXACT
    }
}

/// Makes a call that takes a timeout and returns a count. An interruption counts nothing, and
/// nor does a lack of memory for the call's tables, which the next turn asks for again.
fn timed_wait(
    timeout: Option<Duration>,
    call: impl FnOnce(*const libc::timespec) -> libc::c_int,
) -> io::Result<usize> {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().min(1 << 30) as _,
        tv_nsec: timeout.subsec_nanos().into(),
    });
    match usize::try_from(call(timeout.as_ref().map_or(std::ptr::null(), |at| at))) {
        Ok(count) => Ok(count),
        Err(_) => match super::direct::last_errno() {
            Errno::INTR | Errno::AGAIN | Errno::NOMEM => Ok(0),
            errno => Err(errno.into()),
        },
    }
}
