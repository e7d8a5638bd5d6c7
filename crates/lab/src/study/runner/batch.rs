//! Decides which contenders of a round run at the same time.
//!
//! A machine's speed drifts by far more than most differences between servers. Contenders that run
//! at the same time on one core meet the same drift, so it cancels in their ratio.

use std::time::Duration;

use super::queue::Cell;
use crate::results::study::{RateSpec, StudyResult};
use crate::study::plan::RunSpec;

/// The part of a core that a batch may plan to use, for its servers or for its loads. The rest is for
/// the dilators, the probes and bursts of arrivals.
const USABLE: f64 = 0.6;
/// About what a request on a new connection costs a generator that shares its core.
const GENERATOR_COST_S: f64 = 50e-6;

/// Cells of one case and rate: a whole round, or after [`Batch::split`] those that run at once.
pub struct Batch<'q, 'a> {
    pub cells: Vec<&'q Cell<'a>>,
    pub repeat: u32,
}

impl<'q, 'a> Batch<'q, 'a> {
    /// Splits a round into the fewest batches that fit, of about equal size. Each repeat puts
    /// another contender first.
    pub fn split(self, record: &StudyResult) -> Vec<Self> {
        let Self { mut cells, repeat } = self;
        let Some(most) = cells.iter().map(|cell| max_together(cell, record)).min() else {
            return Vec::new();
        };
        let count = cells.len();
        cells.rotate_left(repeat as usize % count);
        let batches = cells.chunks(count.div_ceil(count.div_ceil(most)));
        let batch = |cells: &[_]| Self {
            cells: cells.to_vec(),
            repeat,
        };
        batches.map(batch).collect()
    }

    /// The least time that it takes.
    pub fn length(&self) -> Duration {
        let lengths = self.cells.iter().map(|cell| cell.length());
        lengths.max().unwrap_or_default()
    }
}

/// How many runs that measure a capacity go at once. Only slowed servers leave each other alone.
pub fn max_copies(spec: &RunSpec) -> usize {
    let settings = spec.settings();
    let fitting = settings.cpu_share.map_or(1, |share| fitting(2.0 * share));
    fitting.min(settings.together.unwrap_or(usize::MAX))
}

/// How many fit on a core if each needs `demand` of it.
fn fitting(demand: f64) -> usize {
    ((USABLE / demand + 1e-9) as usize).max(1)
}

fn max_together(cell: &Cell, record: &StudyResult) -> usize {
    let settings = cell.spec.settings();
    match (settings.together, settings.cpu_share) {
        (Some(count), share) => share.map_or(count, |share| count.min(fitting(share))),
        // At full speed, a server's goodput depends on having the core to itself.
        (None, None) => 1,
        (None, Some(share)) => fitting(share.max(match (cell.resolve(record), cell.rate_spec) {
            (Some((_, Some(rate))), _) => rate.per_second * GENERATOR_COST_S,
            // Until the capacity is known, take the generator to be as costly as the server.
            (_, RateSpec::TimesCapacity(times)) => share * times,
            _ => share,
        })),
    }
}
