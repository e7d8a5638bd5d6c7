//! Gives each run its cores, a temporary directory and a child process.

pub mod children;
pub mod client;
pub mod dilation;
pub mod isolation;
pub mod job;
mod sampling;
pub mod server;

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

use crate::probe::window_of;
use crate::results::Limit;
use crate::results::study::Measured;
pub use job::Stage;
use job::{AT_BARRIER, Client, Cores, Crashed, Job, JobRequest, JobResult};

pub struct Testbed {
    scratch: TempDir,
    cores: Vec<usize>,
    stage: Stage,
    /// Warnings about the machine, such as too few cores.
    pub notices: Vec<String>,
}

/// The standard input of each running child. Closing a pipe ends that run.
struct ParentPipe {
    pipes: Vec<ChildStdin>,
    interrupted: bool,
    watched: bool,
}

/// Static, so that no signal is lost between two studies of a suite.
static PARENT_PIPE: Mutex<ParentPipe> = Mutex::new(ParentPipe {
    pipes: Vec::new(),
    interrupted: false,
    watched: false,
});

impl Testbed {
    /// `server_cores` has what each case gives its server.
    pub fn new(server_cores: impl Iterator<Item = usize>) -> Result<Self> {
        children::adopt_orphans()?;
        highwater_io::process::raise_descriptor_limit()?;
        interrupt_on_signals()?;
        let cores = allowed_cores()?;
        let (found, wanted) = (cores.len(), server_cores.collect::<BTreeSet<_>>());
        let crowded = wanted.range(found..).map(|given| {
            let (needed, only) = (given + 1, wanted.first() != Some(given));
            let cases = format!(" where server_cores is {given}");
            format!(
                "The server and the load shared their cores{}: {needed} are needed, and {found} \
                 could be used.",
                if only { &cases } else { "" }
            )
        });
        let notices = crowded.collect();
        let mut testbed = Self {
            scratch: make_scratch()?,
            cores,
            stage: Stage::Isolate,
            notices,
        };
        if let Err(error) = testbed.try_namespaces()
            && !interrupted()
        {
            testbed.stage = Stage::Shared;
            testbed.notices.push(format!(
                "Namespaces are not available ({error:#}), so servers ran on the machine's own \
                 loopback, and listen-queue drops are those of the whole machine."
            ));
        }
        Ok(testbed)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn is_isolated(&self) -> bool {
        self.stage == Stage::Isolate
    }

    /// Carries out the jobs at the same time, on the same cores.
    pub fn measure(&self, jobs: Vec<Job>) -> Result<Vec<Result<Measured>>> {
        let Some(first) = jobs.first() else {
            return Ok(Vec::new());
        };
        let cores = split_cores(&self.cores, first.server_cores);
        let (has_backend, is_soak) = (
            first.backend.is_some(),
            matches!(first.client, Client::Soak(_)),
        );
        let dirs: Vec<PathBuf> = jobs.iter().map(|job| job.work.clone()).collect();
        for dir in &dirs {
            fs::create_dir(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        }
        let started = jobs.into_iter().map(|job| self.start(Some(job), &cores));
        let started: Vec<_> = started.collect();
        let pids = Vec::from_iter(
            started
                .iter()
                .map(|it| it.as_ref().ok().map(Pid::from_child)),
        );
        let (mut results, stacks) = match is_soak {
            true => (finish(started), None),
            false => sampling::during(&cores, &pids, has_backend, || finish(started)),
        };
        for (index, result) in results.iter_mut().enumerate() {
            if let (Ok(measured), Some(stacks)) = (result, &stacks) {
                let window = measured.load.as_ref().map(window_of);
                measured.server.samples = window.map(|window| stacks.between(index, window));
            }
        }
        mark_contention(results.iter_mut().flatten().collect(), &cores);
        // Leftovers are harmless: the next run has another directory.
        dirs.iter().for_each(|dir| _ = fs::remove_dir_all(dir));
        Ok(results)
    }

    fn try_namespaces(&self) -> Result<Measured> {
        finish(vec![self.start(None, &split_cores(&self.cores, 1))]).remove(0)
    }

    fn start(&self, job: Option<Job>, cores: &Cores) -> Result<Child> {
        let request = serde_json::to_string(&JobRequest {
            cores: cores.clone(),
            job,
            scratch: self.scratch().to_owned(),
        })?;
        // In its own process group, the child survives a signal to the study's group and can clean
        // up.
        let mut child = (self.stage.command().process_group(0))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the lab again")?;
        let mut pipe = child.stdin.take().expect("it is piped");
        // If the write fails, the child gives the reason in its answer.
        let _ = writeln!(pipe, "{request}");
        let mut parent_pipe = parent_pipe();
        if !parent_pipe.interrupted {
            parent_pipe.pipes.push(pipe);
        }
        Ok(child)
    }
}

/// Releases the children from each barrier once all have reached it, and collects their answers.
fn finish(mut children: Vec<Result<Child>>) -> Vec<Result<Measured>> {
    let output = |child: &mut Result<Child>| {
        let lines = BufReader::new(child.as_mut().ok()?.stdout.take()?).lines();
        Some(lines)
    };
    let mut outputs: Vec<Option<Lines<BufReader<ChildStdout>>>> =
        children.iter_mut().map(output).collect();
    let mut answers = vec![String::new(); children.len()];
    while outputs.iter().any(Option::is_some) {
        for (output, answer) in outputs.iter_mut().zip(&mut answers) {
            if let Some(lines) = output {
                *answer = lines.next().and_then(Result::ok).unwrap_or_default();
                output.take_if(|_| answer != AT_BARRIER);
            }
        }
        (parent_pipe().pipes.iter_mut()).for_each(|pipe| _ = writeln!(pipe));
    }
    let statuses = Vec::from_iter(children.into_iter().map(|child| anyhow::Ok(child?.wait()?)));
    parent_pipe().pipes.clear();
    if !statuses.iter().flatten().all(|status| status.success()) {
        children::end_all_then(|| ());
    }
    let parse =
        |(answer, status): (String, Result<_>)| match serde_json::from_str::<JobResult>(&answer) {
            Ok(Ok(measured)) => Ok(measured),
            Ok(Err((reason, true))) => Err(Crashed::from(reason)),
            Ok(Err((reason, false))) => Err(anyhow!(reason)),
            Err(_) => bail!("the run ended without a result ({})", status?),
        };
    answers.into_iter().zip(statuses).map(parse).collect()
}

/// Marks runs as limited if together they filled the servers' cores or the loads', which no single
/// load can notice.
fn mark_contention(runs: Vec<&mut Measured>, cores: &Cores) {
    const FULL: f64 = 0.9;
    let loads = runs.iter().filter_map(|run| run.load.as_ref());
    let loads: f64 = loads.map(|it| it.generator.cpu_s / it.duration_s).sum();
    let servers: f64 = (runs.iter().map(|it| it.server.cpu_s / it.server.window_s)).sum();
    let is_full = |busy: f64, cores: &[usize]| busy >= FULL * cores.len() as f64;
    if runs.len() > 1 && (is_full(loads, &cores.client) || is_full(servers, &cores.server)) {
        let message = "The contenders that ran together filled their cores. Lower `together`.";
        for load in runs.into_iter().filter_map(|run| run.load.as_mut()) {
            load.generator.warn(Limit::Cpu, message.into());
        }
    }
}

/// Whether a signal has asked the study to stop.
pub fn interrupted() -> bool {
    parent_pipe().interrupted
}

fn interrupt_on_signals() -> Result<()> {
    if !std::mem::replace(&mut parent_pipe().watched, true) {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        thread::spawn(move || {
            for _ in signals.forever() {
                let mut parent_pipe = parent_pipe();
                (parent_pipe.pipes, parent_pipe.interrupted) = (Vec::new(), true);
            }
        });
    }
    Ok(())
}

fn parent_pipe() -> MutexGuard<'static, ParentPipe> {
    PARENT_PIPE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `/var/tmp` is on a disk, where `/tmp` is often in memory and could never be cold.
fn make_scratch() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    // A server that starts as root reads its files as another user.
    builder.permissions(Permissions::from_mode(0o755));
    builder.prefix("highwater-study-");
    match env::var_os("TMPDIR").map(PathBuf::from) {
        Some(dir) => builder.tempdir_in(dir),
        None => (builder.tempdir_in("/var/tmp")).or_else(|_| builder.tempdir()),
    }
    .context("cannot make a temporary directory")
}

fn allowed_cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_set(core))
        .collect())
}

fn split_cores(allowed: &[usize], server_cores: usize) -> Cores {
    let mut server = allowed.to_vec();
    let client = if server.len() > server_cores {
        server.split_off(server_cores)
    } else {
        server.clone()
    };
    Cores { server, client }
}
