//! `micro`: von Leitner's kernel benchmarks, which set the cost of the Nth operation against N.
//!
//! `room` says how far N may go, `bench` measures, `tally` gathers the repeats into a `record`,
//! and `trend` gives each series its verdict.

mod bench;
mod room;
mod scratch;
mod subject;
mod tally;
pub mod trend;

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::interrupt::Interrupt;
use crate::report::{self, kernel};
use crate::results::micro::{FORMAT, MicroResult, VERSION};
use crate::results::{Machine, save};
use crate::{exit, terminal, units};
use bench::http::Site;
use bench::{Benchmark, Form, Setting};
use room::Room;
use tally::Tally;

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
    /// The N to climb to, for the benchmarks that are named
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
    json: Option<PathBuf>,
    /// Write the plots as an HTML report
    #[arg(long = "output", short = 'o', value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print no progress and no table
    #[arg(short, long)]
    quiet: bool,
    #[arg(long, hide = true)]
    keep_scratch: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let directory = (args.dir.clone())
        .or_else(|| env::var_os("TMPDIR").map(PathBuf::from))
        .unwrap_or_else(|| "/var/tmp".into());
    let directory = std::path::absolute(directory).map_err(exit::usage)?;
    if args.keep_scratch {
        scratch::keep(&directory).with_context(|| format!("in {}", directory.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    args.check().map_err(exit::usage)?;
    // If this fails, the descriptors that there are set the reach.
    let _ = highwater_io::process::raise_descriptor_limit();
    let site = args.url.as_ref().map(|url| Site::new(url, args.insecure));
    let setting = Setting {
        form: args.form(),
        up_to: args.up_to,
        site: site.transpose()?,
        room: Room::survey(&directory),
        directory: &directory,
    };
    let interrupt = Interrupt::on_signals()?;
    let record = measure(&args, &setting, &interrupt);
    args.deliver(&record)?;
    ensure!(!interrupt.is_set(), "interrupted");
    ensure!(!record.series.is_empty(), "nothing could be measured");
    Ok(ExitCode::SUCCESS)
}

fn measure(args: &Args, setting: &Setting, interrupt: &Interrupt) -> MicroResult {
    let mut tally = Tally::new(interrupt.clone());
    let repeats = setting.form.repeats();
    for repeat in (1..=repeats).take_while(|_| !interrupt.is_set()) {
        args.say(&format!("[{repeat}/{repeats}]"));
        for benchmark in args.chosen().take_while(|_| !interrupt.is_set()) {
            args.say(&format!(" {benchmark:?}").to_lowercase());
            benchmark.run(setting, &mut tally);
        }
        args.say("\n");
    }
    let (series, mut notices) = tally.finish();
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
    fn form(&self) -> Form {
        match (self.smoke, self.quick) {
            (true, _) => Form::Smoke,
            (_, true) => Form::Quick,
            _ => Form::Full,
        }
    }

    fn chosen(&self) -> impl Iterator<Item = Benchmark> {
        let all = Benchmark::value_variants().iter().copied();
        all.filter(|benchmark| match benchmark {
            Benchmark::Http => self.url.is_some(),
            _ => self.benchmarks.is_empty() || self.benchmarks.contains(benchmark),
        })
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.json.is_none() || self.json != self.report,
            "--json and --output name the same file"
        );
        for path in self.json.iter().chain(&self.report) {
            save::check(path, &[])?;
        }
        if let Some(directory) = &self.dir {
            tempfile::tempfile_in(directory)
                .with_context(|| format!("cannot write in {}", directory.display()))?;
        }
        Ok(())
    }

    /// A terminal that has gone is no reason to lose a run.
    fn say(&self, text: &str) {
        if !self.quiet {
            let _ = write!(stderr(), "{text}");
        }
    }

    fn deliver(&self, record: &MicroResult) -> Result<()> {
        let json = serde_json::to_string_pretty(record)? + "\n";
        let saved = self
            .json
            .as_ref()
            .map(|path| save::write_result(path, &json));
        let drawn = self.report.as_ref().map(|path| {
            let page = report::kernel_html(&[(String::new(), record.clone())]);
            save::write(path, &page)
        });
        let text = kernel::summary(record);
        let mut paths = self.json.iter().chain(&self.report);
        if self.quiet || paths.any(|path| save::is_stdout(path)) {
            self.say(&text);
        } else {
            terminal::print(&text)?;
        }
        saved.into_iter().chain(drawn).collect()
    }
}
