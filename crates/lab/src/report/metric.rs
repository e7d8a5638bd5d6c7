//! The figures that reports draw and comparisons judge.

use std::time::Duration;

use super::dataset::Run;
use crate::results::{Histogram, Interval, RunResult};
use crate::units::Unit;

pub struct Metric {
    pub name: &'static str,
    pub unit: Unit,
    pub more_is_better: bool,
    pub of: fn(&Run) -> Option<f64>,
    /// The figure in each whole interval of a run, if runs record it. NaN where it has none.
    pub over_time: fn(&RunResult) -> Vec<f64>,
}

impl Metric {
    pub const GOODPUT: Self = Self {
        name: "Goodput",
        unit: Unit::Plain,
        more_is_better: true,
        of: |run| Some(run.goodput),
        over_time: |load| {
            // The lesser of the two counts, for the reason that `Step::of` gives.
            let total =
                |count: fn(&Interval) -> u64| load.intervals.rows.iter().map(count).sum::<u64>();
            let filling = total(|row| row.replies) < total(|row| row.good);
            let count = |row: &Interval| if filling { row.replies } else { row.good };
            each_interval(load, |row| count(row) as f64 / load.intervals.width_s)
        },
    };
    pub const ERRORS: Self = Self {
        over_time: |load| {
            each_interval(load, |row| {
                row.failed as f64 / (row.good + row.failed) as f64
            })
        },
        ..Self::cost("Errors", Unit::Share, |run| {
            Some(run.load.as_ref()?.error_share())
        })
    };
    pub const MEAN: Self = Self {
        over_time: |load| {
            each_interval(load, |row| {
                row.latency_sum_us as f64 / 1e6 / row.good as f64
            })
        },
        ..Self::cost("Mean latency", Unit::Seconds, |run| {
            latency(run, Histogram::mean)
        })
    };
    pub const P50: Self = Self::cost("p50", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(50.0))
    });
    pub const P90: Self = Self::cost("p90", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(90.0))
    });
    pub const P99: Self = Self::cost("p99", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(99.0))
    });
    pub const P999: Self = Self::cost("p99.9", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(99.9))
    });
    pub const CPU: Self = Self::cost("CPU per reply", Unit::Seconds, |run| run.cpu_per_request_s);
    pub const MEMORY: Self = Self::cost("Peak memory", Unit::Bytes, |run| run.memory_bytes);

    const fn cost(name: &'static str, unit: Unit, of: fn(&Run) -> Option<f64>) -> Self {
        Self {
            name,
            unit,
            more_is_better: false,
            of,
            over_time: |_| Vec::new(),
        }
    }
}

fn latency(run: &Run, figure: fn(&Histogram) -> Option<Duration>) -> Option<f64> {
    figure(&run.load.as_ref()?.latency.whole).map(|latency| latency.as_secs_f64())
}

pub fn each_interval(load: &RunResult, figure: impl Fn(&Interval) -> f64) -> Vec<f64> {
    let whole = (load.duration_s / load.intervals.width_s + 1e-9) as usize;
    load.intervals.rows.iter().take(whole).map(figure).collect()
}
