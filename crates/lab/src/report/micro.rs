//! The results of `micro`, as tables and as a chart for each group of series.

use super::chart::{Axis, Chart, Line, Lines, Plot, Point, SeriesStyle};
use super::page::{Page, Section};
use super::table::Table;
use crate::results::micro::{MicroResult, Series, Trend};
use crate::units::Unit;
use crate::units::format_count;

const EXPLANATION: &str = "A point is the median of its repeats, and a bar spans them. Growth is \
    the factor by which a least-squares line rises from the first N to the last. Flat: that line \
    stays within a factor of 1.5, even with twice its standard error. Linear: it at least doubles, \
    and explains 85% of the variance. Anything else is unclear.";

/// A group's name, its section, its chart's title, and what N counts.
#[rustfmt::skip]
const GROUPS: [[&str; 4]; 16] = [
    ["fork", "Processes and threads", "fork, until the child runs", "Processes"],
    ["exec", "Processes and threads", "Starting a program, until it runs", "Processes"],
    ["thread", "Processes and threads", "pthread_create, until the thread runs", "Threads"],
    ["memory", "Processes and threads", "Private memory and page tables of each", "Processes or threads"],
    ["end", "Processes and threads", "Ending them all", "Processes or threads"],
    ["socket", "Sockets", "socket", "Sockets"],
    ["bind", "Sockets", "bind to any port", "Bound sockets"],
    ["connect", "Sockets", "connect, over loopback", "Connections"],
    ["event", "Events", "One event among idle descriptors", "Idle descriptors"],
    ["http", "HTTP", "A request on a new connection", "Open connections"],
    ["mmap", "Mappings", "mmap of one more page", "Mapped pages"],
    ["touch", "Mappings", "The first touch of a page", "Mapped pages"],
    ["create", "Files", "Creating a file", "Files in the directory"],
    ["open", "Files", "Opening a file", "Files in the directory"],
    ["list", "Files", "Listing the directory", "Files in the directory"],
    ["read", "Files", "Reading one MiB of a cold file", "MiB read"],
];

/// For the terminal.
pub fn summary(record: &MicroResult) -> String {
    let rows = GROUPS
        .iter()
        .flat_map(|[group, ..]| in_group(record, group));
    let table = table(rows.map(|series| (series.name.clone(), series)));
    let notices = record.notices.iter().map(|text| format!("Note: {text}\n"));
    format!("{}\n\n{table}", record.machine) + &notices.collect::<String>()
}

/// Several results share their charts, each under its label.
pub fn page(records: &[(String, MicroResult)]) -> Page {
    let labelled = |text: &str, label: &str| match records.len() {
        1 => text.to_owned(),
        _ => format!("{text} ({label})"),
    };
    let members = |group: &'static str| -> Vec<_> {
        let each = records.iter().flat_map(|(label, record)| {
            in_group(record, group).map(move |series| (labelled(&series.name, label), series))
        });
        each.collect()
    };
    let sections = GROUPS.chunk_by(|a, b| a[1] == b[1]).map(|groups| {
        let names = groups.iter().map(|group| group[0]);
        let drawn = groups.iter().filter(|group| !members(group[0]).is_empty());
        Section {
            heading: groups[0][1].into(),
            summary: table(names.flat_map(members)),
            charts: drawn
                .map(|&group| (group[0], chart(group, &members(group[0]))))
                .collect(),
            explanation: EXPLANATION,
            ..Section::default()
        }
    });
    let notices = records.iter().flat_map(|(label, record)| {
        let notices = record.notices.iter();
        notices.map(move |notice| labelled(notice, label))
    });
    let origins = records.iter().map(|(label, record)| {
        let words = record.command.iter().map(String::as_str);
        vec![
            ("Machine", labelled(&record.machine.to_string(), label)),
            ("Command", shlex::try_join(words).unwrap_or_default()),
            ("Version", format!("highwater-lab {}", record.lab_version)),
        ]
    });
    Page {
        title: "Kernel scalability".into(),
        conclusion: Vec::from_iter(
            records
                .iter()
                .map(|(label, record)| labelled(&conclusion(record), label) + "."),
        )
        .join(" "),
        description: "What the Nth operation costs, against N.".into(),
        notices: notices.collect(),
        sections: sections.filter(|one| !one.charts.is_empty()).collect(),
        origins: origins.collect(),
    }
}

fn conclusion(record: &MicroResult) -> String {
    let with = |trend| record.series.iter().filter(move |it| it.verdict == trend);
    let linear = Vec::from_iter(with(Trend::Linear).map(|it| it.name.as_str()));
    let names = (!linear.is_empty()).then(|| format!(" ({})", linear.join(", ")));
    format!(
        "As N rises, costs are flat in {} series, linear in {}{}, and unclear in {}",
        with(Trend::Flat).count(),
        linear.len(),
        names.unwrap_or_default(),
        with(Trend::Unclear).count()
    )
}

fn in_group<'a>(record: &'a MicroResult, group: &'a str) -> impl Iterator<Item = &'a Series> {
    (record.series.iter()).filter(move |series| series.group() == group)
}

fn table<'a>(rows: impl Iterator<Item = (String, &'a Series)>) -> Table {
    let figures = ["", "Up to N", "First", "Median", "Last", "Growth"];
    let mut table = Table::new(&figures, &["Verdict"]);
    for (name, series) in rows {
        let [first, last] = [series.points.first(), series.points.last()]
            .map(|point| point.map_or(String::new(), |point| series.show(point.value)));
        let cut = series.cut_short.as_ref().map_or("", |_| " (cut short)");
        let (reach, median) = (format_count(series.largest_n()), series.show(series.median));
        let growth = Unit::Plain.show(series.growth) + "×";
        let verdict = format!("{}{cut}", series.verdict);
        table.push(
            None,
            vec![name, reach, first, median, last, growth, verdict],
        );
    }
    table
}

fn chart([group, _, title, counted]: [&str; 4], members: &[(String, &Series)]) -> Chart {
    let lines = members.iter().enumerate().map(|(index, (name, series))| {
        let points = series.points.iter().map(|point| Point {
            spread: Some((point.low, point.high)),
            ..Point::at(point.n as f64, point.value)
        });
        Line {
            name: format!("{name}: {}", series.verdict),
            style: SeriesStyle(index),
            points: points.collect(),
        }
    });
    let unit = members
        .first()
        .map_or(Unit::Seconds, |one| one.1.unit.into());
    let label = if unit == Unit::Bytes { "Size" } else { "Time" };
    // Beside `poll`, a linear axis would press the other drivers into one line.
    let y = match group {
        "event" => Axis::logarithmic(label, unit),
        _ => Axis::linear(label, unit),
    };
    Chart {
        title: title.into(),
        subtitle: "median and range of the repeats".into(),
        plot: Plot::Lines(Lines {
            x: Axis::linear(counted, Unit::Plain),
            y,
            lines: lines.collect(),
            guides: Vec::new(),
        }),
    }
}
