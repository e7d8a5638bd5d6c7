//! Keeps a worker at its peak when it is offered more than it can serve.
//!
//! Turns of the loop are short. What does not fit in one waits in a queue, oldest first: new
//! connections in the listen queue, and requests of open connections in the [`Scheduler`]'s. Nobody
//! is refused while that is harmless. Once the [`Controller`] finds it harmful:
//!
//! 1. Open connections go ahead of new ones, and the kernel drops the SYNs for which no time is left.
//! 2. The scheduler's queue is cut short. A connection that does not fit is overdue:
//!    it closes after its response, or is left unread, which costs nothing, until there is time.
//!    An HTTP/2 client that has only waited for its replies is then answered.
//! 3. A small reserve of the loop's time goes to new and overdue connections, so that none starves.
//!
//! Cold reads and downloads have queues of their own, and a harmful one refuses only the requests
//! that need it. Every time is a multiple of the target delay, so one setting scales them all.

mod admit_ratio;
mod controller;
mod monitor;
mod scheduler;
mod trial;

use std::time::Duration;

pub use admit_ratio::Thinning;
pub use controller::{Change, Controller, Shedding};
pub use scheduler::{Accepts, Delay, Scheduler, Waiter};

/// A new connection that has waited for this many targets is late. A harmful queue of cold reads or
/// downloads is cut to as much work.
const LATE_TARGETS: u32 = 2;
/// New connections, and overdue ones, each get at least this fraction of an overloaded loop's time.
const RESERVE_DIVISOR: usize = 64;
/// After readings that are off by this factor, earlier ones no longer hold.
const SURPRISE: f64 = 4.0;

/// What one turn of the loop did and saw.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turn {
    /// Its length, without any time asleep for want of work.
    pub busy: Duration,
    /// New connections. Those `served` were accepted.
    pub listen: QueueSample,
    /// Connections that were reset as they were accepted, because their clients had left.
    pub reset: usize,
    /// Whether connections were left in the listen queue for want of room, and not of time.
    pub is_full: bool,
    pub requests: RequestSample,
    /// Large responses, which wait for their next share of the loop.
    pub bulk: QueueSample,
    /// Reads that wait for a disk helper.
    pub disk: QueueSample,
    /// Requests that were refused because they needed the disk.
    pub refused_cold: usize,
}

/// One queue, at the end of a turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueSample {
    /// Those that left it in this turn to be served.
    pub served: usize,
    pub waiting: usize,
    /// The wait of the oldest.
    pub wait: Duration,
}

/// What [`Scheduler::end_turn`] reports.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestSample {
    /// In requests. The other counts are of connections.
    pub queue: QueueSample,
    /// Those whose client had given up on a request.
    pub abandoned: usize,
    /// Those that wait apart from the queue.
    pub overdue: usize,
    /// The overdue ones that lost requests in this turn, those requests, and the waits of all that
    /// were read.
    pub overdue_with_losses: usize,
    pub overdue_requests: usize,
    pub overdue_wait: Duration,
    /// The seconds of the loop's time that one poll of a task takes.
    pub poll_cost_s: f64,
}

/// A count a second, in which older counts fade.
#[derive(Clone, Copy, Debug, Default)]
struct Meter {
    count: f64,
    seconds: f64,
}

impl Meter {
    /// A count fades to a third over this many targets. That is long enough to average a turn's
    /// noise, and short enough to follow a spike's end within a second.
    const MEMORY_TARGETS: f64 = 6.0;

    fn add(&mut self, count: f64, time: Duration, target: Duration) {
        let kept = 1.0 / (1.0 + time.div_duration_f64(target) / Self::MEMORY_TARGETS);
        self.count = self.count * kept + count;
        self.seconds = self.seconds * kept + time.as_secs_f64();
    }

    fn per_second(&self) -> f64 {
        self.count / self.seconds.max(f64::MIN_POSITIVE)
    }
}
