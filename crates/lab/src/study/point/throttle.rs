//! Slows a server by stopping and continuing its processes, so that one machine can
//! overload it. The server is always left running.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use highwater_io::process::signal_thread;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::probe::tree;

/// One stop and one run, unless that would make the run shorter than `SHORTEST_RUN`.
const PERIOD: Duration = Duration::from_millis(5);

/// Every thread wakes to stop and again to continue. In runs of 250 us on a virtual machine,
/// that left h2o a tenth of its time and Caddy none.
const SHORTEST_RUN: Duration = Duration::from_micros(500);

const RELIST_PERIOD: Duration = Duration::from_millis(100);

pub struct Throttle {
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<f64>>,
}

impl Throttle {
    /// Call it while the server is idle.
    ///
    /// `cores` should not be the server's: there, the threads that it continues take the core
    /// from it, and it is milliseconds late to stop them.
    pub fn start(root: Pid, share: f64, cores: Vec<usize>) -> Self {
        let done = Arc::new(AtomicBool::new(false));
        let (ready, is_ready) = mpsc::channel::<()>();
        let thread = thread::spawn({
            let done = done.clone();
            move || {
                sharpen_timing(&cores);
                let toll = measure_toll(&Targets::of(root));
                drop(ready);
                cycle(root, share, toll, &done)
            }
        });
        let _ = is_ready.recv();
        let thread = Some(thread);
        Self { done, thread }
    }

    /// Ends it, and gives the share of the time for which the server was free to work.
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

/// The share is measured whether or not these are granted.
fn sharpen_timing(cores: &[usize]) {
    let _ = super::children::pin_to(cores);
    let _ = highwater_io::process::wake_promptly();
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
}

/// The CPU time that one stop and continue costs the server. It grows with the server's threads,
/// so taking it out of the share would favour the server that has the fewest.
fn measure_toll(targets: &Targets) -> Duration {
    const SAMPLES: usize = 9;
    const SETTLE: Duration = Duration::from_millis(1);
    let cost_of_run = |length| {
        let before = targets.cpu_time();
        targets.resume();
        thread::sleep(length);
        targets.stop();
        thread::sleep(SETTLE);
        targets.cpu_time().saturating_sub(before)
    };
    cost_of_run(SETTLE);
    // What the server spends by itself doubles with the run, and cancels.
    let mut tolls = [(); SAMPLES].map(|()| {
        let (short, long) = (cost_of_run(SETTLE), cost_of_run(2 * SETTLE));
        (2 * short).saturating_sub(long)
    });
    targets.resume();
    tolls.sort();
    tolls[SAMPLES / 2].min(SETTLE)
}

fn cycle(root: Pid, share: f64, toll: Duration, done: &AtomicBool) -> f64 {
    let run = PERIOD.mul_f64(share).max(SHORTEST_RUN);
    let longest_stop = run.div_f64(share).mul_f64(1.5);
    let mut targets = Targets::of(root);
    let start = Instant::now();
    let mut granted = Duration::ZERO;
    let mut continued = start;
    while !done.load(Ordering::Relaxed) {
        thread::sleep((run + toll).saturating_sub(continued.elapsed()));
        targets.stop();
        let stopped = Instant::now();
        granted += (stopped - continued).saturating_sub(toll);
        let fresh = (targets.listed.elapsed() > RELIST_PERIOD).then(|| Targets::of(root));
        // A late wake-up is paid back over the next stops, none of which lasts much longer.
        let resume = (start + granted.div_f64(share)).min(stopped + longest_stop);
        thread::sleep(resume.saturating_duration_since(Instant::now()));
        continued = Instant::now();
        targets.resume();
        targets = fresh.unwrap_or(targets);
    }
    let measured = granted.div_duration_f64(start.elapsed().max(PERIOD));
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

    fn cpu_time(&self) -> Duration {
        let processes = self.processes.iter();
        processes.filter_map(|(pid, _)| tree::cpu_time(pid)).sum()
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
