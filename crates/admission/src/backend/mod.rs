//! Who gets to one back end: a limit on the requests in flight, and a queue in front of it.
//!
//! Two decisions are kept apart. The limit keeps the back end busy with little queue of its own.
//! The queue here refuses nobody until the back end is known to be saturated and the queue stands.

mod flight;
mod search;
mod window;

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use crate::standing::Watch;
use flight::Flight;
pub use flight::Ticket;
use search::Search;

/// Random arrivals at 80% of capacity queue this deep about once in 30,000.
const LONG_QUEUE: usize = 24;
/// A queue of any length is long when its oldest has waited this long.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// Past this many waiters a late queue is cut, whatever is known of the back end.
const MOST_WAITING: usize = 1024;
/// While shedding, a request may wait for this many answers, so that the queue rarely runs dry.
const SHORTEST_QUEUE: u32 = 6;
/// In targets: the least time between reviews, and the wait at which a queue is deep.
const REVIEW: u32 = 6;
const DEEP: u32 = 8;
/// Shedding ends when nobody has been refused for this long, or for this many patiences.
const CALM: Duration = Duration::from_secs(1);
const CALM_PATIENCES: u32 = 4;
/// Or when this many in a row have been let in.
const CALM_STREAK: usize = 200;
/// How often a waiter has the gate look at the clock, when nothing else does.
const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// `None` learns the limit.
    pub limit: Option<NonZeroUsize>,
    /// The wait that is allowed once the queue stands.
    pub target: Duration,
    /// The wait that is never exceeded.
    pub longest_wait: Duration,
}

/// How a request's time at the back end came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The time is the back end's work, or its timeout.
    Answered,
    /// The time says nothing: a failure to connect, or a quick refusal, which is no sign of health.
    Unmeasured,
}

/// A waiter's place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(u64);

/// `W` is whatever the caller needs to tell a waiter its fate.
#[derive(Debug)]
pub struct Gate<W> {
    policy: Policy,
    search: Search,
    flight: Flight,
    queue: VecDeque<Waiter<W>>,
    numbered: u64,
    state: State,
    /// What [`Self::take_change`] last said.
    was_shedding: bool,
}

#[derive(Debug)]
struct Waiter<W> {
    number: Number,
    since: Instant,
    who: W,
}

#[derive(Debug)]
enum State {
    Calm,
    Watching {
        watch: Watch,
        reviewed: Instant,
        served: usize,
    },
    Shedding {
        last_refusal: Instant,
        streak: usize,
    },
}

impl<W> Gate<W> {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            search: Search::new(),
            flight: Flight::default(),
            queue: VecDeque::new(),
            numbered: 0,
            state: State::Calm,
            was_shedding: false,
        }
    }

    /// Whether it sheds, if that has changed since this was last asked.
    pub fn take_change(&mut self, now: Instant) -> Option<bool> {
        let is_shedding = self.is_shedding(now);
        (std::mem::replace(&mut self.was_shedding, is_shedding) != is_shedding)
            .then_some(is_shedding)
    }

    pub fn limit(&self) -> usize {
        self.policy
            .limit
            .map_or(self.search.limit(), NonZeroUsize::get)
    }

    pub fn in_flight(&self) -> usize {
        self.flight.all()
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    fn is_shedding(&self, now: Instant) -> bool {
        let State::Shedding {
            last_refusal,
            streak,
        } = self.state
        else {
            return false;
        };
        streak < CALM_STREAK.max(2 * self.limit())
            && now - last_refusal < CALM.max(self.brief_wait() * CALM_PATIENCES)
    }

    /// A place at once, if there is one and nobody waits for it.
    pub fn enter(&mut self, now: Instant) -> Option<Ticket> {
        (self.queue.is_empty() && self.has_room(now)).then(|| self.admit(now))
    }

    /// A place whatever the limit, for a request that was admitted earlier.
    pub fn reenter(&mut self, now: Instant) -> Ticket {
        self.flight.begin(now)
    }

    /// Joins the queue. Call [`Self::decide`] after this, after [`Self::leave`], and at each
    /// waiter's [`Self::next_look`].
    pub fn wait(&mut self, now: Instant, who: W) -> Number {
        self.numbered += 1;
        let number = Number(self.numbered);
        self.queue.push_back(Waiter {
            number,
            since: now,
            who,
        });
        number
    }

    pub fn stop_waiting(&mut self, number: Number) {
        let found = self
            .queue
            .binary_search_by_key(&number, |waiter| waiter.number);
        if let Ok(index) = found {
            self.queue.remove(index);
        }
    }

    pub fn leave(&mut self, now: Instant, ticket: Ticket, outcome: Outcome) {
        if let Some(answer) = self.flight.end(now, ticket, outcome)
            && self.policy.limit.is_none()
        {
            self.search.record(now, answer, self.policy.target);
        }
    }

    /// The next waiter whose fate is settled, with its ticket unless it is refused.
    pub fn decide(&mut self, now: Instant) -> Option<(W, Option<Ticket>)> {
        let Some(oldest) = self.queue.front() else {
            if matches!(self.state, State::Watching { .. }) {
                self.state = State::Calm;
            }
            return None;
        };
        let waited = now - oldest.since;
        let is_long = waited > LONG_WAIT
            || (self.queue.len() >= LONG_QUEUE && waited > self.policy.target * 2);
        let is_deep = waited > self.policy.target * DEEP;
        self.review(now, is_long, is_deep);
        if waited >= self.patience(now) || (is_deep && self.queue.len() > MOST_WAITING) {
            if let State::Shedding {
                last_refusal,
                streak,
            } = &mut self.state
            {
                (*last_refusal, *streak) = (now, 0);
            }
            return Some((self.queue.pop_front()?.who, None));
        }
        if !self.has_room(now) {
            return None;
        }
        // A burst drains in either order. If this is overload, the newest are the likeliest to be
        // there for their answers.
        let waiter = if is_long && !self.is_shedding(now) {
            self.queue.pop_back()
        } else {
            self.queue.pop_front()
        }?;
        Some((waiter.who, Some(self.admit(now))))
    }

    pub fn next_look(&self, now: Instant, waiting_since: Instant) -> Instant {
        (waiting_since + self.patience(now)).min(now + TICK)
    }

    fn has_room(&mut self, now: Instant) -> bool {
        self.counted(now) < self.limit()
    }

    fn counted(&mut self, now: Instant) -> usize {
        match self.policy.limit {
            Some(_) => self.flight.all(),
            None => self.flight.active(now),
        }
    }

    fn admit(&mut self, now: Instant) -> Ticket {
        match &mut self.state {
            State::Calm => {}
            State::Watching { watch, served, .. } => {
                watch.count_served(1);
                *served += 1;
            }
            State::Shedding { streak, .. } => *streak += 1,
        }
        let ticket = self.flight.begin(now);
        if !self.is_shedding(now) {
            let wanted = self.counted(now) + self.queue.len();
            self.search.note_demand(wanted);
        }
        ticket
    }

    fn patience(&self, now: Instant) -> Duration {
        if self.is_shedding(now) {
            self.brief_wait().min(self.policy.longest_wait)
        } else {
            self.policy.longest_wait
        }
    }

    fn brief_wait(&self) -> Duration {
        let between_answers = self.flight.usual_latency() / self.limit() as u32;
        self.policy.target.max(between_answers * SHORTEST_QUEUE)
    }

    fn review(&mut self, now: Instant, is_long: bool, is_deep: bool) {
        let is_shedding = self.is_shedding(now);
        let is_saturated = self.policy.limit.is_some() || self.search.is_saturated();
        match &mut self.state {
            _ if is_shedding => {}
            _ if !is_long => self.state = State::Calm,
            State::Calm | State::Shedding { .. } => {
                self.state = State::Watching {
                    watch: Watch::begin(self.queue.len()),
                    reviewed: now,
                    served: 0,
                };
            }
            State::Watching {
                watch,
                reviewed,
                served,
            } => {
                if *served < LONG_QUEUE || now - *reviewed < self.policy.target * REVIEW {
                    return;
                }
                (*reviewed, *served) = (now, 0);
                if watch.review(self.queue.len(), is_deep) && is_saturated {
                    self.state = State::Shedding {
                        last_refusal: now,
                        streak: 0,
                    };
                }
            }
        }
    }
}
