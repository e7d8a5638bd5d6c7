//! Who gets to one back end. Three rules decide:
//!
//! 1. A limit on the requests in flight keeps the back end busy with little queue of its own
//!    (`limit`). The rest wait here. It follows from each class's base latency (`base`), from the
//!    latest answers (`load`), and from what is in flight (`flight`). Slow classes may not take the
//!    last workers from quick ones (`reserve`).
//! 2. Nobody is refused until that queue is harmful ([`HarmDetector`]). Then it is kept short.
//! 3. The order of service and of refusal is fair ([`FairQueue`]) among classes of request (`class`)
//!    and among clients.

mod base;
mod class;
mod flight;
mod limit;
mod load;
mod reserve;
mod shape;

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use crate::queue::{ClientKind, FairQueue, HarmDetector, Priority, QueueState, WaiterId};
use class::{Class, Classes};
pub use limit::Permit;
use limit::{AdaptiveLimit, Demand};
use reserve::Reserve;

/// The wait at which people notice, and impatient clients leave.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// Like TCP's initial window: what even one worker can be given before anything is known.
const INITIAL_LIMIT: f64 = 10.0;
/// How fast the limit grows while the back end shows no queue, as in BBR's startup.
const SLOW_START: f64 = 3.0;
/// The limit over the busy workers. The excess waits in the back end, where it covers the round trip
/// and an error of 30% in a base latency.
const HEADROOM: f64 = 1.4;
/// A delay that is no queue, but the scheduler and the batches of an event loop. It is also the
/// control interval.
const SLACK: Duration = Duration::from_millis(5);
/// Two measurements are alike unless one is this many times the other.
const TOLERANCE: f64 = 1.15;
/// A difference of this many standard errors is not chance.
const SIGNIFICANT: f64 = 2.0;
/// How many requests make an average: within about 20% for a heavy-tailed latency.
const SAMPLES: f64 = 32.0;
/// How many make a rough one, where more would take too long.
const MIN_SAMPLES: f64 = 4.0;
/// A queue that is cut keeps this many typical requests, so that it rarely runs dry and a burst of a
/// cheap class fits. A wait of half as many service times is never long.
const MIN_QUEUE: f64 = 6.0;
/// While worse ranks are being refused, a better one may fill the queue this many times over.
const BURST: f64 = 3.0;
/// A class is charged its cost to this power. So one that is 40 times cheaper gets 60% of the time
/// and not half, which serves many more people.
const CHEAP_BIAS: f64 = 1.1;
/// Against better clients, heavy ones are charged this many times their cost. They keep a fifth of the
/// time, since a heavy address may be an office or a CDN.
const HEAVY_CHARGE: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// `None` learns the limit.
    pub limit: Option<NonZeroUsize>,
    /// The wait that a harmful queue is cut to.
    pub target_delay: Duration,
    /// The wait that is never exceeded.
    pub queue_timeout: Duration,
}

/// What decides a request's class.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub site: &'a str,
    /// Tells the site's routes apart.
    pub route: usize,
    /// Without the query.
    pub path: &'a [u8],
    pub priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassId(usize);

/// How a request's time at the back end came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The time is the back end's work, or its timeout.
    Answered,
    /// The time says nothing: a failure to connect, or a quick refusal, which is no sign of health.
    Unmeasured,
}

/// Why a waiter was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    QueueTimeout,
    LowPriority,
    HeavyClient,
    /// A new client, in a class that asks for more than its share.
    NewClient,
    /// A returning client, in a class that asks for more than its share.
    BusyClass,
}

/// One class, as operators see it.
#[derive(Clone, Debug)]
pub struct ClassStats {
    pub site: String,
    pub shape: String,
    pub priority: Priority,
    pub base_latency: Option<Duration>,
    /// The back end's workers that it has kept busy of late.
    pub busy_workers: f64,
    pub in_flight: usize,
    pub waiting: usize,
    pub admitted: u64,
    pub refused: u64,
}

/// The concurrency limiter of one back end. `W` is whatever the caller needs to wake a waiter.
///
/// Call [`Self::poll`] until it returns `None` after every other call, and at
/// [`Self::next_poll`] while anybody waits.
#[derive(Debug)]
pub struct Limiter<W> {
    policy: Policy,
    classes: Classes,
    limit: AdaptiveLimit,
    reserve: Reserve,
    queue: FairQueue<W>,
    /// By priority. Each sees only the waiters of its priority or a higher one, so that those who are
    /// meant to wait get nobody else refused.
    detectors: [HarmDetector; 3],
    updated: Instant,
    /// Of all the balancer's back ends, when the latest waiter came.
    total_backlog: usize,
    /// The worst rank that has been refused lately, and when it last was.
    worst_refused: (Rank, Instant),
    admitted: u64,
    /// By [`Refusal`].
    refused: [u64; Refusal::ALL.len()],
}

/// The better first.
type Rank = (Priority, ClientKind);

impl Refusal {
    pub const ALL: [Self; 5] = [
        Self::QueueTimeout,
        Self::LowPriority,
        Self::HeavyClient,
        Self::NewClient,
        Self::BusyClass,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::QueueTimeout => "queue_timeout",
            Self::LowPriority => "low_priority",
            Self::HeavyClient => "heavy_client",
            Self::NewClient => "new_client",
            Self::BusyClass => "busy_class",
        }
    }
}

impl<W> Limiter<W> {
    /// `seed` keys the hash of paths, and must be unknown to clients.
    pub fn new(now: Instant, policy: Policy, seed: u64) -> Self {
        let classes = Classes::new(now, seed);
        let mut limit = AdaptiveLimit::new(now, policy.limit.map(NonZeroUsize::get));
        limit.reset_class(classes.all.len() - 1);
        Self {
            policy,
            classes,
            limit,
            reserve: Reserve::new(),
            queue: FairQueue::with_heavy_charge(HEAVY_CHARGE),
            detectors: Priority::ALL.map(|_| HarmDetector::new(now)),
            updated: now,
            total_backlog: 0,
            worst_refused: ((Priority::High, ClientKind::Returning), now),
            admitted: 0,
            refused: Default::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit.limit()
    }

    pub fn in_flight(&self) -> usize {
        self.limit.flight().total()
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// How long the oldest waiter has waited.
    pub fn wait(&self, now: Instant) -> Duration {
        (self.queue.oldest()).map_or(Duration::ZERO, |id| now - id.since)
    }

    pub fn admitted(&self) -> u64 {
        self.admitted
    }

    pub fn refused(&self, refusal: Refusal) -> u64 {
        self.refused[refusal as usize]
    }

    /// The requests that it has, and all that it has refused.
    pub fn backlog(&self) -> usize {
        self.in_flight() + self.waiting() + self.refused.iter().sum::<u64>() as usize
    }

    pub fn classify(&mut self, now: Instant, request: &Request<'_>) -> ClassId {
        let is_idle = |class| self.limit.flight().of_class(class) + self.queue.len_of(class) == 0;
        let (class, is_new) = self.classes.find(now, request, is_idle);
        if is_new {
            self.limit.reset_class(class);
        }
        ClassId(class)
    }

    /// What one request counts for in its client's history: its cost over the mean, and at
    /// most 1.
    pub fn weight(&self, class: ClassId) -> f32 {
        (self.limit.cost(class.0) / self.limit.load().mean_cost).min(1.0) as f32
    }

    /// A permit at once, if there is room and nobody waits.
    pub fn try_acquire(&mut self, now: Instant, class: ClassId) -> Option<Permit> {
        (self.queue.is_empty() && has_room_for(class.0, &self.limit, &self.reserve))
            .then(|| self.admit(now, class.0))
    }

    /// A permit whatever the limit, for a request that was admitted earlier.
    pub fn reacquire(&mut self, now: Instant, class: ClassId) -> Permit {
        self.limit.begin(now, class.0)
    }

    pub fn release(&mut self, now: Instant, permit: Permit, outcome: Outcome) {
        self.limit.end(now, permit, outcome == Outcome::Answered);
    }

    /// `backlog_elsewhere` is the sum of [`Self::backlog`] over the balancer's other back ends. A queue
    /// that only takes over from theirs is not growing.
    pub fn enqueue(
        &mut self,
        now: Instant,
        class: ClassId,
        client: ClientKind,
        waiter: W,
        backlog_elsewhere: usize,
    ) -> WaiterId {
        self.total_backlog = backlog_elsewhere + self.limit.flight().counted() + self.waiting() + 1;
        let priority = self.classes.all[class.0].priority;
        self.queue.push(now, class.0, priority, client, waiter)
    }

    /// Takes a waiter whose client has left out of the queue.
    pub fn cancel(&mut self, id: WaiterId) {
        self.queue.remove(id);
    }

    /// A client left without its answer, after `queue_wait` in the queue.
    pub fn record_abandoned(&mut self, class: ClassId, queue_wait: Duration) {
        if queue_wait > self.policy.target_delay {
            self.record(class.0, HarmDetector::record_abandoned);
        }
    }

    /// The next waiter that is admitted or refused.
    pub fn poll(&mut self, now: Instant) -> Option<(W, Result<Permit, Refusal>)> {
        if now >= self.updated + SLACK {
            self.update(now);
        }
        if self.queue.is_empty() {
            return None;
        }
        if let Some((id, refusal)) = self.next_refusal(now) {
            self.classes.all[id.class].refused += 1;
            self.refused[refusal as usize] += 1;
            self.record(id.class, HarmDetector::record_refused);
            return Some((self.queue.remove(id)?, Err(refusal)));
        }
        let is_open = |class| has_room_for(class, &self.limit, &self.reserve);
        let cost = |class| self.limit.cost(class).powf(CHEAP_BIAS);
        let detector = &self.detectors[self.queue.highest_priority_among(is_open)? as usize];
        let (id, waiter) = match detector.is_on_trial() {
            true => self.queue.pop_newest_among(is_open, cost),
            false => self
                .queue
                .pop_among(is_open, detector.harm().is_some(), cost),
        }?;
        Some((waiter, Ok(self.admit(now, id.class))))
    }

    /// When to poll for the sake of a waiter, if nothing else happens.
    pub fn next_poll(&self, now: Instant, id: WaiterId) -> Instant {
        (id.since + self.policy.queue_timeout).min(now + LONG_WAIT / 4)
    }

    /// The classes that have had a request.
    pub fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
        let flight = self.limit.flight();
        let stats = move |(index, class): (usize, &Class)| {
            let base = self.limit.base_latency(index);
            let work = base.filter(|_| !flight.is_long_poll(index));
            ClassStats {
                site: class.site.clone(),
                shape: class.shape.clone(),
                priority: class.priority,
                base_latency: base.map(Duration::from_secs_f64),
                busy_workers: flight.rate(index) * work.unwrap_or(0.0),
                in_flight: flight.of_class(index),
                waiting: self.queue.len_of(index),
                admitted: class.admitted,
                refused: class.refused,
            }
        };
        let all = self.classes.all.iter().enumerate().map(stats);
        all.filter(|class| class.admitted + class.refused + class.waiting as u64 > 0)
    }

    fn admit(&mut self, now: Instant, class: usize) -> Permit {
        self.admitted += 1;
        self.classes.all[class].admitted += 1;
        self.record(class, HarmDetector::record_served);
        self.limit.begin(now, class)
    }

    fn record(&mut self, class: usize, event: fn(&mut HarmDetector)) {
        let priority = self.classes.all[class].priority;
        self.detectors[priority as usize..]
            .iter_mut()
            .for_each(event);
    }

    fn update(&mut self, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        self.reserve.is_overloaded = self.detectors.iter().any(|it| it.harm().is_some());
        self.reserve.update(now, elapsed, &mut self.limit);
        // While the reserve holds slow classes back, the limit is not what makes the queue.
        let is_met = self.queue.is_empty() || self.reserve.is_full(&self.limit);
        let demand = match self.reserve.is_overloaded {
            _ if is_met => Demand::Met,
            false => Demand::Waiting(self.wait(now)),
            true => Demand::Excess,
        };
        self.limit.update(now, elapsed, demand);
        for priority in Priority::ALL {
            let queue = self.queue_down_to(now, priority);
            self.detectors[priority as usize].update(now, queue);
        }
    }

    fn queue_down_to(&self, now: Instant, lowest: Priority) -> QueueState {
        let load = self.limit.load();
        let is_seen = |class: usize| f64::from(self.classes.all[class].priority <= lowest);
        let work = (self.queue).work(|class| is_seen(class) * self.limit.cost(class));
        let expected_wait = Duration::try_from_secs_f64(work / load.busy_workers());
        let wait = self.queue.oldest_down_to(lowest).map(|id| now - id.since);
        QueueState {
            waiting: self.queue.work(is_seen) as usize,
            elsewhere: self.total_backlog.saturating_sub(self.queue.len()),
            throughput: load.busy_workers() / load.mean_cost,
            wait: wait.max(expected_wait.ok()).unwrap_or_default(),
            long_wait: Duration::from_secs_f64(MIN_QUEUE / 2.0 * load.mean_cost).max(LONG_WAIT),
            is_saturated: self.limit.is_saturated() || self.reserve.is_full(&self.limit),
        }
    }

    fn next_refusal(&mut self, now: Instant) -> Option<(WaiterId, Refusal)> {
        let oldest = self.queue.oldest()?;
        if now - oldest.since >= self.policy.queue_timeout {
            self.record(oldest.class, HarmDetector::record_abandoned);
            return Some((oldest, Refusal::QueueTimeout));
        }
        let is_cut = |detector: &HarmDetector| detector.harm().is_some() && !detector.is_on_trial();
        if !self.detectors.iter().any(is_cut) || self.queue.len() as f64 <= MIN_QUEUE {
            return None;
        }
        let excess = self.queue.work(|class| self.limit.cost(class)) / self.allowed_work();
        if excess <= 1.0 {
            return None;
        }
        let id = self.queue.next_to_refuse(|class| self.limit.cost(class))?;
        let rank = (self.classes.all[id.class].priority, id.client);
        if !self.detectors[..=rank.0 as usize].iter().any(is_cut) {
            return None;
        }
        let (worst, when) = self.worst_refused;
        if rank >= worst || now - when > LONG_WAIT {
            self.worst_refused = (rank, now);
        } else if excess <= BURST {
            // Worse ones cause the overload, so this is only a burst.
            return None;
        }
        let refusal = match rank {
            (Priority::Low, _) => Refusal::LowPriority,
            (_, ClientKind::Heavy) => Refusal::HeavyClient,
            (_, ClientKind::New) => Refusal::NewClient,
            (_, ClientKind::Returning) => Refusal::BusyClass,
        };
        Some((id, refusal))
    }

    /// The seconds of work that a harmful queue is cut to.
    fn allowed_work(&self) -> f64 {
        let cost = self.limit.load().typical_cost;
        let delay = self.policy.target_delay.as_secs_f64().max(cost / 2.0);
        (delay * self.limit.flight().counted() as f64).max(MIN_QUEUE * cost)
    }
}

fn has_room_for(class: usize, limit: &AdaptiveLimit, reserve: &Reserve) -> bool {
    (limit.flight().total() < limit.limit() || reserve.admits(class, limit))
        && !reserve.holds(class, limit)
}
