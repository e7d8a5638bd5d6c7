//! What the generator itself spent, and whether it was the bottleneck.

use serde::{Deserialize, Serialize};

use super::Histogram;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generator {
    pub driver: String,
    pub threads: u32,
    /// User and kernel time of the load's threads, from the end of the warm-up.
    pub cpu_s: f64,
    /// The process's peak resident memory.
    pub peak_memory_bytes: u64,
    /// How long after it was due the generator started each request.
    pub lateness: Histogram,
    /// Any entry marks the result as one that measures the generator.
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub limit: Limit,
    /// What happened and what to do, in a sentence or two.
    pub message: String,
}

/// What the generator ran out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Late,
    LateStart,
    /// The shards did not run at the same time.
    Apart,
    Cpu,
    Ports,
    Descriptors,
    Memory,
    /// The emulated link fell behind its schedule.
    Link,
}

impl Generator {
    /// Adds a warning, unless there is one about that limit.
    pub fn warn(&mut self, limit: Limit, message: String) {
        if self.warnings.iter().all(|warning| warning.limit != limit) {
            self.warnings.push(Warning { limit, message });
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.threads += other.threads;
        self.cpu_s += other.cpu_s;
        self.peak_memory_bytes += other.peak_memory_bytes;
        self.lateness.merge(&other.lateness);
        for warning in &other.warnings {
            self.warn(warning.limit, warning.message.clone());
        }
    }
}
