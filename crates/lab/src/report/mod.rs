//! `report`: draws saved results as one HTML file, and its charts as SVG files.
//!
//! `saved` reads any result into the shape of `results`, `section` picks what to show of it,
//! and `page` and `chart` write that down.

pub mod chart;
pub mod kernel;
mod markup;
pub mod metric;
mod page;
pub mod quantity;
pub mod results;
pub mod saved;
pub mod section;
pub mod table;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::{exit, micro, study};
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
    /// The report's heading
    #[arg(long)]
    title: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args
        .output
        .extension()
        .is_some_and(|extension| extension == "json")
    {
        return Err(exit::usage(format!(
            "the report is HTML, and {} is named like a result",
            args.output.display()
        )));
    }
    let label = |path: &Path| path.with_extension("").display().to_string();
    let parts = args
        .results
        .iter()
        .map(|path| Ok((label(path), saved::read(path)?)));
    let mut page = match saved::read_kernels(&args.results) {
        Some(records) => kernel::page(&records),
        None => lay_out(Results::combine(parts.collect::<Result<_>>()?)),
    };
    page.title = args.title.unwrap_or(page.title);
    save(&args.output, &page.html())?;
    if let Some(directory) = &args.svg {
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        for (name, chart) in page.charts() {
            save(&directory.join(name), &chart.svg())?;
        }
    }
    eprintln!("Wrote {}", args.output.display());
    Ok(ExitCode::SUCCESS)
}

pub fn write_study(record: &study::record::Record, path: &Path) -> Result<()> {
    write(saved::of_study(record), path)
}

pub fn kernel_html(records: &[(String, micro::Record)]) -> String {
    kernel::page(records).html()
}

pub fn write(results: Results, path: &Path) -> Result<()> {
    save(path, &lay_out(results).html())
}

fn lay_out(mut results: Results) -> Page {
    results.assign_pens();
    Page {
        sections: results.cases.iter().flat_map(section::sections).collect(),
        title: results.title,
        description: results.description,
        notices: results.notices,
        origins: results.origins,
    }
}

fn save(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
