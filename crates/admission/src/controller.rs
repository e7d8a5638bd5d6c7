//! One worker's admission: its limits, and whether it is overloaded.
//!
//! Every time here is a multiple of the target delay, so one setting scales them all.

use std::time::{Duration, Instant};

use crate::cost::Cost;
use crate::intake::{Intake, Thinning};
use crate::standing::Watch;

/// Past this, a larger batch saves nothing, and its sockets no longer fit the processor's cache.
const MOST_ACCEPTS: usize = 64;
/// A turn should take no more than this fraction of the target. Twice as long gained no goodput on
/// a slowed server, and took its p99 past 100 ms.
const TURNS_PER_TARGET: u32 = 3;

/// A queue shorter than this runs dry between random arrivals, so for dear connections the target
/// stretches to this many of them.
const SHORTEST_QUEUE: u32 = 4;
/// Resetting a connection is worth it where fewer than this many can be served within the target.
const DEAR: u32 = 8;
/// A connection is not stale before this many could have been served.
const SHORTEST_STALE: u32 = 6;
/// In a flood of dear connections, this many.
const STALE_IN_FLOOD: u32 = 3;

/// A long turn counts as no more than this many times what was expected of it.
const SURPRISE: u32 = 4;

/// In targets: the time between reviews of a late queue, which under overload is one,
const REVIEW: u32 = 3;
/// the wait after which a connection is stale,
const STALE: u32 = 2;
/// and a deep queue's delay. Work that is slow by nature, a disk's or a long download's, may wait
/// this long before it counts as late at all.
const DEEP: u32 = 8;

/// A late queue is cut to this many targets even before it has stood, and under overload nobody is
/// served who has waited longer. By default that is half a second: a dropped SYN is sent again
/// after one, and few clients give up sooner.
const LONGEST: u32 = 16;

/// Overload ends when, over this many reviews,
const CALM_REVIEWS: u32 = 30;
/// no more than one was turned away for this many accepted.
const CALM_SHARE: u64 = 50;

/// What one turn of the loop did and saw.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turn {
    /// Its length, without any time asleep for want of work. Ready work waits about this long.
    pub busy: Duration,
    /// The connections that it took in to serve.
    pub accepted: usize,
    /// Those that it accepted only to refuse.
    pub refused: usize,
    /// Those that it left in the listen queue.
    pub waiting: usize,
    /// Whether it left them for want of room, and not of time.
    pub is_full: bool,
    /// How long the oldest had waited there. Zero if the queue was emptied.
    pub queue_wait: Duration,
    /// How long the oldest large response has waited for its next share of the loop.
    pub bulk_wait: Duration,
    /// How long the oldest cold read has waited for a helper.
    pub disk_wait: Duration,
}

/// The clients lost since the last review.
#[derive(Clone, Copy, Debug, Default)]
pub struct TurnedAway {
    /// By the kernel, before they were accepted.
    pub dropped: u64,
    pub refused: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Began,
    Ended,
}

/// What to do with a connection that has just been accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Serve it, and all behind it in the queue, which have waited less.
    Fresh,
    /// Serve it, since a refusal would cost nearly as much.
    Stale,
    WaitedTooLong,
    ClientLeft,
}

/// Which requests of open connections to turn away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shedding {
    /// Those that would begin a large response.
    pub bulk: bool,
    /// Those that need a helper.
    pub cold: bool,
    /// Those whose client has closed its side.
    pub closed: bool,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Calm,
    Watching(Watch),
    Overloaded {
        tally: Tally,
        intake: Intake,
        /// Whether new connections are among the late. If only downloads are, they alone are shed.
        has_late_arrivals: bool,
    },
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    reviews: u32,
    accepted: u64,
    turned_away: u64,
}

#[derive(Clone, Debug)]
pub struct Controller {
    target: Duration,
    cost: Cost,
    state: State,
    last: Turn,
    next_review: Option<Instant>,
}

impl Controller {
    pub fn new(target: Duration) -> Self {
        Self {
            target,
            cost: Cost::new(),
            state: State::Calm,
            last: Turn::default(),
            next_review: None,
        }
    }

    pub fn set_target(&mut self, target: Duration) {
        self.target = target;
    }

    pub fn is_overloaded(&self) -> bool {
        matches!(self.state, State::Overloaded { .. })
    }

    /// As many connections as keep a turn short. Every open connection is served in every turn, so
    /// the more they ask for, the fewer new ones get in.
    pub fn accept_limit(&self) -> usize {
        self.cost
            .connections_in(self.target / TURNS_PER_TARGET)
            .clamp(1, MOST_ACCEPTS)
    }

    /// Whether new connections should wait for the helpers to catch up with the admitted ones.
    pub fn holds_back(&self, disk_wait: Duration) -> bool {
        disk_wait > self.target / TURNS_PER_TARGET
    }

    /// Under overload, the listen queue that drains within the target. The kernel then drops the
    /// excess, which costs less than any refusal of ours. `None` is as long as it can be.
    pub fn listen_queue(&self) -> Option<usize> {
        let targets = match self.state {
            State::Calm => return None,
            State::Overloaded {
                has_late_arrivals: true,
                ..
            } => 1,
            State::Watching(_) | State::Overloaded { .. } => LONGEST,
        };
        Some(self.cost.connections_in(self.stretched_target() * targets))
    }

    /// Under overload, what takes the place of [`Self::listen_queue`] where SYNs can be thinned.
    pub fn thinning(&self) -> Option<Thinning> {
        match &self.state {
            State::Overloaded {
                intake,
                has_late_arrivals: true,
                ..
            } => Some(Thinning {
                share: intake.share(),
                listen_queue: self
                    .cost
                    .connections_in(intake.room(self.stretched_target())),
            }),
            _ => None,
        }
    }

    /// Takes the length of an accepted connection's handshake. It is never counted as a wait.
    pub fn note_round_trip(&mut self, reading: Duration) {
        if let State::Overloaded { intake, .. } = &mut self.state {
            intake.note_round_trip(reading);
        }
    }

    /// `has_closed` cannot tell a client that left from one that only shut its sending half, so it
    /// counts only against a connection that is stale under overload.
    pub fn judge(&self, waited: Duration, has_closed: bool) -> Verdict {
        let stale = match &self.state {
            State::Overloaded { intake, .. } if intake.is_flood() => {
                self.target.max(self.cost.each() * STALE_IN_FLOOD)
            }
            _ => (self.target * STALE).max(self.cost.each() * SHORTEST_STALE),
        };
        if !self.is_overloaded() || waited <= stale {
            Verdict::Fresh
        } else if has_closed {
            Verdict::ClientLeft
        } else if self.last.is_full {
            // It waited for room. Turning it away now would free none.
            Verdict::Stale
        } else if self.cost.each() * DEAR > self.target || waited > self.target * LONGEST {
            Verdict::WaitedTooLong
        } else {
            Verdict::Stale
        }
    }

    pub fn shedding(&self) -> Shedding {
        if !self.is_overloaded() {
            return Shedding::default();
        }
        Shedding {
            bulk: self.last.bulk_wait > self.target * DEEP,
            cold: self.last.disk_wait > self.target * DEEP,
            closed: self.last.busy > self.target * DEEP,
        }
    }

    /// Learns what a connection costs, and no more: for a worker that refuses nobody.
    pub fn measure(&mut self, turn: &Turn) {
        let is_serving = turn.accepted > turn.refused
            || (turn.waiting > 0 && turn.refused == 0 && !turn.is_full);
        let taken = turn.accepted + if is_serving { 0 } else { turn.refused };
        let expected = self.cost.each() * taken.max(1) as u32;
        // A turn that mostly clears out stale connections says only that serving one costs no less.
        // Without that, a cost learnt too low would keep the queue long and everyone stale for good.
        if is_serving || (turn.refused > 0 && turn.busy > expected) {
            // One pause of the whole machine is no change of cost. A real one shows turn after turn.
            let busy = turn.busy.min(self.target.max(expected * SURPRISE));
            self.cost.record(busy, taken);
        }
    }

    pub fn observe(&mut self, now: Instant, turn: &Turn) {
        self.measure(turn);
        self.last = *turn;
        let is_late = self.is_late_by(1);
        match &mut self.state {
            State::Calm if is_late => {
                // Light turns understate the cost: they rarely meet a CPU quota, or a driver's batch.
                self.cost.doubt();
                self.state = State::Watching(Watch::begin(turn.waiting));
                self.schedule_review(now);
            }
            State::Calm => {}
            State::Watching(watch) if is_late => watch.count_served(turn.accepted),
            State::Watching(_) => (self.state, self.next_review) = (State::Calm, None),
            State::Overloaded { tally, intake, .. } => {
                tally.accepted += turn.accepted as u64;
                intake.count_taken(turn.accepted + turn.refused);
            }
        }
    }

    /// When to call [`Self::review`]. A calm worker needs none, and so need not wake.
    pub fn next_review(&self) -> Option<Instant> {
        self.next_review
    }

    pub fn review(&mut self, now: Instant, turned_away: TurnedAway) -> Option<Change> {
        let (is_late, is_deep, arrivals_late) = (
            self.is_late_by(1),
            self.is_late_by(DEEP),
            self.are_arrivals_late_by(1),
        );
        let is_at_cut = self
            .listen_queue()
            .is_some_and(|cut| self.last.waiting > cut);
        self.schedule_review(now);
        match &mut self.state {
            State::Calm => self.next_review = None,
            State::Watching(watch) => {
                // A queue at its cut is already dropping SYNs, and shrinks only for that reason.
                if watch.review(self.last.waiting, is_deep) || is_at_cut {
                    self.state = State::Overloaded {
                        tally: Tally::default(),
                        intake: Intake::begin(now, self.last.waiting),
                        has_late_arrivals: arrivals_late,
                    };
                    self.schedule_review(now);
                    return Some(Change::Began);
                }
            }
            State::Overloaded {
                tally,
                intake,
                has_late_arrivals,
            } => {
                *has_late_arrivals |= arrivals_late;
                if self.last.queue_wait > self.target * DEEP && is_deep {
                    // The queue was sized to prevent this.
                    self.cost.doubt();
                }
                tally.reviews += 1;
                tally.turned_away += turned_away.dropped + turned_away.refused;
                let (waiting, cost) = (self.last.waiting, self.cost.each());
                intake.step(now, waiting, turned_away.dropped, cost, self.target);
                if tally.reviews == CALM_REVIEWS {
                    let tally = std::mem::take(tally);
                    if tally.turned_away * CALM_SHARE <= tally.accepted && !is_late {
                        (self.state, self.next_review) = (State::Calm, None);
                        return Some(Change::Ended);
                    }
                }
            }
        }
        None
    }

    fn schedule_review(&mut self, now: Instant) {
        let period = match self.is_overloaded() {
            true => self.stretched_target(),
            false => self.turns_target() * REVIEW,
        };
        self.next_review = Some(now + period);
    }

    /// Whether something in the last turn had waited this many times longer than it should. Each
    /// queue is judged by its oldest waiter, who shows a standing queue under any order of service.
    fn is_late_by(&self, times: u32) -> bool {
        self.are_arrivals_late_by(times)
            || self.last.bulk_wait.max(self.last.disk_wait) > self.target * DEEP * times
    }

    fn are_arrivals_late_by(&self, times: u32) -> bool {
        // Making room takes a while even when nothing is wrong.
        let queue_wait = if self.last.is_full {
            self.last.queue_wait / DEEP
        } else {
            self.last.queue_wait
        };
        let wait = self.last.busy.max(queue_wait);
        wait > self.target && wait > self.turns_target() * times
    }

    /// The cost of a new connection excuses no turn that had none. A few connections with many
    /// streams look dear, and would otherwise hide any delay of their own.
    fn turns_target(&self) -> Duration {
        match self.last.accepted + self.last.waiting {
            0 => self.target,
            _ => self.stretched_target(),
        }
    }

    fn stretched_target(&self) -> Duration {
        self.target.max(self.cost.each() * SHORTEST_QUEUE)
    }
}
