//! Slows a server by stopping and continuing its processes, so that one machine can
//! overload it. The server is always left running.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use highwater_io::process::signal_thread;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::probe::tree;

/// One stop and one run. Shorter would add less latency, and spend more of the server's share
/// on the signals themselves.
const PERIOD: Duration = Duration::from_millis(5);

const RELIST_PERIOD: Duration = Duration::from_millis(100);

pub struct Throttle {
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<f64>>,
}

impl Throttle {
    /// Call it on the server's cores: the thread inherits them, and so never waits for the load.
    pub fn start(root: Pid, share: f64) -> Self {
        let done = Arc::new(AtomicBool::new(false));
        let thread = thread::spawn({
            let done = done.clone();
            move || cycle(root, share, &done)
        });
        let thread = Some(thread);
        Self { done, thread }
    }

    /// Ends it, and gives the share of the time for which the server was free to run.
    pub fn finish(mut self) -> Option<f64> {
        self.end()
    }

    fn end(&mut self) -> Option<f64> {
        self.done.store(true, Ordering::Relaxed);
        self.thread.take()?.join().ok()
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        self.end();
    }
}

fn cycle(root: Pid, share: f64, done: &AtomicBool) -> f64 {
    // Both only sharpen the timing, and the share is measured whether or not they are granted.
    let _ = highwater_io::process::wake_promptly();
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));

    let mut targets = Targets::of(root);
    let start = Instant::now();
    let slice = PERIOD.mul_f64(share);
    let mut free = Duration::ZERO;
    let mut continued = start;
    while !done.load(Ordering::Relaxed) {
        thread::sleep(slice.saturating_sub(continued.elapsed()));
        targets.stop();
        let stopped = Instant::now();
        free += stopped - continued;
        let fresh = (targets.listed.elapsed() > RELIST_PERIOD).then(|| Targets::of(root));
        // A late wake-up is paid back over the next stops, none of which lasts much longer.
        let resume = (start + free.div_f64(share)).min(stopped + PERIOD.mul_f64(1.5));
        thread::sleep(resume.saturating_duration_since(Instant::now()));
        continued = Instant::now();
        targets.resume();
        targets = fresh.unwrap_or(targets);
    }
    let measured = free.div_duration_f64(start.elapsed().max(PERIOD));
    // Lets it reach its usual wait, which the signal to end is sure to interrupt.
    thread::sleep(PERIOD);
    measured
}

/// The server's processes and their threads. Any of them may have ended, which is no error.
struct Targets {
    /// Signalled too, for the sake of processes that are newer than the list.
    group: Pid,
    processes: Vec<(Pid, Vec<Pid>)>,
    listed: Instant,
}

impl Targets {
    fn of(root: Pid) -> Self {
        let family = tree::family(root).into_iter();
        Self {
            group: root,
            processes: family.map(|pid| (pid, tree::threads(pid))).collect(),
            listed: Instant::now(),
        }
    }

    /// A signal to a process goes to its first thread, and the others run on until that one gets
    /// the core: h2o so took 37% of a core when it was meant to have 5%.
    fn stop(&self) {
        for (process, threads) in &self.processes {
            for thread in threads {
                let _ = signal_thread(*process, *thread, Signal::STOP);
            }
        }
        let _ = kill_process_group(self.group, Signal::STOP);
    }

    fn resume(&self) {
        let _ = kill_process_group(self.group, Signal::CONT);
        for (process, _) in &self.processes {
            let _ = kill_process(*process, Signal::CONT);
        }
    }
}
