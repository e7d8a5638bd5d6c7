//! Decides what a turn of the loop begins: how many new connections, and which requests. A turn
//! should take one target.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{LATE_TARGETS, Meter, QueueSample, RESERVE_DIVISOR, RequestSample, SURPRISE};
use crate::queue::{ClientKind, FairQueue, Priority};

/// Past this, a larger batch saves nothing, and its sockets no longer fit the processor's cache.
const MAX_ACCEPTS: usize = 64;
/// A burst's first batch is this small, and each next one is half as large again. Light turns say
/// little of what a connection costs under a CPU quota, and its cost shows up to two turns later.
const FIRST_ACCEPTS: usize = 8;
/// Work in progress goes first, but what is new gets one part in this many: requests beside the
/// responses that are under way, and connections beside the requests of open ones.
const MIN_SHARE_DIVISOR: usize = 8;
/// A queue that has been empty within this many targets holds only a burst, and is not cut. A process
/// under a CPU quota gets all of its work in bursts. Clients do not give up within this time.
const STANDING_TARGETS: u32 = 4;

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
    /// It did not fit in the queue under overload. Its connection sheds what it can, and reports
    /// that to [`Scheduler::finish_overdue`].
    Overdue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepts {
    /// A bound on any limit that the operator has set.
    Strict(usize),
    /// The automatic limit.
    Auto(usize),
}

#[derive(Debug)]
pub struct Scheduler<W> {
    target: Duration,
    /// Under overload, the requests that the queue is cut to.
    max_len: Option<usize>,
    /// Polls of tasks, and accepted connections, in a second of the loop's time. A poll that begins
    /// several requests counts once for each.
    polls: Meter,
    accepts: Meter,
    /// The requests that a connection has lately begun in one turn. An HTTP/2 connection is one
    /// waiter with any number of them.
    batch: f64,
    /// A class for each priority.
    queue: FairQueue<W>,
    overdue: VecDeque<(Instant, W)>,
    /// Whether an overdue connection has lost a request in this overload. Until then none is set
    /// aside, since users who each wait for their reply can all be served in turn.
    has_losses: bool,
    /// Since when every turn has left the queue with waiters.
    standing_since: Option<Instant>,
    /// The seconds that new connections may take, and overdue ones. Negative after an overrun.
    accept_reserve_s: f64,
    overdue_reserve_s: f64,
    turn: TurnState,
    last: LastTurn,
}

#[derive(Debug, Default)]
struct LastTurn {
    accepted: usize,
    /// The polls that went on with earlier work.
    continued: usize,
    /// The responses that those polls left waiting behind another.
    backlog: usize,
    /// The requests that it began beyond its quota.
    overrun: usize,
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
    /// The requests that were begun together with another, and those beyond the quota.
    batched: usize,
    overrun: usize,
    backlog: usize,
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
            batch: 1.0,
            queue: FairQueue::default(),
            overdue: VecDeque::new(),
            has_losses: false,
            standing_since: None,
            accept_reserve_s: 0.0,
            overdue_reserve_s: 0.0,
            turn: TurnState::unlimited(),
            last: LastTurn::default(),
        }
    }

    /// Takes what the controller has decided.
    #[inline]
    pub fn set_state(&mut self, target: Duration, max_len: Option<usize>) {
        (self.target, self.max_len) = (target, max_len);
        self.has_losses &= max_len.is_some();
    }

    /// Whether the next turn has work, with or without events.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.queue.is_empty() || !self.overdue.is_empty()
    }

    /// The accept limit of a turn in which nothing else waits.
    #[inline]
    pub fn accept_batch(&self) -> usize {
        self.polls_per_turn().min(MAX_ACCEPTS)
    }

    /// Begins a turn in which `ready` tasks have events. `listen_wait` is that of the oldest new
    /// connection, or `Duration::MAX` if that is unknown. Without overload, whoever has waited
    /// longest goes first.
    #[inline]
    pub fn begin_turn(&mut self, now: Instant, ready: usize, listen_wait: Duration) -> Accepts {
        let (polls, last) = (self.polls_per_turn(), &self.last);
        let quota = (polls.saturating_sub(last.continued + last.backlog))
            .max(last.continued.div_ceil(MIN_SHARE_DIVISOR));
        self.turn.quota = quota.saturating_sub(last.overrun);
        self.turn.overrun = last.overrun.saturating_sub(quota);
        if let Some(max_len) = self.max_len {
            self.cut_standing_queue(now, max_len);
            let late = self.oldest_wait(now) + self.target * LATE_TARGETS;
            let is_listen_late = (late..Duration::MAX).contains(&listen_wait);
            return self.begin_overloaded_turn(ready, is_listen_late);
        }
        // A fixed accept limit takes no notice of the order, and must not starve the queue.
        let kept = self
            .queue
            .len()
            .min(self.turn.quota / MIN_SHARE_DIVISOR + 1);
        self.turn.accept_quota = self.turn.quota.saturating_sub(kept);
        match listen_wait >= self.oldest_wait(now) {
            true => {
                let grown = (self.last.accepted * 3 / 2).max(FIRST_ACCEPTS);
                Accepts::Auto(self.accept_batch().min(grown))
            }
            false => Accepts::Auto(0),
        }
    }

    /// The accept phase has taken `time` for `accepted` connections. Wakes the requests that fit in
    /// the rest of the turn.
    #[inline]
    pub fn release(&mut self, now: Instant, accepted: usize, time: Duration) {
        self.turn.quota -= accepted.min(self.turn.accept_quota).min(self.turn.quota);
        if accepted > 0 && self.turn.is_on_reserve {
            self.accept_reserve_s -= time.as_secs_f64();
        }
        let mut room = self.connections_for(self.turn.quota);
        while room > 0
            && let Some((since, waiter)) = self.pop()
        {
            let delay = match now - since {
                waited if waited > self.target * STANDING_TARGETS => Delay::Late,
                waited if waited > self.target => Delay::OverTarget,
                _ => Delay::Short,
            };
            if waiter.wake(delay) {
                room -= 1;
                self.record_start();
            }
        }
    }

    /// Whether a request that has just arrived may begin. If not, [`Self::push`] it.
    #[inline]
    pub fn try_start(&mut self) -> bool {
        let may_start = self.may_start();
        if may_start {
            self.record_start();
        }
        may_start
    }

    /// As [`Self::try_start`], and begins nothing.
    #[inline]
    pub fn may_start(&self) -> bool {
        self.turn.quota > 0 && self.queue.is_empty()
    }

    /// Counts a connection's start without asking, for one that [`Self::may_start`].
    #[inline]
    pub fn record_start(&mut self) {
        self.spend(1);
        self.turn.sample.queue.served += 1;
    }

    /// A connection has begun this many more requests than the one that was counted.
    #[inline]
    pub fn record_batched(&mut self, requests: usize) {
        self.spend(requests);
        self.turn.batched += requests;
    }

    /// A connection has had its share of the turn, and has this many responses left to send. They
    /// go before new requests, or the queue would only move into the connections.
    #[inline]
    pub fn record_backlog(&mut self, responses: usize) {
        self.turn.backlog += responses;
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

    /// An overdue connection that had `waited` has taken `time`, and has lost `lost` requests.
    pub fn finish_overdue(&mut self, waited: Duration, lost: usize, time: Duration) {
        self.has_losses |= lost > 0;
        let sample = &mut self.turn.sample;
        match lost {
            0 => sample.queue.served += 1,
            _ => sample.overdue_with_losses += 1,
        }
        sample.overdue_requests += lost;
        sample.overdue_wait += waited;
        if self.turn.is_on_reserve {
            self.overdue_reserve_s -= time.as_secs_f64();
        }
    }

    /// The turn has polled tasks `polls` times, and has taken `accepted` connections.
    #[inline]
    pub fn end_turn(
        &mut self,
        now: Instant,
        busy: Duration,
        polls: usize,
        accepted: usize,
    ) -> RequestSample {
        let turn = std::mem::replace(&mut self.turn, TurnState::unlimited());
        let polls = polls.saturating_sub(turn.queued);
        let begun = turn.sample.queue.served + turn.sample.overdue_with_losses + self.last.accepted;
        self.last = LastTurn {
            accepted,
            continued: polls.saturating_sub(begun),
            backlog: turn.backlog,
            overrun: turn.overrun,
        };
        let polls = (polls + accepted + turn.batched) as f64;
        if busy > self.target && busy.as_secs_f64() > SURPRISE * polls * self.poll_cost_s() {
            (self.polls, self.accepts) = Default::default();
        }
        self.polls.add(polls, busy, self.target);
        self.accepts.add(accepted as f64, busy, self.target);
        self.standing_since = (!self.queue.is_empty()).then(|| self.standing_since.unwrap_or(now));
        if self.max_len.is_some() {
            let earned_s = busy.as_secs_f64() / RESERVE_DIVISOR as f64;
            for reserve_s in [&mut self.accept_reserve_s, &mut self.overdue_reserve_s] {
                *reserve_s = (*reserve_s + earned_s).min(self.target.as_secs_f64());
            }
        }
        let started = turn.sample.queue.served;
        if started > 0 {
            self.batch = self
                .batch
                .midpoint(1.0 + turn.batched as f64 / started as f64);
        }
        RequestSample {
            queue: QueueSample {
                served: started + turn.batched,
                waiting: (self.queue.len() as f64 * self.batch) as usize,
                wait: self.oldest_wait(now),
            },
            overdue: self.overdue.len(),
            poll_cost_s: self.poll_cost_s(),
            ..turn.sample
        }
    }

    /// Open connections go first, so that visits which have begun are finished. The excess then
    /// gathers in the listen queue, where it is cheapest to turn away.
    ///
    /// A listen queue that has fallen behind the requests gets half of the turn. Its clients would
    /// leave otherwise, and work would still have to be spent on resetting them.
    #[cold]
    fn begin_overloaded_turn(&mut self, ready: usize, is_listen_late: bool) -> Accepts {
        let room = self.connections_for(self.turn.quota);
        let mut spare = room.saturating_sub(ready + self.queue.len());
        spare -= self.wake_overdue(spare);
        let share = self.polls_per_turn().div_ceil(RESERVE_DIVISOR);
        if spare == 0 {
            self.turn.is_on_reserve = true;
            self.wake_overdue(share * usize::from(self.overdue_reserve_s > 0.0));
        }
        if is_listen_late {
            spare = spare.max(self.quota_after_high_priority().div_ceil(2));
        }
        self.turn.accept_quota = spare;
        match spare {
            0 => Accepts::Strict(share.min(MAX_ACCEPTS) * usize::from(self.accept_reserve_s > 0.0)),
            _ => Accepts::Auto(self.accepts_in(spare)),
        }
    }

    /// The queue is cut by its length and not by its wait. Otherwise one pause of the process, as
    /// under a CPU quota, would make all of it overdue.
    #[cold]
    fn cut_standing_queue(&mut self, now: Instant, max_requests: usize) {
        let has_stood = |since: Instant| now - since > self.target * STANDING_TARGETS;
        if !self.standing_since.is_some_and(has_stood) {
            return;
        }
        let max_len = self.connections_for(max_requests);
        let mut room = self.connections_for(self.quota_after_high_priority());
        while self.queue.len() > max_len
            && room > 0
            && let Some(id) = self.queue.next_to_refuse(|_| 1.0)
            && let Some(waiter) = self.queue.remove(id)
        {
            // An overdue connection may get its answer, which must not put a low priority first.
            let is_shed = self.has_losses || id.class == Priority::Low as usize;
            if is_shed && waiter.can_be_set_aside() {
                self.overdue.push_back((id.since, waiter));
            } else if waiter.wake(Delay::Overdue) {
                (room, self.turn.quota) = (room - 1, self.turn.quota - 1);
            }
        }
    }

    fn quota_after_high_priority(&self) -> usize {
        (self.turn.quota).saturating_sub(self.queue.len_of(Priority::High as usize))
    }

    #[inline]
    fn spend(&mut self, requests: usize) {
        self.turn.overrun += requests.saturating_sub(self.turn.quota);
        self.turn.quota = self.turn.quota.saturating_sub(requests);
    }

    /// How many connections have this many requests.
    #[inline]
    fn connections_for(&self, requests: usize) -> usize {
        ((requests as f64 / self.batch).ceil() as usize).min(requests)
    }

    /// Returns how many it woke.
    fn wake_overdue(&mut self, limit: usize) -> usize {
        let waiters = std::iter::from_fn(|| self.overdue.pop_front());
        let woken = waiters.filter_map(|(_, waiter)| waiter.wake(Delay::Overdue).then_some(()));
        woken.take(limit).count()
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

    /// The accept limit of an overloaded turn that has this many polls to spare. Connections that go on to make
    /// many requests get a smaller one.
    #[inline]
    fn accepts_in(&self, polls: usize) -> usize {
        let accept_share = self.accepts.count / self.polls.count.max(1.0);
        let accepts = (polls as f64 * accept_share).round() as usize;
        (accepts.max(polls.div_ceil(MIN_SHARE_DIVISOR))).min(MAX_ACCEPTS)
    }

    /// Every poll counts, so that streams which keep the loop busy do not crowd requests out.
    #[inline]
    fn polls_per_turn(&self) -> usize {
        ((self.target.as_secs_f64() / self.poll_cost_s()) as usize).max(1)
    }

    #[inline]
    fn poll_cost_s(&self) -> f64 {
        self.polls.seconds / self.polls.count.max(1.0)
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
