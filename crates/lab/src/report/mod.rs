//! Saved results as HTML pages, SVG charts and text.
//!
//! `saved` reads any result into a `dataset`, `section` chooses its tables and charts, and `page`,
//! `table` and `chart` render them.

pub mod chart;
pub mod compare;
mod conclusion;
pub mod dataset;
pub mod finding;
mod markup;
pub mod metric;
pub mod micro;
mod page;
mod paired;
mod parts;
pub mod saved;
pub mod section;
pub mod table;
pub mod text;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::results::save::replace;
use dataset::Dataset;
use page::Page;

/// Writes a study's report into its directory, and beside it any findings and their charts.
pub fn write_study(results: Dataset, directory: &Path) -> Result<()> {
    let charts = results.findings.iter().map(finding::Judged::charts).sum();
    if let Some(findings) = finding::markdown(&results) {
        replace(&directory.join("findings.md"), &findings)?;
    }
    let page = page(results);
    if charts > 0 {
        save_charts(page.charts().take(charts), &directory.join("charts"))?;
    }
    replace(&directory.join("report.html"), &page.html())
}

pub fn page(mut results: Dataset) -> Page {
    results.assign_styles();
    let conclusion = conclusion::of_dataset(&results);
    let has_one_case = results.cases.len() == 1 && results.findings.is_empty();
    let mut sections = finding::sections(results.findings);
    for case in &results.cases {
        let mut own = section::sections(case);
        if let Some(first) = own.first_mut().filter(|_| !has_one_case) {
            first.prose.push(conclusion::of_case(case));
        }
        sections.extend(own);
    }
    Page {
        conclusion,
        sections,
        title: results.title,
        description: results.description,
        notices: results.notices,
        origins: results.origins,
    }
}

pub fn save_charts<'a>(
    mut charts: impl Iterator<Item = (String, &'a chart::Chart)>,
    directory: &Path,
) -> Result<()> {
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    charts.try_for_each(|(name, chart)| replace(&directory.join(name), &chart.svg()))
}
