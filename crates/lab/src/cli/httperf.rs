//! `httperf`: makes a run from httperf's flags, and prints httperf's report.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::exit;
use crate::httperf::{Flags, Generator, Plan, echo, flags};

pub const HELP: &str = include_str!("../httperf/help.txt");

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let words: Result<Vec<_>, _> = words.into_iter().map(OsString::into_string).collect();
    let words = words.map_err(|word| exit::usage(format!("{} is not UTF-8", word.display())))?;
    let flags = Flags(flags::split(&words).map_err(exit::usage)?);
    let mut out = io::stdout();
    if flags.has("help") {
        write!(out, "{HELP}")?;
    } else if flags.has("version") {
        writeln!(
            out,
            "httperf: highwater-lab {}, compatible with httperf-0.9.0",
            env!("CARGO_PKG_VERSION")
        )?;
    } else {
        let plan = Plan::new(&flags).map_err(exit::usage)?;
        for (flag, by) in flags.overridden() {
            eprintln!("httperf: warning: --{by} overrides --{flag}");
        }
        let (echo, histogram) = (echo::line(&flags, &plan), plan.verbosity > 1);
        let generator = Generator::new(plan)?;
        writeln!(out, "{echo}")?;
        write!(out, "{}", generator.run()?.report(histogram))?;
    }
    Ok(ExitCode::SUCCESS)
}
