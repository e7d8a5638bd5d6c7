//! `compare`: the ratios between two saved results, and an exit status for a CI job.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::exit;
use crate::report::compare::Comparison;
use crate::report::saved;
use crate::results::save;
use crate::terminal::{self, printable};
use crate::units::{format_percent, parse_percent};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline: a saved load, sweep, study or `micro`, or a directory of repeats
    a: PathBuf,
    /// The result to set against it
    b: PathBuf,
    /// Compare only these: peak, kept, goodput, errors, mean, p50, p99, p99.9, cpu, memory
    #[arg(long, value_name = "FIGURE,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Exit with status 1 if B is surely worse by more than this, such as 5%, and with 2 if
    /// that cannot be judged
    #[arg(long, value_name = "SHARE", value_parser = parse_percent)]
    max_regression: Option<f64>,
    /// Also write the comparison as an HTML report
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.output
        .as_deref()
        .map(super::report::check_name)
        .transpose()?;
    let comparison = args.comparison().map_err(exit::usage)?;
    let (a, b) = (args.a.display(), args.b.display());
    terminal::print(&format!("A: {a}\nB: {b}\n{comparison}"))?;
    if let Some(path) = &args.output {
        save::replace(
            path,
            &comparison.page(format!("{b} (B) against {a} (A)")).html(),
        )?;
    }
    if let Some(allowed) = args.max_regression {
        check_regressions(&comparison, allowed)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A CI job passes only on evidence, so a figure that looks worse and cannot be judged is an error.
fn check_regressions(comparison: &Comparison, allowed: f64) -> Result<()> {
    let [sure, possible] = [
        comparison.regressions(allowed),
        comparison.possible_regressions(allowed),
    ]
    .map(|names| printable(&names.join("; ")));
    let allowed = format_percent(allowed);
    ensure!(
        sure.is_empty(),
        "B is more than {allowed} worse than A in {sure}"
    );
    if !comparison.has_a_verdict() {
        return Err(exit::usage("--max-regression: no figure could be judged"));
    }
    match possible.is_empty() {
        true => Ok(()),
        false => Err(exit::usage(format!(
            "--max-regression: these look more than {allowed} worse, and could not be judged: {possible}"
        ))),
    }
}

impl Args {
    fn comparison(&self) -> Result<Comparison> {
        let mut comparison = match saved::read_micro(&[self.a.clone(), self.b.clone()]) {
            Some(both) => Comparison::of_micro(&both[0].1, &both[1].1),
            None => Comparison::of(&saved::read(&self.a)?, &saved::read(&self.b)?),
        };
        let keys = comparison.keys();
        let notes = comparison
            .notes()
            .iter()
            .map(|note| format!("\n  {}", printable(note)));
        ensure!(
            !keys.is_empty(),
            "{} and {} have no figure in common (`report` can still draw them together){}",
            self.a.display(),
            self.b.display(),
            String::from_iter(notes)
        );
        for wanted in &self.only {
            ensure!(
                keys.iter().any(|key| key.eq_ignore_ascii_case(wanted)),
                "--only: the results have no {wanted} in common (they have: {})",
                printable(&keys.join(", "))
            );
        }
        if !self.only.is_empty() {
            comparison.retain(&self.only);
        }
        Ok(comparison)
    }
}
