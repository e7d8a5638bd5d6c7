//! The live line on the terminal.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::plan::Plan;
use super::start::StartBarrier;
use crate::units::{format_count, format_rate};

const REDRAW: Duration = Duration::from_millis(100);
/// The goodput shown is that of this many redraws.
const SMOOTHING: usize = 10;

/// A thread's counts so far, warm-up included.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub good: u64,
    pub failed: u64,
    pub open: u64,
}

/// The counters of each thread, or none if nothing is shown.
pub struct Progress(Vec<Mutex<Counters>>);

impl Progress {
    pub fn hidden() -> Self {
        Self(Vec::new())
    }

    /// Hidden too, unless standard error is a terminal.
    pub fn shown(plan: &Plan) -> Self {
        let threads = if std::io::stderr().is_terminal() {
            plan.options.threads
        } else {
            0
        };
        Self((0..threads).map(|_| Mutex::default()).collect())
    }

    pub fn publish(&self, thread: u32, counters: impl FnOnce() -> Counters) {
        if let Some(Ok(mut slot)) = self.0.get(thread as usize).map(Mutex::try_lock) {
            *slot = counters();
        }
    }

    /// Returns at once if the line is hidden.
    pub fn show_until(&self, plan: &Plan, start: &StartBarrier, done: impl Fn() -> bool) {
        if self.0.is_empty() {
            return;
        }
        let (warmup, duration) = (plan.options.warmup, plan.options.duration);
        let style = ProgressStyle::with_template("{bar:20} {wide_msg}").expect("a valid template");
        let bar = ProgressBar::new((warmup + duration).as_millis() as u64).with_style(style);
        let mut history = std::collections::VecDeque::from([(Instant::now(), 0)]);
        while !done() {
            thread::sleep(REDRAW);
            let (now, counters) = (Instant::now(), self.total());
            let elapsed = start
                .start()
                .and_then(|start| now.checked_duration_since(start.at));
            let phase = match elapsed {
                _ if start.should_stop() => "stopping".into(),
                None => "getting ready".into(),
                Some(elapsed) if elapsed < warmup => "warming up".into(),
                Some(elapsed) if elapsed > warmup + duration => "last replies".into(),
                Some(elapsed) => format!("{}s", (elapsed - warmup).as_secs()),
            };
            let (then, good_then) = history[0];
            let goodput =
                format_rate((counters.good - good_then) as f64 / (now - then).as_secs_f64());
            history.push_back((now, counters.good));
            history.drain(..history.len().saturating_sub(SMOOTHING));
            let [failed, open] = [counters.failed, counters.open].map(format_count);
            bar.set_position(elapsed.unwrap_or_default().as_millis() as u64);
            bar.set_message(format!(
                "{phase}: {goodput} good/s, {failed} failed, {open} connections"
            ));
        }
        bar.finish_and_clear();
    }

    fn total(&self) -> Counters {
        let threads = self.0.iter().filter_map(|slot| slot.lock().ok());
        threads.map(|slot| *slot).sum()
    }
}

impl std::iter::Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            good: sum.good + one.good,
            failed: sum.failed + one.failed,
            open: sum.open + one.open,
        })
    }
}
