//! When requests are due: a pure function of the settings and the seed, never of the server.
//!
//! The rate is piecewise linear in time. Arrivals are placed on the axis of its integral, the
//! count expected so far, and mapped back to time, so no error builds up over a run.

use std::str::FromStr;
use std::time::Duration;

use crate::random::SeededRng;
use crate::units::{parse_duration, parse_nonzero_count, parse_nonzero_duration, parse_rate};

/// How arrivals are spaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Spacing {
    /// Equal gaps
    #[default]
    Even,
    /// At random, as from independent users
    Poisson,
}

/// The rate over a run. Times count from the end of the warm-up, which runs at `rate`.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub rate: f64,
    pub ramp_to: Option<f64>,
    pub spikes: Vec<Spike>,
    pub bursts: Vec<Burst>,
}

/// A stretch of time with a rate of its own.
#[derive(Clone, Copy, Debug)]
pub struct Spike {
    pub rate: f64,
    pub start: Duration,
    pub length: Duration,
}

/// Arrivals that are all due at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Burst {
    pub count: u32,
    pub at: Duration,
}

/// One of `count` equal parts of a load: a process's, or a thread's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

/// A request or session that falls due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// Unique over all shards, from 0.
    pub number: u64,
    /// From the start of the warm-up.
    pub due: Duration,
    pub in_burst: bool,
}

/// Every arrival of a run, over all shards.
#[derive(Clone, Debug)]
pub struct Schedule {
    warmup: Phase,
    window: Phase,
    /// In order of time, counted from the start of the warm-up.
    bursts: Vec<Burst>,
    spacing: Spacing,
    seed: u64,
}

impl Schedule {
    /// The rates of `shape` count requests, of which each arrival brings `requests_each`.
    pub fn new(
        shape: &Shape,
        requests_each: u32,
        warmup: Duration,
        duration: Duration,
        spacing: Spacing,
        seed: u64,
    ) -> Self {
        let scale = 1.0 / f64::from(requests_each);
        let steady = Shape {
            rate: shape.rate,
            ..Shape::default()
        };
        let mut bursts = shape.bursts.clone();
        bursts.iter_mut().for_each(|burst| burst.at += warmup);
        bursts.sort_by_key(|burst| burst.at);
        Self {
            warmup: Phase::new(&steady, scale, Duration::ZERO, warmup),
            window: Phase::new(shape, scale, warmup, duration),
            bursts,
            spacing,
            seed,
        }
    }

    /// The arrivals that the shape asks for in the measured window, before rounding.
    pub fn expected(&self) -> f64 {
        self.window.expected + self.in_bursts() as f64
    }

    /// How many of a shard's arrivals fall in the measured window.
    pub fn measured(&self, shard: Shard) -> u64 {
        let before = self.warmup.count();
        shard.part_of(before + self.window.count() + self.in_bursts()) - shard.part_of(before)
    }

    /// A shard's arrivals, in order of time.
    pub fn arrivals(&self, shard: Shard) -> impl Iterator<Item = Arrival> + use<> {
        let times = |phase: &Phase, stream| {
            (phase.clone()).times(self.spacing, SeededRng::new([self.seed, stream]))
        };
        let mut steady = times(&self.warmup, 0)
            .chain(times(&self.window, 1))
            .peekable();
        let bursts = self.bursts.clone().into_iter();
        let mut bursts = bursts
            .flat_map(|burst| std::iter::repeat_n(burst.at, burst.count as usize))
            .peekable();
        let merged = std::iter::from_fn(move || {
            match bursts.next_if(|at| steady.peek().is_none_or(|due| at < due)) {
                Some(at) => Some((at, true)),
                None => steady.next().map(|due| (due, false)),
            }
        });
        (0..)
            .zip(merged)
            .skip(shard.index as usize)
            .step_by(shard.count as usize)
            .map(|(number, (due, in_burst))| Arrival {
                number,
                due,
                in_burst,
            })
    }

    fn in_bursts(&self) -> u64 {
        self.bursts.iter().map(|burst| u64::from(burst.count)).sum()
    }
}

impl Shape {
    /// The highest rate that it names.
    pub fn peak(&self) -> f64 {
        let spikes = self.spikes.iter().map(|spike| spike.rate);
        spikes.chain(self.ramp_to).fold(self.rate, f64::max)
    }

    /// The rate at a time after the warm-up, in a measured window of this length.
    pub fn rate_at(&self, time: Duration, length: Duration) -> f64 {
        let covers = |spike: &&Spike| (spike.start..spike.start + spike.length).contains(&time);
        let ramped = |to: f64| self.rate + (to - self.rate) * time.div_duration_f64(length);
        match self.spikes.iter().rfind(covers) {
            Some(spike) => spike.rate,
            None => self.ramp_to.map_or(self.rate, ramped),
        }
    }

    /// With every rate multiplied, and the same bursts.
    pub fn scaled(&self, factor: f64) -> Self {
        let mut shape = self.clone();
        let spikes = shape.spikes.iter_mut().map(|spike| &mut spike.rate);
        for rate in spikes.chain(&mut shape.ramp_to).chain([&mut shape.rate]) {
            *rate *= factor;
        }
        shape
    }
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Divides this shard again, between threads.
    pub fn split(self, index: u32, count: u32) -> Self {
        Self {
            index: self.index + self.count * index,
            count: self.count * count,
        }
    }

    /// The number of this shard's `turn`th item, of items that are dealt out in turn.
    pub fn nth(self, turn: u64) -> u64 {
        turn * u64::from(self.count) + u64::from(self.index)
    }

    /// This shard's part of `total` things that are dealt out in turn.
    pub fn part_of(self, total: u64) -> u64 {
        total
            .saturating_sub(self.index.into())
            .div_ceil(self.count.into())
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/');
        match numbers.map(|(index, count)| (index.parse::<u16>(), count.parse::<u16>())) {
            Some((Ok(index), Ok(count))) if index < count => Ok(Self {
                index: u32::from(index),
                count: count.into(),
            }),
            _ => Err("write I/N with I from 0 to N-1, such as 0/4".into()),
        }
    }
}

impl FromStr for Spike {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write RATE@START+LENGTH, such as 5k@10s+2s";
        let (rate, when) = text.split_once('@').ok_or(form)?;
        let (start, length) = when.split_once('+').ok_or(form)?;
        Ok(Self {
            rate: parse_rate(rate)?,
            start: parse_duration(start)?,
            length: parse_nonzero_duration(length)?,
        })
    }
}

impl FromStr for Burst {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, at) = text.split_once('@').unwrap_or((text, "0s"));
        Ok(Self {
            count: parse_nonzero_count(count)?,
            at: parse_duration(at)?,
        })
    }
}

/// The warm-up or the measured window. Each gets its own exact count.
#[derive(Clone, Debug)]
struct Phase {
    start: Duration,
    length: Duration,
    segments: Vec<Segment>,
    expected: f64,
}

/// A stretch in which the rate is linear and not zero throughout.
#[derive(Clone, Debug)]
struct Segment {
    start_s: f64,
    rate: f64,
    slope: f64,
    expected_before: f64,
}

impl Phase {
    fn new(shape: &Shape, scale: f64, start: Duration, length: Duration) -> Self {
        let spike_edges = shape
            .spikes
            .iter()
            .flat_map(|s| [s.start, s.start + s.length]);
        let mut edges: Vec<_> = spike_edges.filter(|edge| *edge < length).collect();
        edges.extend([Duration::ZERO, length]);
        edges.sort_unstable();
        edges.dedup();

        let ramp = shape
            .ramp_to
            .map_or(0.0, |to| (to - shape.rate) / length.as_secs_f64());
        let mut phase = Self {
            start,
            length,
            segments: Vec::new(),
            expected: 0.0,
        };
        for (&from, &to) in edges.iter().zip(&edges[1..]) {
            let (start_s, span) = (from.as_secs_f64(), (to - from).as_secs_f64());
            let covers = |spike: &&Spike| (spike.start..spike.start + spike.length).contains(&from);
            let (rate, slope) = match shape.spikes.iter().rfind(covers) {
                Some(spike) => (spike.rate * scale, 0.0),
                None => ((shape.rate + ramp * start_s) * scale, ramp * scale),
            };
            let expected = (rate + slope * span / 2.0) * span;
            if expected > 0.0 {
                let expected_before = phase.expected;
                phase.segments.push(Segment {
                    start_s,
                    rate,
                    slope,
                    expected_before,
                });
                phase.expected += expected;
            }
        }
        phase
    }

    fn count(&self) -> u64 {
        (self.expected - 1e-6).ceil() as u64
    }

    fn times(self, spacing: Spacing, mut random: SeededRng) -> impl Iterator<Item = Duration> {
        let (count, mut position) = (self.count(), 0.0);
        (0..count).map(move |done| {
            position = match spacing {
                Spacing::Even => done as f64,
                // Given its count, a Poisson process is that many uniform points. This draws
                // the least of those that remain, with functions that are the same on every machine.
                Spacing::Poisson => {
                    let gap = -libm::log(random.uniform()) / (count - done) as f64;
                    position - (self.expected - position) * libm::expm1(-gap)
                }
            };
            self.time_at(position)
        })
    }

    fn time_at(&self, position: f64) -> Duration {
        let after = self
            .segments
            .partition_point(|segment| segment.expected_before <= position);
        let Segment {
            start_s,
            rate,
            slope,
            expected_before,
        } = self.segments[after - 1];
        let into = position - expected_before;
        // The root of rate * t + slope * t^2 / 2 = into, in a form that allows a slope of 0.
        let rate_there = (rate * rate + 2.0 * slope * into).max(0.0).sqrt();
        let seconds = start_s + 2.0 * into / (rate + rate_there).max(f64::MIN_POSITIVE);
        let offset = Duration::from_nanos((seconds * 1e9).round() as u64);
        self.start + offset.min(self.length - Duration::from_nanos(1))
    }
}

#[cfg(test)]
mod tests;
