//! Turns a scenario into one plan for each group, and the groups' results into one result.
//!
//! A group is an ordinary load whose flags the file overrides, and whose requests come from
//! visitors.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use socket2::SockAddr;

use super::Options;
use super::plan::{CLOSED_LOOP_CONNECTIONS, LoadSpec, Plan};
use crate::results::{GroupResult, RunResult, StepResult, UrlResult};
use crate::scenario::{Connections, Defaults, Group, Scenario};
use crate::schedule::{Shape, Spacing};
use crate::workload::split_header;

/// What a plan has if it is for a scenario's group.
pub struct Visitors {
    pub group: Group,
    pub connections: Connections,
    /// False under `--closed-loop`, which leaves out think times.
    pub thinks: bool,
    pub file: Arc<ScenarioFile>,
}

/// What the groups of one run have in common.
pub struct ScenarioFile {
    digest: String,
    named_files: Vec<PathBuf>,
    seed: u64,
}

/// Reads the scenario at `path`, whose requests take their defaults from `options`.
pub fn read_scenario(path: &Path, options: &Options) -> Result<Scenario> {
    ensure!(options.urls.len() == 1, "--scenario takes one URL");
    let headers = options
        .request
        .headers
        .iter()
        .map(|line| split_header(line));
    let (hosts, headers): (Vec<_>, _) = (headers.collect::<Result<Vec<_>>>()?.into_iter())
        .partition(|(name, _)| name.eq_ignore_ascii_case("host"));
    let defaults = Defaults {
        url: &options.urls[0].parse()?,
        host: hosts.last().map(|(_, value)| *value),
        headers,
        expect_status: &options.expect_status,
        seed: options.seed,
    };
    match &options.scenario_text {
        Some(text) => Scenario::parse(text, path, &defaults),
        None => Scenario::read(path, &defaults),
    }
}

pub fn plans(
    path: &Path,
    options: &Options,
    spec: LoadSpec,
    address: &SockAddr,
) -> Result<Vec<Plan>> {
    let scenario = read_scenario(path, options)?;
    let specs = specs(&scenario, options, &spec)?;
    let Scenario {
        groups,
        digest,
        files,
    } = scenario;
    let file = Arc::new(ScenarioFile {
        digest,
        named_files: files,
        seed: options.seed,
    });
    // The steps carry the other headers.
    let mut options = options.clone();
    let is_host = |(name, _): (&str, &str)| name.eq_ignore_ascii_case("host");
    (options.request.headers).retain(|line| split_header(line).is_ok_and(is_host));
    ensure!(
        options.arrivals != Some(Spacing::Poisson)
            || groups.iter().any(|group| !group.is_closed_loop),
        "--arrivals needs a group with a rate"
    );
    let thinks = !matches!(spec, LoadSpec::Closed);
    let default_pool = options.connections.filter(|_| thinks);

    let plan = |(group, spec): (Group, LoadSpec)| {
        let connections = (group.connections)
            .or(default_pool.map(|size| Connections::Pool(Some(size))))
            .unwrap_or(Connections::PerVisitor);
        let options = Options {
            timeout: group.timeout.unwrap_or(options.timeout),
            arrivals: match spec {
                LoadSpec::Rate(_) => group.arrivals.or(options.arrivals),
                _ => None,
            },
            seed: group.seed,
            connections: match connections {
                Connections::Pool(size) => size,
                Connections::PerVisitor | Connections::PerRequest => None,
            },
            pipeline: group.pipeline.or(options.pipeline),
            http2: group.http2.unwrap_or(options.http2),
            ..options.clone()
        };
        let location = format!("{}: in the group {}", group.location, group.name);
        let visitors = Visitors {
            group,
            connections,
            thinks,
            file: Arc::clone(&file),
        };
        Plan::new(&options, spec, Some(visitors), address.clone()).context(location)
    };
    groups.into_iter().zip(specs).map(plan).collect()
}

/// The data and body files of a scenario.
pub fn named_files(plans: &[Arc<Plan>]) -> impl Iterator<Item = &Path> {
    let files = plans[0].visitors.iter();
    files.flat_map(|visitors| visitors.file.named_files.iter().map(PathBuf::as_path))
}

/// A group's result with its names, and no figures yet.
pub fn empty_result(plan: &Plan) -> Option<GroupResult> {
    let group = &plan.visitors.as_ref()?.group;
    let steps = group.steps.iter().map(|step| StepResult {
        name: step.name.clone(),
        ..StepResult::default()
    });
    Some(GroupResult {
        name: group.name.clone(),
        timeout_s: plan.options.timeout.as_secs_f64(),
        steps: steps.collect(),
        ..GroupResult::default()
    })
}

/// Adds up the results of one thread's groups. Each has a row in `urls` for every step, and its
/// visits in `groups`.
pub fn sum(plan: &Plan, mut results: Vec<RunResult>) -> Result<RunResult> {
    let Some(Visitors { file, .. }) = &plan.visitors else {
        return Ok(results.remove(0));
    };
    let timeout_s = (results.iter().map(|result| result.timeout_s)).fold(0.0, f64::max);
    let mut groups = Vec::new();
    for result in &mut results {
        let mut group = result.groups.remove(0);
        for (step, row) in group.steps.iter_mut().zip(result.urls.drain(..)) {
            (step.outcomes, step.latency) = (row.outcomes, row.latency);
            group.retries += step.retries;
        }
        group.outcomes = result.outcomes.clone();
        group.latency = result.latency.whole.clone();
        group.connections = result.connections.clone();
        group.intervals = result.intervals.clone();
        result.sessions.started = group.visits.started;
        result.sessions.completed = group.visits.completed;
        (result.timeout_s, result.seed) = (timeout_s, file.seed);
        groups.push(group);
    }
    let mut total = results.remove(0);
    results.iter().try_for_each(|result| total.merge(result))?;
    total.urls = vec![UrlResult {
        url: plan.options.urls[0].clone(),
        outcomes: total.outcomes.clone(),
        latency: total.latency.whole.clone(),
    }];
    (total.groups, total.scenario_digest) = (groups, Some(file.digest.clone()));
    Ok(total)
}

/// Each group's load under `--rate` or `--closed-loop`, or else as the file has it.
fn specs(scenario: &Scenario, options: &Options, spec: &LoadSpec) -> Result<Vec<LoadSpec>> {
    let groups = &scenario.groups;
    let factor = match spec {
        LoadSpec::Closed => {
            let users = f64::from(options.connections.unwrap_or(CLOSED_LOOP_CONNECTIONS));
            let weight = |group: &Group| group.shape.rate.max(f64::MIN_POSITIVE);
            let total: f64 = groups.iter().map(weight).sum();
            let share = |group| Shape {
                rate: (weight(group) / total * users).round().max(1.0),
                ..Shape::default()
            };
            return Ok(groups.iter().map(share).map(LoadSpec::Users).collect());
        }
        LoadSpec::Rate(wanted) => match scenario.request_rate() {
            0.0 => bail!("a rate scales the groups that have a `rate`, and the scenario has none"),
            written => wanted.rate / written,
        },
        _ => 1.0,
    };
    let spec = |group: &Group| match group.is_closed_loop {
        true => LoadSpec::Users(group.shape.clone()),
        false => LoadSpec::Rate(group.shape.scaled(factor)),
    };
    Ok(groups.iter().map(spec).collect())
}
