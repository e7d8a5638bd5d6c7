//! A study's cells in the one shape that findings read, for both loads and `micro`'s series.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{CellKey, Figures};
use crate::analysis::summary;
use crate::results::micro::{Quantity, Series};
use crate::results::study::{RateSpec, Run, StudyResult};
use crate::results::{GroupResult, Part, Skip, StepResult};
use crate::stats::MedianRange;

pub struct Sample {
    pub key: CellKey,
    /// Whether some run was limited, as [`Run::is_limited`] has it.
    pub limited: bool,
    /// A series of `micro` against N.
    pub curve: Vec<(f64, MedianRange)>,
    runs: BTreeMap<u32, Repeat>,
}

#[derive(Default)]
struct Repeat {
    fields: Value,
    /// `None` for a series of `micro`, which pairs with any start.
    start: Option<u32>,
    is_limited: bool,
    is_cost_limited: bool,
}

/// In the order of the contenders, and then of the cases and rates.
pub fn samples(record: &StudyResult) -> Vec<Sample> {
    let tables = summary::tables(record);
    let steps = tables.iter().flat_map(|table| &table.steps);
    let mut cells: Vec<_> = steps.flat_map(|step| &step.cells).collect();
    let order = |name: &str| record.contenders.iter().position(|one| one.name == name);
    cells.sort_by_key(|cell| order(&cell.contender.name));
    let loads = cells.into_iter().map(|cell| {
        let first = cell.runs[0];
        Sample {
            key: CellKey::new(&first.case, &first.contender, RateSpec::of(first.rate)),
            limited: cell.is_limited(),
            curve: Vec::new(),
            runs: (cell.runs.iter())
                .map(|run| (run.repeat, Repeat::of(run)))
                .collect(),
        }
    });
    let series = (record.micro.iter()).flat_map(|micro| &micro.result.series);
    loads.chain(series.map(Sample::from)).collect()
}

impl Sample {
    /// The values that may enter a verdict, by repeat, each with the start that measured it.
    pub(super) fn valid(&self, figures: &Figures, name: &str) -> BTreeMap<u32, (f64, Option<u32>)> {
        let counts = |run: &Repeat| {
            !if ["cpu", "memory"].contains(&name) {
                run.is_cost_limited
            } else {
                run.is_limited
            }
        };
        let runs = self.runs.iter().filter(|(_, run)| counts(run));
        runs.filter_map(|(&repeat, run)| {
            Some((repeat, (figures.read(name, &run.fields)?, run.start)))
        })
        .collect()
    }

    /// A figure over all runs, limited or not.
    pub fn spread(&self, figures: &Figures, name: &str) -> Option<MedianRange> {
        let values = (self.runs.values()).filter_map(|run| figures.read(name, &run.fields));
        MedianRange::of(&values.collect::<Vec<_>>())
    }

    pub fn repeats(&self) -> usize {
        self.runs.len()
    }
}

impl Repeat {
    fn of(run: &Run) -> Self {
        Self {
            fields: fields(run),
            start: Some(run.start),
            is_limited: run.is_limited(),
            is_cost_limited: run.is_cost_limited(),
        }
    }
}

/// A run with every optional field set, to check figures' paths against. Arrays and maps have the
/// one key 0.
pub fn example_run() -> Value {
    let mut run = Run::default();
    run.measured.server.samples = Some(Default::default());
    let load = run.measured.load.insert(Default::default());
    load.outcomes.status.insert(0, 0);
    load.pages.started = 1;
    load.shards.push(0);
    load.intervals.rows.push(Default::default());
    load.urls.push(Default::default());
    load.urls[0].outcomes = load.outcomes.clone();
    let steps = vec![StepResult::default()];
    load.groups.push(GroupResult {
        steps,
        ..Default::default()
    });
    load.link = Some(Default::default());
    let recording = load.recording.insert(Default::default());
    recording.skipped = Skip::ALL.map(|reason| (reason, 0)).into();
    let mut example_run = fields(&run);
    example_run["micro"] = json!({ "seconds": 0, "growth": 0 });
    example_run["group"] = json!({ "0": part_fields(&Part::default()) });
    example_run
}

fn fields(run: &Run) -> Value {
    let load = run.measured.load.as_ref();
    // A path has only letters, digits and `_` between its dots.
    let named = |part: Part| {
        (
            part.name.replace(|c: char| !c.is_alphanumeric(), "_"),
            part_fields(&part),
        )
    };
    let parts = load.into_iter().flat_map(Part::all_of).map(named);
    json!({
        "group": Value::Object(parts.collect()),
        "run": {
            "goodput": run.goodput(),
            "errors": load.map(|load| load.error_share()),
            "cpu_s": run.cpu_per_request_s(),
        },
        "load": load,
        "server": run.usage(),
        "counters": run.measured.counters,
    })
}

fn part_fields(part: &Part) -> Value {
    json!({
        "goodput": part.goodput(),
        "errors": part.error_share(),
        "p50": part.latency_s(50.0),
        "p99": part.latency_s(99.0),
        "retries": part.retries as f64 / part.duration_s,
        "completed": part.completed_share(),
        "completions": part.completions.completed as f64 / part.duration_s,
    })
}

impl From<&Series> for Sample {
    fn from(series: &Series) -> Self {
        let runs = series.repeats.iter().zip(0..).map(|(value, repeat)| {
            let growth = series.growths.get(repeat as usize);
            let seconds = (series.unit == Quantity::Seconds).then_some(value);
            (
                repeat,
                Repeat {
                    fields: json!({ "micro": { "seconds": seconds, "growth": growth } }),
                    ..Repeat::default()
                },
            )
        });
        let curve = series.points.iter().map(|point| {
            let (median, min, max) = (point.value, point.low, point.high);
            (point.n as f64, MedianRange { median, min, max })
        });
        Self {
            key: CellKey::of_series(&series.name),
            limited: false,
            curve: curve.collect(),
            runs: runs.collect(),
        }
    }
}
