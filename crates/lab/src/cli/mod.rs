//! The command line: one file for each subcommand, which joins its run to its report.

mod compare;
mod conclusion;
mod httperf;
mod link;
mod load;
mod merge;
mod micro;
mod report;
mod study;
mod sweep;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::mock::{backend, floor};
use crate::{exit, fileset};

/// An open-loop load laboratory for any HTTP server
#[derive(Parser)]
#[command(name = "highwater-lab", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Offer one load to a server and report what came back
    Load(Box<crate::load::Args>),
    /// Find a server's saturation point, then measure past it
    Sweep(Box<sweep::Args>),
    /// Start servers, run a matrix of loads, and write one report
    Study(Box<study::Args>),
    /// Measure how the kernel's costs grow with processes, sockets, pages and files
    Micro(crate::micro::Args),
    /// Write the files that a workload asks for
    Files(fileset::Args),
    /// Draw the HTML report of saved results
    Report(report::Args),
    /// Give the ratios between two saved results, and say which exceed the noise
    Compare(compare::Args),
    /// Add up the shards of one load, and judge the whole
    Merge(merge::Args),
    /// Run a load with httperf's flags and report
    #[command(disable_help_flag = true, long_about = httperf::HELP)]
    Httperf {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// Run a command behind an emulated wide-area network
    Link(Box<link::Args>),
    /// Run a stand-in application with N workers and a service time
    Backend(Box<backend::Args>),
    /// Answer every read with the same bytes: the least that a server can spend
    Floor(floor::Args),
    #[command(hide = true)]
    Manuals(highwater_manual::Args),
}

pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        // Standard error may be a file on the full disk of which it complains.
        let _ = writeln!(io::stderr(), "highwater-lab: {error:#}");
        exit::status_of(&error)
    })
}

fn run() -> anyhow::Result<ExitCode> {
    let mut args = std::env::args_os();
    let program = args.next().unwrap_or_default();
    if Path::new(&program).ends_with("httperf") {
        return httperf::run(args.collect());
    }
    match Cli::parse().command {
        Command::Load(args) => load::run(*args),
        Command::Sweep(args) => sweep::run(*args),
        Command::Study(args) => study::run(*args),
        Command::Micro(args) => micro::run(args),
        Command::Files(args) => fileset::run(args),
        Command::Report(args) => report::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Httperf { flags } => httperf::run(flags),
        Command::Link(args) => link::run(*args),
        Command::Backend(args) => backend::run(*args),
        Command::Floor(args) => floor::run(args),
        Command::Manuals(args) => args.write(Cli::command()).map(|()| ExitCode::SUCCESS),
    }
}
