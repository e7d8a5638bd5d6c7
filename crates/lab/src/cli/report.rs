//! `report`: draws saved results as one HTML file, and its charts as SVG files.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::exit;
use crate::report::dataset::Dataset;
use crate::report::{self, finding, micro, saved};
use crate::results::save::replace;

#[derive(clap::Args)]
pub struct Args {
    /// Saved loads, sweeps or studies, or results of `micro`, drawn together. A directory holds one server's repeats, or several studies. Two runs of one study get joint verdicts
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
    (args.markdown.iter().chain([&args.output])).try_for_each(|path| check_name(path))?;
    let parts = args
        .results
        .iter()
        .map(|path| Ok((saved::suffix(path), saved::read(path)?)));
    let (mut page, findings) = match saved::read_micro(&args.results) {
        Some(records) => (micro::page(&records), None),
        None => {
            let results = Dataset::combine(parts.collect::<Result<_>>()?);
            let findings = finding::markdown(&results);
            (report::page(results), findings)
        }
    };
    page.title = args.title.unwrap_or(page.title);
    if let Some(path) = &args.markdown {
        let none = || exit::usage("--markdown needs a study that has findings");
        replace(path, &findings.ok_or_else(none)?)?;
    }
    replace(&args.output, &page.html())?;
    if let Some(directory) = &args.svg {
        report::save_charts(page.charts(), directory)?;
    }
    eprintln!("Wrote {}", args.output.display());
    Ok(ExitCode::SUCCESS)
}

/// Keeps a slip of the arguments from replacing a result with a report.
pub fn check_name(path: &Path) -> Result<()> {
    match path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("json"))
    {
        true => Err(exit::usage(format!(
            "a report is not JSON, and {} is named like a result",
            path.display()
        ))),
        false => Ok(()),
    }
}
