//! Builds the arguments of a run's `highwater-lab load`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, FromArgMatches};

use super::{LoadSpec, Location, RateSpec, RunSpec};
use crate::scenario::Scenario;
use crate::study::spec::SETTINGS;
use crate::study::spec::template::{self, Values};
use crate::study::testbed::job::{Client, HEAD_START};
use crate::workload::{Kind, Named};
use crate::{load, probe};

/// Enough that a slowed server always finds work when it is continued.
const SATURATING_CONNECTIONS: u32 = 256;

impl RunSpec<'_> {
    pub(super) fn load(&self, values: &Values) -> Result<Client> {
        let (settings, table) = (self.settings(), self.workload.table);
        let mut arguments = self.written_flags(values)?;
        let scenario = self.parse_scenario()?;
        let timeout = match self.load {
            // A slow server's replies must count however late.
            LoadSpec::Saturation => settings.timeout.max(Duration::from_secs(10)),
            _ => settings.timeout,
        };
        arguments.extend(self.run_flags(self.warmup(), timeout));
        match self.load {
            LoadSpec::PerSecond(rate) => arguments.push(format!("--rate={rate}")),
            LoadSpec::ClosedLoop => {
                let has_rate = scenario.as_ref().is_some_and(|it| it.request_rate() > 0.0);
                arguments.extend(has_rate.then(|| "--closed-loop".into()));
            }
            LoadSpec::Saturation => {
                remove_flags(
                    &mut arguments,
                    &["--arrivals", "--ramp-to", "--spike", "--burst"],
                );
                arguments.extend(scenario.as_ref().map(|_| "--closed-loop".into()));
                let stated = table.capacity_connections.map(u32::from);
                if stated.is_some() || parse_load_flags(&arguments)?.connections.is_none() {
                    let count = stated.unwrap_or(SATURATING_CONNECTIONS);
                    remove_flags(&mut arguments, &["--connections", "-c"]);
                    arguments.push(format!("--connections={count}"));
                }
            }
        }
        let options = parse_load_flags(&arguments)?;
        let open_at_once = match (scenario, options.connections, self.load) {
            (Some(scenario), _, LoadSpec::PerSecond(rate)) => {
                ensure!(
                    scenario.request_rate() > 0.0,
                    "the scenario has no group with a `rate` to scale: write rate = \"as-written\""
                );
                scenario.max_connections(rate / scenario.request_rate(), timeout) as u32
            }
            (_, Some(pool), _) => pool,
            (Some(scenario), None, _) => scenario.max_connections(0.0, timeout) as u32,
            (None, None, LoadSpec::PerSecond(rate)) => {
                let sessions = rate / f64::from(options.requests_per_conn.unwrap_or(1));
                // SURGE's users also keep their connections while they think.
                let thinks = matches!(options.request.workload, Some(Named::Model(Kind::Surge)));
                let thinking = if thinks { 2.0 * rate } else { 0.0 };
                (sessions * timeout.as_secs_f64() + thinking) as u32
            }
            (None, None, _) => 0,
        };
        let held = [open_at_once, options.idle, options.slow_readers];
        Ok(Client::Load {
            arguments,
            descriptors: held.into_iter().map(u64::from).sum(),
            alongside: self.alongside(values)?,
        })
    }

    /// The requests a second of the scenario's open loops. Without any, it counts as a closed loop.
    pub(super) fn written_rate(&self) -> Result<RateSpec> {
        let scenario = self.parse_scenario()?;
        Ok(
            match scenario
                .context("rate: as-written needs a `scenario`")?
                .request_rate()
            {
                0.0 => RateSpec::ClosedLoop,
                rate => RateSpec::PerSecond(rate),
            },
        )
    }

    /// The text of the case's scenario, with its parameters filled in.
    pub(super) fn scenario(&self, values: &Values) -> Result<Option<String>> {
        let text = |name: &String| {
            let text = self.source.template(&template::fill(name, values)?)?;
            // The names that the lab provides, such as `url` and `link`, stay free for captures.
            let mut parameters = self.settings().values.clone();
            parameters.retain(|name, _| !SETTINGS.contains(&name.as_str()));
            template::fill_known(&text, &parameters)
        };
        self.workload.table.scenario.as_ref().map(text).transpose()
    }

    fn parse_scenario(&self) -> Result<Option<Scenario>> {
        // Any port makes a valid URL.
        let values = &self.values(&Location {
            port: 1,
            ..Location::default()
        })?;
        let Some(text) = self.scenario(values)? else {
            return Ok(None);
        };
        let mut options = parse_load_flags(&self.written_flags(values)?)?;
        options.scenario_text = Some(text);
        let path = options.scenario.as_ref().expect("it is among the flags");
        load::read_scenario(&self.source.here.join(path), &options).map(Some)
    }

    /// The URL and the flags that come from the study file.
    fn written_flags(&self, values: &Values) -> Result<Vec<String>> {
        let table = self.workload.table;
        let mut arguments = vec![values["url"].clone()];
        arguments.extend(template::fill_command(&table.load, values)?);
        refuse_reserved_flags(&arguments[1..], &[]).context("load")?;
        if let Some(name) = &table.scenario {
            arguments.push(format!("--scenario={}", template::fill(name, values)?));
        }
        Ok(arguments)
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
        let flag = flag_of(word);
        let advice = match flag {
            _ if allowed.contains(&flag) => continue,
            "--rate" | "-R" => "use the key `rate`",
            "--duration" | "-d" => "use the key `duration`",
            "--scenario" => "use the key `scenario`",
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

/// Removes each of `flags` with its value, in the forms `--flag=1`, `--flag 1`, `-f 1` and `-f1`.
fn remove_flags(arguments: &mut Vec<String>, flags: &[&str]) {
    let mut is_value = false;
    arguments.retain(|word| {
        let is_flag = flags.contains(&flag_of(word));
        !std::mem::replace(&mut is_value, is_flag && flag_of(word) == word) && !is_flag
    });
}

/// The word without any value that is joined to it.
fn flag_of(word: &str) -> &str {
    match word.starts_with("--") {
        true => word.split('=').next(),
        false => word.get(..2),
    }
    .unwrap_or_default()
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
