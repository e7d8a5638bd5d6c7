//! Watches one resource's queue from when it turns late until it is neither late nor harmful.

use std::mem::take;
use std::time::{Duration, Instant};

use super::{Meter, QueueSample};
use crate::queue::{HarmDetector, QueueState};

/// A shorter queue runs dry between arrivals, so the target stretches to this many service times.
const MIN_QUEUE_LEN: f64 = 2.0;
/// A resource that serves nobody has no service time to go by.
const MAX_STRETCH: u32 = 8;

#[derive(Debug)]
pub struct Monitor {
    detector: HarmDetector,
    drain: Meter,
    recent: Recent,
    /// All that have been turned away.
    lost: usize,
    is_late: bool,
}

/// Counts since the last update.
#[derive(Debug, Default)]
struct Recent {
    served: usize,
    /// The resource's time in which those were served.
    time: Duration,
    refused: usize,
}

impl Monitor {
    pub fn new(now: Instant) -> Self {
        Self {
            detector: HarmDetector::without_trials(now),
            drain: Meter::default(),
            recent: Recent::default(),
            lost: 0,
            is_late: true,
        }
    }

    pub fn is_harmful(&self) -> bool {
        self.detector.harm().is_some()
    }

    /// Whether the queue needs no more watching.
    pub fn is_calm(&self) -> bool {
        !self.is_late && !self.is_harmful()
    }

    /// How many waiters are served in this time. `None` until that has been measured.
    pub fn served_in(&self, time: Duration) -> Option<usize> {
        let service_s = self.service_s();
        (service_s > 0.0).then(|| (time.as_secs_f64() / service_s).round() as usize)
    }

    /// The target for this queue.
    pub fn stretch(&self, target: Duration) -> Duration {
        Duration::from_secs_f64(MIN_QUEUE_LEN * self.service_s())
            .clamp(target, target * MAX_STRETCH)
    }

    pub fn record_served(&mut self, count: usize, time: Duration) {
        self.recent.served += count;
        self.recent.time += time;
    }

    pub fn record_refused(&mut self, count: usize) {
        self.recent.refused += count;
    }

    pub fn record_abandoned(&mut self, count: usize) {
        (0..count).for_each(|_| self.detector.record_abandoned());
    }

    pub fn update(
        &mut self,
        now: Instant,
        queue: QueueSample,
        target: Duration,
        long_wait: Duration,
    ) {
        let recent = take(&mut self.recent);
        self.drain.add(recent.served as f64, recent.time, target);
        self.detector.record_many(recent.served, recent.refused);
        self.lost += recent.refused;
        let work_of = |count: usize| Duration::from_secs_f64(count as f64 * self.service_s());
        let (wait, lost) = (queue.wait.max(work_of(queue.waiting)), work_of(self.lost));
        self.is_late = wait > self.stretch(target);
        let state = QueueState {
            waiting: if self.is_late { queue.waiting } else { 0 },
            elsewhere: self.lost,
            throughput: self.service_s().recip(),
            // The kernel's own limit can keep a queue short that would have grown long.
            wait: wait + lost,
            long_wait,
            is_saturated: true,
        };
        self.detector.update(now, state);
    }

    /// At least one waiter is taken to have been served.
    fn service_s(&self) -> f64 {
        self.drain.seconds / self.drain.count.max(1.0)
    }
}
