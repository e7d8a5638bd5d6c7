//! The table of a load's URLs, or of a scenario's groups and steps.

use super::table::Table;
use crate::results::Part;
use crate::units::{Unit, format_count};

/// `corner` heads the column of names. Columns that no part fills are left out.
pub fn table(corner: &str, parts: impl IntoIterator<Item = Part>) -> Table {
    let figures = [
        corner,
        "Requests",
        "Goodput",
        "p50",
        "p99",
        "Errors",
        "Retries",
        "Completed",
        "Total p99",
    ];
    let mut table = Table::new(&figures, &["Failed requests"]);
    for part in parts {
        let latency = |percent| Unit::Seconds.show(part.latency_s(percent).unwrap_or(f64::NAN));
        let failures = part.outcomes.failures();
        let failures = failures.map(|(kind, count)| format!("{kind}: {}", format_count(count)));
        let cells = vec![
            part.name.clone(),
            format_count(part.outcomes.total()),
            Unit::Plain.show(part.goodput()) + "/s",
            latency(50.0),
            latency(99.0),
            Unit::Share.show(part.error_share()),
            match part.retries {
                0 => String::new(),
                retries => format_count(retries),
            },
            match part.completions.started {
                0 => String::new(),
                started => {
                    let share = Unit::Share.show(part.completed_share());
                    format!("{share} of {}", format_count(started))
                }
            },
            (part.completions.latency.percentile(99.0))
                .map_or(String::new(), |time| Unit::Seconds.show(time.as_secs_f64())),
            Vec::from_iter(failures).join(", "),
        ];
        table.push(None, cells);
    }
    table
}
