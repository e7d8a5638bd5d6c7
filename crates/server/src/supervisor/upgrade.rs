//! Starts the program anew and hands it the listeners. Until it serves, nothing here changes, so
//! one that fails costs no request.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, process};

use anyhow::{Context, anyhow, ensure};
use highwater_io::DriverKind;
use rustix::process::{Pid, Signal, kill_process};

use super::handover::{Estate, Successor};
use crate::config::{Dispatch, Model};

const PATIENCE: Duration = Duration::from_secs(60);

/// The name by which this program was started. Unlike `/proc/self/exe`, it leads to whatever has
/// been installed there since.
pub fn program() -> PathBuf {
    let name = PathBuf::from(env::args_os().next().unwrap_or_default());
    let found = match name.components().count() {
        1 => env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|directory| directory.join(&name))
            .find(|path| path.is_file()),
        _ => Some(name).filter(|path| path.is_file()),
    };
    found.unwrap_or_else(|| env::current_exe().unwrap_or_default())
}

pub fn check_possible(dispatch: &Dispatch) -> anyhow::Result<()> {
    ensure!(
        process::id() != 1,
        "a container ends with its first process (replace the container)"
    );
    ensure!(
        dispatch.model != Model::Inetd,
        "--model inetd has no listener"
    );
    ensure!(
        !dispatch.driver.is_some_and(DriverKind::uses_signals),
        "a socket sends its signals to one process only (restart the server)"
    );
    Ok(())
}

/// Blocks until the successor serves or has failed.
pub fn start_successor(program: &Path, estate: Estate) -> anyhow::Result<Successor> {
    let mut successor = Successor::start(program, PATIENCE)
        .with_context(|| format!("cannot run {}", program.display()))?;
    let Err(error) = successor.bequeath(estate) else {
        return Ok(successor);
    };
    if error.kind() == ErrorKind::WouldBlock {
        successor.abandon();
        return Err(anyhow!("the new process was not ready within {PATIENCE:?}"));
    }
    // It has closed its end, and may still be saying why.
    let status = successor.process.wait()?;
    Err(anyhow!("the new process ended with {status}"))
}

impl Successor {
    pub fn stop(&self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
    }

    fn abandon(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
