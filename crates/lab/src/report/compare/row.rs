//! One figure of two results, and the verdict on their difference.

use super::noise::{self, Difference, Verdict};
use crate::report::dataset::Cell;
use crate::report::metric::Metric;
use crate::units::Unit;

/// With fewer on each side, the rank test can find no difference.
const ENOUGH_REPEATS: usize = 4;
/// Neighbouring intervals resemble each other, so a long run counts as this many stretches.
const STRETCHES: usize = 10;

pub struct Row {
    name: String,
    unit: Unit,
    more_is_better: bool,
    values: [f64; 2],
    difference: Difference,
    /// Why the figures cannot be judged. They stand in place of the range and the verdict.
    caveats: Vec<String>,
    /// Whether the noise was taken from intervals, for lack of repeats.
    pub within_a_run: bool,
}

impl Row {
    /// `None` unless both sides have the figure.
    pub fn new(name: String, metric: &Metric, a: &Cell, b: &Cell) -> Option<Self> {
        Self::scaled(name, metric, [a, b], [1.0; 2])
    }

    /// Each side's goodput as a share of its own peak.
    pub fn of_shares(name: String, cells: [&Cell; 2], peaks: [f64; 2]) -> Option<Self> {
        Self::scaled(
            name,
            &Metric {
                unit: Unit::Share,
                ..Metric::GOODPUT
            },
            cells,
            peaks,
        )
    }

    fn scaled(name: String, metric: &Metric, cells: [&Cell; 2], wholes: [f64; 2]) -> Option<Self> {
        let judge = |samples: &dyn Fn(&Cell) -> Vec<f64>| {
            let [a, b] = [0, 1].map(|side| {
                samples(cells[side])
                    .iter()
                    .map(|value| value / wholes[side])
                    .collect::<Vec<_>>()
            });
            noise::judge_apart(&b, &a)
        };
        let values = [
            cells[0].spread(metric)?.median / wholes[0],
            cells[1].spread(metric)?.median / wholes[1],
        ];
        let repeats = judge(&|cell| cell.values(metric))?;
        let few = cells.iter().any(|cell| cell.runs.len() < ENOUGH_REPEATS);
        let within = judge(&|cell| stretches(cell, metric))
            .filter(|within| few && within.verdict != Verdict::TooFew);
        let judged = within.unwrap_or(repeats);
        let difference = judged.centred_on(noise::ratio(values[1], values[0]));
        Some(Self {
            name,
            unit: metric.unit,
            more_is_better: metric.more_is_better,
            values,
            difference,
            caveats: Vec::new(),
            within_a_run: within.is_some(),
        })
    }

    pub fn with_caveats(self, caveats: Vec<String>) -> Self {
        Self {
            within_a_run: self.within_a_run && caveats.is_empty(),
            caveats,
            ..self
        }
    }

    pub fn cells(self) -> Vec<String> {
        let verdict = match (self.difference.verdict, self.more_is_better) {
            (Verdict::Higher, true) | (Verdict::Lower, false) => "better".into(),
            (Verdict::Higher, false) | (Verdict::Lower, true) => "worse".into(),
            (other, _) => other.to_string(),
        };
        let [a, b] = self.values.map(|value| self.unit.show(value));
        if !self.caveats.is_empty() {
            let verdict = format!("unknown ({})", self.caveats.join("; "));
            return vec![self.name, a, b, String::new(), verdict];
        }
        vec![
            self.name,
            a,
            b,
            self.difference.ratio_text(),
            verdict + if self.within_a_run { " *" } else { "" },
        ]
    }
}

fn stretches(cell: &Cell, metric: &Metric) -> Vec<f64> {
    let values: Vec<f64> = cell
        .loads()
        .flat_map(metric.over_time)
        .filter(|value| value.is_finite())
        .collect();
    let stretches = values.chunks(values.len().div_ceil(STRETCHES).max(1));
    stretches
        .map(|stretch| stretch.iter().sum::<f64>() / stretch.len() as f64)
        .collect()
}
