//! Dilation: makes a server behave as on a slower processor, so that one machine can overload it.
//!
//! After each slice of CPU time, a few requests long, the server is paused for as long as the slower
//! processor would still have been busy. A pause is SIGSTOP and SIGCONT, and a slice is measured by
//! the server's CPU clocks. So it reaches any program, whichever way that makes its system calls,
//! and servers that share a core each keep their own speed.

use std::io;
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use highwater_io::process::{cpu_time, schedule_as_batch, signal_thread, wake_promptly};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::probe::tree::{self, ProcessTree};
use crate::results::study::Dilation;

/// Every thread wakes to stop and to continue, which takes about 8 µs. So a slice has this long for
/// each thread, and every server loses the same part of its share. Measuring that cost in each run
/// gave 40 to 160 µs for one server, and made twins differ.
const SLICE_PER_THREAD_S: f64 = 100e-6;
/// The shortest time from one slice to the next, which bounds the dilator's own CPU time.
const MIN_PERIOD_S: f64 = 1e-3;
/// The slices that a server may save up, to recover from a wait for its core.
const MAX_SAVED_SLICES: f64 = 4.0;
/// A longer debt is paid in steps of this length, which bounds the wait for the dilator to end.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// How far the measured share may be from the one asked for.
const TOLERANCE: f64 = 0.03;

/// Slows a server until it is finished or dropped, and always leaves the server running.
pub struct Dilator {
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<(f64, Dilation)>>,
}

impl Dilator {
    /// Call it while the server is idle, from a thread that is pinned to the server's `cores`.
    /// With a `lead_in`, the server keeps its full speed for that long.
    pub fn start(root: Pid, share: f64, cores: u32, lead_in: Option<Duration>) -> io::Result<Self> {
        let done = Arc::new(AtomicBool::new(false));
        let (ready, is_ready) = mpsc::channel::<()>();
        let resumer = Resumer::start()?;
        let thread = thread::spawn({
            let done = done.clone();
            move || {
                // If these are refused, slices get longer, and the result says so.
                let _ = wake_promptly();
                let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
                let ready = lead_in.is_none().then_some(ready);
                sleep(lead_in.unwrap_or_default());
                let target = Target::of(root, cores);
                drop(ready);
                dilate(target, &resumer, share, &done)
            }
        });
        let _ = is_ready.recv();
        let thread = Some(thread);
        Ok(Self { done, thread })
    }

    /// Returns the share of its cores that the server had, used or not, and how it was slowed.
    pub fn finish(mut self) -> Option<(f64, Dilation)> {
        self.end()
    }

    fn end(&mut self) -> Option<(f64, Dilation)> {
        self.done.store(true, Ordering::Relaxed);
        self.thread.take()?.join().ok()
    }
}

impl Drop for Dilator {
    fn drop(&mut self) {
        self.end();
    }
}

/// A thread that continues the server when a timer expires.
///
/// The thread that ends a slice cannot also begin it. It would run while the server's threads wait
/// for the core, and the scheduler would then keep it from preempting them until the next tick:
/// slices took 2 to 4 ms in place of 0.1 ms. For the same reason this thread has no short time slice.
struct Resumer(Arc<ResumeRequest>);

struct ResumeRequest {
    timer: OwnedFd,
    /// The processes that are still to be continued.
    processes: Mutex<Vec<Pid>>,
}

impl Resumer {
    fn start() -> io::Result<Self> {
        let request = Arc::new(ResumeRequest {
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            processes: Mutex::default(),
        });
        let shared = Arc::clone(&request);
        // It ends with the run's process.
        thread::spawn(move || {
            while rustix::io::retry_on_intr(|| rustix::io::read(&shared.timer, &mut [0; 8])).is_ok()
            {
                let processes = std::mem::take(&mut *shared.processes());
                resume(&processes);
            }
        });
        Ok(Self(request))
    }

    fn resume_after(&self, wait: Duration, processes: &[Pid]) {
        *self.0.processes() = processes.to_vec();
        let expiry = Itimerspec {
            it_interval: Timespec::default(),
            // Zero would disarm the timer.
            it_value: Timespec::try_from(wait.max(Duration::from_nanos(1))).unwrap_or_default(),
        };
        timerfd_settime(&self.0.timer, TimerfdTimerFlags::empty(), &expiry)
            .expect("the time is valid");
    }

    fn is_pending(&self) -> bool {
        !self.0.processes().is_empty()
    }
}

impl ResumeRequest {
    fn processes(&self) -> std::sync::MutexGuard<'_, Vec<Pid>> {
        self.processes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// The first of `processes` leads a group, which covers any that are newer than the list.
fn resume(processes: &[Pid]) {
    if let [leader, others @ ..] = processes {
        let _ = kill_process_group(*leader, Signal::CONT);
        others
            .iter()
            .for_each(|&process| _ = kill_process(process, Signal::CONT));
    }
}

/// A token bucket of CPU seconds, which fills at the server's share.
#[derive(Default)]
struct Bucket {
    /// Negative after an overrun: a signal cannot interrupt a system call, and one call to
    /// `io_uring_enter` may do many slices of work.
    credit_s: f64,
    earned_s: f64,
    /// What spilled because the server could not run, and not because it had nothing to do.
    denied_s: f64,
    /// The sum of the charges, and of their squares.
    charged: (f64, f64),
}

impl Bucket {
    /// `overdue_s` is the part of `earned_s` that came while the server should have been running.
    fn update(&mut self, earned_s: f64, overdue_s: f64, used_s: f64, capacity_s: f64) {
        self.earned_s += earned_s;
        self.credit_s += earned_s - used_s;
        self.denied_s += (self.credit_s - capacity_s).min(overdue_s).max(0.0);
        self.credit_s = self.credit_s.min(capacity_s);
        self.charged = (self.charged.0 + used_s, self.charged.1 + used_s * used_s);
    }

    /// What the server had, used or not, over what it should have had.
    fn accuracy(&self) -> f64 {
        1.0 + ((-self.credit_s).max(0.0) - self.denied_s) / self.earned_s.max(f64::MIN_POSITIVE)
    }
}

fn dilate(mut target: Target, resumer: &Resumer, share: f64, done: &AtomicBool) -> (f64, Dilation) {
    let seconds = |seconds: f64| Duration::from_secs_f64(seconds.max(0.0));
    let mut bucket = Bucket::default();
    let mut updated = Instant::now();
    while !done.load(Ordering::Relaxed) {
        let mean_slice_s =
            (SLICE_PER_THREAD_S * target.threads.len() as f64).max(share * MIN_PERIOD_S);
        // Equal cycles would keep servers in one order, in which one warms the caches for the next.
        let slice_s = mean_slice_s * rand::random_range(0.7..1.3);
        // A debt from a long slice lengthens the cycle, and savings lengthen the slice.
        let cycle = seconds((slice_s - bucket.credit_s.min(0.0)) / share);
        let run = seconds(slice_s + bucket.credit_s.clamp(0.0, slice_s));
        let (pause, mut used_s) = (cycle.saturating_sub(run), 0.0);
        let mut planned = pause + run;
        if -bucket.credit_s / share > MAX_PAUSE.as_secs_f64() {
            planned = MAX_PAUSE;
            sleep(planned);
        } else {
            let mut wait = pause.saturating_sub(updated.elapsed());
            resumer.resume_after(wait, target.tree.members());
            // Continuing takes some CPU time, so a server that has used none waits for its core.
            while (used_s == 0.0 || resumer.is_pending()) && !done.load(Ordering::Relaxed) {
                sleep(std::mem::take(&mut wait) + run);
                used_s += target.used_s();
            }
            target.stop();
        }
        let elapsed = std::mem::replace(&mut updated, Instant::now()).elapsed();
        let [earned_s, overdue_s] =
            [elapsed, elapsed.saturating_sub(planned)].map(|it| it.as_secs_f64() * share);
        bucket.update(earned_s, overdue_s, used_s, MAX_SAVED_SLICES * mean_slice_s);
        target.refresh();
    }
    resume(target.tree.members());
    // Lets the server reach its usual wait, which the signal to end is sure to interrupt.
    sleep(Duration::from_millis(5));
    let dilation = Dilation {
        asked_share: share,
        as_asked: (bucket.accuracy() - 1.0).abs() <= TOLERANCE,
        slice_s: bucket.charged.1 / bucket.charged.0.max(f64::MIN_POSITIVE),
    };
    (share * bucket.accuracy(), dilation)
}

/// The server's processes and their threads. Any of them may have ended, which is no error.
struct Target {
    tree: ProcessTree,
    threads: Vec<(Pid, Pid)>,
    /// How many cores they can use at once.
    cores: u32,
    /// Whether processes have come or gone. Only then is the time of reaped children read, which is
    /// slow.
    forks: bool,
    cpu: Duration,
}

impl Target {
    fn of(root: Pid, cores: u32) -> Self {
        let mut target = Self {
            tree: ProcessTree::of(root),
            threads: Vec::new(),
            cores,
            forks: false,
            cpu: Duration::ZERO,
        };
        target.list_threads();
        // Otherwise a thread that is continued would take the core before the dilator has set its
        // timer, and keep it for milliseconds. New threads inherit the policy.
        for &(_, thread) in &target.threads {
            let _ = schedule_as_batch(thread);
        }
        // Each cycle begins with a pause.
        target.stop();
        target.used_s();
        target
    }

    /// The CPU seconds on each core since the last call.
    fn used_s(&mut self) -> f64 {
        let own = |&pid| cpu_time(pid).ok();
        let cpu = match self.forks {
            true => self.tree.cpu_time(),
            false => self.tree.members().iter().filter_map(own).sum(),
        };
        let used = cpu.saturating_sub(self.cpu);
        // Reaped children count in whole ticks, so their sum can step back for a moment.
        self.cpu = if self.forks { cpu.max(self.cpu) } else { cpu };
        (used / self.cores).as_secs_f64()
    }

    fn refresh(&mut self) {
        let before = self.tree.members().to_vec();
        if self.tree.refresh() {
            self.list_threads();
            if !self.forks && self.tree.members() != before {
                (self.forks, self.cpu) = (true, self.tree.cpu_time());
            }
        }
    }

    fn list_threads(&mut self) {
        let of_process = |&pid| tree::threads(pid).into_iter().map(move |tid| (pid, tid));
        self.threads = self.tree.members().iter().flat_map(of_process).collect();
    }

    /// A signal to a process goes to its first thread, and the others run on until that one gets
    /// the core, so each thread gets its own. The group's covers processes newer than the list.
    fn stop(&self) {
        for &(process, thread) in &self.threads {
            let _ = signal_thread(process, thread, Signal::STOP);
        }
        let _ = kill_process_group(self.tree.members()[0], Signal::STOP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_counts_as_given_unless_the_server_escaped_or_could_not_run() {
        // What a server earns, how much of that is overdue, and what it uses, in each of 100 periods.
        for (earned, overdue, used, accuracy) in [
            (1.0, 0.0, 1.0, 1.0),
            (1.0, 0.0, 0.0, 1.0),
            (1.0, 0.0, 1.5, 1.5),
            (2.0, 1.0, 1.0, 0.52),
        ] {
            let mut bucket = Bucket::default();
            (0..100).for_each(|_| bucket.update(earned, overdue, used, 4.0));
            assert!((bucket.accuracy() - accuracy).abs() < 1e-9, "{used}");
        }
    }
}
