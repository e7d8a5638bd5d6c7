//! A class's base latency: its mean latency when the back end has no queue.
//!
//! Latencies can vary a hundredfold, so a good mean takes hundreds of samples. But an application
//! that has become slower must be noticed within a few. So a probe's samples are merged with what is
//! known, unless they differ by more than chance explains. Then they stand alone.

use super::{SAMPLES, SIGNIFICANT};

/// Latencies are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct BaseLatency {
    samples: Moments,
    /// Those of a probe that is under way.
    probed: Moments,
    /// The inverses of the first latencies, queued or not. Their harmonic mean leans to the least
    /// queued, and stands in while there is no sample.
    inverses: Moments,
}

/// Under what conditions a request was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    MayHaveQueued,
    Unqueued,
    Probe,
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
}

impl BaseLatency {
    /// `None` until the class has been answered.
    pub fn estimate(&self) -> Option<f64> {
        match self.is_guess() {
            true => (self.inverses.count > 0.0).then(|| 1.0 / self.inverses.mean()),
            false => Some(self.samples.mean()),
        }
    }

    pub fn is_guess(&self) -> bool {
        self.samples.count == 0.0
    }

    pub fn samples(&self) -> f64 {
        self.samples.count
    }

    /// The variance of the samples over their squared mean.
    pub fn spread(&self) -> f64 {
        self.samples.spread()
    }

    pub fn learn(&mut self, latency: f64, sample: Sample) {
        if self.inverses.count < SAMPLES {
            self.inverses.add(Moments::of(1.0 / latency));
        }
        match sample {
            Sample::MayHaveQueued => {}
            Sample::Unqueued => self.samples.add(Moments::of(latency)),
            Sample::Probe => self.probed.add(Moments::of(latency)),
        }
    }

    pub fn end_probe(&mut self) {
        let (past, probed) = (self.samples, std::mem::take(&mut self.probed));
        // Few samples may agree by chance, so it is as if one more had differed by the whole mean.
        let spread = past.spread().max(probed.spread()) + 1.0 / (past.count + probed.count);
        let error = (spread / past.count + spread / probed.count).sqrt();
        if (probed.mean() / past.mean()).ln().abs() > SIGNIFICANT * error {
            self.samples = Moments::default();
        }
        self.samples.add(probed);
    }
}

impl Moments {
    fn of(value: f64) -> Self {
        Self {
            count: 1.0,
            sum: value,
            squares: value * value,
        }
    }

    /// Older values fade once there are enough for an error of under 10%.
    fn add(&mut self, other: Self) {
        let kept = (8.0 * SAMPLES / self.count).min(1.0);
        self.count = self.count * kept + other.count;
        self.sum = self.sum * kept + other.sum;
        self.squares = self.squares * kept + other.squares;
    }

    fn mean(&self) -> f64 {
        self.sum / self.count
    }

    /// The variance over the squared mean.
    fn spread(&self) -> f64 {
        (self.squares / (self.sum * self.mean()) - 1.0).max(0.0)
    }
}
