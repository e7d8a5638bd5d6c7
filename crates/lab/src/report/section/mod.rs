//! Chooses the tables and charts that show a case.

mod breakdown;
mod curves;
mod ranking;
mod timeline;

use std::collections::BTreeSet;

pub use curves::summary as curve_summary;

use super::chart::Chart;
use super::metric::Metric;
use super::page::Section;
use super::results::{Case, Contender, Point};
use super::table::Table;
use crate::results::Outcomes;

/// Curves for the contenders' rates, and a ranking for whatever has no place on a curve.
pub fn sections(case: &Case) -> Vec<Section> {
    let curves = case.has_curves();
    let rest: Vec<_> = points(case)
        .filter(|(_, point)| !curves || point.rate.is_none())
        .collect();
    let ranking = (!rest.is_empty()).then(|| ranking::section(case, &rest));
    curves
        .then(|| curves::section(case))
        .into_iter()
        .chain(ranking)
        .chain(breakdown::section(case))
        .collect()
}

/// A warning for each contender whose generator was at some point the bottleneck.
pub fn doubts(case: &Case) -> Vec<String> {
    let doubts = case.contenders.iter().filter_map(move |contender| {
        let doubted = contender
            .points
            .iter()
            .filter(|point| point.doubt().is_some());
        let rates: Vec<_> = doubted.clone().map(|point| point.label.as_str()).collect();
        let reason = doubted.filter_map(Point::doubt).next_back()?;
        Some(format!(
            "the generator was at its limit for {} at {}. {reason}",
            contender.name,
            rates.join(", ")
        ))
    });
    doubts.collect()
}

fn points(case: &Case) -> impl Iterator<Item = (&Contender, &Point)> {
    case.contenders
        .iter()
        .flat_map(|contender| contender.points.iter().map(move |point| (contender, point)))
}

/// Every figure of every point.
fn details<'a>(points: impl Iterator<Item = (&'a Contender, &'a Point)>) -> Table {
    use Metric as M;
    let metrics = [
        M::GOODPUT,
        M::P50,
        M::P90,
        M::P99,
        M::P999,
        M::CPU,
        M::MEMORY,
        M::ERRORS,
    ];
    let headings = ["", "Offered", "Runs"]
        .into_iter()
        .chain(metrics.iter().map(|metric| metric.name));
    let mut table = Table::new(&headings.collect::<Vec<_>>(), &["Failed requests"]);
    for (contender, point) in points {
        let mut cells = vec![
            contender.name.clone(),
            point.label.clone(),
            point.runs.len().to_string(),
        ];
        cells.extend(metrics.iter().map(|metric| point.show(metric)));
        let outcomes = outcomes(point);
        let failures = outcomes.iter().skip(usize::from(outcomes.good > 0));
        let failures: Vec<_> = failures
            .map(|(outcome, count)| format!("{outcome}: {count}"))
            .collect();
        cells.push(failures.join(", "));
        table.push(Some(contender.pen), cells);
    }
    table
}

/// How the requests of all repeats ended.
fn outcomes(point: &Point) -> Outcomes {
    let mut all = Outcomes::default();
    for (outcome, count) in point.loads().flat_map(|load| load.outcomes.iter()) {
        all.add(outcome, count);
    }
    all
}

/// A chart that still names its case when it stands alone in a file.
fn titled(case: &Case, title: &str, subtitle: &str, plot: super::chart::Plot) -> Chart {
    let link = points(case)
        .flat_map(|(_, point)| point.loads())
        .map(|load| load.link.as_ref());
    let links: BTreeSet<_> = link.map(|link| link.map(|link| &link.spec)).collect();
    let subtitle = match links.first() {
        Some(Some(spec)) if links.len() == 1 => format!("behind {spec} · {subtitle}"),
        _ => subtitle.into(),
    };
    let subtitle = match case.name.as_str() {
        "" => subtitle,
        name => format!("{name} · {subtitle}"),
    };
    Chart {
        title: title.into(),
        subtitle,
        plot,
    }
}
