//! Contenders at one load: bars with their spread, and ratios to the first contender.

use super::{details, timeline, titled, warnings};
use crate::report::chart::{Axis, Bar, Bars, Chart, Part, Plot};
use crate::report::compare::noise::{self, Difference, Verdict};
use crate::report::dataset::{Case, Cell, Contender};
use crate::report::metric::Metric;
use crate::report::page::Section;
use crate::report::table::Table;
use crate::units::Unit;

const EXPLANATION: &str = "Goodput counts the successful replies that came within the timeout. Latency is that of good replies, from when each request was due. Where there are repeats, a figure is their median and a whisker their range.";

pub type Entry<'a> = (&'a Contender, &'a Cell);

pub fn section(case: &Case, entries: &[Entry]) -> Section {
    let measured = |metric| {
        entries
            .iter()
            .any(|(_, cell)| cell.spread(metric).is_some())
    };
    let headline = if measured(&Metric::CPU) {
        Metric::CPU
    } else {
        Metric::GOODPUT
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
    Section {
        heading: match case.has_curves() {
            true => format!("{} (closed loop)", case.name).trim_start().into(),
            false => case.name.clone(),
        },
        summary: summary(case, entries, &headline),
        warnings: warnings(case),
        charts,
        explanation: EXPLANATION,
        details: details(entries.iter().copied()),
        ..Section::default()
    }
}

fn summary(case: &Case, entries: &[Entry], headline: &Metric) -> Table {
    let (first, baseline) = entries[0];
    let metrics = [
        Metric::CPU,
        Metric::GOODPUT,
        Metric::P50,
        Metric::P99,
        Metric::ERRORS,
    ];
    let against = format!("{} against {}", headline.name, first.name);
    let headings = [""]
        .into_iter()
        .chain(metrics.iter().map(|metric| metric.name));
    let mut table = Table::new(&headings.collect::<Vec<_>>(), &[&against, ""]);
    for (row, (contender, cell)) in entries.iter().enumerate() {
        let mut cells = vec![contender.name.clone()];
        cells.extend(metrics.iter().map(|metric| cell.show(metric)));
        cells.extend(
            match difference(case, headline, cell, baseline).filter(|_| row > 0) {
                Some(difference) => [difference.ratio_text(), difference.verdict.to_string()],
                None => Default::default(),
            },
        );
        table.push(Some(contender.style), cells);
    }
    table
}

fn difference(case: &Case, metric: &Metric, cell: &Cell, baseline: &Cell) -> Option<Difference> {
    let Some(study) = &case.study else {
        return noise::judge_apart(&cell.values(metric), &baseline.values(metric));
    };
    let pairs = cell.runs.iter().filter_map(|run| {
        let twin = baseline
            .runs
            .iter()
            .find(|other| other.repeat == run.repeat)?;
        (metric.of)(run).zip((metric.of)(twin))
    });
    let (ours, theirs): (Vec<_>, Vec<_>) = pairs.unzip();
    let mut difference = noise::judge(&ours, &theirs)?;
    let ratio = difference.ratio.median;
    if study
        .noise
        .is_some_and(|noise| ratio.max(ratio.recip()) <= noise)
    {
        difference.verdict = Verdict::WithinNoise;
    }
    Some(difference)
}

fn bars(case: &Case, entries: &[Entry], metric: &Metric, title: &str, label: &str) -> Chart {
    let baseline = entries[0].1;
    let bars = entries.iter().enumerate().map(|(row, (contender, cell))| {
        let (name, spread) = (contender.name.clone(), cell.spread(metric));
        let ratio = difference(case, metric, cell, baseline).filter(|_| row > 0);
        let ratio =
            ratio.map(|difference| format!(" · {}×", Unit::Plain.show(difference.ratio.median)));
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
