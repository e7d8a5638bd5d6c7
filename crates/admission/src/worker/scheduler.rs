//! Decides what a turn of the loop begins: how many new connections, and which requests.

use std::collections::VecDeque;
use std::mem::take;
use std::time::{Duration, Instant};

use super::{LATE_TARGETS, Meter, QueueSample, RequestSample};
use crate::queue::{ClientKind, FairQueue, Priority};

/// The requests of a turn should take this fraction of the target. Its new connections may take the
/// whole target: on a slowed server, batches of 16 gave 15% more goodput than batches of 4.
const TURNS_PER_TARGET: u32 = 3;
/// Past this, a larger batch saves nothing, and its sockets no longer fit the processor's cache.
const MAX_ACCEPTS: usize = 64;
/// New and overdue connections get at least this fraction of an overloaded loop's time.
const RESERVE_DIVISOR: u32 = 32;

/// A connection whose request waits for a turn.
pub trait Waiter {
    /// Whether its input may be left unread for long, because nothing in progress depends on it.
    fn can_be_set_aside(&self) -> bool;

    /// Gives it its turn. False if it no longer waits.
    fn wake(self, delay: Delay) -> bool;
}

/// How long a request has waited when its turn comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delay {
    Short,
    /// More requests may have arrived behind it.
    OverTarget,
    /// Its client may have left.
    Late,
    /// It was late under overload, and its connection must ask for less. Report what that takes to
    /// [`Scheduler::finish_overdue`].
    Overdue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptLimit {
    /// Open connections go first in this turn.
    None,
    /// Report the time that they take to [`Scheduler::charge_reserve`].
    FromReserve(usize),
    AtMost(usize),
}

#[derive(Debug)]
pub struct Scheduler<W> {
    target: Duration,
    /// Under overload, the length that the queue is cut to.
    max_len: Option<usize>,
    /// Polls of tasks in a second of the loop's time.
    polls: Meter,
    /// A class for each priority.
    queue: FairQueue<W>,
    overdue: VecDeque<(Instant, W)>,
    /// How many more requests this turn may begin.
    quota: usize,
    /// The time that new and overdue connections may take. Negative after an overrun.
    reserve_s: f64,
    /// This turn's polls that only put a request in the queue.
    queued: usize,
    sample: RequestSample,
}

impl<W: Waiter> Scheduler<W> {
    pub fn new(target: Duration) -> Self {
        Self {
            target,
            max_len: None,
            polls: Meter::default(),
            queue: FairQueue::default(),
            overdue: VecDeque::new(),
            quota: usize::MAX,
            reserve_s: 0.0,
            queued: 0,
            sample: RequestSample::default(),
        }
    }

    /// Takes what the controller has decided.
    #[inline]
    pub fn set_state(&mut self, target: Duration, max_len: Option<usize>) {
        (self.target, self.max_len) = (target, max_len);
    }

    /// Whether the next turn has work, with or without events.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.queue.is_empty() || !self.overdue.is_empty()
    }

    /// The accept limit of a turn in which nothing else waits.
    #[inline]
    pub fn accept_batch(&self) -> usize {
        accepts_in(self.polls_per_turn())
    }

    /// Begins a turn in which `ready` tasks have events. `listen_wait` is that of the oldest new
    /// connection.
    #[inline]
    pub fn begin_turn(&mut self, now: Instant, ready: usize, listen_wait: Duration) -> AcceptLimit {
        self.quota = self.polls_per_turn();
        if let Some(max_len) = self.max_len {
            self.begin_overloaded_turn(max_len, ready)
        } else if self.oldest_wait(now) > listen_wait {
            AcceptLimit::None
        } else {
            AcceptLimit::AtMost(self.accept_batch())
        }
    }

    /// Wakes the requests that fit in this turn beside `accepted` new connections.
    #[inline]
    pub fn release(&mut self, now: Instant, accepted: usize) {
        self.quota = self.quota.saturating_sub(accepted);
        while self.quota > 0
            && let Some((since, waiter)) = self.pop()
        {
            let delay = match now - since {
                waited if waited > self.target * LATE_TARGETS => Delay::Late,
                waited if waited > self.target => Delay::OverTarget,
                _ => Delay::Short,
            };
            if waiter.wake(delay) {
                self.try_start();
            }
        }
    }

    /// Whether a request that has just arrived may begin. If not, [`Self::push`] it.
    #[inline]
    pub fn try_start(&mut self) -> bool {
        let may_start = self.may_start();
        self.quota -= usize::from(may_start);
        self.sample.queue.served += usize::from(may_start);
        may_start
    }

    /// As [`Self::try_start`], and begins nothing.
    #[inline]
    pub fn may_start(&self) -> bool {
        self.quota > 0
    }

    pub fn push(&mut self, now: Instant, priority: Priority, waiter: W) {
        // Without overload everyone is served, so a low priority must not starve.
        let priority = match self.max_len.is_some() {
            true => priority,
            false => priority.min(Priority::Normal),
        };
        let (class, client) = (priority as usize, ClientKind::Returning);
        self.queue.push(now, class, priority, client, waiter);
        self.queued += 1;
    }

    pub fn record_abandoned(&mut self) {
        self.sample.abandoned += 1;
    }

    pub fn charge_reserve(&mut self, time: Duration) {
        self.reserve_s -= time.as_secs_f64();
    }

    /// A connection that had `waited` has taken `time` to deal with its `requests`. Wakes the next,
    /// if there is time for it.
    pub fn finish_overdue(&mut self, waited: Duration, requests: usize, time: Duration) {
        self.sample.overdue_requests += requests;
        self.sample.overdue_wait += waited;
        self.charge_reserve(time);
        self.wake_overdue();
    }

    /// `polls` counts the turn's accepted connections and its polls of tasks.
    #[inline]
    pub fn end_turn(&mut self, now: Instant, busy: Duration, polls: usize) -> RequestSample {
        let polls = polls.saturating_sub(take(&mut self.queued));
        self.polls.add(polls as f64, busy, self.target);
        if self.max_len.is_some() {
            self.add_reserve((busy / RESERVE_DIVISOR).as_secs_f64());
        }
        let sample = take(&mut self.sample);
        RequestSample {
            queue: QueueSample {
                served: sample.queue.served,
                waiting: self.queue.len(),
                wait: self.oldest_wait(now),
            },
            overdue: self.overdue.len(),
            poll_cost_s: self.poll_cost_s(),
            ..sample
        }
    }

    /// The queue is cut by its length and not by its wait. Otherwise one pause of the process, as
    /// under a CPU quota, would make all of it overdue.
    #[cold]
    fn begin_overloaded_turn(&mut self, max_len: usize, ready: usize) -> AcceptLimit {
        while self.queue.len() > max_len
            && let Some(id) = self.queue.next_to_refuse(|_| 1.0)
            && let Some(waiter) = self.queue.remove(id)
        {
            match waiter.can_be_set_aside() {
                true => self.overdue.push_back((id.since, waiter)),
                false => _ = waiter.wake(Delay::Overdue),
            }
        }
        let mut spare = self.quota.saturating_sub(ready + self.queue.len());
        if !self.overdue.is_empty() {
            self.add_reserve(take(&mut spare) as f64 * self.poll_cost_s());
            self.wake_overdue();
        }
        match spare {
            1.. => AcceptLimit::AtMost(accepts_in(spare)),
            0 if self.reserve_s > 0.0 => {
                let share = self.quota.div_ceil(RESERVE_DIVISOR as usize);
                AcceptLimit::FromReserve(share.min(MAX_ACCEPTS))
            }
            0 => AcceptLimit::None,
        }
    }

    fn wake_overdue(&mut self) {
        while self.reserve_s > 0.0
            && let Some((_, waiter)) = self.overdue.pop_front()
            && !waiter.wake(Delay::Overdue)
        {}
    }

    /// Once the overload is over, those that were set aside are the oldest in the queue.
    #[inline]
    fn pop(&mut self) -> Option<(Instant, W)> {
        if self.max_len.is_none() && !self.overdue.is_empty() {
            return self.overdue.pop_front();
        }
        let (id, waiter) = (!self.queue.is_empty()).then(|| self.queue.pop(false, |_| 0.0))??;
        Some((id.since, waiter))
    }

    #[inline]
    fn oldest_wait(&self, now: Instant) -> Duration {
        match self.queue.is_empty() {
            true => Duration::ZERO,
            false => (self.queue.oldest()).map_or(Duration::ZERO, |id| now - id.since),
        }
    }

    fn add_reserve(&mut self, seconds: f64) {
        self.reserve_s = (self.reserve_s + seconds).min(self.turn_s());
    }

    /// Every poll counts, so that streams which keep the loop busy do not crowd requests out.
    #[inline]
    fn polls_per_turn(&self) -> usize {
        ((self.turn_s() / self.poll_cost_s()) as usize).max(1)
    }

    #[inline]
    fn poll_cost_s(&self) -> f64 {
        self.polls.seconds / self.polls.count.max(1.0)
    }

    #[inline]
    fn turn_s(&self) -> f64 {
        self.target.as_secs_f64() / f64::from(TURNS_PER_TARGET)
    }
}

/// The accept limit of a turn that has time for this many polls.
#[inline]
fn accepts_in(polls: usize) -> usize {
    (polls.saturating_mul(TURNS_PER_TARGET as usize)).min(MAX_ACCEPTS)
}
