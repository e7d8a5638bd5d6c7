//! Carries out what the admission controller and the scheduler decide, for one worker.

use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_admission::worker::{Accepts, Change, Controller, Turn};
use highwater_io::{task, tcp};

use super::listen_queue::ListenQueue;
use crate::config::{AcceptLimit, Dispatch};
use crate::overload::episode::Counts;
use crate::overload::{TARGET_WITHOUT_ADMISSION, has_given_up};
use crate::proto::Context;
use crate::telemetry::counters::{Counter, Gauge};
use crate::telemetry::tuning::Tuning;

/// Room in the listen queue for the SYNs of trusted proxies, which pass the filter.
const TRUSTED_BACKLOG: usize = 128;
const REPORT_SPAN: Duration = Duration::from_millis(100);

pub struct Admission {
    controller: Controller,
    is_on: bool,
    context: Rc<Context>,

    longest_loop_wait: Duration,
    longest_queue_wait: Duration,
    next_report: Instant,
    /// The worker's counters at the last review.
    reviewed: Counts,
}

/// What to do with a connection that has just been accepted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Serve it and all behind it, which have waited less.
    ServeAll,
    Serve,
    Reset,
}

impl Admission {
    pub fn new(dispatch: &Dispatch, context: Rc<Context>) -> Self {
        let target = dispatch.admission.unwrap_or(TARGET_WITHOUT_ADMISSION);
        Self {
            controller: Controller::new(Instant::now(), target),
            is_on: dispatch.admission.is_some(),

            longest_loop_wait: Duration::ZERO,
            longest_queue_wait: Duration::ZERO,
            next_report: Instant::now(),
            reviewed: Counts::default(),
            context,
        }
    }

    /// The accept limit when nothing goes before new connections. `None` is no limit.
    #[inline]
    pub fn accept_limit(&self, tuning: &Tuning) -> Option<usize> {
        match tuning.accept_limit {
            AcceptLimit::Auto => Some(self.context.requests.scheduler().accept_batch()),
            AcceptLimit::AtMost(limit) => Some(limit.get()),
            AcceptLimit::Unlimited => None,
        }
    }

    /// Returns this turn's accept limit. `listen_wait` is that of the oldest new connection.
    #[inline]
    pub fn begin_turn(
        &mut self,
        now: Instant,
        tuning: &Tuning,
        listen_wait: Duration,
    ) -> Option<usize> {
        let usual = self.accept_limit(tuning);
        (self.context.counters).set(Gauge::AcceptLimit, usual.unwrap_or(0) as u64);
        if !self.is_on {
            return usual;
        }
        self.controller.set_target(tuning.target_delay);
        let scheduler = &mut *self.context.requests.scheduler();
        scheduler.set_state(self.controller.target(), self.controller.max_queue_len());
        match scheduler.begin_turn(now, task::ready_count(), listen_wait) {
            Accepts::Strict(most) => Some(usual.unwrap_or(most).min(most)),
            Accepts::Auto(most) if tuning.accept_limit == AcceptLimit::Auto => Some(most),
            Accepts::Auto(_) => usual,
        }
    }

    /// The accept phase has taken `time` for `accepted` connections. Requests get the rest of the turn.
    #[inline]
    pub fn end_accepting(&self, now: Instant, accepted: usize, time: Duration) {
        self.context
            .requests
            .scheduler()
            .release(now, accepted, time);
    }

    /// Whether requests wait for the loop for longer than the target, or it is overloaded.
    pub fn is_behind(&self) -> bool {
        self.controller.is_loop_late()
    }

    /// When the loop must take a turn, events or not.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        let has_waiters = self.context.requests.scheduler().has_waiters();
        (has_waiters.then(highwater_io::now)).or(self.controller.next_review())
    }

    /// Judges a connection that has just been accepted, and counts a refusal.
    pub fn judge(&mut self, info: &tcp::Info) -> Action {
        self.controller.record_round_trip(info.round_trip());
        if !self.is_on || !self.controller.is_late(info.age()) {
            Action::ServeAll
        } else if has_given_up(info)
            || (self.controller.is_loop_overloaded() && info.peer_finished())
        {
            self.context.counters.add(Counter::RefusedClientLeft, 1);
            Action::Reset
        } else {
            Action::Serve
        }
    }

    #[inline]
    pub fn observe(&mut self, now: Instant, turn: &Turn, queues: &mut [ListenQueue]) {
        self.report_delays(now, turn);
        if !self.is_on {
            return;
        }
        self.controller.observe(now, turn);
        if let Some(due) = self.controller.next_review() {
            if due <= now {
                self.review(now, turn, queues);
            }
            let shedding = self.controller.shedding();
            self.context.shedding.set(shedding);
            self.context.files.sheds_cold.set(shedding.cold);
        }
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
        let loop_wait = turn.busy.max(turn.requests.queue.wait);
        self.longest_loop_wait = self.longest_loop_wait.max(loop_wait);
        self.longest_queue_wait = self.longest_queue_wait.max(turn.listen.wait);
        if now >= self.next_report {
            self.next_report = now + REPORT_SPAN;
            for (gauge, longest) in [
                (Gauge::LoopDelay, &mut self.longest_loop_wait),
                (Gauge::ListenQueueDelay, &mut self.longest_queue_wait),
            ] {
                (self.context.counters).set_time(gauge, std::mem::take(longest));
            }
        }
    }

    #[cold]
    fn review(&mut self, now: Instant, turn: &Turn, queues: &mut [ListenQueue]) {
        let dropped = self.count_recent(queues);
        let counters = &self.context.counters;
        match self.controller.review(now, dropped as usize) {
            Some(Change::Began) => {
                counters.add(Counter::OverloadEpisodes, 1);
                self.context.state.episodes.join(turn);
            }
            Some(Change::Ended) => self.context.state.episodes.leave(),
            None => {}
        }
        counters.set(Gauge::Overloaded, self.controller.is_overloaded().into());
        self.size_queues(queues);
    }

    fn size_queues(&self, queues: &mut [ListenQueue]) {
        // A quiet listener does not pay for a flood on another.
        let in_use = match &queues {
            [_] => 1,
            all => all.iter().filter(|queue| queue.is_pressed()).count().max(1),
        };
        let (thinning, trust) = (self.controller.thinning(), self.context.trust.borrow());
        let (mut share, is_alone) = (1.0, queues.len() == 1);
        for queue in queues {
            let own = thinning.filter(|_| is_alone || queue.is_pressed());
            let is_filtered = queue.thin(own.map_or(1.0, |it| it.share), &trust.proxies);
            let size = match thinning {
                Some(thinning) if is_filtered => {
                    share = thinning.share;
                    let has_trusted = trust.proxies.iter().next().is_some();
                    Some(thinning.backlog + TRUSTED_BACKLOG * usize::from(has_trusted))
                }
                Some(thinning) => Some(thinning.unfiltered_backlog),
                None => self.controller.backlog(),
            };
            queue.resize(size.map(|size| size.div_ceil(in_use)));
            queue.count_drops(size.is_some());
        }
        let millionths = ((1.0 - share) * 1e6) as u64;
        self.context.counters.set(Gauge::SynDropRatio, millionths);
    }

    /// Adds what has happened since the last review to the episode, if there is one. Returns the
    /// SYNs that were dropped.
    fn count_recent(&mut self, queues: &mut [ListenQueue]) -> u64 {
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
        if self.controller.is_overloaded() {
            self.context.state.episodes.add(Counts {
                accepted: totals.accepted - before.accepted,
                dropped,
                refused: totals.refused - before.refused,
                left: totals.left - before.left,
            });
        }
        dropped
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if self.controller.is_overloaded() {
            self.count_recent(&mut []);
            self.context.state.episodes.leave();
        }
    }
}
