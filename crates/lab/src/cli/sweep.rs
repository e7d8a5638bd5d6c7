//! `sweep`: runs a sweep, and writes its progress, summary, result and report.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use crate::report::{self, saved, section, text};
use crate::results::save;
use crate::results::sweep::SweepResult;
use crate::sweep::{self, Sweep};
use crate::terminal::{self, printable, say};
use crate::workload::Url;
use crate::{exit, load, probe};

// A queue takes about one timeout to fill, and only then does an overloaded server show its
// steady state. So the warm-up is as long as the default timeout.
#[derive(clap::Args)]
#[command(mut_arg("duration", |arg| arg.default_value("5s").help("How long to measure each step")))]
#[command(mut_arg("warmup", |arg| arg.default_value("2s").help("Unmeasured load before each step; keep it as long as --timeout")))]
#[command(mut_arg("interval", |arg| arg.help("The width of the saved intervals [default: a tenth of --duration]")))]
#[command(mut_arg("shard", |arg| arg.hide(true)), mut_arg("start_at", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    sweep: sweep::Options,
    /// What the report calls this server [default: the URL's host and port]
    #[arg(long)]
    name: Option<String>,
    /// Where to write the report [default: sweep.html, then sweep-2.html, ...]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where to save the result, for `report` and `compare` [default: beside the report]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    load: load::Options,
    #[command(flatten)]
    probes: probe::Flags,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.load.shard().count > 1 || args.load.start_at.is_some() {
        return Err(exit::usage(
            "--shard and --start-at are for `load`: a sweep's steps depend on its own results",
        ));
    }
    let tenth = (args.load.duration / 10).max(Duration::from_millis(1));
    args.load.interval.get_or_insert(tenth);
    load::check_requirements(&args.load, &args.sweep.require).map_err(exit::usage)?;
    let (html, json) = args.outputs()?;
    let probes = args.load.set_up(&args.probes)?;
    let heading = text::sweep::heading(probes.has_probe());
    let sweep = Sweep::new(&args.sweep, &args.load, probes)?;
    let url: Url = args.load.urls[0].parse()?;
    let mut result = SweepResult::new(args.name.clone().unwrap_or(url.origin.authority()));
    result.requirements = args
        .sweep
        .require
        .iter()
        .map(|it| it.text.clone())
        .collect();
    say!("{heading}");
    let outcome = sweep.run(&mut result, |so_far| {
        say!("{}", text::sweep::line(&so_far.runs[so_far.runs.len() - 1]));
        save::replace(&json, &so_far.to_json()?)
    });
    result.complete = outcome.is_ok();
    if !result.runs.is_empty() {
        publish(&result, &html, &json)?;
    }
    let is_unmet = sweep.threshold(&result).is_some_and(|it| it.met.is_none());
    outcome.map(|()| ExitCode::from(u8::from(is_unmet)))
}

/// Prints the summary even if the files cannot be written.
fn publish(result: &SweepResult, html: &Path, json: &Path) -> Result<()> {
    let dataset = saved::of_sweep(result);
    let summary = section::curve_summary(&dataset.cases[0]);
    let warnings = section::warnings(&dataset.cases[0]);
    let saved = save::keep(json, &result.to_json()?);
    let page = report::page(dataset);
    let drawn = save::replace(html, &page.html());
    say!();
    let printed = terminal::print(&format!("{summary}\n{}\n", printable(&page.conclusion)));
    for warning in warnings {
        say!("\nWarning: {warning}");
    }
    saved.and(drawn)?;
    printed?;
    say!("\nWrote {} and {}", html.display(), json.display());
    Ok(())
}

impl Args {
    /// The paths of the report and the result. Both are tried now, so that no sweep is lost to a
    /// bad one.
    fn outputs(&self) -> Result<(PathBuf, PathBuf)> {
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
            save::check(path, &self.load.inputs()).map_err(exit::usage)?;
        }
        match (&self.output, &self.json) {
            (Some(_), None) => check_unnamed(&json, &report, "--json")?,
            (None, Some(_)) => check_unnamed(&report, &json, "--output")?,
            _ => {}
        }
        Ok((report, json))
    }
}

/// The file whose name was derived from the other's may be replaced only if both exist, as they do
/// after an earlier sweep.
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
