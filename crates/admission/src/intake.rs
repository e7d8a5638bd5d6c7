//! The share of new clients to let in, so that a short queue stands and never runs dry.
//!
//! A full queue cannot do this alone. The kernel looks for room at a SYN and again at the end of
//! the handshake, so over a round trip more clients pass than will fit. Dropping a share of the
//! SYNs in front of a longer queue turns nobody away who believes itself connected.

use std::time::{Duration, Instant};

/// A turn should leave this much of the target in the queue. The rest is for the turns themselves.
const AIM: f64 = 0.5;
/// Fewer connections than this run dry between random arrivals.
const SHORTEST_AIM: f64 = 8.0;
/// A beat is the aim, or for dear connections, whose aim is longer, the time to serve this many.
const SHORTEST_BEAT: f64 = 4.0;
/// The offered rate fades to a third over this many beats.
const MEMORY: f64 = 16.0;
/// It fades within one, if the queue is dry and this many times fewer came than were expected.
const EBB: f64 = 2.0;
/// A queue that is off its aim is brought back over this many beats,
const HORIZON: f64 = 5.0;
/// and this many round trips, since a SYN takes one to join the queue.
const HORIZON_TRIPS: f64 = 2.0;
/// However long the queue, this much of what can be served is let in.
const LEAST_FLOW: f64 = 0.25;
/// Offered this many times what it can serve, even a very short queue seldom runs dry.
const FLOOD: f64 = 1.5;
/// A new share has to be compiled by the kernel, so a smaller change than this is not made. At
/// 8%, compiling took 4% of the CPU time of a server that was slowed twentyfold.
const LEAST_CHANGE: f64 = 0.12;

/// The queue holds this many targets, and the handshakes under way. That bounds the wait while the
/// share catches up with a rise in load. At half of this, bunched retries overflowed it.
const ROOM: u32 = 5;

/// A round trip is the client's to choose, so it has a bound, and each reading a small weight.
const LONGEST_TRIP: Duration = Duration::from_secs(1);
const TRIP_READINGS: u32 = 16;

/// How to turn clients away at a listener that can drop a share of its SYNs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thinning {
    /// The share of SYNs to let in: above 0, and at most 1.
    pub share: f64,
    pub listen_queue: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Intake {
    share: f64,
    /// Fading sums, whose ratio is the offered rate.
    offered: f64,
    offered_secs: f64,
    round_trip: Option<Duration>,
    is_flood: bool,
    /// The time and the queue's length at the last step, and the connections taken since.
    stepped: Instant,
    waiting: usize,
    taken: usize,
}

impl Intake {
    pub fn begin(now: Instant, waiting: usize) -> Self {
        Self {
            share: 1.0,
            offered: 0.0,
            offered_secs: 0.0,
            round_trip: None,
            is_flood: false,
            stepped: now,
            waiting,
            taken: 0,
        }
    }

    pub fn count_taken(&mut self, connections: usize) {
        self.taken += connections;
    }

    pub fn note_round_trip(&mut self, reading: Duration) {
        let reading = reading.min(LONGEST_TRIP);
        let mean = self.round_trip.unwrap_or(reading);
        self.round_trip = Some((mean * (TRIP_READINGS - 1) + reading) / TRIP_READINGS);
    }

    /// Sets the share for the next step, at `cost` for each connection.
    pub fn step(
        &mut self,
        now: Instant,
        waiting: usize,
        dropped: u64,
        cost: Duration,
        target: Duration,
    ) {
        let is_dear = cost.mul_f64(SHORTEST_BEAT) > target;
        let cost = cost.as_secs_f64();
        let beat = (target.as_secs_f64() * AIM).max(cost * SHORTEST_BEAT);
        let aim = beat.max(cost * SHORTEST_AIM);
        let secs = (now - self.stepped).as_secs_f64();
        let joined = (self.taken + waiting).saturating_sub(self.waiting);
        (self.stepped, self.waiting, self.taken) = (now, waiting, 0);
        let offered = joined as f64 + dropped as f64;
        let has_ebbed = waiting == 0 && offered * self.offered_secs * EBB < self.offered * secs;
        let memory = if has_ebbed { 1.0 } else { MEMORY };
        let kept = (-secs / (memory * beat)).exp();
        self.offered = self.offered * kept + offered;
        self.offered_secs = self.offered_secs * kept + secs;

        let trip = self.round_trip.unwrap_or_default().as_secs_f64();
        let horizon = HORIZON * beat + HORIZON_TRIPS * trip;
        let flow = (1.0 + (aim - waiting as f64 * cost) / horizon).max(LEAST_FLOW);
        self.is_flood = is_dear && self.offered * cost >= self.offered_secs * FLOOD;
        let surplus = if self.is_flood { FLOOD } else { 1.0 };
        let wanted = surplus * flow * self.offered_secs / cost;
        if wanted >= self.offered {
            self.share = 1.0;
        } else if (wanted / self.offered / self.share - 1.0).abs() > LEAST_CHANGE {
            self.share = wanted / self.offered;
        }
    }

    /// Whether connections are so dear, and so many, that a surplus is let in for the worker to
    /// reset. That costs it next to nothing, and keeps the queue far shorter than chance would.
    pub fn is_flood(&self) -> bool {
        self.is_flood
    }

    pub fn share(&self) -> f64 {
        self.share
    }

    /// How much work the listen queue should have room for.
    pub fn room(&self, target: Duration) -> Duration {
        target * ROOM + self.round_trip.unwrap_or_default() * 2
    }
}
