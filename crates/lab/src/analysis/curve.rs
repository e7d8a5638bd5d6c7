//! What a curve of goodput against offered load says about a server.

use crate::results::sweep::SweepResult;
use crate::results::{Limit, RunResult};

/// A server keeps up with a load while this share of it is good.
const KEEPING_UP: f64 = 0.95;
/// A rate within this fraction of a multiple of the peak counts as that multiple.
pub const NEAR: f64 = 0.05;

/// One measured point, in requests a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub offered: f64,
    /// The requests a second that were scheduled. It equals `offered` except in SURGE and in
    /// scenarios, where later requests depend on earlier replies.
    pub due: f64,
    pub goodput: f64,
    /// The generator could not offer this load, so it says little about the server.
    pub generator_saturated: bool,
}

/// The share of its peak that a server kept under some overload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kept {
    Measured(f64),
    /// On the straight line between the steps on either side.
    Interpolated(f64),
    NotReached,
}

impl Step {
    /// Reads a run that was asked to offer `offered` requests a second.
    pub fn of(offered: f64, run: &RunResult) -> Self {
        let exhausted = |limit| {
            !matches!(
                limit,
                Limit::Late | Limit::LateStart | Limit::Apart | Limit::Link
            )
        };
        let lateness = run.generator.lateness.percentile(90.0).unwrap_or_default();
        Self {
            offered,
            due: if run.pages.started > 0 || !run.groups.is_empty() {
                run.offered_rate()
            } else {
                offered
            },
            goodput: run.sustained_goodput(),
            generator_saturated: run
                .generator
                .warnings
                .iter()
                .any(|warning| exhausted(warning.limit))
                || run.connection_wait_dominates()
                || lateness.as_secs_f64() > run.timeout_s / 10.0,
        }
    }

    pub fn kept_up(&self) -> bool {
        self.goodput >= KEEPING_UP * self.due
    }
}

/// A sweep's runs in the order in which they were made.
pub fn steps(sweep: &SweepResult) -> Vec<Step> {
    let runs = sweep.runs.iter();
    runs.map(|run| Step::of(run.rate, &run.load)).collect()
}

/// The highest goodput. An ideal server is saturated at this load, and holds it at any greater.
pub fn peak(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.goodput).fold(0.0, f64::max)
}

/// Whether the server, and not the generator, fell behind. If not, the peak is a lower bound.
pub fn saturated(steps: &[Step]) -> bool {
    let peak = peak(steps);
    steps
        .iter()
        .any(|step| !step.generator_saturated && !step.kept_up() && step.offered > peak)
}

/// Why the peak is only a lower bound, if it is.
pub fn peak_caveat(steps: &[Step]) -> Option<&'static str> {
    match saturated(steps) {
        true => None,
        false if steps.iter().any(|step| step.generator_saturated) => {
            Some("the generator, or its fixed pool, gave out first: the real peak may be higher")
        }
        false => Some("never saturated: the real peak is higher"),
    }
}

/// The step nearest to an offered load of `times` the peak, if one is within [`NEAR`].
pub fn measured_at(steps: &[Step], times: f64) -> Option<&Step> {
    let target = times * peak(steps);
    nearest(steps, target, |rate| (rate / target - 1.0).abs() <= NEAR)
}

/// The share of the peak kept at an offered load of `times` the peak.
pub fn kept(steps: &[Step], times: f64) -> Kept {
    let peak = peak(steps);
    let target = times * peak;
    if let Some(step) = measured_at(steps, times) {
        return Kept::Measured(step.goodput / peak);
    }
    match (
        nearest(steps, target, |rate| rate < target),
        nearest(steps, target, |rate| rate > target),
    ) {
        (Some(below), Some(above)) => {
            let share = (target - below.offered) / (above.offered - below.offered);
            Kept::Interpolated((below.goodput + share * (above.goodput - below.goodput)) / peak)
        }
        _ => Kept::NotReached,
    }
}

fn nearest(steps: &[Step], target: f64, admits: impl Fn(f64) -> bool) -> Option<&Step> {
    let distance = |step: &Step| (step.offered - target).abs();
    let steps = (steps.iter()).filter(|step| !step.generator_saturated && admits(step.offered));
    steps.min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(points: &[(f64, f64)]) -> Vec<Step> {
        points
            .iter()
            .map(|&(offered, goodput)| Step {
                offered,
                due: offered,
                goodput,
                generator_saturated: false,
            })
            .collect()
    }

    #[test]
    fn the_share_kept_is_measured_or_interpolated_and_never_extrapolated() {
        let steps = steps(&[(100.0, 100.0), (205.0, 80.0), (300.0, 60.0), (500.0, 20.0)]);
        assert_eq!(kept(&steps, 2.0), Kept::Measured(0.8));
        assert_eq!(kept(&steps, 4.0), Kept::Interpolated(0.4));
        assert_eq!(kept(&steps, 10.0), Kept::NotReached);
    }

    #[test]
    fn a_quiet_stretch_of_surge_is_not_a_saturated_server() {
        let mut run = RunResult {
            duration_s: 1.0,
            scheduled: 80,
            ..RunResult::default()
        };
        run.outcomes.good = 80;
        run.intervals.rows = vec![Default::default()];
        run.intervals.rows[0].replies = 80;
        assert!(!Step::of(100.0, &run).kept_up());
        run.pages.started = 30;
        assert!(Step::of(100.0, &run).kept_up());
    }

    #[test]
    fn a_starved_generator_is_not_a_saturated_server() {
        let mut steps = steps(&[(100.0, 100.0), (200.0, 100.0)]);
        assert!(saturated(&steps));
        steps[1].generator_saturated = true;
        assert!(!saturated(&steps));
        assert_eq!(kept(&steps, 2.0), Kept::NotReached);
    }

    #[test]
    fn a_server_with_no_good_reply_has_no_share_to_keep() {
        assert_eq!(
            kept(&steps(&[(100.0, 0.0), (200.0, 0.0)]), 2.0),
            Kept::NotReached
        );
    }
}
