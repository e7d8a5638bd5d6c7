//! `compare`: the ratios between two saved results, and which of them exceed the noise.

pub mod micro;
pub mod noise;
mod row;

use crate::analysis::curve;
use crate::report::dataset::{Case, Cell, Contender, Dataset};
use crate::report::metric::Metric;
use crate::report::section;
use crate::report::table::Table;
use crate::terminal::printable;
use row::Row;

const WITHIN_A_RUN: &str = "* Judged by how the figure moved within a run. Whole runs differ by more: to be sure, compare\n  four or more repeats (`sweep --repeats`, or a directory of results).";

/// `None` if they have nothing in common.
pub fn text(a: &Dataset, b: &Dataset) -> Option<String> {
    let mut text = String::new();
    let mut within_a_run = false;
    for (heading, ours, theirs) in pairs(a, b) {
        let mut table = Table::new(&[&heading, "A", "B"], &["B/A (likely range)", "B is"]);
        for row in rows(ours, theirs) {
            within_a_run |= row.within_a_run;
            table.push(None, row.cells());
        }
        if !table.is_empty() {
            text += &format!("\n{table}");
        }
    }
    if text.is_empty() {
        return None;
    }
    if within_a_run {
        text += &format!("\n{WITHIN_A_RUN}\n");
    }
    for caveat in caveats(a, b) {
        text += &format!("Note: {}\n", printable(&caveat));
    }
    Some(text)
}

/// Matches cases and contenders by name. Where each side has only one, names do not matter.
fn pairs<'a>(a: &'a Dataset, b: &'a Dataset) -> Vec<(String, &'a Contender, &'a Contender)> {
    let cases = matched(&a.cases, &b.cases, |case| &case.name);
    let contenders = cases.flat_map(|(a, b)| {
        matched(&a.contenders, &b.contenders, |contender| &contender.name).map(|(ours, theirs)| {
            let heading = if a.name.is_empty() {
                String::new()
            } else {
                format!("{}: {}", a.name, ours.name)
            };
            (heading, ours, theirs)
        })
    });
    contenders.collect()
}

fn matched<'a, T>(
    a: &'a [T],
    b: &'a [T],
    name: fn(&T) -> &str,
) -> impl Iterator<Item = (&'a T, &'a T)> {
    let alone = a.len() == 1 && b.len() == 1;
    a.iter().filter_map(move |ours| {
        Some((
            ours,
            b.iter()
                .find(|theirs| alone || name(theirs) == name(ours))?,
        ))
    })
}

fn rows(a: &Contender, b: &Contender) -> Vec<Row> {
    use Metric as M;
    let curves = a.cells.len() > 1 || b.cells.len() > 1;
    let mut rows = Vec::new();
    if a.rated().count() > 1 && b.rated().count() > 1 {
        let sides = [("A", a), ("B", b)].into_iter();
        let caveats: Vec<String> = sides
            .filter_map(|(name, side)| {
                Some(format!("in {name}, {}", curve::peak_caveat(&side.curve())?))
            })
            .collect();
        let (a_peak, b_peak) = (landmark(a, None), landmark(b, None));
        rows.extend(
            a_peak
                .zip(b_peak)
                .and_then(|(a, b)| Row::new("Peak goodput".into(), &M::GOODPUT, a, b))
                .map(|row| row.with_caveats(caveats)),
        );
        for times in [2.0, 4.0] {
            let cells = landmark(a, Some(times)).zip(landmark(b, Some(times)));
            let peaks = [a, b].map(|side| curve::peak(&side.curve()));
            rows.extend(
                cells.and_then(|(a, b)| Row::of_shares(format!("Kept at {times}x"), [a, b], peaks)),
            );
        }
    }
    let metrics: &[Metric] = match curves {
        true => &[M::GOODPUT, M::MEAN, M::P99, M::CPU],
        false => &[
            M::GOODPUT,
            M::ERRORS,
            M::MEAN,
            M::P50,
            M::P99,
            M::P999,
            M::CPU,
            M::MEMORY,
        ],
    };
    for (ours, theirs) in matched(&a.cells, &b.cells, |cell| &cell.label) {
        let at = if curves {
            format!(" at {}", ours.label)
        } else {
            String::new()
        };
        rows.extend(
            metrics.iter().filter_map(|metric| {
                Row::new(format!("{}{at}", metric.name), metric, ours, theirs)
            }),
        );
    }
    rows
}

/// The cell of peak goodput, or the one measured at a multiple of the peak.
fn landmark(contender: &Contender, times: Option<f64>) -> Option<&Cell> {
    let steps = contender.curve();
    let peak = curve::peak(&steps);
    let step = match times {
        None => steps.iter().find(|step| step.goodput == peak),
        Some(times) => curve::measured_at(&steps, times),
    }?;
    let found = contender.rated().find(|(rate, _)| *rate == step.offered);
    found.map(|(_, cell)| cell)
}

/// What else than the server may explain a difference.
fn caveats(a: &Dataset, b: &Dataset) -> Vec<String> {
    let mut caveats = Vec::new();
    for (side, results) in [("A", a), ("B", b)] {
        let warnings = results.cases.iter().flat_map(section::warnings);
        caveats.extend(
            results
                .notices
                .iter()
                .cloned()
                .chain(warnings)
                .map(|text| format!("in {side}, {text}")),
        );
    }
    let conditions = |case: &Case| {
        let cells = &case.contenders.first()?.cells;
        let load = cells.first()?.loads().next()?;
        let rate = (cells.len() == 1).then(|| cells[0].label.clone());
        Some([
            ("loads", rate),
            ("timeouts", Some(format!("{} s", load.timeout_s))),
            ("machines", Some(load.machine.to_string())),
        ])
    };
    let [a, b] = [a, b].map(|results| results.cases.first().and_then(conditions));
    for ((what, a), (_, b)) in a.into_iter().flatten().zip(b.into_iter().flatten()) {
        if let Some((a, b)) = a.zip(b).filter(|(a, b)| a != b) {
            caveats.push(format!("the {what} differ: {a} in A, {b} in B"));
        }
    }
    caveats
}
