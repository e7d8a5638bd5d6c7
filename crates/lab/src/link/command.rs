//! Runs a command behind a link, and passes signals on to it.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Link;

/// After the command, the link stays until it has been empty for `QUIET`, or for `LINGER`.
const QUIET: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_secs(5);

/// Runs `words` behind `link`, and gives the exit status that a shell would.
pub fn run(link: &Link, words: &[OsString]) -> Result<ExitCode> {
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut command = Command::new(&words[0]);
    highwater_io::process::signal_when_orphaned(command.args(&words[1..]), Signal::TERM);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("highwater-lab: cannot run {:?}: {error}", words[0]);
            // As a shell would, since 1 and 2 could be the command's own.
            return Ok(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }
            .into());
        }
    };
    // The gateway needs two descriptors for a connection. The limit is raised only after the spawn,
    // so that the command inherits the original.
    let _ = highwater_io::process::raise_descriptor_limit();
    let status = wait(&mut child, &mut signals)?;
    if status.signal().is_none() {
        drain(link, &mut signals);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// Passes signals on, except those that a terminal has sent to the command too.
fn wait(child: &mut Child, signals: &mut Signals) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for number in signals.wait().filter(|&number| number != SIGCHLD) {
            let typed = [SIGINT, SIGQUIT].contains(&number) && io::stdin().is_terminal();
            if let Some(signal) = Signal::from_named_raw(number).filter(|_| !typed) {
                kill_process(Pid::from_child(child), signal)?;
            }
        }
    }
}

/// Waits for the packets that the command sent last to arrive.
fn drain(link: &Link, signals: &mut Signals) {
    let start = Instant::now();
    while start.elapsed() < LINGER && signals.pending().all(|number| number == SIGCHLD) {
        let (was_busy, before) = (link.has_packets_in_flight(), link.counters());
        sleep(QUIET);
        if !was_busy && link.counters().packets() == before.packets() {
            return;
        }
    }
}
