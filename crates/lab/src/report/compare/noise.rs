//! The noise rule: whether two sets of measurements differ by more than chance would make them.
//!
//! Both tests use ranks alone, because benchmarks have outliers and no known distribution.

use std::fmt;

use crate::stats::{MedianRange, sorted};

/// The generator holds its rate, and histograms their values, no more finely than this.
const RESOLUTION: f64 = 0.01;
/// How often two copies of one server may be called different: as when five pairs all agree.
const FALSE_ALARMS: f64 = 1.0 / 16.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Lower,
    Higher,
    WithinNoise,
    /// So few measurements that no outcome would count as a difference.
    TooFew,
}

/// How the first of two sets stands to the second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    /// First over second. Infinite where only the second is zero.
    pub ratio: MedianRange,
    pub verdict: Verdict,
}

impl Difference {
    /// With the ratio of the two figures that are shown. If the samples point the other way, the
    /// difference is noise.
    pub(super) fn centred_on(self, median: f64) -> Self {
        let agree = (median > 1.0) == (self.ratio.median > 1.0) || self.verdict == Verdict::TooFew;
        Self {
            ratio: MedianRange {
                median,
                min: self.ratio.min.min(median),
                max: self.ratio.max.max(median),
            },
            verdict: if agree {
                self.verdict
            } else {
                Verdict::WithinNoise
            },
        }
    }

    /// Such as `1.25× (1.10 to 1.41)`.
    pub fn ratio_text(&self) -> String {
        let MedianRange { median, min, max } = self.ratio;
        if median.is_infinite() {
            "from zero".into()
        } else if max - min < 0.005 {
            format!("{median:.2}×")
        } else {
            format!("{median:.2}× ({min:.2} to {max:.2})")
        }
    }
}

/// Judges interleaved repeats pair by pair, so that the machine's drift cancels (the sign test).
/// The spread is that of the pairs' ratios. Sets of different sizes are judged apart.
pub fn judge(a: &[f64], b: &[f64]) -> Option<Difference> {
    if a.len() != b.len() {
        return judge_apart(a, b);
    }
    let ratios = sorted(a.iter().zip(b).map(|(&a, &b)| ratio(a, b)));
    let likely = dissenters(ratios.len()).and_then(|count| MedianRange::trimmed(&ratios, count));
    Some(Difference {
        ratio: MedianRange::trimmed(&ratios, 0)?,
        verdict: verdict(likely),
    })
}

/// Judges measurements from separate runs (the Mann-Whitney test). The spread is the 95%
/// confidence interval of the ratio, or its whole range if there are too few for that.
pub fn judge_apart(a: &[f64], b: &[f64]) -> Option<Difference> {
    let ratios = sorted(a.iter().flat_map(|&a| b.iter().map(move |&b| ratio(a, b))));
    let pairs = ratios.len() as f64;
    let deviation = (pairs * (a.len() + b.len() + 1) as f64 / 12.0).sqrt();
    let each_end = pairs / 2.0 - 1.96 * deviation - 0.5;
    let ratio = MedianRange::trimmed(&ratios, each_end.max(0.0) as usize)?;
    Some(Difference {
        ratio,
        verdict: verdict((each_end >= 0.0).then_some(ratio)),
    })
}

/// How many pairs may point the other way while the rest still show a difference.
fn dissenters(pairs: usize) -> Option<usize> {
    let mut log_chance = -(pairs as f64) * 2f64.ln();
    let mut tail = 0.0;
    let unlikely = (0..pairs).take_while(|&count| {
        tail += log_chance.exp();
        log_chance += ((pairs - count) as f64 / (count + 1) as f64).ln();
        2.0 * tail <= FALSE_ALARMS + 1e-9
    });
    unlikely.last()
}

fn verdict(likely: Option<MedianRange>) -> Verdict {
    match likely {
        None => Verdict::TooFew,
        Some(ratio) if ratio.min > 1.0 && ratio.median > 1.0 + RESOLUTION => Verdict::Higher,
        Some(ratio) if ratio.max < 1.0 && ratio.median < 1.0 / (1.0 + RESOLUTION) => Verdict::Lower,
        Some(_) => Verdict::WithinNoise,
    }
}

pub(super) fn ratio(a: f64, b: f64) -> f64 {
    if a == b { 1.0 } else { a / b }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lower => "lower",
            Self::Higher => "higher",
            Self::WithinNoise => "within the noise",
            Self::TooFew => "too few repeats to tell",
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::Verdict::*;
    use super::*;
    use crate::random::SeededRng;

    #[test]
    fn a_spread_is_the_median_and_the_ends() {
        let spread = MedianRange::of(&[4.0, f64::NAN, 1.0, 2.0, 9.0]);
        assert_eq!(
            spread,
            Some(MedianRange {
                median: 3.0,
                min: 1.0,
                max: 9.0
            })
        );
        assert_eq!(MedianRange::of(&[]), None);
    }

    #[test]
    fn verdicts_follow_the_evidence() {
        let drifting = [10.0, 20.0, 30.0, 40.0, 50.0];
        let cases: [(&[f64], &[f64], _, _); 7] = [
            (
                &[11.0, 22.0, 33.0, 44.0, 55.0],
                &drifting,
                Higher,
                WithinNoise,
            ),
            (
                &[11.0, 22.0, 33.0, 44.0, 49.0],
                &drifting,
                WithinNoise,
                WithinNoise,
            ),
            (&[1.0; 4], &[2.0; 4], TooFew, Lower),
            (&[1.0; 3], &[9.0; 3], TooFew, TooFew),
            (&[1.005; 9], &[1.0; 9], WithinNoise, WithinNoise),
            (&[5.0; 5], &[0.0; 5], Higher, Higher),
            (&[0.0; 5], &[0.0; 6], WithinNoise, WithinNoise),
        ];
        for (a, b, paired, apart) in cases {
            assert_eq!(judge(a, b).unwrap().verdict, paired, "{a:?} {b:?}");
            assert_eq!(judge_apart(a, b).unwrap().verdict, apart, "{a:?} {b:?}");
        }
    }

    #[test]
    fn dissenters_match_the_binomial_table() {
        assert_eq!(
            [4, 5, 8, 9, 20].map(dissenters),
            [None, Some(0), Some(0), Some(1), Some(5)]
        );
    }

    #[test]
    fn copies_seldom_differ_and_a_doubling_always_does() {
        let mut rng = SeededRng::seed_from_u64(1);
        for rule in [judge, judge_apart] {
            for repeats in [5, 7, 12] {
                let mut draw = |mean: f64| -> Vec<f64> {
                    (0..repeats)
                        .map(|_| mean * rng.random_range(0.7..1.3))
                        .collect()
                };
                let mut count = |mean, verdict| {
                    (0..1000)
                        .filter(|_| rule(&draw(mean), &draw(1.0)).unwrap().verdict == verdict)
                        .count()
                };
                assert!(count(1.0, WithinNoise) > 915);
                assert_eq!(count(2.0, Higher), 1000);
                assert_eq!(count(0.5, Lower), 1000);
            }
        }
    }
}
