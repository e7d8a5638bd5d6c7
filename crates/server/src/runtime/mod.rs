//! Concurrency models. Every one runs the same [`Worker`](crate::worker::Worker): a model decides
//! only who runs a loop, and how many connections each loop holds.
//!
//! A model starts in two steps, because a process may fork only while it has no threads:
//! [`prepare`] before the supervisor starts any, and [`Prepared::start`] after.

mod classic;
mod config_watch;
mod event;

use std::sync::Arc;

use crate::config::Model;
use crate::telemetry::access_log::Sink;
use crate::worker::{Listening, Plan, SharedPlan};
use classic::{forked, inetd, pool};

/// What a model tells the supervisor.
pub enum Report {
    /// Every worker has started.
    Ready {
        drivers: String,
        uring_refusal: Option<String>,
    },
    /// A worker has died, for this reason.
    Died(String),
    /// New connections have to wait, for this reason.
    Shortage(String),
    /// Every worker has the configuration that was last given.
    Reloaded,
    /// The last report.
    Ended(Result<(), String>),
}

/// Takes reports from any thread.
pub type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

/// A model that has forked, if it needs to, and does not serve yet.
pub struct Prepared(Kind);

enum Kind {
    Loops(Plan, Vec<event::Source>),
    Threads(Plan, Vec<Listening>),
    Processes(forked::Forked),
}

/// A running model. Dropping it kills its remaining processes.
pub trait Running {
    /// Stops listening, and finishes the responses in flight.
    fn stop(&mut self);

    /// Stops listening after an upgrade. The event model lets open connections finish without a
    /// deadline.
    fn retire_listeners(&mut self) {
        self.stop();
    }

    /// Only the event model supports a reload.
    fn reload(&mut self, _shared: Arc<SharedPlan>) {
        unreachable!("this model cannot reload");
    }
}

/// How many sockets the model wants on each address.
pub fn sockets_per_address(plan: &Plan) -> usize {
    match plan.config.dispatch.model {
        Model::Event => plan.shares.workers,
        _ => 1,
    }
}

/// `listeners` has [`sockets_per_address`] sets, each with a socket for every address. A process
/// that is forked begins with `after_fork`.
pub fn prepare(
    plan: Plan,
    listeners: Vec<Vec<Listening>>,
    after_fork: impl FnOnce(),
) -> anyhow::Result<Prepared> {
    let sets = listeners.into_iter();
    Ok(Prepared(match plan.config.dispatch.model {
        Model::Event => Kind::Loops(plan, sets.map(event::Source::Listeners).collect()),
        Model::Inetd => {
            let connection = inetd::take_connection(&plan.config)?;
            Kind::Loops(plan, vec![event::Source::Connection(connection)])
        }
        Model::ThreadPool | Model::ThreadPerConn => Kind::Threads(plan, sets.flatten().collect()),
        Model::Prefork | Model::Fork => Kind::Processes(forked::Forked::new(
            plan,
            sets.flatten().collect(),
            after_fork,
        )?),
    }))
}

impl Prepared {
    pub fn start(self, log: Option<Sink>, report: Reporter) -> anyhow::Result<Box<dyn Running>> {
        Ok(match self.0 {
            Kind::Loops(plan, sources) => Box::new(event::start(plan.share(log), sources, report)?),
            Kind::Threads(plan, listeners) => {
                Box::new(pool::start_threads(plan.share(log), listeners, report)?)
            }
            Kind::Processes(forked) => Box::new(forked.start(log, report)?),
        })
    }
}

/// Runs `work`, and turns its failure or panic into a reason.
pub fn attempt(work: impl FnOnce() -> anyhow::Result<()>) -> Result<(), String> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|error| format!("{error:#}")),
        Err(_) => Err("an internal error".into()),
    }
}
