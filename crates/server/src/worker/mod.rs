//! One thread with its own loop, listeners, connections and cache.

mod accept;
mod turn;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Instant;

use anyhow::Context as _;

use highwater_io::{DriverKind, EventLoop, Options};

use crate::config::Config;
use crate::connection::Context;
use crate::handler::files::{self, Files};
use crate::observe::access_log::{AccessLog, Sink};
use crate::observe::notice;
pub use accept::Listening;
pub use turn::{Intake, Settings, Turns};

/// What all workers have in common. None of it is locked on a cache hit.
pub struct Shared {
    pub config: Config,
    pub files: Arc<files::Shared>,
    pub access_log: Option<Sink>,
    /// For each worker.
    pub max_connections: usize,
    pub stopping: AtomicBool,
}

/// What a worker tells the supervisor once it is ready.
pub struct Started {
    pub driver: DriverKind,
    pub uring_refusal: Option<io::Error>,
    /// Makes the worker look at [`Shared::stopping`].
    pub waker: Waker,
}

pub struct Worker {
    shared: Arc<Shared>,
    turns: Turns,
}

impl Worker {
    pub fn start(
        shared: Arc<Shared>,
        listeners: Vec<Listening>,
    ) -> anyhow::Result<(Self, Started)> {
        let config = &shared.config;
        let options = config.dispatch.io_options();
        let (event_loop, uring_refusal) =
            match config.dispatch.driver {
                None => EventLoop::best(options).context("cannot start an event loop")?,
                Some(driver) => {
                    let event_loop = EventLoop::new(Options { driver, ..options }).with_context(|| {
                    format!("cannot use the {driver} driver (--driver auto finds one that works)")
                })?;
                    (event_loop, None)
                }
            };
        let context = Rc::new(Context::new(
            config,
            Files::new(Arc::clone(&shared.files)),
            shared.access_log.clone().map(AccessLog::new),
        ));
        let settings = Settings {
            dispatch: config.dispatch,
            max_connections: shared.max_connections,
            intake: Intake::Continuous,
        };
        let started = Started {
            driver: event_loop.driver(),
            uring_refusal,
            waker: event_loop.waker(),
        };
        let turns = Turns::new(event_loop, listeners, context, settings)
            .context("cannot watch a listener")?;
        Ok((Self { shared, turns }, started))
    }

    pub fn run(mut self) -> io::Result<()> {
        while !self.shared.stopping.load(Ordering::Relaxed) {
            self.turns.turn(None)?;
        }
        self.drain()
    }

    /// Stops listening, and finishes the responses in flight.
    fn drain(mut self) -> io::Result<()> {
        let deadline = Instant::now() + self.shared.config.timeouts.shutdown;
        self.turns.begin_draining()?;
        while self.turns.open_connections() > 0 && highwater_io::now() < deadline {
            self.turns.turn(Some(deadline))?;
        }
        if let unfinished @ 1.. = self.turns.open_connections() {
            notice::post(format!(
                "--shutdown-timeout has passed: closing {unfinished} connection(s)"
            ));
        }
        Ok(())
    }
}
