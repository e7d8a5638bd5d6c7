//! Offers one rate after another, up to a server's saturation and past it.

mod search;
mod settle;
mod threshold;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::analysis::curve;
use crate::interrupt::Interrupt;
use crate::load::{self, Requirement};
use crate::probe::Probes;
use crate::results::sweep::{Run, SweepResult};
use crate::terminal::say;
use crate::units::{format_rate, parse_duration, parse_nonzero_count, parse_rate};
use settle::Baseline;
pub use threshold::Threshold;

/// Which rates to offer.
#[derive(clap::Args)]
#[group(id = "sweep")]
pub struct Options {
    /// Offer these rates in this order, instead of searching for the saturation point
    #[arg(long, value_name = "R,R,...", value_delimiter = ',', value_parser = parse_rate)]
    rates: Vec<f64>,
    /// Never offer more requests a second than this
    #[arg(long, value_name = "R", value_parser = parse_rate, conflicts_with = "rates")]
    max_rate: Option<f64>,
    /// Find the highest rate at which this holds, such as 'p99<100ms'. Exit with status 1 if none does
    #[arg(long, value_name = "CONDITION")]
    pub require: Vec<Requirement>,
    /// Measure every rate this many times, to show the noise
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_nonzero_count)]
    repeats: u32,
    /// The pause between steps. After overload, the sweep also waits for prompt replies
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    settle: Duration,
}

pub struct Sweep<'a> {
    options: &'a Options,
    load: &'a load::Options,
    probes: Probes,
    interrupt: Interrupt,
    baseline: Baseline,
}

impl<'a> Sweep<'a> {
    /// Fails if the server gives no good reply even without load.
    pub fn new(options: &'a Options, load: &'a load::Options, probes: Probes) -> Result<Self> {
        let interrupt = Interrupt::on_signals()?;
        let baseline = Baseline::measure(load, &interrupt)?;
        Ok(Self {
            options,
            load,
            probes,
            interrupt,
            baseline,
        })
    }

    /// Adds each step to `result`, and then calls `after_step`. The steps stay there after an error.
    pub fn run(
        &self,
        result: &mut SweepResult,
        after_step: impl Fn(&SweepResult) -> Result<()>,
    ) -> Result<()> {
        while let Some(rate) = self.next_rate(result) {
            self.step(rate, result)?;
            after_step(result)?;
        }
        // Repeats go in whole rounds, so that the machine's drift shows as noise and not as a trend.
        let round: Vec<f64> = result.runs.iter().map(|run| run.rate).collect();
        for &rate in (1..self.options.repeats).flat_map(|_| &round) {
            self.step(rate, result)?;
            after_step(result)?;
        }
        // A rate that met the requirements once may have failed them since.
        let narrows_again = self.options.repeats > 1
            && self.options.rates.is_empty()
            && !self.options.require.is_empty();
        while let Some(rate) = self.next_rate(result).filter(|_| narrows_again) {
            for _ in 0..self.options.repeats {
                self.step(rate, result)?;
                after_step(result)?;
            }
        }
        Ok(())
    }

    /// `None` without `--require`.
    pub fn threshold(&self, result: &SweepResult) -> Option<Threshold> {
        let runs = result.runs.iter().map(|run| (run.rate, &run.load));
        Threshold::find(&self.options.require, runs)
    }

    fn next_rate(&self, result: &SweepResult) -> Option<f64> {
        let Options {
            rates, max_rate, ..
        } = self.options;
        if !rates.is_empty() {
            return rates.get(result.runs.len()).copied();
        }
        let threshold = self.threshold(result);
        let bracket = threshold.map(|it| (it.met, it.failed.map(|(rate, _)| rate)));
        // The curve is that of each rate's first run.
        let mut steps = curve::steps(result);
        let mut seen = HashSet::new();
        steps.retain(|step| seen.insert(step.offered.to_bits()));
        search::next_rate(&steps, bracket, max_rate.unwrap_or(f64::INFINITY))
    }

    fn step(&self, rate: f64, result: &mut SweepResult) -> Result<()> {
        if let Some(last) = result.runs.last() {
            settle::pause(self.options.settle, &self.interrupt);
            let notice = (self.baseline).await_recovery(last, self.load, &self.interrupt)?;
            (result.notices).extend(notice.inspect(|notice| say!("{notice}")));
        }
        ensure!(!self.interrupt.is_set(), "interrupted");
        let load =
            (self.probes).observe(|| load::measure(self.load, Some(rate), &self.interrupt))?;
        ensure!(!load.interrupted, "interrupted");
        let falls_short = load.outcomes.failed() == 0 && load.offered_rate() < 0.8 * rate;
        if result.runs.is_empty() && !load.groups.is_empty() && falls_short {
            let notice = format!(
                "The step at {}/s offered only {}/s. Give a --warmup as long as a visit.",
                format_rate(rate),
                format_rate(load.offered_rate())
            );
            say!("{notice}");
            result.notices.push(notice);
        }
        result.runs.push(Run { rate, load });
        Ok(())
    }
}
