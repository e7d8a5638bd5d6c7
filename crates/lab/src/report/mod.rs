//! `report`: draws saved results as one HTML file, and its charts as SVG files.
//!
//! `saved` reads any result into the shape of `results`, `section` picks what to show of it,
//! and `page` and `chart` write that down.

pub mod chart;
pub mod compare;
pub mod finding;
pub mod kernel;
mod markup;
pub mod metric;
mod page;
pub mod results;
pub mod saved;
pub mod section;
pub mod table;
pub mod text;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::exit;
use crate::results::micro;
use crate::results::save::replace;
use page::Page;
use results::Results;

#[derive(clap::Args)]
pub struct Args {
    /// Saved loads, sweeps or studies, or results of `micro`, drawn together. A directory holds one server's repeats
    #[arg(value_name = "RESULT", required = true)]
    results: Vec<PathBuf>,
    /// Where to write the report
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Also write each chart as an SVG file in this directory
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
    /// Also write the table of the studies' findings as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// The report's heading
    #[arg(long)]
    title: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut outputs = args.markdown.iter().chain([&args.output]);
    if let Some(path) = outputs.find(|path| path.extension().is_some_and(|end| end == "json")) {
        return Err(exit::usage(format!(
            "a report is not JSON, and {} is named like a result",
            path.display()
        )));
    }
    let parts = args
        .results
        .iter()
        .map(|path| Ok((saved::suffix(path), saved::read(path)?)));
    let (mut page, findings) = match saved::read_kernels(&args.results) {
        Some(records) => (kernel::page(&records), None),
        None => {
            let results = Results::combine(parts.collect::<Result<_>>()?);
            let findings = finding::markdown(&results);
            (lay_out(results), findings)
        }
    };
    page.title = args.title.unwrap_or(page.title);
    if let Some(path) = &args.markdown {
        let none = || exit::usage("--markdown needs a study that has findings");
        replace(path, &findings.ok_or_else(none)?)?;
    }
    replace(&args.output, &page.html())?;
    if let Some(directory) = &args.svg {
        save_charts(page.charts(), directory)?;
    }
    eprintln!("Wrote {}", args.output.display());
    Ok(ExitCode::SUCCESS)
}

/// Writes a study's report into its directory, and beside it any findings and their charts.
pub fn write_study(results: Results, directory: &Path) -> Result<()> {
    let charts = results.findings.iter().map(finding::Judged::charts).sum();
    if let Some(findings) = finding::markdown(&results) {
        replace(&directory.join("findings.md"), &findings)?;
    }
    let page = lay_out(results);
    if charts > 0 {
        save_charts(page.charts().take(charts), &directory.join("charts"))?;
    }
    replace(&directory.join("report.html"), &page.html())
}

pub fn kernel_html(records: &[(String, micro::MicroResult)]) -> String {
    kernel::page(records).html()
}

pub fn write(results: Results, path: &Path) -> Result<()> {
    replace(path, &lay_out(results).html())
}

fn lay_out(mut results: Results) -> Page {
    results.assign_pens();
    let mut sections = finding::sections(results.findings);
    sections.extend(results.cases.iter().flat_map(section::sections));
    Page {
        sections,
        title: results.title,
        description: results.description,
        notices: results.notices,
        origins: results.origins,
    }
}

fn save_charts<'a>(
    mut charts: impl Iterator<Item = (String, &'a chart::Chart)>,
    directory: &Path,
) -> Result<()> {
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    charts.try_for_each(|(name, chart)| replace(&directory.join(name), &chart.svg()))
}
