//! One run: a fresh server, a load, and what the server spent.
//!
//! A point runs in a process of its own, so that it can have namespaces of its own. That process
//! reads the point from its standard input, and when the input closes it ends all that it
//! started. So nothing outlives the study, however the study ends.

mod bench;
mod children;
mod client;
mod isolation;
mod runner;
mod sampling;
mod server;
mod soak;
mod throttle;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use bench::{Bench, interrupted};
pub use runner::Stage;
pub use soak::{RELOAD_NUMBER, Soak};

use super::template::Values;
use crate::link::Spec;

#[derive(Serialize, Deserialize)]
pub struct Point {
    pub server: Invocation,
    pub client: Client,
    pub port: u16,
    /// What the server stands in front of, and its port. It runs on the client's cores.
    pub backend: Option<(Invocation, u16)>,
    pub cpu_share: Option<f64>,
    pub server_cores: usize,
    /// Whether the server's work counts until the last reply, past the load's window.
    pub drain: bool,
    /// What lies between the client and the server, and its seed.
    pub link: Option<(Spec, u64)>,
    /// How long the client should take.
    pub length: Duration,
    /// Where commands run.
    pub here: PathBuf,
    /// An empty directory for this point alone.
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
    /// Our `load`, which may need that many descriptors in all.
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

/// Time for the load alongside to open its connections.
pub const HEAD_START: Duration = Duration::from_secs(1);

/// What the study sends to the process that runs a point.
#[derive(Serialize, Deserialize)]
struct Order {
    /// `None` only tries whether the process can be set up.
    point: Option<Point>,
    cores: Cores,
    /// The study's temporary directory, to be removed if the study is gone.
    scratch: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
struct Cores {
    server: Vec<usize>,
    client: Vec<usize>,
}

/// The error of a run whose server died or stopped answering, as opposed to one that could not start.
#[derive(Debug)]
pub struct Crashed(String);

impl Crashed {
    fn from(reason: impl fmt::Display) -> anyhow::Error {
        Self(reason.to_string()).into()
    }
}

impl fmt::Display for Crashed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Crashed {}

impl Point {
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
    fn prepare(&self, here: &Path) -> Result<Command> {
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

/// This very build of the lab, even if its file has since been replaced.
pub fn lab(subcommand: &str) -> Command {
    use std::os::unix::process::CommandExt;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("highwater-lab").arg(subcommand);
    command
}
