//! `compare`: the ratios between two saved results, and which of them exceed the noise.

mod kernel;
pub mod noise;
mod row;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::analysis::curve;
use crate::exit;
use crate::report::metric::Metric;
use crate::report::results::{Case, Contender, Point, Results};
use crate::report::table::Table;
use crate::report::{saved, section};
use crate::terminal::{self, printable};
use row::Row;

const WITHIN_A_RUN: &str = "* Judged by how the figure moved within a run. Whole runs differ by more: to be sure, compare\n  four or more repeats (`sweep --repeats`, or a directory of results).";

#[derive(clap::Args)]
pub struct Args {
    /// The baseline: a saved load, sweep, study or `micro`, or a directory of repeats
    a: PathBuf,
    /// The result to set against it
    b: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (a, b) = (args.a.display(), args.b.display());
    let text = match saved::read_kernels(&[args.a.clone(), args.b.clone()]) {
        Some(records) => kernel::text(&records[0].1, &records[1].1).ok_or("no benchmark in common"),
        None => text(&saved::read(&args.a)?, &saved::read(&args.b)?)
            .ok_or("no case, contender and rate in common (`report` can still draw them together)"),
    };
    let text = text.map_err(|lack| exit::usage(format!("{a} and {b} have {lack}")))?;
    terminal::print(&format!("A: {a}\nB: {b}\n{text}"))?;
    Ok(ExitCode::SUCCESS)
}

/// `None` if they have nothing in common.
fn text(a: &Results, b: &Results) -> Option<String> {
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
fn pairs<'a>(a: &'a Results, b: &'a Results) -> Vec<(String, &'a Contender, &'a Contender)> {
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
    let curves = a.points.len() > 1 || b.points.len() > 1;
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
            let points = landmark(a, Some(times)).zip(landmark(b, Some(times)));
            let peaks = [a, b].map(|side| curve::peak(&side.curve()));
            rows.extend(
                points
                    .and_then(|(a, b)| Row::of_shares(format!("Kept at {times}x"), [a, b], peaks)),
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
    for (ours, theirs) in matched(&a.points, &b.points, |point| &point.label) {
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

/// The point of peak goodput, or the one measured at a multiple of the peak.
fn landmark(contender: &Contender, times: Option<f64>) -> Option<&Point> {
    let steps = contender.curve();
    let peak = curve::peak(&steps);
    let step = match times {
        None => steps.iter().find(|step| step.goodput == peak),
        Some(times) => curve::measured_at(&steps, times),
    }?;
    let found = contender.rated().find(|(rate, _)| *rate == step.offered);
    found.map(|(_, point)| point)
}

/// What else than the server may explain a difference.
fn caveats(a: &Results, b: &Results) -> Vec<String> {
    let mut caveats = Vec::new();
    for (side, results) in [("A", a), ("B", b)] {
        let doubts = results.cases.iter().flat_map(section::doubts);
        caveats.extend(
            results
                .notices
                .iter()
                .cloned()
                .chain(doubts)
                .map(|text| format!("in {side}, {text}")),
        );
    }
    let conditions = |case: &Case| {
        let points = &case.contenders.first()?.points;
        let load = points.first()?.loads().next()?;
        let rate = (points.len() == 1).then(|| points[0].label.clone());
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
