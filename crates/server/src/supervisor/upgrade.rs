//! Starts the program again and hands it the listeners. This process changes nothing until the new
//! one serves, so a failed upgrade costs no request.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{self, Child};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, anyhow, ensure};
use highwater_io::DriverKind;
use rustix::process::{Pid, Signal, kill_process};

use super::handover::Successor;
use crate::config::{Dispatch, Model};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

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

pub fn start(program: &Path) -> anyhow::Result<(Child, Successor)> {
    Successor::start(program, START_TIMEOUT)
        .with_context(|| format!("cannot run {}", program.display()))
}

/// Reaps a successor whose handover failed, killing it if needed, and returns the cause.
pub fn abandon(process: &mut Child, error: &io::Error) -> anyhow::Error {
    let is_late = error.kind() == ErrorKind::WouldBlock;
    // A successor that has closed the socket may still be logging its error.
    if is_late || !wait_until(EXIT_GRACE, || matches!(process.try_wait(), Ok(Some(_)))) {
        let _ = process.kill();
    }
    match process.wait() {
        _ if is_late => anyhow!("the new process was not ready within {START_TIMEOUT:?}"),
        Ok(status) => anyhow!("the new process ended with {status}"),
        Err(error) => error.into(),
    }
}

pub fn stop(process: &Child) {
    let _ = kill_process(Pid::from_child(process), Signal::TERM);
}

/// Whether `condition` came true in time.
pub fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let give_up = Instant::now() + timeout;
    while !condition() {
        if Instant::now() >= give_up {
            return false;
        }
        thread::sleep(POLL);
    }
    true
}
