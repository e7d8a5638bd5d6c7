//! Carries out what the admission controller decides, for one worker.

use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_admission::{Change, Controller, Turn, Verdict};
use highwater_io::tcp;

use super::listen_queue::ListenQueue;
use crate::config::{AcceptLimit, Dispatch};
use crate::overload::episode::Counts;
use crate::proto::Context;
use crate::telemetry::counters::{Counter, Gauge};
use crate::telemetry::tuning::Tuning;

/// With admission off, the automatic accept limit still needs a target length for a turn.
const TARGET_WITHOUT_ADMISSION: Duration = Duration::from_millis(30);
/// While it holds connections back, how often a worker looks whether the helpers have caught up.
const HOLD_STEP: Duration = Duration::from_millis(2);

const REPORT_SPAN: Duration = Duration::from_millis(100);

pub struct Admission {
    controller: Controller,
    is_on: bool,
    context: Rc<Context>,
    holding_until: Option<Instant>,

    longest_turn: Duration,
    longest_queue_wait: Duration,
    next_report: Instant,
    /// The worker's counters at the last review.
    reviewed: Counts,
}

impl Admission {
    pub fn new(dispatch: &Dispatch, context: Rc<Context>) -> Self {
        Self {
            controller: Controller::new(dispatch.admission.unwrap_or(TARGET_WITHOUT_ADMISSION)),
            is_on: dispatch.admission.is_some(),
            holding_until: None,

            longest_turn: Duration::ZERO,
            longest_queue_wait: Duration::ZERO,
            next_report: Instant::now(),
            reviewed: Counts::default(),
            context,
        }
    }

    /// This turn's limit, or `None` for no limit.
    #[inline]
    pub fn accept_limit(&mut self, tuning: &Tuning) -> Option<usize> {
        if self.is_on {
            self.controller.set_target(tuning.target_delay);
        }
        let limit = match tuning.accept_limit {
            AcceptLimit::Auto => Some(self.controller.accept_limit()),
            AcceptLimit::AtMost(limit) => Some(limit.get()),
            AcceptLimit::Unlimited => None,
        };
        self.context
            .counters
            .set(Gauge::AcceptLimit, limit.unwrap_or(0) as u64);
        limit
    }

    pub fn is_overloaded(&self) -> bool {
        self.controller.is_overloaded()
    }

    /// Whether a queue's delay is over the target, or the worker is overloaded.
    pub fn is_behind(&self) -> bool {
        self.controller.next_review().is_some()
    }

    /// Whether new connections wait for the disk helpers to catch up.
    pub fn is_holding_back(&self) -> bool {
        self.holding_until.is_some()
    }

    /// When the loop must take a turn, events or not.
    pub fn deadline(&self) -> Option<Instant> {
        self.holding_until.or(self.controller.next_review())
    }

    /// Judges a connection that has just been accepted, and counts a refusal.
    pub fn judge(&mut self, info: &tcp::Info) -> Verdict {
        self.controller.note_round_trip(info.round_trip());
        let verdict = self
            .controller
            .judge(info.age(), info.peer_finished() || info.was_reset());
        match verdict {
            Verdict::WaitedTooLong => self.context.counters.add(Counter::RefusedWaitedTooLong, 1),
            Verdict::ClientLeft => self.context.counters.add(Counter::RefusedClientLeft, 1),
            Verdict::Fresh | Verdict::Stale => {}
        }
        verdict
    }

    #[inline]
    pub fn observe(&mut self, now: Instant, turn: &Turn, queues: &mut [ListenQueue]) {
        self.report_delays(now, turn);
        if !self.is_on {
            return self.controller.measure(turn);
        }
        let was_calm = self.controller.next_review().is_none();
        self.controller.observe(now, turn);
        self.holding_until = self
            .controller
            .holds_back(turn.disk_wait)
            .then(|| now + HOLD_STEP);
        match self.controller.next_review() {
            Some(due) if due <= now => self.review(now, turn, queues),
            None if was_calm => {}
            Some(_) if self.is_overloaded() => {}
            // At a sudden overload the queue fills, and the cost is learnt, within a few turns.
            _ => self.size_queues(queues),
        }
        let shedding = self.controller.shedding();
        self.context.shedding.set(shedding);
        self.context.files.sheds_cold.set(shedding.cold);
    }

    /// Zeroes the delay gauges, because the loop is about to sleep with nothing waiting.
    #[inline]
    pub fn note_idle(&self) {
        self.context.counters.set(Gauge::LoopDelay, 0);
        self.context.counters.set(Gauge::ListenQueueDelay, 0);
    }

    /// Shows the longest delays of each span, since a single turn's says little.
    #[inline]
    fn report_delays(&mut self, now: Instant, turn: &Turn) {
        self.longest_turn = self.longest_turn.max(turn.busy);
        self.longest_queue_wait = self.longest_queue_wait.max(turn.queue_wait);
        if now >= self.next_report {
            self.next_report = now + REPORT_SPAN;
            let counters = &self.context.counters;
            counters.set_time(Gauge::LoopDelay, std::mem::take(&mut self.longest_turn));
            counters.set_time(
                Gauge::ListenQueueDelay,
                std::mem::take(&mut self.longest_queue_wait),
            );
        }
    }

    #[cold]
    fn review(&mut self, now: Instant, turn: &Turn, queues: &mut [ListenQueue]) {
        let recent = self.count_recent(queues);
        let counters = &self.context.counters;
        match self.controller.review(now, recent.turned_away()) {
            Some(Change::Began) => {
                counters.add(Counter::OverloadEpisodes, 1);
                self.context.state.episodes.join(turn);
            }
            Some(Change::Ended) => self.context.state.episodes.leave(),
            None => {}
        }
        counters.set(Gauge::Overloaded, self.is_overloaded().into());
        self.size_queues(queues);
    }

    #[cold]
    fn size_queues(&self, queues: &mut [ListenQueue]) {
        let in_use = queues.iter().filter(|queue| queue.is_pressed()).count();
        let mut share = 1.0;
        for queue in queues {
            let size = match queue.thin(self.controller.thinning()) {
                Some(thinning) => {
                    share = thinning.share;
                    Some(thinning.listen_queue)
                }
                None => self.controller.listen_queue(),
            };
            queue.resize(size.map(|size| size.div_ceil(in_use.max(1))));
            queue.set_shedding(self.is_overloaded());
        }
        let millionths = ((1.0 - share) * 1e6) as u64;
        self.context.counters.set(Gauge::SynDropRatio, millionths);
    }

    /// What has happened since the last review, which is added to the episode if there is one.
    fn count_recent(&mut self, queues: &mut [ListenQueue]) -> Counts {
        let count = |counter| self.context.counters.count(counter);
        let totals = Counts {
            accepted: count(Counter::Accepted),
            dropped: 0,
            refused: count(Counter::RefusedWaitedTooLong),
            left: count(Counter::RefusedClientLeft),
        };
        let before = std::mem::replace(&mut self.reviewed, totals);
        let mut dropped = 0;
        for drops in queues.iter_mut().map(ListenQueue::take_drops) {
            self.context
                .counters
                .add(Counter::DroppedBySynFilter, drops.at_filter);
            dropped += drops.at_filter + drops.at_queue;
        }
        let recent = Counts {
            accepted: totals.accepted - before.accepted,
            dropped,
            refused: totals.refused - before.refused,
            left: totals.left - before.left,
        };
        if self.is_overloaded() {
            self.context.state.episodes.add(recent);
        }
        recent
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if self.is_overloaded() {
            self.count_recent(&mut []);
            self.context.state.episodes.leave();
        }
    }
}
