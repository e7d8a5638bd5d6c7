//! What a program spends, seen from outside: CPU, memory and listen-queue drops.
//!
//! A [`Probe`] samples running totals against the wall clock, so that they can be cut afterwards
//! to the window that a load measured, without its start-up and warm-up.

mod listen_queue;
mod timeline;
pub mod tree;

use std::time::{Duration, Instant, SystemTime};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use timeline::Timeline;
use tree::Family;

/// How often [`Probe::sample`] should be called. A window's edges are this uncertain.
pub const SAMPLE_PERIOD: Duration = Duration::from_millis(20);

const MEMORY_PERIOD: Duration = Duration::from_millis(100);

/// What a program and its descendants spent in a window of time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub window_s: f64,
    /// User and kernel time, with that of ended threads and reaped children.
    pub cpu_s: f64,
    /// The largest sample of the processes' summed resident memory.
    pub peak_memory_bytes: u64,
    /// Resident memory when the window opened and when it closed.
    pub first_memory_bytes: u64,
    pub last_memory_bytes: u64,
    /// Packets that listeners dropped, in the whole network namespace.
    pub listen_drops: u64,
}

/// Follows one process and its descendants.
pub struct Probe {
    family: Family,
    weighed: Option<Instant>,
    cpu_s: Timeline,
    memory_bytes: Timeline,
    listen_drops: Timeline,
}

impl Probe {
    pub fn new(root: Pid) -> Self {
        Self {
            family: Family::of(root),
            weighed: None,
            cpu_s: Timeline::default(),
            memory_bytes: Timeline::default(),
            listen_drops: Timeline::default(),
        }
    }

    pub fn sample(&mut self) {
        self.family.refresh();
        let cpu = self.family.cpu_time();
        let now = SystemTime::now();
        if self.weighed.is_none_or(|at| at.elapsed() >= MEMORY_PERIOD) {
            self.weighed = Some(Instant::now());
            // A process that has ended has no memory, which says nothing of its run.
            if let bytes @ 1.. = self.family.resident_bytes() {
                self.memory_bytes.push(now, bytes as f64);
            }
        }
        self.cpu_s.push_total(now, cpu.as_secs_f64());
        if let Some(drops) = listen_queue::drops() {
            self.listen_drops.push_total(now, drops as f64);
        }
    }

    /// What was spent between two moments, which the samples should span.
    pub fn usage(&self, from: SystemTime, to: SystemTime) -> Usage {
        Usage {
            window_s: to.duration_since(from).unwrap_or_default().as_secs_f64(),
            cpu_s: self.cpu_s.growth(from, to),
            peak_memory_bytes: self.memory_bytes.peak(from, to) as u64,
            first_memory_bytes: self.memory_bytes.held_at(from) as u64,
            last_memory_bytes: self.memory_bytes.held_at(to) as u64,
            listen_drops: self.listen_drops.growth(from, to).round() as u64,
        }
    }

    /// What was spent in the whole life of a process that began at `born`.
    pub fn lifetime_usage(&self, born: SystemTime) -> Usage {
        let now = SystemTime::now();
        Usage {
            cpu_s: self.cpu_s.held_at(now),
            ..self.usage(born, now)
        }
    }
}
