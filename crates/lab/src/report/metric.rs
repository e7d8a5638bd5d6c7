//! The figures that reports draw and comparisons judge.

use std::time::Duration;

use super::dataset::Run;
use crate::results::Histogram;
use crate::units::Unit;

#[derive(Clone, Copy)]
pub struct Metric {
    /// What `compare --only` calls it.
    pub key: &'static str,
    pub name: &'static str,
    pub unit: Unit,
    pub more_is_better: bool,
    pub of: fn(&Run) -> Option<f64>,
}

impl Metric {
    pub const GOODPUT: Self = Self {
        more_is_better: true,
        ..Self::cost("goodput", "Goodput", Unit::Plain, |run| Some(run.goodput))
    };
    pub const ERRORS: Self = Self::cost("errors", "Errors", Unit::Share, |run| {
        Some(run.load.as_ref()?.error_share())
    });
    pub const MEAN: Self = Self::cost("mean", "Mean latency", Unit::Seconds, |run| {
        latency(run, Histogram::mean)
    });
    pub const P50: Self = Self::cost("p50", "p50", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(50.0))
    });
    pub const P90: Self = Self::cost("p90", "p90", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(90.0))
    });
    pub const P99: Self = Self::cost("p99", "p99", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(99.0))
    });
    pub const P999: Self = Self::cost("p99.9", "p99.9", Unit::Seconds, |run| {
        latency(run, |all| all.percentile(99.9))
    });
    pub const CPU: Self = Self::cost("cpu", "CPU per reply", Unit::Seconds, |run| {
        run.cpu_per_request_s
    });
    pub const MEMORY: Self =
        Self::cost("memory", "Peak memory", Unit::Bytes, |run| run.memory_bytes);

    /// A figure of which less is better.
    pub const fn cost(
        key: &'static str,
        name: &'static str,
        unit: Unit,
        of: fn(&Run) -> Option<f64>,
    ) -> Self {
        Self {
            key,
            name,
            unit,
            more_is_better: false,
            of,
        }
    }
}

fn latency(run: &Run, figure: fn(&Histogram) -> Option<Duration>) -> Option<f64> {
    figure(&run.load.as_ref()?.latency.whole).map(|latency| latency.as_secs_f64())
}
