//! A gate in front of a simulated back end, on a fake clock. The back end is a pool of workers
//! behind one queue, which does not notice that a client has left.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use highwater_admission::backend::{Gate, Outcome, Policy, Ticket};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Exp1, StandardNormal};

const SEEDS: u64 = 5;
/// Workers, and their mean service time in seconds.
const BACK_ENDS: [(usize, f64); 5] = [(1, 0.002), (1, 0.02), (8, 0.02), (8, 0.5), (200, 0.5)];

#[derive(Clone, Copy, Debug)]
enum Law {
    Constant,
    HeavyTailed,
    /// This share of the requests takes this many times as long.
    Mixed(f64, f64),
}

#[derive(Clone, Copy, Debug)]
struct Scene {
    workers: usize,
    service: f64,
    law: Law,
    rate: f64,
    secs: f64,
    /// Requests at the very start, beside the rate.
    burst: usize,
    /// From this time on: the workers, and the service time.
    change: Option<(f64, usize, f64)>,
    limit: Option<usize>,
}

#[derive(Default)]
struct Run {
    offered: usize,
    refused: usize,
    /// When each was answered, its latency, and its service time.
    served: Vec<(f64, f64, f64)>,
    most_in_flight: usize,
}

impl Scene {
    fn new((workers, service): (usize, f64), law: Law, load: f64, secs: f64) -> Self {
        let (burst, change, limit) = Default::default();
        let rate = load * workers as f64 / service;
        Self {
            workers,
            service,
            law,
            rate,
            secs,
            burst,
            change,
            limit,
        }
    }

    fn run(&self, seed: u64) -> Run {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let origin = Instant::now();
        let nanos = |secs: f64| (secs * 1e9) as u64;
        let mut gate = Gate::new(Policy {
            limit: self.limit.and_then(NonZeroUsize::new),
            target: Duration::from_millis(30),
            longest_wait: Duration::from_secs(10),
        });
        let mut run = Run::default();
        let mut queued: VecDeque<(f64, Ticket)> = VecDeque::new();
        let mut working: HashMap<u64, (f64, Ticket, f64)> = HashMap::new();
        let mut ends = BinaryHeap::new();
        let (mut time, mut arrival, mut serial) = (0.0, 0.0, 0);
        while arrival < self.secs || gate.in_flight() + gate.waiting() > 0 {
            let end = ends
                .peek()
                .map_or(f64::MAX, |&Reverse((at, _))| at as f64 / 1e9);
            let next = if arrival < self.secs {
                arrival
            } else {
                f64::MAX
            };
            time = end.min(next).min(time + 0.01);
            let now = origin + Duration::from_secs_f64(time);
            if time == end {
                let Reverse((_, serial)) = ends.pop().unwrap();
                let (arrived, ticket, service) = working.remove(&serial).unwrap();
                gate.leave(now, ticket, Outcome::Answered);
                run.served.push((time, time - arrived, service));
            } else if time == next {
                run.offered += 1;
                if run.offered >= self.burst {
                    arrival += random.sample::<f64, _>(Exp1) / self.rate;
                }
                match gate.enter(now) {
                    Some(ticket) => queued.push_back((time, ticket)),
                    None => drop(gate.wait(now, time)),
                }
            }
            while let Some((arrived, ticket)) = gate.decide(now) {
                run.refused += usize::from(ticket.is_none());
                queued.extend(ticket.map(|ticket| (arrived, ticket)));
            }
            run.most_in_flight = run.most_in_flight.max(gate.in_flight());
            let (workers, mean) = match self.change {
                Some((from, workers, mean)) if time >= from => (workers, mean),
                _ => (self.workers, self.service),
            };
            while working.len() < workers
                && let Some((arrived, ticket)) = queued.pop_front()
            {
                let service = mean
                    * match self.law {
                        Law::HeavyTailed => (random.sample::<f64, _>(StandardNormal) - 0.5).exp(),
                        Law::Mixed(share, times) if random.random_bool(share) => times,
                        Law::Constant | Law::Mixed(..) => 1.0,
                    };
                serial += 1;
                ends.push(Reverse((nanos(time + service), serial)));
                working.insert(serial, (arrived, ticket, service));
            }
        }
        assert_eq!(run.offered, run.refused + run.served.len());
        run
    }
}

impl Run {
    /// The share of the workers' time in `from..to` that went to answers within `timeout`.
    fn useful(&self, workers: usize, from: f64, to: f64, timeout: f64) -> f64 {
        let in_time = self
            .served
            .iter()
            .filter(|(_, latency, _)| *latency <= timeout);
        let worked =
            in_time.map(|(at, _, service)| (at.min(to) - (at - service).max(from)).max(0.0));
        worked.sum::<f64>() / (workers as f64 * (to - from))
    }

    fn p99(&self, from: f64, to: f64) -> f64 {
        let within = self
            .served
            .iter()
            .filter(|(at, ..)| (from..to).contains(at));
        let mut latencies: Vec<f64> = within.map(|(_, latency, _)| *latency).collect();
        latencies.sort_by(f64::total_cmp);
        latencies[latencies.len() * 99 / 100]
    }
}

/// Fails with every scene and seed of which `judge` complains.
fn check(scenes: impl IntoIterator<Item = Scene>, judge: impl Fn(&Scene, &Run) -> Option<String>) {
    let mut complaints = Vec::new();
    for scene in scenes {
        let found: Vec<_> = (0..SEEDS)
            .filter_map(|seed| judge(&scene, &scene.run(seed)))
            .collect();
        if !found.is_empty() {
            complaints.push(format!("{scene:?}: {}", found.join("; ")));
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

fn few_refused(_: &Scene, run: &Run) -> Option<String> {
    (run.refused * 1000 >= run.offered).then(|| format!("{} of {}", run.refused, run.offered))
}

#[test]
fn a_back_end_overloaded_from_the_first_second_works_for_clients_who_are_still_there() {
    let mut scenes = Vec::new();
    for back_end in BACK_ENDS {
        for law in [Law::Constant, Law::HeavyTailed] {
            let secs = if back_end.1 < 0.1 { 10.0 } else { 60.0 };
            scenes.extend([2.0, 4.0, 10.0].map(|load| Scene::new(back_end, law, load, secs)));
        }
    }
    check(scenes, |scene, run| {
        let timeout = (scene.service * 40.0).max(1.0);
        let useful = run.useful(scene.workers, 0.0, scene.secs, timeout);
        (useful < 0.95).then(|| format!("{useful:.3}"))
    });
}

#[test]
fn a_first_window_of_lucky_answers_does_not_keep_the_search_going_round() {
    for (load, seed) in [(2.0, 5), (2.0, 21), (10.0, 10), (10.0, 29)] {
        let run = Scene::new((200, 0.5), Law::HeavyTailed, load, 60.0).run(seed);
        assert!(run.useful(200, 0.0, 60.0, 20.0) > 0.95, "seed {seed}");
    }
}

#[test]
fn latency_is_as_low_after_an_hour_of_overload_as_at_its_start() {
    let run = Scene::new((8, 0.02), Law::Constant, 2.0, 3600.0).run(1);
    for from in [1.0, 600.0, 3590.0] {
        assert!(
            run.p99(from, from + 10.0) < 0.1,
            "{from}: {}",
            run.p99(from, from + 10.0)
        );
    }
    assert!(run.useful(8, 0.0, 3600.0, 0.1) > 0.97);
}

#[test]
fn heavy_tails_do_not_let_the_limit_drift() {
    let scenes = [(1, 0.02), (8, 0.02), (8, 0.5)]
        .map(|back_end| Scene::new(back_end, Law::HeavyTailed, 2.0, 600.0));
    check(scenes, |scene, run| {
        let useful = run.useful(scene.workers, 0.0, scene.secs, f64::MAX);
        let p99 = run.p99(300.0, 600.0);
        let usual = (scene.service * if scene.workers == 1 { 30.0 } else { 10.0 }).max(0.1);
        (useful < 0.96 || p99 > usual).then(|| format!("{useful:.3} {p99:.3}"))
    });
}

#[test]
fn the_limit_follows_a_capacity_that_halves_or_doubles() {
    let scenes = [(4, 0.02), (16, 0.02), (8, 0.04), (8, 0.01)].map(|(workers, service)| Scene {
        change: Some((5.0, workers, service)),
        ..Scene::new((8, 0.02), Law::Constant, 4.0, 13.0)
    });
    check(scenes, |scene, run| {
        let (_, workers, service) = scene.change.unwrap();
        let (useful, p99) = (run.useful(workers, 7.0, 13.0, 1.0), run.p99(7.0, 13.0));
        (useful < 0.95 || p99 > 0.07 + service * 2.0).then(|| format!("{useful:.3} {p99:.3}"))
    });
}

#[test]
fn next_to_nobody_is_refused_below_capacity() {
    check(
        BACK_ENDS.map(|back_end| Scene::new(back_end, Law::Constant, 0.8, 120.0)),
        few_refused,
    );
}

#[test]
fn a_slow_back_end_with_room_is_not_taken_for_a_saturated_one() {
    let steady = |back_end, law| Scene::new(back_end, law, 0.5, 60.0);
    let scenes = [
        steady((200, 2.0), Law::Constant),
        steady((1000, 0.5), Law::HeavyTailed),
        steady((200, 5.0), Law::Constant),
        steady((1000, 2.0), Law::Constant),
        Scene {
            rate: 200.0,
            change: Some((10.0, 400, 0.2)),
            ..steady((400, 0.02), Law::Constant)
        },
    ];
    check(scenes, few_refused);
}

#[test]
fn a_slow_back_end_without_room_is_not_flooded_for_long() {
    let scenes = [(8, 2.0), (30, 2.0), (200, 2.0)]
        .map(|back_end| Scene::new(back_end, Law::Constant, 4.0, 400.0));
    check(scenes, |scene, run| {
        let (useful, p99) = (
            run.useful(scene.workers, 0.0, 400.0, 30.0),
            run.p99(300.0, 400.0),
        );
        (useful < 0.95 || p99 > 8.0).then(|| format!("{useful:.3} {p99:.3}"))
    });
}

#[test]
fn slow_routes_and_long_polls_do_not_shut_out_quick_ones() {
    let mixed = |workers, share, times, rate| Scene {
        rate,
        ..Scene::new((workers, 0.005), Law::Mixed(share, times), 0.0, 90.0)
    };
    let scenes = [
        mixed(32, 0.1, 100.0, 400.0),
        mixed(200, 0.5, 100.0, 500.0),
        mixed(8, 0.02, 200.0, 150.0),
        mixed(100_000, 0.2, 6000.0, 500.0),
    ];
    check(scenes, few_refused);
}

#[test]
fn a_page_of_a_hundred_assets_loses_none_on_a_cold_gate() {
    let mut scenes = Vec::new();
    for back_end in BACK_ENDS {
        scenes.extend([Law::Constant, Law::HeavyTailed].map(|law| Scene {
            burst: 100,
            ..Scene::new(back_end, law, 1e-9, 1.0)
        }));
    }
    check(scenes, |_, run| {
        (run.served.len() != 100).then(|| run.refused.to_string())
    });
}

#[test]
fn a_stalled_back_end_is_given_a_bounded_backlog() {
    let stalled = Scene {
        change: Some((2.0, 8, 30.0)),
        ..Scene::new((8, 0.02), Law::Constant, 0.8, 25.0)
    };
    check([stalled], |_, run| {
        (run.most_in_flight > 350).then(|| run.most_in_flight.to_string())
    });
}

#[test]
fn a_fixed_limit_is_never_passed_and_the_excess_waits_briefly() {
    let fixed = Scene {
        limit: Some(10),
        ..Scene::new((8, 0.02), Law::Constant, 4.0, 10.0)
    };
    check([fixed], |_, run| {
        let p99 = run.p99(1.0, 10.0);
        (run.most_in_flight != 10 || p99 > 0.08).then(|| format!("{} {p99}", run.most_in_flight))
    });
}
