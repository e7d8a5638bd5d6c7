//! epoll, whose interest set lives in the kernel. A descriptor joins the set when an operation
//! first would block, so a connection that is answered at once never does.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

use super::Poller;
use crate::driver::direct::last_errno;
use crate::driver::slot::{Events, Interest, Token};

const EVENTS_PER_WAIT: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Edge,
    Level,
}

pub struct Epoll {
    set: OwnedFd,
    trigger: Trigger,
    ready: Vec<libc::epoll_event>,
    /// Whether `epoll_pwait2`, with its timeout in nanoseconds, is there and allowed.
    precise: bool,
}

impl Epoll {
    pub fn new(trigger: Trigger) -> io::Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self {
            set,
            trigger,
            ready: Vec::with_capacity(EVENTS_PER_WAIT),
            precise: true,
        })
    }

    fn fill_ready(&mut self, timeout: Option<Duration>) -> Result<(), Errno> {
        let (set, into, room) = (
            self.set.as_raw_fd(),
            self.ready.as_mut_ptr(),
            EVENTS_PER_WAIT as i32,
        );
        let exact = timeout.filter(|timeout| self.precise && !timeout.is_zero());
        let count = if let Some(Ok(timeout)) = exact.map(Timespec::try_from) {
            let (timeout, no_mask) = (&raw const timeout, 0usize);
            // SAFETY: `ready` has room for `room` events, and `timeout` is a kernel timespec.
            unsafe {
                libc::syscall(
                    libc::SYS_epoll_pwait2,
                    set,
                    into,
                    room,
                    timeout,
                    no_mask,
                    0usize,
                )
            }
        } else {
            let millis = |timeout: Duration| timeout.as_micros().div_ceil(1000).min(1 << 30) as i32;
            // SAFETY: `ready` has room for `room` events.
            unsafe { libc::epoll_wait(set, into, room, timeout.map_or(-1, millis)) }.into()
        };
        let count = usize::try_from(count).map_err(|_| last_errno())?;
        // SAFETY: the kernel has written that many events.
        unsafe { self.ready.set_len(count) };
        Ok(())
    }
}

impl Poller for Epoll {
    const EXACT: bool = true;

    fn update(
        &mut self,
        fd: RawFd,
        token: Token,
        old: Interest,
        new: Interest,
    ) -> Result<(), Errno> {
        let operation = match (old, new) {
            (Interest::NONE, _) => libc::EPOLL_CTL_ADD,
            (_, Interest::NONE) => libc::EPOLL_CTL_DEL,
            _ => libc::EPOLL_CTL_MOD,
        };
        let events = match self.trigger {
            Trigger::Edge => Events::wanted_for(new).0 | libc::EPOLLET as u32,
            Trigger::Level => Events::wanted_for(new).0,
        };
        let mut event = libc::epoll_event {
            events,
            u64: token.bits(),
        };
        // SAFETY: the kernel only reads `event`.
        match unsafe { libc::epoll_ctl(self.set.as_raw_fd(), operation, fd, &mut event) } {
            0 => Ok(()),
            _ => Err(last_errno()),
        }
    }

    /// Closing takes a descriptor out of the set.
    fn closing(&mut self, _: RawFd, _: Token, _: Interest) {}

    fn repeats(&self, _: RawFd) -> bool {
        self.trigger == Trigger::Level
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<()> {
        match self.fill_ready(timeout) {
            Ok(()) | Err(Errno::INTR) => {}
            Err(Errno::NOSYS | Errno::PERM) if self.precise => self.precise = false,
            Err(errno) => return Err(errno.into()),
        }
        events.extend(
            self.ready
                .drain(..)
                .map(|event| (Token::from_bits(event.u64), Events(event.events))),
        );
        Ok(())
    }
}
