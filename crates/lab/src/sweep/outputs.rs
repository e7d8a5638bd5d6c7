//! What a sweep leaves behind: its summary, its saved result and its report.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::exit;
use crate::report::{self, saved, section};
use crate::results::save;
use crate::results::sweep::SweepResult;
use crate::terminal::say;

#[derive(clap::Args)]
#[group(id = "outputs")]
pub struct Flags {
    /// Where to write the report [default: sweep.html, then sweep-2.html, ...]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where to save the result, for `report` and `compare` [default: beside the report]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub struct Outputs {
    report: PathBuf,
    json: PathBuf,
}

impl Flags {
    /// Chooses both paths, and tries them now so that no sweep is lost to a bad one.
    pub fn resolve(&self, inputs: &[&Path]) -> Result<Outputs> {
        let report = self
            .output
            .clone()
            .or_else(|| Some(self.json.as_ref()?.with_extension("html")));
        let report = report.unwrap_or_else(unused_name);
        let json = self
            .json
            .clone()
            .unwrap_or_else(|| report.with_extension("json"));
        if report == json {
            return Err(exit::usage(format!(
                "the report and the result would both go to {}",
                json.display()
            )));
        }
        for path in [&report, &json] {
            if save::is_stdout(path) {
                return Err(exit::usage(
                    "a sweep saves after every step, so it needs a file and not `-`",
                ));
            }
            save::check(path, inputs).map_err(exit::usage)?;
        }
        match (&self.output, &self.json) {
            (Some(_), None) => check_unnamed(&json, &report, "--json")?,
            (None, Some(_)) => check_unnamed(&report, &json, "--output")?,
            _ => {}
        }
        Ok(Outputs { report, json })
    }
}

impl Outputs {
    pub fn save(&self, record: &SweepResult) -> Result<()> {
        record.write(&self.json)
    }

    pub fn finish(&self, record: &SweepResult) -> Result<()> {
        let results = saved::of_sweep(record);
        let summary = section::curve_summary(&results.cases[0]);
        let doubts = section::doubts(&results.cases[0]);
        let saved = save::keep(&self.json, &record.to_json()?);
        let written = saved.and(report::write(results, &self.report));
        say!();
        let printed = write!(io::stdout(), "{summary}");
        for doubt in doubts {
            say!("\nWarning: {doubt}");
        }
        written?;
        printed?;
        say!(
            "\nWrote {} and {}",
            self.report.display(),
            self.json.display()
        );
        Ok(())
    }
}

/// A file that the user did not name is replaced only as half of an earlier sweep's pair.
fn check_unnamed(unnamed: &Path, named: &Path, flag: &str) -> Result<()> {
    let shown = unnamed.display();
    match (unnamed.exists(), named.exists()) {
        (true, false) => {
            return Err(exit::usage(format!(
                "{shown} exists, and the sweep would replace it (name that file or another with {flag})"
            )));
        }
        (true, true) => say!("Replacing {shown} as well as {}", named.display()),
        (false, _) => {}
    }
    Ok(())
}

fn unused_name() -> PathBuf {
    let (mut path, mut number) = (PathBuf::from("sweep.html"), 1);
    while path.exists() || path.with_extension("json").exists() {
        number += 1;
        path = format!("sweep-{number}.html").into();
    }
    path
}
