//! The series that two results of `micro` have in common.

use super::Group;
use super::row::{Obstacle, Row, Sample};
use crate::report::metric::Metric;
use crate::results::micro::{MicroResult, Series, Trend};
use crate::units::format_count;

pub fn group(a: &MicroResult, b: &MicroResult, notes: &mut Vec<String>) -> Group {
    for (side, result, other) in [("A", a, b), ("B", b, a)] {
        notes.push(format!("{side} ran on {}", result.machine));
        let names = result.series.iter().map(|series| series.name.as_str());
        let only: Vec<_> = names.filter(|name| other.get(name).is_none()).collect();
        if !only.is_empty() {
            notes.push(format!("only {side} has {}", only.join(", ")));
        }
        notes.extend((result.notices.iter()).map(|notice| format!("in {side}, {notice}")));
    }
    let rows = (a.series.iter()).filter_map(|ours| row([ours, b.get(&ours.name)?]));
    Group {
        heading: String::new(),
        rows: rows.collect(),
    }
}

fn row(sides @ [a, b]: [&Series; 2]) -> Option<Row> {
    let sample = |&value| Sample {
        value,
        generator_limited: false,
    };
    let samples = sides.map(|series| series.repeats.iter().map(sample).collect());
    let metric = Metric::cost("", "", a.unit.into(), |_| None);
    let mut row = Row::new(a.name.clone(), metric, samples)?;
    // Over different N, two costs can be compared only if N makes no difference.
    if a.largest_n() != b.largest_n() && sides.iter().any(|it| it.verdict != Trend::Flat) {
        row.obstacle = Some(Obstacle::Incomparable("N differs".into()));
    }
    let [a, b] = sides.map(|it| format!("{} to {}", it.verdict, format_count(it.largest_n())));
    row.remark = format!("A {a}, B {b}");
    Some(row)
}
