//! The models in which a loop holds one connection, or a few: one manager, and many workers.
//!
//! |                               | threads           | processes |
//! | ----------------------------- | ----------------- | --------- |
//! | a pool, whose workers accept  | `thread-pool`     | `prefork` |
//! | a worker for each connection  | `thread-per-conn` | `fork`    |
//!
//! The columns differ only in [`spawn`]. The manager and the workers communicate through the
//! [`scoreboard`], which is shared memory in both.

mod child;
mod control;
mod listeners;
mod manager;
mod scoreboard;
mod spawn;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Context;
use highwater_io::fork;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};

use crate::runtime::{Report, Reporter, Running, attempt};
use crate::worker::{Listening, SharedPlan};
pub use control::{Control, Notifier};
use listeners::SharedListeners;
use manager::Manager;
use scoreboard::Scoreboard;
use spawn::{Processes, Threads};

/// What the manager and the workers have in common. A forked worker has a copy.
struct Pool {
    shared: Arc<SharedPlan>,
    listeners: SharedListeners,
    scoreboard: Scoreboard,
    control: Control,
    /// This process alone has had SIGTERM or SIGINT.
    signalled: Arc<AtomicBool>,
    report: Reporter,
}

impl Pool {
    fn new(
        shared: Arc<SharedPlan>,
        listeners: Vec<Listening>,
        control: Control,
        report: Reporter,
    ) -> anyhow::Result<Arc<Self>> {
        fork::allow_nudges().context("cannot catch signals")?;
        Ok(Arc::new(Self {
            listeners: SharedListeners::new(listeners),
            scoreboard: Scoreboard::new(shared.shares.workers),
            signalled: Arc::default(),
            shared,
            control,
            report,
        }))
    }

    fn is_stopping(&self) -> bool {
        self.control.is_stopping() || self.signalled.load(Ordering::Relaxed)
    }
}

impl Running for Control {
    fn stop(&mut self) {
        Control::stop(self);
    }
}

/// Starts the manager in a thread. Its workers are threads too.
pub fn start_threads(
    shared: Arc<SharedPlan>,
    listeners: Vec<Listening>,
    report: Reporter,
) -> anyhow::Result<Control> {
    let (control, notifier) = Control::new()?;
    let pool = Pool::new(shared, listeners, control.clone(), Arc::clone(&report))?;
    let run = move || Manager::new(pool, notifier, Threads::new()).run();
    thread::Builder::new()
        .name("manager".into())
        .spawn(move || report(Report::Ended(attempt(run))))
        .context("cannot start a thread")?;
    Ok(control)
}

/// Runs the manager in this process, which must have no threads, until its forked workers have
/// exited.
pub fn run_processes(
    shared: Arc<SharedPlan>,
    listeners: Vec<Listening>,
    control: Control,
    notifier: Notifier,
    report: Reporter,
) -> anyhow::Result<()> {
    let _ = rustix::thread::set_name(c"foreman");
    let pool = Pool::new(shared, listeners, control, report)?;
    // Workers inherit these handlers. Ctrl-C signals the whole process group, and each process must
    // drain instead of dying.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, Arc::clone(&pool.signalled))?;
        pool.control.notify_on(signal)?;
    }
    // Only the supervisor acts on these, but `killall` sends them to every process.
    for signal in [SIGHUP, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    // Makes a write past `RLIMIT_FSIZE` fail with an error, like a full disk.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    pool.control.notify_on(SIGCHLD)?;
    Manager::new(pool, notifier, Processes::default()).run()
}
