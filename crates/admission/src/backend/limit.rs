//! How many requests a back end may have at once: its busy workers, times a headroom.
//!
//! While the back end has room, its busy workers follow the requests in flight, so the limit grows.
//! Once it is saturated they stop at its number of workers, and so does the limit.
//!
//! A base latency is measured on requests that were sent while clearly fewer were in flight than the
//! back end has busy workers. Under overload there are none, so a short probe lowers the limit.

use std::time::{Duration, Instant};

use super::base::Sample;
use super::flight::InFlight;
use super::load::{Answers, Load, Meter};
use super::{HEADROOM, INITIAL_LIMIT, LONG_WAIT, MIN_SAMPLES, SAMPLES, SLOW_START, TOLERANCE};

/// Routine probes are this many times their length apart, which costs under 1% of throughput.
pub const PROBE_SPACING: u32 = 40;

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
    /// All so far. The first few decide nothing.
    answers: f64,
    /// When a routine probe is due. `None` until there has been a probe.
    next_probe: Option<Instant>,
    /// The busy workers after the latest probe, or when the back end last had room.
    settled_workers: Option<f64>,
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
    /// The queue's wait when it began.
    first_wait: Option<Duration>,
    lifted: Option<Instant>,
}

/// What the limit holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    Met,
    /// A harmless queue, with the wait of its oldest.
    Waiting(Duration),
    /// A harmful queue.
    Excess,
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
            next_probe: None,
            settled_workers: None,
        }
    }

    pub fn limit(&self) -> usize {
        let counted = match self.probe {
            Some(probe) if probe.lifted.is_none() => probe.limit,
            _ => self.limit.round() as usize,
        };
        self.fixed.unwrap_or(counted + self.flight.exempt())
    }

    pub fn fixed(&self) -> Option<usize> {
        self.fixed
    }

    pub fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    pub fn flight(&self) -> &InFlight {
        &self.flight
    }

    /// Quick requests have waited for the class's answers.
    pub fn record_blocking(&mut self, class: usize) {
        self.flight.record_blocking(class);
    }

    pub fn load(&self) -> &Load {
        &self.load
    }

    /// Whether a higher limit is forbidden, or known to gain nothing.
    pub fn is_saturated(&self) -> bool {
        let is_sure = self.load.is_sure() || (self.next_probe.is_some() && self.probe.is_none());
        (self.load.has_queue() && is_sure) || self.flight.is_stalled() || self.fixed.is_some()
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
        let probe = self
            .probe
            .as_mut()
            .filter(|probe| permit.probe == Some(probe.since));
        let is_of_probe = probe.map(|probe| probe.pending -= 1).is_some();
        let Some(latency) = (self.flight).end(now, permit.class, permit.serial, is_answered) else {
            return;
        };
        let meter = &mut self.meters[permit.class];
        meter.learn(
            latency,
            match permit.meets_no_queue {
                true if is_of_probe => Sample::Probe,
                true => Sample::Unqueued,
                false => Sample::MayHaveQueued,
            },
        );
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

    /// Call this every few milliseconds while there is traffic.
    pub fn update(&mut self, now: Instant, elapsed: Duration, demand: Demand) {
        let is_binding = demand != Demand::Met && self.fixed.is_none();
        let counted_again = (self.flight).review(now, elapsed, self.load.has_queue(), is_binding);
        self.limit += counted_again as f64 * HEADROOM;
        let is_onset = is_binding && demand != Demand::Excess && self.is_onset();
        match self.probe {
            None if self.is_round_over(now, is_onset) => {
                self.end_round(is_binding, is_onset);
                if is_binding {
                    self.consider_probe(now, demand);
                }
            }
            None => {}
            Some(probe) => match probe.lifted {
                None => self.lift_probe_if_done(now, probe, demand),
                Some(lifted) if probe.pending == 0 || now > lifted + self.probe_time() => {
                    self.end_probe(now, probe, lifted)
                }
                Some(_) => {}
            },
        }
    }

    /// Quick answers come first, so a round is a fair sample only once it accounts for more time than
    /// the requests that are still out. But even the quick ones can show the onset of a queue.
    fn is_round_over(&self, now: Instant, is_onset: bool) -> bool {
        self.answers >= 2.0 * MIN_SAMPLES
            && (is_onset || self.answered_secs > self.flight.unanswered_secs(now))
    }

    /// Whether the round shows a queue where earlier ones, which then no longer apply, had less.
    fn is_onset(&self) -> bool {
        let load = &self.load;
        let shows_queue = |round: Load| {
            round.work >= MIN_SAMPLES * load.typical_cost.max(round.typical_cost)
                && round.inflation > HEADROOM * round.chance() * round.doubt
        };
        load.is_known
            && load.inflation < HEADROOM
            && self.load_of(|meter| meter.round).is_some_and(shows_queue)
    }

    fn end_round(&mut self, is_binding: bool, is_onset: bool) {
        let Some(round) = self.load_of(|meter| meter.round) else {
            return;
        };
        let samples = 2.0 * SAMPLES * (1.0 + self.load.spread);
        let memory = samples * round.typical_cost.max(self.load.typical_cost);
        let kept = match is_onset {
            true => 0.0,
            false => (-round.work / memory).exp(),
        };
        (self.meters.iter_mut()).for_each(|meter| meter.end_round(kept));
        let load = self.load_of(|meter| meter.recent).unwrap_or(round);
        (self.load, self.answered_secs) = (load, 0.0);
        if load.is_known && self.has_room(&load) && self.has_room(&round) {
            // Room that nobody asks for yet becomes the back end's queue at the onset of overload.
            let wanted = match is_binding {
                true => SLOW_START * round.max_busy_workers() + 1.0,
                false => HEADROOM * load.limit(),
            };
            self.limit = self.limit.max(wanted);
            self.settled_workers = Some(load.busy_workers());
        }
        // Light traffic says nothing of capacity.
        if load.limit() > self.limit || (is_binding && load.has_queue()) {
            self.limit = load.limit();
        }
    }

    /// Until a probe has measured base latencies, the limit has the benefit of the doubt.
    fn has_room(&self, load: &Load) -> bool {
        match self.next_probe {
            None => !load.has_queue(),
            Some(_) => load.has_room(),
        }
    }

    fn consider_probe(&mut self, now: Instant, demand: Demand) {
        let load = self.load;
        if load.is_known && !(load.has_queue() && self.is_probe_due(now, demand)) {
            return;
        }
        // The first estimate can be far too low, and samples take long under a low limit.
        let is_wild = self.next_probe.is_none() && load.doubt > HEADROOM * HEADROOM;
        let least = if is_wild { INITIAL_LIMIT / 2.0 } else { 1.0 };
        self.begin_probe(now, load.unqueued_limit().max(least as usize));
    }

    fn is_probe_due(&mut self, now: Instant, demand: Demand) -> bool {
        let load = &self.load;
        // Busy workers that have moved may mean that base latencies have.
        let settled = *self.settled_workers.get_or_insert(load.busy_workers());
        let has_moved = ratio(load.busy_workers(), settled) > HEADROOM * load.doubt.max(TOLERANCE);
        let matters = demand == Demand::Excess || load.busy_workers() < settled;
        (has_moved && matters && load.inflation > HEADROOM)
            || load.doubt > HEADROOM * TOLERANCE
            || self
                .next_probe
                .map_or(demand == Demand::Excess || !load.is_sure(), |due| {
                    now >= due
                })
    }

    fn begin_probe(&mut self, now: Instant, limit: usize) {
        self.probe = Some(Probe {
            since: now,
            limit,
            sent: 0.0,
            pending: 0,
            first_wait: None,
            lifted: None,
        });
    }

    /// A slow back end makes do with few samples if they are alike, and so does one that can serve
    /// everybody.
    fn lift_probe_if_done(&mut self, now: Instant, mut probe: Probe, demand: Demand) {
        let overtime = (now - probe.since).div_duration_f64(self.probe_time());
        let is_long = overtime > 1.0;
        let enough = match demand {
            Demand::Met if is_long => 0.0,
            Demand::Waiting(wait)
                if wait > *probe.first_wait.get_or_insert(wait) + LONG_WAIT / 4 =>
            {
                MIN_SAMPLES
            }
            _ if is_long => {
                (SAMPLES * (2.0 * self.load.spread).min(1.0) / overtime).max(MIN_SAMPLES)
            }
            _ => SAMPLES.max(probe.limit as f64),
        };
        probe.lifted = (probe.sent >= enough).then_some(now);
        self.probe = Some(probe);
    }

    fn end_probe(&mut self, now: Instant, probe: Probe, lifted: Instant) {
        let before = self.load.busy_workers();
        (self.meters.iter_mut()).for_each(|meter| meter.base.end_probe());
        self.load = self.load_of(|meter| meter.recent).unwrap_or(self.load);
        self.limit = self.load.limit();
        let busy_workers = self.load.busy_workers();
        if busy_workers < HEADROOM * probe.limit as f64 && probe.limit > 1 && !self.load.has_room()
        {
            // It should be twice the probe's limit, so even the probe may have met a queue.
            return self.begin_probe(now, probe.limit / 2);
        }
        let is_news =
            self.next_probe.is_none() || ratio(busy_workers, before) > HEADROOM * TOLERANCE;
        let spacing = probe_spacing(is_news);
        self.next_probe = Some(now + (lifted - probe.since).max(LONG_WAIT / 4) * spacing);
        (self.probe, self.settled_workers) = (None, Some(busy_workers));
    }

    /// The time that a probe may take without haste.
    fn probe_time(&self) -> Duration {
        Duration::from_secs_f64(MIN_SAMPLES * self.load.typical_cost).max(LONG_WAIT / 4)
    }

    /// Of the classes that take the back end's time.
    fn load_of(&self, answers: impl Fn(&Meter) -> Answers) -> Option<Load> {
        let meters = self.meters.iter().enumerate();
        let working = meters.filter(|(class, _)| !self.flight.is_long_poll(*class));
        Load::of(working.map(|(_, meter)| (meter, answers(meter))))
    }
}

/// A hiccup can spoil a measurement, so news is soon checked again.
pub fn probe_spacing(is_news: bool) -> u32 {
    PROBE_SPACING / if is_news { 5 } else { 1 }
}

/// The greater over the lesser.
fn ratio(one: f64, other: f64) -> f64 {
    (one / other).max(other / one)
}
