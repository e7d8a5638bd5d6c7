//! The requests that a back end has, and which of them its limit counts.
//!
//! A long poll stays for long and holds no worker, so it must not shut out other requests. The limit
//! leaves out a request that is overdue for its class, and a class that is far slower than the rest.
//! A stalled back end looks the same, so it is given only a trickle, up to a bound.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{INITIAL_LIMIT, LONG_WAIT, MIN_SAMPLES, SAMPLES, SLOW_START};

/// A latency that is this many times the usual one, and over [`LONG_WAIT`], is of another kind.
pub const OUTLIER: f64 = 8.0;
/// No long poll is shorter than this many seconds, and few pages take longer. Rates are averaged over
/// the same time.
const LONG_POLL_SECS: f64 = 5.0;
/// How many more requests a back end can be given while it answers nothing.
const MAX_UNANSWERED: usize = 256;

#[derive(Debug)]
pub struct InFlight {
    classes: Vec<Class>,
    serial: u64,
    total: usize,
    uncounted: usize,
    max_uncounted: usize,
    /// When the latest answer came, and `uncounted` then.
    last_answer: (Instant, usize),
    is_stalled: bool,
    /// When the latest stall ended. What was sent earlier counts again, and is not measured.
    resumed: Instant,
}

/// Latencies are in seconds.
#[derive(Debug, Default)]
struct Class {
    /// When each was sent, by serial number.
    sent: VecDeque<(u64, Instant)>,
    /// How many of the first of those are outliers by their age.
    overdue: usize,
    is_long_poll: bool,
    /// Whether quick requests have waited for its answers. That can be chance, so it only makes a long
    /// poll less likely.
    has_blocked: bool,
    /// The mean of the latest `answers`, which are at most [`SAMPLES`].
    latency: f64,
    answers: f64,
    /// Answers a second.
    rate: f64,
    /// The highest serial number that has been answered, and when the latest answer came.
    latest_answer: Option<(u64, Instant)>,
}

impl InFlight {
    pub fn new(now: Instant) -> Self {
        Self {
            classes: Vec::new(),
            serial: 0,
            total: 0,
            uncounted: 0,
            max_uncounted: 0,
            last_answer: (now, 0),
            is_stalled: false,
            resumed: now,
        }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    /// The requests that may be holding a worker.
    pub fn counted(&self) -> usize {
        self.total - self.uncounted
    }

    /// How many requests the limit makes extra room for.
    pub fn exempt(&self) -> usize {
        self.uncounted.min(self.max_uncounted)
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    pub fn of_class(&self, class: usize) -> usize {
        self.classes[class].sent.len()
    }

    pub fn is_long_poll(&self, class: usize) -> bool {
        self.classes[class].is_long_poll
    }

    /// A slow page can pass for a long poll until it is answered.
    pub fn is_proven_long_poll(&self, now: Instant, class: usize) -> bool {
        let class = &self.classes[class];
        class.is_long_poll
            && (class.latency > LONG_POLL_SECS || class.older_than(now, LONG_POLL_SECS) > 0)
    }

    pub fn record_blocking(&mut self, class: usize) {
        self.classes[class].has_blocked = true;
    }

    pub fn classes(&self) -> usize {
        self.classes.len()
    }

    /// The serial number of the class's oldest request, and when that was sent.
    pub fn oldest(&self, class: usize) -> Option<(u64, Instant)> {
        self.classes[class].sent.front().copied()
    }

    pub fn sent_before(&self, class: usize, serial: u64) -> usize {
        (self.classes[class].sent).partition_point(|sent| sent.0 < serial)
    }

    /// The class's highest serial number that has been answered, and when its latest answer came.
    pub fn latest_answer(&self, class: usize) -> Option<(u64, Instant)> {
        self.classes[class].latest_answer
    }

    /// The class's answers a second, of late.
    pub fn rate(&self, class: usize) -> f64 {
        self.classes[class].rate
    }

    /// The sum of the ages of the counted requests.
    pub fn unanswered_secs(&self, now: Instant) -> f64 {
        let working = self.classes.iter().filter(|class| !class.is_long_poll);
        let counted = working.flat_map(|class| class.sent.range(class.overdue..));
        counted.map(|sent| (now - sent.1).as_secs_f64()).sum()
    }

    /// The class must have nothing in flight.
    pub fn reset_class(&mut self, class: usize) {
        if class >= self.classes.len() {
            self.classes.resize_with(class + 1, Class::default);
        }
        self.classes[class] = Class::default();
    }

    /// The request's serial number, and how many it may compete with, itself included.
    pub fn begin(&mut self, now: Instant, class: usize) -> (u64, usize) {
        let class = &mut self.classes[class];
        self.serial += 1;
        self.total += 1;
        self.uncounted -= class.uncounted();
        class.sent.push_back((self.serial, now));
        self.uncounted += class.uncounted();
        let fellow_polls = class.uncounted_polls();
        (self.serial, self.counted() + fellow_polls)
    }

    /// The latency of an answer, unless it says nothing of other requests.
    pub fn end(
        &mut self,
        now: Instant,
        class: usize,
        serial: u64,
        is_answered: bool,
    ) -> Option<f64> {
        let class = &mut self.classes[class];
        let index = class
            .sent
            .binary_search_by_key(&serial, |sent| sent.0)
            .ok()?;
        self.total -= 1;
        self.uncounted -= class.uncounted();
        class.overdue -= usize::from(index < class.overdue);
        let (_, sent) = class.sent.remove(index)?;
        self.uncounted += class.uncounted();
        if !is_answered {
            return None;
        }
        self.last_answer = (now, self.uncounted);
        class.latest_answer = class
            .latest_answer
            .max(Some((serial, now)))
            .map(|it| (it.0, now));
        let latency = (now - sent).as_secs_f64().max(1e-6);
        // What looked like a stall may have been the first requests of a slow class.
        let is_usual = (sent >= self.resumed || class.answers == 0.0) && class.learn(latency);
        if std::mem::take(&mut self.is_stalled) && !is_usual {
            self.resumed = now;
        }
        is_usual.then_some(latency)
    }

    /// Finds the overdue requests and the classes of long polls. Returns how many requests turn out
    /// not to be long polls after all. `is_binding` says that requests wait for the limit.
    pub fn review(
        &mut self,
        now: Instant,
        elapsed: Duration,
        is_saturated: bool,
        is_binding: bool,
    ) -> usize {
        let (quick_rate, quick_latency) = self.quick_answers();
        let kept = (-elapsed.as_secs_f64() / LONG_POLL_SECS).exp();
        let (mut counted_again, mut is_any_overdue) = (0, false);
        self.uncounted = 0;
        for class in &mut self.classes {
            let polls = class.uncounted_polls();
            class.is_long_poll = class.is_outlier(now, quick_rate, quick_latency, is_saturated);
            class.rate *= kept;
            if class.is_long_poll {
                class.overdue = class.older_than(now, outlier_secs(0.0));
            } else {
                let too_long = outlier_secs(class.latency.max(if class.answers == 0.0 {
                    quick_latency
                } else {
                    0.0
                }));
                let is_resuming = (now - self.resumed).as_secs_f64() < too_long;
                class.overdue = if is_resuming {
                    0
                } else {
                    class.older_than(now, too_long)
                };
                is_any_overdue |= class.overdue > 0;
                counted_again += polls;
            }
            self.uncounted += class.uncounted();
        }
        let (answered, uncounted_then) = self.last_answer;
        self.is_stalled |= is_binding && is_any_overdue && now - answered > LONG_WAIT;
        let room = match self.is_stalled {
            true => (INITIAL_LIMIT * (now - answered).as_secs_f64()) as usize,
            false => MAX_UNANSWERED,
        };
        self.max_uncounted = uncounted_then + room.min(MAX_UNANSWERED);
        counted_again
    }

    /// The rate and the mean latency of the classes that are too quick to be long polls.
    fn quick_answers(&self) -> (f64, f64) {
        let is_quick = |class: &&Class| class.latency <= LONG_POLL_SECS && !class.is_long_poll;
        let quick = self.classes.iter().filter(is_quick);
        let (rate, concurrency) = quick.fold((0.0, 0.0), |(rate, concurrency), class| {
            (rate + class.rate, concurrency + class.rate * class.latency)
        });
        (rate, concurrency / f64::max(rate, f64::MIN_POSITIVE))
    }
}

impl Class {
    fn uncounted(&self) -> usize {
        if self.is_long_poll {
            self.uncounted_polls()
        } else {
            self.overdue
        }
    }

    /// Long polls earn room for more by lasting.
    fn uncounted_polls(&self) -> usize {
        let earned = self.sent.len().min(self.overdue * SLOW_START as usize);
        if self.is_long_poll { earned } else { 0 }
    }

    fn older_than(&self, now: Instant, secs: f64) -> usize {
        (self.sent).partition_point(|sent| (now - sent.1).as_secs_f64() > secs)
    }

    /// Whether the latency is usual. An outlier moves the mean a little, so it can become the rule.
    fn learn(&mut self, latency: f64) -> bool {
        let is_first = self.answers == 0.0;
        let usual = if is_first {
            latency
        } else {
            latency.min(outlier_secs(self.latency))
        };
        self.answers = SAMPLES.min(self.answers + 1.0);
        self.latency += (usual - self.latency) / self.answers;
        self.rate += 1.0 / LONG_POLL_SECS;
        usual == latency
    }

    /// Whether it is so much slower than most answers that those cannot have waited for the same
    /// workers.
    fn is_outlier(
        &self,
        now: Instant,
        quick_rate: f64,
        quick_latency: f64,
        is_saturated: bool,
    ) -> bool {
        let too_long = outlier_secs(quick_latency);
        if self.answers == 0.0 {
            return self.older_than(now, too_long) > 0;
        }
        let is_long = match self.is_long_poll {
            _ if self.has_blocked => self.latency > 2.0 * LONG_POLL_SECS,
            // The first polls to be answered are the shortest.
            true => {
                self.latency > LONG_POLL_SECS
                    || self.answers < MIN_SAMPLES
                    || self.older_than(now, LONG_POLL_SECS) > 0
            }
            // The class may be what saturates the back end.
            false => self.latency > LONG_POLL_SECS && !is_saturated,
        };
        is_long && self.latency > too_long && self.rate < quick_rate
    }
}

fn outlier_secs(usual: f64) -> f64 {
    (OUTLIER * usual).max(LONG_WAIT.as_secs_f64())
}
