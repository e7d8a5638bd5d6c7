//! A run's counters: how requests ended, and what became of sessions and connections.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Histogram;

/// How one request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Good,
    /// A complete reply with a status that was not expected.
    Status(u16),
    /// A complete reply without the text of `--expect-body`.
    WrongBody,
    /// No connection could be made.
    Refused,
    /// The connection or stream was reset or closed before the reply was complete.
    Reset,
    TlsFailed,
    TimedOut,
    Malformed,
    /// The generator could not send it, or its session had already failed.
    NotSent,
}

/// The buckets, one for each [`Outcome`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes {
    pub good: u64,
    pub status: BTreeMap<u16, u64>,
    pub wrong_body: u64,
    pub refused: u64,
    pub reset: u64,
    pub tls_failed: u64,
    pub timed_out: u64,
    pub malformed: u64,
    pub not_sent: u64,
}

impl Outcomes {
    pub fn add(&mut self, outcome: Outcome, count: u64) {
        *match outcome {
            Outcome::Good => &mut self.good,
            Outcome::Status(status) => self.status.entry(status).or_default(),
            Outcome::WrongBody => &mut self.wrong_body,
            Outcome::Refused => &mut self.refused,
            Outcome::Reset => &mut self.reset,
            Outcome::TlsFailed => &mut self.tls_failed,
            Outcome::TimedOut => &mut self.timed_out,
            Outcome::Malformed => &mut self.malformed,
            Outcome::NotSent => &mut self.not_sent,
        } += count;
    }

    /// The buckets that are not empty, `Good` first.
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, u64)> {
        let statuses = self
            .status
            .iter()
            .map(|(&status, &count)| (Outcome::Status(status), count));
        std::iter::once((Outcome::Good, self.good))
            .chain(statuses)
            .chain([
                (Outcome::WrongBody, self.wrong_body),
                (Outcome::Refused, self.refused),
                (Outcome::Reset, self.reset),
                (Outcome::TlsFailed, self.tls_failed),
                (Outcome::TimedOut, self.timed_out),
                (Outcome::Malformed, self.malformed),
                (Outcome::NotSent, self.not_sent),
            ])
            .filter(|&(_, count)| count > 0)
    }

    /// The buckets of failed requests that are not empty.
    pub fn failures(&self) -> impl Iterator<Item = (Outcome, u64)> {
        self.iter().filter(|(outcome, _)| *outcome != Outcome::Good)
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }

    pub fn failed(&self) -> u64 {
        self.total() - self.good
    }

    /// Complete replies, good or not.
    pub fn replies(&self) -> u64 {
        self.good + self.wrong_body + self.status.values().sum::<u64>()
    }

    pub fn merge(&mut self, other: &Self) {
        for (outcome, count) in other.iter() {
            self.add(outcome, count);
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Status(status) => return write!(f, "status {status}"),
            Self::Good => "good",
            Self::WrongBody => "wrong body",
            Self::Refused => "refused",
            Self::Reset => "reset",
            Self::TlsFailed => "TLS failed",
            Self::TimedOut => "timed out",
            Self::Malformed => "malformed reply",
            Self::NotSent => "not sent",
        })
    }
}

/// With `--requests-per-conn`, a session is one connection's requests, and in SURGE one user's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sessions {
    pub started: u64,
    /// Sessions in which every request was good.
    pub completed: u64,
}

impl Sessions {
    pub(super) fn merge(&mut self, other: &Self) {
        self.started += other.started;
        self.completed += other.completed;
    }
}

/// The pages of SURGE whose requests were all due in the measured window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pages {
    pub started: u64,
    /// Pages in which every request was good.
    pub completed: u64,
    /// Of completed pages, from when the first request was due to the end of the last reply.
    pub latency: Histogram,
}

impl Pages {
    pub(super) fn merge(&mut self, other: &Self) {
        self.started += other.started;
        self.completed += other.completed;
        self.latency.merge(&other.latency);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.started == 0
    }
}

/// The load's connections. Idle connections and slow readers count only in the `held` fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Connections {
    pub attempted: u64,
    /// Connections whose TCP handshake finished.
    pub established: u64,
    /// Connections that got at least one good reply.
    pub served: u64,
    /// Served connections whose SYN was not retransmitted.
    pub served_on_first_syn: u64,
    /// Connections that resumed a TLS session.
    pub tls_resumed: u64,
    /// The most that were open or opening at once.
    pub peak_open: u64,
    /// The most idle connections and slow readers that were established at once.
    pub peak_held: u64,
    /// How often an idle connection or slow reader was closed and opened again.
    pub held_reopened: u64,
    /// Requests that timed out unsent, while they waited for a connection of a fixed pool.
    #[serde(default)]
    pub wait_timeouts: u64,
}

impl Connections {
    pub(super) fn merge(&mut self, other: &Self) {
        self.attempted += other.attempted;
        self.established += other.established;
        self.served += other.served;
        self.served_on_first_syn += other.served_on_first_syn;
        self.tls_resumed += other.tls_resumed;
        self.peak_open += other.peak_open;
        self.peak_held += other.peak_held;
        self.held_reopened += other.held_reopened;
        self.wait_timeouts += other.wait_timeouts;
    }
}

/// HTTP bytes, heads included and TLS's overhead not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bytes {
    pub sent: u64,
    /// Counts complete replies only.
    pub received: u64,
}

impl Bytes {
    pub(super) fn merge(&mut self, other: &Self) {
        self.sent += other.sent;
        self.received += other.received;
    }
}
