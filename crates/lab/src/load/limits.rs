//! Notices when the generator, and not the server, set the pace, and says what to do about it.

use std::fs;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::results::{Generator, Limit, RunResult};
use crate::units::{format_count, format_duration, format_percent};

/// Above a scheduler's time slice, so that one stolen slice does not mark a run.
pub const TOLERATED_LATENESS: Duration = Duration::from_millis(10);
/// So few late requests do not mark a run, however short it is.
const MAX_IGNORED_LATE_REQUESTS: u64 = 2;
/// A thread this busy has no time to spare.
const SATURATED: f64 = 0.95;

/// The CPU time of the calling thread so far.
pub fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// Judges a thread by the CPU that it spent within the measured window.
pub fn judge_cpu(generator: &mut Generator, cpu: Duration, window: Duration) {
    let share = cpu.div_duration_f64(window).min(1.0);
    if window > TOLERATED_LATENESS && share >= SATURATED {
        let share = format_percent(share);
        let advice = "Give it more --threads, or more machines.";
        generator.warn(
            Limit::Cpu,
            format!("It ran out of CPU: a thread was busy {share} of the time. {advice}"),
        );
    }
}

pub fn judge_start(generator: &mut Generator, late_by: Duration, warmup: Duration) {
    if late_by > warmup + TOLERATED_LATENESS {
        let late_by = format_duration(late_by);
        generator.warn(
            Limit::LateStart,
            format!("It was ready {late_by} after --start-at. Give a later time."),
        );
    }
}

/// Marks a result whose generator ran out of something.
pub fn ran_out(generator: &mut Generator, limit: Limit) {
    if generator
        .warnings
        .iter()
        .any(|warning| warning.limit == limit)
    {
        return;
    }
    let message = match limit {
        Limit::Descriptors => format!(
            "It ran out of file descriptors (the limit is {}). Raise `ulimit -n`, shorten \
             --timeout, or share the load between processes with --shard.",
            format_count(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX))
        ),
        Limit::Ports => {
            "It ran out of local ports. Use --close-with-reset, or more --source addresses.".into()
        }
        Limit::Memory => {
            "It ran out of room for waiting requests. Lower the rate or --timeout.".into()
        }
        _ => "It fell so far behind its schedule that it left requests unsent. Lower the rate, or \
              give it more --threads."
            .into(),
    };
    generator.warn(limit, message);
}

/// Judges the process as a whole.
pub fn judge(result: &mut RunResult) {
    let generator = &mut result.generator;
    generator.peak_memory_bytes = peak_memory_bytes().unwrap_or_default();
    let lateness = &generator.lateness;
    let (late, all) = (lateness.count_above(TOLERATED_LATENESS), lateness.count());
    if late > MAX_IGNORED_LATE_REQUESTS.max(all / 100) {
        let [late, all] = [late, all].map(format_count);
        let message = format!(
            "It was late: {late} of {all} requests went out over {} after they were due, which \
             counts in their latency. Give it cores of its own, or more --threads.",
            format_duration(TOLERATED_LATENESS)
        );
        generator.warn(Limit::Late, message);
    }
}

fn peak_memory_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
