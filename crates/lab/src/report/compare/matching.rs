//! Finds the figures that two results have in common.

use super::Group;
use super::row::{Obstacle, Row, Sample};
use crate::analysis::curve::{self, Step};
use crate::load::flags::{self, Flag};
use crate::report::dataset::{Case, Cell, Contender, Dataset};
use crate::report::metric::Metric;
use crate::report::section;
use crate::results::{Part, RunResult};
use crate::units::Unit;

/// Two open loops offer the same load if their rates differ by no more than this share.
const SAME_RATE: f64 = 0.005;
/// The same for the connections of two closed loops, whose peak count varies as they reopen.
const SAME_CONNECTIONS: f64 = 0.1;

/// Flags that change the traffic at one rate, and whose difference gets a note.
#[rustfmt::skip]
const LOAD_FLAGS: &[&str] = &[
    "arrivals", "connections", "requests-per-conn", "pipeline", "http2", "method", "workload",
    "scenario", "ramp-to", "spike", "burst", "idle", "slow-readers",
];

/// Matches cases and contenders by name, and says in `notes` what could not be matched.
pub fn groups(a: &Dataset, b: &Dataset, notes: &mut Vec<String>) -> Vec<Group> {
    let mut groups = Vec::new();
    for [a, b] in by_name([&a.cases, &b.cases], |case| &case.name, notes) {
        for [ours, theirs] in by_name([&a.contenders, &b.contenders], |it| &it.name, notes) {
            let heading = match a.name.as_str() {
                "" => String::new(),
                case => format!("{case}: {}", ours.name),
            };
            groups.push(Group {
                heading,
                rows: rows(ours, theirs),
            });
            notes.extend(different_conditions(a, ours, theirs));
        }
    }
    for (side, dataset) in [("A", a), ("B", b)] {
        let warnings = dataset.cases.iter().flat_map(section::warnings);
        let all = dataset.notices.iter().cloned().chain(warnings);
        notes.extend(all.map(|text| format!("in {side}, {text}")));
    }
    groups
}

/// The figures of two contenders that were measured apart.
pub fn rows(a: &Contender, b: &Contender) -> Vec<Row> {
    use Metric as M;
    let row = Row::of_cells;
    if let ([a], [b]) = (&a.cells[..], &b.cells[..]) {
        let metrics = [
            M::GOODPUT,
            M::ERRORS,
            M::MEAN,
            M::P50,
            M::P99,
            M::P999,
            M::CPU,
            M::MEMORY,
        ];
        let mut rows = Vec::from_iter(
            metrics
                .into_iter()
                .filter_map(|it| row(it.name.into(), it, [a, b])),
        );
        rows.extend(part_rows([a, b]));
        for row in rows.iter_mut().filter(|_| !is_same_load(a, b)) {
            row.obstacle = Some(Obstacle::Incomparable("the loads differ".into()));
        }
        return rows;
    }
    let mut rows = Vec::from_iter(peak([a, b]));
    rows.extend(
        [2.0, 4.0]
            .into_iter()
            .filter_map(|times| kept([a, b], times)),
    );
    for ours in &a.cells {
        let Some(theirs) = b.cells.iter().find(|theirs| is_same_load(ours, theirs)) else {
            continue;
        };
        for metric in [M::GOODPUT, M::MEAN, M::P99, M::CPU] {
            rows.extend(row(
                format!("{} at {}", metric.name, ours.label),
                metric,
                [ours, theirs],
            ));
        }
    }
    rows
}

/// The goodput and p99 of each group and step of a scenario.
fn part_rows(cells: [&Cell; 2]) -> Vec<Row> {
    let runs = cells.map(|cell| {
        let loads = cell.loads().filter(|load| !load.groups.is_empty());
        Vec::from_iter(loads.map(|load| (load, Part::all_of(load))))
    });
    type Figure = fn(&Part) -> Option<f64>;
    let figures: [(Metric, Figure); 2] = [
        (Metric::GOODPUT, |part| Some(part.goodput())),
        (Metric::P99, |part| part.latency_s(99.0)),
    ];
    let row = |name: &str, (metric, figure): (Metric, Figure)| {
        let sample = |(load, parts): &(&RunResult, Vec<Part>)| {
            Some(Sample {
                value: figure(parts.iter().find(|part| part.name == name)?)?,
                generator_limited: load.generator_limited(),
            })
        };
        let samples = (runs.each_ref()).map(|runs| runs.iter().filter_map(sample).collect());
        Row::new(format!("{} of {name}", metric.name), metric, samples)
    };
    let parts = runs[0].iter().take(1).flat_map(|(_, parts)| parts);
    parts
        .flat_map(|part| figures.map(|figure| row(&part.name, figure)))
        .flatten()
        .collect()
}

/// Each round of repeats gives one peak. `None` unless both sides have several rates.
pub fn peak(sides: [&Contender; 2]) -> Option<Row> {
    let (name, samples) = ("Peak goodput".into(), sides.map(peaks));
    let metric = Metric {
        key: "peak",
        ..Metric::GOODPUT
    };
    let mut row = Row::new(name, metric, samples)?;
    row.obstacle = unsaturated(sides).or(row.obstacle);
    let [a, b] = sides.map(|side| side.rated().map(|(rate, _)| rate));
    if !a.eq(b) {
        row.understated_by = sides.map(|side| gap_above_peak(&side.curve()));
    }
    Some(row)
}

/// Each round's goodput at `times` the peak, as a share of that round's peak.
fn kept(sides: [&Contender; 2], times: f64) -> Option<Row> {
    let shares = |side: &Contender| {
        let rate = curve::measured_at(&side.curve(), times)?.offered;
        let (_, cell) = side.rated().find(|(offered, _)| *offered == rate)?;
        let shares = cell.runs.iter().zip(peaks(side)).map(|(run, peak)| Sample {
            value: run.goodput / peak.value.max(f64::MIN_POSITIVE),
            generator_limited: peak.generator_limited || run.generator_limited(&Metric::GOODPUT),
        });
        Some(shares.collect())
    };
    let metric = Metric {
        key: "kept",
        unit: Unit::Share,
        ..Metric::GOODPUT
    };
    let samples = [shares(sides[0])?, shares(sides[1])?];
    let mut row = Row::new(format!("Kept at {times}x"), metric, samples)?;
    // A peak that is too low makes the share too high.
    row.understated_by = peak(sides)?.understated_by;
    row.understated_by.reverse();
    Some(row)
}

/// The highest goodput in each round that has all the rates.
fn peaks(side: &Contender) -> Vec<Sample> {
    let rounds = side.rated().map(|(_, cell)| cell.runs.len()).min();
    let rounds = rounds.filter(|_| side.rated().count() > 1).unwrap_or(0);
    let best = |round: usize| {
        let runs = side.rated().map(|(_, cell)| &cell.runs[round]);
        Sample::of(
            runs.max_by(|a, b| a.goodput.total_cmp(&b.goodput))?,
            &Metric::GOODPUT,
        )
    };
    (0..rounds).filter_map(best).collect()
}

/// If the server answered all of its peak step, its capacity lies anywhere up to the next rate.
/// Repeats do not show that uncertainty, since they offer the same rates again.
fn gap_above_peak(steps: &[Step]) -> f64 {
    let peak = curve::peak(steps);
    let is_peak = |pair: &&[Step]| pair[0].goodput == peak && pair[0].kept_up();
    let pair = steps.windows(2).find(is_peak);
    pair.map_or(1.0, |pair| pair[1].offered / pair[0].offered)
}

fn unsaturated(sides: [&Contender; 2]) -> Option<Obstacle> {
    let why = |(label, side): (&str, &Contender)| {
        Some(format!(
            "in {label}, {}",
            curve::peak_caveat(&side.curve())?
        ))
    };
    let reasons = Vec::from_iter(["A", "B"].into_iter().zip(sides).filter_map(why));
    (!reasons.is_empty()).then(|| Obstacle::Incomparable(reasons.join("; ")))
}

/// By requests a second, and not by label: `2x` of two measured capacities are two loads.
pub fn is_same_load(a: &Cell, b: &Cell) -> bool {
    let near = |a: f64, b: f64, share: f64| (a - b).abs() <= share * a.max(b);
    let [ours, theirs] = [a, b].map(|cell| cell.loads().next()?.scenario_digest.as_ref());
    match (a.rate, b.rate) {
        _ if ours != theirs => false,
        (None, None) if ours.is_some() => true,
        (Some(a), Some(b)) => near(a, b, SAME_RATE),
        (None, None) => near(connections(a), connections(b), SAME_CONNECTIONS),
        _ => false,
    }
}

fn connections(cell: &Cell) -> f64 {
    (cell.loads().next()).map_or(0.0, |load| load.connections.peak_open as f64)
}

fn load_text(cell: &Cell) -> String {
    match cell.rate {
        Some(rate) => Unit::Plain.show(rate) + "/s",
        None => format!("a closed loop of {} connections", connections(cell)),
    }
}

/// The flags of a run's command that shape its load, with their defaults.
fn load_flags(load: &RunResult) -> Vec<String> {
    let flags = flags::of(load.command.get(1..).unwrap_or_default());
    let shaping = flags.iter().filter(|flag| flag.is_any(LOAD_FLAGS));
    shaping.flat_map(Flag::words).collect()
}

/// Where each side has only one item, names do not matter.
fn by_name<'a, T>(
    sides: [&'a [T]; 2],
    name: fn(&T) -> &str,
    notes: &mut Vec<String>,
) -> Vec<[&'a T; 2]> {
    if let [[a], [b]] = sides {
        return vec![[a, b]];
    }
    let find = |side: &'a [T], item: &T| side.iter().find(|other| name(other) == name(item));
    for (label, own, other) in [("A", sides[0], sides[1]), ("B", sides[1], sides[0])] {
        let alone = own.iter().filter(|item| find(other, item).is_none());
        notes.extend(alone.map(|item| format!("only {label} has {}", name(item))));
    }
    let pair = |a| Some([a, find(sides[1], a)?]);
    sides[0].iter().filter_map(pair).collect()
}

/// What other than the server may explain a difference.
fn different_conditions(case: &Case, a: &Contender, b: &Contender) -> Vec<String> {
    let mut pairs = Vec::new();
    for (ours, theirs) in a
        .cells
        .iter()
        .flat_map(|ours| b.cells.iter().map(move |it| (ours, it)))
    {
        let is_only_pair = a.cells.len() + b.cells.len() == 2;
        if (is_only_pair || ours.label == theirs.label) && !is_same_load(ours, theirs) {
            let what = match case.name.as_str() {
                "" => "loads".into(),
                name => format!("loads of {name} at {}", ours.label),
            };
            pairs.push((what, load_text(ours), load_text(theirs)));
        }
    }
    type Condition = fn(&RunResult) -> String;
    let conditions: [(&str, Condition); 4] = [
        ("scenarios", |load| {
            load.scenario_digest.clone().unwrap_or("none".into())
        }),
        ("timeouts", |load| format!("{} s", load.timeout_s)),
        ("machines", |load| load.machine.to_string()),
        ("links", |load| {
            (load.link.as_ref()).map_or("none".into(), |link| link.spec.clone())
        }),
    ];
    if let [Some(a), Some(b)] = [a, b].map(|side| side.cells.iter().flat_map(Cell::loads).next()) {
        let (ours, theirs) = (load_flags(a), load_flags(b));
        let only = |own: &[String], other: &[String]| {
            let words = own.iter().filter(|word| !other.contains(word));
            Vec::from_iter(words.cloned()).join(" ")
        };
        let [ours, theirs] = [only(&ours, &theirs), only(&theirs, &ours)].map(|words| {
            if words.is_empty() {
                "none".into()
            } else {
                words
            }
        });
        pairs.push(("flags".into(), ours, theirs));
        pairs.extend(conditions.map(|(what, of)| (what.into(), of(a), of(b))));
    }
    let differing = pairs.into_iter().filter(|(_, a, b)| a != b);
    (differing.map(|(what, a, b)| format!("the {what} differ: {a} in A, {b} in B"))).collect()
}
