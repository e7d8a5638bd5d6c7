//! One loop with its own connections and cache. A model decides who runs it, and for how long.

mod accept;
mod admission;
pub mod listen_queue;
mod plan;
mod syn_filter;
mod turn;

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use highwater_io::{DriverKind, EventLoop};

use crate::config::{Dispatch, ListenerOptions};
use crate::handler::files::Files;
use crate::proto::Context;
use crate::telemetry::access_log::AccessLog;
use crate::telemetry::{error_log, panics};
pub use accept::{Listening, is_connections_fault};
pub use plan::{Plan, SharedPlan, Shares};
pub use syn_filter::SynFilter;
use turn::{Settings, Turns};

/// What a worker tells its model once it is ready.
pub struct Started {
    pub driver: DriverKind,
    pub uring_refusal: Option<io::Error>,
    /// Ends the worker's turn, from any thread.
    pub waker: Waker,
}

/// A non-blocking connection that no loop holds yet.
pub struct Accepted {
    pub socket: OwnedFd,
    pub peer: Option<IpAddr>,
    pub options: ListenerOptions,
}

pub struct Worker {
    context: Rc<Context>,
    shutdown_timeout: Duration,
    turns: Turns,
}

impl Worker {
    /// `index` is below [`Shares::workers`], and no other living worker has it.
    pub fn start(
        shared: &SharedPlan,
        index: usize,
        listeners: Vec<Listening>,
    ) -> anyhow::Result<(Self, Started)> {
        let config = &shared.config;
        let (event_loop, uring_refusal) = open_loop(&config.dispatch)?;
        panics::contain(shared.counters(index));
        let context = Rc::new(Context::new(
            config,
            Arc::clone(&shared.service),
            Files::new(Arc::clone(&shared.files), shared.counters(index)),
            shared.access_log.clone().map(AccessLog::new),
            shared.shares.descriptor_slots,
            shared.counters(index),
        ));
        let settings = Settings {
            dispatch: config.dispatch,
            table: shared.table,
            max_connections: shared.shares.connections_of(index),
        };
        let started = Started {
            driver: event_loop.driver(),
            uring_refusal,
            waker: event_loop.waker(),
        };
        let turns = Turns::new(event_loop, listeners, Rc::clone(&context), settings)
            .context("cannot watch a listener")?;
        let worker = Self {
            context,
            shutdown_timeout: config.timeouts.shutdown,
            turns,
        };
        Ok((worker, started))
    }

    /// Sleeps no longer than until `deadline`, or until a signal is caught.
    #[inline]
    pub fn turn(&mut self, deadline: Option<Instant>) -> anyhow::Result<()> {
        self.turns.turn(deadline).context("a worker's loop failed")
    }

    pub fn adopt(&mut self, connection: Accepted) {
        self.turns
            .adopt(connection.socket, connection.peer, connection.options);
    }

    pub fn open_connections(&self) -> usize {
        self.turns.open_connections()
    }

    /// Since when the quietest client has kept this worker waiting.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.context.connections.waiting_since()
    }

    /// Has the next turn close a connection that is stalled or idle, if there is one.
    pub fn make_room(&self) {
        self.context.connections.evict_some(highwater_io::now());
    }

    pub fn close_cached_files(&self) {
        self.context.files.close_cached();
    }

    pub fn reload(&mut self, shared: &SharedPlan) {
        let (config, log) = (&shared.config, shared.access_log.clone());
        self.shutdown_timeout = config.timeouts.shutdown;
        self.context
            .reload(config, Arc::clone(&shared.service), log.map(AccessLog::new));
    }

    /// Leaves the listeners to a successor, and closes each connection after its next response.
    pub fn retire_listeners(&mut self) {
        self.turns.stop_listening();
        self.context.connections.close_after_next_response();
    }

    /// Stops listening, and finishes the responses in flight.
    pub fn drain(mut self) -> anyhow::Result<()> {
        let deadline = Instant::now() + self.shutdown_timeout;
        self.turns
            .begin_draining()
            .context("a worker's loop failed")?;
        while self.open_connections() > 0 && highwater_io::now() < deadline {
            self.turn(Some(deadline))?;
        }
        if let unfinished @ 1.. = self.open_connections() {
            error_log::post(format!(
                "--shutdown-timeout has passed: closing {unfinished} connection(s)"
            ));
        }
        Ok(())
    }
}

/// Also gives the reason why io_uring was refused, if the choice was ours and it was.
fn open_loop(dispatch: &Dispatch) -> anyhow::Result<(EventLoop, Option<io::Error>)> {
    let options = dispatch.io_options();
    let Some(driver) = dispatch.driver else {
        return EventLoop::best(options).context("cannot start an event loop");
    };
    let event_loop = EventLoop::new(options).with_context(|| {
        format!("cannot use the {driver} driver (--driver auto finds one that works)")
    })?;
    Ok((event_loop, None))
}
