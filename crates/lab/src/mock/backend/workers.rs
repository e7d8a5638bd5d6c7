//! The workers and their first-in-first-out queue, as arithmetic on times.
//!
//! A request's start and end are settled when it arrives. So the capacity is exact, however
//! late the timers that send the replies may fire.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::str::FromStr;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use serde::Serialize;

use super::Args;
use super::speed::Speed;
use crate::random::SeededRng;
use crate::units;

/// Keeps every time within what `Instant` can hold.
const HORIZON_S: f64 = 1e9;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Distribution {
    /// Always the mean
    Constant,
    /// Evenly from zero to twice the mean
    Uniform,
    /// Memoryless, as in an M/M/c queue
    Exponential,
    /// A long tail: sigma is 1, so one in 100 takes over 6 times the mean
    Lognormal,
    /// Quick and slow routes: nine in ten take a tenth of the mean, and the rest 9.1 times it
    Bimodal,
}

/// From `at` after the first request, there are `count` workers.
#[derive(Clone, Copy, Debug)]
pub struct Resize {
    count: u32,
    at: Duration,
}

pub struct Workers {
    /// In order, the first at 0.
    sizes: Vec<Resize>,
    queue_limit: usize,
    speed: Speed,
    first_request: Option<Instant>,
    /// When each busy worker will have finished all that it was given.
    busy_until: BinaryHeap<Reverse<Instant>>,
    /// When each waiting request will start, in order.
    waiting: VecDeque<Instant>,
    counters: Counters,
}

/// A request's time with a worker.
#[derive(Clone, Copy)]
pub struct Booking {
    pub start: Instant,
    pub end: Instant,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counters {
    pub admitted: u64,
    pub refused: u64,
    peak_queue: usize,
}

/// The seeded series of service times.
pub struct ServiceTimes {
    distribution: Distribution,
    random: SeededRng,
}

impl Counters {
    pub fn admit(&mut self, queue_length: usize) {
        self.admitted += 1;
        self.peak_queue = self.peak_queue.max(queue_length);
    }
}

impl ServiceTimes {
    pub fn new(args: &Args) -> Self {
        Self {
            distribution: args.distribution,
            random: SeededRng::seed_from_u64(args.seed),
        }
    }

    pub fn draw(&mut self, mean: Duration) -> Duration {
        mean.mul_f64(self.distribution.draw(&mut self.random))
    }
}

impl Workers {
    pub fn new(args: &Args, speed: Speed) -> Self {
        let mut sizes = vec![Resize {
            count: args.workers,
            at: Duration::ZERO,
        }];
        sizes.extend(&args.resize);
        sizes.sort_by_key(|size| size.at);
        Self {
            sizes,
            queue_limit: args.queue as usize,
            speed,
            first_request: None,
            busy_until: BinaryHeap::new(),
            waiting: VecDeque::new(),
            counters: Counters::default(),
        }
    }

    /// Gives a request that arrives `now` the first worker to be free, unless the queue is full.
    pub fn book(&mut self, now: Instant, work: Duration) -> Option<Booking> {
        let origin = *self.first_request.get_or_insert(now);
        let started = self.waiting.partition_point(|&start| start <= now);
        self.waiting.drain(..started);
        let mut start = self.waiting.back().copied().unwrap_or(now);
        if start > now || self.next_chance(origin, now).is_some() {
            if self.waiting.len() == self.queue_limit {
                self.counters.refused += 1;
                return None;
            }
            while let Some(later) = self.next_chance(origin, start) {
                start = later;
            }
            self.waiting.push_back(start);
        }
        let end_s = self
            .speed
            .finish_s((start - origin).as_secs_f64(), work.as_secs_f64());
        let end = start.max(origin + Duration::from_secs_f64(end_s.min(HORIZON_S)));
        self.busy_until.push(Reverse(end));
        self.counters.admit(self.waiting.len());
        Some(Booking { start, end })
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// `None` if a worker is free at `time`, and otherwise when one next may be.
    fn next_chance(&mut self, origin: Instant, time: Instant) -> Option<Instant> {
        while self.busy_until.peek().is_some_and(|until| until.0 <= time) {
            self.busy_until.pop();
        }
        let next = self.sizes.partition_point(|size| size.at <= time - origin);
        if self.busy_until.len() < self.sizes[next - 1].count as usize {
            return None;
        }
        let freed = self.busy_until.peek()?.0;
        let resized = self
            .sizes
            .get(next)
            .and_then(|it| origin.checked_add(it.at));
        Some(resized.map_or(freed, |resized| resized.min(freed)))
    }
}

impl FromStr for Resize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a change of size such as 4@10s");
        let (count, at) = text.split_once('@').ok_or_else(malformed)?;
        Ok(Self {
            count: units::parse_nonzero_count(count)?,
            at: units::parse_duration(at)?,
        })
    }
}

impl Distribution {
    /// A draw with a mean of 1.
    fn draw(self, random: &mut impl Rng) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Uniform => random.random_range(0.0..2.0),
            Self::Exponential => random.sample(Exp1),
            Self::Lognormal => (random.sample::<f64, _>(StandardNormal) - 0.5).exp(),
            Self::Bimodal if random.random_ratio(9, 10) => 0.1,
            Self::Bimodal => 9.1,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};

    use super::*;

    const TEN_SECONDS: Duration = Duration::from_secs(10);

    fn args(flags: &str) -> Args {
        let command = Args::augment_args(clap::Command::new("backend").no_binary_name(true));
        Args::from_arg_matches(&command.get_matches_from(flags.split(' '))).unwrap()
    }

    fn workers(flags: &str) -> Workers {
        let args = args(flags);
        Workers::new(&args, Speed::new(&args.speed).unwrap())
    }

    #[test]
    fn requests_start_in_order_and_a_full_queue_refuses() {
        let mut workers = workers("--workers 2 --queue 2");
        let origin = Instant::now();
        let starts = [0, 1, 2, 3, 4, 10, 10, 60].map(|second| {
            let booking = workers.book(origin + Duration::from_secs(second), TEN_SECONDS)?;
            Some((booking.start - origin).as_secs())
        });
        let expected = [0, 1, 10, 11, -1, 20, -1, 60].map(|second| u64::try_from(second).ok());
        assert_eq!(starts, expected);
    }

    #[test]
    fn workers_come_and_go_and_finish_what_they_began() {
        let mut workers = workers("--workers 2 --resize 1@5s --resize 3@25s");
        let origin = Instant::now();
        let starts =
            [0; 7].map(|_| (workers.book(origin, TEN_SECONDS).unwrap().start - origin).as_secs());
        assert_eq!(starts, [0, 0, 10, 20, 25, 25, 30]);
    }

    #[test]
    fn every_distribution_has_the_mean_that_was_asked_for() {
        for law in ["constant", "uniform", "exponential", "lognormal", "bimodal"] {
            let mut times = ServiceTimes::new(&args(&format!("--distribution {law}")));
            let draws = (0..50_000).map(|_| times.draw(Duration::from_millis(1)));
            let total_s = draws.sum::<Duration>().as_secs_f64();
            assert!((49.0..51.0).contains(&total_s), "{law}: {total_s}");
        }
    }
}
