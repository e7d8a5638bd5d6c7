//! Where the CPU goes: stacked bars of what each contender spent on a reply.

use super::{cells, titled};
use crate::report::chart::{Axis, Bar, Bars, Chart, Part, Plot, SeriesStyle};
use crate::report::dataset::{Case, Cell, Contender};
use crate::report::metric::Metric;
use crate::report::page::Section;
use crate::report::table::Table;
use crate::results::{Breakdown, TcpState};
use crate::units::Unit;

const EXPLANATION: &str = "Where the CPU goes is shown for the repeat with the median total, so that the parts add up. Of several contenders at several rates, each is shown where its goodput was highest. Network receive is the kernel's work on arriving packets, with whatever TCP sends in answer. It runs outside the server's processes, and is charged to the server.";

struct Row<'a> {
    name: String,
    style: SeriesStyle,
    breakdown: &'a Breakdown,
}

pub fn section(case: &Case) -> Option<Section> {
    let rows: Vec<Row> = shown(case).filter_map(|entry| row(case, entry)).collect();
    let mut charts = vec![(
        "parts",
        stacked(
            case,
            &rows,
            "Where the CPU goes",
            Unit::Seconds,
            |breakdown| {
                let known = breakdown.parts.iter().map(|part| {
                    let how = part.basis.split(':').next()?;
                    Some((format!("{} ({how})", part.name), part.seconds?))
                });
                known.collect()
            },
        ),
    )];
    if rows.iter().any(|row| row.breakdown.by_state.is_some()) {
        let by_state = |title, unit, figure: fn(&(f64, f64)) -> f64| {
            stacked(case, &rows, title, unit, |breakdown| {
                let states = TcpState::NAMES
                    .iter()
                    .zip(breakdown.by_state.iter().flatten());
                states
                    .map(|(name, state)| Some((name.to_string(), figure(state))))
                    .collect()
            })
        };
        let packets = by_state("Received packets by TCP state", Unit::Plain, |state| {
            state.0
        });
        let cpu = by_state("Receive time by TCP state", Unit::Seconds, |state| state.1);
        charts.extend([("packets", packets), ("receive", cpu)]);
    }
    (!rows.is_empty()).then(|| Section {
        heading: match case.name.as_str() {
            "" => "Where the CPU goes".into(),
            name => format!("{name}: where the CPU goes"),
        },
        summary: figures(&rows),
        charts,
        explanation: EXPLANATION,
        details: bases(&rows),
        ..Section::default()
    })
}

fn shown(case: &Case) -> impl Iterator<Item = (&Contender, &Cell)> {
    let goodput = |cell: &Cell| cell.spread(&Metric::GOODPUT).map_or(0.0, |all| all.median);
    cells(case).filter(move |(contender, cell)| {
        let best = contender
            .cells
            .iter()
            .max_by(|a, b| goodput(a).total_cmp(&goodput(b)));
        case.contenders.len() == 1 || best.is_some_and(|best| best.rate == cell.rate)
    })
}

fn row<'a>(case: &Case, (contender, cell): (&Contender, &'a Cell)) -> Option<Row<'a>> {
    let mut repeats: Vec<_> = cell
        .runs
        .iter()
        .filter_map(|run| run.breakdown.as_ref())
        .collect();
    repeats.sort_by(|a, b| a.total_s().total_cmp(&b.total_s()));
    Some(Row {
        name: match case.has_curves() {
            true => format!("{} at {}", contender.name, cell.label),
            false => contender.name.clone(),
        },
        style: contender.style,
        breakdown: repeats.get(repeats.len() / 2)?,
    })
}

/// A part's place in the list chooses its colour, so one that is missing leaves a gap.
fn stacked(
    case: &Case,
    rows: &[Row],
    title: &str,
    unit: Unit,
    parts: impl Fn(&Breakdown) -> Vec<Option<(String, f64)>>,
) -> Chart {
    let bar = |row: &Row| {
        let parts = parts(row.breakdown).into_iter().enumerate();
        let parts = parts.filter_map(|(place, part)| {
            part.map(|(name, value)| Part {
                name,
                style: SeriesStyle(place),
                value,
            })
        });
        let parts: Vec<Part> = parts.collect();
        Bar {
            name: row.name.clone(),
            remark: unit.show(parts.iter().map(|part| part.value).sum()),
            parts,
            spread: None,
        }
    };
    let plot = Plot::Bars(Bars {
        axis: Axis::linear("For each good reply", unit),
        bars: rows.iter().map(bar).collect(),
    });
    titled(case, title, "Shorter is better", plot)
}

fn figures(rows: &[Row]) -> Table {
    let mut counted = Vec::new();
    for (name, _) in rows.iter().flat_map(|row| &row.breakdown.counts) {
        counted.extend((!counted.contains(name)).then_some(*name));
    }
    let parts = rows[0].breakdown.parts.iter().map(|part| part.name);
    let headings = ["For each good reply"]
        .into_iter()
        .chain(parts)
        .chain(counted.clone());
    let mut table = Table::new(&headings.collect::<Vec<_>>(), &[]);
    for Row {
        name,
        style,
        breakdown,
    } in rows
    {
        let show = |unit: Unit, value: Option<f64>| {
            value.map_or("not available".into(), |value| unit.show(value))
        };
        let parts = breakdown
            .parts
            .iter()
            .map(|part| show(Unit::Seconds, part.seconds));
        let counts = counted
            .iter()
            .map(|name| show(Unit::Plain, breakdown.count(name)));
        table.push(
            Some(*style),
            [name.clone()]
                .into_iter()
                .chain(parts)
                .chain(counts)
                .collect(),
        );
    }
    table
}

fn bases(rows: &[Row]) -> Table {
    let mut bases = Vec::new();
    for part in rows.iter().flat_map(|row| &row.breakdown.parts) {
        let cells = vec![part.name.to_owned(), part.basis.to_owned()];
        bases.extend((!bases.contains(&cells)).then_some(cells));
    }
    let mut table = Table::new(&["Part"], &["How it is known"]);
    bases.into_iter().for_each(|cells| table.push(None, cells));
    table
}
