//! The models in which a loop holds one connection, or a few: a foreman, and a crew of workers.
//!
//! |                               | threads           | processes |
//! | ----------------------------- | ----------------- | --------- |
//! | a pool, whose members accept  | `thread-pool`     | `prefork` |
//! | a worker for each connection  | `thread-per-conn` | `fork`    |
//!
//! The columns differ only in [`hiring`]. Everything else that foreman and workers tell each other
//! goes through the [`roster`], which is shared memory in both.

mod entrance;
mod foreman;
mod hiring;
mod member;
mod orders;
mod roster;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Context;
use highwater_io::fork;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};

use crate::runtime::{Report, Reporter, Running, attempt};
use crate::worker::{Listening, Shared};
use entrance::Entrance;
use foreman::Foreman;
use hiring::{Processes, Threads};
pub use orders::{Bell, Orders};
use roster::Roster;

/// What the foreman and the workers have in common. A forked worker has a copy.
struct Workshop {
    shared: Arc<Shared>,
    entrance: Entrance,
    roster: Roster,
    orders: Orders,
    /// This process alone has had SIGTERM or SIGINT.
    signalled: Arc<AtomicBool>,
    report: Reporter,
}

impl Workshop {
    fn new(
        shared: Arc<Shared>,
        listeners: Vec<Listening>,
        orders: Orders,
        report: Reporter,
    ) -> anyhow::Result<Arc<Self>> {
        fork::allow_nudges().context("cannot catch signals")?;
        Ok(Arc::new(Self {
            entrance: Entrance::new(listeners),
            roster: Roster::new(shared.shares.workers),
            signalled: Arc::default(),
            shared,
            orders,
            report,
        }))
    }

    fn is_stopping(&self) -> bool {
        self.orders.is_stopping() || self.signalled.load(Ordering::Relaxed)
    }
}

impl Running for Orders {
    fn stop(&mut self) {
        Orders::stop(self);
    }
}

/// Starts a thread that is the foreman of threads.
pub fn start_threads(
    shared: Arc<Shared>,
    listeners: Vec<Listening>,
    report: Reporter,
) -> anyhow::Result<Orders> {
    let (orders, bell) = Orders::new()?;
    let shop = Workshop::new(shared, listeners, orders.clone(), Arc::clone(&report))?;
    let run = move || Foreman::new(shop, bell, Threads::new()).run();
    thread::Builder::new()
        .name("foreman".into())
        .spawn(move || report(Report::Ended(attempt(run))))
        .context("cannot start a thread")?;
    Ok(orders)
}

/// Makes this process, which must have no threads, the foreman of processes until they have ended.
pub fn run_processes(
    shared: Arc<Shared>,
    listeners: Vec<Listening>,
    orders: Orders,
    bell: Bell,
    report: Reporter,
) -> anyhow::Result<()> {
    let _ = rustix::thread::set_name(c"foreman");
    let shop = Workshop::new(shared, listeners, orders, report)?;
    // The workers inherit these: Ctrl-C reaches the whole process group, and must kill none of it.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, Arc::clone(&shop.signalled))?;
        shop.orders.ring_on(signal)?;
    }
    // These are the supervisor's, and `killall` sends them to every process.
    for signal in [SIGHUP, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    // A file that reaches a size limit is to fail like a full disk.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    shop.orders.ring_on(SIGCHLD)?;
    Foreman::new(shop, bell, Processes::default()).run()
}
