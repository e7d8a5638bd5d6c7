//! Decides rules from the runs. A test is made once for each repeat, on runs that were made side
//! by side, and its verdict needs all of the repeats to agree.

use std::collections::BTreeMap;

use super::{Figures, Filter, Rule, Sample, Test};
use crate::results::study::formula::{Pick, Reading};
use crate::stats::MedianRange;

/// With fewer, agreement would too often be chance.
pub const MIN_REPEATS: u32 = 3;

/// A finding's verdict is the greatest of its rules'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    NotMeasurable,
    Holds,
    WithinNoise,
    TooFewRepeats,
    NotMeasured,
    DoesNotHold,
}

pub struct Judgement<'a> {
    pub verdict: Verdict,
    /// The formula's value over the repeats, or why it has none.
    pub measured: Result<MedianRange, String>,
    /// The points that it read.
    pub read: Vec<&'a Sample>,
    /// Those that `max` and `min` chose.
    pub picked: Vec<&'a Sample>,
}

impl Rule {
    pub fn judge<'a>(&self, scope: &Filter, figures: &Figures, all: &'a [Sample]) -> Judgement<'a> {
        let mut judgement = Judgement {
            verdict: Verdict::NotMeasurable,
            measured: Err(self.not_measurable.clone().unwrap_or_default()),
            read: Vec::new(),
            picked: Vec::new(),
        };
        if let Some(test) = &self.test {
            let values = judgement.evaluate(test, scope, figures, all);
            judgement.verdict = verdict(test, values.as_deref().unwrap_or_default());
            judgement.measured = values.and_then(|values| {
                MedianRange::of(&values).ok_or("no repeat gives it a value".to_owned())
            });
        }
        judgement
    }
}

impl<'a> Judgement<'a> {
    /// The formula's value in each repeat that all of its readings have.
    fn evaluate(
        &mut self,
        test: &Test,
        scope: &Filter,
        figures: &Figures,
        all: &'a [Sample],
    ) -> Result<Vec<f64>, String> {
        let mut columns: Vec<(&Reading, BTreeMap<u32, f64>)> = Vec::new();
        for reading in test.formula.readings() {
            let sample = choose(reading, &reading.filter.within(scope), figures, all)?;
            self.read.push(sample);
            self.picked.extend(reading.pick.map(|_| sample));
            columns.push((reading, sample.values(figures, &reading.name)));
        }
        let in_repeat = |repeat| {
            test.formula.value(&|reading| {
                let column = columns.iter().find(|(of, _)| std::ptr::eq(*of, reading));
                column?.1.get(repeat).copied()
            })
        };
        Ok(columns[0].1.keys().filter_map(in_repeat).collect())
    }
}

/// `max` and `min` choose one point by its median. Choosing anew in each repeat would pick the
/// luckiest run every time.
fn choose<'a>(
    reading: &Reading,
    filter: &Filter,
    figures: &Figures,
    all: &'a [Sample],
) -> Result<&'a Sample, String> {
    let found: Vec<&Sample> = all.iter().filter(|one| filter.admits(&one.key)).collect();
    let keys: Vec<_> = found.iter().map(|sample| &sample.key).collect();
    filter.check_count(&keys, reading.pick.is_some())?;
    let medians =
        (found.iter()).filter_map(|&one| Some((one.spread(figures, &reading.name)?, one)));
    let order = |a: &(MedianRange, _), b: &(MedianRange, _)| a.0.median.total_cmp(&b.0.median);
    let chosen = match reading.pick {
        Some(Pick::Min) => medians.min_by(order),
        Some(Pick::Max) | None => medians.max_by(order),
    };
    let lacking = || format!("{} has no {}", keys[0], reading.name);
    chosen.map(|(_, sample)| sample).ok_or_else(lacking)
}

fn verdict(test: &Test, values: &[f64]) -> Verdict {
    let passing = values.iter().filter(|&&value| test.passes(value)).count();
    let all_on_one_side = test
        .above
        .is_some_and(|low| values.iter().all(|&v| v <= low))
        || test
            .below
            .is_some_and(|high| values.iter().all(|&v| v >= high));
    match values.len() {
        0 => Verdict::NotMeasured,
        count if count < MIN_REPEATS as usize => Verdict::TooFewRepeats,
        count if count == passing => Verdict::Holds,
        _ if all_on_one_side => Verdict::DoesNotHold,
        _ => Verdict::WithinNoise,
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn a_verdict_needs_three_repeats_that_agree() {
        let cases: [(&str, &[f64], _); 8] = [
            ("x > 1.1", &[1.2, 1.3, f64::INFINITY], Holds),
            ("x > 1.1", &[1.2, 1.3, 1.0], WithinNoise),
            ("x > 1.1", &[1.1, 0.3, 1.0], DoesNotHold),
            ("x > 1.1", &[1.2, 1.3], TooFewRepeats),
            ("x < 5%", &[], NotMeasured),
            ("0.9 < x < 1.1", &[1.0, 0.95, 1.05], Holds),
            ("0.9 < x < 1.1", &[0.5, 2.0, 2.0], WithinNoise),
            ("0.9 < x < 1.1", &[1.5, 2.0, 2.0], DoesNotHold),
        ];
        for (test, values, expected) in cases {
            let test = Test::try_from(test.to_owned()).unwrap();
            assert_eq!(verdict(&test, values), expected, "{values:?}");
        }
    }
}
