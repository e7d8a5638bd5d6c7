//! A study's result as tables of text.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::analysis::summary::{self, Cell, Step, Table};
use crate::report::table::Table as Grid;
use crate::report::{paired, parts};
use crate::results::study::{Run, StudyResult};
use crate::results::{Breakdown, Histogram, Part, RunResult};
use crate::stats::MedianRange;
use crate::units::{format_count, format_duration, format_percent, format_rate, format_size};

/// A run's goodput leaves out replies that came after the measured window, and a group's does not.
/// The table of groups says so when the groups add up to more than this many times the run.
const MAX_GROUPS_OVER_RUN: f64 = 1.02;

/// A heading, and a cell's text under it. A column that no cell fills is left out.
type Column = (&'static str, fn(&Table, &Cell) -> Option<String>);

const GOODPUT: Column = ("good/s", |_, cell| {
    Some(ranged(cell.goodput()?, format_rate))
});
const ERRORS: Column = ("errors", |_, cell| {
    of_loads(cell, |load| Some(load.error_share())).map(format_percent)
});
const CPU: Column = ("CPU us/reply", |_, cell| {
    let cpu_s = cell.spread(Run::cpu_per_request_s)?;
    Some(ranged(cpu_s, |cpu_s| format_rate(cpu_s * 1e6)))
});
const BUSY: Column = ("busy", |_, cell| {
    let busy = cell.spread(|run| Some(run.usage().cpu_s / run.usage().window_s))?;
    Some(format_percent(busy.median))
});
const SHARE: Column = ("share", |_, cell| {
    Some(format_percent(
        cell.spread(|run| run.measured.cpu_share)?.median,
    ))
});
const MEMORY: Column = ("memory", |_, cell| {
    let bytes = cell.spread(|run| Some(run.usage().peak_memory_bytes as f64))?;
    Some(format_size(bytes.median as u64))
});
const P99: Column = ("p99", |_, cell| p99(cell, |load| &load.latency.whole));

const ALONGSIDE: Column = ("alongside: p99, errors", |_, cell| {
    let of = |figure: fn(&RunResult) -> Option<f64>| {
        cell.spread(|run| figure(run.measured.alongside.as_ref()?))
    };
    let errors = format_percent(of(|load| Some(load.error_share()))?.median);
    let p99 = of(|load| Some(load.latency.whole.percentile(99.0)?.as_secs_f64()));
    let p99 = p99.map(|p99| format_duration(Duration::from_secs_f64(p99.median)));
    Some(format!("{}, {errors}", p99.unwrap_or("-".into())))
});

const COST_COLUMNS: &[Column] = &[CPU, GOODPUT, ERRORS, P99, ALONGSIDE, BUSY, SHARE, MEMORY];

const OVERLOAD_COLUMNS: &[Column] = &[
    GOODPUT,
    ("of peak", |table, cell| {
        Some(format_percent(table.kept(cell)?.median))
    }),
    ERRORS,
    P99,
    ("p50 added", |table, cell| {
        added(cell, table.unloaded, |load| &load.latency.whole, 50.0)
    }),
    ("p99 added", |table, cell| {
        added(cell, table.unloaded, |load| &load.latency.whole, 99.0)
    }),
    ("p99 served", |_, cell| {
        p99(cell, |load| &load.latency.after_connect)
    }),
    ALONGSIDE,
    ("served added", |table, cell| {
        added(
            cell,
            table.unloaded_served,
            |load| &load.latency.after_connect,
            99.0,
        )
    }),
    ("first SYN", |_, cell| {
        let share =
            |load: &RunResult| (load.connections.served > 0).then(|| load.first_syn_share());
        of_loads(cell, share).map(format_percent)
    }),
    ("sessions/s", |_, cell| {
        Some(format_rate(cell.spread(Run::session_rate)?.median))
    }),
    ("drops/s", |_, cell| {
        let rate = |run: &Run| Some(run.usage().listen_drops as f64 / run.usage().window_s);
        Some(format!("{:.0}", cell.spread(rate)?.median))
    }),
    BUSY,
    SHARE,
    MEMORY,
];

/// Each for one good reply.
const LINK_COLUMNS: &[Column] = &[
    CPU,
    ("user", |_, cell| {
        of_parts(cell, |parts| Some(parts.part("user")? * 1e6))
    }),
    ("kernel", |_, cell| {
        of_parts(cell, |parts| Some(parts.part("kernel")? * 1e6))
    }),
    ("writes", |_, cell| {
        of_parts(cell, |parts| Some(parts.part("socket writes")? * 1e6))
    }),
    ("receive", |_, cell| {
        of_parts(cell, |parts| Some(parts.part("network receive")? * 1e6))
    }),
    ("packets in", |_, cell| {
        of_parts(cell, |parts| parts.count("packets in"))
    }),
    ("packets out", |_, cell| {
        of_parts(cell, |parts| parts.count("packets out"))
    }),
    ("resent", |_, cell| {
        of_parts(cell, |parts| parts.count("retransmissions"))
    }),
    ("switches", |_, cell| {
        of_parts(cell, |parts| parts.count("context switches"))
    }),
];

pub struct Text<'a>(pub &'a StudyResult);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self(record) = self;
        writeln!(f, "{} on {}", record.name, record.machine)?;
        writeln!(
            f,
            "A figure in a table is a median with its range. A ratio has its 95% interval."
        )?;
        let tables = summary::tables(record);
        for table in &tables {
            for step in &table.steps {
                write_step(f, table, step)?;
            }
        }
        (record.runs.iter()).try_for_each(|run| write_soak(f, run))?;
        let limited = record.runs.iter().filter(|run| run.is_limited()).count();
        if limited > 0 {
            writeln!(
                f,
                "\n* The generator or the machine limited {limited} of {} runs. They enter no \
                 verdict, but for CPU per reply in a closed loop.",
                record.runs.len()
            )?;
        }
        record
            .notices
            .iter()
            .try_for_each(|notice| writeln!(f, "\n{notice}"))
    }
}

fn write_step(f: &mut Formatter, table: &Table, step: &Step) -> fmt::Result {
    write!(f, "\n{}", table.case)?;
    if let Some(rate) = step.rate {
        write!(f, " at {rate}")?;
        if let Some(capacity) = table.capacity.filter(|_| rate.multiple.is_some()) {
            write!(f, " the capacity of {}/s", format_rate(capacity))?;
        }
    }
    let mut runs = step.cells.iter().flat_map(|cell| &cell.runs);
    let link = runs
        .clone()
        .find_map(|run| run.measured.load.as_ref()?.link.as_ref());
    match link {
        Some(link) => writeln!(f, ", behind {}", link.spec)?,
        None => writeln!(f)?,
    }
    let at_a_rate = step.rate.is_some() && runs.all(|run| run.measured.load.is_some());
    write_grid(
        f,
        table,
        step,
        if at_a_rate {
            OVERLOAD_COLUMNS
        } else {
            COST_COLUMNS
        },
    )?;
    if link.is_some() && table.capacity.is_none() {
        writeln!(f)?;
        write_grid(f, table, step, LINK_COLUMNS)?;
    }
    write_groups(f, step)?;
    write_comparisons(f, table, step)
}

/// Each group and step of a scenario, with a row for each contender. Repeats are added up.
fn write_groups(f: &mut Formatter, step: &Step) -> fmt::Result {
    let mut rows = Vec::new();
    for cell in &step.cells {
        let loads = (cell.runs.iter()).filter_map(|run| run.measured.load.as_ref());
        let sums = Part::sums_of(loads.filter(|load| !load.groups.is_empty()));
        rows.extend(sums.into_iter().enumerate().map(|(index, part)| {
            let name = format!("  {}: {}", part.name, cell.contender.name);
            (index, Part { name, ..part })
        }));
    }
    rows.sort_by_key(|(index, _)| *index);
    if rows.is_empty() {
        return Ok(());
    }
    let table = parts::table("", rows.into_iter().map(|row| row.1));
    write!(f, "\n{table}")?;
    let mut runs = step.cells.iter().flat_map(|cell| &cell.runs);
    let has_late_replies = |run: &Run| {
        (run.measured.load.iter()).any(|load| load.goodput() > MAX_GROUPS_OVER_RUN * run.goodput())
    };
    if runs.any(|run| has_late_replies(run)) {
        writeln!(
            f,
            "  These rows also count replies that came after the measured window."
        )?;
    }
    Ok(())
}

fn write_grid(f: &mut Formatter, table: &Table, step: &Step, columns: &[Column]) -> fmt::Result {
    let headings = columns.iter().map(|column| column.0);
    let mut grid = Grid::new(
        &Vec::from_iter(["", "runs"].into_iter().chain(headings)),
        &[],
    );
    for cell in &step.cells {
        let mark = if cell.is_limited() { " *" } else { "" };
        let first = [
            format!("  {}{mark}", cell.contender.name),
            cell.runs.len().to_string(),
        ];
        let figures = (columns.iter()).map(|column| column.1(table, cell).unwrap_or_default());
        grid.push(None, first.into_iter().chain(figures).collect());
    }
    write!(f, "{grid}")
}

fn write_soak(f: &mut Formatter, run: &Run) -> fmt::Result {
    let (Some(result), Some(load)) = (&run.measured.soak, &run.measured.load) else {
        return Ok(());
    };
    let (name, case, repeat) = (&run.contender, &run.case, run.repeat + 1);
    writeln!(f, "\n{case}, {name}, repeat {repeat}")?;
    for row in &load.urls {
        let outcomes = row.outcomes.iter();
        let outcomes = outcomes.map(|(outcome, n)| format!("{} {outcome}", format_count(n)));
        writeln!(
            f,
            "  {:16} {}",
            row.url,
            Vec::from_iter(outcomes).join(", ")
        )?;
    }
    if let Some(link) = &load.link {
        writeln!(
            f,
            "  {:16} {} packets",
            "lost",
            format_count(link.counters.lost)
        )?;
    }
    write!(f, "{result}")
}

/// A line for each contender that the subject is compared with.
fn write_comparisons(f: &mut Formatter, table: &Table, step: &Step) -> fmt::Result {
    let comparisons = table.comparisons(step);
    comparisons.iter().try_for_each(|comparison| {
        let best = paired::best(&comparisons, comparison.other.role);
        let is_best = best.is_some_and(|best| std::ptr::eq(best, comparison));
        writeln!(f, "  {}", paired::sentence(comparison, is_best))
    })
}

fn of_loads(cell: &Cell, figure: impl Fn(&RunResult) -> Option<f64>) -> Option<f64> {
    Some(
        cell.spread(|run| figure(run.measured.load.as_ref()?))?
            .median,
    )
}

fn p99(cell: &Cell, histogram: fn(&RunResult) -> &Histogram) -> Option<String> {
    let seconds = of_loads(cell, |load| {
        Some(histogram(load).percentile(99.0)?.as_secs_f64())
    })?;
    Some(format_duration(Duration::from_secs_f64(seconds)))
}

/// A percentile of latency, less that of the unloaded link.
fn added(
    cell: &Cell,
    unloaded: Option<&Histogram>,
    latency: fn(&RunResult) -> &Histogram,
    percent: f64,
) -> Option<String> {
    let unloaded = unloaded?.percentile(percent)?;
    let seconds = of_loads(cell, |load| {
        let added = latency(load).percentile(percent)?.saturating_sub(unloaded);
        Some(added.as_secs_f64())
    })?;
    Some(format_duration(Duration::from_secs_f64(seconds)))
}

fn of_parts(cell: &Cell, figure: fn(&Breakdown) -> Option<f64>) -> Option<String> {
    let spread = cell.spread(|run| figure(&run.breakdown()?))?;
    Some(format!("{:.2}", spread.median))
}

fn ranged(spread: MedianRange, format: impl Fn(f64) -> String) -> String {
    let [median, min, max] = [spread.median, spread.min, spread.max].map(format);
    if min == max {
        median
    } else {
        format!("{median} ({min}-{max})")
    }
}
