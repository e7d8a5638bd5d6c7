//! The common start of a run's threads, and the signal to stop.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::plan::Plan;
use crate::interrupt::Interrupt;

/// The time from the last thread being ready to the start, in which the others set up.
const START_DELAY: Duration = Duration::from_millis(3);

pub struct StartBarrier<'a> {
    interrupt: &'a Interrupt,
    start_at: Option<SystemTime>,
    not_ready: AtomicU32,
    aborted: AtomicBool,
    start: OnceLock<Start>,
}

/// When the warm-up begins, by both clocks.
#[derive(Clone, Copy)]
pub struct Start {
    pub at: Instant,
    pub wall: SystemTime,
    /// How long after `--start-at` the threads were ready.
    pub late_by: Duration,
}

/// Calls the run off if its thread ends before the start, so that the others do not wait for it.
pub struct AbortGuard<'a>(&'a StartBarrier<'a>);

impl<'a> StartBarrier<'a> {
    pub fn new(plan: &Plan, interrupt: &'a Interrupt) -> Self {
        Self {
            interrupt,
            start_at: plan.start_at,
            not_ready: AtomicU32::new(plan.options.threads),
            aborted: AtomicBool::new(false),
            start: OnceLock::new(),
        }
    }

    pub fn abort_guard(&self) -> AbortGuard<'_> {
        AbortGuard(self)
    }

    /// Each thread calls this once, and the last one sets the start time.
    pub fn ready(&self) {
        if self.not_ready.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.start.get_or_init(|| Start::at(self.start_at));
        }
    }

    pub fn start(&self) -> Option<Start> {
        self.start.get().copied()
    }

    pub fn abort(&self) {
        self.aborted.store(true, Ordering::Relaxed);
        self.start.get_or_init(|| Start::at(None));
    }

    pub fn should_stop(&self) -> bool {
        self.interrupt.is_set() || self.aborted.load(Ordering::Relaxed)
    }
}

impl Drop for AbortGuard<'_> {
    fn drop(&mut self) {
        if self.0.start().is_none() {
            self.0.abort();
        }
    }
}

impl Start {
    fn at(wall: Option<SystemTime>) -> Self {
        let (now, wall_now) = (Instant::now(), SystemTime::now());
        let wall = wall.unwrap_or(wall_now + START_DELAY);
        match wall.duration_since(wall_now) {
            Ok(wait) => Self {
                at: now + wait,
                wall,
                late_by: Duration::ZERO,
            },
            Err(past) => Self {
                at: now - past.duration(),
                wall,
                late_by: past.duration(),
            },
        }
    }
}
