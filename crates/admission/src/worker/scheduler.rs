//! Decides what a turn of the loop begins: how many new connections, and which requests.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{LATE_TARGETS, Meter, QueueSample, RequestSample};
use crate::queue::{ClientKind, FairQueue, Priority};

/// The requests of a turn should take this fraction of the target. Its new connections may take the
/// whole target: on a slowed server, batches of 16 gave 15% more goodput than batches of 4.
const TURNS_PER_TARGET: usize = 3;
/// Past this, a larger batch saves nothing, and its sockets no longer fit the processor's cache.
const MAX_ACCEPTS: usize = 64;
/// New and overdue connections get at least this fraction of an overloaded loop's time.
const RESERVE_DIVISOR: usize = 64;
/// Open connections that have left no time to spare for this many targets are not about to close.
/// Without overload, new connections then take their turns with them.
const STARVED_TARGETS: u32 = 4;

/// A connection whose request waits for a turn.
pub trait Waiter {
    /// Whether its input may be left unread for long, because nothing in progress depends on it.
    fn can_be_set_aside(&self) -> bool;

    /// Gives it its turn. False if it no longer waits.
    fn wake(self, delay: Delay) -> bool;
}

/// How long a request has waited when its turn comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    Short,
    /// More requests may have arrived behind it.
    OverTarget,
    /// Its client may have left.
    Late,
    /// It did not fit in the queue under overload, and its connection must ask for less. Report
    /// what that takes to [`Scheduler::finish_overdue`].
    Overdue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptLimit {
    /// A bound on any limit that the operator has set.
    Strict(usize),
    /// The automatic limit.
    Auto(usize),
}

#[derive(Debug)]
pub struct Scheduler<W> {
    target: Duration,
    /// Under overload, the length that the queue is cut to.
    max_len: Option<usize>,
    /// Polls of tasks, and accepted connections, in a second of the loop's time.
    polls: Meter,
    accepts: Meter,
    /// A class for each priority.
    queue: FairQueue<W>,
    overdue: VecDeque<(Instant, W)>,
    /// Since when no turn has had time to spare.
    full_since: Option<Instant>,
    /// The time that new and overdue connections may take. Negative after an overrun.
    reserve_s: f64,
    turn: TurnState,
}

#[derive(Debug, Default)]
struct TurnState {
    /// How many more requests it may begin.
    quota: usize,
    /// The part of the quota that new connections may take.
    accept_quota: usize,
    is_on_reserve: bool,
    /// The polls that only put a request in the queue.
    queued: usize,
    sample: RequestSample,
}

impl<W: Waiter> Scheduler<W> {
    /// Until [`Self::begin_turn`] is called, no request has to wait.
    pub fn new(target: Duration) -> Self {
        Self {
            target,
            max_len: None,
            polls: Meter::default(),
            accepts: Meter::default(),
            queue: FairQueue::default(),
            overdue: VecDeque::new(),
            full_since: None,
            reserve_s: 0.0,
            turn: TurnState::unlimited(),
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
        self.accepts_in(self.polls_per_turn())
    }

    /// Begins a turn in which `ready` tasks have events. `listen_wait` is that of the oldest new
    /// connection.
    ///
    /// Open connections go first, so that visits which have begun are finished. The excess then
    /// gathers in the listen queue, where it is cheapest to turn away.
    #[inline]
    pub fn begin_turn(&mut self, now: Instant, ready: usize, listen_wait: Duration) -> AcceptLimit {
        if let Some(max_len) = self.max_len {
            self.cut_queue(max_len);
        }
        let quota = self.polls_per_turn();
        let mut spare = quota.saturating_sub(ready + self.queue.len());
        self.turn.quota = quota;
        if !self.overdue.is_empty() && self.max_len.is_some() {
            spare -= self.wake_overdue(spare);
        }
        if spare > 0 {
            (self.full_since, self.turn.accept_quota) = (None, spare);
            return AcceptLimit::Auto(self.accepts_in(spare));
        }
        let is_starved = now - *self.full_since.get_or_insert(now) > self.target * STARVED_TARGETS;
        match self.max_len {
            None if is_starved && listen_wait >= self.oldest_wait(now) => {
                self.turn.accept_quota = quota;
                AcceptLimit::Auto(quota.min(MAX_ACCEPTS))
            }
            Some(_) if self.reserve_s > 0.0 => {
                let share = quota.div_ceil(RESERVE_DIVISOR);
                self.turn.is_on_reserve = true;
                self.wake_overdue(share);
                AcceptLimit::Strict(share.min(MAX_ACCEPTS))
            }
            _ => AcceptLimit::Strict(0),
        }
    }

    /// The accept phase has taken `time` for `accepted` connections. Wakes the requests that fit in
    /// the rest of the turn.
    #[inline]
    pub fn release(&mut self, now: Instant, accepted: usize, time: Duration) {
        self.turn.quota -= accepted.min(self.turn.accept_quota);
        if accepted > 0 {
            self.charge(time);
        }
        while self.may_start()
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
        self.turn.quota -= usize::from(may_start);
        self.turn.sample.queue.served += usize::from(may_start);
        may_start
    }

    /// As [`Self::try_start`], and begins nothing.
    #[inline]
    pub fn may_start(&self) -> bool {
        self.turn.quota > 0
    }

    pub fn push(&mut self, now: Instant, priority: Priority, waiter: W) {
        // Without overload everyone is served, so a low priority must not starve.
        let priority = match self.max_len {
            Some(_) => priority,
            None => priority.min(Priority::Normal),
        };
        let (class, client) = (priority as usize, ClientKind::Returning);
        self.queue.push(now, class, priority, client, waiter);
        self.turn.queued += 1;
    }

    pub fn record_abandoned(&mut self) {
        self.turn.sample.abandoned += 1;
    }

    /// An overdue connection that had `waited` has taken `time` to deal with its `requests`.
    pub fn finish_overdue(&mut self, waited: Duration, requests: usize, time: Duration) {
        let sample = &mut self.turn.sample;
        sample.overdue_read += 1;
        sample.overdue_requests += requests;
        sample.overdue_wait += waited;
        self.charge(time);
    }

    /// The turn has polled tasks `polls` times, and has `accepted` connections.
    #[inline]
    pub fn end_turn(
        &mut self,
        now: Instant,
        busy: Duration,
        polls: usize,
        accepted: usize,
    ) -> RequestSample {
        let turn = std::mem::replace(&mut self.turn, TurnState::unlimited());
        let polls = (polls + accepted).saturating_sub(turn.queued);
        self.polls.add(polls as f64, busy, self.target);
        self.accepts.add(accepted as f64, busy, self.target);
        if self.max_len.is_some() {
            let earned_s = busy.as_secs_f64() / RESERVE_DIVISOR as f64;
            self.reserve_s = (self.reserve_s + earned_s).min(self.turn_s());
        }
        RequestSample {
            queue: QueueSample {
                served: turn.sample.queue.served,
                waiting: self.queue.len(),
                wait: self.oldest_wait(now),
            },
            overdue: self.overdue.len(),
            poll_cost_s: self.poll_cost_s(),
            ..turn.sample
        }
    }

    /// The queue is cut by its length and not by its wait. Otherwise one pause of the process, as
    /// under a CPU quota, would make all of it overdue.
    #[cold]
    fn cut_queue(&mut self, max_len: usize) {
        while self.queue.len() > max_len
            && let Some(id) = self.queue.next_to_refuse(|_| 1.0)
            && let Some(waiter) = self.queue.remove(id)
        {
            match waiter.can_be_set_aside() {
                true => self.overdue.push_back((id.since, waiter)),
                false => _ = waiter.wake(Delay::Overdue),
            }
        }
    }

    /// Returns how many it woke.
    fn wake_overdue(&mut self, limit: usize) -> usize {
        let waiters = std::iter::from_fn(|| self.overdue.pop_front());
        let woken = waiters.filter_map(|(_, waiter)| waiter.wake(Delay::Overdue).then_some(()));
        woken.take(limit).count()
    }

    fn charge(&mut self, time: Duration) {
        if self.turn.is_on_reserve {
            self.reserve_s -= time.as_secs_f64();
        }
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

    /// The accept limit of a turn that has time for this many polls. Connections that go on to make
    /// many requests get a smaller one.
    #[inline]
    fn accepts_in(&self, polls: usize) -> usize {
        let accept_share = self.accepts.count / self.polls.count.max(1.0);
        let accepts = polls as f64 * TURNS_PER_TARGET as f64 * accept_share;
        (accepts as usize)
            .max(polls.div_ceil(TURNS_PER_TARGET))
            .min(MAX_ACCEPTS)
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
        self.target.as_secs_f64() / TURNS_PER_TARGET as f64
    }
}

impl TurnState {
    #[inline]
    fn unlimited() -> Self {
        Self {
            quota: usize::MAX,
            ..Self::default()
        }
    }
}
