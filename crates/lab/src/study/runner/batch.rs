//! Decides which contenders of a round run at the same time.
//!
//! A machine's speed drifts by far more than most differences between servers. Contenders that run
//! at the same time on one core meet the same drift, so it cancels in their ratio.

use std::time::Duration;

use super::queue::Cell;
use crate::results::study::RateSpec;
use crate::study::plan::RunSpec;

/// The part of a core that a batch may plan to use, for its servers or for its loads. The rest is for
/// the dilators, the probes and bursts of arrivals.
const USABLE: f64 = 0.6;
/// About what a request on a new connection costs the generator.
const GENERATOR_COST_S: f64 = 30e-6;

/// Cells of one case and rate, which run at the same time.
pub struct Batch<'q, 'a> {
    pub cells: Vec<&'q Cell<'a>>,
    pub repeat: u32,
}

impl<'q, 'a> Batch<'q, 'a> {
    /// Splits a round into the fewest batches that fit, of about equal size. Each repeat puts
    /// another contender first.
    pub fn split(mut cells: Vec<&'q Cell<'a>>, repeat: u32) -> Vec<Self> {
        let Some(most) = cells.iter().map(|cell| max_together(cell)).min() else {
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

fn max_together(cell: &Cell) -> usize {
    let settings = cell.spec.settings();
    match (settings.together, settings.cpu_share) {
        (Some(count), share) => share.map_or(count, |share| count.min(fitting(share))),
        // At full speed, a server's goodput depends on having the core to itself.
        (None, None) => 1,
        // A request costs the generator about as much as it costs a fast server.
        (None, Some(share)) => fitting(share.max(match cell.rate_spec {
            RateSpec::ClosedLoop => share,
            RateSpec::PerSecond(rate) => rate * GENERATOR_COST_S,
            RateSpec::TimesCapacity(times) => share * times,
        })),
    }
}
