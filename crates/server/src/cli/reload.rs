//! `highwater reload`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};

use super::{BAD_USAGE, FAILED, fail};
use crate::config::{Text, file};
use crate::supervisor::{ReloadOutcome, request_reload};
use crate::telemetry::error_log;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// The server's configuration file, whose pid-file says which process runs it
    file: Option<PathBuf>,
    /// The server's process id, in place of a file
    #[arg(long)]
    pid: Option<u32>,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let pid = match self.file.as_deref().map(file::pid_file) {
            Some(Ok(path)) => read_pid(&path),
            Some(Err(error)) => return fail(BAD_USAGE, &error.into()),
            None => self.pid.context("give a file or --pid"),
        };
        match pid.and_then(|pid| request_reload(pid, self.file.as_deref())) {
            Ok(ReloadOutcome::Taken { subject, kept }) => {
                // The reload is done, whether or not anyone reads this.
                let _ = writeln!(std::io::stdout(), "reloaded {subject}");
                error_log::post_all(kept);
                ExitCode::SUCCESS
            }
            Ok(ReloadOutcome::Refused { reason }) => fail(
                BAD_USAGE,
                &anyhow!("reload refused, and nothing has changed: {reason}"),
            ),
            Ok(ReloadOutcome::Forbidden) => fail(
                FAILED,
                &anyhow!("only root and the server's user may reload it"),
            ),
            Err(error) => fail(FAILED, &error),
        }
    }
}

fn read_pid(path: &Path) -> anyhow::Result<u32> {
    let advice = || {
        format!(
            "no process id in {} (is the server running? --pid names one directly)",
            path.display()
        )
    };
    let text = Text::read(path).with_context(advice)?;
    text.lossy.trim().parse().ok().with_context(advice)
}
