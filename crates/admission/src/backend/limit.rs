//! How many requests a back end may have at once: its busy workers, times a headroom.
//!
//! While the back end has room, its busy workers follow the requests in flight, so the limit grows.
//! Once it is saturated they stop at its number of workers, and so does the limit.
//!
//! A base latency is measured on requests that were sent while clearly fewer were in flight than the
//! back end has busy workers. Under overload there are none, so a short probe lowers the limit.

use std::time::{Duration, Instant};

use super::flight::InFlight;
use super::load::{Answers, Load, Meter};
use super::{HEADROOM, INITIAL_LIMIT, LONG_WAIT, MIN_SAMPLES, SAMPLES, SLOW_START, TOLERANCE};

/// Routine probes are this many times their length apart, which costs under 1% of throughput.
const PROBE_SPACING: u32 = 40;

#[derive(Debug)]
pub struct AdaptiveLimit {
    /// The operator's limit, under which every latency is taken for a base latency.
    fixed: Option<usize>,
    limit: f64,
    probe: Option<Probe>,
    flight: InFlight,
    /// By class.
    meters: Vec<Meter>,
    /// As of the latest round.
    load: Load,
    /// The sum of the latencies of the present round.
    answered_secs: f64,
    answers: f64,
    next_probe: Instant,
    /// The busy workers before the latest probe.
    probed_workers: Option<f64>,
}

/// A lower limit drains the back end's queue. It is lifted once enough requests have been sent under
/// it, and the probe ends with their answers.
#[derive(Clone, Copy, Debug)]
struct Probe {
    since: Instant,
    limit: usize,
    /// Counted in requests of the typical cost.
    sent: f64,
    /// How many of those are unanswered.
    pending: usize,
    lifted: Option<Instant>,
}

/// The right to have one request at the back end.
#[derive(Debug)]
pub struct Permit {
    class: usize,
    serial: u64,
    concurrency: usize,
    meets_no_queue: bool,
    /// When the probe began that it belongs to.
    probe: Option<Instant>,
}

impl AdaptiveLimit {
    pub fn new(now: Instant, fixed: Option<usize>) -> Self {
        Self {
            fixed,
            limit: INITIAL_LIMIT,
            probe: None,
            answered_secs: 0.0,
            answers: 0.0,
            flight: InFlight::new(now),
            meters: Vec::new(),
            load: Load::assumed(INITIAL_LIMIT / SLOW_START),
            next_probe: now,
            probed_workers: None,
        }
    }

    pub fn limit(&self) -> usize {
        let counted = match self.probe {
            Some(probe) if probe.lifted.is_none() => probe.limit,
            _ => self.limit.round() as usize,
        };
        self.fixed.unwrap_or(counted + self.flight.exempt())
    }

    pub fn flight(&self) -> &InFlight {
        &self.flight
    }

    pub fn load(&self) -> &Load {
        &self.load
    }

    /// Whether a higher limit is forbidden, or known to gain nothing.
    pub fn is_saturated(&self) -> bool {
        let is_sure = self.load.doubt < HEADROOM || self.probed_workers.is_some();
        let is_known = self.flight.never_answered() * 4 <= self.flight.counted();
        (self.load.has_queue() && is_sure && is_known)
            || self.flight.is_stalled()
            || self.fixed.is_some()
    }

    /// In seconds, once the class has been answered.
    pub fn base_latency(&self, class: usize) -> Option<f64> {
        self.meters[class].base.estimate()
    }

    /// The seconds of a worker's time that one request takes.
    pub fn cost(&self, class: usize) -> f64 {
        match self.base_latency(class) {
            _ if self.flight.is_long_poll(class) && self.fixed.is_none() => self.load.mean_cost,
            Some(base) => base,
            None => self.load.typical_cost,
        }
    }

    /// The class must have nothing in flight.
    pub fn reset_class(&mut self, class: usize) {
        if class >= self.meters.len() {
            self.meters.resize_with(class + 1, Meter::default);
        }
        self.meters[class] = Meter::default();
        self.flight.reset_class(class);
    }

    pub fn begin(&mut self, now: Instant, class: usize) -> Permit {
        let (serial, concurrency) = self.flight.begin(now, class);
        let share = self.cost(class) / self.load.typical_cost;
        let unqueued = self
            .probe
            .map_or(self.load.unqueued_limit(), |probe| probe.limit);
        let probe =
            (self.probe.as_mut()).filter(|probe| concurrency <= unqueued && probe.lifted.is_none());
        let probe = probe.map(|probe| {
            probe.sent += share.min(1.0);
            probe.pending += 1;
            probe.since
        });
        let meets_no_queue = concurrency <= unqueued || self.fixed.is_some();
        Permit {
            class,
            serial,
            concurrency,
            meets_no_queue,
            probe,
        }
    }

    pub fn end(&mut self, now: Instant, permit: Permit, is_answered: bool) {
        if let Some(probe) = self
            .probe
            .as_mut()
            .filter(|probe| permit.probe == Some(probe.since))
        {
            probe.pending -= 1;
        }
        let Some(latency) = (self.flight).end(now, permit.class, permit.serial, is_answered) else {
            return;
        };
        let meter = &mut self.meters[permit.class];
        meter.learn(latency, permit.meets_no_queue);
        // A probe's requests show base latencies, and not what the back end can do.
        if permit.probe.is_some() {
            return;
        }
        meter.round.add(latency, permit.concurrency);
        self.answers += 1.0;
        if !self.flight.is_long_poll(permit.class) {
            self.answered_secs += latency;
        }
    }

    /// Call this every few milliseconds while there is traffic. The limit falls only while it
    /// `is_binding`: requests wait for it, and can afford to.
    pub fn update(&mut self, now: Instant, elapsed: Duration, is_binding: bool) {
        let is_binding = is_binding && self.fixed.is_none();
        let counted_again = (self.flight).review(now, elapsed, self.load.has_queue(), is_binding);
        self.limit += counted_again as f64 * HEADROOM;
        match self.probe {
            None if self.is_round_over(now) => self.end_round(now, is_binding),
            None => {}
            Some(probe) => match probe.lifted {
                None => self.lift_probe_if_done(now, probe, is_binding),
                Some(lifted) if probe.pending == 0 || self.is_long(now - lifted) => {
                    self.end_probe(now, probe, lifted)
                }
                Some(_) => {}
            },
        }
    }

    /// Quick answers come first, so a round is a fair sample only once it accounts for more time than
    /// the requests that are still out.
    fn is_round_over(&self, now: Instant) -> bool {
        self.answers >= 2.0 * MIN_SAMPLES && self.answered_secs > self.flight.unanswered_secs(now)
    }

    fn end_round(&mut self, now: Instant, is_binding: bool) {
        let Some(round) = self.load_of(|meter| meter.round) else {
            return;
        };
        let memory = 2.0 * SAMPLES * round.typical_cost.max(self.load.typical_cost);
        let kept = (-round.work / memory).exp();
        self.meters
            .iter_mut()
            .for_each(|meter| meter.end_round(kept));
        let load = self.load_of(|meter| meter.recent).unwrap_or(round);
        (self.load, self.answered_secs) = (load, 0.0);
        if load.is_known && !load.has_queue() && !round.has_queue() {
            self.limit = self.limit.max(SLOW_START * round.max_busy_workers() + 1.0);
        }
        // Light traffic says nothing of capacity.
        if load.limit() > self.limit || (is_binding && load.has_queue()) {
            self.limit = load.limit();
        }
        if is_binding && self.needs_probe(now) {
            // The first estimate can be far too low, and samples take long under a low limit.
            let is_wild = self.probed_workers.is_none() && load.doubt > HEADROOM;
            let least = if is_wild { INITIAL_LIMIT / 2.0 } else { 1.0 };
            self.begin_probe(now, load.unqueued_limit().max(least as usize));
        }
    }

    fn needs_probe(&self, now: Instant) -> bool {
        // Busy workers that have moved may mean that base latencies have.
        let has_moved = self
            .probed_workers
            .is_none_or(|probed| ratio(self.load.busy_workers(), probed) > HEADROOM * TOLERANCE);
        let is_due = has_moved || self.load.doubt > HEADROOM || now >= self.next_probe;
        (is_due && self.load.has_queue()) || !self.load.is_known
    }

    fn begin_probe(&mut self, now: Instant, limit: usize) {
        (self.meters.iter_mut()).for_each(|meter| meter.base.start_batch());
        self.probe = Some(Probe {
            since: now,
            limit,
            sent: 0.0,
            pending: 0,
            lifted: None,
        });
    }

    /// A slow back end must make do with few samples.
    fn lift_probe_if_done(&mut self, now: Instant, probe: Probe, is_binding: bool) {
        let is_long = self.is_long(now - probe.since);
        let enough = if is_long {
            MIN_SAMPLES * self.load.doubt.powi(2)
        } else {
            SAMPLES
        };
        if probe.sent >= enough.min(SAMPLES) || (is_long && !is_binding) {
            self.probe = Some(Probe {
                lifted: Some(now),
                ..probe
            });
        }
    }

    fn end_probe(&mut self, now: Instant, probe: Probe, lifted: Instant) {
        let before = self.load.busy_workers();
        self.load = self.load_of(|meter| meter.recent).unwrap_or(self.load);
        self.limit = self.load.limit();
        let is_confirmed = ratio(self.load.busy_workers(), before) * self.load.doubt < HEADROOM;
        let spacing = if is_confirmed {
            PROBE_SPACING
        } else {
            PROBE_SPACING / 8
        };
        self.next_probe = now + (lifted - probe.since).max(LONG_WAIT / 4) * spacing;
        (self.probe, self.probed_workers) = (None, Some(before));
    }

    fn is_long(&self, time: Duration) -> bool {
        time > LONG_WAIT / 4 && time.as_secs_f64() > MIN_SAMPLES * self.load.typical_cost
    }

    /// Of the classes that take the back end's time.
    fn load_of(&self, answers: impl Fn(&Meter) -> Answers) -> Option<Load> {
        let meters = self.meters.iter().enumerate();
        let working = meters.filter(|(class, _)| !self.flight.is_long_poll(*class));
        Load::of(working.map(|(_, meter)| (meter, answers(meter))))
    }

    pub fn debug(&self) -> String {
        let t = self.load;
        let bases: Vec<_> = self
            .meters
            .iter()
            .filter_map(|m| Some(((m.base.estimate()? * 1e3) as u32, m.base.is_guess())))
            .rev()
            .take(4)
            .collect();
        format!(
            "busy {:.1} infl {:.2} unc {} d {:.2} {} {bases:?}",
            t.busy_workers(),
            t.inflation,
            self.flight.exempt(),
            t.doubt,
            self.probe
                .map_or("-", |p| if p.lifted.is_some() { "L" } else { "P" })
        )
    }
}

/// The greater over the lesser.
fn ratio(one: f64, other: f64) -> f64 {
    (one / other).max(other / one)
}
