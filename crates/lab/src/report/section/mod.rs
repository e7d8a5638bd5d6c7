//! Chooses the tables and charts that show a case.

mod breakdown;
mod curves;
mod ranking;
mod ratios;
mod requests;
mod timeline;

use std::collections::BTreeSet;

pub use curves::summary as curve_summary;

use super::chart::Chart;
use super::dataset::{Case, Cell, Contender};
use super::metric::Metric;
use super::page::Section;
use super::paired;
use super::table::Table;
use crate::analysis::summary::Comparison;

type Entry<'a> = (&'a Contender, &'a Cell);

/// Curves for contenders with several rates, a ranking for the other cells, and the CPU breakdown.
pub fn sections(case: &Case) -> Vec<Section> {
    let curves = case.has_curves();
    let rest: Vec<_> = cells(case)
        .filter(|(_, cell)| !curves || cell.rate.is_none())
        .collect();
    let ranking = (!rest.is_empty()).then(|| {
        with_ratios(ranking::section(case, &rest), case, |it| {
            !curves || it.rate.is_none()
        })
    });
    curves
        .then(|| with_ratios(curves::section(case), case, |it| it.rate.is_some()))
        .into_iter()
        .chain(ranking)
        .chain(ratios::sections(case))
        .chain(breakdown::section(case))
        .collect()
}

/// Adds a table and a chart of the study's ratios that `is_wanted` selects.
fn with_ratios(
    mut section: Section,
    case: &Case,
    is_wanted: impl Fn(&Comparison) -> bool,
) -> Section {
    let all = case.study.iter().flat_map(|study| &study.comparisons);
    let comparisons = Vec::from_iter(all.filter(|it| is_wanted(it)));
    section.tables.splice(..0, paired::table(&comparisons));
    if let Some((title, plot)) = paired::plot(&comparisons) {
        let subtitle = "Each ratio with its 95% confidence interval";
        (section.charts).push(("ratios", titled(case, &title, subtitle, plot)));
    }
    section
}

/// A warning for each contender whose generator was the bottleneck.
pub fn warnings(case: &Case) -> Vec<String> {
    let warnings = case.contenders.iter().filter_map(move |contender| {
        let limited = contender
            .cells
            .iter()
            .filter(|cell| cell.warning().is_some());
        let rates: Vec<_> = limited.clone().map(|cell| cell.label.as_str()).collect();
        let reason = limited.filter_map(Cell::warning).next_back()?;
        Some(format!(
            "the generator was at its limit for {} at {}. {reason}",
            contender.name,
            rates.join(", ")
        ))
    });
    warnings.collect()
}

fn cells(case: &Case) -> impl Iterator<Item = (&Contender, &Cell)> {
    case.contenders
        .iter()
        .flat_map(|contender| contender.cells.iter().map(move |cell| (contender, cell)))
}

/// Every figure of every cell.
fn details<'a>(cells: impl Iterator<Item = (&'a Contender, &'a Cell)>) -> Table {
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
    for (contender, cell) in cells {
        let mut cells = vec![
            contender.name.clone(),
            cell.label.clone(),
            cell.runs.len().to_string(),
        ];
        cells.extend(metrics.iter().map(|metric| cell.show(metric)));
        let outcomes = cell.outcomes();
        let failures = outcomes
            .failures()
            .map(|(kind, count)| format!("{kind}: {count}"));
        cells.push(Vec::from_iter(failures).join(", "));
        table.push(Some(contender.style), cells);
    }
    table
}

/// A chart whose subtitle names its case and link, so that it can stand alone as a file.
fn titled(case: &Case, title: &str, subtitle: &str, plot: super::chart::Plot) -> Chart {
    let link = cells(case)
        .flat_map(|(_, cell)| cell.loads())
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
