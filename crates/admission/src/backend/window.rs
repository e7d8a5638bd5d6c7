//! One measurement of a back end: its mean latency with a given number of requests in flight.

use std::time::{Duration, Instant};

const FEWEST_ANSWERS: usize = 12;
const SHORTEST: Duration = Duration::from_millis(50);
/// A window ends when its mean is known this well,
const GOOD_ERROR: f64 = 0.07;
/// or else after this long, and this many latencies.
const LONGEST: Duration = Duration::from_millis(700);
const LONGEST_LATENCIES: f64 = 4.0;
/// Where latencies spread this widely, the first answers are the quick ones. The window then lasts
/// this many latencies, for the slow ones to come.
const WIDE_SPREAD: f64 = 0.4;
const FEWEST_LATENCIES: f64 = 2.5;
/// Requests that queue together are late together, so they tell less than independent ones.
const CORRELATION: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub limit: usize,
    pub mean_secs: f64,
    /// The standard error of the mean, as a share of it.
    pub error: f64,
    pub quickest: Duration,
    /// How long it took to measure.
    pub span: Duration,
}

impl Sample {
    /// Answers a second, by Little's law. A count would be lumpy where answers come in waves.
    pub fn throughput(&self) -> f64 {
        self.limit as f64 / self.mean_secs
    }
}

#[derive(Debug)]
pub struct Window {
    limit: usize,
    /// Answers to pass over, since they were sent under other conditions.
    settling: usize,
    began: Option<Instant>,
    count: usize,
    sum_secs: f64,
    sum_squares: f64,
    quickest: Duration,
}

impl Window {
    pub fn new(limit: usize, settling: usize) -> Self {
        Self {
            limit,
            settling,
            began: None,
            count: 0,
            sum_secs: 0.0,
            sum_squares: 0.0,
            quickest: Duration::MAX,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The sample, once there is enough for one.
    pub fn record(&mut self, now: Instant, latency: Duration) -> Option<Sample> {
        if self.settling > 0 {
            self.settling -= 1;
            return None;
        }
        let span = now - *self.began.get_or_insert(now);
        let secs = latency.as_secs_f64().max(1e-6);
        self.count += 1;
        self.sum_secs += secs;
        self.sum_squares += secs * secs;
        self.quickest = self.quickest.min(latency);
        if self.count < FEWEST_ANSWERS.max(self.limit) || span < SHORTEST {
            return None;
        }
        let count = self.count as f64;
        let mean_secs = self.sum_secs / count;
        let variance = (self.sum_squares / count - mean_secs * mean_secs).max(0.0);
        let error = CORRELATION * (variance / count).sqrt() / mean_secs;
        let is_over = span >= LONGEST && span.as_secs_f64() >= mean_secs * LONGEST_LATENCIES;
        let is_early = variance.sqrt() > mean_secs * WIDE_SPREAD
            && span.as_secs_f64() < mean_secs * FEWEST_LATENCIES;
        ((error <= GOOD_ERROR && !is_early) || is_over).then_some(Sample {
            limit: self.limit,
            mean_secs,
            error,
            quickest: self.quickest,
            span,
        })
    }
}
