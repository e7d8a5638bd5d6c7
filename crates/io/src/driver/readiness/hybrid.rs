//! Signals under light load and `poll` under heavy load, as Provos and Lever proposed.
//!
//! Both work from one interest set, so a switch rebuilds nothing. The driver switches to `poll`
//! when the signal queue overflows or stays occupied, and back after [`MIN_QUIET_TIME`] of light
//! load.

use std::io;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::Poller;
use super::rtsig::{Rtsig, SignalBatch};
use crate::driver::slot::{Events, Interest, Token};
use crate::meter::{self, Count};

/// Polling begins when this many signals have been taken without finding the queue empty.
const MAX_SIGNAL_BACKLOG: usize = 64;
/// A poll that finds this many events has done better than as many signals would have.
const BUSY_POLL: usize = 8;
/// Signals return after this long without a busy turn, so there are at most 20 switches a second.
const MIN_QUIET_TIME: Duration = Duration::from_millis(100);

pub struct Hybrid {
    rtsig: Rtsig,
    mode: Mode,
}

#[derive(Clone, Copy)]
enum Mode {
    Signals { backlog: usize },
    Polling { until: Instant },
}

impl Hybrid {
    pub fn new(batch: usize) -> io::Result<Self> {
        Ok(Self {
            rtsig: Rtsig::new(batch)?,
            mode: Mode::Signals { backlog: 0 },
        })
    }

    fn take_signals(
        &mut self,
        backlog: usize,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<Mode> {
        // A wait that may sleep does not tell whether the queue was empty.
        let timeout = if backlog > 0 {
            Some(Duration::ZERO)
        } else {
            timeout
        };
        if let SignalBatch::Signals { count, maybe_more } =
            self.rtsig.take_signals(timeout, events)?
            && backlog + count < MAX_SIGNAL_BACKLOG
        {
            let backlog = if maybe_more { backlog + count } else { 0 };
            return Ok(Mode::Signals { backlog });
        }
        meter::add(Count::HybridSwitches, 1);
        self.rtsig.suspend();
        Ok(Mode::Polling {
            until: Instant::now() + MIN_QUIET_TIME,
        })
    }

    fn poll(
        &mut self,
        until: Instant,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<Mode> {
        let left = until.saturating_duration_since(Instant::now());
        let sleep = timeout.map_or(left, |timeout| timeout.min(left));
        self.rtsig.poll_all(Some(sleep), events)?;
        let has_work_left = timeout == Some(Duration::ZERO);
        if has_work_left || events.len() >= BUSY_POLL {
            let until = Instant::now() + MIN_QUIET_TIME;
            return Ok(Mode::Polling { until });
        }
        if !left.is_zero() {
            return Ok(Mode::Polling { until });
        }
        meter::add(Count::HybridSwitches, 1);
        events.clear();
        self.rtsig.resume(events)?;
        Ok(Mode::Signals { backlog: 0 })
    }
}

impl Poller for Hybrid {
    const EXACT: bool = Rtsig::EXACT;

    fn update(
        &mut self,
        fd: RawFd,
        token: Token,
        old: Interest,
        new: Interest,
    ) -> Result<(), Errno> {
        self.rtsig.update(fd, token, old, new)
    }

    fn closing(&mut self, fd: RawFd, token: Token, old: Interest) {
        self.rtsig.closing(fd, token, old);
    }

    fn share(&mut self, fd: RawFd) {
        self.rtsig.share(fd);
    }

    fn repeats(&self, fd: RawFd) -> bool {
        matches!(self.mode, Mode::Polling { .. }) || self.rtsig.repeats(fd)
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<()> {
        self.mode = match self.mode {
            Mode::Signals { backlog } => self.take_signals(backlog, timeout, events)?,
            Mode::Polling { until } => self.poll(until, timeout, events)?,
        };
        Ok(())
    }
}
