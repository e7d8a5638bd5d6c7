//! Descriptive statistics, and confidence intervals by Student's t distribution.

use std::f64::consts::FRAC_PI_2;
use std::fmt;

/// The confidence of every interval that the lab shows.
pub const CONFIDENCE: f64 = 0.95;

/// The median of some values, with the least and the greatest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MedianRange {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

/// An estimate with its two-sided confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl MedianRange {
    /// Leaves out NaN. `None` if no value is left.
    pub fn of(values: &[f64]) -> Option<Self> {
        let mut sorted = Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan()));
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        Some(Self {
            median: f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]),
            min: sorted[0],
            max: sorted[last],
        })
    }
}

/// Each constructor takes a confidence such as [`CONFIDENCE`], and gives `None` for fewer than two
/// samples or for one that is not finite. A ratio also needs samples above zero.
impl Estimate {
    /// The mean of the population that `samples` were drawn from.
    pub fn mean(samples: &[f64], confidence: f64) -> Option<Self> {
        let (variance, degrees) = variance_of_mean(samples)?;
        Some(Self::around(mean(samples)?, variance, degrees, confidence))
    }

    /// The mean of `a` less the mean of `b`, from independent samples (Welch's interval).
    pub fn difference(a: &[f64], b: &[f64], confidence: f64) -> Option<Self> {
        let ((of_a, degrees_a), (of_b, degrees_b)) = (variance_of_mean(a)?, variance_of_mean(b)?);
        let variance = of_a + of_b;
        let degrees = variance.powi(2) / (of_a.powi(2) / degrees_a + of_b.powi(2) / degrees_b);
        // Without any variance that is NaN, which `max` replaces.
        Some(Self::around(
            mean(a)? - mean(b)?,
            variance,
            degrees.max(1.0),
            confidence,
        ))
    }

    /// The geometric mean of `a / b`, where each `(a, b)` was measured at the same time.
    pub fn paired_ratio(pairs: &[(f64, f64)], confidence: f64) -> Option<Self> {
        let logs: Vec<f64> = pairs.iter().map(|(a, b)| a.ln() - b.ln()).collect();
        Self::mean(&logs, confidence).map(Self::exp)
    }

    /// The geometric mean of `a` over that of `b`, from independent samples.
    pub fn unpaired_ratio(a: &[f64], b: &[f64], confidence: f64) -> Option<Self> {
        let [a, b] = [a, b].map(|samples| Vec::from_iter(samples.iter().map(|value| value.ln())));
        Self::difference(&a, &b, confidence).map(Self::exp)
    }

    pub fn contains(&self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    fn around(value: f64, variance: f64, degrees: f64, confidence: f64) -> Self {
        let margin = student_t(confidence, degrees) * variance.sqrt();
        Self {
            value,
            low: value - margin,
            high: value + margin,
        }
    }

    fn exp(self) -> Self {
        let [value, low, high] = [self.value, self.low, self.high].map(f64::exp);
        Self { value, low, high }
    }
}

/// As a ratio: `1.25× (1.10 to 1.41)`.
impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [value, low, high] = [self.value, self.low, self.high].map(crate::units::format_rate);
        write!(f, "{value}× ({low} to {high})")
    }
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub fn median(values: &[f64]) -> Option<f64> {
    MedianRange::of(values).map(|range| range.median)
}

/// The `t` for which Student's distribution with `degrees` of freedom (1 or more, whole or not)
/// has the share `confidence` of its mass between `-t` and `t`.
pub fn student_t(confidence: f64, degrees: f64) -> f64 {
    // With t = √degrees × tan(angle), the density of the angle is proportional to
    // cos(angle)^(degrees - 1) on a finite range, which the midpoint rule integrates.
    const STEPS: usize = 2048;
    let width = FRAC_PI_2 / STEPS as f64;
    let density = |step: usize| ((step as f64 + 0.5) * width).cos().powf(degrees - 1.0);
    let mut left = confidence * (0..STEPS).map(density).sum::<f64>();
    for step in 0..STEPS {
        let mass = density(step);
        if left <= mass {
            return degrees.sqrt() * ((step as f64 + left / mass) * width).tan();
        }
        left -= mass;
    }
    f64::INFINITY
}

/// The squared standard error of the samples' mean, and its degrees of freedom.
fn variance_of_mean(samples: &[f64]) -> Option<(f64, f64)> {
    let (mean, count) = (mean(samples)?, samples.len() as f64);
    let squares: f64 = samples.iter().map(|value| (value - mean).powi(2)).sum();
    let variance = squares / (count - 1.0) / count;
    variance.is_finite().then_some((variance, count - 1.0))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::random::SeededRng;

    #[test]
    fn t_matches_the_published_table() {
        for (confidence, degrees, t) in [
            (0.95, 1.0, 12.706),
            (0.95, 2.0, 4.303),
            (0.95, 10.0, 2.228),
            (0.99, 5.0, 4.032),
            (0.95, 1000.0, 1.962),
        ] {
            assert!(
                (student_t(confidence, degrees) - t).abs() < 0.002,
                "{degrees}"
            );
        }
    }

    #[test]
    fn one_sample_or_a_zero_gives_no_interval() {
        assert_eq!(Estimate::mean(&[1.0], CONFIDENCE), None);
        assert_eq!(
            Estimate::paired_ratio(&[(1.0, 0.0), (1.0, 2.0)], CONFIDENCE),
            None
        );
        let exact = Estimate::unpaired_ratio(&[2.0; 2], &[1.0; 2], CONFIDENCE);
        assert_eq!(exact.unwrap().to_string(), "2.00× (2.00 to 2.00)");
    }

    #[test]
    fn intervals_cover_the_true_ratio_95_times_in_100() {
        let mut rng = SeededRng::seed_from_u64(1);
        let mut covered = [0; 2];
        for _ in 0..1000 {
            let mut noise = || rng.sample::<f64, _>(rand_distr::StandardNormal) / 5.0;
            let pairs: Vec<_> = (0..5)
                .map(|_| (1.1 * noise().exp(), noise().exp()))
                .collect();
            let (a, b): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let paired = Estimate::paired_ratio(&pairs, CONFIDENCE).unwrap();
            let unpaired = Estimate::unpaired_ratio(&a, &b, CONFIDENCE).unwrap();
            covered[0] += u32::from(paired.contains(1.1));
            covered[1] += u32::from(unpaired.contains(1.1));
        }
        assert!(
            covered.iter().all(|count| (930..=975).contains(count)),
            "{covered:?}"
        );
    }
}
