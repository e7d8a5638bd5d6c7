//! What a sweep leaves behind: its summary, its saved result and its report.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::record::Record;
use crate::exit;
use crate::report::{self, saved, section};
use crate::saving::{self, say};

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
            if path == Path::new("-") {
                return Err(exit::usage(
                    "a sweep saves after every step, so it needs a file and not `-`",
                ));
            }
            if inputs.iter().any(|input| is_same_file(input, path)) {
                return Err(exit::usage(format!(
                    "{} is an input, and an output would overwrite it",
                    path.display()
                )));
            }
            try_writing(path).map_err(|error| {
                exit::usage(format!("cannot write {}: {error}", path.display()))
            })?;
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
    pub fn save(&self, record: &Record) -> Result<()> {
        saving::replace(&self.json, &record.to_json()?)
    }

    pub fn finish(&self, record: &Record) -> Result<()> {
        let results = saved::of_sweep(record);
        let summary = section::curve_summary(&results.cases[0]);
        let doubts = section::doubts(&results.cases[0]);
        let saved = saving::keep(&self.json, &record.to_json()?);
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

fn is_same_file(a: &Path, b: &Path) -> bool {
    let [a, b] = [a, b].map(|path| path.metadata().ok().map(|file| (file.dev(), file.ino())));
    a.is_some() && a == b
}

fn unused_name() -> PathBuf {
    let (mut path, mut number) = (PathBuf::from("sweep.html"), 1);
    while path.exists() || path.with_extension("json").exists() {
        number += 1;
        path = format!("sweep-{number}.html").into();
    }
    path
}

fn try_writing(path: &Path) -> io::Result<()> {
    let existed = path.symlink_metadata().is_ok();
    fs::File::options().append(true).create(true).open(path)?;
    if existed {
        Ok(())
    } else {
        fs::remove_file(path)
    }
}
