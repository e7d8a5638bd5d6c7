//! What a program spends, seen from outside: CPU, memory, context switches and packets.
//!
//! A [`Probe`] samples running totals against the wall clock, so that they can be cut afterwards
//! to the window that a load measured, without its start-up and warm-up.

mod network;
mod probes;
mod stacks;
mod timeline;
mod traffic;
pub mod tree;

use std::time::{Duration, Instant, SystemTime};

use rustix::process::Pid;

use crate::results::{RunResult, Usage};
pub use probes::{Flags, Probes};
pub use stacks::Stacks;
use timeline::Timeline;
pub use traffic::Traffic;
use tree::ProcessTree;

/// How often [`Probe::sample`] should be called. A window's edges are this uncertain.
pub const SAMPLE_PERIOD: Duration = Duration::from_millis(20);

/// How often memory, ticks, context switches and segments are read, which costs more.
const MEMORY_PERIOD: Duration = Duration::from_millis(100);

/// Follows one process and its descendants.
pub struct Probe {
    tree: ProcessTree,
    memory_read_at: Option<Instant>,
    cpu_s: Timeline,
    memory_bytes: Timeline,
    listen_drops: Timeline,
    user_ticks: Timeline,
    kernel_ticks: Timeline,
    context_switches: Timeline,
    segments: Timeline,
    retransmissions: Timeline,
}

impl Probe {
    pub fn new(root: Pid) -> Self {
        Self {
            tree: ProcessTree::of(root),
            memory_read_at: None,
            cpu_s: Timeline::default(),
            memory_bytes: Timeline::default(),
            listen_drops: Timeline::default(),
            user_ticks: Timeline::default(),
            kernel_ticks: Timeline::default(),
            context_switches: Timeline::default(),
            segments: Timeline::default(),
            retransmissions: Timeline::default(),
        }
    }

    pub fn sample(&mut self) {
        self.tree.refresh();
        let (cpu, root) = (self.tree.cpu_time(), self.tree.members()[0]);
        let now = SystemTime::now();
        if self
            .memory_read_at
            .is_none_or(|at| at.elapsed() >= MEMORY_PERIOD)
        {
            self.memory_read_at = Some(Instant::now());
            // A process that has ended reports no memory. Leave that sample out.
            if let bytes @ 1.. = self.tree.resident_bytes() {
                self.memory_bytes.push(now, bytes as f64);
            }
            self.sample_counts(now);
        }
        self.cpu_s.push_total(now, cpu.as_secs_f64());
        if let Some(drops) = network::listen_drops(root) {
            self.listen_drops.push_total(now, drops as f64);
        }
    }

    /// The process and its descendants, as of the last sample.
    pub fn members(&self) -> &[Pid] {
        self.tree.members()
    }

    /// What was spent between two moments, which the samples should span.
    pub fn usage(&self, from: SystemTime, to: SystemTime) -> Usage {
        let cpu_s = self.cpu_s.growth(from, to);
        let [user, kernel] = [&self.user_ticks, &self.kernel_ticks].map(|t| t.growth(from, to));
        let count =
            |total: &Timeline| (!total.is_empty()).then(|| total.growth(from, to).round() as u64);
        Usage {
            window_s: to.duration_since(from).unwrap_or_default().as_secs_f64(),
            cpu_s,
            // If no tick found the process in the kernel, all its time is user time, as in
            // getrusage(2).
            user_s: Some(if kernel > 0.0 {
                cpu_s * user / (user + kernel)
            } else {
                cpu_s
            }),
            samples: None,
            context_switches: count(&self.context_switches),
            segments: count(&self.segments),
            retransmissions: count(&self.retransmissions),
            peak_memory_bytes: self.memory_bytes.peak(from, to) as u64,
            first_memory_bytes: self.memory_bytes.value_at(from) as u64,
            last_memory_bytes: self.memory_bytes.value_at(to) as u64,
            listen_drops: self.listen_drops.growth(from, to).round() as u64,
        }
    }

    /// What was spent in the whole life of a process that began at `born`.
    pub fn lifetime_usage(&self, born: SystemTime) -> Usage {
        let now = SystemTime::now();
        Usage {
            cpu_s: self.cpu_s.value_at(now),
            ..self.usage(born, now)
        }
    }

    fn sample_counts(&mut self, now: SystemTime) {
        let (user, kernel) = self.tree.ticks();
        self.user_ticks.push_total(now, user as f64);
        self.kernel_ticks.push_total(now, kernel as f64);
        match self.tree.context_switches() {
            Some(switches) => self.context_switches.push_total(now, switches as f64),
            None => self.context_switches = Timeline::default(),
        }
        if let Some((first, again)) = network::segments(self.tree.members()[0]) {
            self.segments.push_total(now, first as f64);
            self.retransmissions.push_total(now, again as f64);
        }
    }
}

/// When a load's measured window opened and closed.
pub fn window_of(load: &RunResult) -> (SystemTime, SystemTime) {
    let from = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(load.started_at_s);
    (from, from + Duration::from_secs_f64(load.duration_s))
}
