//! Starts a run's processes on their cores, and makes sure that none outlives the run.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::probe::tree;

/// Held while a process starts, so that none starts unseen by [`end_all_then`].
static SPAWNING: Mutex<()> = Mutex::new(());

/// A child that leads its own process group, and whose output goes to files.
pub struct Process {
    name: String,
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// `name` is for messages, and names its files in `dir`.
    pub fn start(name: &str, mut command: Command, cores: &[usize], dir: &Path) -> Result<Self> {
        let stdout = dir.join(format!("{name}.out"));
        let stderr = dir.join(format!("{name}.err"));
        command
            .stdin(Stdio::null())
            .stdout(File::create(&stdout)?)
            .stderr(File::create(&stderr)?)
            .process_group(0);
        highwater_io::process::signal_when_orphaned(&mut command, Signal::TERM);

        let _spawning = SPAWNING.lock();
        let own_cores = sched_getaffinity(None)?;
        pin_to(cores)?;
        let child = command.spawn();
        sched_setaffinity(None, &own_cores)?;
        Ok(Self {
            name: name.to_owned(),
            child: child.with_context(|| format!("cannot run {:?}", command.get_program()))?,
            stdout,
            stderr,
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Leaves the process unreaped, so that its CPU clock can still be read.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let ended = rustix::process::waitid(WaitId::Pid(self.pid()), options);
        !matches!(ended, Ok(None))
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait()?)
    }

    pub fn stdout(&self) -> String {
        read_lossily(&self.stdout)
    }

    /// An error that says what went wrong, and quotes the last lines of the process's output.
    pub fn failure(&self, what: impl std::fmt::Display) -> anyhow::Error {
        const QUOTED_LINES: usize = 5;
        let mut output = read_lossily(&self.stderr);
        if output.trim().is_empty() {
            output = self.stdout();
        }
        let lines: Vec<&str> = output.lines().collect();
        let quoted: String = lines[lines.len().saturating_sub(QUOTED_LINES)..]
            .iter()
            .map(|line| format!("\n  | {}", line.replace(char::is_control, " ")))
            .collect();
        anyhow!("the {} {what}{quoted}", self.name)
    }
}

/// Pins the calling thread, and so the threads and processes that it starts.
pub fn pin_to(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).with_context(|| format!("cannot pin to cores {cores:?}"))
}

/// Makes this process the parent of every descendant whose own parent ends.
pub fn adopt_orphans() -> Result<()> {
    let own = rustix::process::getpid();
    Ok(rustix::process::set_child_subreaper(Some(own))?)
}

/// Kills and reaps every descendant, stopped or not. None can start until `then` returns.
pub fn end_all_then<T>(then: impl FnOnce() -> T) -> T {
    let _spawning = SPAWNING.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        for pid in tree::descendants(rustix::process::getpid()) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        if rustix::process::wait(WaitOptions::empty()).is_err() {
            return then();
        }
    }
}

fn read_lossily(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
