//! Maps values to positions, between round ends and with round ticks.

use super::Spacing;

pub struct Scale {
    spacing: Spacing,
    /// At least two, ascending. The first and the last are the ends of the axis.
    pub ticks: Vec<f64>,
    from: f64,
    to: f64,
}

impl Spacing {
    /// Whether a value has a place on such an axis. The bounds keep the arithmetic finite.
    pub(super) fn holds(self, value: f64) -> bool {
        (1e-15..1e18).contains(&value) || (self == Self::Linear && value == 0.0)
    }
}

impl Scale {
    /// A scale that covers `values`, drawn from the position `from` to the position `to`.
    pub fn covering(
        values: impl Iterator<Item = f64>,
        spacing: Spacing,
        from: f64,
        to: f64,
    ) -> Self {
        let (low, high) = values
            .filter(|&value| value > 0.0 && spacing.holds(value))
            .map(|value| (value, value))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or((1.0, 1.0));
        let ticks = match spacing {
            Spacing::Linear => linear_ticks(high),
            Spacing::Logarithmic => logarithmic_ticks(low, high),
        };
        Self {
            spacing,
            ticks,
            from,
            to,
        }
    }

    /// A logarithmic scale with 1 in the middle, for ratios. It goes no further than 100 times.
    pub fn around_one(ratios: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let furthest = ratios.map(|it| it.max(it.recip())).fold(1.0, f64::max);
        let ticks = match furthest {
            ..=1.1 => [0.9, 0.95, 1.0, 1.05, 1.1],
            ..=1.25 => [0.8, 0.9, 1.0, 1.1, 1.25],
            ..=2.0 => [0.5, 0.7, 1.0, 1.4, 2.0],
            ..=4.0 => [0.25, 0.5, 1.0, 2.0, 4.0],
            ..=10.0 => [0.1, 0.3, 1.0, 3.0, 10.0],
            _ => [0.01, 0.1, 1.0, 10.0, 100.0],
        };
        Self {
            spacing: Spacing::Logarithmic,
            ticks: ticks.into(),
            from,
            to,
        }
    }

    pub fn position(&self, value: f64) -> f64 {
        let (low, high) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        let value = value.max(low).min(high);
        let share = match self.spacing {
            Spacing::Linear => value / high,
            Spacing::Logarithmic => (value / low).ln() / (high / low).ln(),
        };
        self.from + share * (self.to - self.from)
    }
}

/// Rounding error must not add a tick.
const SLACK: f64 = 1e-9;

fn linear_ticks(high: f64) -> Vec<f64> {
    let least = high / 7.0;
    let decade = 10f64.powf(least.log10().floor());
    let step = [1.0, 2.0, 2.5, 5.0]
        .map(|factor| factor * decade)
        .into_iter()
        .find(|&step| step >= least)
        .unwrap_or(10.0 * decade);
    let count = (high / step - SLACK).ceil() as u32;
    (0..=count).map(|n| f64::from(n) * step).collect()
}

fn logarithmic_ticks(low: f64, high: f64) -> Vec<f64> {
    let factors: &[f64] = if high / low < 100.0 {
        &[1.0, 2.0, 5.0]
    } else {
        &[1.0]
    };
    let round: Vec<f64> = (-16..=19)
        .flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power)))
        .collect();
    let first = round.partition_point(|&tick| tick <= low * (1.0 + SLACK)) - 1;
    let last = round.partition_point(|&tick| tick < high * (1.0 - SLACK));
    round[first..=last.max(first + 1)].to_vec()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ticks_are_round() {
        assert_eq!(linear_ticks(4200.0), [0.0, 1e3, 2e3, 3e3, 4e3, 5e3]);
        assert_eq!(logarithmic_ticks(3.0, 900.0), [1.0, 10.0, 100.0, 1000.0]);
        assert_eq!(logarithmic_ticks(3.0, 12.0), [2.0, 5.0, 10.0, 20.0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_values_land_on_the_axis(
            values in prop::collection::vec(prop_oneof![prop::num::f64::ANY, 0.0..1e5], 0..6),
            spacing in prop::sample::select(&[true, false][..]),
        ) {
            let spacing = if spacing { Spacing::Linear } else { Spacing::Logarithmic };
            let scale = Scale::covering(values.iter().copied(), spacing, 0.0, 100.0);
            prop_assert!((2..40).contains(&scale.ticks.len()));
            for value in values {
                prop_assert!((0.0..=100.0).contains(&scale.position(value)));
                if spacing.holds(value) {
                    prop_assert!(value <= scale.ticks[scale.ticks.len() - 1] * 1.000_001);
                    prop_assert!(value >= scale.ticks[0] * 0.999_999);
                }
            }
        }
    }
}
