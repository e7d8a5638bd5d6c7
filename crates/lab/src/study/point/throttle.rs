//! Slows a server by stopping and continuing its process group, so that one machine can
//! overload it. The group is always left running.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

/// One stop and one run. Shorter would add less latency, and spend more of the server's share
/// on the signals themselves.
const PERIOD: Duration = Duration::from_millis(5);

pub struct Throttle {
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<f64>>,
}

impl Throttle {
    /// Call it on the server's cores: the thread inherits them, and so never waits for the load.
    pub fn start(group: Pid, share: f64) -> Self {
        let done = Arc::new(AtomicBool::new(false));
        let thread = thread::spawn({
            let done = done.clone();
            move || cycle(group, share, &done)
        });
        let thread = Some(thread);
        Self { done, thread }
    }

    /// Ends it, and gives the share of the time for which the group was free to run.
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

fn cycle(group: Pid, share: f64, done: &AtomicBool) -> f64 {
    // Both only sharpen the timing, and the share is measured whether or not they are granted.
    let _ = highwater_io::process::wake_promptly();
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));

    let start = Instant::now();
    let slice = PERIOD.mul_f64(share);
    let mut free = Duration::ZERO;
    while !done.load(Ordering::Relaxed) {
        let continued = Instant::now();
        thread::sleep(slice);
        // A server that has ended is noticed by whoever waits for it.
        let _ = kill_process_group(group, Signal::STOP);
        free += continued.elapsed();
        // A late wake-up is paid back over the next stops, none of which lasts much longer.
        let owed = free.div_f64(share).saturating_sub(start.elapsed());
        thread::sleep(owed.min(PERIOD.mul_f64(1.5)));
        let _ = kill_process_group(group, Signal::CONT);
    }
    free.div_duration_f64(start.elapsed().max(PERIOD))
}
