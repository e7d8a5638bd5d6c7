//! `load`: one run, from flags to a result.
//!
//! [`Options`] become a `Plan`, or one for each group of a scenario. Each generator thread runs its
//! shard of every plan on an event loop of its own, and the threads' results are merged.

pub mod flags;
mod generator;
mod groups;
mod inactive;
pub mod kubernetes;
mod limits;
mod options;
pub mod output;
mod plan;
mod progress;
mod recorder;
mod require;
pub mod scheduler;
mod start;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::exit;
use crate::interrupt::Interrupt;
use crate::results::{Machine, RunResult};
use crate::schedule::Shape;
use crate::workload::is_credential;
pub use groups::read_scenario;
pub use options::{Args, Options};
pub use output::Conclusion;
use plan::{LoadSpec, Pacing, Plan};
use progress::Progress;
pub use require::Requirement;
use start::StartBarrier;

/// Makes the run that the command line asks for, under its link and probe.
pub fn run(args: &Args, shows_progress: bool) -> Result<RunResult> {
    let probes = args.options.set_up(&args.probes)?;
    let plans = Plan::all(&args.options, args.spec())?;
    let named_files: Vec<_> = groups::named_files(&plans).collect();
    (args.conclusion.files.check(&named_files))
        .and_then(|()| check_scopes(&plans, &args.conclusion.require))
        .map_err(exit::usage)?;
    let progress = match shows_progress {
        true => Progress::shown(&plans[0]),
        false => Progress::hidden(),
    };
    probes.observe(|| execute(&plans, &Interrupt::on_signals()?, progress))
}

/// Makes one run at a steady rate, or in a closed loop, and prints nothing.
pub fn measure(options: &Options, rate: Option<f64>, interrupt: &Interrupt) -> Result<RunResult> {
    let steady = |rate| Shape {
        rate,
        ..Shape::default()
    };
    let spec = rate.map(steady).map_or(LoadSpec::Closed, LoadSpec::Rate);
    let plans = Plan::all(options, spec)?;
    execute(&plans, interrupt, Progress::hidden())
}

/// Fails if a requirement names a group or step that the load does not have. It sends nothing.
pub fn check_requirements(options: &Options, requirements: &[Requirement]) -> Result<()> {
    let plans = match requirements.iter().any(Requirement::has_scope) {
        true => Plan::all(options, LoadSpec::Closed)?,
        false => Vec::new(),
    };
    check_scopes(&plans, requirements).map_err(exit::usage)
}

fn check_scopes(plans: &[Arc<Plan>], requirements: &[Requirement]) -> Result<()> {
    let groups = plans.iter().filter_map(|plan| groups::empty_result(plan));
    let groups: Vec<_> = groups.collect();
    (requirements.iter()).try_for_each(|requirement| requirement.check_scope(&groups))
}

fn execute(plans: &[Arc<Plan>], interrupt: &Interrupt, progress: Progress) -> Result<RunResult> {
    // The plans agree on all that concerns the whole run: its window, threads and shard.
    let plan = &plans[0];
    // If this fails and it matters, the run will say that it ran out of descriptors.
    let _ = highwater_io::process::raise_descriptor_limit();
    let start = StartBarrier::new(plan, interrupt);
    let results: Result<Vec<_>> = thread::scope(|scope| {
        let spawn = |index| {
            let (start, progress) = (&start, &progress);
            let generate = move || {
                let _guard = start.abort_guard();
                generator::run(plans, index, start, progress)
            };
            thread::Builder::new()
                .spawn_scoped(scope, generate)
                .inspect_err(|_| start.abort())
        };
        let threads = (0..plan.options.threads)
            .map(spawn)
            .collect::<io::Result<Vec<_>>>();
        let threads = threads.context("cannot start a thread")?;
        progress.show_until(plan, &start, || {
            threads.iter().all(|thread| thread.is_finished())
        });
        let join = |thread: thread::ScopedJoinHandle<_>| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    });

    let mut results = results?.into_iter();
    let mut result = results.next().context("a run needs at least one thread")?;
    results.try_for_each(|thread_result| result.merge(&thread_result))?;
    if matches!(plan.pacing, Pacing::Recorded { .. }) && result.duration_s == 0.0 {
        ensure!(
            result.interrupted,
            "the recording ended within the --warmup"
        );
    }
    describe(plans, &mut result);
    limits::judge(&mut result);
    Ok(result)
}

/// Fills in what belongs to the process and not to a thread.
fn describe(plans: &[Arc<Plan>], result: &mut RunResult) {
    let plan = &plans[0];
    result.lab_version = env!("CARGO_PKG_VERSION").into();
    result.command = command_without_secrets();
    result.machine = Machine::detect();
    result.shards = vec![plan.options.shard().index];
    result.shard_count = plan.options.shard().count;
    result.target_rate = match plan.pacing {
        Pacing::Recorded { .. } => Some(result.offered_rate()),
        _ => (plans.iter().filter_map(|plan| plan.target_rate())).reduce(|a, b| a + b),
    };
}

/// Results get passed around, so the recorded command leaves out the values of credentials.
fn command_without_secrets() -> Vec<String> {
    let mut follows_flag = false;
    let shown = |word: OsString| {
        let word = word.to_string_lossy().into_owned();
        let is_short = word.starts_with('-') && !word.starts_with("--");
        let is_header =
            follows_flag || word.starts_with("--header=") || is_short && word.contains('H');
        follows_flag = word == "--header" || is_short && word.ends_with('H');
        match word.split_once(':') {
            Some((name, _)) if is_header && is_credential(&name.to_ascii_lowercase()) => {
                format!("{name}: (hidden)")
            }
            _ => word,
        }
    };
    std::env::args_os().map(shown).collect()
}
