//! Starts and reaps workers, up to their limit. A pool is kept full; the other models start a
//! worker for each connection. When all workers are busy and clients wait, the longest-idle
//! connections are closed.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::child::{ACCEPT_RETRY, Job};
use super::listeners::Wakeup;
use super::scoreboard::{ChildState, Slot};
use super::spawn::{Exited, Spawner};
use super::{Notifier, Pool};
use crate::runtime::Report;

/// How often to replace dead workers, and to check for clients waiting in the listen queue.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How often to wake workers that have not yet seen the stop.
const STOP_RETRY: Duration = Duration::from_millis(10);
/// The time that a worker gets to exit after the shutdown timeout.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub struct Manager<H> {
    pool: Arc<Pool>,
    notifier: Notifier,
    spawner: H,
    /// When each slot's worker started. Slots past the end have never been used.
    started_at: Vec<Option<Instant>>,
    free_slots: Vec<usize>,
    next_check: Instant,
}

impl<H: Spawner> Manager<H> {
    pub fn new(pool: Arc<Pool>, notifier: Notifier, spawner: H) -> Self {
        Self {
            pool,
            notifier,
            spawner,
            started_at: Vec::new(),
            free_slots: Vec::new(),
            next_check: Instant::now(),
        }
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        if self.has_pool() {
            self.keep_pool()?;
        } else {
            self.spawn_for_each_connection()?;
        }
        Ok(self.shut_down()?)
    }

    fn keep_pool(&mut self) -> anyhow::Result<()> {
        self.fill_pool().context("cannot start a worker")?;
        let mut is_ready = false;
        while !self.pool.is_stopping() {
            self.wait(false, Some(CHECK_INTERVAL))?;
            let is_full = self.free_count() == 0;
            if !is_ready
                && is_full
                && self
                    .occupied()
                    .all(|slot| slot.state() != ChildState::Starting)
            {
                is_ready = true;
                self.report_ready();
            }
            if self.is_check_due() {
                if let Err(error) = self.fill_pool() {
                    self.report_shortage("cannot start a worker", &error);
                }
                if self.occupied().all(Slot::is_busy) {
                    self.make_room();
                }
            }
        }
        Ok(())
    }

    fn fill_pool(&mut self) -> io::Result<()> {
        (0..self.free_count()).try_for_each(|_| self.spawn(Job::Pool))
    }

    fn spawn_for_each_connection(&mut self) -> io::Result<()> {
        self.report_ready();
        while !self.pool.is_stopping() {
            if self.free_count() == 0 {
                if self.is_check_due() {
                    self.make_room();
                }
                self.wait(false, Some(CHECK_INTERVAL))?;
            } else if self.wait(true, None)?.by_client && !self.accept_and_spawn() {
                if self.is_check_due() {
                    self.evict_for(self.pool.listeners.waiting());
                }
                self.wait(false, Some(ACCEPT_RETRY))?;
            }
        }
        // Closing a listener resets the connections in its queue, so accept them first.
        for _ in 0..self.pool.listeners.waiting().min(self.free_count()) {
            self.accept_and_spawn();
        }
        Ok(())
    }

    /// Takes one connection at a time, since a forked worker would inherit any other. Returns false
    /// if the system has no room for it.
    fn accept_and_spawn(&mut self) -> bool {
        let (pool, mut accepted) = (&self.pool, None);
        let counters = pool.shared.counters(0);
        if let Err(error) = pool
            .listeners
            .accept(1, counters, |one| accepted = Some(one))
        {
            self.report_shortage("cannot accept a connection", &error);
            return false;
        }
        let spawned = accepted.map_or(Ok(()), |connection| self.spawn(Job::Serve(connection)));
        spawned
            .inspect_err(|error| self.report_shortage("cannot start a worker", error))
            .is_ok()
    }

    fn shut_down(&mut self) -> io::Result<()> {
        self.pool.control.stop();
        let give_up = Instant::now() + self.pool.shared.config.timeouts.shutdown + EXIT_GRACE;
        while Instant::now() < give_up {
            let not_draining = self
                .occupied()
                .filter(|slot| slot.state() != ChildState::Draining);
            let not_draining = not_draining.inspect(|&slot| self.nudge(slot)).count();
            if not_draining == 0 || !self.has_pool() {
                self.pool.listeners.close();
            }
            if self.occupied().next().is_none() {
                return Ok(());
            }
            self.wait(
                false,
                Some(if not_draining > 0 {
                    STOP_RETRY
                } else {
                    CHECK_INTERVAL
                }),
            )?;
        }
        self.spawner.kill_all();
        Ok(())
    }

    fn make_room(&self) {
        if let waiting @ 1.. = self.pool.listeners.waiting() {
            (self.pool.report)(Report::Shortage(format!(
                "all {} workers are busy: closing stalled and idle connections, while new ones wait",
                self.pool.shared.shares.workers
            )));
            self.evict_for(waiting);
        }
    }

    /// Asks the workers whose clients have been idle longest to close them. A worker ignores this
    /// if its client has become active.
    fn evict_for(&self, waiting: usize) {
        let with_time = |slot: Slot| Some((slot.waiting_since()?, slot));
        let mut candidates: Vec<_> = self.occupied().filter_map(with_time).collect();
        candidates.sort_unstable_by_key(|&(since, _)| since);
        for &(_, slot) in candidates.iter().take(waiting) {
            slot.request_eviction();
            self.nudge(slot);
        }
    }

    /// Sleeps, and then frees the slots of the workers that have exited.
    fn wait(&mut self, for_clients: bool, timeout: Option<Duration>) -> io::Result<Wakeup> {
        let listeners = &self.pool.listeners;
        let woken = listeners.wait(self.notifier.as_fd(), for_clients, timeout)?;
        if woken.by_notification {
            self.notifier.clear();
            while let Some(exited) = self.spawner.reap() {
                self.free_slot(&exited);
            }
        }
        Ok(woken)
    }

    /// Needs a free slot. Reusing the latest freed one touches the fewest scoreboard pages.
    fn spawn(&mut self, job: Job) -> io::Result<()> {
        let index = self.free_slots.pop().unwrap_or_else(|| {
            self.started_at.push(None);
            self.started_at.len() - 1
        });
        let slot = self.pool.scoreboard.slot(index);
        slot.clear();
        let spawned = self.spawner.spawn(&self.pool, slot, job);
        match spawned {
            Ok(()) => self.started_at[index] = Some(Instant::now()),
            Err(_) => self.free_slots.push(index),
        }
        spawned
    }

    fn free_slot(&mut self, exited: &Exited) {
        let (now, counters) = (Instant::now(), self.pool.shared.counters(exited.slot));
        let started_at = self.started_at[exited.slot].take().unwrap_or(now);
        self.free_slots.push(exited.slot);
        let Some(signal) = exited.killed_by else {
            return;
        };
        if self.has_pool() {
            counters.writer_died(now);
        } else if self.pool.scoreboard.slot(exited.slot).is_busy() {
            counters.closed(counters.stamp(started_at), now);
        }
        (self.pool.report)(Report::Died(format!("killed by signal {signal}")));
    }

    fn is_check_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next_check;
        if is_due {
            self.next_check = now + CHECK_INTERVAL;
        }
        is_due
    }

    fn nudge(&self, slot: Slot) {
        if let Some(thread) = slot.thread() {
            self.spawner.nudge(thread);
        }
    }

    fn occupied(&self) -> impl Iterator<Item = Slot> {
        let indices = (0..self.started_at.len()).filter(|&index| self.started_at[index].is_some());
        indices.map(|index| self.pool.scoreboard.slot(index))
    }

    fn free_count(&self) -> usize {
        self.pool.shared.shares.workers - self.started_at.len() + self.free_slots.len()
    }

    fn has_pool(&self) -> bool {
        self.pool.shared.config.dispatch.model.has_pool()
    }

    fn report_ready(&self) {
        let options = self.pool.shared.config.dispatch.io_options();
        (self.pool.report)(Report::Ready {
            drivers: options.driver.to_string(),
            uring_refusal: None,
        });
    }

    fn report_shortage(&self, what: &str, error: &io::Error) {
        (self.pool.report)(Report::Shortage(format!("{what}: {error}")));
    }
}
