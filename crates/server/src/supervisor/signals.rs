//! What each signal asks for.

use std::io::{self, IsTerminal};
use std::thread;

use anyhow::Context;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::reload_socket::Requester;

pub enum Request {
    Stop,
    /// From `highwater reload`, it has someone to answer.
    Reload(Option<Requester>),
    ReapOrphans,
    ReopenLogs,
    Upgrade,
}

pub fn forward(take: impl Fn(Request) + Send + 'static) -> anyhow::Result<()> {
    // SIGXFSZ is caught only so that a log which reaches a size limit fails like a full disk.
    let caught = [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ];
    // A container's first process becomes the parent of every orphan in it.
    let as_init = (std::process::id() == 1).then_some(SIGCHLD);
    let mut signals =
        Signals::new(caught.into_iter().chain(as_init)).context("cannot catch signals")?;
    let has_terminal = || io::stderr().is_terminal();
    let mut had_terminal = has_terminal();
    let forward = move || {
        for signal in signals.forever() {
            match signal {
                SIGTERM | SIGINT => take(Request::Stop),
                // The terminal has closed, so this SIGHUP is a hang-up and not a reload.
                SIGHUP if had_terminal && !has_terminal() => {
                    had_terminal = false;
                    take(Request::Stop);
                }
                SIGHUP => take(Request::Reload(None)),
                SIGCHLD => take(Request::ReapOrphans),
                SIGUSR1 => take(Request::ReopenLogs),
                SIGUSR2 => take(Request::Upgrade),
                _ => {}
            }
        }
    };
    thread::Builder::new()
        .name("signals".into())
        .spawn(forward)
        .context("cannot start a thread")?;
    Ok(())
}
