//! What the study tells the child process that makes one run, and what that process answers.
//!
//! Each run has its own process, so that it can have its own namespaces. When its standard input
//! closes, the process kills everything that it started, so nothing outlives the study.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::link::Spec;
use crate::results::study::Measured;
use crate::study::spec::template::Values;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub server: Invocation,
    pub client: Client,
    /// The text of the load's `--scenario`, with the study's parameters filled in.
    pub scenario: Option<String>,
    pub port: u16,
    /// The back end and its port. It runs on the client cores.
    pub backend: Option<(Invocation, u16)>,
    pub cpu_share: Option<f64>,
    /// How long after the client's start the server is slowed.
    pub lead_in: Duration,
    pub server_cores: usize,
    /// Whether the server's work counts until the last reply, past the load's window.
    pub drain: bool,
    /// What lies between the client and the server, and its seed.
    pub link: Option<(Spec, u64)>,
    /// How long the client should take.
    pub length: Duration,
    /// The wait before the client starts, which lines up the windows of jobs that run together.
    pub delay: Duration,
    /// Where commands run.
    pub here: PathBuf,
    /// An empty directory for this run alone.
    pub work: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub env: Values,
    pub sysctls: Values,
    /// A file to write first, and its text.
    pub config: Option<(PathBuf, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Client {
    /// `highwater-lab load`, which may need `descriptors` open files in all.
    Load {
        arguments: Vec<String>,
        descriptors: u64,
        /// The arguments of a second load, which starts [`HEAD_START`] sooner.
        alongside: Option<Vec<String>>,
    },
    /// Any command. `replies` is the text around its count of them, with `{}` for the count.
    Generator {
        invocation: Invocation,
        replies: String,
    },
    Soak(Soak),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Soak {
    pub root: PathBuf,
    pub backend_port: u16,
    /// Requests a second.
    pub rate: f64,
    pub warmup: Duration,
    pub duration: Duration,
    /// For a client's visit, and for the server to come to rest.
    pub timeout: Duration,
    pub seed: u64,
}

/// What each reload replaces with its number, in the server's configuration.
pub const RELOAD_NUMBER: &str = "{{reload}}";

/// Time for the load alongside to open its connections.
pub const HEAD_START: Duration = Duration::from_secs(1);

/// The first line of the child process's standard input.
#[derive(Serialize, Deserialize)]
pub struct JobRequest {
    /// `None` only tests whether namespaces can be made.
    pub job: Option<Job>,
    pub cores: Cores,
    /// The study's temporary directory, to be removed if the study is gone.
    pub scratch: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cores {
    pub server: Vec<usize>,
    pub client: Vec<usize>,
}

/// The error of a run whose server died or stopped answering, as opposed to one that could not start.
#[derive(Debug)]
pub struct Crashed(String);

impl Crashed {
    pub fn from(reason: impl fmt::Display) -> anyhow::Error {
        Self(reason.to_string()).into()
    }
}

impl fmt::Display for Crashed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Crashed {}

/// The line that a child process prints when it reaches a barrier. It goes on when it reads a line.
pub const AT_BARRIER: &str = "waiting";

/// An error has its message, and whether it is [`Crashed`].
pub type JobResult = Result<Measured, (String, bool)>;

/// What a child process of the study is started to do.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stage {
    /// Make namespaces, and start the next stage in them
    Isolate,
    /// Run the job as the first process in the namespaces
    Isolated,
    /// Run the job without namespaces
    Shared,
    /// Be one of a soak's back ends
    Application,
}

impl Stage {
    pub fn command(self) -> Command {
        let name = self.to_possible_value().expect("no stage is skipped");
        let mut command = lab("study");
        command.args(["--stage", name.get_name()]);
        command
    }
}

impl Job {
    pub fn sysctls(&self) -> Values {
        let mut sysctls = self.server.sysctls.clone();
        if let Client::Generator { invocation, .. } = &self.client {
            sysctls.extend(invocation.sysctls.clone());
        }
        sysctls
    }
}

impl Invocation {
    /// Writes the configuration, and gives the command that is then ready to run.
    pub fn prepare(&self, here: &Path) -> Result<Command> {
        if let Some((path, text)) = &self.config {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            fs::write(path, text)?;
        }
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(&self.env);
        command.current_dir(here);
        Ok(command)
    }
}

/// A command that runs this same executable, even if its file has since been replaced.
pub fn lab(subcommand: &str) -> Command {
    use std::os::unix::process::CommandExt;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("highwater-lab").arg(subcommand);
    command
}
