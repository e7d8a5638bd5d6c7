//! Gives each run its cores, a temporary directory and a child process.

pub mod children;
pub mod client;
pub mod isolation;
pub mod job;
mod sampling;
pub mod server;
pub mod throttle;

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

use crate::probe::window_of;
use crate::results::study::Measured;
pub use job::Stage;
use job::{Answer, Client, Cores, Crashed, Job, Order};

pub struct Testbed {
    scratch: TempDir,
    cores: Vec<usize>,
    stage: Stage,
    /// Warnings about the machine, such as too few cores.
    pub notices: Vec<String>,
}

/// The running child's standard input. Closing the pipe ends the run.
struct ParentPipe {
    pipe: Option<ChildStdin>,
    interrupted: bool,
    watched: bool,
}

/// Static, so that no signal is lost between two studies of a suite.
static PARENT_PIPE: Mutex<ParentPipe> = Mutex::new(ParentPipe {
    pipe: None,
    interrupted: false,
    watched: false,
});

impl Testbed {
    /// `server_cores` has what each case gives its server.
    pub fn new(server_cores: impl Iterator<Item = usize>) -> Result<Self> {
        children::adopt_orphans()?;
        highwater_io::process::raise_descriptor_limit()?;
        cut_on_signals()?;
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
        if let Err(error) = testbed.send(None)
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

    pub fn measure(&self, job: Job) -> Result<Measured> {
        let work = job.work.clone();
        fs::create_dir(&work).with_context(|| format!("cannot make {}", work.display()))?;
        let measured = self.send(Some(job));
        // Leftovers are harmless: the next run has another directory.
        let _ = fs::remove_dir_all(work);
        measured
    }

    fn send(&self, job: Option<Job>) -> Result<Measured> {
        let cores = split_cores(&self.cores, job.as_ref().map_or(1, |p| p.server_cores));
        let has_backend = job.as_ref().is_some_and(|job| job.backend.is_some());
        let is_soak = (job.as_ref()).is_some_and(|it| matches!(it.client, Client::Soak(_)));
        let order = serde_json::to_string(&Order {
            cores: cores.clone(),
            job,
            scratch: self.scratch().to_owned(),
        })?;
        // In its own process group, the child survives a signal to the study's group and can clean
        // up.
        let mut runner = (self.stage.command().process_group(0))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the lab again")?;
        let (mut pipe, mut output) = (runner.stdin.take(), String::new());
        // If the write fails, the child gives the reason in its answer.
        let _ = pipe.as_mut().map(|pipe| writeln!(pipe, "{order}"));
        {
            let mut parent_pipe = parent_pipe();
            parent_pipe.pipe = pipe.filter(|_| !parent_pipe.interrupted);
        }
        let pid = Pid::from_child(&runner);
        let mut read = || (runner.stdout.take()).map(|mut out| out.read_to_string(&mut output));
        let (read, stacks) = match is_soak {
            true => (read(), None),
            false => sampling::during(&cores, pid, has_backend, read),
        };
        let status = runner.wait()?;
        parent_pipe().pipe = None;
        if !status.success() {
            children::end_all_then(|| ());
        }
        read.transpose()?;
        match serde_json::from_str::<Answer>(&output) {
            Ok(Ok(mut measured)) => {
                let window = measured.load.as_ref().map(window_of);
                measured.server.samples = stacks.zip(window).map(|(it, window)| it.between(window));
                Ok(measured)
            }
            Ok(Err((reason, true))) => Err(Crashed::from(reason)),
            Ok(Err((reason, false))) => Err(anyhow!(reason)),
            Err(_) => bail!("the run ended without a result ({status})"),
        }
    }
}

/// Whether a signal has asked the study to stop.
pub fn interrupted() -> bool {
    parent_pipe().interrupted
}

fn cut_on_signals() -> Result<()> {
    if !std::mem::replace(&mut parent_pipe().watched, true) {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        thread::spawn(move || {
            for _ in signals.forever() {
                let mut parent_pipe = parent_pipe();
                (parent_pipe.pipe, parent_pipe.interrupted) = (None, true);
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
