//! Samples of a link's totals, to be cut to a load's measured window.

use std::time::SystemTime;

use crate::link::Link;
use crate::results::{Limit, LinkCounters, RunResult};

pub struct Traffic {
    link: Link,
    samples: Vec<(SystemTime, LinkCounters)>,
}

impl Traffic {
    pub fn of(link: Link) -> Self {
        let samples = Vec::new();
        Self { link, samples }
    }

    pub fn sample(&mut self) {
        self.samples.push((SystemTime::now(), self.link.counters()));
    }

    /// Adds the link's part to a result, and marks it if the link fell behind.
    pub fn record_in(&self, result: &mut RunResult) {
        let (from, to) = super::window_of(result);
        let mut counters = self.nearest(to).since(&self.nearest(from));
        // The kernel's drops are read only every 100 ms, and also delay requests that end after the
        // window. So count them up to now.
        counters.overruns = self.link.counters().since(&self.nearest(from)).overruns;
        if let Some(shortfall) = counters.shortfall() {
            result.generator.warn(Limit::Link, shortfall);
        }
        result.link = Some(self.link.stats(counters));
    }

    fn nearest(&self, moment: SystemTime) -> LinkCounters {
        let gap = |at: SystemTime| {
            at.duration_since(moment)
                .unwrap_or_else(|error| error.duration())
        };
        let nearest = self.samples.iter().min_by_key(|sample| gap(sample.0));
        nearest.map(|sample| sample.1).unwrap_or_default()
    }
}
