//! Whether a queue is harmful, and so must be cut.
//!
//! A queue is fine while nobody leaves it and it has stopped growing, however long it is: users who
//! each wait for their reply make such a queue, and all of them can be served.
//!
//! If such a queue is cut once, its users come straight back, and it would be cut for ever. So a
//! queue with many refusals is put on trial, ever more rarely: refusals pause for a moment, and it is
//! harmless again if it then stops growing.

use std::time::{Duration, Instant};

/// A long queue is harmful once it has grown by this share of a long wait. Noise in a closed loop stays below that.
const GROWTH: f64 = 0.25;
/// The share of requests below which losses are noise: some clients always leave, and a queue that
/// is kept short overflows now and then below capacity too.
const NEGLIGIBLE: f64 = 0.05;
/// A trial lasts as long as this many refusals would, so that a queue's growth stands out from
/// chance. There is none if that is over half a period.
const TRIAL_REFUSALS: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Clients give up before they are answered.
    Abandoned,
    /// The wait is long and still growing.
    Growing,
}

/// What the owner of a queue sees.
#[derive(Clone, Copy, Debug)]
pub struct QueueState {
    pub waiting: usize,
    /// Requests that may be waiting in other queues, such as one inside the resource, and all that
    /// those have refused.
    pub elsewhere: usize,
    /// Requests served a second.
    pub throughput: f64,
    /// The wait of the oldest, or the one that a newcomer must expect if that is longer.
    pub wait: Duration,
    /// The wait that counts as long.
    pub long_wait: Duration,
    /// False while the resource may turn out to have room.
    pub is_saturated: bool,
}

#[derive(Debug)]
pub struct HarmDetector {
    harm: Option<Harm>,
    /// While the queue is long: since when, and its length once any burst had arrived.
    long: Option<(Instant, usize)>,
    period: Period,
    /// The periods of many refusals since the queue was last empty and harmless.
    busy_periods: u32,
    trial: Option<Trial>,
    /// Trials begin at round times from this. `None` if there are none.
    epoch: Option<Instant>,
}

/// Its second half is measured.
#[derive(Debug)]
struct Trial {
    start: Instant,
    has_begun: bool,
    /// The refusals of an earlier period.
    refused: u32,
    /// The requests that waited or had been lost at half-time.
    backlog: Option<usize>,
}

/// Counts over about one long wait.
#[derive(Debug)]
struct Period {
    start: Instant,
    served: u32,
    refused: u32,
    abandoned: u32,
}

impl HarmDetector {
    pub fn new(now: Instant) -> Self {
        Self {
            harm: None,
            long: None,
            period: Period::new(now),
            busy_periods: 0,
            trial: None,
            epoch: Some(now),
        }
    }

    /// For a queue whose refused clients do not come straight back, or that cannot pause its
    /// refusals.
    pub fn without_trials(now: Instant) -> Self {
        Self {
            epoch: None,
            ..Self::new(now)
        }
    }

    /// Why the queue is being cut, if it is.
    pub fn harm(&self) -> Option<Harm> {
        self.harm
    }

    /// Whether refusals should pause. Serve the newest first meanwhile.
    pub fn is_on_trial(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.has_begun)
    }

    pub fn record_served(&mut self) {
        self.period.served += 1;
    }

    pub fn record_refused(&mut self) {
        self.period.refused += 1;
    }

    pub fn record_many(&mut self, served: usize, refused: usize) {
        let add = |sum: u32, count: usize| sum.saturating_add(count as u32);
        self.period.served = add(self.period.served, served);
        self.period.refused = add(self.period.refused, refused);
    }

    /// A client that had to queue left without its answer, or waited as long as anybody may.
    pub fn record_abandoned(&mut self) {
        self.period.abandoned += 1;
    }

    /// Call this many times within a long wait.
    pub fn update(&mut self, now: Instant, queue: QueueState) {
        let is_over = now - self.period.start >= queue.long_wait;
        if queue.waiting == 0 && now - self.period.start >= 2 * queue.long_wait {
            // There was no traffic to end the period.
            (self.harm, self.trial) = (None, None);
        }
        if self.harm.is_none() {
            self.harm = self.detect(now, queue);
            if queue.waiting == 0 {
                self.busy_periods = 0;
            }
            if is_over || self.harm.is_some() {
                self.period = Period::new(now);
            }
        } else if self.trial.as_ref().is_some_and(|trial| now >= trial.start) {
            self.judge_trial(now, queue);
        } else if is_over && !self.period.is_negligible(self.period.refused) {
            if self.period.refused >= (2 * TRIAL_REFUSALS).max(self.period.served) {
                self.busy_periods += 1;
                self.plan_trial(now);
            }
            self.period = Period::new(now);
        } else if is_over && queue.waiting == 0 {
            (self.harm, self.long, self.trial) = (None, None, None);
            self.period = Period::new(now);
        }
    }

    /// Trials begin at round times, so the queues behind one balancer have theirs together.
    fn plan_trial(&mut self, now: Instant) {
        let Some(epoch) = self.epoch else { return };
        let interval_secs = u64::from(self.busy_periods).next_power_of_two().max(2);
        let start_secs = ((now - epoch).as_secs() + 1).next_multiple_of(interval_secs);
        self.trial.get_or_insert(Trial {
            start: epoch + Duration::from_secs(start_secs),
            has_begun: false,
            refused: self.period.refused,
            backlog: None,
        });
    }

    fn judge_trial(&mut self, now: Instant, queue: QueueState) {
        let Some(trial) = &mut self.trial else { return };
        trial.has_begun = true;
        // Users who come straight back need a round trip, however many they are.
        let share = (f64::from(TRIAL_REFUSALS) / f64::from(trial.refused)).max(1.0 / 8.0);
        let length = queue.long_wait.mul_f64(share);
        if now < trial.start + length / 2 {
            return;
        }
        let lost = (self.period.refused + self.period.abandoned) as usize;
        let backlog = queue.waiting + queue.elsewhere + lost;
        let is_measured = trial.backlog.is_some();
        let growth = backlog.saturating_sub(*trial.backlog.get_or_insert(backlog));
        if is_measured && now >= trial.start + length {
            let open_loop_growth = f64::from(trial.refused) * share / 2.0;
            if growth as f64 <= NEGLIGIBLE * open_loop_growth && queue.waiting > 0 {
                (self.harm, self.long) = (None, None);
            }
            (self.trial, self.period) = (None, Period::new(now));
        }
    }

    fn detect(&mut self, now: Instant, queue: QueueState) -> Option<Harm> {
        // One client that leaves is no evidence.
        let abandoned = self.period.abandoned.saturating_sub(1);
        let is_half_over = now - self.period.start >= queue.long_wait / 2;
        if queue.waiting > 0 && is_half_over && !self.period.is_negligible(abandoned) {
            return Some(Harm::Abandoned);
        }
        if queue.wait < queue.long_wait || queue.waiting == 0 {
            self.long = None;
            return None;
        }
        let total = queue.waiting + queue.elsewhere;
        let (since, len) = self.long.get_or_insert((now, 0));
        if now - *since < queue.long_wait.mul_f64(GROWTH) || !queue.is_saturated {
            *len = total.max(*len);
        }
        let long_len = (queue.throughput * queue.long_wait.as_secs_f64()).min(*len as f64);
        (total as f64 > (*len + 1) as f64 + GROWTH * long_len).then_some(Harm::Growing)
    }
}

impl Period {
    fn new(start: Instant) -> Self {
        Self {
            start,
            served: 0,
            refused: 0,
            abandoned: 0,
        }
    }

    fn is_negligible(&self, lost: u32) -> bool {
        f64::from(lost) <= f64::from(self.served) * NEGLIGIBLE
    }
}
