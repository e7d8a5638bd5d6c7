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
    /// The values of A and of B. Where they are paired, equal indexes make a pair.
    samples: [Vec<f64>; 2],
    pairing: Pairing,
    /// Why the figures get no verdict.
    pub obstacle: Option<Obstacle>,
    /// The factor by which each side's true value may exceed what was measured.
    pub understated_by: [f64; 2],
    pub remark: String,
}

/// One run's value of a figure.
pub struct Sample {
    pub repeat: u32,
    pub value: f64,
    pub generator_limited: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pairing {
    /// Runs with the same repeat number were made side by side, so the machine's drift cancels.
    ByRepeat,
    Independent,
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
            repeat: run.repeat,
            value: (metric.of)(run)?,
            generator_limited: run.generator_limited(metric),
        })
    }
}

impl Row {
    /// `None` unless both sides have the figure.
    pub fn of_cells(
        name: String,
        metric: Metric,
        cells: [&Cell; 2],
        pairing: Pairing,
    ) -> Option<Self> {
        let samples = |cell: &Cell| {
            cell.runs
                .iter()
                .filter_map(|run| Sample::of(run, &metric))
                .collect()
        };
        Self::new(name, metric, cells.map(samples), pairing)
    }

    /// `None` unless both sides have a sample.
    pub fn new(
        name: String,
        metric: Metric,
        all: [Vec<Sample>; 2],
        pairing: Pairing,
    ) -> Option<Self> {
        let select = |keep: fn(&&Sample) -> bool| match pairing {
            Pairing::Independent => {
                (all.each_ref()).map(|side| side.iter().filter(keep).map(|it| it.value).collect())
            }
            Pairing::ByRepeat => {
                let pairs = all[0].iter().filter(keep).filter_map(|a| {
                    let b = all[1].iter().filter(keep).find(|b| b.repeat == a.repeat)?;
                    Some((a.value, b.value))
                });
                <[Vec<f64>; 2]>::from(pairs.unzip::<_, _, Vec<_>, Vec<_>>())
            }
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
            pairing,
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
        let pairs = Vec::from_iter(b.iter().copied().zip(a.iter().copied()));
        let estimate = match self.pairing {
            _ if self.obstacle.is_some() => None,
            // Zero has no logarithm, so use the difference, as a share of A's mean.
            _ if self.has_zero() => Estimate::difference(b, a, confidence).map(|difference| {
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
            Pairing::ByRepeat => Estimate::paired_ratio(&pairs, confidence),
            Pairing::Independent => Estimate::unpaired_ratio(b, a, confidence),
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
    fn goodputs(a: &[f64], b: &[f64], pairing: Pairing) -> Row {
        let sample = |(&value, repeat): (&f64, u32)| Sample {
            repeat,
            value: value.abs(),
            generator_limited: value < 0.0,
        };
        let samples = [a, b].map(|values| values.iter().zip(0..).map(sample).collect());
        Row::new(String::new(), Metric::GOODPUT, samples, pairing).unwrap()
    }

    #[test]
    fn verdicts_follow_the_evidence() {
        let [few, limited] = [Obstacle::TooFewRepeats, Obstacle::GeneratorLimited].map(Unknown);
        let cases: [(&[f64], &[f64], _, _); 9] = [
            (
                &[10.0, 20.0, 30.0],
                &[11.0, 22.0, 33.0],
                Better,
                WithinNoise,
            ),
            (
                &[10.0, 20.0, 30.0],
                &[11.0, 22.0, 29.0],
                WithinNoise,
                WithinNoise,
            ),
            (&[1.0; 2], &[9.0; 2], few.clone(), few),
            (&[1.0; 3], &[9.0, 9.0, -9.0], limited.clone(), limited),
            (&[9.0; 4], &[9.0, -1.0, 9.0, 9.0], WithinNoise, WithinNoise),
            (&[1.0; 9], &[1.005; 9], WithinNoise, WithinNoise),
            (&[0.0; 3], &[5.0; 3], Better, Better),
            (&[5.0, 5.1, 4.9], &[0.0; 3], Worse, Worse),
            (&[0.0; 3], &[0.0, 0.0, 1.0], WithinNoise, WithinNoise),
        ];
        for (a, b, paired, independent) in cases {
            let verdict = |pairing| goodputs(a, b, pairing).verdict(CONFIDENCE);
            assert_eq!(verdict(Pairing::ByRepeat), paired, "{a:?} {b:?}");
            assert_eq!(verdict(Pairing::Independent), independent, "{a:?} {b:?}");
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
                goodputs(&a, &b, Pairing::Independent)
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
