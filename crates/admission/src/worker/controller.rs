//! Decides when a worker is overloaded, and what it then turns away.

use std::time::{Duration, Instant};

use super::admit_ratio::{AdmitRatio, Thinning};
use super::monitor::Monitor;
use super::trial::{Review, Trial};
use super::{LATE_TARGETS, QueueSample, Turn};

/// A wait for the loop is long at this many targets. By default that is about a second: few clients
/// give up sooner, and a dropped SYN would be sent again no sooner.
const LONG_TARGETS: u32 = 32;
/// A download waits many times for its share of the loop, and a cold file for several reads.
const SLOW_WORK_LONG_TARGETS: u32 = 8;
/// The work that the request queue is cut to. One turn's arrivals must fit, with their variation.
const QUEUE_TARGETS: f64 = 1.5;
/// The listen queue and the request queue together hold at most this many long waits. A dropped SYN
/// delays its client no longer than that queue would, and costs the worker nothing.
const MAX_BACKLOG_WAITS: f64 = 0.9;
/// However many requests wait, this fraction of that room is left for new connections.
const MIN_BACKLOG_DIVISOR: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Began,
    Ended,
}

/// Which requests to refuse because the queue that they need is harmful.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shedding {
    /// Those that would begin a large response.
    pub bulk: bool,
    /// Those that need a disk helper.
    pub cold: bool,
}

#[derive(Debug)]
pub struct Controller {
    target: Duration,
    last: Turn,
    observed: Instant,
    /// `None` for a calm worker, which needs no review and so need not wake.
    reviewed: Option<Instant>,
    /// The listen queue and the scheduler's queue together.
    event_loop: Option<Monitor>,
    bulk: Option<Monitor>,
    disk: Option<Monitor>,
    /// Present while the loop's queue or the disk's is harmful.
    admit_ratio: Option<AdmitRatio>,
    /// When the loop's latest overload began.
    overload_began: Instant,
    trial: Trial,
}

impl Controller {
    pub fn new(now: Instant, target: Duration) -> Self {
        Self {
            target,
            last: Turn::default(),
            observed: now,
            reviewed: None,
            event_loop: None,
            bulk: None,
            disk: None,
            admit_ratio: None,
            overload_began: now,
            trial: Trial::new(),
        }
    }

    pub fn set_target(&mut self, target: Duration) {
        self.target = target;
    }

    /// The target delay in force for the loop.
    #[inline]
    pub fn target(&self) -> Duration {
        (self.event_loop.as_ref()).map_or(self.target, |it| it.stretch(self.target))
    }

    /// Whether any queue is harmful.
    pub fn is_overloaded(&self) -> bool {
        let monitors = [&self.event_loop, &self.bulk, &self.disk];
        monitors.into_iter().any(|it| harmful(it).is_some())
    }

    #[inline]
    pub fn is_loop_overloaded(&self) -> bool {
        harmful(&self.event_loop).is_some()
    }

    /// Whether requests wait for the loop for longer than the target, or it is overloaded.
    #[inline]
    pub fn is_loop_late(&self) -> bool {
        self.event_loop.is_some()
    }

    /// When to call [`Self::review`].
    #[inline]
    pub fn next_review(&self) -> Option<Instant> {
        self.reviewed.map(|reviewed| reviewed + self.target)
    }

    /// How long the listen queue may be without [`Self::thinning`]. `None` is as long as it can be.
    pub fn backlog(&self) -> Option<usize> {
        let longest = self.long_wait().mul_f64(MAX_BACKLOG_WAITS);
        let room = self.event_loop.as_ref()?.served_in(longest)?;
        let left = room.saturating_sub(self.last.requests.queue.waiting);
        Some(left.max(room / MIN_BACKLOG_DIVISOR))
    }

    /// Under overload, how many requests may wait for a later turn.
    ///
    /// That starts at half a long wait, and falls to [`QUEUE_TARGETS`] over two. A queue of visits that are
    /// ending drains as fast by itself, now that few begin, and so loses nobody.
    #[inline]
    pub fn max_queue_len(&self) -> Option<usize> {
        let monitor = harmful(&self.event_loop)?;
        let age = self.observed.saturating_duration_since(self.overload_began);
        let wait = (self.long_wait() / 2).saturating_sub(age / 4);
        monitor.served_in(wait.max(self.target().mul_f64(QUEUE_TARGETS)))
    }

    pub fn thinning(&self) -> Option<Thinning> {
        self.admit_ratio.as_ref().map(|ratio| ratio.thinning)
    }

    #[inline]
    pub fn shedding(&self) -> Shedding {
        let is_full = |monitor: &Option<Monitor>, queue: QueueSample| {
            let room = harmful(monitor)
                .and_then(|it| it.served_in(it.stretch(self.target) * LATE_TARGETS));
            !queue.wait.is_zero() && room.is_some_and(|room| queue.waiting > room)
        };
        Shedding {
            bulk: is_full(&self.bulk, self.last.bulk),
            cold: is_full(&self.disk, self.last.disk),
        }
    }

    /// Whether a connection has waited in the listen queue for so long that its client may have left.
    /// One that is still there is served, since a dropped SYN would have cost less than its refusal.
    pub fn is_late(&self, waited: Duration) -> bool {
        waited > self.target() * LATE_TARGETS
    }

    /// Takes the length of an accepted connection's handshake, which is never counted as a wait.
    pub fn record_round_trip(&mut self, round_trip: Duration) {
        if let Some(ratio) = &mut self.admit_ratio {
            ratio.record_round_trip(round_trip);
        }
    }

    #[inline]
    pub fn observe(&mut self, now: Instant, turn: &Turn) {
        let elapsed = now - std::mem::replace(&mut self.observed, now);
        self.last = *turn;
        let waiting = turn.listen.waiting + turn.requests.queue.waiting;
        if self.reviewed.is_some() || waiting + turn.bulk.waiting + turn.disk.waiting > 0 {
            self.watch(now, elapsed);
        }
    }

    /// The kernel has dropped `dropped` SYNs since the last review.
    pub fn review(&mut self, now: Instant, dropped: usize) -> Option<Change> {
        let review = Review {
            elapsed: now - self.reviewed?,
            dropped,
            overdue: self.last.requests.overdue,
        };
        let was_overloaded = self.is_overloaded();
        self.review_loop(now, review);
        self.review_slow_work(now);
        self.review_admit_ratio(review);
        let monitors = [&self.event_loop, &self.bulk, &self.disk];
        self.reviewed = monitors.into_iter().any(Option::is_some).then_some(now);
        match (was_overloaded, self.is_overloaded()) {
            (false, true) => Some(Change::Began),
            (true, false) => Some(Change::Ended),
            _ => None,
        }
    }

    /// Tells each queue's monitor of the last turn, and starts one for a queue that has turned late.
    fn watch(&mut self, now: Instant, elapsed: Duration) {
        let (turn, queue) = (self.last, self.loop_queue());
        let expected_s = queue.waiting as f64 * turn.requests.poll_cost_s;
        let loop_wait = queue.wait.max(Duration::from_secs_f64(expected_s));
        let handled = queue.served + turn.requests.overdue_with_losses + turn.reset;
        // A turn with nothing to serve says nothing of the loop's speed.
        let busy = turn.busy * u32::from(handled + queue.waiting > 0);
        for (monitor, served, time, wait) in [
            (&mut self.event_loop, handled, busy, loop_wait),
            (&mut self.bulk, turn.bulk.served, elapsed, turn.bulk.wait),
            (&mut self.disk, turn.disk.served, elapsed, turn.disk.wait),
        ] {
            if monitor.is_none() && wait > self.target {
                *monitor = Some(Monitor::new(now));
                // After a long turn the review is due at once, since a spike is filling the queue.
                self.reviewed.get_or_insert(now - turn.busy);
            }
            if let Some(monitor) = monitor {
                monitor.record_served(served, time);
            }
        }
        // A trial begins with the clients that the overload has already lost.
        if !self.trial.began_within(now, self.long_wait())
            && let Some(monitor) = &mut self.event_loop
        {
            monitor.record_abandoned(turn.requests.abandoned + turn.reset);
            monitor.record_refused(turn.requests.overdue_requests + turn.reset);
        }
        if let Some(ratio) = &mut self.admit_ratio {
            ratio.record_turn(&turn);
        }
        self.trial.record_turn(&turn);
    }

    fn review_loop(&mut self, now: Instant, review: Review) {
        let (mut queue, long_wait) = (self.loop_queue(), self.long_wait());
        let Some(monitor) = &mut self.event_loop else {
            return;
        };
        let was_harmful = monitor.is_harmful();
        if was_harmful && review.overdue > 0 {
            // However few they are, an overload does not end while connections are left unread.
            (queue.waiting, queue.wait) = (queue.waiting + review.overdue, long_wait);
        }
        monitor.record_refused(review.dropped);
        monitor.update(now, queue, self.target, long_wait);
        match (was_harmful, monitor.is_harmful()) {
            (false, true) => {
                self.overload_began = now;
                self.trial.on_overload(now, long_wait);
            }
            (true, true) if self.trial.update(now, review, long_wait) => {
                *monitor = Monitor::new(now);
            }
            _ if monitor.is_calm() => self.event_loop = None,
            _ => {}
        }
    }

    fn review_slow_work(&mut self, now: Instant) {
        let (shedding, long_wait) = (self.shedding(), self.target * SLOW_WORK_LONG_TARGETS);
        for (slot, queue, is_full) in [
            (&mut self.bulk, self.last.bulk, shedding.bulk),
            (&mut self.disk, self.last.disk, shedding.cold),
        ] {
            if let Some(monitor) = slot {
                // While a queue is full, as many are taken to be refused as wait in it.
                monitor.record_refused(if is_full { queue.waiting } else { 0 });
                monitor.update(now, queue, self.target, long_wait);
            }
            slot.take_if(|monitor| monitor.is_calm());
        }
    }

    fn review_admit_ratio(&mut self, review: Review) {
        let (target, backlog) = (self.target(), self.backlog().unwrap_or(usize::MAX));
        let is_needed = self.is_loop_overloaded() || harmful(&self.disk).is_some();
        match &mut self.admit_ratio {
            _ if !is_needed => self.admit_ratio = None,
            Some(ratio) => ratio.update(review.elapsed, &self.last, review.dropped, target),
            None => self.admit_ratio = Some(AdmitRatio::new(self.last.listen.waiting, backlog)),
        }
    }

    fn loop_queue(&self) -> QueueSample {
        let (listen, requests) = (self.last.listen, self.last.requests.queue);
        QueueSample {
            served: listen.served + requests.served,
            waiting: listen.waiting + requests.waiting,
            wait: listen.wait.max(requests.wait),
        }
    }

    fn long_wait(&self) -> Duration {
        self.target() * LONG_TARGETS
    }
}

#[inline]
fn harmful(monitor: &Option<Monitor>) -> Option<&Monitor> {
    monitor.as_ref().filter(|it| it.is_harmful())
}
