//! The arrivals that wait for a connection, and the workers that wait for an arrival.
//!
//! A worker outlives its connections, so that a connection costs no allocation, and so that the
//! list of free workers never names one that has gone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_io::task::{self, TaskId};
use highwater_io::{now, spawn};

use super::arrivals::Calls;
use super::group::Requests;
use super::{Group, source, worker};
use crate::client::Failure;
use crate::load::plan::{Pacing, Plan};
use crate::results::Outcome;
use crate::schedule::Shard;

// A connection costs both ends about five requests. A pool that opened one for every arrival
// during a pause of a few milliseconds turned 50,000 requests a second into 18,000 connections.
// So a token bucket limits the growth of a pool that has no size. With the bucket empty, an arrival
// first waits a little for a connection to come free.
const GROWTH_BURST: u32 = 256;
const GROWTH_INTERVAL: Duration = Duration::from_millis(1);
const MAX_GROWTH_DELAY: Duration = Duration::from_millis(100);
/// A pool of a given size that has this many handshakes under way prefers its free connections.
/// Thousands at once would time out, and be begun again for ever.
const MAX_OPENING: usize = 32;

const NO_CONNECTION: Failure = Failure::new(
    Outcome::TimedOut,
    "it timed out waiting for one of the --connections to come free",
);

/// An arrival that no worker has taken yet: one request, or a session of them.
#[derive(Clone, Copy)]
pub struct Pending {
    pub number: u64,
    pub due: Instant,
    /// Whether it belongs to the measured window.
    pub is_measured: bool,
}

pub struct Pool {
    /// This thread's part of `--connections`.
    limit: Option<u64>,
    /// Whether arrivals can queue for a pool of fixed size. A closed loop has no arrivals.
    is_fixed: bool,
    /// How many arrivals a new connection is expected to take: over 1 only for a growing HTTP/2
    /// pool, which fills one connection before it opens the next.
    streams: usize,
    /// How long an arrival waits with the token bucket empty. A session never does, since it needs
    /// its own connection anyway.
    growth_delay: Duration,
    /// From when the token bucket has a token.
    allowed_at: Cell<Instant>,
    workers: Cell<u64>,
    /// The workers that are in a TCP or TLS handshake.
    connecting: Cell<usize>,
    opened: Cell<u64>,
    backlog: RefCell<VecDeque<Pending>>,
    free: RefCell<VecDeque<TaskId>>,
    /// By task index: how many arrivals a worker in `free` has room for, and 0 for any other.
    room: RefCell<Vec<usize>>,
    /// In a fixed pool, a running estimate of the 90th percentile of the server's reply time.
    reply_time: Cell<Duration>,
    /// How many requests a closed loop has issued.
    issued: Cell<u64>,
    /// What those ask for, if a model or a recording supplies them.
    calls: Option<RefCell<Calls>>,
}

impl Pool {
    pub fn new(plan: &Plan, shard: Shard, calls: Option<Calls>) -> Self {
        let (workers, connecting, opened, backlog, free, room, reply_time, issued) =
            Default::default();
        let grows = plan.connections.is_none() && plan.options.requests_per_conn.is_none();
        Self {
            limit: plan.connections.map(|total| shard.part_of(total.into())),
            is_fixed: plan.connections.is_some() && !matches!(plan.pacing, Pacing::Closed),
            streams: if grows && plan.options.http2 {
                plan.pipeline as usize
            } else {
                1
            },
            growth_delay: match grows {
                true => MAX_GROWTH_DELAY.min(plan.options.timeout / 10),
                false => Duration::ZERO,
            },
            allowed_at: Cell::new(now() - GROWTH_INTERVAL * GROWTH_BURST),
            workers,
            connecting,
            opened,
            backlog,
            free,
            room,
            reply_time,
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
    /// `in_flight` is `None` for a worker without a connection.
    pub fn wait_for_request(&self, in_flight: Option<usize>) {
        let (id, mut room) = (task::current(), self.room.borrow_mut());
        if room.len() <= id.index() {
            room.resize(id.index() + 1, 0);
        }
        let own_room = (self.streams.saturating_sub(in_flight.unwrap_or(0))).max(1);
        if std::mem::replace(&mut room[id.index()], own_room) == 0 {
            // A growing pool takes from the back, and opens no connection while an open one is free.
            match (self.limit, in_flight) {
                (None, None) => self.free.borrow_mut().push_front(id),
                _ => self.free.borrow_mut().push_back(id),
            }
        }
    }

    /// Starts every worker of a closed loop.
    pub fn fill(&self, group: &Rc<Group>) {
        (0..self.limit.unwrap_or_default()).for_each(|_| self.add_worker(group));
    }

    /// Notes that a worker begins to connect. Gives its source address, if a scenario sets one.
    pub fn begin_connecting(&self, group: &Group) -> Option<IpAddr> {
        self.connecting.update(|count| count + 1);
        let addresses = group.plan.visitors.as_ref()?.group.source.as_ref()?;
        let turn = self.opened.replace(self.opened.get() + 1);
        Some(addresses.nth(group.shard.nth(turn)))
    }

    pub fn end_connecting(&self) {
        self.connecting.update(|count| count - 1);
    }

    /// Moves the estimate a small step towards a sample, nine times as far up as down. One stall
    /// therefore hardly changes it.
    #[inline]
    pub fn note_reply_time(&self, taken_at: Instant) {
        if self.is_fixed {
            let sample = now().saturating_duration_since(taken_at);
            self.reply_time.update(|estimate| match estimate {
                Duration::ZERO => sample,
                _ if sample > estimate => estimate + estimate / 16,
                _ => estimate - estimate / (16 * 9),
            });
        }
    }

    /// When [`Self::dispatch`] next has something to do, if no worker comes free before.
    pub fn next_dispatch(&self) -> Option<Instant> {
        let backlog = self.backlog.borrow();
        backlog.front()?;
        if !self.free.borrow().is_empty() {
            return Some(now());
        }
        let unserved = backlog.get(self.room_in_handshakes())?;
        (self.is_below_limit()).then(|| self.allowed_at.get().min(unserved.due + self.growth_delay))
    }

    /// Wakes or starts workers for the waiting arrivals.
    ///
    /// A pool of a given size uses all of its connections in turn. Otherwise the one that was
    /// used last is used again, and the pool stays as small as it can.
    pub fn dispatch(&self, group: &Rc<Group>) {
        self.drop_expiring(group);
        let (backlog, mut served) = (self.backlog.borrow(), 0);
        while served < backlog.len() {
            let free = match self.limit {
                None => self.free.borrow_mut().pop_back(),
                Some(_) if self.is_below_limit() && self.connecting.get() < MAX_OPENING => None,
                Some(_) => self.free.borrow_mut().pop_front(),
            };
            let unserved = backlog.get(served + self.room_in_handshakes());
            served += match (free, unserved) {
                (Some(id), _) => {
                    id.wake();
                    std::mem::take(&mut self.room.borrow_mut()[id.index()])
                }
                (None, Some(pending)) if self.is_below_limit() && self.may_grow_for(pending) => {
                    self.add_worker(group);
                    self.streams
                }
                (None, _) => break,
            };
        }
    }

    #[inline]
    fn drop_expiring(&self, group: &Group) {
        let oldest = || self.backlog.borrow().front().copied();
        while oldest().is_some_and(|pending| group.drop_if_expiring(pending)) {
            self.backlog.borrow_mut().pop_front();
        }
    }

    /// How many arrivals the connections that are being opened will take, beside their first.
    fn room_in_handshakes(&self) -> usize {
        self.connecting.get() * (self.streams - 1)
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
    /// The arrival that has waited longest. In a closed loop there is always one, due now.
    pub fn next_pending(&self) -> Option<Pending> {
        let (pool, now) = (&self.pool, now());
        if self.is_closed_loop() {
            let number = self.shard.nth(pool.issued.replace(pool.issued.get() + 1));
            let pending = (now < self.window_end.get()).then(|| self.pending(number, now))?;
            if let (Some(calls), Requests::Supplied(table)) = (&pool.calls, &self.requests) {
                table.admit(pending, calls.borrow_mut().next()?, None);
            }
            return Some(pending);
        }
        pool.drop_expiring(self);
        let pending = pool.backlog.borrow_mut().pop_front()?;
        self.record_wait(pending, false);
        Some(pending)
    }

    /// Ends a waiting arrival as timed out if the server could not answer it in the time that it
    /// has left. Otherwise a full pool would send only such requests, and get no reply in time.
    #[inline]
    pub fn drop_if_expiring(&self, pending: Pending) -> bool {
        let timeout = self.plan.options.timeout;
        // Twice the usual reply time, or half of the time to spare. A new arrival is always sent.
        let usual = self.pool.reply_time.get();
        let needed = (usual * 2)
            .min((usual + timeout) / 2)
            .min(timeout - timeout / 16);
        let is_expiring = now() + needed >= pending.due + timeout;
        if is_expiring {
            self.record_wait(pending, true);
            source::abandon(self, pending, &NO_CONNECTION);
        }
        is_expiring
    }

    fn record_wait(&self, pending: Pending, timed_out: bool) {
        if self.pool.is_fixed && pending.is_measured {
            let result = &mut self.recorder.borrow_mut().result;
            let wait = now().saturating_duration_since(pending.due);
            result.latency.connection_wait.record(wait);
            result.connections.wait_timeouts += u64::from(timed_out);
        }
    }
}
