//! Decides a rule from the runs. Its formula is worked out once for each repeat, and the verdict
//! comes from the confidence interval of those values.

use std::collections::BTreeMap;

use super::{Figures, Filter, Rule, Sample, Test, Verdict};
use crate::analysis::decision::{MIN_REPEATS, STOP_CONFIDENCE, ratio_estimate};
use crate::results::study::formula::{Formula, Operator, Pick, Reading};
use crate::stats::{CONFIDENCE, Estimate, median};

pub struct Judgement<'a> {
    pub verdict: Verdict,
    /// The formula's value with its 95% interval, or why it has none.
    pub measured: Result<Estimate, String>,
    /// How many repeats gave the formula a value.
    pub repeats: usize,
    /// The verdict at [`STOP_CONFIDENCE`], which says whether to go on repeating.
    pub early_verdict: Verdict,
    /// The cells that the rule selects. Empty if one is missing, or lacks the figure.
    pub read: Vec<&'a Sample>,
    /// The cells that `max` and `min` chose.
    pub picked: Vec<&'a Sample>,
}

/// A reading's valid values by repeat, each with the start that measured it.
type Column = BTreeMap<u32, (f64, Option<u32>)>;

impl Rule {
    pub fn judge<'a>(&self, scope: &Filter, figures: &Figures, all: &'a [Sample]) -> Judgement<'a> {
        let verdict_at = |values: &[f64], confidence| match &self.test {
            Some(test) => verdict(test, values, confidence),
            None => Verdict::NotMeasurable,
        };
        let mut judgement = Judgement {
            verdict: verdict_at(&[], CONFIDENCE),
            early_verdict: verdict_at(&[], STOP_CONFIDENCE),
            measured: Err(String::new()),
            repeats: 0,
            read: Vec::new(),
            picked: Vec::new(),
        };
        let Some(test) = self.measure() else {
            return judgement;
        };
        match judgement.evaluate(test, scope, figures, all) {
            Err(reason) => {
                judgement.measured = Err(reason);
                judgement.read.clear();
            }
            Ok(values) => {
                judgement.verdict = verdict_at(&values, CONFIDENCE);
                judgement.early_verdict = verdict_at(&values, STOP_CONFIDENCE);
                judgement.repeats = values.len();
                judgement.measured = estimate(test, &values, CONFIDENCE).ok_or_else(|| {
                    match judgement.read.iter().any(|sample| sample.limited) {
                        true => "the generator or the machine limited its runs".into(),
                        false => "no repeat of one start gives it a value".into(),
                    }
                });
            }
        }
        judgement
    }
}

impl<'a> Judgement<'a> {
    /// The formula's value in each repeat for which one start made a valid run of every reading.
    fn evaluate(
        &mut self,
        test: &Test,
        scope: &Filter,
        figures: &Figures,
        all: &'a [Sample],
    ) -> Result<Vec<f64>, String> {
        let mut columns: Vec<(&Reading, Column)> = Vec::new();
        for reading in test.formula.readings() {
            let filter = reading.filter.within(scope);
            let mut found = Vec::from_iter(all.iter().filter(|one| filter.admits(&one.key)));
            let keys: Vec<_> = found.iter().map(|sample| &sample.key).collect();
            filter.check_count(&keys, reading.pick.is_some())?;
            let lacking = format!("{} has no {}", keys[0], reading.name);
            found.retain(|sample| sample.spread(figures, &reading.name).is_some());
            let (sample, column) = choose(reading, &found, figures).ok_or(lacking)?;
            self.read.extend(found);
            self.picked.extend(reading.pick.map(|_| sample));
            columns.push((reading, column));
        }
        let in_repeat = |repeat| {
            let mut starts = columns
                .iter()
                .filter_map(|(_, column)| column.get(repeat)?.1);
            let first = starts.next();
            starts.all(|start| Some(start) == first).then_some(())?;
            test.formula.value(&|reading| {
                let column = columns.iter().find(|(of, _)| std::ptr::eq(*of, reading));
                Some(column?.1.get(repeat)?.0)
            })
        };
        Ok(columns[0].1.keys().filter_map(in_repeat).collect())
    }
}

/// `max` and `min` choose one cell by its median, since choosing anew in each repeat would pick the
/// luckiest run every time. A cell with no valid run might be the extreme one, so it wins, and the
/// rule gets no value.
fn choose<'a>(
    reading: &Reading,
    found: &[&'a Sample],
    figures: &Figures,
) -> Option<(&'a Sample, Column)> {
    let sign = if matches!(reading.pick, Some(Pick::Min)) {
        -1.0
    } else {
        1.0
    };
    let rank = |column: &Column| {
        let values = Vec::from_iter(column.values().map(|(value, _)| sign * value));
        median(&values).unwrap_or(f64::INFINITY)
    };
    let columns = found
        .iter()
        .map(|&it| (it, it.valid(figures, &reading.name)));
    columns.max_by(|a, b| rank(&a.1).total_cmp(&rank(&b.1)))
}

/// The geometric mean of a quotient, and the arithmetic mean of anything else.
fn estimate(test: &Test, values: &[f64], confidence: f64) -> Option<Estimate> {
    let first = *values.first()?;
    let is_quotient = matches!(test.formula, Formula::Operation(_, Operator::Divide, _));
    if values.iter().all(|&value| value == first) {
        let [value, low, high] = [first; 3];
        Some(Estimate { value, low, high })
    } else if is_quotient && values.iter().all(|&value| value >= 0.0) {
        ratio_estimate(values, confidence)
    } else {
        Estimate::mean(values, confidence)
    }
}

fn verdict(test: &Test, values: &[f64], confidence: f64) -> Verdict {
    let Some(Estimate { low, high, .. }) = estimate(test, values, confidence) else {
        return Verdict::Undecided;
    };
    if values.len() < MIN_REPEATS as usize {
        Verdict::Undecided
    } else if test.passes(low) && test.passes(high) {
        Verdict::Holds
    } else if test.above.is_some_and(|it| high <= it) || test.below.is_some_and(|it| low >= it) {
        Verdict::DoesNotHold
    } else {
        Verdict::Undecided
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn a_verdict_needs_three_repeats_and_an_interval_on_one_side_of_each_bound() {
        let cases: [(&str, &[f64], _); 9] = [
            ("x > 1.1", &[1.2, 1.21, 1.22], Holds),
            ("x > 1.1", &[1.12, 1.2, 1.3], Undecided),
            ("x > 1.1", &[1.0, 1.01, 1.02], DoesNotHold),
            ("x > 1.1", &[1.2, 1.21], Undecided),
            ("x / y > 2", &[400.0, 700.0, f64::INFINITY], Holds),
            ("x < 5%", &[], Undecided),
            ("0.9 < x < 1.1", &[1.0, 0.99, 1.01], Holds),
            ("0.9 < x < 1.1", &[0.5, 2.0, 2.0], Undecided),
            ("0.9 < x < 1.1", &[1.9, 2.0, 2.0], DoesNotHold),
        ];
        for (test, values, expected) in cases {
            let test = Test::try_from(test.to_owned()).unwrap();
            assert_eq!(verdict(&test, values, CONFIDENCE), expected, "{values:?}");
        }
    }
}
