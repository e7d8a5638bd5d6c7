//! Which rate to offer next. A pure function of the steps so far, so that a step which
//! contradicts the earlier ones simply reopens the search.

use crate::analysis::curve::{self, NEAR, Step};

const FIRST_RATE: f64 = 100.0;
const MIN_RATE: f64 = 1.0;
/// The search multiplies or divides the rate by this. A sweep goes to 4 times the peak anyway.
const STRIDE: f64 = 4.0;
/// The search ends when the rates on either side of saturation are this close.
const PRECISION: f64 = 1.1;
/// The same for the rates on either side of a requirement.
const REQUIREMENT_PRECISION: f64 = 1.05;
/// Bounds a sweep of a server whose capacity keeps changing.
const MAX_STEPS: usize = 40;

/// The multiples of the peak to measure, each with the fraction by which an earlier step may differ
/// from it and still count.
const PLAN: [(f64, f64); 8] = [
    (0.25, 0.4),
    (0.5, 0.2),
    (0.75, 0.1),
    (1.25, 0.1),
    (1.5, 0.1),
    (2.0, NEAR),
    (3.0, 0.15),
    (4.0, NEAR),
];

/// The highest rate that passed some test, and the lowest above it that failed.
pub type Bracket = (Option<f64>, Option<f64>);

/// The next rate, which is at most `max_rate`, or `None` when the curve is complete.
pub fn next_rate(steps: &[Step], requirement: Option<Bracket>, max_rate: f64) -> Option<f64> {
    if steps.len() >= MAX_STEPS {
        return None;
    }
    // Never go above a rate that the generator could not offer.
    let generator_saturated = steps
        .iter()
        .filter(|step| step.generator_saturated && !step.kept_up());
    let max_rate = generator_saturated
        .map(|step| step.offered)
        .fold(max_rate, f64::min);
    let untried = |rate: &f64| steps.iter().all(|step| step.offered != *rate);
    let allowed = |rate: f64| rounded(rate).max(MIN_RATE).min(max_rate);
    find_saturation(steps)
        .into_iter()
        .chain(fill_in(steps))
        .chain(requirement.and_then(|bracket| narrow(bracket, REQUIREMENT_PRECISION)))
        .map(allowed)
        .find(untried)
}

fn find_saturation(steps: &[Step]) -> Option<f64> {
    let rates = |kept_up| {
        steps
            .iter()
            .filter(move |step| step.kept_up() == kept_up)
            .map(|step| step.offered)
    };
    let low = rates(true).reduce(f64::max);
    let high = rates(false)
        .filter(|&rate| low.is_none_or(|low| rate > low))
        .reduce(f64::min);
    narrow((low, high), PRECISION)
}

/// The rate that halves a bracket, or that looks for its missing end.
fn narrow(bracket: Bracket, precision: f64) -> Option<f64> {
    match bracket {
        (None, None) => Some(FIRST_RATE),
        (Some(low), None) => Some(low * STRIDE),
        (None, Some(high)) => Some(high / STRIDE),
        (Some(low), Some(high)) => (high / low > precision).then(|| (low * high).sqrt()),
    }
}

fn fill_in(steps: &[Step]) -> impl Iterator<Item = f64> {
    let peak = curve::peak(steps);
    PLAN.into_iter().filter_map(move |(times, tolerance)| {
        let rate = times * peak;
        let covered = steps
            .iter()
            .any(|step| (step.offered / rate - 1.0).abs() <= tolerance);
        (peak > 0.0 && !covered).then_some(rate)
    })
}

/// To three significant digits, which read well and can be typed again.
fn rounded(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::curve::Kept;

    fn sweep(max_rate: f64, mut server: impl FnMut(f64) -> (f64, bool)) -> Vec<Step> {
        let mut steps = Vec::new();
        while let Some(offered) = next_rate(&steps, None, max_rate) {
            let (goodput, generator_saturated) = server(offered);
            steps.push(Step {
                offered,
                due: offered,
                goodput,
                generator_saturated,
            });
        }
        steps
    }

    #[test]
    fn a_dead_server_is_given_up_quickly() {
        let rates: Vec<_> = sweep(f64::INFINITY, |_| (0.0, false))
            .iter()
            .map(|step| step.offered)
            .collect();
        assert_eq!(rates, [100.0, 25.0, 6.25, 1.56, 1.0]);
    }

    #[test]
    fn one_bad_step_does_not_hide_the_real_peak() {
        let steps = sweep(f64::INFINITY, |rate| {
            (if rate == 400.0 { 10.0 } else { rate.min(5e3) }, false)
        });
        assert_eq!(curve::peak(&steps), 5e3);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// `fall` is 0 for a plateau, and large for a collapse.
        #[test]
        fn it_finds_the_capacity_and_measures_twice_and_four_times_that(
            digits in 0.5..6.5f64,
            fall in prop_oneof![Just(0.0), 0.0..2.0, Just(1e3)],
        ) {
            let capacity = 10f64.powf(digits);
            let steps = sweep(f64::INFINITY, |rate| (rate.min(capacity * (capacity / rate).min(1.0).powf(fall)), false));
            prop_assert!(curve::peak(&steps) >= capacity / PRECISION);
            prop_assert!(curve::saturated(&steps));
            for times in [2.0, 4.0] {
                prop_assert!(matches!(curve::kept(&steps, times), Kept::Measured(_)));
            }
            prop_assert!(steps.len() <= 21);
            prop_assert!(steps.iter().all(|step| step.offered <= FIRST_RATE.max(4.3 * capacity)));
        }

        #[test]
        fn it_brackets_a_requirement_to_five_percent(share in 0.001..1.0f64) {
            let (capacity, mut steps) = (5e3, Vec::<Step>::new());
            let bracket = |steps: &[Step]| {
                let rates = || steps.iter().map(|step| step.offered);
                let met = rates().filter(|&rate| rate <= share * capacity).reduce(f64::max);
                (met, rates().filter(|&rate| rate > share * capacity).reduce(f64::min))
            };
            while let Some(offered) = next_rate(&steps, Some(bracket(&steps)), f64::INFINITY) {
                steps.push(Step { offered, due: offered, goodput: offered.min(capacity), generator_saturated: false });
            }
            let (met, failed) = bracket(&steps);
            prop_assert!(failed.unwrap() / met.unwrap() <= REQUIREMENT_PRECISION);
        }

        #[test]
        fn it_stops_at_the_generators_limit(limit in 200.0..1e6f64) {
            let steps = sweep(f64::INFINITY, |rate| (rate.min(limit), rate > limit));
            prop_assert!(!curve::saturated(&steps));
            prop_assert!(steps.iter().skip_while(|step| step.kept_up()).is_sorted_by(|a, b| a.kept_up() || b.offered < a.offered));
        }

        #[test]
        fn any_server_gets_distinct_rates_within_the_limit(
            max_rate in 0.1..1e6f64,
            answers in prop::collection::vec((prop_oneof![Just(1.0), 0.0..1.2], prop::bool::weighted(0.05)), MAX_STEPS),
        ) {
            let mut answers = answers.into_iter();
            let steps = sweep(max_rate, |rate| answers.next().map(|(share, generator_saturated)| (rate * share, generator_saturated)).unwrap());
            let mut rates: Vec<_> = steps.iter().map(|step| step.offered).collect();
            rates.sort_by(f64::total_cmp);
            prop_assert!(rates.is_sorted_by(|a, b| a < b));
            prop_assert!(rates[0] > 0.0 && rates[rates.len() - 1] <= max_rate);
        }
    }
}
