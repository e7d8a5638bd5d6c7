//! POSIX real-time signals: the kernel queues one for each thing that happens on a socket.
//!
//! Signals do not report a socket that was ready before it subscribed, or events that came while
//! the queue was full. `poll` covers both, from an array that is always kept up to date. A signal
//! may also have outlived its descriptor: then it costs a call that would block, and no more.

use std::collections::HashSet;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use rustix::io::Errno;

use super::signal_queue::{Signal, SignalQueue};
use super::{Poll, Poller};
use crate::driver::slot::{Events, Interest, Token};
use crate::meter::{self, Count};

const AT_ONCE: Option<Duration> = Some(Duration::ZERO);

pub struct Rtsig {
    queue: SignalQueue,
    signals: Vec<Signal>,
    /// Everything that is watched.
    all: Poll,
    /// What the next wait polls: the queue, whatever sends no signals, and `poll_once`.
    polled: Poll,
    /// To be polled once.
    poll_once: Vec<RawFd>,
    subscribed: HashSet<RawFd>,
    /// An open file signals to one thread, so those that other loops watch too are polled.
    shared: HashSet<RawFd>,
}

/// The result of one read of the signal queue.
pub enum SignalBatch {
    Signals { count: usize, maybe_more: bool },
    Overflow,
}

impl Rtsig {
    pub fn new(batch: usize) -> io::Result<Self> {
        let queue = SignalQueue::new(batch)?;
        let mut polled = Poll::default();
        polled.set(queue.descriptor(), Token::nobody(), Interest::READ);
        Ok(Self {
            queue,
            signals: Vec::new(),
            all: Poll::default(),
            polled,
            poll_once: Vec::new(),
            subscribed: HashSet::new(),
            shared: HashSet::new(),
        })
    }

    /// After an overflow, events are missing until the next [`Self::resume`].
    pub fn take_signals(
        &mut self,
        mut timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<SignalBatch> {
        if !self.poll_once.is_empty() || self.polled.descriptors().len() > 1 {
            self.poll_some(timeout, events)?;
            timeout = AT_ONCE;
        }
        self.queue.take(timeout, &mut self.signals)?;
        let count = self.signals.len();
        for signal in self.signals.drain(..) {
            let Signal::Io(fd, happened) = signal else {
                meter::add(Count::SignalOverflows, 1);
                return Ok(SignalBatch::Overflow);
            };
            match self.all.get(fd) {
                // The signal may be for an earlier owner of this descriptor, so confirm a hang-up.
                Some(_) if happened.hung_up() => self.poll_once.push(fd),
                Some((token, _)) => events.push((token, happened)),
                None => {}
            }
        }
        let maybe_more = count == self.queue.batch();
        Ok(SignalBatch::Signals { count, maybe_more })
    }

    /// Discards signals from now on. [`Self::poll_all`] has to stand in for them.
    pub fn suspend(&mut self) {
        self.queue.shut();
    }

    pub fn poll_all(
        &mut self,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<()> {
        self.poll_once.clear();
        self.all.wait(timeout, events)
    }

    /// Lets signals queue again, and then polls, so that no event falls between the two.
    pub fn resume(&mut self, events: &mut Vec<(Token, Events)>) -> io::Result<()> {
        self.queue.open();
        for fd in self.all.descriptors().collect::<Vec<_>>() {
            self.route(fd);
        }
        self.poll_all(AT_ONCE, events)
    }

    /// Has a watched descriptor signal, or else be polled in every wait.
    fn route(&mut self, fd: RawFd) {
        let Some((token, interest)) = self.all.get(fd) else {
            return;
        };
        if self.subscribed.contains(&fd) || self.polled.get(fd).is_some() {
            return;
        }
        if !self.shared.contains(&fd) && self.queue.subscribe(fd).is_ok() {
            self.subscribed.insert(fd);
        } else {
            self.polled.set(fd, token, interest);
        }
    }

    fn poll_some(
        &mut self,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<()> {
        let mut once = std::mem::take(&mut self.poll_once);
        once.iter().for_each(|&fd| self.route(fd));
        once.retain(|fd| self.subscribed.contains(fd));
        for &fd in &once {
            let (token, interest) = self.all.get(fd).expect("subscribed only while watched");
            self.polled.set(fd, token, interest);
        }
        let outcome = self.polled.wait(timeout, events);
        events.retain(|&(token, _)| token != Token::nobody());
        once.drain(..).for_each(|fd| self.polled.remove(fd));
        self.poll_once = once;
        outcome
    }

    fn remove(&mut self, fd: RawFd) -> bool {
        self.all.remove(fd);
        self.polled.remove(fd);
        self.subscribed.remove(&fd)
    }
}

impl Poller for Rtsig {
    const EXACT: bool = false;

    fn update(&mut self, fd: RawFd, token: Token, _: Interest, new: Interest) -> Result<(), Errno> {
        if new == Interest::NONE {
            return match self.remove(fd) {
                true => self.queue.unsubscribe(fd),
                false => Ok(()),
            };
        }
        self.all.set(fd, token, new);
        match self.polled.get(fd) {
            Some(_) => self.polled.set(fd, token, new),
            None => self.poll_once.push(fd),
        }
        Ok(())
    }

    /// Closing ends the signals.
    fn closing(&mut self, fd: RawFd, _: Token, _: Interest) {
        self.remove(fd);
        self.shared.remove(&fd);
    }

    fn share(&mut self, fd: RawFd) {
        self.shared.insert(fd);
    }

    fn repeats(&self, fd: RawFd) -> bool {
        self.polled.get(fd).is_some()
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<()> {
        if let SignalBatch::Overflow = self.take_signals(timeout, events)? {
            self.suspend();
            self.resume(events)?;
        }
        Ok(())
    }
}
