//! Limiters in front of simulated back ends, on a fake clock. A back end is a pool of workers behind
//! one queue, and does not notice that a client has left.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use highwater_admission::backend::{ClassId, Limiter, Outcome, Permit, Policy, Request};
use highwater_admission::queue::{ClientHistory, Priority, WaiterId};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Exp1, StandardNormal};

/// Times are in seconds.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The workers of each back end.
    pub workers: Vec<usize>,
    pub groups: Vec<Group>,
    pub secs: f64,
    pub fixed_limit: Option<usize>,
    pub changes: Vec<(f64, Change)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Of the first back end. None is a stall.
    Workers(usize),
    /// Service times are multiplied by this from now on.
    Slowdown(f64),
}

/// Visitors of one kind.
#[derive(Clone, Debug)]
pub struct Group {
    /// `{n}` stands for one of `n` words.
    pub path: &'static str,
    pub service: f64,
    pub law: Law,
    pub needs_worker: bool,
    pub arrivals: Arrivals,
    pub from: f64,
    pub until: f64,
    /// How many addresses the visitors share. `None` is a new one for each.
    pub addresses: Option<u32>,
    pub clicks: u32,
    pub think: f64,
    pub timeout: f64,
    pub retries: u32,
    pub priority: Priority,
}

#[derive(Clone, Copy, Debug)]
pub enum Law {
    Constant,
    /// Lognormal with σ = 1.
    HeavyTailed,
    /// This share of the requests are long polls of 12 s.
    WithPolls(f64),
}

#[derive(Clone, Copy, Debug)]
pub enum Arrivals {
    /// Visitors a second.
    Poisson(f64),
    /// Users who click for ever.
    Closed(usize),
    Burst(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Served,
    Refused,
    TimedOut,
}

/// One attempt.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub group: usize,
    pub sent: f64,
    pub ended: f64,
    pub service: f64,
    pub fate: Fate,
    pub is_last_click: bool,
}

pub struct Run {
    pub records: Vec<Record>,
    pub max_in_flight: usize,
}

#[derive(Clone, Copy)]
struct Visitor {
    group: usize,
    address: IpAddr,
    clicks: u32,
    retries: u32,
}

struct Attempt {
    visitor: Visitor,
    backend: usize,
    sent: f64,
    admitted: Option<f64>,
    service: f64,
    needs_worker: bool,
    class: ClassId,
    weight: f32,
    waiter: Option<WaiterId>,
    permit: Option<Permit>,
    is_over: bool,
}

struct Backend {
    limiter: Limiter<usize>,
    workers: usize,
    busy: usize,
    queue: VecDeque<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival { group: usize },
    Click { visitor: usize },
    Answer { attempt: usize },
    Timeout { attempt: usize },
    Change { index: usize },
    Poll,
}

struct Simulator<'a> {
    scenario: &'a Scenario,
    random: ChaCha8Rng,
    origin: Instant,
    time: f64,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    backends: Vec<Backend>,
    history: ClientHistory,
    visitors: Vec<Visitor>,
    attempts: Vec<Attempt>,
    slowdown: f64,
    run: Run,
}

impl Group {
    /// Single requests, each from a new address, with a timeout of 1 s or ten service times.
    pub fn new(path: &'static str, service: f64, arrivals: Arrivals) -> Self {
        Self {
            path,
            service,
            law: Law::Constant,
            needs_worker: true,
            arrivals,
            from: 0.0,
            until: f64::MAX,
            addresses: None,
            clicks: 1,
            think: 0.0,
            timeout: (10.0 * service).max(1.0),
            retries: 0,
            priority: Priority::Normal,
        }
    }
}

impl Scenario {
    pub fn new(workers: usize, secs: f64, groups: impl Into<Vec<Group>>) -> Self {
        Self {
            workers: vec![workers],
            groups: groups.into(),
            secs,
            fixed_limit: None,
            changes: Vec::new(),
        }
    }

    pub fn run(&self, seed: u64) -> Run {
        let origin = Instant::now();
        let policy = Policy {
            limit: self.fixed_limit.and_then(NonZeroUsize::new),
            target_delay: Duration::from_millis(30),
            queue_timeout: Duration::from_secs(10),
        };
        let backend = |&workers| Backend {
            limiter: Limiter::new(origin, policy, seed),
            workers,
            busy: 0,
            queue: VecDeque::new(),
        };
        let mut simulator = Simulator {
            scenario: self,
            random: ChaCha8Rng::seed_from_u64(seed),
            origin,
            time: 0.0,
            events: BinaryHeap::new(),
            backends: self.workers.iter().map(backend).collect(),
            history: ClientHistory::default(),
            visitors: Vec::new(),
            attempts: Vec::new(),
            slowdown: 1.0,
            run: Run {
                records: Vec::new(),
                max_in_flight: 0,
            },
        };
        simulator.start();
        while let Some(Reverse((nanos, event))) = simulator.events.pop() {
            simulator.time = nanos as f64 / 1e9;
            simulator.handle(event);
            // Only waiters have timers.
            if event != Event::Poll || simulator.backends.iter().any(|it| it.limiter.waiting() > 0)
            {
                simulator.settle();
            }
        }
        simulator.run
    }
}

impl Simulator<'_> {
    fn now(&self) -> Instant {
        self.origin + Duration::from_secs_f64(self.time)
    }

    fn after(&mut self, secs: f64, event: Event) {
        let nanos = ((self.time + secs) * 1e9).ceil() as u64;
        self.events.push(Reverse((nanos, event)));
    }

    fn start(&mut self) {
        for (group, spec) in self.scenario.groups.iter().enumerate() {
            let visitors = match spec.arrivals {
                Arrivals::Poisson(_) => 1,
                Arrivals::Closed(count) | Arrivals::Burst(count) => count,
            };
            for _ in 0..visitors {
                let delay = self.random.random::<f64>() * spec.think.max(0.02);
                self.after(spec.from + delay, Event::Arrival { group });
            }
        }
        for (index, (at, _)) in self.scenario.changes.iter().enumerate() {
            self.after(*at, Event::Change { index });
        }
        self.after(0.0, Event::Poll);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrival { group } => self.arrive(group),
            Event::Click { visitor } => self.send(self.visitors[visitor]),
            Event::Answer { attempt } => self.answer(attempt),
            Event::Timeout { attempt } => self.time_out(attempt),
            Event::Change { index } => match self.scenario.changes[index].1 {
                Change::Workers(workers) => self.backends[0].workers = workers,
                Change::Slowdown(factor) => self.slowdown = factor,
            },
            Event::Poll if self.events.is_empty() => {}
            Event::Poll => self.after(0.25, Event::Poll),
        }
    }

    fn arrive(&mut self, group: usize) {
        let spec = &self.scenario.groups[group];
        if let Arrivals::Poisson(rate) = spec.arrivals
            && self.time < spec.until.min(self.scenario.secs)
        {
            let gap = self.random.sample::<f64, _>(Exp1) / rate;
            self.after(gap, Event::Arrival { group });
        }
        let host = self
            .random
            .random_range(0..spec.addresses.unwrap_or(1 << 28));
        self.send(Visitor {
            group,
            address: ((group as u32) << 28 | host).to_be_bytes().into(),
            clicks: 0,
            retries: 0,
        });
    }

    fn send(&mut self, visitor: Visitor) {
        let (spec, now, attempt) = (
            &self.scenario.groups[visitor.group],
            self.now(),
            self.attempts.len(),
        );
        let (service, needs_worker) = match spec.law {
            Law::WithPolls(share) if self.random.random_bool(share) => (12.0, false),
            Law::HeavyTailed => {
                let normal: f64 = self.random.sample(StandardNormal);
                (spec.service * (normal - 0.5).exp(), spec.needs_worker)
            }
            _ => (spec.service, spec.needs_worker),
        };
        let path = self.fill(spec.path);
        let backend = self.least_full();
        let others = self
            .backends
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != backend);
        let elsewhere = others.map(|(_, other)| other.limiter.backlog()).sum();
        let limiter = &mut self.backends[backend].limiter;
        let request = Request {
            site: "*",
            route: 0,
            path: path.as_bytes(),
            priority: spec.priority,
        };
        let class = limiter.classify(now, &request);
        let permit = limiter.try_acquire(now, class);
        let waiter = permit.is_none().then(|| {
            let client = self.history.kind(now, visitor.address);
            limiter.enqueue(now, class, client, attempt, elsewhere)
        });
        self.attempts.push(Attempt {
            visitor,
            backend,
            sent: self.time,
            admitted: None,
            service,
            needs_worker,
            class,
            weight: limiter.weight(class),
            waiter,
            permit: None,
            is_over: false,
        });
        self.after(spec.timeout, Event::Timeout { attempt });
        if let Some(permit) = permit {
            self.admit(attempt, permit);
        }
    }

    fn fill(&mut self, template: &str) -> String {
        let mut path = String::new();
        for (index, part) in template.split(['{', '}']).enumerate() {
            match index % 2 {
                0 => path += part,
                _ => {
                    let number = self.random.random_range(0..part.parse::<u32>().unwrap());
                    path.extend(
                        number
                            .to_string()
                            .bytes()
                            .map(|digit| char::from(digit - b'0' + b'a')),
                    );
                }
            }
        }
        path
    }

    fn least_full(&self) -> usize {
        let fullness = |&index: &usize| {
            let limiter = &self.backends[index].limiter;
            (limiter.in_flight() + limiter.waiting()) * 1000 / limiter.limit()
        };
        let count = self.backends.len();
        let in_turn = (0..count).map(|index| (index + self.attempts.len()) % count);
        in_turn.min_by_key(fullness).unwrap()
    }

    fn admit(&mut self, index: usize, permit: Permit) {
        let now = self.now();
        let attempt = &mut self.attempts[index];
        (attempt.permit, attempt.waiter, attempt.admitted) = (Some(permit), None, Some(self.time));
        (self.history).record_served(now, attempt.visitor.address, attempt.weight);
        let backend = &mut self.backends[attempt.backend];
        self.run.max_in_flight = self.run.max_in_flight.max(backend.limiter.in_flight());
        if attempt.needs_worker {
            backend.queue.push_back(index);
        } else {
            let service = attempt.service;
            self.after(service, Event::Answer { attempt: index });
        }
    }

    fn answer(&mut self, index: usize) {
        let now = self.now();
        let attempt = &mut self.attempts[index];
        let backend = &mut self.backends[attempt.backend];
        backend.busy -= usize::from(attempt.needs_worker);
        let permit = attempt.permit.take().unwrap();
        backend.limiter.release(now, permit, Outcome::Answered);
        self.finish(index, Fate::Served);
    }

    fn time_out(&mut self, index: usize) {
        let attempt = &mut self.attempts[index];
        if !attempt.is_over {
            let limiter = &mut self.backends[attempt.backend].limiter;
            attempt.waiter.take().inspect(|&id| limiter.cancel(id));
            let waited = attempt.admitted.unwrap_or(self.time) - attempt.sent;
            limiter.record_abandoned(attempt.class, Duration::from_secs_f64(waited));
            self.finish(index, Fate::TimedOut);
        }
    }

    /// Records the attempt, and schedules its visitor's next one.
    fn finish(&mut self, index: usize, fate: Fate) {
        let attempt = &mut self.attempts[index];
        if std::mem::replace(&mut attempt.is_over, true) {
            return;
        }
        let mut visitor = attempt.visitor;
        let spec = &self.scenario.groups[visitor.group];
        self.run.records.push(Record {
            group: visitor.group,
            sent: attempt.sent,
            ended: self.time,
            service: attempt.service,
            fate,
            is_last_click: visitor.clicks + 1 == spec.clicks,
        });
        let pause = if fate != Fate::Served && visitor.retries < spec.retries {
            visitor.retries += 1;
            0.1 * f64::from(1 << visitor.retries) * self.random.random::<f64>()
        } else if matches!(spec.arrivals, Arrivals::Closed(_))
            || (fate == Fate::Served && visitor.clicks + 1 < spec.clicks)
        {
            (visitor.clicks, visitor.retries) = (visitor.clicks + 1, 0);
            let reaction = if fate == Fate::Served { 0.0001 } else { 0.03 };
            reaction + spec.think * self.random.sample::<f64, _>(Exp1)
        } else {
            return;
        };
        if self.time + pause < self.scenario.secs {
            self.visitors.push(visitor);
            let visitor = self.visitors.len() - 1;
            self.after(pause, Event::Click { visitor });
        }
    }

    /// Lets the limiters decide, and the workers start.
    fn settle(&mut self) {
        let now = self.now();
        for index in 0..self.backends.len() {
            while let Some((attempt, decision)) = self.backends[index].limiter.poll(now) {
                match decision {
                    Ok(permit) => self.admit(attempt, permit),
                    Err(_) => {
                        let Attempt {
                            visitor, weight, ..
                        } = self.attempts[attempt];
                        self.history.record_refused(visitor.address, weight);
                        self.finish(attempt, Fate::Refused);
                    }
                }
            }
            while self.backends[index].busy < self.backends[index].workers
                && let Some(attempt) = self.backends[index].queue.pop_front()
            {
                self.backends[index].busy += 1;
                self.attempts[attempt].service *= self.slowdown;
                self.after(self.attempts[attempt].service, Event::Answer { attempt });
            }
        }
    }
}
