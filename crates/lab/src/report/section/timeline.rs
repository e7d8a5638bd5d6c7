//! Charts of single runs: time series, and latency by percentile.

use super::{Entry, titled};
use crate::report::chart::{Axis, Chart, Guide, Line, Lines, Plot, Point};
use crate::report::dataset::Case;
use crate::results::{Interval, RunResult};
use crate::units::Unit;

const PERCENTILES: [f64; 12] = [
    0.0, 25.0, 50.0, 75.0, 90.0, 95.0, 98.0, 99.0, 99.5, 99.9, 99.95, 99.99,
];

/// Draws each contender's first run.
pub fn charts(case: &Case, entries: &[Entry]) -> Vec<(&'static str, Chart)> {
    let runs: Vec<_> = entries
        .iter()
        .filter_map(|(contender, cell)| Some((contender, cell.loads().next()?)))
        .collect();
    let repeated = entries.iter().any(|(_, cell)| cell.runs.len() > 1);
    let chart = |title, subtitle: &str, x, y, points: &dyn Fn(&RunResult) -> Vec<Point>, guides| {
        let lines = runs.iter().map(|(contender, load)| Line {
            name: contender.name.clone(),
            style: contender.style,
            points: points(load),
        });
        let subtitle = subtitle.to_owned() + if repeated { " (first run)" } else { "" };
        titled(
            case,
            title,
            &subtitle,
            Plot::Lines(Lines {
                x,
                y,
                lines: lines.collect(),
                guides,
            }),
        )
    };
    let over_time = |title, subtitle, y, values: &dyn Fn(&RunResult) -> Vec<f64>, guides| {
        let x = Axis::linear("Seconds into the run", Unit::Plain);
        let points = |load: &RunResult| {
            timed(load, values(load))
                .map(|(x, y)| Point::at(x, y))
                .collect()
        };
        chart(title, subtitle, x, y, &points, guides)
    };
    let offered = match runs[..] {
        [] => return Vec::new(),
        [(_, load)] if load.target_rate.is_some() => {
            let due = each_interval(load, |row| {
                (row.good + row.failed) as f64 / load.intervals.width_s
            });
            vec![Guide {
                name: "offered".into(),
                corners: timed(load, due).collect(),
            }]
        }
        _ => Vec::new(),
    };
    let good =
        |load: &RunResult| each_interval(load, |row| row.good as f64 / load.intervals.width_s);
    let open = |load: &RunResult| each_interval(load, |row| row.open_connections as f64);
    let mean = |load: &RunResult| {
        each_interval(load, |row| {
            row.latency_sum_us as f64 / 1e6 / row.good as f64
        })
    };
    let latency = || Axis::logarithmic("Latency", Unit::Seconds);
    let percentile = Axis::logarithmic("Percentile", Unit::Percentile);
    let count = |label| Axis::linear(label, Unit::Plain);
    vec![
        (
            "goodput-over-time",
            over_time(
                "Goodput over time",
                "By when each request was due",
                count("Good replies a second"),
                &good,
                offered,
            ),
        ),
        (
            "percentiles",
            chart(
                "Latency percentiles",
                "Good replies, from when each request was due",
                percentile,
                latency(),
                &distribution,
                Vec::new(),
            ),
        ),
        (
            "latency-over-time",
            over_time(
                "Latency over time",
                "The mean of good replies",
                latency(),
                &mean,
                Vec::new(),
            ),
        ),
        (
            "connections",
            over_time(
                "Open connections",
                "The most in each interval",
                count("Connections"),
                &open,
                Vec::new(),
            ),
        ),
    ]
}

/// Sets each interval's value at its middle.
fn timed(load: &RunResult, values: Vec<f64>) -> impl Iterator<Item = (f64, f64)> {
    values
        .into_iter()
        .enumerate()
        .map(|(n, value)| ((n as f64 + 0.5) * load.intervals.width_s, value))
}

/// Latency by percentile, up to the highest that the number of replies supports.
fn distribution(load: &RunResult) -> Vec<Point> {
    let latency = &load.latency.whole;
    let points = PERCENTILES.into_iter().filter_map(|percentile| {
        let one_in = 100.0 / (100.0 - percentile);
        let value = latency.percentile(percentile)?.as_secs_f64();
        (one_in.floor() <= latency.count() as f64).then(|| Point::at(one_in, value))
    });
    points.collect()
}

/// A figure in each whole interval of a run.
fn each_interval(load: &RunResult, figure: impl Fn(&Interval) -> f64) -> Vec<f64> {
    let whole = (load.duration_s / load.intervals.width_s + 1e-9) as usize;
    load.intervals.rows.iter().take(whole).map(figure).collect()
}
