//! Runs a job's load or generator, and samples the server meanwhile.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};

use super::children::{self, Process};
use super::job::{Client, Cores, HEAD_START, Job, lab};
use super::server::Server;
use crate::link::{Link, ServerEnd};
use crate::probe::{Probe, SAMPLE_PERIOD, Traffic, window_of};
use crate::results::RunResult;
use crate::results::study::{GeneratorRun, Measured};

/// How much longer than planned a client may take, as when it opens many idle connections.
const GRACE: Duration = Duration::from_secs(120);

/// More processes than this would only fight over the load's cores.
const MAX_SHARDS: u64 = 64;

pub fn run(
    job: &Job,
    all_cores: &Cores,
    server: &Server,
    probe: &mut Probe,
    server_end: Option<ServerEnd>,
) -> Result<Measured> {
    let cores = &all_cores.client;
    match &job.client {
        Client::Soak(_) => unreachable!("a soak has its own clients"),
        Client::Load {
            arguments,
            descriptors,
            alongside,
        } => {
            let mut traffic = go_behind_link(job, all_cores, server_end)?;
            begin_sampling(job, probe);
            traffic.iter_mut().for_each(Traffic::sample);
            let load = |name: &str, arguments: &[String], shard: String| {
                let mut command = lab("load");
                command.args(arguments).current_dir(&job.here);
                command.arg(format!("--shard={shard}"));
                Process::start(name, command, cores, &job.work)
            };
            let mut others = Vec::new();
            if let Some(arguments) = alongside {
                others.push(load("load alongside", arguments, "0/1".into())?);
                sleep(HEAD_START);
            }
            let count = shard_count(*descriptors, getrlimit(Resource::Nofile).current);
            let mut arguments = arguments.clone();
            // A slowed server runs at most once a millisecond, so finer arrivals would be wasted CPU.
            arguments.extend(job.cpu_share.map(|_| "--batch-gap=1ms".into()));
            if let Some(text) = &job.scenario {
                let path = job.work.join("scenario.toml");
                std::fs::write(&path, text)?;
                arguments.push(format!("--scenario-text={}", path.display()));
            }
            let start = |index| {
                load(
                    &format!("load {index}"),
                    &arguments,
                    format!("{index}/{count}"),
                )
            };
            let shards: Vec<Process> = (0..count).map(start).collect::<Result<_>>()?;
            let mut sample = || {
                probe.sample();
                traffic.iter_mut().for_each(Traffic::sample);
            };
            watch(job, server, &shards, &mut sample)?;
            let mut load = merge(&shards)?;
            let scheduled_s = load.duration_s;
            if job.drain {
                // The last acknowledgements are still on their way.
                let round_trip = load.latency.connect.percentile(50.0);
                sleep(round_trip.unwrap_or_default() / 2 + SAMPLE_PERIOD);
                sample();
                load.duration_s = window_of(&load).0.elapsed()?.as_secs_f64();
            }
            if let Some(traffic) = traffic {
                traffic.record_in(&mut load);
            }
            let (from, to) = window_of(&load);
            load.duration_s = scheduled_s;
            let alongside = alongside.as_ref().map(|_| {
                watch(job, server, &others, || {})?;
                merge(&others)
            });
            Ok(Measured {
                drained: job.drain,
                server: probe.usage(from, to),
                load: Some(load),
                alongside: alongside.transpose()?,
                ..Measured::default()
            })
        }
        Client::Generator {
            invocation,
            replies,
        } => {
            begin_sampling(job, probe);
            let (command, born) = (invocation.prepare(&job.here)?, SystemTime::now());
            let mut generator = Process::start("generator", command, cores, &job.work)?;
            let mut own_probe = Probe::new(generator.pid());
            watch(job, server, std::slice::from_ref(&generator), || {
                probe.sample();
                own_probe.sample();
            })?;
            let usage = own_probe.lifetime_usage(born);
            let status = generator.wait()?;
            if !status.success() {
                return Err(generator.failure(format_args!("failed ({status})")));
            }
            let replies = find_count(&generator.stdout(), replies)
                .ok_or_else(|| generator.failure(format_args!("never printed {replies:?}")))?;
            Ok(Measured {
                server: probe.usage(born, SystemTime::now()),
                generator: Some(GeneratorRun { replies, usage }),
                ..Measured::default()
            })
        }
    }
}

/// The link runs on the load's cores, and from here on this thread is on the load's side.
fn go_behind_link(job: &Job, cores: &Cores, end: Option<ServerEnd>) -> Result<Option<Traffic>> {
    let Some(((spec, seed), end)) = job.link.as_ref().zip(end) else {
        return Ok(None);
    };
    children::pin_to(&cores.client)?;
    let link = Link::to_server(spec, *seed, end)?;
    children::pin_to(&cores.server)?;
    Ok(Some(Traffic::of(link)))
}

fn begin_sampling(job: &Job, probe: &mut Probe) {
    probe.sample();
    if job.drain {
        wait_for_quiet(probe);
    }
}

/// Waits until the server is idle. With no warm-up, its start-up work would count as the load's.
fn wait_for_quiet(probe: &mut Probe) {
    const MAX_PERIODS: u32 = 250;
    const QUIET: f64 = 0.05;
    for _ in 0..MAX_PERIODS {
        let from = SystemTime::now();
        sleep(SAMPLE_PERIOD);
        probe.sample();
        let usage = probe.usage(from, SystemTime::now());
        if usage.cpu_s <= usage.window_s * QUIET {
            return;
        }
    }
}

/// Samples until every client has ended, and once more then.
fn watch(job: &Job, server: &Server, clients: &[Process], mut sample: impl FnMut()) -> Result<()> {
    let start = Instant::now();
    loop {
        sleep(SAMPLE_PERIOD);
        let running = clients.iter().find(|client| !client.has_ended());
        server.check_running()?;
        sample();
        match running {
            None => return Ok(()),
            Some(client) if start.elapsed() > job.length + GRACE => {
                return Err(client.failure("ran far past the case's duration"));
            }
            Some(_) => {}
        }
    }
}

/// A fifth of each process's limit is kept spare, since arrivals bunch.
fn shard_count(descriptors: u64, limit: Option<u64>) -> u64 {
    let usable = limit.map_or(u64::MAX, |limit| (limit - limit / 5).max(1));
    descriptors.div_ceil(usable).clamp(1, MAX_SHARDS)
}

/// Merges the shards' results. Exit statuses are ignored: a load with no reply fails, but its
/// result shows a collapse.
fn merge(shards: &[Process]) -> Result<RunResult> {
    let mut results = shards.iter().map(|shard| {
        RunResult::from_json(&shard.stdout()).map_err(|_| shard.failure("gave no result"))
    });
    let mut merged = results.next().context("no load was started")??;
    for result in results {
        merged.merge(&result?)?;
    }
    Ok(merged)
}

/// The first number in `output` that stands where `pattern` has `{}`.
fn find_count(output: &str, pattern: &str) -> Option<u64> {
    let (before, after) = pattern.split_once("{}")?;
    let mut numbers = output.split(|c: char| !c.is_ascii_digit());
    numbers.find_map(|digits| {
        let at = digits.as_ptr().addr() - output.as_ptr().addr();
        let fits = output[..at].ends_with(before) && output[at + digits.len()..].starts_with(after);
        digits.parse().ok().filter(|_| fits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_found_by_the_text_around_it() {
        let output = "é 12 threads\n  3456 requests in 2.00s\nTotal: requests 9 replies 8 test";
        assert_eq!(find_count(output, "{} requests in"), Some(3456));
        assert_eq!(find_count(output, "replies {}"), Some(8));
        assert_eq!(find_count(output, "{} errors"), None);
    }
}
