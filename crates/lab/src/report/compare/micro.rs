//! Two results of `micro` side by side.

use super::noise::{self, Verdict};
use crate::report::table::Table;
use crate::results::micro::{MicroResult, Series};
use crate::terminal::printable;
use crate::units::format_count;

/// `None` if they have no series in common.
pub fn text(a: &MicroResult, b: &MicroResult) -> Option<String> {
    let words = ["B/A (likely range)", "B is", "A scales", "B scales"];
    let mut table = Table::new(&["Median", "A", "B"], &words);
    for ours in &a.series {
        if let Some(theirs) = b.get(&ours.name) {
            table.push(None, row(ours, theirs));
        }
    }
    let mut text = format!("\n{table}\n");
    for (side, record, other) in [("A", a, b), ("B", b, a)] {
        let mut notes = vec![format!("{side} ran on {}", record.machine)];
        let names = record.series.iter().map(|series| series.name.as_str());
        let only: Vec<_> = names.filter(|name| other.get(name).is_none()).collect();
        if !only.is_empty() {
            notes.push(format!("Note: only {side} has {}", only.join(", ")));
        }
        let notices = record.notices.iter();
        notes.extend(notices.map(|notice| format!("Note: in {side}, {notice}")));
        text.extend(notes.iter().map(|note| printable(note) + "\n"));
    }
    (!table.is_empty()).then_some(text)
}

fn row(a: &Series, b: &Series) -> Vec<String> {
    // Over different N, two medians mean the same only where N makes no difference.
    let flat = |series: &Series| series.verdict == crate::results::micro::Trend::Flat;
    let comparable = a.largest_n() == b.largest_n() || (flat(a) && flat(b));
    let (ratio, verdict) = match noise::judge_apart(&b.repeats, &a.repeats) {
        Some(difference) if comparable => {
            let difference = difference.centred_on(noise::ratio(b.median, a.median));
            let verdict = match difference.verdict {
                Verdict::Lower => "better".into(),
                Verdict::Higher => "worse".into(),
                other => other.to_string(),
            };
            (difference.ratio_text(), verdict)
        }
        _ => (String::new(), "unknown (N differs)".into()),
    };
    let scaling = |one: &Series| format!("{} to {}", one.verdict, format_count(one.largest_n()));
    let (ours, theirs) = (a.show(a.median), b.show(b.median));
    let name = a.name.clone();
    vec![name, ours, theirs, ratio, verdict, scaling(a), scaling(b)]
}
