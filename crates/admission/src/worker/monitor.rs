//! Watches one resource's queue from when it turns late until it is neither late nor harmful.

use std::time::{Duration, Instant};

use super::{Meter, QueueSample};
use crate::queue::{HarmDetector, QueueState};

/// An HTTP/2 connection is one waiter with any number of requests. So the detector is told the work
/// that waits, in these parts of a long wait, in place of the number of waiters.
const UNITS_PER_LONG_WAIT: f64 = 1000.0;

#[derive(Debug)]
pub struct Monitor {
    pub detector: HarmDetector,
    drain: Meter,
    /// What has been served since the last update, and in how much time.
    recent: (usize, Duration),
    /// The work that has found no room in the queue, in seconds of the resource.
    lost_s: f64,
}

impl Monitor {
    pub fn new(now: Instant) -> Self {
        Self {
            detector: HarmDetector::without_trials(now),
            drain: Meter::default(),
            recent: (0, Duration::ZERO),
            lost_s: 0.0,
        }
    }

    pub fn is_harmful(&self) -> bool {
        self.detector.harm().is_some()
    }

    pub fn record_served(&mut self, count: usize, time: Duration) {
        self.recent = (self.recent.0 + count, self.recent.1 + time);
    }

    /// Waiters served a second. At least one is taken to have been served.
    pub fn drain_rate(&self) -> f64 {
        self.drain.count.max(1.0) / self.drain.seconds.max(f64::MIN_POSITIVE)
    }

    /// Returns whether the queue still needs watching.
    pub fn update(
        &mut self,
        now: Instant,
        queue: QueueSample,
        refused: usize,
        (target, long_wait): (Duration, Duration),
    ) -> bool {
        let (served, time) = std::mem::take(&mut self.recent);
        self.drain.add(served as f64, time, target);
        self.detector.record_many(served, refused);
        self.lost_s += refused as f64 / self.drain_rate();
        let expected = Duration::from_secs_f64(queue.waiting as f64 / self.drain_rate());
        let (wait, long_s) = (queue.wait.max(expected), long_wait.as_secs_f64());
        let units = |seconds: f64| (seconds / long_s * UNITS_PER_LONG_WAIT) as usize;
        let state = QueueState {
            // A queue within its target counts as empty.
            waiting: units(wait.saturating_sub(target).as_secs_f64()),
            elsewhere: units(self.lost_s),
            throughput: UNITS_PER_LONG_WAIT / long_s,
            // The kernel's own limit can keep a queue short that would have grown long.
            wait: wait + Duration::from_secs_f64(self.lost_s),
            long_wait,
            is_saturated: true,
        };
        self.detector.update(now, state);
        self.is_harmful() || wait > target
    }
}
