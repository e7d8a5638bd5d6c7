//! Builds the arguments of a run's `highwater-lab load`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, FromArgMatches};

use super::{LoadSpec, RunSpec};
use crate::study::spec::template::{self, Values};
use crate::study::testbed::job::{Client, HEAD_START};
use crate::workload::{Kind, Named};
use crate::{load, probe};

impl RunSpec<'_> {
    pub(super) fn load(&self, values: &Values) -> Result<Client> {
        /// Enough that a slowed server always finds work when it is continued.
        const SATURATING_CONNECTIONS: u32 = 256;
        let workload = self.workload;
        let mut arguments = vec![values["url"].clone()];
        arguments.extend(template::fill_command(&workload.table.load, values)?);
        refuse_reserved_flags(&arguments[1..], &[]).context("load")?;
        let (warmup, timeout) = match self.load {
            // No queue has to build up, and a slow server's replies must count however late.
            LoadSpec::Saturation => (
                self.settings().warmup.min(Duration::from_millis(500)),
                self.settings().timeout.max(Duration::from_secs(10)),
            ),
            _ => (self.warmup(), self.settings().timeout),
        };
        arguments.extend(self.run_flags(warmup, timeout));
        match self.load {
            LoadSpec::PerSecond(rate) => arguments.push(format!("--rate={rate}")),
            LoadSpec::Saturation => remove_schedule(&mut arguments),
            LoadSpec::ClosedLoop => {}
        }
        let options = parse_load_flags(&arguments)?;
        let open_at_once = match (options.connections, self.load) {
            (Some(pool), _) => pool,
            (None, LoadSpec::PerSecond(rate)) => {
                let sessions = rate / f64::from(options.requests_per_conn.unwrap_or(1));
                // SURGE's users also keep their connections while they think.
                let thinks = matches!(options.request.workload, Some(Named::Model(Kind::Surge)));
                let thinking = if thinks { 2.0 * rate } else { 0.0 };
                (sessions * self.settings().timeout.as_secs_f64() + thinking) as u32
            }
            (None, LoadSpec::Saturation) => {
                let given = workload.table.capacity_connections;
                let count = given.map_or(SATURATING_CONNECTIONS, u32::from);
                arguments.push(format!("--connections={count}"));
                count
            }
            (None, LoadSpec::ClosedLoop) => 0,
        };
        let held = [open_at_once, options.idle, options.slow_readers];
        Ok(Client::Load {
            arguments,
            descriptors: held.into_iter().map(u64::from).sum(),
            alongside: self.alongside(values)?,
        })
    }

    /// The second load has the same window as the first, and no part in measuring the capacity.
    fn alongside(&self, values: &Values) -> Result<Option<Vec<String>>> {
        let (workload, is_wanted) = (self.workload, !matches!(self.load, LoadSpec::Saturation));
        let Some(flags) = workload.table.alongside.as_ref().filter(|_| is_wanted) else {
            return Ok(None);
        };
        let mut arguments = vec![values["url"].clone()];
        arguments.extend(template::fill_command(flags, values)?);
        refuse_reserved_flags(&arguments[1..], &["--rate", "-R"]).context("alongside")?;
        arguments.extend(self.run_flags(HEAD_START + self.warmup(), self.settings().timeout));
        parse_load_flags(&arguments).context("alongside")?;
        Ok(Some(arguments))
    }

    fn run_flags(&self, warmup: Duration, timeout: Duration) -> [String; 6] {
        [
            format!("--duration={}", self.settings().duration.as_secs_f64()),
            format!("--warmup={}", warmup.as_secs_f64()),
            format!("--timeout={}", timeout.as_secs_f64()),
            format!("--seed={}", self.seed()),
            "--json=-".into(),
            "--quiet".into(),
        ]
    }
}

/// Refuses the flags that the study sets itself, or whose effect it would discard.
fn refuse_reserved_flags(words: &[String], allowed: &[&str]) -> Result<()> {
    for word in words {
        let flag = match word.starts_with("--") {
            true => word.split('=').next(),
            false => word.get(..2),
        };
        let flag = flag.unwrap_or_default();
        let advice = match flag {
            _ if allowed.contains(&flag) => continue,
            "--rate" | "-R" => "use the key `rate`",
            "--duration" | "-d" => "use the key `duration`",
            "--warmup" => "use the key `warmup`",
            "--timeout" | "-T" => "use the key `timeout`",
            "--seed" => "each repeat has its own seed, so use the key `repeats`",
            "--shard" => "the study splits a load by itself",
            "--start-at" => "each run starts when its server is ready",
            "--emit" | "--shards" | "--image" => "its runs are all made on this machine",
            "--json" | "--csv" | "--hgrm" | "--quiet" | "-q" => {
                "every run is saved in results.json, under --output"
            }
            "--require" => "use `highwater-lab load --require`, or test the study's results.json",
            _ => continue,
        };
        bail!("a study does not take {flag}: {advice}");
    }
    Ok(())
}

/// A closed loop has no schedule, so it cannot take the flags that shape one.
fn remove_schedule(arguments: &mut Vec<String>) {
    const FLAGS: [&str; 4] = ["--arrivals", "--ramp-to", "--spike", "--burst"];
    let mut is_value = false;
    arguments.retain(|word| {
        let is_flag = FLAGS.contains(&word.split('=').next().unwrap_or_default());
        !std::mem::replace(&mut is_value, is_flag && !word.contains('=')) && !is_flag
    });
}

/// clap's error message, without the usage that follows it.
pub fn reason_of(error: &clap::Error) -> String {
    let error = error.to_string();
    let reason = error.split("\n\n").next().unwrap_or_default();
    reason.trim_start_matches("error: ").to_owned()
}

pub fn parse_load_flags(arguments: &[String]) -> Result<load::Options> {
    let command = load::Args::augment_args(clap::Command::new("load").no_binary_name(true));
    let matches = command.try_get_matches_from(arguments);
    let matches = matches.map_err(|error| anyhow!("load: {}", reason_of(&error)))?;
    ensure!(
        !probe::Flags::from_arg_matches(&matches)?.are_given(),
        "load: a study always probes its servers, and takes its link from the key `link`"
    );
    Ok(load::Options::from_arg_matches(&matches)?)
}
