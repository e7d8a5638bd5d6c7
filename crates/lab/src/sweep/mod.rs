//! `sweep`: goodput and latency against offered load, past saturation.

mod outputs;
mod search;
mod settle;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::analysis::curve;
use crate::interrupt::Interrupt;
use crate::probe::{self, Probes};
use crate::report::metric::Metric;
use crate::report::results;
use crate::results::sweep::{Run, SweepResult};
use crate::terminal::say;
use crate::units::{Unit, format_percent, parse_duration, parse_nonzero_count, parse_rate};
use crate::workload::Url;
use crate::{exit, load};
use outputs::Outputs;
use settle::Baseline;

// A queue takes about one timeout to fill, and only then does an overloaded server show its
// steady state. So the warm-up is as long as the default timeout.
#[derive(clap::Args)]
#[command(mut_arg("duration", |arg| arg.default_value("5s").help("How long to measure each step")))]
#[command(mut_arg("warmup", |arg| arg.default_value("2s").help("Unmeasured load before each step; keep it as long as --timeout")))]
#[command(mut_arg("interval", |arg| arg.help("The width of the saved intervals [default: a tenth of --duration]")))]
#[command(mut_arg("shard", |arg| arg.hide(true)), mut_arg("start_at", |arg| arg.hide(true)))]
pub struct Args {
    /// Offer these rates in this order, instead of searching for the saturation point
    #[arg(long, value_name = "R,R,...", value_delimiter = ',', value_parser = parse_rate)]
    rates: Vec<f64>,
    /// Never offer more requests a second than this
    #[arg(long, value_name = "R", value_parser = parse_rate, conflicts_with = "rates")]
    max_rate: Option<f64>,
    /// Measure every rate this many times, to show the noise
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_nonzero_count)]
    repeats: u32,
    /// The pause between steps. After overload, the sweep also waits for prompt replies
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    settle: Duration,
    /// What the report calls this server [default: the URL's host and port]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    outputs: outputs::Flags,
    #[command(flatten)]
    load: load::Options,
    #[command(flatten)]
    instruments: probe::Flags,
}

struct Sweep<'a> {
    args: &'a Args,
    interrupt: Interrupt,
    instruments: Probes,
    baseline: Baseline,
    outputs: Outputs,
    record: SweepResult,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.load.shard().count > 1 || args.load.start_at.is_some() {
        return Err(exit::usage(
            "--shard and --start-at are for `load`: a sweep's steps depend on its own results",
        ));
    }
    // `compare` takes a step's noise from its intervals, and needs several.
    args.load
        .interval
        .get_or_insert((args.load.duration / 10).max(Duration::from_millis(1)));
    let outputs = args.outputs.resolve(&args.load.inputs())?;
    let instruments = args.load.set_up(&args.instruments)?;
    let interrupt = Interrupt::on_signals()?;
    let baseline = Baseline::measure(&args.load, &interrupt)?;
    let url: Url = args.load.urls[0].parse()?;
    let name = args.name.clone().unwrap_or_else(|| url.origin.authority());
    let mut sweep = Sweep {
        args: &args,
        interrupt,
        instruments,
        baseline,
        outputs,
        record: SweepResult::new(name),
    };
    let cpu = (sweep.instruments.has_probe()).then_some("  CPU/reply");
    say!(
        " offered/s  goodput/s   errors       p50       p99{}",
        cpu.unwrap_or_default()
    );
    let outcome = sweep.run();
    sweep.record.complete = outcome.is_ok();
    if !sweep.record.runs.is_empty() {
        sweep.outputs.finish(&sweep.record)?;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

impl Sweep<'_> {
    fn run(&mut self) -> Result<()> {
        let Args {
            rates,
            max_rate,
            repeats,
            ..
        } = self.args;
        if rates.is_empty() {
            while let Some(rate) = search::next_rate(
                &curve::steps(&self.record),
                max_rate.unwrap_or(f64::INFINITY),
            ) {
                self.step(rate)?;
            }
        }
        rates.iter().try_for_each(|&rate| self.step(rate))?;
        // Whole rounds, so that the machine's drift shows as spread and not as a trend.
        let round: Vec<f64> = self.record.runs.iter().map(|run| run.rate).collect();
        (1..*repeats)
            .flat_map(|_| &round)
            .try_for_each(|&rate| self.step(rate))
    }

    fn step(&mut self, rate: f64) -> Result<()> {
        if let Some(last) = self.record.runs.last() {
            settle::pause(self.args.settle, &self.interrupt);
            let notice = self
                .baseline
                .await_recovery(last, &self.args.load, &self.interrupt)?;
            self.record
                .notices
                .extend(notice.inspect(|notice| say!("{notice}")));
        }
        ensure!(!self.interrupt.is_set(), "interrupted");
        let measure = || load::measure(&self.args.load, Some(rate), &self.interrupt);
        let load = self.instruments.observe(measure)?;
        ensure!(!load.interrupted, "interrupted");
        let run = Run { rate, load };
        say!("{}", progress_line(&run));
        self.record.runs.push(run);
        self.outputs.save(&self.record)
    }
}

fn progress_line(Run { rate, load }: &Run) -> String {
    let run = results::Run::of_step(load.clone());
    let [p50, p99, cpu] = [Metric::P50, Metric::P99, Metric::CPU]
        .map(|metric| metric.unit.show((metric.of)(&run).unwrap_or(f64::NAN)));
    let [rate, goodput] = [*rate, run.goodput].map(|rate| Unit::Plain.show(rate));
    let errors = format_percent(load.error_share());
    let cpu = (load.server.as_ref()).map_or(String::new(), |_| format!(" {cpu:>10}"));
    let mark = if load.generator_limited() {
        "  (generator at its limit)"
    } else {
        ""
    };
    format!("{rate:>10} {goodput:>10} {errors:>8} {p50:>9} {p99:>9}{cpu}{mark}")
}
