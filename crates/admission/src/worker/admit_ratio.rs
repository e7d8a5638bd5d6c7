//! The share of SYNs to let in, so that the listen queue holds one target of work.
//!
//! A short backlog cannot do this alone. The kernel looks for room at a SYN and again at the end of
//! the handshake, so over a round trip more clients pass than will fit. Dropping a share of the
//! SYNs in front of a longer queue turns nobody away who believes itself connected.

use std::time::Duration;

use super::{Meter, RESERVE_DIVISOR, RequestSample, SURPRISE, Turn};

/// A queue that is off its aim is brought back over this many targets and two round trips. The
/// backlog has room for as much.
const HORIZON_TARGETS: u32 = 4;
/// However long the listen queue, this much of what can be accepted is let in. So newcomers are still
/// served while the queue that a spike has left drains.
const MIN_FLOW: f64 = 0.6;
/// The part of the loop's idle time that is offered to new connections. A connection takes several
/// polls, and the disk helpers may need the same core.
const IDLE_GAIN: f64 = 0.25;
/// Fewer connections are let in while more than this many targets of requests wait, in proportion.
/// Each new one would lengthen the request queue, until another had to be closed to cut it.
const MAX_REQUEST_TARGETS: f64 = 0.5;
/// The kernel compiles a filter for each new share, so a smaller change than this is not made.
const MIN_CHANGE: f64 = 0.12;
/// A client chooses its round trip, so a reading is bounded and has a small weight.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(1);
const ROUND_TRIP_READINGS: u32 = 16;

/// How to turn clients away at a listener.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thinning {
    /// The share of SYNs to let in: above 0, and at most 1.
    pub share: f64,
    pub backlog: usize,
    /// For a listener that has no SYN filter.
    pub unfiltered_backlog: usize,
}

#[derive(Debug)]
pub struct AdmitRatio {
    pub thinning: Thinning,
    offered: ResettingMeter,
    /// The connections that the worker has served, and those that it had time for.
    capacity: ResettingMeter,
    round_trip: Option<Duration>,
    /// The queue's length at the last update.
    waiting: usize,
    recent: Recent,
}

/// A meter that starts afresh after two counts far below its rate. Once a spike has ended, the usual
/// clients would otherwise go on being dropped for a second.
#[derive(Debug, Default)]
struct ResettingMeter {
    meter: Meter,
    /// Whether the last count was far too low. One is no evidence, since SYNs come in bunches.
    was_low: bool,
}

/// Counts since the last update.
#[derive(Debug, Default)]
struct Recent {
    taken: usize,
    /// The connections that were served, less the requests that the disk had no time for.
    useful: f64,
    busy: Duration,
    /// The turns that found only clients who had left, and so say nothing of the capacity.
    wasted: Duration,
}

impl AdmitRatio {
    pub fn new(waiting: usize, backlog: usize) -> Self {
        Self {
            thinning: Thinning {
                share: 1.0,
                backlog,
                unfiltered_backlog: backlog,
            },
            offered: ResettingMeter::default(),
            capacity: ResettingMeter::default(),
            round_trip: None,
            waiting,
            recent: Default::default(),
        }
    }

    pub fn record_turn(&mut self, turn: &Turn) {
        self.recent.taken += turn.listen.served + turn.reset;
        self.recent.useful += turn.listen.served as f64 - turn.refused_cold as f64;
        self.recent.busy += turn.busy;
        if turn.reset > 0 && turn.listen.served + turn.requests.queue.served == 0 {
            self.recent.wasted += turn.busy;
        }
    }

    pub fn record_round_trip(&mut self, reading: Duration) {
        let reading = reading.min(MAX_ROUND_TRIP);
        let mean = self.round_trip.unwrap_or(reading);
        self.round_trip = Some((mean * (ROUND_TRIP_READINGS - 1) + reading) / ROUND_TRIP_READINGS);
    }

    /// The kernel has dropped `dropped` SYNs in the `elapsed` time since the last update.
    pub fn update(&mut self, elapsed: Duration, last: &Turn, dropped: usize, target: Duration) {
        let Recent {
            taken,
            useful,
            busy,
            wasted,
        } = std::mem::take(&mut self.recent);
        let waiting = last.listen.waiting;
        let joined = (taken + waiting).saturating_sub(self.waiting);
        self.waiting = waiting;
        let idle_polls = match last.is_full {
            true => 0.0,
            false => elapsed.saturating_sub(busy).as_secs_f64() / last.requests.poll_cost_s,
        };
        let room = useful.max(0.0) + IDLE_GAIN * idle_polls.min(f64::from(u32::MAX));
        self.offered.add((joined + dropped) as f64, elapsed, target);
        self.capacity
            .add(room, elapsed.saturating_sub(wasted), target);

        let horizon = target * HORIZON_TARGETS + self.round_trip.unwrap_or_default() * 2;
        let (horizon_s, target_s) = (horizon.as_secs_f64(), target.as_secs_f64());
        let rate = self
            .capacity
            .meter
            .per_second()
            .max(1.0 / (horizon_s * f64::from(HORIZON_TARGETS)));
        // The queue was measured at its shortest, after a batch had been accepted.
        let mean_len = waiting as f64 + last.listen.served as f64 / 2.0;
        let correction = (rate * target_s - mean_len) / horizon_s;
        let wanted = (rate + correction).max(rate * MIN_FLOW);
        let wanted = reduce_for_request_queue(wanted, &last.requests, target);
        let share = (wanted / self.offered.meter.per_second()).min(1.0);
        let thinning = &mut self.thinning;
        // A change of less than one connection in a horizon is noise.
        let noise = (wanted * horizon_s).recip().min(0.5);
        if share == 1.0 || (share / thinning.share).ln().abs() > MIN_CHANGE + noise {
            thinning.share = share;
        }
        // A backlog below the queue's length would drop every SYN, so it follows the queue down.
        let room = (rate * horizon_s).ceil() as usize;
        thinning.backlog = thinning.backlog.clamp(room, waiting + room);
        thinning.unfiltered_backlog =
            (reduce_for_request_queue(rate, &last.requests, target) * target_s).ceil() as usize;
    }
}

impl ResettingMeter {
    fn add(&mut self, count: f64, time: Duration, target: Duration) {
        // Counts of one or two vary too much to tell.
        let is_low = self.meter.per_second() * time.as_secs_f64() > SURPRISE * (count + 2.0);
        if std::mem::replace(&mut self.was_low, is_low) && is_low {
            self.meter = Meter::default();
        }
        self.meter.add(count, time, target);
    }
}

/// Lowers a rate of new connections while requests wait, but not below the share of the loop that
/// is reserved for new connections.
fn reduce_for_request_queue(rate: f64, requests: &RequestSample, target: Duration) -> f64 {
    let waiting_s = requests.queue.waiting as f64 * requests.poll_cost_s;
    let excess = waiting_s / (target.as_secs_f64() * MAX_REQUEST_TARGETS);
    let reserve = (RESERVE_DIVISOR as f64 * requests.poll_cost_s).recip();
    (rate / excess).max(reserve).min(rate)
}
