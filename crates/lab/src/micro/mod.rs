//! `micro`: von Leitner's kernel benchmarks, which set the cost of the Nth operation against N.
//!
//! `budget` bounds N, `bench` measures, `recorder` combines the repeats into series, and `trend`
//! says how each series grows.

mod bench;
mod budget;
mod recorder;
pub mod scratch;
mod subject;
pub mod trend;

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::interrupt::Interrupt;
use crate::results::Machine;
use crate::results::micro::{FORMAT, MicroResult, VERSION};
use crate::{exit, units};
use bench::http::Site;
use bench::{Benchmark, RunLength, Setting};
use budget::Budget;
use recorder::Recorder;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all of them, and http only with --url]
    #[arg(value_name = "BENCHMARK")]
    benchmarks: Vec<Benchmark>,
    /// Smaller N and fewer repeats: under a minute in all
    #[arg(long)]
    quick: bool,
    /// Tiny N and no repeats, to see that everything runs
    #[arg(long, conflicts_with = "quick")]
    smoke: bool,
    /// The largest N, for the benchmarks that are named
    #[arg(long, value_name = "N", requires = "benchmarks", value_parser = units::parse_nonzero_count)]
    up_to: Option<u32>,
    /// What `http` asks for. Its server gets thousands of connections
    #[arg(long, required_if_eq("benchmarks", "http"))]
    url: Option<String>,
    /// Accept any certificate
    #[arg(short = 'k', long, requires = "url")]
    insecure: bool,
    /// Where `directory` and `read` make their files [default: $TMPDIR, or /var/tmp]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Write the result as JSON ('-' for standard output)
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write the plots as an HTML report
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Print no progress and no table
    #[arg(short, long)]
    pub quiet: bool,
    #[arg(long, hide = true)]
    pub keep_scratch: bool,
}

/// Runs the chosen benchmarks until they are done or Ctrl-C is pressed.
pub fn run(args: &Args) -> Result<(MicroResult, Interrupt)> {
    if let Some(directory) = &args.dir {
        let writable = tempfile::tempfile_in(directory);
        let cannot = || format!("cannot write in {}", directory.display());
        writable.with_context(cannot).map_err(exit::usage)?;
    }
    let directory = args.directory()?;
    // If this fails, the current descriptor limit bounds N.
    let _ = highwater_io::process::raise_descriptor_limit();
    let site = args.url.as_ref().map(|url| Site::new(url, args.insecure));
    let setting = Setting {
        length: args.length(),
        up_to: args.up_to,
        site: site.transpose()?,
        budget: Budget::survey(&directory),
        directory: &directory,
    };
    let interrupt = Interrupt::on_signals()?;
    Ok((measure(args, &setting, &interrupt), interrupt))
}

fn measure(args: &Args, setting: &Setting, interrupt: &Interrupt) -> MicroResult {
    let mut recorder = Recorder::new(interrupt.clone());
    let repeats = setting.length.repeats();
    for repeat in (1..=repeats).take_while(|_| !interrupt.is_set()) {
        args.say(&format!("[{repeat}/{repeats}]"));
        for benchmark in args.chosen().take_while(|_| !interrupt.is_set()) {
            args.say(&format!(" {benchmark:?}").to_lowercase());
            benchmark.run(setting, &mut recorder);
        }
        args.say("\n");
    }
    let (series, mut notices) = recorder.finish();
    if interrupt.is_set() {
        notices.push("The run was interrupted, so this is only a part of it.".into());
    }
    let words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    MicroResult {
        format: FORMAT.into(),
        version: VERSION,
        lab_version: env!("CARGO_PKG_VERSION").into(),
        command: words.collect(),
        machine: Machine::detect(),
        series,
        notices,
    }
}

impl Args {
    fn length(&self) -> RunLength {
        match (self.smoke, self.quick) {
            (true, _) => RunLength::Smoke,
            (_, true) => RunLength::Quick,
            _ => RunLength::Full,
        }
    }

    fn chosen(&self) -> impl Iterator<Item = Benchmark> {
        let all = Benchmark::value_variants().iter().copied();
        all.filter(|benchmark| match benchmark {
            Benchmark::Http => self.url.is_some(),
            _ => self.benchmarks.is_empty() || self.benchmarks.contains(benchmark),
        })
    }

    pub fn directory(&self) -> Result<PathBuf> {
        let directory = (self.dir.clone()).or_else(|| env::var_os("TMPDIR").map(PathBuf::from));
        std::path::absolute(directory.unwrap_or("/var/tmp".into())).map_err(exit::usage)
    }

    /// Writes progress, and ignores errors so that a closed terminal does not lose the run.
    pub fn say(&self, text: &str) {
        if !self.quiet {
            let _ = write!(stderr(), "{text}");
        }
    }
}
