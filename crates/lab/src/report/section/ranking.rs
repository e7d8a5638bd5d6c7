//! Contenders at one load: bars with their spread, and ratios to the first contender.

use super::{Entry, details, requests, timeline, titled, warnings};
use crate::report::chart::{Axis, Bar, Bars, Chart, Part, Plot};
use crate::report::compare::matching::is_same_load;
use crate::report::dataset::Case;
use crate::report::metric::Metric;
use crate::report::page::Section;
use crate::report::table::Table;
use crate::units::Unit;

const EXPLANATION: &str = "Goodput counts the successful replies that came within the timeout. Latency is that of good replies, from when each request was due. Where there are repeats, a figure is their median and a whisker their range. A study's ratios pair the runs of each repeat.";

pub fn section(case: &Case, entries: &[Entry]) -> Section {
    let measured = |metric| {
        entries
            .iter()
            .any(|(_, cell)| cell.spread(metric).is_some())
    };
    let mut charts = Vec::new();
    if entries.len() > 1 {
        for (word, metric, title, label) in [
            (
                "cpu",
                &Metric::CPU,
                "CPU per good reply",
                "User and kernel time",
            ),
            (
                "goodput",
                &Metric::GOODPUT,
                "Goodput",
                "Good replies a second",
            ),
        ] {
            if measured(metric) {
                charts.push((word, bars(case, entries, metric, title, label)));
            }
        }
    }
    if case.study.is_none() || entries.len() == 1 {
        charts.extend(timeline::charts(case, entries));
    }
    let mut tables = vec![requests::errors(entries)];
    tables.extend(requests::parts(entries));
    Section {
        heading: match case.has_curves() {
            true => format!("{} (closed loop)", case.name).trim_start().into(),
            false => case.name.clone(),
        },
        summary: summary(entries),
        tables,
        warnings: warnings(case),
        charts,
        explanation: EXPLANATION,
        details: details(entries.iter().copied()),
        ..Section::default()
    }
}

fn summary(entries: &[Entry]) -> Table {
    use Metric as M;
    let metrics = [M::CPU, M::GOODPUT, M::P50, M::P99, M::ERRORS];
    let headings = [""].into_iter().chain(metrics.map(|metric| metric.name));
    let mut table = Table::new(&Vec::from_iter(headings), &[]);
    for (contender, cell) in entries {
        let figures = metrics.iter().map(|metric| cell.show(metric));
        table.push(
            Some(contender.style),
            [contender.name.clone()]
                .into_iter()
                .chain(figures)
                .collect(),
        );
    }
    table
}

fn bars(case: &Case, entries: &[Entry], metric: &Metric, title: &str, label: &str) -> Chart {
    let baseline = entries[0].1;
    let bars = entries.iter().enumerate().map(|(row, (contender, cell))| {
        let (name, spread) = (contender.name.clone(), cell.spread(metric));
        let ratio = spread
            .zip(baseline.spread(metric))
            .map(|(own, first)| own.median / first.median);
        let is_comparable = case.study.is_some() || is_same_load(baseline, cell);
        let ratio = ratio.filter(|ratio| row > 0 && is_comparable && ratio.is_finite());
        let ratio = ratio.map(|it| format!(" · {}", Unit::Ratio.show(it)));
        let value = spread.map_or(0.0, |spread| spread.median);
        Bar {
            parts: vec![Part {
                name: name.clone(),
                style: contender.style,
                value,
            }],
            name,
            spread: spread
                .filter(|_| cell.runs.len() > 1)
                .map(|spread| (spread.min, spread.max)),
            remark: match spread {
                Some(_) => cell.show(metric) + &ratio.unwrap_or_default(),
                None => "no good reply".into(),
            },
        }
    });
    let subtitle = if metric.more_is_better {
        "Longer is better"
    } else {
        "Shorter is better"
    };
    let plot = Plot::Bars(Bars {
        axis: Axis::linear(label, metric.unit),
        bars: bars.collect(),
    });
    titled(case, title, subtitle, plot)
}
