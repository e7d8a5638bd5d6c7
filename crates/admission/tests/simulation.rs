//! The controller in front of a simulated kernel queue and loop, on a fake clock.
//!
//! Times are in units of the stretched target: 30 ms, or four service times if that is longer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use highwater_admission::{Change, Controller, Shedding, Turn, TurnedAway, Verdict};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::Exp1;

const TARGET: f64 = 0.030;
const KERNEL_QUEUE: usize = 4096;
const SERVICE_TIMES: [f64; 6] = [10e-6, 100e-6, 1e-3, 10e-3, 0.1, 1.0];

/// A client's kernel sends a dropped SYN again after this many units, on a timer with steps of one.
const RETRANSMIT: f64 = 33.0;

#[derive(Default)]
struct Outcome {
    offered: u64,
    turned_away: u64,
    /// Of those, the ones that believed themselves connected.
    stranded: u64,
    good: u64,
    longest_wait: f64,
    seconds: f64,
    changes: Vec<Change>,
}

struct World {
    controller: Controller,
    has_admission: bool,
    random: ChaCha8Rng,
    origin: Instant,
    now: f64,
    service: f64,
    /// Arrival times.
    queue: VecDeque<f64>,
    queue_limit: usize,
    unreviewed: TurnedAway,
    has_sieve: bool,
    share: f64,
    round_trip: f64,
    /// When each handshake under way will end.
    handshakes: VecDeque<f64>,
    /// Whether a dropped SYN comes once more, and when each will.
    has_retries: bool,
    retries: VecDeque<f64>,
}

impl World {
    fn new(service: f64) -> Self {
        Self {
            controller: Controller::new(Duration::from_secs_f64(TARGET)),
            has_admission: true,
            random: ChaCha8Rng::seed_from_u64(7),
            origin: Instant::now(),
            now: 0.0,
            service,
            queue: VecDeque::new(),
            queue_limit: KERNEL_QUEUE,
            unreviewed: TurnedAway::default(),
            has_sieve: true,
            share: 1.0,
            round_trip: 0.0,
            handshakes: VecDeque::new(),
            has_retries: false,
            retries: VecDeque::new(),
        }
    }

    fn unit(&self) -> f64 {
        TARGET.max(4.0 * self.service)
    }

    /// Offers Poisson arrivals at `load` times capacity.
    fn run(&mut self, load: f64, units: f64) -> Outcome {
        let (start, mean_gap) = (self.now, self.service / load);
        let end = start + units * self.unit();
        let mut outcome = Outcome::default();
        let mut arrival = start + mean_gap * self.random.sample::<f64, _>(Exp1);
        while self.now < end {
            if self.queue.is_empty() {
                let next = [self.handshakes.front(), self.retries.front()];
                let next = next.into_iter().flatten().fold(arrival, |a, b| a.min(*b));
                self.now = self.now.max(next.min(end));
            }
            while let Some(at) = take_due(&mut self.retries, self.now) {
                self.syn(at, &mut outcome);
            }
            while arrival <= self.now {
                outcome.offered += 1;
                if !self.syn(arrival, &mut outcome) && self.has_retries {
                    let step = TARGET * (arrival / TARGET + RETRANSMIT).ceil();
                    self.retries.push_back(step);
                }
                self.end_handshakes(arrival, &mut outcome);
                arrival += mean_gap * self.random.sample::<f64, _>(Exp1);
            }
            self.end_handshakes(self.now, &mut outcome);
            self.turn(&mut outcome);
        }
        outcome.seconds = self.now - start;
        outcome
    }

    fn syn(&mut self, at: f64, outcome: &mut Outcome) -> bool {
        let passes = self.queue.len() <= self.queue_limit && self.random.random_bool(self.share);
        if passes {
            self.handshakes.push_back(at + self.round_trip);
        } else {
            self.drop_packet(outcome);
        }
        passes
    }

    fn end_handshakes(&mut self, now: f64, outcome: &mut Outcome) {
        while let Some(at) = take_due(&mut self.handshakes, now) {
            if self.queue.len() <= self.queue_limit {
                self.queue.push_back(at);
            } else {
                outcome.stranded += 1;
                self.drop_packet(outcome);
            }
        }
    }

    fn turn(&mut self, outcome: &mut Outcome) {
        let (began, patience) = (self.now, 33.0 * self.unit());
        let limit = self.controller.accept_limit();
        let mut turn = Turn::default();
        if self.queue.len() > limit {
            turn.queue_wait = Duration::from_secs_f64(began - self.queue[0]);
        }
        while turn.accepted < limit
            && let Some(arrived) = self.queue.pop_front()
        {
            let waited = began - arrived;
            self.controller
                .note_round_trip(Duration::from_secs_f64(self.round_trip));
            match self
                .controller
                .judge(Duration::from_secs_f64(waited), waited > patience)
            {
                Verdict::Fresh | Verdict::Stale => {
                    turn.accepted += 1;
                    self.now += self.service * self.random.random_range(0.5..1.5);
                    if self.now - arrived <= patience {
                        outcome.good += 1;
                        outcome.longest_wait =
                            outcome.longest_wait.max((self.now - arrived) / self.unit());
                    }
                }
                Verdict::WaitedTooLong | Verdict::ClientLeft => {
                    self.now += 5e-6;
                    turn.refused += 1;
                    outcome.turned_away += 1;
                    self.unreviewed.refused += 1;
                }
            }
        }
        (turn.busy, turn.waiting) = (Duration::from_secs_f64(self.now - began), self.queue.len());
        let now = self.origin + Duration::from_secs_f64(self.now);
        if !self.has_admission {
            return self.controller.measure(&turn);
        }
        self.controller.observe(now, &turn);
        if self.controller.next_review().is_some_and(|due| due <= now) {
            outcome.changes.extend(
                self.controller
                    .review(now, std::mem::take(&mut self.unreviewed)),
            );
        }
        let (share, limit) = match self.controller.thinning().filter(|_| self.has_sieve) {
            Some(thinning) => (thinning.share, Some(thinning.listen_queue)),
            None => (1.0, self.controller.listen_queue()),
        };
        (self.share, self.queue_limit) = (share, limit.unwrap_or(usize::MAX).min(KERNEL_QUEUE));
    }

    fn drop_packet(&mut self, outcome: &mut Outcome) {
        outcome.turned_away += 1;
        self.unreviewed.dropped += 1;
    }

    fn assert_holds_the_peak(&self, outcome: &Outcome) {
        let (share, wait) = (
            outcome.good as f64 * self.service / outcome.seconds,
            outcome.longest_wait,
        );
        assert!(
            share > 0.95 && wait < 3.0,
            "service {}: share {share}, wait {wait}",
            self.service
        );
    }
}

fn take_due(times: &mut VecDeque<f64>, now: f64) -> Option<f64> {
    times.front().filter(|&&at| at <= now)?;
    times.pop_front()
}

#[test]
fn goodput_and_delay_hold_at_any_overload_and_service_time() {
    for service in SERVICE_TIMES {
        for (load, has_sieve) in [(1.2, true), (2.0, true), (4.0, false), (10.0, true)] {
            let mut world = World {
                has_sieve,
                ..World::new(service)
            };
            let units = if service < 1e-3 { 50.0 } else { 400.0 };
            assert_eq!(
                world.run(load, units).changes,
                [Change::Began],
                "{service} {load}"
            );
            let steady = world.run(load, units);
            world.assert_holds_the_peak(&steady);
            assert_eq!(steady.changes, []);
        }
    }
}

#[test]
fn long_round_trips_and_bunched_retries_strand_clients_only_without_a_sieve() {
    for service in [500e-6, 3e-3] {
        for round_trip in [0.0, 0.05, 0.2, 0.6] {
            let steady = |has_sieve| {
                let mut world = World {
                    has_sieve,
                    round_trip,
                    has_retries: true,
                    ..World::new(service)
                };
                world.run(4.0, 200.0);
                (world.run(4.0, 300.0), world)
            };
            let ((short, _), (sieved, _)) = (steady(false), steady(true));
            let share = sieved.good as f64 * service / sieved.seconds;
            let case = format!(
                "{service} {round_trip}: {share}, {} stranded",
                sieved.stranded
            );
            assert!(short.stranded * 10 > short.good, "{case}");
            assert!(
                share > 0.95 && sieved.stranded * 200 < sieved.good,
                "{case}"
            );
        }
    }
}

#[test]
fn a_slow_link_is_no_queue() {
    let mut world = World {
        round_trip: 0.6,
        ..World::new(1e-3)
    };
    let outcome = world.run(0.8, 1000.0);
    assert_eq!((outcome.turned_away, outcome.changes), (0, vec![]));
}

#[test]
fn without_admission_the_same_world_collapses() {
    let mut world = World {
        has_admission: false,
        ..World::new(1e-3)
    };
    world.run(2.0, 200.0);
    assert_eq!(world.run(2.0, 200.0).good, 0);
}

#[test]
fn nobody_is_refused_below_capacity() {
    for service in SERVICE_TIMES {
        let mut world = World::new(service);
        let outcome = world.run(0.8, 200_000.0 * service / world.unit());
        assert!(outcome.offered > 100_000);
        assert!(
            outcome.turned_away * 1000 < outcome.offered,
            "{service}: {}",
            outcome.turned_away
        );
    }
}

#[test]
fn a_burst_is_served_whole() {
    for service in [10e-6, 50e-6, 200e-6] {
        let mut world = World::new(service);
        world.queue.extend([0.0; 2000]);
        let outcome = world.run(0.01, 60.0);
        assert!(outcome.good >= 2000);
        assert_eq!((outcome.turned_away, outcome.changes), (0, vec![]));
    }
}

#[test]
fn a_pause_near_capacity_is_no_overload() {
    let mut world = World::new(200e-6);
    world.run(0.8, 30.0);
    let paused_at = world.now;
    world
        .queue
        .extend((0..1200).map(|index| paused_at + f64::from(index) * 250e-6));
    world.now += 0.3;
    let outcome = world.run(0.8, 100.0);
    assert_eq!((outcome.turned_away, outcome.changes), (0, vec![]));
}

#[test]
fn a_sudden_overload_loses_little_and_settles_in_about_a_second() {
    for (service, load) in [(100e-6, 3.0), (100e-6, 10.0), (1e-3, 3.0), (1e-3, 10.0)] {
        let mut world = World::new(service);
        let onset = world.run(load, 40.0);
        assert!(
            onset.good as f64 * service / onset.seconds > 0.9,
            "{service} {load}"
        );
        let next = world.run(load, 10.0);
        world.assert_holds_the_peak(&next);
    }
}

#[test]
fn a_spike_is_not_sized_by_the_cost_of_light_load() {
    let mut world = World::new(25e-6);
    world.run(0.02, 100.0);
    world.service = 700e-6;
    let spike = world.run(10.0, 5.0);
    assert!(
        spike.turned_away > 0 && world.queue.len() < 1200,
        "{}",
        world.queue.len()
    );
}

#[test]
fn a_spike_ends_without_a_trace() {
    for service in SERVICE_TIMES {
        let mut world = World::new(service);
        world.run(10.0, 60.0);
        assert!(world.run(0.5, 20.0).longest_wait < 3.0);
        let after = world.run(0.5, 80.0);
        assert_eq!(after.changes, [Change::Ended], "{service}");
        assert!(after.turned_away * 100 < after.offered, "{service}");
        assert_eq!(world.run(0.5, 33.0).turned_away, 0);
        assert_eq!(world.controller.next_review(), None);
    }
}

#[test]
fn the_limits_follow_a_change_of_cost() {
    for (before, after) in [(100e-6, 2e-3), (2e-3, 100e-6)] {
        let mut world = World::new(before);
        world.run(4.0, 60.0);
        world.service = after;
        world.run(4.0, 60.0);
        let steady = world.run(4.0, 100.0);
        world.assert_holds_the_peak(&steady);
    }
}

#[test]
fn hours_of_overload_bring_no_drift() {
    let mut world = World::new(20e-3);
    world.run(4.0, 100.0);
    for _ in 0..6 {
        let hour = world.run(4.0, 3600.0 / world.unit());
        world.assert_holds_the_peak(&hour);
        assert_eq!(hour.changes, []);
    }
}

#[test]
fn slow_work_is_shed_only_once_its_own_queue_has_stood() {
    let long = Duration::from_millis(400);
    let none = Shedding::default();
    for (turn, shedding) in [
        (
            Turn {
                bulk_wait: long,
                ..Turn::default()
            },
            Shedding { bulk: true, ..none },
        ),
        (
            Turn {
                disk_wait: long,
                ..Turn::default()
            },
            Shedding { cold: true, ..none },
        ),
        (
            Turn {
                busy: long,
                ..Turn::default()
            },
            Shedding {
                closed: true,
                ..none
            },
        ),
    ] {
        let mut controller = Controller::new(Duration::from_secs_f64(TARGET));
        controller.observe(Instant::now(), &turn);
        assert_eq!(controller.shedding(), none);
        let began = (0..20).any(|_| {
            controller
                .review(controller.next_review().unwrap(), TurnedAway::default())
                .is_some()
        });
        assert!(began);
        assert_eq!(controller.shedding(), shedding);
    }
}

#[test]
fn standing_downloads_leave_the_listen_queue_long() {
    let mut controller = Controller::new(Duration::from_secs_f64(TARGET));
    let turn = Turn {
        busy: Duration::from_millis(1),
        bulk_wait: Duration::from_millis(400),
        ..Turn::default()
    };
    let (start, mut changes) = (Instant::now(), Vec::new());
    for now in (0..20_000).map(|millis| start + Duration::from_millis(millis)) {
        controller.observe(now, &turn);
        if controller.next_review().is_some_and(|due| due <= now) {
            changes.extend(controller.review(now, TurnedAway::default()));
        }
    }
    assert_eq!(changes, [Change::Began]);
    assert!(controller.listen_queue() > Some(500) && controller.accept_limit() > 10);
}

#[test]
fn a_half_closed_client_is_refused_only_when_stale_under_overload() {
    let mut world = World::new(100e-6);
    let (brief, stale) = (Duration::from_millis(20), Duration::from_millis(100));
    assert_eq!(world.controller.judge(stale, true), Verdict::Fresh);
    world.run(4.0, 60.0);
    assert_eq!(world.controller.judge(brief, true), Verdict::Fresh);
    assert_eq!(world.controller.judge(stale, false), Verdict::Stale);
    assert_eq!(world.controller.judge(stale, true), Verdict::ClientLeft);
}

#[test]
fn a_few_dear_connections_do_not_hide_the_delay_of_their_own_streams() {
    let (mut controller, mut now) = (Controller::new(Duration::from_millis(30)), Instant::now());
    for accepted in [1; 30].into_iter().chain([0; 20]) {
        assert!(accepted == 0 || !controller.is_overloaded());
        let turn = Turn {
            busy: Duration::from_millis(300),
            accepted,
            ..Turn::default()
        };
        now += turn.busy;
        controller.observe(now, &turn);
        if controller.next_review().is_some_and(|review| review <= now) {
            controller.review(now, TurnedAway::default());
        }
    }
    assert!(controller.is_overloaded());
}

#[test]
fn turns_that_only_refuse_correct_a_cost_that_was_learnt_too_low() {
    let mut controller = Controller::new(Duration::from_millis(30));
    let mut limit_after = |accepted, refused, millis| {
        for _ in 0..100 {
            controller.measure(&Turn {
                busy: Duration::from_millis(millis),
                accepted,
                refused,
                waiting: 4000,
                ..Turn::default()
            });
        }
        controller.accept_limit()
    };
    assert_eq!(limit_after(64, 0, 2), 64);
    assert!((19..=21).contains(&limit_after(0, 64, 32)));
    assert!((19..=21).contains(&limit_after(0, 64, 1)));
}
