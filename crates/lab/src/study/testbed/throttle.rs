//! Slows a server by stopping and continuing its processes, so that one machine can
//! overload it. The server is always left running.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use highwater_io::process::signal_thread;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::job::Cores;
use crate::probe::tree::{self, ProcessTree};

/// One stop and one run, unless that would make the run shorter than `GOOD_RUN`.
const PERIOD: Duration = Duration::from_millis(5);

/// A run begins with cold caches, at a cost that varies with the host's other guests. On a virtual
/// machine that took half of a run of 500 us, and a fifth of one twice as long.
const GOOD_RUN: Duration = Duration::from_millis(1);
/// But every step of an exchange may wait for a period, so runs get shorter before it passes this.
const LONGEST_PERIOD: Duration = Duration::from_millis(20);

/// Every thread wakes to stop and again to continue. In runs of 250 us on a virtual machine,
/// that left h2o a tenth of its time and Caddy none.
const SHORTEST_RUN: Duration = Duration::from_micros(500);

/// A larger debt is paid over several stops.
const MAX_PERIODS_STOPPED: u32 = 10;

pub struct Throttle {
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<f64>>,
}

impl Throttle {
    /// Call it while the server is idle.
    ///
    /// It works from the client's cores. On the server's, the threads that it continues would
    /// take the core from it, and make it milliseconds late to stop them.
    pub fn start(root: Pid, share: f64, cores: Cores) -> Self {
        let done = Arc::new(AtomicBool::new(false));
        let (ready, is_ready) = mpsc::channel::<()>();
        let thread = thread::spawn({
            let done = done.clone();
            move || {
                sharpen_timing(&cores.client);
                let mut targets = Targets::of(root, cores.server.len() as u32);
                let toll = measure_toll(&mut targets);
                drop(ready);
                cycle(targets, share, toll, &done)
            }
        });
        let _ = is_ready.recv();
        let thread = Some(thread);
        Self { done, thread }
    }

    /// Ends it, and gives the share of its cores that the server had, used or not.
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
fn measure_toll(targets: &mut Targets) -> Duration {
    const SAMPLES: usize = 9;
    const SETTLE: Duration = Duration::from_millis(1);
    let mut cost_of_run = |length| {
        targets.refresh();
        let before = targets.tree.cpu_time();
        targets.resume();
        thread::sleep(length);
        targets.stop();
        thread::sleep(SETTLE);
        targets.tree.cpu_time().saturating_sub(before)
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

/// The server earns CPU time at `share`, and is charged what its clocks say that it used. So it does
/// not pay for a core that is slow to wake, nor for whatever else runs there.
fn cycle(mut targets: Targets, share: f64, toll: Duration, done: &AtomicBool) -> f64 {
    let run = (PERIOD.mul_f64(share).max(GOOD_RUN))
        .min(LONGEST_PERIOD.mul_f64(share))
        .max(SHORTEST_RUN);
    let period = run.div_f64(share);
    let (least, most) = (run / 2, run * 2);
    let start = Instant::now();
    let earned = || start.elapsed().mul_f64(share) + run;
    // What it has used, and what it could have used and did not save.
    let mut granted = Duration::ZERO;
    let mut cpu_before = targets.tree.cpu_time();
    while !done.load(Ordering::Relaxed) {
        granted = granted.max(earned().saturating_sub(most));
        let continued = Instant::now();
        sleep_until(continued + earned().saturating_sub(granted).max(least) + toll);
        targets.stop();
        targets.refresh();
        sleep_until(continued + period);

        // A stop takes hold only when a system call returns, and one call to io_uring can do
        // milliseconds of work. Whatever it took beyond its run, it waits off.
        let cpu = targets.tree.cpu_time();
        granted += (cpu.saturating_sub(cpu_before) / targets.cores).saturating_sub(toll);
        cpu_before = cpu;
        let debt = (granted + least).saturating_sub(earned());
        thread::sleep(debt.div_f64(share).min(period * MAX_PERIODS_STOPPED));
        targets.resume();
    }
    let measured = granted.div_duration_f64(start.elapsed().max(PERIOD));
    // Lets it reach its usual wait, which the signal to end is sure to interrupt.
    thread::sleep(PERIOD);
    measured
}

fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}

/// The server's processes and their threads. Any of them may have ended, which is no error.
struct Targets {
    /// Signalled too, for the sake of processes that are newer than the list.
    group: Pid,
    tree: ProcessTree,
    threads: Vec<(Pid, Pid)>,
    /// How many cores they can use at once.
    cores: u32,
}

impl Targets {
    fn of(root: Pid, cores: u32) -> Self {
        let tree = ProcessTree::of(root);
        Self {
            group: root,
            threads: list_threads(&tree),
            tree,
            cores,
        }
    }

    fn refresh(&mut self) {
        if self.tree.refresh() {
            self.threads = list_threads(&self.tree);
        }
    }

    /// A signal to a process goes to its first thread, and the others run on until that one gets
    /// the core: h2o so took 37% of a core when it was meant to have 5%.
    fn stop(&self) {
        for &(process, thread) in &self.threads {
            let _ = signal_thread(process, thread, Signal::STOP);
        }
        let _ = kill_process_group(self.group, Signal::STOP);
    }

    fn resume(&self) {
        let _ = kill_process_group(self.group, Signal::CONT);
        for process in self.tree.members() {
            let _ = kill_process(*process, Signal::CONT);
        }
    }
}

fn list_threads(tree: &ProcessTree) -> Vec<(Pid, Pid)> {
    let of_process = |&pid| tree::threads(pid).into_iter().map(move |tid| (pid, tid));
    tree.members().iter().flat_map(of_process).collect()
}
