//! What a connection costs: the loop's busy time over the connections that it accepted.
//!
//! All of the loop's work is charged to new connections, so the figure is the inverse of the rate at
//! which the loop can really take them, whatever they go on to ask for.

use std::time::Duration;

/// A measurement fades to a third over this much busy time.
const MEMORY_SECS: f64 = 0.5;
/// But it lasts for at least this many connections, however dear they are.
const MEMORY_CONNECTIONS: f64 = 8.0;
/// Taken as the cost of a first connection, so that the first turns are modest.
const PRIOR_SECS: f64 = 0.000_5;

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    busy_secs: f64,
    connections: f64,
    each: Duration,
}

impl Cost {
    pub fn new() -> Self {
        Self {
            busy_secs: PRIOR_SECS,
            connections: 1.0,
            each: Duration::from_secs_f64(PRIOR_SECS),
        }
    }

    pub fn record(&mut self, busy: Duration, connections: usize) {
        let (busy_secs, connections) = (busy.as_secs_f64(), connections as f64);
        let age = (busy_secs / MEMORY_SECS).min(connections / MEMORY_CONNECTIONS);
        let kept = 1.0 / (1.0 + age);
        self.busy_secs = self.busy_secs * kept + busy_secs;
        self.connections = self.connections * kept + connections;
        self.each = Duration::from_nanos((self.busy_secs / self.connections * 1e9) as u64 + 1);
    }

    /// Keeps the figure, and lets the next few connections overrule it.
    pub fn doubt(&mut self) {
        let kept = (MEMORY_CONNECTIONS / self.connections).min(1.0);
        self.busy_secs *= kept;
        self.connections *= kept;
    }

    pub fn each(&self) -> Duration {
        self.each
    }

    /// How many connections take `time`.
    pub fn connections_in(&self, time: Duration) -> usize {
        (time.as_nanos() as u64 / self.each.as_nanos() as u64) as usize
    }
}
