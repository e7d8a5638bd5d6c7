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

use super::steps::Calls;
use super::{Lane, feed, worker};
use crate::client::Failure;
use crate::load::plan::{Pace, Plan};
use crate::results::Outcome;
use crate::schedule::Shard;

// A connection costs both ends about five requests. A pool that opened one for every arrival
// during a hiccup of a few milliseconds was seen to turn 50,000 requests a second into a storm of
// 18,000 connections. So a pool without a limit grows at once only within an allowance. Past it,
// an arrival first waits a little for a connection to come free.
const ALLOWANCE: u32 = 256;
const ALLOWANCE_REFILL: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_millis(100);

const NO_CONNECTION: Failure = Failure::new(
    Outcome::TimedOut,
    "it timed out waiting for one of the --connections to come free",
);

/// An arrival: one request, or a session of them.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub number: u64,
    pub due: Instant,
    /// Whether it belongs to the measured window.
    pub counts: bool,
}

pub struct Pool {
    limit: Option<u64>,
    /// How long an arrival past the allowance waits. A session needs its own connection anyway.
    patience: Duration,
    /// From when the allowance has a connection to give.
    allowed_at: Cell<Instant>,
    workers: Cell<u64>,
    backlog: RefCell<VecDeque<Ticket>>,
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
            patience: match (plan.connections, plan.options.requests_per_conn) {
                (None, None) => PATIENCE.min(plan.options.timeout / 10),
                _ => Duration::ZERO,
            },
            allowed_at: Cell::new(now() - ALLOWANCE_REFILL * ALLOWANCE),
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

    pub fn push(&self, ticket: Ticket) {
        self.backlog.borrow_mut().push_back(ticket);
    }

    /// Has the current task woken when there is an arrival for it.
    pub fn offer_room(&self) {
        let (id, mut listed) = (task::current(), self.listed.borrow_mut());
        if listed.len() <= id.index() {
            listed.resize(id.index() + 1, false);
        }
        if !std::mem::replace(&mut listed[id.index()], true) {
            self.free.borrow_mut().push_back(id);
        }
    }

    /// Starts every worker of a closed loop.
    pub fn fill(&self, lane: &Rc<Lane>) {
        (0..self.limit.unwrap_or_default()).for_each(|_| self.add_worker(lane));
    }

    /// When [`Self::staff`] next has something to do, if no worker comes free before.
    pub fn next_staffing(&self) -> Option<Instant> {
        let oldest = self.backlog.borrow().front()?.due;
        if self.free.borrow().is_empty() {
            self.has_vacancy()
                .then(|| self.allowed_at.get().min(oldest + self.patience))
        } else {
            Some(now())
        }
    }

    /// Wakes or starts a worker for each waiting arrival. Says whether it found any.
    ///
    /// A pool of a given size uses all of its connections in turn. Otherwise the one that was
    /// used last is used again, and the pool stays as small as it can.
    pub fn staff(&self, lane: &Rc<Lane>) -> bool {
        let mut found = false;
        for ticket in self.backlog.borrow().iter() {
            let free = match self.limit {
                None => self.free.borrow_mut().pop_back(),
                Some(_) if self.has_vacancy() => None,
                Some(_) => self.free.borrow_mut().pop_front(),
            };
            match free {
                Some(id) => {
                    self.listed.borrow_mut()[id.index()] = false;
                    id.wake();
                }
                None if self.has_vacancy() && self.may_grow_for(ticket) => self.add_worker(lane),
                None => break,
            }
            found = true;
        }
        found
    }

    fn may_grow_for(&self, ticket: &Ticket) -> bool {
        let allowed = self.allowed_at.get() <= now();
        if allowed {
            let full = now() - ALLOWANCE_REFILL * ALLOWANCE;
            self.allowed_at.update(|at| at.max(full) + ALLOWANCE_REFILL);
        }
        allowed || ticket.due + self.patience <= now()
    }

    fn has_vacancy(&self) -> bool {
        self.limit.is_none_or(|limit| self.workers.get() < limit)
    }

    fn add_worker(&self, lane: &Rc<Lane>) {
        self.workers.update(|count| count + 1);
        spawn(worker::run(Rc::clone(lane), None));
    }
}

impl Lane {
    pub fn ticket(&self, number: u64, due: Instant) -> Ticket {
        Ticket {
            number,
            due,
            counts: due >= self.window_start,
        }
    }

    pub fn is_closed_loop(&self) -> bool {
        matches!(self.plan.pace, Pace::Closed)
    }

    /// The arrival that has waited longest. In a closed loop there is always one, due now.
    pub fn next_ticket(&self) -> Option<Ticket> {
        let (pool, now) = (&self.pool, now());
        if self.is_closed_loop() {
            let turn = pool.issued.replace(pool.issued.get() + 1);
            let number = turn * u64::from(self.shard.count) + u64::from(self.shard.index);
            let ticket = (now < self.window_end.get()).then(|| self.ticket(number, now))?;
            if let (Some(calls), Some(script)) = (&pool.calls, &self.script) {
                script.admit(ticket, calls.borrow_mut().next()?, None);
            }
            return Some(ticket);
        }
        loop {
            let ticket = pool.backlog.borrow_mut().pop_front()?;
            if now < ticket.due + self.plan.options.timeout {
                return Some(ticket);
            }
            feed::abandon(self, ticket, &NO_CONNECTION);
        }
    }
}
