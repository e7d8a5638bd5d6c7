//! What became of the requests: errors by kind, and the figures of each URL, group and step.

use super::Entry;
use crate::report::parts;
use crate::report::table::Table;
use crate::results::{Outcome, Outcomes, Part};
use crate::units::{format_count, format_percent};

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

/// A table for each entry whose load had a scenario or several URLs. Its repeats are added up.
pub fn parts(entries: &[Entry]) -> Vec<(String, Table)> {
    let table = |entry @ (contender, cell): &Entry| {
        let table = parts::table("", Part::sums_of(cell.loads()));
        let what = match cell.loads().any(|load| !load.groups.is_empty()) {
            true => "Groups and steps",
            false => "URLs",
        };
        match entries.len() == 1 && contender.cells.len() == 1 {
            true => (what.into(), table),
            false => (format!("{what}: {}", label(entry, entries)), table),
        }
    };
    entries.iter().map(table).collect()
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
