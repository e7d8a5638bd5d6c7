//! `compare`: the ratios between two saved results.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::report::{compare, saved};
use crate::{exit, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline: a saved load, sweep, study or `micro`, or a directory of repeats
    a: PathBuf,
    /// The result to set against it
    b: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (a, b) = (args.a.display(), args.b.display());
    let text = match saved::read_micro(&[args.a.clone(), args.b.clone()]) {
        Some(records) => {
            compare::micro::text(&records[0].1, &records[1].1).ok_or("no benchmark in common")
        }
        None => compare::text(&saved::read(&args.a)?, &saved::read(&args.b)?)
            .ok_or("no case, contender and rate in common (`report` can still draw them together)"),
    };
    let text = text.map_err(|lack| exit::usage(format!("{a} and {b} have {lack}")))?;
    terminal::print(&format!("A: {a}\nB: {b}\n{text}"))?;
    Ok(ExitCode::SUCCESS)
}
