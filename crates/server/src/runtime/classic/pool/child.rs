//! One worker of a classic model, from its start to its exit.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::Pool;
use super::scoreboard::Slot;
use crate::config::AcceptLimit;
use crate::runtime::{Report, attempt};
use crate::worker::{Accepted, Worker};

/// How soon to accept again when the system had no room for a connection.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// A worker's event loop does not run while it waits to accept. It gets a few more turns, this far
/// apart, to finish leftover work such as flushing log lines.
const CLEANUP_INTERVAL: Duration = Duration::from_millis(110);
const CLEANUP_TURNS: u32 = 3;

pub enum Job {
    /// Accept, serve those to their end, and accept again.
    Pool,
    Serve(Accepted),
}

/// Calls `stop_listening` as soon as this worker will accept no more.
pub fn run(pool: &Pool, slot: Slot, job: Job, stop_listening: impl FnOnce()) {
    let outcome = attempt(|| match job {
        Job::Pool => Child::start(pool, slot)?.work_in_pool(stop_listening),
        Job::Serve(connection) => {
            stop_listening();
            Child::start(pool, slot)?.work_for(connection)
        }
    });
    if let Err(reason) = outcome {
        (pool.report)(Report::Died(reason));
    }
}

struct Child<'a> {
    pool: &'a Pool,
    slot: Slot,
    worker: Worker,
}

impl<'a> Child<'a> {
    fn start(pool: &'a Pool, slot: Slot) -> anyhow::Result<Self> {
        let (worker, _) = Worker::start(&pool.shared, slot.index, Vec::new())?;
        Ok(Self { pool, slot, worker })
    }

    fn work_for(mut self, connection: Accepted) -> anyhow::Result<()> {
        self.slot.register();
        self.worker.adopt(connection);
        self.serve()?;
        self.finish()
    }

    fn work_in_pool(mut self, stop_listening: impl FnOnce()) -> anyhow::Result<()> {
        let pool = self.pool;
        let waiter = pool.listeners.waiter().context("cannot watch a listener")?;
        self.slot.register();
        pool.control.notify();
        let mut cleanup_turns = 0;
        while !pool.is_stopping() {
            let timeout = (cleanup_turns > 0).then_some(CLEANUP_INTERVAL);
            if waiter.wait(timeout).context("cannot wait for a client")? {
                self.accept();
                self.serve()?;
                cleanup_turns = CLEANUP_TURNS;
            } else if cleanup_turns > 0 {
                self.worker.turn(Some(Instant::now()))?;
                cleanup_turns -= 1;
            }
        }
        // Closing a listener resets the connections in its queue, so accept them first.
        if pool.control.is_stopping() && self.worker.open_connections() == 0 {
            self.accept();
        }
        drop(waiter);
        stop_listening();
        self.finish()
    }

    fn accept(&mut self) {
        let shared = &self.pool.shared;
        let room = shared.shares.connections_of(self.slot.index);
        let limit = match shared.table.tuning().accept_limit {
            AcceptLimit::Auto => 1,
            AcceptLimit::AtMost(count) => room.min(count.get()),
            AcceptLimit::Unlimited => room,
        };
        let (counters, mut batch) = (shared.counters(self.slot.index), Vec::new());
        let outcome = (self.pool.listeners).accept(limit, counters, |one| batch.push(one));
        if let Err(error) = outcome {
            let reason = format!("cannot accept a connection: {error}");
            (self.pool.report)(Report::Shortage(reason));
            self.worker.close_cached_files();
            if batch.is_empty() {
                thread::sleep(ACCEPT_RETRY);
            }
        }
        batch.into_iter().for_each(|one| self.worker.adopt(one));
    }

    /// Runs the event loop until no connection is left, or the server stops.
    fn serve(&mut self) -> anyhow::Result<()> {
        loop {
            let open = self.worker.open_connections();
            self.slot.publish(open, self.worker.waiting_since());
            if open == 0 || self.pool.is_stopping() {
                return Ok(());
            }
            if self.slot.take_eviction_request() {
                self.worker.make_room();
            }
            self.worker.turn(None)?;
        }
    }

    fn finish(self) -> anyhow::Result<()> {
        self.slot.begin_draining();
        self.slot.publish(self.worker.open_connections(), None);
        if self.worker.open_connections() > 0 {
            self.worker.drain()?;
        }
        self.slot.publish(0, None);
        Ok(())
    }
}
