//! Ends an overload on trial, to see whether it comes back.
//!
//! Users who each wait for their reply try again when they are turned away, and so can keep an
//! overload alive that would not begin afresh. Each of them loses about a request a second at most.
//! So if all could be served within a second, they lose fewer requests than are served. The fewer
//! are lost, the sooner the trial.

use std::mem::take;
use std::time::{Duration, Instant};

use super::Turn;

/// With next to no losses, a trial is due after this many long waits. Each that fails doubles that.
const MIN_WAITS: f64 = 4.0;
const MAX_WAITS: f64 = 256.0;
/// With more requests than this for each new connection, the new ones may be only the scheduler's
/// reserve, and the open ones are taken to be kept for good.
const MAX_SESSION: f64 = 32.0;

#[derive(Debug)]
pub struct Trial {
    period: Period,
    /// The requests lost on overdue connections, and the seconds in which they had gathered.
    unread: (f64, f64),
    /// The long waits of this overload, each counted by how few requests it lost.
    waits: f64,
    due_waits: f64,
    began: Option<Instant>,
}

/// Counts over one long wait.
#[derive(Debug, Default)]
struct Period {
    length: Duration,
    served: usize,
    accepted: usize,
    overdue_requests: usize,
    lost_connections: usize,
}

impl Trial {
    pub fn new() -> Self {
        Self {
            period: Period::default(),
            unread: (0.0, 0.0),
            waits: 0.0,
            due_waits: MIN_WAITS,
            began: None,
        }
    }

    /// Whether a trial has begun within this time.
    pub fn began_within(&self, now: Instant, time: Duration) -> bool {
        self.began.is_some_and(|began| now - began < time)
    }

    /// An overload that begins soon after a trial shows that the trial has failed.
    pub fn on_overload(&mut self, now: Instant, long_wait: Duration) {
        let due_waits = match self.began_within(now, long_wait.mul_f64(4.0 * self.due_waits)) {
            true => (self.due_waits * 2.0).min(MAX_WAITS),
            false => MIN_WAITS,
        };
        *self = Self {
            due_waits,
            began: self.began,
            ..Self::new()
        };
    }

    pub fn record_turn(&mut self, turn: &Turn) {
        let (period, requests) = (&mut self.period, &turn.requests);
        period.served += turn.listen.served + requests.queue.served;
        period.accepted += turn.listen.served;
        period.overdue_requests += requests.overdue_requests;
        period.lost_connections += turn.reset;
        self.unread.0 += requests.overdue_requests as f64;
        self.unread.1 += requests.overdue_wait.as_secs_f64();
    }

    /// Call this at each review of an overload. Returns whether a trial begins now.
    pub fn update(&mut self, now: Instant, review: Review, long_wait: Duration) -> bool {
        self.period.length += review.elapsed;
        self.period.lost_connections += review.dropped;
        if self.period.length < long_wait {
            return false;
        }
        let period = take(&mut self.period);
        // Requests gather on the connections that are still unread as they did on those that were read.
        let (requests, seconds) = self.unread;
        let unread_rate = review.overdue as f64 * requests / seconds.max(f64::MIN_POSITIVE);
        self.unread = (requests / 2.0, seconds / 2.0);
        let unread = unread_rate * period.length.as_secs_f64();
        let lost = period.lost_connections as f64 * period.requests_per_connection()
            + unread.max(period.overdue_requests as f64);
        self.waits += (1.0 - lost / period.served.max(1) as f64).max(0.0);
        let is_due = self.waits >= self.due_waits;
        self.began = is_due.then_some(now).or(self.began);
        is_due
    }
}

#[derive(Clone, Copy)]
pub struct Review {
    pub elapsed: Duration,
    /// The SYNs dropped in that time.
    pub dropped: usize,
    /// The connections that are set aside now.
    pub overdue: usize,
}

impl Period {
    /// What a lost connection stands for: a whole session, or one request if connections are kept.
    fn requests_per_connection(&self) -> f64 {
        let requests = self.served as f64 / self.accepted as f64;
        if requests <= MAX_SESSION {
            requests
        } else {
            1.0
        }
    }
}
