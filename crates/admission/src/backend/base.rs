//! A class's base latency: its mean latency when the back end has no queue.
//!
//! Latencies can vary a hundredfold, so a good mean takes hundreds of samples. But an application
//! that has become slower must be noticed within a few. So the latest batch of samples is merged
//! with what is known, unless it differs by more than chance explains. Then it stands alone.

use super::{SAMPLES, SIGNIFICANT};

/// Latencies are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct BaseLatency {
    past: Moments,
    batch: Moments,
    /// `None` until the class has been answered. Without samples it is the least latency seen.
    estimate: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
}

impl BaseLatency {
    pub fn estimate(&self) -> Option<f64> {
        self.estimate
    }

    pub fn is_guess(&self) -> bool {
        self.past.count + self.batch.count == 0.0
    }

    /// The square of the estimate's relative error. `spread` is the least that the variance of a
    /// latency, over its square, is taken to be.
    pub fn variance(&self, spread: f64) -> f64 {
        if self.is_guess() {
            // The least of many latencies is further off than any one.
            return 2.0 * spread;
        }
        let all = self.merged();
        (all.spread() - 1.0 / all.count).max(spread) / all.count
    }

    pub fn learn(&mut self, latency: f64, met_no_queue: bool) {
        if met_no_queue {
            if self.batch.count >= 2.0 * SAMPLES {
                self.start_batch();
            }
            self.batch.count += 1.0;
            self.batch.sum += latency;
            self.batch.squares += latency * latency;
            self.estimate = Some(self.merged().mean());
        } else if self.is_guess() {
            self.estimate = Some(self.estimate.map_or(latency, |least| least.min(latency)));
        }
    }

    pub fn start_batch(&mut self) {
        let all = self.merged();
        let kept = (8.0 * SAMPLES / all.count).min(1.0);
        self.past = Moments {
            count: all.count * kept,
            sum: all.sum * kept,
            squares: all.squares * kept,
        };
        self.batch = Moments::default();
    }

    fn merged(&self) -> Moments {
        let (past, batch) = (self.past, self.batch);
        let variance = past.spread() / past.count + past.spread().max(batch.spread()) / batch.count;
        let difference = (batch.mean() / past.mean()).ln();
        // Every sample repeats this test, so it is stricter than others.
        if difference.abs() > (SIGNIFICANT + 1.0) * variance.sqrt() {
            return batch;
        }
        Moments {
            count: past.count + batch.count,
            sum: past.sum + batch.sum,
            squares: past.squares + batch.squares,
        }
    }
}

impl Moments {
    fn mean(&self) -> f64 {
        self.sum / self.count
    }

    /// The variance over the squared mean. Few samples may agree by chance, so it is as if one more
    /// had differed by the whole mean.
    fn spread(&self) -> f64 {
        (self.squares / self.mean().powi(2) - self.count + 1.0) / self.count
    }
}
