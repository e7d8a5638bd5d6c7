//! The back-end limiter under each kind of traffic that it must withstand, at many sizes.
//! `--nocapture` prints every figure, and `SEEDS=6` runs each scenario with six seeds.

mod simulator;

use std::ops::{Range, RangeBounds};

use highwater_admission::queue::Priority;
use simulator::Arrivals::{Burst, Closed, Poisson};
use simulator::Law::{Constant, HeavyTailed, WithPolls};
use simulator::{Change, Fate, Group, Record, Run, Scenario};

/// Workers, and their mean service time in seconds.
type Size = (usize, f64);

const USUAL: Size = (8, 0.02);
const SIZES: [Size; 8] = [
    (1, 0.005),
    (1, 0.1),
    (2, 0.04),
    USUAL,
    (4, 0.3),
    (24, 0.15),
    (16, 2.0),
    (100, 0.5),
];
const EVER: Range<f64> = 0.0..f64::MAX;

fn capacity((workers, service): Size) -> f64 {
    workers as f64 / service
}

/// Pages at `load` times the capacity.
fn pages(size: Size, load: f64) -> Group {
    Group::new("/page/{1000}", size.1, Poisson(load * capacity(size)))
}

/// The times to measure: once the limiter has settled, for at least 2,000 answers and 8 s.
fn settled(size: Size) -> Range<f64> {
    let start = (40.0 * size.1).max(200.0 / capacity(size)).max(3.0);
    start..start + (2000.0 / capacity(size)).max(8.0).max(40.0 * size.1)
}

/// Attempts of a run.
struct Sample(Vec<Record>, f64);

impl Run {
    fn of(&self, group: usize, sent: &Range<f64>) -> Sample {
        let chosen = |record: &&Record| record.group == group && sent.contains(&record.sent);
        let records = self.records.iter().filter(chosen).copied();
        Sample(records.collect(), sent.end - sent.start)
    }
}

impl Sample {
    fn served(&self) -> impl Iterator<Item = &Record> {
        self.0.iter().filter(|record| record.fate == Fate::Served)
    }

    fn share(&self, fate: Fate) -> f64 {
        self.0.iter().filter(|record| record.fate == fate).count() as f64 / self.0.len() as f64
    }

    fn goodput(&self) -> f64 {
        self.served().count() as f64 / self.1
    }

    /// The workers that were busy for clients who got their answers.
    fn useful_workers(&self) -> f64 {
        self.served().map(|record| record.service).sum::<f64>() / self.1
    }

    /// Of the latency beyond the request's own service time.
    fn delay(&self, quantile: f64) -> f64 {
        let delay = |record: &Record| record.ended - record.sent - record.service;
        let mut delays: Vec<f64> = self.served().map(delay).collect();
        delays.sort_by(f64::total_cmp);
        let rank = (delays.len().saturating_sub(1) as f64 * quantile) as usize;
        delays.get(rank).copied().unwrap_or(f64::INFINITY)
    }
}

/// Collects the misses of a test, so that one run shows them all.
#[derive(Default)]
struct Checks(Vec<String>);

struct Runs<'a>(&'a mut Checks, String, Vec<Run>);

impl Checks {
    fn run(&mut self, name: impl std::fmt::Debug, scenario: &Scenario) -> Runs<'_> {
        let name = format!("{name:?}");
        let seeds = std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
        let runs = (0..seeds).map(|seed| scenario.run(seed)).collect();
        Runs(self, name, runs)
    }
}

impl Runs<'_> {
    fn expect(self, what: &str, range: impl RangeBounds<f64>, of: impl Fn(&Run) -> f64) -> Self {
        let values: Vec<f64> = self.2.iter().map(of).collect();
        let line = format!("{} {what}: {values:.3?}", self.1);
        println!("{line}");
        if !values.iter().all(|value| range.contains(value)) {
            self.0.0.push(line);
        }
        self
    }
}

impl Drop for Checks {
    fn drop(&mut self) {
        assert!(
            self.0.is_empty() || std::thread::panicking(),
            "missed:\n{}",
            self.0.join("\n")
        );
    }
}

#[test]
fn overload_is_served_at_capacity_with_little_delay() {
    let mut checks = Checks::default();
    let others = SIZES.map(|size| (size, 3.0));
    for (size, load) in [2.0, 4.0, 10.0]
        .map(|load| (USUAL, load))
        .into_iter()
        .chain(others)
    {
        for law in [Constant, HeavyTailed] {
            let (time, timeout) = (settled(size), (30.0 * size.1).max(1.0));
            let group = Group {
                law,
                timeout,
                ..pages(size, load)
            };
            let allowed = match law {
                Constant => 0.06 + size.1 + 6.0 / capacity(size),
                _ => 0.1 + 5.0 * size.1 + 20.0 / capacity(size),
            };
            // The first probes of a slow, heavy-tailed back end can last into the window.
            let least_use = if matches!(law, HeavyTailed) && size != USUAL {
                0.85
            } else {
                0.97
            };
            checks
                .run(
                    (size, load, law),
                    &Scenario::new(size.0, time.end + 1.0, [group]),
                )
                .expect("use", least_use.., |run| {
                    run.of(0, &time).useful_workers() / size.0 as f64
                })
                .expect("p99 delay", ..allowed, |run| run.of(0, &time).delay(0.99));
        }
    }
}

#[test]
fn the_limit_does_not_drift_under_long_overload() {
    let mut checks = Checks::default();
    for law in [Constant, HeavyTailed] {
        let group = Group {
            law,
            timeout: 5.0,
            ..pages((8, 0.2), 2.0)
        };
        let end = 500.0..700.0;
        checks
            .run(law, &Scenario::new(8, end.end, [group]))
            .expect("use", 0.97.., |run| run.of(0, &end).useful_workers() / 8.0)
            .expect("median delay", ..0.35, |run| run.of(0, &end).delay(0.5));
    }
}

#[test]
fn assets_that_skip_the_applications_queue_do_not_hide_it() {
    let mut checks = Checks::default();
    for (size, rate) in [((8, 0.05), 1100.0), ((2, 0.02), 1100.0), ((16, 0.4), 200.0)] {
        let assets = Group {
            needs_worker: false,
            ..Group::new("/assets/{50}", 0.001, Poisson(rate))
        };
        let time = settled(size);
        checks
            .run(
                size,
                &Scenario::new(size.0, time.end + 1.0, [pages(size, 3.0), assets]),
            )
            .expect("pages", 0.95.., |run| {
                run.of(0, &time).goodput() / capacity(size)
            })
            .expect("assets", 0.99.., |run| run.of(1, &time).share(Fate::Served));
    }
}

#[test]
fn users_who_wait_for_their_replies_are_never_refused() {
    let mut checks = Checks::default();
    let usual = [100, 300, 1000].map(|users| (USUAL, users));
    let others = SIZES.map(|size| (size, (3.0 * capacity(size)) as usize + size.0));
    for (size, users) in usual.into_iter().chain(others) {
        for (law, addresses) in [(Constant, Some(1)), (HeavyTailed, None)] {
            let group = Group {
                law,
                addresses,
                arrivals: Closed(users),
                timeout: 60.0,
                ..pages(size, 0.0)
            };
            checks
                .run(
                    (size, users, law),
                    &Scenario::new(size.0, settled(size).end, [group]),
                )
                .expect("served", 1.0.., |run| run.of(0, &EVER).share(Fate::Served));
        }
    }
}

#[test]
fn users_whose_wait_is_just_below_their_timeout_are_served_in_order() {
    let mut checks = Checks::default();
    for addresses in [None, Some(1), Some(4)] {
        let group = Group {
            addresses,
            arrivals: Closed(300),
            ..pages(USUAL, 0.0)
        };
        checks
            .run(addresses, &Scenario::new(8, 15.0, [group]))
            .expect("served", 1.0.., |run| run.of(0, &EVER).share(Fate::Served));
    }
}

#[test]
fn users_who_wait_are_served_again_after_a_stall_has_cut_their_queue() {
    let mut checks = Checks::default();
    for users in [100, 300] {
        let group = Group {
            arrivals: Closed(users),
            ..pages(USUAL, 0.0)
        };
        let changes = vec![(3.0, Change::Workers(0)), (5.0, Change::Workers(8))];
        checks
            .run(
                users,
                &Scenario {
                    changes,
                    ..Scenario::new(8, 16.0, [group])
                },
            )
            .expect("served", 1.0.., |run| {
                run.of(0, &(13.0..16.0)).share(Fate::Served)
            });
    }
    let too_many = Group {
        arrivals: Closed(1000),
        ..pages(USUAL, 0.0)
    };
    checks
        .run("too many", &Scenario::new(8, 40.0, [too_many]))
        .expect("use", 0.85.., |run| {
            run.of(0, &(2.0..40.0)).useful_workers() / 8.0
        });
}

#[test]
fn a_back_end_with_room_may_become_slower() {
    let mut checks = Checks::default();
    for (size, factor) in [((200, 0.5), 2.0), ((400, 0.05), 4.0), ((50, 0.002), 20.0)] {
        let group = Group {
            timeout: 30.0,
            ..pages(size, 0.5 / factor)
        };
        let changes = vec![(5.0, Change::Slowdown(factor))];
        checks
            .run(
                size,
                &Scenario {
                    changes,
                    ..Scenario::new(size.0, 20.0, [group])
                },
            )
            .expect("served", 1.0.., |run| run.of(0, &EVER).share(Fate::Served));
    }
}

#[test]
fn a_burst_is_not_cut_for_an_overload_that_idleness_has_ended() {
    let overload = Group {
        until: 4.0,
        ..pages(USUAL, 4.0)
    };
    let burst = Group {
        from: 60.0,
        arrivals: Burst(100),
        ..pages(USUAL, 0.0)
    };
    Checks::default()
        .run("later", &Scenario::new(8, 61.0, [overload, burst]))
        .expect("served", 1.0.., |run| run.of(1, &EVER).share(Fate::Served));
}

#[test]
fn a_brief_excess_is_served_late_and_not_refused() {
    let mut checks = Checks::default();
    for size in [USUAL, (1, 0.005), (24, 0.15), (200, 0.5)] {
        let patient = |load, from, until| Group {
            from,
            until,
            timeout: 30.0,
            ..pages(size, load)
        };
        let groups = [patient(0.7, 0.0, 20.0), patient(0.4, 10.0, 15.0)];
        checks
            .run(size, &Scenario::new(size.0, 20.0, groups))
            .expect("served", 1.0.., |run| run.of(0, &EVER).share(Fate::Served));
    }
    for size in [USUAL, (2, 0.04), (200, 0.5)] {
        let burst = Group {
            arrivals: Burst(100),
            addresses: Some(1),
            timeout: 30.0,
            ..pages(size, 0.0)
        };
        checks
            .run(("burst", size), &Scenario::new(size.0, 1.0, [burst]))
            .expect("served", 1.0.., |run| run.of(0, &EVER).share(Fate::Served));
    }
}

#[test]
fn nobody_is_refused_below_capacity_even_from_a_cold_start() {
    let mut checks = Checks::default();
    // With fewer answers a second than these, chance alone makes queues of several seconds.
    for size in [
        (1, 0.005),
        (4, 0.04),
        USUAL,
        (24, 0.15),
        (64, 1.0),
        (200, 0.5),
    ] {
        for law in [Constant, HeavyTailed] {
            let group = Group {
                law,
                timeout: 60.0,
                ..pages(size, 0.8)
            };
            checks
                .run(
                    (size, law),
                    &Scenario::new(size.0, settled(size).end, [group]),
                )
                .expect("served", 1.0.., |run| run.of(0, &EVER).share(Fate::Served))
                .expect(
                    "longest delay",
                    ..1.0 + size.1 * if matches!(law, Constant) { 2.0 } else { 7.0 },
                    |run| run.of(0, &EVER).delay(1.0),
                );
        }
    }
}

#[test]
fn long_polls_neither_are_refused_nor_shut_out_pages() {
    let mut checks = Checks::default();
    let quick = Group {
        law: HeavyTailed,
        timeout: 30.0,
        ..pages(USUAL, 0.8)
    };
    let polls = |arrivals, from| Group {
        needs_worker: false,
        from,
        ..Group::new("/poll", 12.0, arrivals)
    };
    for (name, groups) in [
        ("few", vec![quick.clone(), polls(Poisson(2.0), 0.0)]),
        ("many", vec![quick.clone(), polls(Poisson(20.0), 0.0)]),
        ("later", vec![quick.clone(), polls(Poisson(20.0), 5.0)]),
        ("at once", vec![quick.clone(), polls(Closed(200), 3.0)]),
        ("alone", vec![polls(Poisson(20.0), 0.0)]),
        (
            "varied",
            vec![
                quick.clone(),
                Group {
                    law: HeavyTailed,
                    timeout: 999.0,
                    ..polls(Poisson(10.0), 0.0)
                },
            ],
        ),
        (
            "same path",
            vec![Group {
                law: WithPolls(0.02),
                ..quick.clone()
            }],
        ),
    ] {
        let last = groups.len() - 1;
        checks
            .run(name, &Scenario::new(8, 40.0, groups))
            .expect("pages", 1.0.., |run| run.of(0, &EVER).share(Fate::Served))
            .expect("polls", 1.0.., |run| {
                run.of(last, &EVER).share(Fate::Served)
            })
            .expect("p90 delay", ..0.5, |run| {
                run.of(0, &(10.0..40.0)).delay(0.9)
            });
    }
    let time = 35.0..50.0;
    let groups = [
        Group {
            from: 20.0,
            ..pages(USUAL, 3.0)
        },
        polls(Poisson(10.0), 0.0),
    ];
    checks
        .run("overload", &Scenario::new(8, 51.0, groups))
        .expect("onset", 0.9.., |run| {
            run.of(0, &(22.0..35.0)).useful_workers() / 8.0
        })
        .expect("use", 0.95.., |run| run.of(0, &time).useful_workers() / 8.0);
}

#[test]
fn visits_that_have_begun_are_completed() {
    let mut checks = Checks::default();
    for (size, think) in [
        (USUAL, 0.2),
        (USUAL, 1.0),
        ((2, 0.04), 1.0),
        ((32, 0.4), 2.0),
    ] {
        let visits = Group {
            clicks: 5,
            think,
            ..pages(size, 3.0 / 5.0)
        };
        let time = 10.0 * think + 3.0..30.0 * think + 13.0;
        checks
            .run((size, think), &Scenario::new(size.0, time.end, [visits]))
            .expect("completed", 0.9.., |run| {
                let completed = run
                    .of(0, &time)
                    .served()
                    .filter(|record| record.is_last_click)
                    .count();
                completed as f64 / (time.end - time.start) / (capacity(size) / 5.0)
            });
    }
}

#[test]
fn heavy_clients_go_last_whatever_paths_they_invent() {
    let mut checks = Checks::default();
    for size in [USUAL, (2, 0.04), (24, 0.15)] {
        for (path, addresses) in [
            ("/page/{1000}", 1),
            ("/page/{1000}", 10),
            ("/{12}/{4}", 1),
            ("/{99999}/{99999}", 1),
        ] {
            let heavy = Group {
                path,
                addresses: Some(addresses),
                ..pages(size, 3.0)
            };
            let time = settled(size).start + 8.0..settled(size).end + 8.0;
            checks
                .run(
                    (size, path, addresses),
                    &Scenario::new(size.0, time.end, [pages(size, 0.25), heavy]),
                )
                .expect("visitors", 0.99.., |run| {
                    run.of(0, &time).share(Fate::Served)
                })
                .expect("heavy", 0.65.., |run| {
                    run.of(1, &time).goodput() / capacity(size)
                });
        }
    }
}

#[test]
fn users_in_mid_visit_outlast_a_swarm_of_crawlers() {
    let mut checks = Checks::default();
    for (size, users) in [(USUAL, 40), ((2, 0.04), 6), ((24, 0.15), 40)] {
        for path in ["/page/{1000}", "/{12}/{4}"] {
            let users = Group {
                arrivals: Closed(users),
                think: 0.4,
                ..pages(size, 0.0)
            };
            let crawlers = Group {
                path,
                from: 3.0,
                ..pages(size, 3.0)
            };
            checks
                .run(
                    (size, path),
                    &Scenario::new(size.0, 25.0, [users, crawlers]),
                )
                .expect("users", 0.98.., |run| {
                    run.of(0, &(3.0..25.0)).share(Fate::Served)
                });
        }
    }
}

#[test]
fn cheap_and_expensive_classes_share_the_time() {
    let mut checks = Checks::default();
    for (cheap, expensive) in [
        ("/cheap", "/expensive"),
        ("/{500}/{90}/issues/{999}", "/{500}/{90}/blame/{999}"),
    ] {
        for law in [Constant, HeavyTailed] {
            let groups = [
                Group {
                    law,
                    ..Group::new(cheap, 0.005, Poisson(900.0))
                },
                Group {
                    law,
                    ..Group::new(expensive, 0.2, Poisson(100.0))
                },
            ];
            checks
                .run((cheap, law), &Scenario::new(8, 20.0, groups))
                .expect(
                    "cheap",
                    if matches!(law, Constant) {
                        550.0
                    } else {
                        500.0
                    }..,
                    |run| run.of(0, &(4.0..19.0)).goodput(),
                )
                .expect("expensive", 15.0.., |run| run.of(1, &(4.0..19.0)).goodput());
        }
    }
}

#[test]
fn a_small_application_keeps_its_cheap_pages_and_its_health_check() {
    let mut checks = Checks::default();
    for (workers, slow, addresses) in [
        (2, 0.2, None),
        (2, 0.2, Some(1)),
        (4, 0.3, None),
        (16, 1.0, None),
    ] {
        let group = |path, service, rate| Group {
            addresses,
            timeout: (5.0_f64 * slow).max(1.0),
            ..Group::new(path, service, Poisson(rate))
        };
        let groups = [
            group("/page/{1000}", 0.005, 160.0),
            group("/search/{1000}", slow, 2.0 * workers as f64 / slow),
            group("/checkout", 0.02, 5.0),
            Group {
                addresses: Some(1),
                ..group("/health", 0.001, 1.0)
            },
        ];
        let time = 5.0 + 10.0 * slow..35.0 + 30.0 * slow;
        checks
            .run(
                (workers, slow, addresses),
                &Scenario::new(workers, time.end, groups),
            )
            .expect("cheap", 0.95.., |run| run.of(0, &time).share(Fate::Served))
            .expect("checkouts", 0.95.., |run| {
                run.of(2, &time).share(Fate::Served)
            })
            .expect("health", 0.95.., |run| run.of(3, &time).share(Fate::Served))
            .expect("use", if slow < 1.0 { 0.93 } else { 0.85 }.., |run| {
                (0..4)
                    .map(|group| run.of(group, &time).useful_workers())
                    .sum::<f64>()
                    / workers as f64
            });
    }
}

#[test]
fn starved_requests_of_low_priority_get_nobody_else_refused() {
    let users = Group {
        arrivals: Closed(100),
        ..pages(USUAL, 0.0)
    };
    let exports = Group {
        priority: Priority::Low,
        timeout: 30.0,
        ..Group::new("/export", 0.02, Poisson(20.0))
    };
    Checks::default()
        .run("low", &Scenario::new(8, 25.0, [users, exports]))
        .expect("users", 1.0.., |run| run.of(0, &EVER).share(Fate::Served));
}

#[test]
fn priority_comes_first() {
    let mut checks = Checks::default();
    for size in [USUAL, (2, 0.04), (50, 0.5)] {
        for (first, second, load) in [
            (Priority::High, Priority::Normal, 0.1),
            (Priority::Normal, Priority::Low, 0.5),
        ] {
            let favoured = Group {
                priority: first,
                addresses: Some(1),
                ..pages(size, load)
            };
            let rest = Group {
                priority: second,
                ..pages(size, 4.0)
            };
            let time = settled(size);
            checks
                .run(
                    (size, first),
                    &Scenario::new(size.0, time.end, [favoured, rest]),
                )
                .expect("served", 0.999.., |run| {
                    run.of(0, &time).share(Fate::Served)
                });
        }
    }
}

#[test]
fn a_step_on_a_slow_back_end_times_few_out() {
    let mut checks = Checks::default();
    for before in [0.3, 0.5, 0.8] {
        let size = (4, 0.3);
        let groups = [
            Group {
                until: 10.0,
                ..pages(size, before)
            },
            Group {
                from: 10.0,
                ..pages(size, 3.0)
            },
        ];
        checks
            .run(before, &Scenario::new(4, 40.0, groups))
            .expect("timed out", ..0.02, |run| {
                run.of(1, &EVER).share(Fate::TimedOut)
            })
            .expect("p99 with the step", ..1.4, |run| {
                run.of(1, &EVER).delay(0.99) + 0.3
            })
            .expect("p99 after it", ..1.2, |run| {
                run.of(1, &(12.0..40.0)).delay(0.99) + 0.3
            });
    }
}

#[test]
fn the_limit_follows_a_capacity_that_halves_or_doubles() {
    let mut checks = Checks::default();
    for size @ (workers, _) in [USUAL, (2, 0.01), (32, 0.05)] {
        for (change, factor) in [
            (Change::Workers(workers / 2), 0.5),
            (Change::Workers(workers * 2), 2.0),
            (Change::Slowdown(2.0), 0.5),
            (Change::Slowdown(0.5), 2.0),
            (Change::Slowdown(5.0), 0.2),
        ] {
            let scenario = Scenario {
                changes: vec![(5.0, change)],
                ..Scenario::new(workers, 12.0, [pages(size, 4.0)])
            };
            let time = 7.0..11.0;
            let allowed = 0.06 + 2.0 * size.1 / f64::min(factor, 1.0);
            checks
                .run((size, change), &scenario)
                .expect("goodput", if factor < 0.5 { 0.88 } else { 0.93 }.., |run| {
                    run.of(0, &time).goodput() / capacity(size) / factor
                })
                .expect("p90 delay", ..allowed, |run| run.of(0, &time).delay(0.9));
        }
    }
}

#[test]
fn service_is_normal_soon_after_a_stall_though_clients_retry() {
    let mut checks = Checks::default();
    for size in [USUAL, (2, 0.01), (24, 0.15)] {
        let changes = vec![(5.0, Change::Workers(0)), (10.0, Change::Workers(size.0))];
        let group = Group {
            retries: 3,
            ..pages(size, 0.8)
        };
        let time = 12.0..15.0;
        checks
            .run(
                size,
                &Scenario {
                    changes,
                    ..Scenario::new(size.0, 20.0, [group])
                },
            )
            .expect("goodput", 0.7.., |run| {
                run.of(0, &time).goodput() / capacity(size)
            })
            .expect("served once the retries are over", 0.99.., |run| {
                run.of(0, &(16.0..20.0)).share(Fate::Served)
            })
            .expect("p90 delay", ..0.1 + size.1, |run| {
                run.of(0, &time).delay(0.9)
            });
    }
    let changes = vec![(5.0, Change::Workers(0))];
    checks
        .run(
            "for good",
            &Scenario {
                changes,
                ..Scenario::new(8, 60.0, [pages(USUAL, 0.8)])
            },
        )
        .expect("in flight", ..300.0, |run| run.max_in_flight as f64);
}

#[test]
fn impatient_clients_get_a_short_queue_under_slight_overload() {
    let mut checks = Checks::default();
    for (load, timeout) in [(1.1, 1.0), (1.1, 0.3), (1.5, 0.3), (1.03, 0.5)] {
        let group = Group {
            timeout,
            ..pages(USUAL, load)
        };
        checks
            .run((load, timeout), &Scenario::new(8, 60.0, [group]))
            .expect("use", 0.93.., |run| {
                run.of(0, &(3.0..60.0)).useful_workers() / 8.0
            });
    }
}

#[test]
fn unequal_back_ends_are_all_kept_busy() {
    let mut checks = Checks::default();
    let (size, workers) = ((22, 0.04), vec![2, 4, 16]);
    let time = settled(size);
    let scenario = |groups: Vec<Group>| Scenario {
        workers: workers.clone(),
        ..Scenario::new(0, time.end + 1.0, groups)
    };
    checks
        .run(
            "overload",
            &scenario(vec![
                pages(size, 3.0),
                Group {
                    priority: Priority::High,
                    ..pages(size, 0.1)
                },
            ]),
        )
        .expect("use", 0.97.., |run| {
            (run.of(0, &time).goodput() + run.of(1, &time).goodput()) / capacity(size)
        })
        .expect("high priority", 0.999.., |run| {
            run.of(1, &time).share(Fate::Served)
        })
        .expect("p90 delay", ..0.2, |run| run.of(0, &time).delay(0.9));
    for arrivals in [Poisson(0.8 * capacity(size)), Closed(1000)] {
        checks
            .run(
                arrivals,
                &scenario(vec![Group {
                    arrivals,
                    timeout: 30.0,
                    ..pages(size, 0.0)
                }]),
            )
            .expect("served", 1.0.., |run| run.of(0, &EVER).share(Fate::Served));
    }
}

#[test]
fn a_fixed_limit_is_never_passed_and_has_the_same_queue() {
    let mut checks = Checks::default();
    for size in [USUAL, (1, 0.1), (200, 0.5)] {
        let time = settled(size);
        let scenario = Scenario {
            fixed_limit: Some(size.0),
            ..Scenario::new(size.0, time.end + 1.0, [pages(size, 3.0)])
        };
        checks
            .run(size, &scenario)
            .expect("in flight", ..=size.0 as f64, |run| {
                run.max_in_flight as f64
            })
            .expect("goodput", 0.97.., |run| {
                run.of(0, &time).goodput() / capacity(size)
            })
            .expect("timed out", ..=0.0, |run| {
                run.of(0, &time).share(Fate::TimedOut)
            });
    }
}

/// Cheap pages and a health check, each with a timeout of 1 s, beside `slow`.
fn beside_cheap_pages(slow: Group, cheap_rate: f64) -> [Group; 3] {
    let health = Group {
        addresses: Some(1),
        ..Group::new("/health", 0.001, Poisson(1.0))
    };
    let cheap = Group::new("/cheap/{1000}", 0.005, Poisson(cheap_rate));
    [slow, cheap, health]
}

#[test]
fn slow_pages_leave_a_worker_for_cheap_pages_and_the_health_check() {
    let mut checks = Checks::default();
    for size in [(2, 1.0), (4, 0.7), (4, 2.5), (8, 2.5), (32, 4.0)] {
        for (law, cheap_rate, fixed_limit) in [
            (Constant, 50.0, None),
            (HeavyTailed, 50.0, None),
            (Constant, 0.01, None),
            (Constant, 40.0 * size.0 as f64, None),
            (Constant, 50.0, Some(size.0)),
        ] {
            let slow = Group {
                law,
                from: 5.0,
                ..pages(size, 4.0)
            };
            let scenario = Scenario {
                fixed_limit,
                ..Scenario::new(size.0, 150.0, beside_cheap_pages(slow, cheap_rate))
            };
            let time = 20.0..150.0;
            // Each recount of the workers delays cheap pages, and many leave a longer backlog.
            let least_served = if cheap_rate > 300.0 { 0.84 } else { 0.93 };
            let spare = size.0 as f64 - (cheap_rate * 0.005).ceil();
            checks
                .run((size, law, cheap_rate, fixed_limit), &scenario)
                .expect("cheap and health", least_served.., |run| {
                    let mut both = run.of(1, &time);
                    both.0.extend(run.of(2, &time).0);
                    both.share(Fate::Served)
                })
                .expect("health", 0.9.., |run| run.of(2, &time).share(Fate::Served))
                .expect("slow", 0.65.., |run| {
                    run.of(0, &time).useful_workers() / spare
                });
        }
    }
}

#[test]
fn cheap_pages_survive_a_cold_start_into_overload() {
    let mut checks = Checks::default();
    for size in [
        (2, 0.2),
        (8, 0.2),
        (4, 0.4),
        (4, 1.0),
        (16, 1.0),
        (4, 2.5),
        (8, 2.5),
    ] {
        for load in [3.0, 10.0] {
            let groups = beside_cheap_pages(pages(size, load), 100.0);
            checks
                .run((size, load), &Scenario::new(size.0, 30.0, groups))
                .expect("seconds lost", ..4.5, |run| {
                    30.0 * (1.0 - run.of(1, &EVER).share(Fate::Served))
                });
        }
    }
}

#[test]
fn visitors_are_served_beside_a_heavy_client_on_another_path() {
    let mut checks = Checks::default();
    for size in [USUAL, (2, 0.04), (4, 0.1)] {
        for (load, factor) in [
            (0.25, 1.0),
            (0.7, 1.0),
            (0.25, 10.0),
            (0.7, 10.0),
            (0.7, 0.2),
        ] {
            let heavy = Group {
                path: "/search/{1000}",
                addresses: Some(1),
                from: 3.0,
                ..pages((size.0, size.1 * factor), 4.0)
            };
            let time = 15.0..40.0;
            // Until it has asked for 64 slow pages, the heavy client ranks with the visitors.
            let is_slow_to_show = size.1 * factor > 0.25 && load > 0.5;
            let (least_served, most_timed_out) = match is_slow_to_show {
                true => (0.93, 0.35),
                false => (0.98, 0.04),
            };
            checks
                .run(
                    (size, load, factor),
                    &Scenario::new(size.0, time.end, [pages(size, load), heavy]),
                )
                .expect("visitors", least_served.., |run| {
                    run.of(0, &time).share(Fate::Served)
                })
                .expect("timed out", ..most_timed_out, |run| {
                    run.of(0, &EVER).share(Fate::TimedOut)
                });
        }
    }
}

/// A burst of several times capacity begins as a lasting overload does, whose clients would time out
/// if they were kept.
#[test]
fn a_long_burst_is_cut_and_keeps_the_back_end_busy() {
    let mut checks = Checks::default();
    for size in [USUAL, (2, 0.04), (24, 0.15)] {
        for (load, least) in [(1.2, 1.0), (3.0, 0.3), (5.0, 0.18)] {
            let patient = |load, from, until| Group {
                from,
                until,
                timeout: 30.0,
                ..pages(size, load)
            };
            let groups = [patient(0.3, 0.0, 5.0), patient(load, 5.0, 7.0)];
            checks
                .run((size, load), &Scenario::new(size.0, 8.0, groups))
                .expect("served", least.., |run| {
                    run.of(1, &EVER).share(Fate::Served)
                });
        }
    }
}

#[test]
fn no_worker_is_kept_from_slow_pages_below_capacity() {
    let mut checks = Checks::default();
    for size in [(2, 0.6), (4, 0.6), (32, 1.0)] {
        for fixed_limit in [None, Some(size.0)] {
            let slow = Group {
                timeout: 30.0,
                ..pages(size, 0.6)
            };
            // A health check that now and then takes long by itself.
            let health = Group {
                law: HeavyTailed,
                timeout: 30.0,
                ..Group::new("/health", 0.05, Poisson(0.5))
            };
            let scenario = Scenario {
                fixed_limit,
                ..Scenario::new(size.0, 300.0, [slow, health])
            };
            checks
                .run((size, fixed_limit), &scenario)
                .expect("served", 0.99.., |run| {
                    run.of(0, &(20.0..300.0)).share(Fate::Served)
                });
        }
    }
}
