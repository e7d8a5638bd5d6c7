//! Finds how many requests a back end can work on at once, by experiment.
//!
//! Latency alone cannot tell a queue from a slow back end, and a remembered baseline drifts. So
//! each decision compares two fresh measurements, one at twice the other's limit. If throughput
//! rose with the limit there is room, and if it did not, the extra requests only queued.
//! Experiments run only while the limit is what holds requests back.

use std::time::{Duration, Instant};

use super::flight::Answer;
use super::window::{Sample, Window};

const FIRST_LIMIT: usize = 24;
const HIGHEST_LIMIT: usize = 1 << 16;
/// An answer within this factor of the quickest, or far below the usual, met no queue,
const QUICK: f64 = 1.25;
/// so the limit leaps to this many times the requests that it was among. That takes no window,
/// which matters where a window takes seconds.
const LEAP: usize = 3;
/// A quick route may bypass the back end's queue, so only experiments go higher than this.
const HIGHEST_LEAP: usize = 512;
/// Where an answer takes this long, each leap costs the waiting clients as much. A back end that
/// has shown room for the first limit then gets longer and higher ones.
const SLOW: Duration = Duration::from_secs(1);
const SLOW_LEAP: usize = 6;
const HIGHEST_SLOW_LEAP: usize = 2048;
/// The limit to hold, over what the back end works on at once. The rest queue there, so that no
/// worker waits for the proxy, and an estimate may be a third too low at no cost.
const HEADROOM: f64 = 1.5;
/// Throughput's growth as a power of the limit's: above this there is room,
const SCALES: f64 = 0.75;
/// and below this even the lower limit saturates.
const FLAT: f64 = 0.2;
/// A halving costs a quarter of the throughput while it lasts, so a limit is held for this many
/// times the length of one.
const HOLD: u32 = 30;
/// After a halving that cost nothing, the next comes sooner.
const SHORT_HOLD: u32 = 8;
/// An answer this many times slower than the quickest has probably queued,
const QUEUED: f64 = 1.4;
/// unless it took less than this share of the mean.
const SPREAD: f64 = 0.25;
/// A held limit is tried again early when latency has moved by this factor.
const MOVED: f64 = 1.25;
/// A queue in the back end is harmless up to this fraction of the target.
const HARMLESS_PER_TARGET: f64 = 1.0 / 3.0;

#[derive(Debug)]
pub struct Search {
    window: Window,
    step: Step,
    is_saturated: bool,
    /// Whether the last comparison was a halving that lost throughput. To halve from the same
    /// sample again would go round for ever.
    halved_in_vain: bool,
    quickest: Duration,
}

/// What the present window is for.
#[derive(Clone, Copy, Debug)]
enum Step {
    First,
    Doubled(Sample),
    Halved(Sample),
    Holding { expected_secs: f64, until: Instant },
}

impl Search {
    pub fn new() -> Self {
        Self {
            window: Window::new(FIRST_LIMIT, FIRST_LIMIT),
            step: Step::First,
            is_saturated: false,
            halved_in_vain: false,
            quickest: Duration::MAX,
        }
    }

    pub fn limit(&self) -> usize {
        self.window.limit()
    }

    /// Whether the last experiment showed that a higher limit would gain little.
    pub fn is_saturated(&self) -> bool {
        self.is_saturated
    }

    /// `wanted` is the requests in flight and waiting. Far below the limit, they show nothing of it.
    pub fn note_demand(&mut self, wanted: usize) {
        if wanted * 3 >= self.limit() * 2 {
            return;
        }
        let limit = match self.step {
            Step::Doubled(low) if self.is_saturated => low.limit,
            Step::Halved(high) => high.limit,
            _ => self.limit(),
        };
        self.is_saturated = false;
        self.begin(Step::First, limit);
    }

    pub fn record(&mut self, now: Instant, answer: Answer, target: Duration) {
        self.quickest = self.quickest.min(answer.latency);
        let leap = match answer.latency >= SLOW && answer.among >= FIRST_LIMIT {
            true => (answer.among * SLOW_LEAP).min(HIGHEST_SLOW_LEAP),
            false => (answer.among * LEAP).min(HIGHEST_LEAP),
        };
        if matches!(self.step, Step::First)
            && leap > self.limit()
            && answer.latency
                <= self
                    .quickest
                    .mul_f64(QUICK)
                    .max(answer.usual.mul_f64(SPREAD))
        {
            return self.begin(Step::First, leap);
        }
        let Some(sample) = self.window.record(now, answer.latency) else {
            return;
        };
        let harmless_secs = target.as_secs_f64() * HARMLESS_PER_TARGET;
        match self.step {
            // Everyone has queued, or the back end has slowed. A lower limit tells which.
            Step::First if self.has_all_queued(sample) && sample.mean_secs > harmless_secs => {
                self.halve(sample);
            }
            Step::First => self.double(sample),
            Step::Doubled(low) => self.compare(now, low, sample, harmless_secs),
            Step::Halved(high) => self.compare(now, sample, high, harmless_secs),
            Step::Holding {
                expected_secs,
                until,
            } => {
                let moved = MOVED + 2.0 * sample.error;
                if sample.mean_secs * moved < expected_secs {
                    self.double(sample);
                } else if sample.mean_secs > expected_secs * moved || now >= until {
                    self.halve(sample);
                } else {
                    self.window = Window::new(sample.limit, 0);
                }
            }
        }
    }

    fn compare(&mut self, now: Instant, low: Sample, high: Sample, harmless_secs: f64) {
        let step = (high.limit as f64 / low.limit as f64).ln();
        let gain = (high.throughput() / low.throughput()).ln();
        let error = low.error.hypot(high.error);
        self.is_saturated = gain <= step * SCALES;
        let is_in_vain = !self.is_saturated && matches!(self.step, Step::Halved(_));
        let was_halved = std::mem::replace(&mut self.halved_in_vain, is_in_vain);
        if !self.is_saturated {
            self.quickest = low.quickest.min(high.quickest);
            self.double(high);
            return;
        }
        let is_flat = gain < step * FLAT && low.limit > 1 && low.mean_secs > harmless_secs;
        // Another halving is free far above saturation, and dear just above it.
        let is_above = is_flat && self.has_all_queued(low);
        if is_above && !was_halved {
            return self.halve(low);
        }
        // Too high costs latency and too low costs goodput, so doubt raises the limit.
        let latency_secs = (low.mean_secs * HEADROOM * (1.0 + error / 2.0)).max(harmless_secs);
        let throughput = high.throughput().max(low.throughput());
        let limit = match is_above {
            true => low.limit,
            false => (throughput * latency_secs) as usize + 1,
        };
        let trial = low.span.max(Duration::from_secs_f64(low.mean_secs));
        let holding = Step::Holding {
            expected_secs: limit as f64 / throughput,
            until: now + trial * if is_flat { SHORT_HOLD } else { HOLD },
        };
        self.begin(holding, limit);
    }

    /// Whether even the sample's quickest answer seems to have waited. Widely spread latencies have
    /// a minimum that is mostly chance.
    fn has_all_queued(&self, sample: Sample) -> bool {
        sample.quickest > self.quickest.mul_f64(QUEUED)
            && sample.quickest.as_secs_f64() > sample.mean_secs * SPREAD
    }

    fn double(&mut self, sample: Sample) {
        self.begin(Step::Doubled(sample), sample.limit * 2);
    }

    fn halve(&mut self, sample: Sample) {
        match sample.limit / 2 {
            0 => self.double(sample),
            half => self.begin(Step::Halved(sample), half),
        }
    }

    fn begin(&mut self, step: Step, limit: usize) {
        let limit = limit.clamp(1, HIGHEST_LIMIT);
        self.window = Window::new(limit, limit.max(self.limit()));
        self.step = step;
    }
}
