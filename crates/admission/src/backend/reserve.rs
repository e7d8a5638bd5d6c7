//! Keeps slow classes from taking every worker, since going first is no use to a quick request that
//! must then wait seconds for one.
//!
//! When a quick request is blocked in the back end and at last gets a worker, the
//! earlier requests that are still in flight hold all the others. Slow classes are then kept below
//! that number of workers. The number starts to grow after a while, until a quick request is blocked
//! again, so the reserve follows a larger back end, and lapses when nobody needs it.
//!
//! It holds nothing back until the queue is harmful, so it costs no capacity below overload.

use std::time::{Duration, Instant};

use super::flight::OUTLIER;
use super::limit::{AdaptiveLimit, PROBE_SPACING, probe_spacing};
use super::{LONG_WAIT, TOLERANCE};

/// A quick request that has taken this many seconds is blocked. A class is slow from half of that,
/// since a request may wait for two of its service times.
const BLOCKED_SECS: f64 = LONG_WAIT.as_secs_f64() / 2.0;

#[derive(Debug)]
pub struct Reserve {
    /// By class.
    paces: Vec<Pace>,
    blocked: Option<Blocked>,
    count: Option<Count>,
    /// The workers that quick classes need.
    needed: usize,
    /// The most requests that slow classes may have in flight together.
    slow_limit: usize,
    pub is_overloaded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pace {
    Quick,
    Slow,
    LongPoll,
}

/// A quick request that waits in the back end.
#[derive(Clone, Copy, Debug)]
struct Blocked {
    class: usize,
    serial: u64,
    sent: Instant,
    /// The earlier requests in flight when it was found. The workers are no more than that.
    ahead: usize,
}

/// The back end's workers, as counted when a request was last blocked.
#[derive(Clone, Copy, Debug)]
struct Count {
    workers: usize,
    since: Instant,
    /// When `workers` starts to grow.
    until: Instant,
    /// The blocked request's class, which is known to need a worker.
    witness: usize,
    /// The most workers that were busy at an answer of that class.
    most_seen: usize,
}

impl Reserve {
    pub fn new() -> Self {
        Self {
            paces: Vec::new(),
            blocked: None,
            count: None,
            needed: 1,
            slow_limit: usize::MAX,
            is_overloaded: false,
        }
    }

    /// Whether the reserve keeps the class waiting, whatever the limit.
    pub fn holds(&self, class: usize, limit: &AdaptiveLimit) -> bool {
        match self.pace(class) {
            Pace::Quick => false,
            Pace::Slow => self.is_full(limit),
            Pace::LongPoll => self.is_overloaded && self.blocked.is_some(),
        }
    }

    /// Whether slow classes have all the workers that they may.
    pub fn is_full(&self, limit: &AdaptiveLimit) -> bool {
        self.is_overloaded
            && (self.blocked.is_some() || self.in_flight(Pace::Slow, limit) >= self.slow_limit)
    }

    /// Whether the class may pass a learnt limit. Slow requests take long to drain after a probe or
    /// a correction has lowered it.
    pub fn admits(&self, class: usize, limit: &AdaptiveLimit) -> bool {
        limit.fixed().is_none()
            && self.pace(class) == Pace::Quick
            && self.in_flight(Pace::Slow, limit) > 0
            && self.in_flight(Pace::Quick, limit) < self.needed
    }

    pub fn update(&mut self, now: Instant, elapsed: Duration, limit: &mut AdaptiveLimit) {
        // Growth under a probe's low limit would be untested, and come all at once.
        if let Some(count) = self.count.as_mut().filter(|_| limit.is_probing()) {
            count.until += elapsed;
        }
        self.paces.clear();
        let classes = 0..limit.flight().classes();
        (self.paces).extend(classes.map(|class| Pace::of(now, class, limit)));
        let slow_secs = self
            .classes(Pace::Slow)
            .map(|class| secs_of(now, class, limit));
        let slowest = Duration::from_secs_f64(slow_secs.fold(0.0, f64::max));
        if let Some(blocked) = self.blocked
            && limit.flight().oldest(blocked.class).map(|it| it.0) != Some(blocked.serial)
        {
            let seen = self.ahead_of(blocked.serial, limit) + 1;
            self.count_workers(now, blocked, seen, slowest);
            for class in self.classes(Pace::Slow) {
                if (limit.flight().latest_answer(class)).is_some_and(|it| it.1 > blocked.sent) {
                    limit.record_blocking(class);
                }
            }
        }
        if let Some(count) = self.count
            && let Some((serial, _)) = limit.flight().latest_answer(count.witness)
        {
            let most_seen = count.most_seen.max(self.ahead_of(serial, limit) + 1);
            self.count = Some(Count { most_seen, ..count });
        }
        self.blocked = self.find_blocked(now, limit);
        self.share_workers(now, limit, slowest);
    }

    fn share_workers(&mut self, now: Instant, limit: &AdaptiveLimit, slowest: Duration) {
        let flight = limit.flight();
        let counted = self.count.map(|count| {
            let growth = TOLERANCE.powf((now - count.until).div_duration_f64(LONG_WAIT));
            (count.workers as f64 * growth).ceil() as usize
        });
        // Under a fixed limit, quick requests are blocked in the queue and not in the back end.
        let is_in_demand = |class| {
            (flight.latest_answer(class)).is_some_and(|it| now - it.1 < LONG_WAIT * PROBE_SPACING)
        };
        let fixed = limit.fixed().filter(|_| {
            slowest.as_secs_f64() > BLOCKED_SECS && self.classes(Pace::Quick).any(is_in_demand)
        });
        let workers = counted.into_iter().chain(fixed).min().unwrap_or(usize::MAX);
        let busy = |class| flight.rate(class) * secs_of(now, class, limit);
        let quick_workers: f64 = self.classes(Pace::Quick).map(busy).sum();
        // Past half of the workers, the fair queue decides.
        self.needed = ((TOLERANCE * quick_workers) as usize + 1).min((workers / 2).max(1));
        self.slow_limit = (workers - self.needed).max(1);
    }

    /// The requests still ahead of an answered one undercount the workers if several ended together.
    /// So the highest count stands, unless fewer requests than that have now blocked one.
    fn count_workers(&mut self, now: Instant, blocked: Blocked, seen: usize, slowest: Duration) {
        // A request sent before the latest count has also waited for other quick requests.
        let stands = |count: &Count| count.most_seen <= blocked.ahead || blocked.sent < count.since;
        let standing = self.count.filter(stands);
        let workers = standing.map_or(seen, |count| count.most_seen.max(seen));
        let is_confirmed = standing.is_some_and(|count| now > count.until);
        let until = now + (now - blocked.sent).min(slowest) * probe_spacing(!is_confirmed);
        self.count = Some(Count {
            workers,
            since: now,
            until: standing.map_or(until, |count| count.until.max(until)),
            witness: blocked.class,
            most_seen: workers,
        });
    }

    /// A request that is slow by itself is not blocked: later ones overtake it.
    fn find_blocked(&self, now: Instant, limit: &AdaptiveLimit) -> Option<Blocked> {
        let flight = limit.flight();
        let candidates = self.classes(Pace::Quick).filter_map(|class| {
            let (serial, sent) = flight.oldest(class)?;
            let too_long = (OUTLIER * limit.base_latency(class)?).max(BLOCKED_SECS);
            let overtakes = |other| flight.latest_answer(other).is_some_and(|it| it.0 > serial);
            let is_ahead = |other| flight.sent_before(other, serial) > 0;
            let is_blocked = (now - sent).as_secs_f64() > too_long
                && self.classes(Pace::Slow).any(is_ahead)
                && !self.classes(Pace::Slow).chain([class]).any(overtakes);
            let known = self.blocked.filter(|known| known.serial == serial);
            is_blocked.then(|| Blocked {
                class,
                serial,
                sent,
                ahead: known.map_or_else(|| self.ahead_of(serial, limit), |known| known.ahead),
            })
        });
        candidates.min_by_key(|blocked| blocked.serial)
    }

    fn ahead_of(&self, serial: u64, limit: &AdaptiveLimit) -> usize {
        let working = self.classes(Pace::Slow).chain(self.classes(Pace::Quick));
        working
            .map(|class| limit.flight().sent_before(class, serial))
            .sum()
    }

    fn in_flight(&self, pace: Pace, limit: &AdaptiveLimit) -> usize {
        let classes = self.classes(pace);
        classes.map(|class| limit.flight().of_class(class)).sum()
    }

    fn classes(&self, pace: Pace) -> impl Iterator<Item = usize> {
        (0..self.paces.len()).filter(move |&class| self.paces[class] == pace)
    }

    fn pace(&self, class: usize) -> Pace {
        self.paces.get(class).copied().unwrap_or(Pace::Quick)
    }
}

impl Pace {
    fn of(now: Instant, class: usize, limit: &AdaptiveLimit) -> Self {
        if limit.flight().is_proven_long_poll(now, class) && limit.fixed().is_none() {
            Self::LongPoll
        } else if secs_of(now, class, limit) > BLOCKED_SECS / 2.0 {
            Self::Slow
        } else {
            Self::Quick
        }
    }
}

/// The class's base latency, or until it has one, the age of its oldest request.
fn secs_of(now: Instant, class: usize, limit: &AdaptiveLimit) -> f64 {
    let age = || Some((now - limit.flight().oldest(class)?.1).as_secs_f64());
    limit.base_latency(class).or_else(age).unwrap_or(0.0)
}
