//! The worker's law in front of a simulated kernel and loop, on a fake clock.
//!
//! Times are in units of the target in force: 30 ms, or two service times if that is longer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_admission::queue::Priority;
use highwater_admission::worker::{
    Accepts, Change, Controller, Delay, QueueSample, Scheduler, Shedding, Turn, Waiter,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::Exp1;

const TARGET: f64 = 0.030;
const KERNEL_QUEUE: usize = 4096;
const SERVICE_TIMES: [f64; 4] = [50e-6, 400e-6, 3e-3, 20e-3];
/// A client gives up after this many units, and its kernel sends a dropped SYN again as late.
const PATIENCE: f64 = 33.0;
/// In service times: resetting a connection, and refusing a stream.
const RESET_COST: f64 = 0.3;
const REFUSAL_COST: f64 = 0.05;
/// The server refuses more streams than this at once, without decoding them.
const MAX_DECODED: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Clients {
    /// A connection for each request.
    OneShot,
    /// A keep-alive pool that opens a connection when none is free.
    Pool,
    /// This many HTTP/2 connections, used in turn.
    Http2(usize),
    /// This many users, who each ask again when they have a reply or have given up.
    Users(usize),
    /// The same, each on an HTTP/2 connection that is open from the start.
    Http2Users(usize),
}

impl Clients {
    fn is_http2(self) -> bool {
        matches!(self, Self::Http2(_) | Self::Http2Users(_))
    }
}

#[derive(Debug, Default)]
struct Outcome {
    offered: u64,
    turned_away: u64,
    /// Of those, the ones that believed themselves connected.
    stranded: u64,
    high_priority_lost: u64,
    /// When each good reply's request was due and was answered, in units from the start.
    good: Vec<(f64, f64)>,
    /// Good replies over those that the time had room for.
    share: f64,
    changes: Vec<Change>,
}

impl Outcome {
    fn p99(&self) -> f64 {
        let mut waits: Vec<f64> = self.good.iter().map(|(due, done)| done - due).collect();
        waits.sort_by(f64::total_cmp);
        waits[waits.len() * 99 / 100]
    }
}

/// A connection in the scheduler's queue.
struct Queued {
    connection: usize,
    since: f64,
    is_http2: bool,
    woken: Rc<RefCell<VecDeque<(usize, f64, Delay)>>>,
}

impl Waiter for Queued {
    fn can_be_set_aside(&self) -> bool {
        self.is_http2
    }

    fn wake(self, delay: Delay) -> bool {
        (self.woken.borrow_mut()).push_back((self.connection, self.since, delay));
        true
    }
}

struct World {
    clients: Clients,
    controller: Controller,
    scheduler: Scheduler<Queued>,
    has_admission: bool,
    has_filter: bool,
    high_priority_connections: usize,
    random: ChaCha8Rng,
    origin: Instant,
    now: f64,
    start: f64,
    service: f64,
    round_trip: f64,
    /// Whether a dropped SYN comes once more, and when each will.
    has_retries: bool,
    retries: VecDeque<f64>,
    /// When each handshake under way will end, and when those in the listen queue did.
    handshakes: VecDeque<f64>,
    listen_queue: VecDeque<f64>,
    dropped: usize,
    /// For each open connection, when its unanswered requests were due.
    requests: Vec<Vec<f64>>,
    free: Vec<usize>,
    ready: Vec<usize>,
    woken: Rc<RefCell<VecDeque<(usize, f64, Delay)>>>,
    outcome: Outcome,
}

impl World {
    fn new(clients: Clients, service: f64) -> Self {
        let (origin, target) = (Instant::now(), Duration::from_secs_f64(TARGET));
        let (open, connecting) = match clients {
            Clients::Http2(count) | Clients::Http2Users(count) => (count, 0),
            Clients::Users(count) => (0, count),
            Clients::OneShot | Clients::Pool => (0, 0),
        };
        Self {
            clients,
            controller: Controller::new(origin, target),
            scheduler: Scheduler::new(target),
            has_admission: true,
            has_filter: true,
            high_priority_connections: 0,
            random: ChaCha8Rng::seed_from_u64(7),
            origin,
            now: 0.0,
            start: 0.0,
            service,
            round_trip: 0.0,
            has_retries: false,
            retries: VecDeque::new(),
            handshakes: VecDeque::new(),
            listen_queue: vec![0.0; connecting].into(),
            dropped: 0,
            requests: vec![Vec::new(); open],
            free: Vec::new(),
            ready: Vec::new(),
            woken: Rc::default(),
            outcome: Outcome::default(),
        }
    }

    fn unit(&self) -> f64 {
        TARGET.max(2.0 * self.service)
    }

    fn instant(&self) -> Instant {
        self.origin + Duration::from_secs_f64(self.now)
    }

    fn has_left(&self, due: f64) -> bool {
        self.now - due > PATIENCE * self.unit()
    }

    /// Offers Poisson arrivals at `load` times capacity.
    fn run(&mut self, load: f64, units: f64) -> Outcome {
        self.start = self.now;
        let (end, mean_gap) = (self.now + units * self.unit(), self.service / load);
        let mut arrival = self.now + mean_gap * self.random.sample::<f64, _>(Exp1);
        while self.now < end {
            let has_work = self.scheduler.has_waiters() || !self.ready.is_empty();
            if self.listen_queue.is_empty() && !has_work {
                let review =
                    (self.controller.next_review()).map(|at| (at - self.origin).as_secs_f64());
                let next = [
                    self.handshakes.front(),
                    self.retries.front(),
                    review.as_ref(),
                ];
                let next = next.into_iter().flatten().fold(arrival, |a, b| a.min(*b));
                self.now = self.now.max(next.min(end));
            }
            while let Some(at) = take_due(&mut self.retries, self.now) {
                self.syn(at, false);
            }
            while arrival <= self.now {
                self.arrive(arrival);
                self.end_handshakes(arrival);
                arrival += mean_gap * self.random.sample::<f64, _>(Exp1);
            }
            self.end_handshakes(self.now);
            self.turn();
        }
        let mut outcome = std::mem::take(&mut self.outcome);
        outcome.share = outcome.good.len() as f64 * self.service / (self.now - self.start);
        outcome
    }

    fn arrive(&mut self, at: f64) {
        self.outcome.offered += 1;
        let connection = match self.clients {
            Clients::Http2(count) => Some(self.random.random_range(0..count)),
            Clients::Pool => self.free.pop(),
            Clients::OneShot | Clients::Users(_) | Clients::Http2Users(_) => None,
        };
        match connection {
            Some(connection) => self.ask(connection, at),
            None => self.syn(at, self.has_retries),
        }
    }

    fn ask(&mut self, connection: usize, at: f64) {
        if self.requests[connection].is_empty() {
            self.ready.push(connection);
        }
        self.requests[connection].push(at);
    }

    /// The share of SYNs that pass the filter, and the backlog.
    fn listener(&self) -> (f64, usize) {
        let (share, backlog) = match self.controller.thinning() {
            Some(thinning) if self.has_filter => (thinning.share, Some(thinning.backlog)),
            Some(thinning) => (1.0, Some(thinning.unfiltered_backlog)),
            None => (1.0, self.controller.backlog()),
        };
        (share, backlog.unwrap_or(usize::MAX).min(KERNEL_QUEUE))
    }

    fn syn(&mut self, at: f64, may_retry: bool) {
        let (share, backlog) = self.listener();
        if self.listen_queue.len() <= backlog && self.random.random_bool(share) {
            return self.handshakes.push_back(at + self.round_trip);
        }
        (self.dropped, self.outcome.turned_away) = (self.dropped + 1, self.outcome.turned_away + 1);
        if may_retry || matches!(self.clients, Clients::Users(_)) {
            // The kernel's timer has coarse steps, so retries come in bunches.
            self.retries
                .push_back(TARGET * (at / TARGET + PATIENCE).ceil());
        }
    }

    fn end_handshakes(&mut self, now: f64) {
        while let Some(at) = take_due(&mut self.handshakes, now) {
            if self.listen_queue.len() <= self.listener().1 {
                self.listen_queue.push_back(at);
            } else {
                self.dropped += 1;
                self.outcome.stranded += 1;
                self.lose_connection();
            }
        }
    }

    fn turn(&mut self) {
        let (began, now, ready) = (self.now, self.instant(), std::mem::take(&mut self.ready));
        let mut turn = Turn::default();
        let oldest = self.listen_queue.front().map_or(0.0, |at| began - at);
        let listen_wait = Duration::from_secs_f64(oldest.max(0.0));
        if self.has_admission {
            (self.scheduler).set_state(self.controller.target(), self.controller.max_queue_len());
            let (Accepts::Strict(limit) | Accepts::Auto(limit)) =
                self.scheduler.begin_turn(now, ready.len(), listen_wait);
            self.accept(limit, &mut turn);
            let time = Duration::from_secs_f64(self.now - began);
            self.scheduler
                .release(now, turn.listen.served + turn.reset, time);
        } else {
            self.accept(64, &mut turn);
        }
        let mut polls = ready.len();
        for connection in ready {
            if self.scheduler.try_start() {
                self.serve(connection);
                continue;
            }
            let (since, woken) = (began, Rc::clone(&self.woken));
            let queued = Queued {
                connection,
                since,
                is_http2: self.clients.is_http2(),
                woken,
            };
            self.scheduler.push(now, self.priority(connection), queued);
        }
        while let Some((connection, since, delay)) = { self.woken.clone().borrow_mut().pop_front() }
        {
            polls += 1;
            match delay {
                Delay::Overdue => self.shed(connection, since),
                _ => self.serve(connection),
            }
        }
        // Even an empty turn takes some time.
        self.now += self.service / 100.0;
        turn.busy = Duration::from_secs_f64(self.now - began);
        turn.listen.waiting = self.listen_queue.len();
        turn.listen.wait = listen_wait * u32::from(turn.listen.waiting > 0);
        let now = self.instant();
        turn.requests =
            self.scheduler
                .end_turn(now, turn.busy, polls, turn.listen.served + turn.reset);
        if self.has_admission {
            self.controller.observe(now, &turn);
            if self.controller.next_review().is_some_and(|due| due <= now) {
                let change = self
                    .controller
                    .review(now, std::mem::take(&mut self.dropped));
                self.outcome.changes.extend(change);
            }
        }
    }

    fn priority(&self, connection: usize) -> Priority {
        match connection < self.high_priority_connections {
            true => Priority::High,
            false => Priority::Normal,
        }
    }

    fn accept(&mut self, limit: usize, turn: &mut Turn) {
        while turn.listen.served < limit
            && turn.reset < limit
            && let Some(due) = self.listen_queue.pop_front()
        {
            (self.controller).record_round_trip(Duration::from_secs_f64(self.round_trip));
            if self.has_admission && self.has_left(due) {
                self.now += self.service * RESET_COST;
                turn.reset += 1;
                self.lose_connection();
                continue;
            }
            turn.listen.served += 1;
            self.answer(due);
            if self.clients != Clients::OneShot {
                self.requests.push(Vec::new());
                self.keep_alive(self.requests.len() - 1);
            }
        }
    }

    fn serve(&mut self, connection: usize) {
        let requests = std::mem::take(&mut self.requests[connection]);
        let (left, waiting): (Vec<f64>, Vec<f64>) =
            (requests.iter()).partition(|&&due| self.has_admission && self.has_left(due));
        (self.scheduler).record_batched(waiting.len().saturating_sub(1));
        waiting.into_iter().for_each(|due| self.answer(due));
        if left.is_empty() {
            return self.keep_alive(connection);
        }
        self.scheduler.record_abandoned();
        self.now += self.service * REFUSAL_COST * left.len() as f64;
        left.iter().for_each(|_| self.lose_connection());
    }

    fn shed(&mut self, connection: usize, since: f64) {
        let (began, last) = (self.now, *self.requests[connection].last().unwrap());
        if self.clients.is_http2() && last <= since && !self.has_left(last) {
            self.serve(connection);
            let [waited, time] = [began - since, self.now - began].map(Duration::from_secs_f64);
            return self.scheduler.finish_overdue(waited, 0, time);
        }
        let requests = std::mem::take(&mut self.requests[connection]);
        if self.clients.is_http2() {
            self.now += self.service * REFUSAL_COST * requests.len().min(MAX_DECODED) as f64;
            self.outcome.turned_away += requests.len() as u64;
            self.outcome.high_priority_lost +=
                u64::from(self.priority(connection) == Priority::High);
        } else {
            match self.has_left(requests[0]) {
                true => self.now += self.service * RESET_COST,
                false => self.answer(requests[0]),
            }
            self.lose_connection();
        }
        let [waited, time] = [began - since, self.now - began].map(Duration::from_secs_f64);
        self.scheduler.finish_overdue(waited, requests.len(), time);
    }

    fn answer(&mut self, due: f64) {
        self.now += self.service * self.random.random_range(0.5..1.5);
        if !self.has_left(due) {
            let [due, done] = [due, self.now].map(|at| (at - self.start) / self.unit());
            self.outcome.good.push((due, done));
        }
    }

    fn keep_alive(&mut self, connection: usize) {
        match self.clients {
            Clients::Pool => self.free.push(connection),
            Clients::Users(_) | Clients::Http2Users(_) => self.ask(connection, self.now),
            Clients::OneShot | Clients::Http2(_) => {}
        }
    }

    fn lose_connection(&mut self) {
        self.outcome.turned_away += 1;
        if let Clients::Users(_) = self.clients {
            self.retries.push_front(self.now);
        }
    }
}

fn take_due(times: &mut VecDeque<f64>, now: f64) -> Option<f64> {
    times.front().filter(|&&at| at <= now)?;
    times.pop_front()
}

const OPEN_LOOPS: [Clients; 4] = [
    Clients::OneShot,
    Clients::Pool,
    Clients::Http2(200),
    Clients::Http2(2000),
];

#[track_caller]
fn assert_holds_the_peak(world: &mut World, load: f64, units: f64) {
    let outcome = world.run(load, units);
    let (share, p99) = (outcome.share, outcome.p99());
    // Refusing the streams of one HTTP/2 connection can take many targets, most of all on a slow server.
    let (min_share, max_p99) = match (world.clients.is_http2(), world.service < 1e-3) {
        (false, _) => (0.8, 6.5),
        (true, true) => (0.8, 8.0),
        (true, false) => (0.55, 10.0),
    };
    let case = (world.clients, world.service, load, &outcome.changes);
    assert!(
        share > min_share && p99 < max_p99,
        "{case:?}: share {share}, p99 {p99}"
    );
}

#[test]
fn goodput_and_delay_hold_at_any_overload_and_service_time_on_every_kind_of_connection() {
    for (clients, service) in OPEN_LOOPS
        .into_iter()
        .flat_map(|it| SERVICE_TIMES.map(|s| (it, s)))
    {
        for (load, has_filter) in [(2.5, true), (4.0, false), (10.0, true)] {
            let mut world = World {
                has_filter,
                ..World::new(clients, service)
            };
            let case = (clients, service, load);
            assert_eq!(world.run(load, 150.0).changes, [Change::Began], "{case:?}");
            assert_holds_the_peak(
                &mut world,
                load,
                if service < 1e-3 { 100.0 } else { 1000.0 },
            );
        }
    }
}

#[test]
fn without_admission_the_same_worlds_collapse() {
    for clients in OPEN_LOOPS {
        let mut world = World {
            has_admission: false,
            ..World::new(clients, 1e-3)
        };
        world.run(4.0, 300.0);
        assert!(world.run(4.0, 300.0).share < 0.2, "{clients:?}");
    }
}

#[test]
fn a_mild_overload_loses_no_goodput() {
    for clients in OPEN_LOOPS {
        let outcome = World::new(clients, 1e-3).run(1.3, 3000.0);
        assert!(outcome.share > 0.92, "{clients:?}: {}", outcome.share);
    }
}

#[test]
fn long_round_trips_and_bunched_retries_strand_clients_only_without_a_filter() {
    for service in [500e-6, 3e-3] {
        for round_trip in [0.0, 0.05, 0.2, 0.6] {
            let [short, filtered] = [false, true].map(|has_filter| {
                let world = World::new(Clients::OneShot, service);
                let mut world = World {
                    has_filter,
                    round_trip,
                    has_retries: true,
                    ..world
                };
                world.run(4.0, 300.0);
                world.run(4.0, 300.0)
            });
            let (good, case) = (
                filtered.good.len() as u64,
                (service, round_trip, filtered.share),
            );
            assert!(
                short.stranded * 10 > short.good.len() as u64 || round_trip == 0.0,
                "{case:?}"
            );
            assert!(
                filtered.share > 0.93 && filtered.stranded * 100 < good,
                "{case:?} {}",
                filtered.stranded
            );
        }
    }
}

#[test]
fn nobody_is_refused_below_capacity_however_slow_the_link() {
    for (clients, service) in OPEN_LOOPS
        .into_iter()
        .flat_map(|it| SERVICE_TIMES.map(|s| (it, s)))
    {
        let round_trip = if clients == Clients::OneShot {
            0.6
        } else {
            0.0
        };
        let mut world = World {
            round_trip,
            ..World::new(clients, service)
        };
        let outcome = world.run(0.8, 50_000.0 * service / world.unit());
        assert!(outcome.offered > 30_000);
        assert_eq!(outcome.turned_away, 0, "{clients:?} {service}");
    }
}

#[test]
fn users_who_can_all_be_served_within_a_second_are() {
    for service in [50e-6, 400e-6, 850e-6] {
        let outcome = World::new(Clients::Users(1000), service).run(1e-9, 2000.0);
        assert_eq!(
            (outcome.turned_away, outcome.changes),
            (0, vec![]),
            "{service}"
        );
        assert!(outcome.share > 0.98);
    }
}

#[test]
fn users_do_not_keep_an_overload_alive() {
    let mut world = World::new(Clients::Users(1000), 500e-6);
    world.run(1e-9, 100.0);
    world.service = 2e-3;
    assert_eq!(world.run(1e-9, 100.0).changes, [Change::Began]);
    world.service = 500e-6;
    assert_eq!(world.run(1e-9, 500.0).changes.last(), Some(&Change::Ended));
    assert_eq!(world.run(1e-9, 300.0).turned_away, 0);
}

#[test]
fn http2_users_lose_nothing_to_an_overload_of_new_connections_nor_keep_it_alive() {
    let mut world = World::new(Clients::Http2Users(1000), 400e-6);
    (0..1000).for_each(|connection| world.ask(connection, 0.0));
    world.run(1e-9, 100.0);
    let mut changes = Vec::new();
    // SYNs that are dropped at a full queue begin the overload. A few go on being dropped.
    for (dropped, expected) in [(200, Change::Began), (1, Change::Ended)] {
        for _ in 0..120 {
            world.dropped += dropped;
            let outcome = world.run(1e-9, 2.0);
            assert!(outcome.turned_away == 0 && outcome.share > 0.8);
            changes.extend(outcome.changes);
        }
        assert_eq!(changes.last(), Some(&expected));
    }
}

#[test]
fn newcomers_keep_their_reserve_beside_an_overload_of_open_connections() {
    let mut world = World::new(Clients::Http2(200), 400e-6);
    world.run(4.0, 150.0);
    let newcomers = |world: &mut World| {
        (0..5).for_each(|_| world.syn(world.now, false));
        world.run(4.0, 1.0);
    };
    (0..600).for_each(|_| newcomers(&mut world));
    let admitted = (world.requests.len() - 200) as f64;
    let share = admitted * world.service / (600.0 * world.unit());
    assert!(share > 0.008, "{share}");
}

#[test]
fn a_burst_or_a_pause_is_no_overload() {
    for service in [10e-6, 50e-6, 200e-6] {
        let mut world = World::new(Clients::OneShot, service);
        world.listen_queue.extend([0.0; 2000]);
        let outcome = world.run(0.01, 60.0);
        assert!(outcome.good.len() >= 2000);
        assert_eq!((outcome.turned_away, outcome.changes), (0, vec![]));
    }
    let mut world = World::new(Clients::OneShot, 200e-6);
    world.run(0.8, 30.0);
    let paused_at = world.now;
    (world.listen_queue).extend((0..1200).map(|index| paused_at + f64::from(index) * 250e-6));
    world.now += 0.3;
    let outcome = world.run(0.8, 100.0);
    assert_eq!((outcome.turned_away, outcome.changes), (0, vec![]));
}

#[test]
fn a_spike_leaves_no_half_second_under_half_of_the_peak_and_ends_without_a_trace() {
    for (clients, service) in OPEN_LOOPS
        .into_iter()
        .flat_map(|it| [(it, 400e-6), (it, 2e-3)])
    {
        let mut world = World::new(clients, service);
        world.run(0.5, 100.0);
        let (spike, half_second) = (world.run(15.0, 100.0), 0.5 / TARGET);
        for from in (0..80).map(f64::from) {
            let is_within = |(_, done): &&(f64, f64)| (from..from + half_second).contains(done);
            let share = spike.good.iter().filter(is_within).count() as f64 * service / 0.5;
            assert!(share > 0.5, "{clients:?} {service}: {share} from {from}");
        }
        if clients == Clients::OneShot {
            world.run(0.5, PATIENCE / 3.0);
            assert_eq!(world.run(0.5, PATIENCE).turned_away, 0, "{service}");
        }
        world.run(0.5, 4.0 * PATIENCE);
        let after = world.run(0.5, 150.0);
        assert!(
            after.turned_away == 0 && after.p99() < 1.0,
            "{clients:?} {service}"
        );
        assert!(!world.controller.is_overloaded());
    }
}

#[test]
fn a_high_priority_is_never_overdue_beside_an_overload() {
    let mut world = World::new(Clients::Http2(200), 400e-6);
    world.high_priority_connections = 10;
    world.run(4.0, 150.0);
    let outcome = world.run(4.0, 300.0);
    assert!(outcome.turned_away > 0 && outcome.high_priority_lost == 0);
}

#[test]
fn the_limits_follow_a_change_of_cost() {
    for (before, after) in [(100e-6, 2e-3), (2e-3, 100e-6)] {
        let mut world = World::new(Clients::OneShot, before);
        world.run(4.0, 100.0);
        world.service = after;
        world.run(4.0, 60.0);
        assert_holds_the_peak(&mut world, 4.0, 100.0);
    }
}

#[test]
fn half_an_hour_of_overload_brings_no_drift() {
    for clients in OPEN_LOOPS {
        let mut world = World::new(clients, 20e-3);
        world.run(4.0, 200.0);
        for _ in 0..2 {
            let units = 900.0 / world.unit();
            assert_holds_the_peak(&mut world, 4.0, units);
        }
    }
}

/// What is shed after a second in which one queue's length went from `first` to `last`.
fn shed_after(turn_of: fn(QueueSample) -> Turn, first: usize, last: usize) -> (Shedding, bool) {
    let start = Instant::now();
    let mut controller = Controller::new(start, Duration::from_secs_f64(TARGET));
    for step in 0..100 {
        let waiting = (first * (100 - step) + last * step) / 100;
        let (now, wait) = (
            start + Duration::from_millis(10 * step as u64),
            Duration::from_millis(10 * waiting as u64),
        );
        let mut turn = turn_of(QueueSample {
            served: 1,
            waiting,
            wait,
        });
        turn.requests.poll_cost_s = 20e-6;
        controller.observe(now, &turn);
        if controller.next_review().is_some_and(|due| due <= now) {
            controller.review(now, 0);
        }
    }
    assert!(!controller.is_loop_late());
    (
        controller.shedding(),
        controller.thinning().is_some_and(|it| it.share < 1.0),
    )
}

#[test]
fn a_queue_of_slow_work_that_grows_refuses_only_that_work() {
    let bulk: fn(QueueSample) -> Turn = |bulk| Turn {
        bulk,
        ..Turn::default()
    };
    let disk: fn(QueueSample) -> Turn = |disk| Turn {
        disk,
        ..Turn::default()
    };
    let none = Shedding::default();
    assert_eq!(
        shed_after(bulk, 0, 200),
        (Shedding { bulk: true, ..none }, false)
    );
    assert_eq!(
        shed_after(disk, 0, 200),
        (Shedding { cold: true, ..none }, false)
    );
    for (first, last) in [(200, 200), (200, 100)] {
        assert_eq!(shed_after(bulk, first, last), (none, false));
        assert_eq!(shed_after(disk, first, last), (none, false));
    }
}
