//! Each contender against the first: ratios with their confidence intervals.

use crate::report::compare::row::{Row, strict_confidence};
use crate::report::compare::{Comparison, Group, matching};
use crate::report::dataset::{Case, Cell};
use crate::report::metric::Metric;
use crate::report::page::Section;
use crate::report::table::Table;

/// For results that were measured apart: a section for each contender after the first.
pub fn sections(case: &Case) -> Vec<Section> {
    let Some((first, others)) = case
        .contenders
        .split_first()
        .filter(|_| case.study.is_none())
    else {
        return Vec::new();
    };
    let sections = others.iter().flat_map(|other| {
        let heading = format!("{} {} against {}", case.name, other.name, first.name);
        let group = Group {
            heading: heading.trim_start().into(),
            rows: matching::rows(first, other),
        };
        let comparison = Comparison::new(vec![group], Vec::new());
        let prose = format!(
            "A is “{}”, and B is “{}”. {}",
            first.name,
            other.name,
            comparison.conclusion()
        );
        let sections = comparison.sections().into_iter();
        sections.map(move |section| Section {
            prose: vec![prose.clone()],
            ..section
        })
    });
    sections.collect()
}

/// For a study: one figure of each contender over the first's, with a column for each of `cells`.
pub fn table(case: &Case, cells: &[&Cell], metric: Metric) -> (String, Table) {
    let (first, others) = case
        .contenders
        .split_first()
        .expect("a cell has a contender");
    let rows = Vec::from_iter(others.iter().filter(|_| case.study.is_some()).map(|other| {
        let row = |ours: &&Cell| {
            let theirs = other.cells.iter().find(|it| case.is_same_load(ours, it))?;
            Row::of_cells(String::new(), metric, [ours, theirs], case.pairing())
        };
        (other, Vec::from_iter(cells.iter().map(row)))
    }));
    let strict = strict_confidence(rows.iter().flat_map(|(_, rows)| rows).flatten());
    let headings = Vec::from_iter(cells.iter().map(|cell| match cell.rate {
        Some(_) => format!("at {}", cell.label),
        None => cell.label.clone(),
    }));
    let mut table = Table::new(&[""], &Vec::from_iter(headings.iter().map(String::as_str)));
    for (other, rows) in &rows {
        let text = |row: &Row| format!("{} {}", row.ratio_text(), row.verdict(strict));
        let texts = rows
            .iter()
            .map(|row| row.as_ref().map_or(String::new(), text));
        table.push(
            Some(other.style),
            [other.name.clone()].into_iter().chain(texts).collect(),
        );
    }
    (
        format!("{} against {}, with 95% intervals", metric.name, first.name),
        table,
    )
}
