//! A run's time series.

use serde::{Deserialize, Serialize};

/// The measured window in steps of `width_s`. The last step may be cut short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intervals {
    pub width_s: f64,
    pub rows: Vec<Interval>,
}

/// The first four fields follow the requests that were *due* in the interval, whenever they
/// ended. The others tell what *happened* in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub good: u64,
    pub failed: u64,
    /// The sum and the maximum are over the good requests.
    pub latency_sum_us: u64,
    pub latency_max_us: u64,
    /// Complete replies that arrived, good or not.
    pub replies: u64,
    pub bytes_received: u64,
    /// The most connections of the load that were open or opening at once.
    pub open_connections: u64,
}

/// Replies a second, over a run's whole intervals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateSummary {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    pub deviation: f64,
    pub samples: usize,
}

impl Intervals {
    /// `None` if a run of `duration_s` holds no whole interval.
    pub fn reply_rate(&self, duration_s: f64) -> Option<RateSummary> {
        let samples = self
            .rows
            .len()
            .min((duration_s / self.width_s + 1e-9) as usize);
        let rates = || {
            self.rows[..samples]
                .iter()
                .map(|row| row.replies as f64 / self.width_s)
        };
        let mean = rates().sum::<f64>() / samples as f64;
        let squares: f64 = rates().map(|rate| (rate - mean).powi(2)).sum();
        Some(RateSummary {
            mean,
            min: rates().reduce(f64::min)?,
            max: rates().reduce(f64::max)?,
            deviation: (squares / (samples - 1).max(1) as f64).sqrt(),
            samples,
        })
    }

    pub(super) fn merge(&mut self, other: &Self) {
        let length = self.rows.len().max(other.rows.len());
        self.rows.resize_with(length, Interval::default);
        for (ours, theirs) in self.rows.iter_mut().zip(&other.rows) {
            ours.good += theirs.good;
            ours.failed += theirs.failed;
            ours.latency_sum_us += theirs.latency_sum_us;
            ours.latency_max_us = ours.latency_max_us.max(theirs.latency_max_us);
            ours.replies += theirs.replies;
            ours.bytes_received += theirs.bytes_received;
            ours.open_connections += theirs.open_connections;
        }
    }
}
