//! When SURGE's requests are due. Every gap counts from when the request before it was due, and
//! never from its reply, so the server cannot slow the users down.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::iter::Peekable;
use std::time::Duration;

use super::{Distributions, USERS};
use crate::random::SeededRng;
use crate::schedule::{Arrival, Schedule, Shape, Shard, Spacing};

/// Users begin to arrive this many mean sessions before the run, so that it starts at full rate.
const LEAD_SESSIONS: f64 = 8.0;

/// Where a request stands in its user's session.
#[derive(Clone, Copy, Debug)]
pub struct SessionPosition {
    pub session: u64,
    pub starts_page: bool,
    pub ends_page: bool,
    pub ends_session: bool,
}

/// Times in here count from the start of the lead.
pub struct Users {
    distributions: Distributions,
    seed: u64,
    lead: Duration,
    end: Duration,
    new_sessions: Peekable<Box<dyn Iterator<Item = Arrival>>>,
    active: HashMap<u64, User>,
    /// When each active user's next request is due.
    next_due: BinaryHeap<Reverse<(Duration, u64)>>,
    issued: u64,
}

struct User {
    session: u64,
    due: Duration,
    rng: SeededRng,
    /// The embedded objects still to come, or `None` between pages.
    embedded_left: Option<u32>,
}

impl Users {
    pub fn new(
        distributions: Distributions,
        shape: &Shape,
        warmup: Duration,
        length: Duration,
        seed: u64,
    ) -> Self {
        let embedded = mean_embedded(&distributions);
        let gap_s = distributions.gap_scale * libm::tgamma(1.0 + 1.0 / distributions.gap_shape);
        let session_s = distributions.pages * (embedded * gap_s + mean_think_s(&distributions));
        let lead = Duration::from_secs((LEAD_SESSIONS * session_s).ceil() as u64);
        let sessions = shape.scaled(1.0 / (distributions.pages * (1.0 + embedded)));
        let schedule = Schedule::new(&sessions, 1, lead + warmup, length, Spacing::Poisson, seed);
        let new_sessions: Box<dyn Iterator<Item = _>> = Box::new(schedule.arrivals(Shard::WHOLE));
        Self {
            distributions,
            seed,
            lead,
            end: lead + warmup + length,
            new_sessions: new_sessions.peekable(),
            active: HashMap::new(),
            next_due: BinaryHeap::new(),
            issued: 0,
        }
    }

    fn admit(&mut self, arrival: Arrival) {
        let mut user = User {
            session: arrival.number,
            due: arrival.due,
            rng: SeededRng::new([self.seed, USERS, arrival.number]),
            embedded_left: None,
        };
        while user.due < self.lead {
            if user.advance(&self.distributions).ends_session {
                return;
            }
        }
        self.schedule_next(user);
    }

    fn schedule_next(&mut self, user: User) {
        if user.due < self.end {
            self.next_due.push(Reverse((user.due, user.session)));
            self.active.insert(user.session, user);
        }
    }
}

impl Iterator for Users {
    type Item = (Arrival, SessionPosition);

    fn next(&mut self) -> Option<Self::Item> {
        while let Some(arrival) = self.new_sessions.next_if(|arrival| {
            let next = self.next_due.peek();
            next.is_none_or(|Reverse((due, _))| arrival.due < *due)
        }) {
            self.admit(arrival);
        }
        let Reverse((due, session)) = self.next_due.pop()?;
        let mut user = self.active.remove(&session)?;
        let position = user.advance(&self.distributions);
        if !position.ends_session {
            self.schedule_next(user);
        }
        let arrival = Arrival {
            number: self.issued,
            due: due - self.lead,
            in_burst: false,
        };
        self.issued += 1;
        Some((arrival, position))
    }
}

impl User {
    /// Describes the request that is due, and moves on to the next.
    fn advance(&mut self, distributions: &Distributions) -> SessionPosition {
        let rng = &mut self.rng;
        let starts_page = self.embedded_left.is_none();
        let left = self.embedded_left.unwrap_or_else(|| {
            let embedded = rng.pareto(distributions.embedded_min, distributions.embedded_alpha);
            embedded.min(distributions.embedded_max) as u32
        });
        self.embedded_left = left.checked_sub(1);
        let ends_page = left == 0;
        self.due += Duration::from_secs_f64(if ends_page {
            let think_s = rng.pareto(distributions.think_min, distributions.think_alpha);
            think_s.min(distributions.think_max)
        } else {
            rng.weibull(distributions.gap_shape, distributions.gap_scale)
        });
        SessionPosition {
            session: self.session,
            starts_page,
            ends_page,
            ends_session: ends_page && rng.uniform() * distributions.pages < 1.0,
        }
    }
}

/// The mean of a whole number is the sum of its chances to be at least 1, 2, 3 and so on.
fn mean_embedded(distributions: &Distributions) -> f64 {
    let at_least = |count| {
        libm::pow(
            distributions.embedded_min / f64::from(count),
            distributions.embedded_alpha,
        )
    };
    (1..=distributions.embedded_max as u32)
        .map(|count| at_least(count).min(1.0))
        .sum()
}

fn mean_think_s(distributions: &Distributions) -> f64 {
    const STEPS: u32 = 1000;
    let at = |step| {
        let above = (f64::from(step) + 0.5) / f64::from(STEPS);
        (distributions.think_min * libm::pow(above, -1.0 / distributions.think_alpha))
            .min(distributions.think_max)
    };
    (0..STEPS).map(at).sum::<f64>() / f64::from(STEPS)
}
