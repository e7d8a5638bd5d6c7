//! `httperf`: runs existing httperf scripts, with the same flags, requests and report.
//!
//! Its model differs from that of `load`: a count of connections and not a duration, and a timeout
//! that starts again whenever there is progress. So it has its own turn over the same client.

mod connection;
mod echo;
mod flags;
pub mod logs;
mod plan;
mod requests;
mod session;
mod stats;
mod turn;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::exit;
use flags::Given;
use plan::Plan;

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let words: Result<Vec<_>, _> = words.into_iter().map(OsString::into_string).collect();
    let words = words.map_err(|word| exit::usage(format!("{} is not UTF-8", word.display())))?;
    let given = Given(flags::split(&words).map_err(exit::usage)?);
    let mut out = io::stdout();
    if given.has("help") {
        write!(out, "{}", include_str!("help.txt"))?;
    } else if given.has("version") {
        writeln!(
            out,
            "httperf: highwater-lab {}, compatible with httperf-0.9.0",
            env!("CARGO_PKG_VERSION")
        )?;
    } else {
        let plan = Plan::new(&given).map_err(exit::usage)?;
        for (flag, by) in given.overridden() {
            eprintln!("httperf: warning: --{by} overrides --{flag}");
        }
        let (echo, histogram) = (echo::line(&given, &plan), plan.verbosity > 1);
        let generator = turn::Generator::new(plan)?;
        writeln!(out, "{echo}")?;
        write!(out, "{}", generator.run()?.report(histogram))?;
    }
    Ok(ExitCode::SUCCESS)
}
