//! Raises N in steps, and combines the repeats of each measurement into a series.

use std::time::Instant;

use anyhow::Result;

use super::budget::LargestN;
use super::trend;
use crate::interrupt::Interrupt;
use crate::results::micro::{Point, Quantity, Series};
use crate::stats::MedianRange;
use crate::units::format_count;

const STEPS: u64 = 16;

pub struct Recorder {
    pub interrupt: Interrupt,
    repeats: Vec<Repeat>,
}

/// One step, which raises N from `before` to `n`.
#[derive(Clone, Copy)]
pub struct Step {
    pub before: u64,
    pub n: u64,
}

/// One repeat of one series.
struct Repeat {
    name: String,
    unit: Quantity,
    points: Vec<(u64, f64)>,
    cut_short: Option<String>,
}

impl Step {
    pub fn count(self) -> u64 {
        self.n - self.before
    }
}

impl Recorder {
    pub fn new(interrupt: Interrupt) -> Self {
        let repeats = Vec::new();
        Self { interrupt, repeats }
    }

    /// Measures one value for each of `names` at every step. After a failure, the earlier steps are
    /// kept. Gives what `set_up` made, if all went well.
    pub fn measure<T, const K: usize>(
        &mut self,
        names: [&str; K],
        largest_n: LargestN,
        set_up: impl FnOnce() -> Result<T>,
        measure: impl FnMut(&mut T, Step) -> Result<[f64; K]>,
    ) -> Option<T> {
        let stops = (1..=STEPS).map(|step| largest_n.n * step / STEPS);
        self.measure_at(stops, names, largest_n, set_up, measure)
    }

    pub fn measure_at<T, const K: usize>(
        &mut self,
        stops: impl Iterator<Item = u64>,
        names: [&str; K],
        largest_n: LargestN,
        set_up: impl FnOnce() -> Result<T>,
        mut measure: impl FnMut(&mut T, Step) -> Result<[f64; K]>,
    ) -> Option<T> {
        let mut rows = Vec::new();
        let walk = || {
            let (mut state, mut before) = (set_up()?, 0);
            for n in stops {
                if n > before && !self.interrupt.is_set() {
                    rows.push((n, measure(&mut state, Step { before, n })?));
                    before = n;
                }
            }
            anyhow::Ok(state)
        };
        let state = (!self.interrupt.is_set()).then(walk)?;
        if self.interrupt.is_set() {
            return None;
        }
        let failure = state.as_ref().err().map(|error| format!("{error:#}"));
        for (column, name) in names.into_iter().enumerate() {
            self.repeats.push(Repeat {
                name: name.into(),
                unit: match name.starts_with("memory/") {
                    true => Quantity::Bytes,
                    false => Quantity::Seconds,
                },
                points: rows.iter().map(|(n, row)| (*n, row[column])).collect(),
                cut_short: failure.clone().or_else(|| largest_n.shortfall()),
            });
        }
        state.ok()
    }

    /// The series, and a notice for each that was cut short or left out.
    pub fn finish(self) -> (Vec<Series>, Vec<String>) {
        let (mut series, mut notices) = (Vec::new(), Vec::new());
        let mut repeats = self.repeats;
        while let Some(name) = repeats.first().map(|measure| measure.name.clone()) {
            let repeats: Vec<_> = repeats
                .extract_if(.., |measure| measure.name == name)
                .collect();
            let reason = repeats
                .iter()
                .find_map(|measure| measure.cut_short.as_ref());
            let combined = combine(&repeats);
            notices.extend(match &combined {
                None => reason.map(|reason| format!("{name} is left out: {reason}")),
                Some(one) => one.cut_short.as_ref().map(|reason| {
                    let largest_n = format_count(one.largest_n());
                    format!("{name} was cut short at {largest_n}: {reason}")
                }),
            });
            series.extend(combined);
        }
        (series, notices)
    }
}

pub fn median(values: &[f64]) -> f64 {
    MedianRange::of(values).map_or(0.0, |spread| spread.median)
}

/// The seconds that `operation` takes, and what it gives.
pub fn timed<T, E>(operation: impl FnOnce() -> Result<T, E>) -> Result<(f64, T), E> {
    let began = Instant::now();
    let made = operation()?;
    Ok((began.elapsed().as_secs_f64(), made))
}

/// The median of the seconds that `count` calls of `once` give.
pub fn median_time(count: u64, once: impl FnMut(u64) -> Result<f64>) -> Result<f64> {
    Ok(median(&(0..count).map(once).collect::<Result<Vec<_>>>()?))
}

/// The series ends where its shortest repeat did. Repeats without a point are left out.
fn combine(repeats: &[Repeat]) -> Option<Series> {
    let repeats = || repeats.iter().filter(|measure| !measure.points.is_empty());
    let shortest = repeats().min_by_key(|measure| measure.points.len())?;
    let steps = shortest.points.len();
    let point = |step: usize| {
        let values: Vec<_> = repeats().map(|measure| measure.points[step].1).collect();
        MedianRange::of(&values).map(|spread| Point {
            n: shortest.points[step].0,
            value: spread.median,
            low: spread.min,
            high: spread.max,
        })
    };
    let points: Vec<_> = (0..steps).filter_map(point).collect();
    let medians = repeats().map(|measure| {
        let values = measure.points[..steps].iter().map(|point| point.1);
        median(&values.collect::<Vec<_>>())
    });
    let medians: Vec<_> = medians.collect();
    let plain: Vec<_> = points.iter().map(|at| (at.n as f64, at.value)).collect();
    let (verdict, growth) = trend::judge(&plain);
    let growths = repeats().map(|measure| {
        let points = measure.points[..steps]
            .iter()
            .map(|&(n, value)| (n as f64, value));
        trend::judge(&points.collect::<Vec<_>>()).1
    });
    Some(Series {
        name: shortest.name.clone(),
        unit: shortest.unit,
        points,
        median: median(&medians),
        repeats: medians,
        growth,
        growths: growths.collect(),
        verdict,
        cut_short: shortest.cut_short.clone(),
    })
}
