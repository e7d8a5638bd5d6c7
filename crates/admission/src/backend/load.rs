//! What a back end's answers say of it.
//!
//! By Little's law its busy workers are the sum, over classes, of rate times base latency. That is
//! also the requests in flight times the share of their latency that is base latency, which needs no
//! clock. A quick class that skips the application's queue adds almost no time, so it cannot hide
//! that queue.

use super::base::{BaseLatency, Sample};
use super::{HEADROOM, MIN_SAMPLES, SAMPLES, SIGNIFICANT, SLACK, TOLERANCE};

/// The measurements of one class. Latencies are in seconds.
#[derive(Debug, Default)]
pub struct Meter {
    pub base: BaseLatency,
    /// The answers of the present round.
    pub round: Answers,
    /// Those of earlier rounds, which fade.
    pub recent: Answers,
    /// How many latencies `spread` is from, up to [`SAMPLES`], and the latest one.
    seen: f64,
    latest: f64,
    /// The variance of the latencies' logarithms. It is taken from the steps between them, so the
    /// slow swings of a queue do not add to it.
    spread: f64,
}

/// Sums over some answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Answers {
    count: f64,
    latency: f64,
    /// Of the requests that were in flight when each was sent, itself included.
    concurrency: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The requests in flight.
    concurrency: f64,
    /// Latency over base latency. 1 means no queue.
    pub inflation: f64,
    /// The factor by which base latencies may be too low, for want of samples.
    pub doubt: f64,
    /// The variance of a latency over its square.
    pub spread: f64,
    /// The seconds of work that the answers took.
    pub work: f64,
    /// The mean base latency of a request, in seconds.
    pub mean_cost: f64,
    /// The base latency of what a busy worker is usually working on, in seconds.
    pub typical_cost: f64,
    /// False if most of the work is of classes that have hardly been seen.
    pub is_known: bool,
}

impl Meter {
    pub fn learn(&mut self, latency: f64, sample: Sample) {
        self.base.learn(latency, sample);
        // The first step is taken to be large, since a few latencies may agree by chance.
        let step = if self.seen == 0.0 {
            1.0
        } else {
            (latency / self.latest).ln()
        };
        (self.seen, self.latest) = (SAMPLES.min(self.seen + 1.0), latency);
        self.spread += (step * step / 2.0 - self.spread) / self.seen;
    }

    /// Adds the round to the share `kept` of the recent answers.
    pub fn end_round(&mut self, kept: f64) {
        let round = std::mem::take(&mut self.round);
        self.recent = Answers {
            count: self.recent.count * kept + round.count,
            latency: self.recent.latency * kept + round.latency,
            concurrency: self.recent.concurrency * kept + round.concurrency,
        };
    }
}

impl Answers {
    pub fn add(&mut self, latency: f64, concurrency: usize) {
        self.count += 1.0;
        self.latency += latency;
        self.concurrency += concurrency as f64;
    }
}

impl Load {
    /// Before anything is known.
    pub fn assumed(concurrency: f64) -> Self {
        Self {
            concurrency,
            inflation: 1.0,
            doubt: 1.0,
            spread: 0.0,
            work: 0.0,
            mean_cost: SLACK.as_secs_f64(),
            typical_cost: SLACK.as_secs_f64(),
            is_known: false,
        }
    }

    /// `None` if there are no answers.
    pub fn of<'a>(classes: impl Iterator<Item = (&'a Meter, Answers)>) -> Option<Self> {
        let [mut count, mut latency, mut work, mut known_work] = [0.0; 4];
        // These are weighted by work, and the variance by its square.
        let [mut cost, mut concurrency, mut variance, mut spread] = [0.0; 4];
        for (meter, answers) in classes.filter(|(_, answers)| answers.count > 0.0) {
            let base = meter.base.estimate()?;
            let own_spread = meter.base.spread().max(meter.spread);
            let own_work = base * answers.count;
            count += answers.count;
            latency += answers.latency;
            work += own_work;
            known_work += own_work * f64::from(!meter.base.is_guess() || meter.seen >= MIN_SAMPLES);
            cost += own_work * base;
            concurrency += base * answers.concurrency;
            variance += own_work * own_work * own_spread / meter.base.samples().max(1.0);
            spread += own_work * own_spread;
        }
        (work > 0.0).then(|| Self {
            concurrency: concurrency / work,
            inflation: latency / work,
            doubt: (SIGNIFICANT * variance.sqrt() / work).exp(),
            spread: spread / work,
            work,
            mean_cost: work / count,
            typical_cost: cost / work,
            is_known: known_work > work / 2.0,
        })
    }

    pub fn busy_workers(&self) -> f64 {
        self.concurrency / self.inflation.max(1.0)
    }

    /// The most that [`Self::busy_workers`] may be. A limit errs high, since too low a one wastes
    /// capacity and too high a one only adds delay.
    pub fn max_busy_workers(&self) -> f64 {
        self.concurrency / (self.inflation / self.doubt).max(1.0)
    }

    /// Whether the back end has a queue beyond doubt.
    pub fn has_queue(&self) -> bool {
        self.inflation / self.doubt > TOLERANCE + self.slack()
    }

    /// The factor by which `inflation` may be off, for want of answers.
    pub fn chance(&self) -> f64 {
        (SIGNIFICANT * (self.spread * self.typical_cost / self.work).sqrt()).exp()
    }

    /// Whether base latencies are known well enough to refuse clients by them.
    pub fn is_sure(&self) -> bool {
        self.doubt < TOLERANCE * TOLERANCE
    }

    /// Whether it appears to have none.
    pub fn has_room(&self) -> bool {
        self.inflation < TOLERANCE + self.slack()
    }

    /// The limit that keeps it busy.
    pub fn limit(&self) -> f64 {
        (HEADROOM + self.slack()) * self.max_busy_workers() + 1.0
    }

    /// So many requests leave it no queue, even if its busy workers are overestimated.
    pub fn unqueued_limit(&self) -> usize {
        ((self.busy_workers() / 2.0).round() as usize).max(1)
    }

    fn slack(&self) -> f64 {
        SLACK.as_secs_f64() / self.typical_cost
    }
}
