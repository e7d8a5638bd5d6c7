//! The arrivals that wait for a connection, and the workers that wait for an arrival.
//!
//! A worker outlives its connections, so that a connection costs no allocation, and so that the
//! list of free workers never names one that has gone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_io::task::{self, TaskId};
use highwater_io::{now, spawn};

use super::arrivals::Calls;
use super::{Group, source, worker};
use crate::client::Failure;
use crate::load::plan::{Pacing, Plan};
use crate::results::Outcome;
use crate::schedule::Shard;

// A connection costs both ends about five requests. A pool that opened one for every arrival
// during a hiccup of a few milliseconds was seen to turn 50,000 requests a second into a storm of
// 18,000 connections. So a pool without a limit grows at once only within an allowance. Past it,
// an arrival first waits a little for a connection to come free.
const GROWTH_BURST: u32 = 256;
const GROWTH_INTERVAL: Duration = Duration::from_millis(1);
const MAX_GROWTH_DELAY: Duration = Duration::from_millis(100);

const NO_CONNECTION: Failure = Failure::new(
    Outcome::TimedOut,
    "it timed out waiting for one of the --connections to come free",
);

/// An arrival: one request, or a session of them.
#[derive(Clone, Copy)]
pub struct Pending {
    pub number: u64,
    pub due: Instant,
    /// Whether it belongs to the measured window.
    pub is_measured: bool,
}

pub struct Pool {
    limit: Option<u64>,
    /// How long an arrival past the allowance waits. A session needs its own connection anyway.
    growth_delay: Duration,
    /// From when the allowance has a connection to give.
    allowed_at: Cell<Instant>,
    workers: Cell<u64>,
    backlog: RefCell<VecDeque<Pending>>,
    free: RefCell<VecDeque<TaskId>>,
    /// By task index: whether it is in `free`.
    listed: RefCell<Vec<bool>>,
    /// How many tickets a closed loop has issued.
    issued: Cell<u64>,
    /// What they ask for, in a scripted workload.
    calls: Option<RefCell<Calls>>,
}

impl Pool {
    pub fn new(plan: &Plan, shard: Shard, calls: Option<Calls>) -> Self {
        let (workers, backlog, free, listed, issued) = Default::default();
        Self {
            limit: plan.connections.map(|total| shard.part_of(total.into())),
            growth_delay: match (plan.connections, plan.options.requests_per_conn) {
                (None, None) => MAX_GROWTH_DELAY.min(plan.options.timeout / 10),
                _ => Duration::ZERO,
            },
            allowed_at: Cell::new(now() - GROWTH_INTERVAL * GROWTH_BURST),
            workers,
            backlog,
            free,
            listed,
            issued,
            calls: calls.map(RefCell::new),
        }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.borrow().len()
    }

    pub fn push(&self, pending: Pending) {
        self.backlog.borrow_mut().push_back(pending);
    }

    /// Has the current task woken when there is an arrival for it.
    pub fn wait_for_request(&self) {
        let (id, mut listed) = (task::current(), self.listed.borrow_mut());
        if listed.len() <= id.index() {
            listed.resize(id.index() + 1, false);
        }
        if !std::mem::replace(&mut listed[id.index()], true) {
            self.free.borrow_mut().push_back(id);
        }
    }

    /// Starts every worker of a closed loop.
    pub fn fill(&self, group: &Rc<Group>) {
        (0..self.limit.unwrap_or_default()).for_each(|_| self.add_worker(group));
    }

    /// When [`Self::dispatch`] next has something to do, if no worker comes free before.
    pub fn next_dispatch(&self) -> Option<Instant> {
        let oldest = self.backlog.borrow().front()?.due;
        if self.free.borrow().is_empty() {
            self.is_below_limit()
                .then(|| self.allowed_at.get().min(oldest + self.growth_delay))
        } else {
            Some(now())
        }
    }

    /// Wakes or starts a worker for each waiting arrival. Says whether it found any.
    ///
    /// A pool of a given size uses all of its connections in turn. Otherwise the one that was
    /// used last is used again, and the pool stays as small as it can.
    pub fn dispatch(&self, group: &Rc<Group>) -> bool {
        let mut found = false;
        for pending in self.backlog.borrow().iter() {
            let free = match self.limit {
                None => self.free.borrow_mut().pop_back(),
                Some(_) if self.is_below_limit() => None,
                Some(_) => self.free.borrow_mut().pop_front(),
            };
            match free {
                Some(id) => {
                    self.listed.borrow_mut()[id.index()] = false;
                    id.wake();
                }
                None if self.is_below_limit() && self.may_grow_for(pending) => {
                    self.add_worker(group)
                }
                None => break,
            }
            found = true;
        }
        found
    }

    fn may_grow_for(&self, pending: &Pending) -> bool {
        let allowed = self.allowed_at.get() <= now();
        if allowed {
            let full = now() - GROWTH_INTERVAL * GROWTH_BURST;
            self.allowed_at.update(|at| at.max(full) + GROWTH_INTERVAL);
        }
        allowed || pending.due + self.growth_delay <= now()
    }

    fn is_below_limit(&self) -> bool {
        self.limit.is_none_or(|limit| self.workers.get() < limit)
    }

    fn add_worker(&self, group: &Rc<Group>) {
        self.workers.update(|count| count + 1);
        spawn(worker::run(Rc::clone(group), None));
    }
}

impl Group {
    pub fn pending(&self, number: u64, due: Instant) -> Pending {
        Pending {
            number,
            due,
            is_measured: due >= self.window_start,
        }
    }

    pub fn is_closed_loop(&self) -> bool {
        matches!(self.plan.pacing, Pacing::Closed)
    }

    /// The arrival that has waited longest. In a closed loop there is always one, due now.
    pub fn next_pending(&self) -> Option<Pending> {
        let (pool, now) = (&self.pool, now());
        if self.is_closed_loop() {
            let turn = pool.issued.replace(pool.issued.get() + 1);
            let number = turn * u64::from(self.shard.count) + u64::from(self.shard.index);
            let pending = (now < self.window_end.get()).then(|| self.pending(number, now))?;
            if let (Some(calls), Some(call_table)) = (&pool.calls, &self.call_table) {
                call_table.admit(pending, calls.borrow_mut().next()?, None);
            }
            return Some(pending);
        }
        loop {
            let pending = pool.backlog.borrow_mut().pop_front()?;
            if now < pending.due + self.plan.options.timeout {
                return Some(pending);
            }
            source::abandon(self, pending, &NO_CONNECTION);
        }
    }
}
