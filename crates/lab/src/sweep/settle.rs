//! Lets the server recover between steps, so that one step's backlog is not charged to the next.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::analysis::curve::Step;
use crate::interrupt::Interrupt;
use crate::load::{self, Options};
use crate::results::RunResult;
use crate::results::sweep::Run;
use crate::terminal::printable;
use crate::units::{format_duration, format_rate};

const PROBE: Duration = Duration::from_millis(100);
const MAX_PROBE: Duration = Duration::from_secs(20);
/// How many of the client's timeouts a server gets to work off its backlog.
const MAX_RECOVERY_TIMEOUTS: u32 = 30;
/// The server has recovered when its mean latency is within this factor of the baseline's, plus
/// `JITTER`.
const SLOWER: u32 = 3;
const JITTER: Duration = Duration::from_millis(20);

/// The server's latency before any load.
pub struct Baseline {
    latency: Duration,
}

impl Baseline {
    /// Fails if the server gives no good reply, since no sweep could then say anything.
    pub fn measure(options: &Options, interrupt: &Interrupt) -> Result<Self> {
        let probe = probe(options, interrupt)?;
        ensure!(!interrupt.is_set(), "interrupted");
        match probe.latency.whole.mean() {
            Some(latency) => Ok(Self { latency }),
            None => bail!(
                "{} gives no good reply even without load ({})",
                options.urls[0],
                failures(&probe)
            ),
        }
    }

    /// Waits until latency is near the baseline again. Gives a notice if the server stays slow, and
    /// fails if it gives no good reply.
    pub fn await_recovery(
        &self,
        last: &Run,
        options: &Options,
        interrupt: &Interrupt,
    ) -> Result<Option<String>> {
        let prompt = |run: &RunResult| {
            run.latency
                .whole
                .mean()
                .is_some_and(|mean| mean <= self.latency * SLOWER + JITTER)
        };
        if Step::of(last.rate, &last.load).kept_up() && prompt(&last.load) {
            return Ok(None);
        }
        let (started, max_wait) = (
            Instant::now(),
            options.timeout.saturating_mul(MAX_RECOVERY_TIMEOUTS),
        );
        while !interrupt.is_set() {
            let probe = probe(options, interrupt)?;
            if prompt(&probe) {
                break;
            }
            if started.elapsed() > max_wait {
                let when = format!(
                    "{} after the step at {}/s",
                    format_duration(max_wait),
                    format_rate(last.rate)
                );
                ensure!(
                    probe.outcomes.good > 0,
                    "the server still gave no good reply {when} ({})",
                    failures(&probe)
                );
                return Ok(Some(format!(
                    "The server was still slow {when}, which may have affected the next."
                )));
            }
            pause(options.timeout / 4, interrupt);
        }
        Ok(None)
    }
}

/// Sleeps, but not past an interrupt.
pub fn pause(length: Duration, interrupt: &Interrupt) {
    let started = Instant::now();
    while let Some(left) = length
        .checked_sub(started.elapsed())
        .filter(|_| !interrupt.is_set())
    {
        thread::sleep(left.min(Duration::from_millis(50)));
    }
}

/// One client, one request at a time: a load that cannot itself build a queue.
fn probe(options: &Options, interrupt: &Interrupt) -> Result<RunResult> {
    let mut options = Options {
        duration: PROBE,
        warmup: Duration::ZERO,
        interval: None,
        arrivals: None,
        connections: Some(1),
        pipeline: Some(1),
        threads: 1,
        idle: 0,
        slow_readers: 0,
        ..options.clone()
    };
    // On a busy machine the whole window can pass before the first request is sent.
    loop {
        let run = load::measure(&options, None, interrupt)?;
        if run.scheduled > 0 || interrupt.is_set() {
            return Ok(run);
        }
        options.duration *= 2;
        ensure!(options.duration < MAX_PROBE, "the load sends no request");
    }
}

fn failures(run: &RunResult) -> String {
    let outcomes = run.outcomes.iter().map(|(outcome, _)| outcome.to_string());
    printable(
        &outcomes
            .chain(run.failure_samples.first().cloned())
            .collect::<Vec<_>>()
            .join("; "),
    )
}
