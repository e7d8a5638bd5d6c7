//! What became of the requests: errors by kind, and the figures of each URL, group and step.

use super::Entry;
use crate::report::table::Table;
use crate::results::{Histogram, Outcome, Outcomes, RunResult};
use crate::units::{Unit, format_count, format_percent};

/// One URL, group or step, over all the runs of a cell.
#[derive(Default)]
struct Part {
    name: String,
    outcomes: Outcomes,
    latency: Histogram,
}

/// A row for each entry that had failures, and a column for each kind.
pub fn errors(entries: &[Entry]) -> (String, Table) {
    let mut all = Outcomes::default();
    entries
        .iter()
        .for_each(|(_, cell)| all.merge(&cell.outcomes()));
    let kinds: Vec<Outcome> = all.failures().map(|(kind, _)| kind).collect();
    let names = Vec::from_iter(kinds.iter().map(Outcome::to_string));
    let headings = ["", "Requests"]
        .into_iter()
        .chain(names.iter().map(String::as_str));
    let mut table = Table::new(&Vec::from_iter(headings), &["First reason seen"]);
    for entry @ (contender, cell) in entries {
        let outcomes = cell.outcomes();
        let count = |kind: &Outcome| {
            let (_, count) = outcomes.iter().find(|(other, _)| other == kind)?;
            let share = format_percent(count as f64 / outcomes.total() as f64);
            Some(format!("{} ({share})", format_count(count)))
        };
        if outcomes.failed() > 0 {
            let mut cells = vec![label(entry, entries), format_count(outcomes.total())];
            cells.extend(kinds.iter().map(|kind| count(kind).unwrap_or_default()));
            let reason = cell.loads().find_map(|load| load.failure_samples.first());
            cells.push(reason.cloned().unwrap_or_default());
            table.push(Some(contender.style), cells);
        }
    }
    ("Errors by kind".into(), table)
}

/// A table for each entry whose load had several URLs, or a scenario.
pub fn parts(entries: &[Entry]) -> Vec<(String, Table)> {
    let table = |entry @ (_, cell): &Entry| {
        let mut sums: Vec<Part> = Vec::new();
        for part in cell.loads().flat_map(parts_of) {
            match sums.iter_mut().find(|sum| sum.name == part.name) {
                Some(sum) => sum.merge(&part),
                None => sums.push(part),
            }
        }
        let seconds: f64 = cell.loads().map(|load| load.duration_s).sum();
        let mut table = Table::new(
            &["", "Requests", "Good a second", "p50", "p99", "Errors"],
            &["Failed requests"],
        );
        for sum in &sums {
            table.push(None, sum.cells(seconds));
        }
        let heading = match entries.len() + entry.0.cells.len() {
            2 => "Each URL".into(),
            _ => format!("Each URL: {}", label(entry, entries)),
        };
        (heading, table)
    };
    entries.iter().map(table).collect()
}

fn parts_of(load: &RunResult) -> Vec<Part> {
    let urls = load.urls.iter().filter(|_| load.urls.len() > 1);
    let parts = urls.map(|url| Part {
        name: url.url.clone(),
        outcomes: url.outcomes.clone(),
        latency: url.latency.clone(),
    });
    parts.collect()
}

impl Part {
    fn merge(&mut self, other: &Self) {
        self.outcomes.merge(&other.outcomes);
        self.latency.merge(&other.latency);
    }

    fn cells(&self, seconds: f64) -> Vec<String> {
        let Self { outcomes, .. } = self;
        let [p50, p99] = [50.0, 99.0].map(|percentile| {
            let latency = self.latency.percentile(percentile);
            Unit::Seconds.show(latency.map_or(f64::NAN, |it| it.as_secs_f64()))
        });
        let failures = outcomes
            .failures()
            .map(|(kind, count)| format!("{kind}: {}", format_count(count)));
        vec![
            self.name.clone(),
            format_count(outcomes.total()),
            Unit::Plain.show(outcomes.good as f64 / seconds),
            p50,
            p99,
            Unit::Share.show(outcomes.failed() as f64 / outcomes.total() as f64),
            Vec::from_iter(failures).join(", "),
        ]
    }
}

/// The contender's name and the rate, without the name if the entries are one contender's curve.
fn label((contender, cell): &Entry, entries: &[Entry]) -> String {
    let is_one_curve = entries.len() > 1 && entries.iter().all(|(it, _)| it.name == contender.name);
    match (is_one_curve, contender.cells.len()) {
        (true, _) => format!("at {}", cell.label),
        (false, 1) => contender.name.clone(),
        (false, _) => format!("{} at {}", contender.name, cell.label),
    }
}
