//! One figure of two contenders: the ratio B/A, its confidence interval, and the verdict.
//!
//! Only whole runs count as samples. Intervals within one run resemble each other far more than two
//! runs do, so they would make noise look like a difference.

use std::fmt;

use crate::report::dataset::{Cell, Run};
use crate::report::metric::Metric;
use crate::stats::{self, CONFIDENCE, Estimate};
use crate::units::format_rate;

/// Two runs can agree closely by chance, which makes an interval far too narrow.
pub const MIN_REPEATS: usize = 3;
/// A ratio this close to 1 is never a difference: the generator holds its rate no more finely.
const RESOLUTION: f64 = 0.01;

pub struct Row {
    pub name: String,
    pub metric: Metric,
    /// The values of A and of B.
    samples: [Vec<f64>; 2],
    /// Why the figures get no verdict.
    pub obstacle: Option<Obstacle>,
    /// The factor by which each side's true value may exceed what was measured.
    pub understated_by: [f64; 2],
    pub remark: String,
}

/// One run's value of a figure.
pub struct Sample {
    pub value: f64,
    pub generator_limited: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    TooFewRepeats,
    GeneratorLimited,
    /// The two figures do not measure the same thing, for this reason.
    Incomparable(String),
}

/// How B stands to A.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Better,
    Worse,
    WithinNoise,
    /// The 95% interval excludes 1, but among so many figures that happens by chance.
    Unconfirmed,
    Unknown(Obstacle),
}

impl Sample {
    /// `None` if the run lacks the figure.
    pub fn of(run: &Run, metric: &Metric) -> Option<Self> {
        Some(Self {
            value: (metric.of)(run)?,
            generator_limited: run.generator_limited(metric),
        })
    }
}

impl Row {
    /// `None` unless both sides have the figure.
    pub fn of_cells(name: String, metric: Metric, cells: [&Cell; 2]) -> Option<Self> {
        let samples = |cell: &Cell| {
            cell.runs
                .iter()
                .filter_map(|run| Sample::of(run, &metric))
                .collect()
        };
        Self::new(name, metric, cells.map(samples))
    }

    /// `None` unless both sides have a sample.
    pub fn new(name: String, metric: Metric, all: [Vec<Sample>; 2]) -> Option<Self> {
        let select = |keep: fn(&&Sample) -> bool| {
            (all.each_ref()).map(|side| side.iter().filter(keep).map(|it| it.value).collect())
        };
        let fewest = |sides: &[Vec<f64>; 2]| sides[0].len().min(sides[1].len());
        let (every, usable) = (select(|_| true), select(|it| !it.generator_limited));
        let (samples, obstacle) = match (fewest(&every), fewest(&usable)) {
            (0, _) => return None,
            (_, MIN_REPEATS..) => (usable, None),
            (MIN_REPEATS.., _) => (every, Some(Obstacle::GeneratorLimited)),
            _ => (every, Some(Obstacle::TooFewRepeats)),
        };
        Some(Self {
            name,
            metric,
            samples,
            obstacle,
            understated_by: [1.0; 2],
            remark: String::new(),
        })
    }

    /// The means of A and B, whose ratio is [`Self::ratio`]: geometric, unless a value is zero.
    pub fn means(&self) -> [f64; 2] {
        self.samples.each_ref().map(|values| {
            let logs = Vec::from_iter(values.iter().map(|value| value.ln()));
            let mean = match self.has_zero() {
                true => stats::mean(values),
                false => stats::mean(&logs).map(f64::exp),
            };
            mean.unwrap_or(f64::NAN)
        })
    }

    /// Infinite where only A is zero.
    pub fn ratio(&self) -> f64 {
        let [a, b] = self.means();
        if a == b { 1.0 } else { b / a }
    }

    pub fn interval(&self, confidence: f64) -> Option<Estimate> {
        let [a, b] = self.samples.each_ref();
        let estimate = match self.obstacle {
            Some(_) => None,
            // Zero has no logarithm, so use the difference, as a share of A's mean.
            None if self.has_zero() => Estimate::difference(b, a, confidence).map(|difference| {
                let ratio = |by: f64| match by {
                    0.0 => 1.0,
                    _ => (1.0 + by / self.means()[0]).max(0.0),
                };
                Estimate {
                    value: self.ratio(),
                    low: ratio(difference.low),
                    high: ratio(difference.high),
                }
            }),
            None => Estimate::unpaired_ratio(b, a, confidence),
        }?;
        Some(Estimate {
            low: estimate.low / self.understated_by[0],
            high: estimate.high * self.understated_by[1],
            ..estimate
        })
    }

    /// `strict` is the [`strict_confidence`] of all the rows that are read together.
    pub fn verdict(&self, strict: f64) -> Verdict {
        if let Some(obstacle) = &self.obstacle {
            return Verdict::Unknown(obstacle.clone());
        }
        let differs = |confidence| {
            let interval = self.interval(confidence);
            interval.is_some_and(|it| !it.contains(1.0) && (it.value - 1.0).abs() > RESOLUTION)
        };
        match (differs(CONFIDENCE), differs(strict)) {
            (false, _) => Verdict::WithinNoise,
            (true, false) => Verdict::Unconfirmed,
            _ if (self.ratio() > 1.0) == self.metric.more_is_better => Verdict::Better,
            _ => Verdict::Worse,
        }
    }

    /// Whether B is worse than A by more than the share `allowed`, over the whole interval.
    pub fn is_regression(&self, allowed: f64, strict: f64) -> bool {
        let beyond = |it: Estimate| self.exceeds(it.low, allowed) && self.exceeds(it.high, allowed);
        self.verdict(strict) == Verdict::Worse && self.interval(strict).is_some_and(beyond)
    }

    /// Whether `ratio` is worse than 1 by more than the share `allowed`.
    pub fn exceeds(&self, ratio: f64, allowed: f64) -> bool {
        match self.metric.more_is_better {
            true => ratio < 1.0 - allowed,
            false => ratio > 1.0 + allowed,
        }
    }

    /// Such as `1.25× (1.10 to 1.41)`, or `1.25×` without an interval.
    pub fn ratio_text(&self) -> String {
        match (self.interval(CONFIDENCE), &self.obstacle) {
            (_, Some(Obstacle::Incomparable(_))) => String::new(),
            _ if self.ratio().is_infinite() => "from zero".into(),
            (Some(interval), _) if self.is_noisy() => interval.to_string(),
            _ => format_rate(self.ratio()) + "×",
        }
    }

    /// The name without the capital that begins a table's row.
    pub fn name_in_prose(&self) -> String {
        match self.name.split_at_checked(1) {
            Some((first, rest)) if rest.starts_with(char::is_lowercase) => {
                first.to_lowercase() + rest
            }
            _ => self.name.clone(),
        }
    }

    pub fn mean_texts(&self) -> [String; 2] {
        self.means().map(|mean| self.metric.unit.show(mean))
    }

    fn has_zero(&self) -> bool {
        self.samples.iter().flatten().any(|&value| value <= 0.0)
    }

    fn is_noisy(&self) -> bool {
        (self.interval(CONFIDENCE)).is_some_and(|it| it.high - it.low > 1e-6)
    }
}

/// The confidence that each row needs, so that two equal servers get a verdict of better or worse
/// in none of these rows 95 times in 100 (the Bonferroni correction).
pub fn strict_confidence<'a>(rows: impl Iterator<Item = &'a Row>) -> f64 {
    1.0 - (1.0 - CONFIDENCE) / rows.filter(|row| row.is_noisy()).count().max(1) as f64
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::WithinNoise => "within the noise",
            Self::Unconfirmed => "needs more repeats",
            Self::Unknown(Obstacle::TooFewRepeats) => "too few repeats to tell",
            Self::Unknown(Obstacle::GeneratorLimited) => "unknown (the generator was at its limit)",
            Self::Unknown(Obstacle::Incomparable(why)) => return write!(f, "unknown ({why})"),
        })
    }
}

#[cfg(test)]
mod tests {

    use rand::{Rng, SeedableRng};

    use super::Verdict::*;
    use super::*;

    /// A negative value stands for a run that the generator limited.
    fn goodputs(a: &[f64], b: &[f64]) -> Row {
        let sample = |&value: &f64| Sample {
            value: value.abs(),
            generator_limited: value < 0.0,
        };
        let samples = [a, b].map(|values| values.iter().map(sample).collect());
        Row::new(String::new(), Metric::GOODPUT, samples).unwrap()
    }

    #[test]
    fn verdicts_follow_the_evidence() {
        let [few, limited] = [Obstacle::TooFewRepeats, Obstacle::GeneratorLimited].map(Unknown);
        let cases: [(&[f64], &[f64], _); 9] = [
            (&[10.0, 10.1, 10.2], &[11.0, 11.1, 11.2], Better),
            (&[10.0, 20.0, 30.0], &[11.0, 22.0, 33.0], WithinNoise),
            (&[1.0; 2], &[9.0; 2], few),
            (&[1.0; 3], &[9.0, 9.0, -9.0], limited),
            (&[9.0; 4], &[9.0, -1.0, 9.0, 9.0], WithinNoise),
            (&[1.0; 9], &[1.005; 9], WithinNoise),
            (&[0.0; 3], &[5.0; 3], Better),
            (&[5.0, 5.1, 4.9], &[0.0; 3], Worse),
            (&[0.0; 3], &[0.0, 0.0, 1.0], WithinNoise),
        ];
        for (a, b, verdict) in cases {
            assert_eq!(goodputs(a, b).verdict(CONFIDENCE), verdict, "{a:?} {b:?}");
        }
    }

    #[test]
    fn a_table_of_equal_servers_seldom_has_a_verdict_and_a_loss_of_20_percent_is_found() {
        let mut rng = crate::random::SeededRng::seed_from_u64(1);
        let (mut false_alarms, mut found) = (0, 0);
        for _ in 0..100 {
            let mut row = |factor: f64| {
                let [a, b] =
                    [1.0, factor].map(|mean| [(); 5].map(|()| mean * rng.random_range(0.95..1.05)));
                goodputs(&a, &b)
            };
            let (equal, slower) = ([(); 10].map(|()| row(1.0)), row(0.8));
            let strict = strict_confidence(equal.iter());
            let differs = |row: &Row| matches!(row.verdict(strict), Better | Worse);
            false_alarms += u32::from(equal.iter().any(differs));
            found += u32::from(slower.is_regression(0.05, strict));
        }
        assert!(false_alarms <= 10 && found >= 90, "{false_alarms}, {found}");
    }
}
