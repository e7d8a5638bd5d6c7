//! Decides when a worker is overloaded, and what it then turns away.

use std::mem::take;
use std::time::{Duration, Instant};

use super::admit_ratio::{AdmitRatio, Thinning};
use super::monitor::Monitor;
use super::{LATE_TARGETS, QueueSample, Turn};

/// A wait for the loop is long at this many targets. By default that is about a second: few clients
/// give up sooner, and a dropped SYN would be sent again no sooner.
const LONG_TARGETS: u32 = 32;
/// A download waits many times for its share of the loop, and a cold file for several reads.
const SLOW_WORK_LONG_TARGETS: u32 = 8;
/// The listen queue holds at most this many long waits.
const MAX_BACKLOG_WAITS: f64 = 1.25;
/// Of the connections that have waited too long, one in this many is served all the same. A reset can
/// cost half as much as an answer, so the worker would otherwise answer nobody while it clears them.
const STALE_PER_SERVED: u32 = 3;
/// A shorter queue runs dry between arrivals, so the target stretches to this many service times.
const MIN_QUEUE_LEN: f64 = 2.0;

/// Users who each wait for their reply come back when they are turned away, and so would keep an
/// overload alive. They lose fewer requests than this share of those served. While the losses are
/// that few, an overload is ended on trial,
const TRIAL_LOSS: f64 = 0.75;
/// after this many long waits. Each trial that fails doubles that, up to the second figure.
const TRIAL_WAITS: (u32, u32) = (4, 256);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Began,
    Ended,
}

/// What to do with a connection that has just been accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Serve it, and all behind it in the queue, which have waited less.
    Fresh,
    /// Serve it, unless its client has left.
    Late,
    WaitedTooLong,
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
    /// The times of the last review and of the next. A calm worker has none, and need not wake.
    reviews: Option<(Instant, Instant)>,
    /// The listen queue and the scheduler's queue together.
    event_loop: Option<Monitor>,
    bulk: Option<Monitor>,
    disk: Option<Monitor>,
    /// Present while the loop's queue or the disk's is harmful.
    admit_ratio: Option<AdmitRatio>,
    /// Whether the loop's monitor has had a review, and so knows the loop's speed.
    knows_speed: bool,
    /// The requests refused since the last review.
    refused: usize,
    stale: u32,
    trial: Trial,
}

/// Counts over one long wait of overload.
#[derive(Debug, Default)]
struct Period {
    length: Duration,
    served: usize,
    refused: usize,
    overdue_requests: f64,
    overdue_wait: Duration,
}

#[derive(Debug)]
struct Trial {
    period: Period,
    /// The long waits that this overload has lasted, and those after which it is put on trial.
    waits: u32,
    due_waits: u32,
    last: Option<Instant>,
}

impl Controller {
    pub fn new(now: Instant, target: Duration) -> Self {
        Self {
            target,
            last: Turn::default(),
            observed: now,
            reviews: None,
            event_loop: None,
            bulk: None,
            disk: None,
            admit_ratio: None,
            knows_speed: false,
            refused: 0,
            stale: 0,
            trial: Trial {
                period: Period::default(),
                waits: 0,
                due_waits: TRIAL_WAITS.0,
                last: None,
            },
        }
    }

    pub fn set_target(&mut self, target: Duration) {
        self.target = target;
    }

    /// The target delay in force.
    #[inline]
    pub fn target(&self) -> Duration {
        match self.loop_speed() {
            Some(rate) => self.stretch(rate),
            None => self.target,
        }
    }

    /// Whether any queue is harmful.
    pub fn is_overloaded(&self) -> bool {
        [&self.event_loop, &self.bulk, &self.disk]
            .into_iter()
            .any(is_harmful)
    }

    #[inline]
    pub fn is_loop_overloaded(&self) -> bool {
        is_harmful(&self.event_loop)
    }

    /// Whether requests wait for the loop for longer than the target, or it is overloaded.
    #[inline]
    pub fn is_loop_late(&self) -> bool {
        self.event_loop.is_some()
    }

    /// When to call [`Self::review`].
    #[inline]
    pub fn next_review(&self) -> Option<Instant> {
        self.reviews.map(|(_, next)| next)
    }

    /// How long the listen queue may be without [`Self::thinning`]. `None` is as long as it can be.
    pub fn backlog(&self) -> Option<usize> {
        let long_s = (self.target() * LONG_TARGETS).as_secs_f64();
        Some((self.loop_speed()? * long_s * MAX_BACKLOG_WAITS) as usize)
    }

    /// Under overload, how many connections' requests may wait for a turn.
    #[inline]
    pub fn max_queue_len(&self) -> Option<usize> {
        let monitor = self.event_loop.as_ref().filter(|it| it.is_harmful())?;
        Some(self.room(monitor))
    }

    pub fn thinning(&self) -> Option<Thinning> {
        self.admit_ratio.as_ref().map(|ratio| ratio.thinning)
    }

    #[inline]
    pub fn shedding(&self) -> Shedding {
        let is_full = |monitor: &Option<Monitor>, queue: QueueSample| {
            let monitor = monitor.as_ref().filter(|it| it.is_harmful());
            monitor.is_some_and(|it| !queue.wait.is_zero() && queue.waiting > self.room(it))
        };
        Shedding {
            bulk: is_full(&self.bulk, self.last.bulk),
            cold: is_full(&self.disk, self.last.disk),
        }
    }

    /// Judges a connection by its wait in the listen queue. `round_trip` is never counted as a wait.
    pub fn judge(&mut self, waited: Duration, round_trip: Duration) -> Verdict {
        if let Some(ratio) = &mut self.admit_ratio {
            ratio.record_round_trip(round_trip);
        }
        // Turning away a connection that has waited for room would free none.
        let may_refuse = self.is_loop_overloaded() && !self.last.is_full;
        let target = self.target();
        if waited <= target * LATE_TARGETS {
            return Verdict::Fresh;
        }
        self.stale = (self.stale + 1) % STALE_PER_SERVED;
        match may_refuse && waited > target * LONG_TARGETS / 2 && self.stale > 0 {
            true => Verdict::WaitedTooLong,
            false => Verdict::Late,
        }
    }

    #[inline]
    pub fn observe(&mut self, now: Instant, turn: &Turn) {
        let elapsed = now - std::mem::replace(&mut self.observed, now);
        self.last = *turn;
        let waiting = turn.listen.waiting + turn.requests.queue.waiting;
        if self.reviews.is_some() || waiting + turn.bulk.waiting + turn.disk.waiting > 0 {
            self.watch(now, elapsed);
        }
    }

    /// The kernel has dropped `dropped` SYNs since the last review.
    pub fn review(&mut self, now: Instant, dropped: usize) -> Option<Change> {
        let (reviewed, _) = self.reviews?;
        let (was_overloaded, was_loop_overloaded) =
            (self.is_overloaded(), self.is_loop_overloaded());
        let (target, refused) = (self.target(), take(&mut self.refused) + dropped);
        let mut queue = self.loop_queue();
        if was_loop_overloaded {
            queue.waiting += self.last.requests.overdue;
        }
        let times = (target, target * LONG_TARGETS);
        (self.event_loop).take_if(|it| !it.update(now, queue, refused, times));
        self.knows_speed = self.event_loop.is_some();
        let (times, shedding) = (
            (self.target, self.target * SLOW_WORK_LONG_TARGETS),
            self.shedding(),
        );
        let (bulk, disk) = (self.last.bulk, self.last.disk);
        // While a queue is full, as many are taken to be refused as wait in it.
        let lost = |queue: QueueSample, is_full: bool| queue.waiting * usize::from(is_full);
        (self.bulk).take_if(|it| !it.update(now, bulk, lost(bulk, shedding.bulk), times));
        (self.disk).take_if(|it| !it.update(now, disk, lost(disk, shedding.cold), times));

        match (was_loop_overloaded, self.is_loop_overloaded()) {
            (false, true) => self.trial.begin(now, target * LONG_TARGETS),
            (true, true) => self.consider_trial(now, now - reviewed, refused),
            (_, false) => {}
        }
        self.update_admit_ratio(now - reviewed, dropped);
        let monitors = [&self.event_loop, &self.bulk, &self.disk];
        let is_watching = monitors.into_iter().any(Option::is_some);
        self.reviews = is_watching.then(|| (now, now + self.target()));
        match (was_overloaded, self.is_overloaded()) {
            (false, true) => Some(Change::Began),
            (true, false) => Some(Change::Ended),
            _ => None,
        }
    }

    fn watch(&mut self, now: Instant, elapsed: Duration) {
        let (turn, queue) = (self.last, self.loop_queue());
        let expected_s = queue.waiting as f64 * turn.requests.poll_cost_s;
        let loop_wait = queue.wait.max(Duration::from_secs_f64(expected_s));
        let handled = queue.served + turn.requests.overdue_read;
        for (monitor, served, time, wait) in [
            (&mut self.event_loop, handled, turn.busy, loop_wait),
            (&mut self.bulk, turn.bulk.served, elapsed, turn.bulk.wait),
            (&mut self.disk, turn.disk.served, elapsed, turn.disk.wait),
        ] {
            match monitor {
                Some(monitor) => monitor.record_served(served, time),
                None if wait > self.target => {
                    *monitor = Some(Monitor::new(now));
                    self.reviews.get_or_insert((now, now + self.target));
                }
                None => {}
            }
        }
        // A trial begins with the clients that the overload has already lost.
        let is_on_trial =
            (self.trial.last).is_some_and(|at| now - at < self.target() * LONG_TARGETS);
        if let Some(monitor) = self.event_loop.as_mut().filter(|_| !is_on_trial) {
            let abandoned = turn.requests.abandoned + turn.refused;
            (0..abandoned).for_each(|_| monitor.detector.record_abandoned());
            self.refused += turn.refused + turn.requests.overdue_requests;
        }
        if let Some(ratio) = &mut self.admit_ratio {
            ratio.record_turn(&turn);
        }
        let period = &mut self.trial.period;
        period.served += queue.served;
        period.overdue_requests += turn.requests.overdue_requests as f64;
        period.overdue_wait += turn.requests.overdue_wait;
    }

    fn consider_trial(&mut self, now: Instant, elapsed: Duration, refused: usize) {
        let (long_wait, trial) = (self.target() * LONG_TARGETS, &mut self.trial);
        trial.period.length += elapsed;
        trial.period.refused += refused;
        if trial.period.length < long_wait {
            return;
        }
        let period = take(&mut trial.period);
        // A period may have no reading of its own.
        trial.period.overdue_requests = period.overdue_requests / 2.0;
        trial.period.overdue_wait = period.overdue_wait / 2;
        // Requests gather on the connections that are still unread as they did on those that were read.
        let unread = period.overdue_requests
            * (period.length * self.last.requests.overdue as u32)
                .div_duration_f64(period.overdue_wait.max(Duration::from_nanos(1)));
        trial.waits += 1;
        let lost = (period.refused as f64).max(unread);
        if trial.waits >= trial.due_waits && lost < period.served as f64 * TRIAL_LOSS {
            trial.last = Some(now);
            (self.event_loop, self.knows_speed) = (Some(Monitor::new(now)), false);
        }
    }

    fn update_admit_ratio(&mut self, elapsed: Duration, dropped: usize) {
        let (target, backlog) = (self.target(), self.backlog().unwrap_or(usize::MAX));
        let is_needed = self.is_loop_overloaded() || is_harmful(&self.disk);
        match &mut self.admit_ratio {
            _ if !is_needed => self.admit_ratio = None,
            Some(ratio) => ratio.update(elapsed, &self.last, dropped, target),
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

    /// Connections served in a second of the loop's time, while the loop is late.
    #[inline]
    fn loop_speed(&self) -> Option<f64> {
        let monitor = self.event_loop.as_ref().filter(|_| self.knows_speed);
        monitor.map(Monitor::drain_rate)
    }

    /// The length that a harmful queue is cut to.
    fn room(&self, monitor: &Monitor) -> usize {
        let rate = monitor.drain_rate();
        (rate * (self.stretch(rate) * LATE_TARGETS).as_secs_f64()).round() as usize
    }

    fn stretch(&self, drain_rate: f64) -> Duration {
        (self.target).max(Duration::from_secs_f64(MIN_QUEUE_LEN / drain_rate))
    }
}

impl Trial {
    /// An overload that begins soon after a trial shows that the trial has failed.
    fn begin(&mut self, now: Instant, long_wait: Duration) {
        let is_soon = |last: Instant| now - last < long_wait * self.due_waits;
        self.due_waits = match self.last.is_some_and(is_soon) {
            true => (self.due_waits * 2).min(TRIAL_WAITS.1),
            false => TRIAL_WAITS.0,
        };
        (self.period, self.waits) = (Period::default(), 0);
    }
}

#[inline]
fn is_harmful(monitor: &Option<Monitor>) -> bool {
    monitor.as_ref().is_some_and(Monitor::is_harmful)
}
