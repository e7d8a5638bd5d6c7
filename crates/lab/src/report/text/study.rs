//! A study's result as tables of text.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::analysis::summary::{self, Cell, Step, Table};
use crate::results::study::{Role, Run, StudyResult};
use crate::results::{Breakdown, Histogram, RunResult};
use crate::stats::MedianRange;
use crate::units::{format_count, format_duration, format_percent, format_rate, format_size};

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
            "Each figure is a median, with the range of the repeats in brackets."
        )?;
        let tables = summary::tables(record);
        for table in &tables {
            for step in &table.steps {
                write_step(f, table, step)?;
            }
        }
        (record.runs.iter()).try_for_each(|run| write_soak(f, run))?;
        let steps = tables.iter().flat_map(|table| &table.steps);
        if steps
            .flat_map(|step| &step.cells)
            .any(Cell::generator_limited)
        {
            writeln!(
                f,
                "\n* The generator or its link was at its limit, so good/s may not be the server's."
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
    } else if at_a_rate {
        return Ok(());
    }
    write_standings(f, step)
}

fn write_grid(f: &mut Formatter, table: &Table, step: &Step, columns: &[Column]) -> fmt::Result {
    let column = |heading: &str, text: &dyn Fn(&Cell) -> Option<String>| {
        let texts: Vec<Option<String>> = step.cells.iter().map(text).collect();
        texts.iter().flatten().next()?;
        let texts = texts.into_iter().map(|text| text.unwrap_or("-".into()));
        Some([heading.to_owned()].into_iter().chain(texts).collect())
    };
    let name = |cell: &Cell| {
        let mark = if cell.generator_limited() { " *" } else { "" };
        Some(format!("{}{mark}", cell.contender.name))
    };
    let runs = |cell: &Cell| Some(cell.runs.len().to_string());
    let figures = columns
        .iter()
        .map(|(heading, text)| column(heading, &|cell| text(table, cell)));
    let grid = [column("", &name), column("runs", &runs)]
        .into_iter()
        .chain(figures);
    let grid: Vec<Vec<String>> = grid.flatten().collect();
    for row in 0..=step.cells.len() {
        for (index, column) in grid.iter().enumerate() {
            let width = column.iter().map(|text| text.chars().count()).max();
            let (text, width) = (&column[row], width.unwrap_or(0));
            match index {
                0 => write!(f, "  {text:<width$}")?,
                _ => write!(f, "  {text:>width$}")?,
            }
        }
        writeln!(f)?;
    }
    Ok(())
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

fn write_standings(f: &mut Formatter, step: &Step) -> fmt::Result {
    let Some(subject) = step.best(Role::Subject) else {
        return Ok(());
    };
    for (role, title) in [(Role::Peer, "best peer"), (Role::Floor, "better floor")] {
        if let Some(standing) = step.standing(role) {
            writeln!(
                f,
                "  {} does {} times the replies per CPU-second of the {title}, {}{}",
                subject.contender.name,
                ranged(standing.ratio, |ratio| format!("{ratio:.2}")),
                standing.other.name,
                if standing.tie == Some(true) {
                    ": a tie"
                } else {
                    ""
                },
            )?;
        }
    }
    if let Some(noise) = step.noise() {
        writeln!(
            f,
            "  two copies of it differ by {:.1}%",
            (noise - 1.0) * 100.0
        )?;
    }
    Ok(())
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
