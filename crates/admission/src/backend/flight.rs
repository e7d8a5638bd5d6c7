//! The requests that a back end has, and which of them count against a learnt limit.
//!
//! A long poll takes its time without taking the back end's. So a request that is far slower than
//! the rest is set aside: it keeps no other out, and its latency is no measurement.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Outcome;

/// A request is set aside after this long, and no sooner than this many usual latencies.
const ASIDE_AFTER: Duration = Duration::from_secs(1);
const ASIDE_LATENCIES: u32 = 10;
/// While no later request is answered, the back end may have stalled. It gets this many more.
const MOST_ASIDE_IN_SILENCE: usize = 256;
/// The usual latency is a mean over about this many answers.
const MEMORY: u32 = 32;

/// One request's place. Give it back.
#[derive(Debug)]
#[must_use]
pub struct Ticket {
    serial: u64,
    sent: Instant,
    /// The active requests when it was sent, itself included.
    among: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub latency: Duration,
    pub among: usize,
    /// The mean latency of late.
    pub usual: Duration,
}

#[derive(Debug, Default)]
pub struct Flight {
    /// When each request from `first_serial` on was sent. `None` once it has ended.
    sent: VecDeque<Option<Instant>>,
    first_serial: u64,
    active: usize,
    aside: usize,
    /// The last request sent of those that were answered while active.
    latest_prompt: u64,
    usual_latency: Duration,
    answers: u32,
}

impl Flight {
    pub fn all(&self) -> usize {
        self.active + self.aside
    }

    pub fn usual_latency(&self) -> Duration {
        self.usual_latency
    }

    pub fn active(&mut self, now: Instant) -> usize {
        let longest = ASIDE_AFTER.max(self.usual_latency * ASIDE_LATENCIES);
        while let Some(&front) = self.sent.front() {
            if let Some(sent) = front {
                let is_overtaken = self.latest_prompt > self.first_serial;
                if now - sent < longest || !(is_overtaken || self.aside < MOST_ASIDE_IN_SILENCE) {
                    break;
                }
                self.active -= 1;
                self.aside += 1;
            }
            self.sent.pop_front();
            self.first_serial += 1;
        }
        self.active
    }

    pub fn begin(&mut self, now: Instant) -> Ticket {
        let among = self.active(now) + 1;
        self.active = among;
        self.sent.push_back(Some(now));
        Ticket {
            serial: self.first_serial + self.sent.len() as u64 - 1,
            sent: now,
            among,
        }
    }

    /// What the request has shown of the back end, if anything.
    pub fn end(&mut self, now: Instant, ticket: Ticket, outcome: Outcome) -> Option<Answer> {
        let is_answered = outcome == Outcome::Answered;
        let is_typical = match ticket.serial.checked_sub(self.first_serial) {
            Some(index) => {
                self.sent[index as usize] = None;
                self.active -= 1;
                if is_answered {
                    self.latest_prompt = self.latest_prompt.max(ticket.serial);
                }
                true
            }
            None => {
                self.aside -= 1;
                self.latest_prompt <= ticket.serial
            }
        };
        if !(is_answered && is_typical) {
            return None;
        }
        let latency = now - ticket.sent;
        self.answers = MEMORY.min(self.answers + 1);
        self.usual_latency = (self.usual_latency * (self.answers - 1) + latency) / self.answers;
        Some(Answer {
            latency,
            among: ticket.among,
            usual: self.usual_latency,
        })
    }
}
