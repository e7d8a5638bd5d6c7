//! Decides when a study has repeated enough.
//!
//! A 95% interval that is looked at after every repeat sooner or later shows a false difference. So
//! repeating stops early only when the 99.9% interval decides the question (the Haybittle-Peto
//! rule), and the 95% interval is looked at once, at the end.

use anyhow::Result;

use super::finding::{Figures, Rule, Sample, Verdict, samples};
use super::summary;
use crate::results::study::{CellKey, RateSpec, StudyResult};
use crate::stats::Estimate;

/// With fewer, an interval rests on too poor an estimate of the spread.
pub const MIN_REPEATS: u32 = 3;
/// Bounds the number of early looks, and so the chance that one of them errs, to about 1%.
const MAX_REPEATS: usize = 30;
/// The confidence at which a question gets no more repeats.
pub const STOP_CONFIDENCE: f64 = 0.999;

/// The generator holds its rate no more finely than this, so a smaller difference is none.
const RESOLUTION: f64 = 1.01;
/// Two contenders tie if they are known to be within this factor.
const TIE: f64 = 1.05;
/// What a ratio to zero counts as if no finite one is above 1, since a logarithm needs a number.
const EXTREME_RATIO: f64 = 1000.0;

/// What the interval of a ratio between two contenders says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    More,
    Less,
    Tie,
    Undecided,
}

impl Difference {
    pub fn of(ratios: &[f64], confidence: f64) -> Self {
        let enough = ratios.len() >= MIN_REPEATS as usize;
        match ratio_estimate(ratios, confidence).filter(|_| enough) {
            Some(ratio) if ratio.low > RESOLUTION => Self::More,
            Some(ratio) if ratio.high < RESOLUTION.recip() => Self::Less,
            Some(ratio) if ratio.low > TIE.recip() && ratio.high < TIE => Self::Tie,
            _ => Self::Undecided,
        }
    }
}

impl summary::Comparison {
    pub fn difference(&self, confidence: f64) -> Difference {
        Difference::of(&self.ratios, confidence)
    }
}

/// The geometric mean of ratios, which may be zero or infinite where a server collapsed.
pub fn ratio_estimate(ratios: &[f64], confidence: f64) -> Option<Estimate> {
    // An outlier of our own making would widen the interval, so a collapse counts as the most
    // extreme finite ratio on its side.
    let finite = || ratios.iter().copied().filter(|ratio| ratio.is_normal());
    let highest = finite()
        .filter(|&it| it > 1.0)
        .reduce(f64::max)
        .unwrap_or(EXTREME_RATIO);
    let lowest = finite()
        .filter(|&it| it < 1.0)
        .reduce(f64::min)
        .unwrap_or(EXTREME_RATIO.recip());
    let pair = |&ratio: &f64| (ratio.clamp(lowest, highest), 1.0);
    Estimate::paired_ratio(&ratios.iter().map(pair).collect::<Vec<_>>(), confidence)
}

/// The cells that need another repeat, among those that `can_run`. The questions are the study's
/// findings or, if it has none, how the subject compares with each other contender.
pub fn open_cells(
    record: &StudyResult,
    can_run: impl Fn(&CellKey) -> bool,
) -> Result<Vec<CellKey>> {
    let mut open = Vec::new();
    if record.findings.is_empty() {
        for table in summary::tables(record) {
            for step in &table.steps {
                let key = |cell: &summary::Cell| {
                    CellKey::new(table.case, &cell.contender.name, RateSpec::of(step.rate))
                };
                let runs =
                    |cell: &&summary::Cell| cell.runs.len() < MAX_REPEATS && can_run(&key(cell));
                let Some(subject) = step.subject().filter(runs) else {
                    continue;
                };
                let mut undecided = table.comparisons(step);
                undecided.retain(|it| it.difference(STOP_CONFIDENCE) == Difference::Undecided);
                let is_open = |cell: &&summary::Cell| {
                    runs(cell) && undecided.iter().any(|it| it.other == *cell.contender)
                };
                // A round that runs all at once is repeated whole, which takes no longer and keeps
                // its conditions the same.
                let is_one_batch = subject.runs[0].beside as usize + 1 == step.cells.len();
                if step.cells.iter().any(|cell| is_open(&cell)) {
                    let cells = step
                        .cells
                        .iter()
                        .filter(|cell| is_one_batch || is_open(cell));
                    open.extend(cells.chain([subject]).map(key));
                }
            }
        }
        return Ok(open);
    }
    let (figures, samples) = (Figures::with(&record.figures)?, samples(record));
    let runs = |sample: &&Sample| can_run(&sample.key);
    for finding in &record.findings {
        let judge = |rule: &Rule| rule.judge(&finding.scope, &figures, &samples);
        let judgements = Vec::from_iter(finding.rules.iter().map(judge));
        let verdicts = Vec::from_iter(judgements.iter().map(|it| it.early_verdict));
        if finding.verdict(&verdicts) != Verdict::Undecided {
            continue;
        }
        for judgement in judgements {
            let fewest = judgement.read.iter().map(|sample| sample.repeats()).min();
            if judgement.early_verdict == Verdict::Undecided
                && fewest < Some(MAX_REPEATS)
                && judgement.read.iter().all(runs)
            {
                open.extend(judgement.read.iter().map(|sample| sample.key.clone()));
            }
        }
    }
    Ok(open)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::random::SeededRng;
    use crate::stats::CONFIDENCE;

    /// How many of 200 studies call a difference, where ratios scatter by `noise` around `truth`.
    fn differences_called(truth: f64, noise: f64) -> usize {
        let mut rng = SeededRng::seed_from_u64(1);
        let is_called = |_: &u32| {
            let mut ratios = Vec::new();
            while ratios.len() < MAX_REPEATS
                && Difference::of(&ratios, STOP_CONFIDENCE) == Difference::Undecided
            {
                ratios
                    .push(truth * (noise * rng.sample::<f64, _>(rand_distr::StandardNormal)).exp());
            }
            matches!(
                Difference::of(&ratios, CONFIDENCE),
                Difference::More | Difference::Less
            )
        };
        (0..200).filter(is_called).count()
    }

    #[test]
    fn repeated_looks_rarely_call_twins_different_and_find_a_tenth() {
        assert!(differences_called(1.0, 0.02) <= 2);
        assert!(differences_called(1.0, 0.2) <= 10);
        assert!(differences_called(1.1, 0.05) >= 198);
    }

    #[test]
    fn a_collapse_is_a_difference() {
        assert_eq!(
            Difference::of(&[f64::INFINITY; 3], CONFIDENCE),
            Difference::More
        );
        assert_eq!(
            Difference::of(&[30.0, 50.0, f64::INFINITY], 0.99),
            Difference::More
        );
        assert_eq!(Difference::of(&[0.0; 3], CONFIDENCE), Difference::Less);
        assert_eq!(Difference::of(&[0.0; 2], CONFIDENCE), Difference::Undecided);
    }
}
