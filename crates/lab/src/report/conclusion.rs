//! The sentence with which a report, and each of its cases, opens.

use super::compare::matching;
use super::compare::row::{Obstacle, Row, Verdict};
use super::dataset::{Case, Cell, Contender, Dataset};
use super::metric::Metric;
use super::{finding, paired};
use crate::analysis::curve::{self, Kept};
use crate::analysis::decision::Difference;
use crate::results::study::Role;
use crate::results::{Outcomes, RunResult};
use crate::stats::CONFIDENCE;
use crate::units::{Unit, format_percent};

pub fn of_dataset(dataset: &Dataset) -> String {
    let own = (dataset.conclusion.clone()).or_else(|| finding::conclusion(&dataset.findings));
    own.unwrap_or_else(|| match &dataset.cases[..] {
        [] => "Nothing was measured.".into(),
        [case] => of_case(case),
        cases => of_cases(cases),
    })
}

pub fn of_case(case: &Case) -> String {
    let Some(first) = case.contenders.first() else {
        return String::new();
    };
    match against_best_rival(case) {
        Some((_, sentence)) => sentence,
        None if case.contenders.len() == 1 => alone(first),
        None => format!(
            "“{}” shares no load with the others. {}",
            first.name,
            alone(first)
        ),
    }
}

fn of_cases(cases: &[Case]) -> String {
    let verdicts = Vec::from_iter(
        cases
            .iter()
            .filter_map(|case| Some(against_best_rival(case)?.0)),
    );
    let mut firsts = Vec::from_iter(
        cases
            .iter()
            .filter_map(|case| Some(&case.contenders.first()?.name)),
    );
    firsts.dedup();
    if let ([first], [_, ..]) = (&firsts[..], &verdicts[..]) {
        let count = |verdict| verdicts.iter().filter(|it| **it == verdict).count();
        let [wins, losses, ties] = [Difference::More, Difference::Less, Difference::Tie].map(count);
        let undecided = match verdicts.len() - wins - losses - ties {
            0 => String::new(),
            count => format!(" Undecided: {count}."),
        };
        return format!(
            "Against the best other contender, “{first}” is better in {wins} of {} cases, worse in {losses}, and level in {ties}.{undecided}",
            verdicts.len()
        );
    }
    let mut all = Outcomes::default();
    let cells = cases
        .iter()
        .flat_map(|case| &case.contenders)
        .flat_map(|it| &it.cells);
    cells.for_each(|cell| all.merge(&cell.outcomes()));
    format!("In {} cases, {}.", cases.len(), failures(&all))
}

/// How the first contender does against the best other, and that as a sentence. A study takes the
/// best of its peers, or failing those of its variants or its twin, at its highest rate.
fn against_best_rival(case: &Case) -> Option<(Difference, String)> {
    let Some(study) = &case.study else {
        let (rival, row) = best_rival(case)?;
        // A row's verdict is on the rival.
        let difference = match row.verdict(CONFIDENCE) {
            Verdict::Worse => Difference::More,
            Verdict::Better => Difference::Less,
            Verdict::WithinNoise => Difference::Tie,
            Verdict::Unconfirmed | Verdict::Unknown(_) => Difference::Undecided,
        };
        return Some((difference, against(&case.contenders[0], rival, &row)));
    };
    let highest = study
        .comparisons
        .chunk_by(|a, b| a.rate == b.rate)
        .next_back()?;
    let roles = [
        Role::Peer,
        Role::Subject,
        Role::Variant,
        Role::Twin,
        Role::Floor,
    ];
    let best = roles
        .into_iter()
        .find_map(|role| paired::best(highest, role))?;
    let load = best
        .rate
        .map_or("In a closed loop".into(), |rate| format!("At {rate}"));
    let sentence = format!("{load}, {}.", paired::sentence(best, true));
    Some((best.difference(CONFIDENCE), sentence))
}

/// Among results that were measured apart, sweeps are ranked by their peaks, and loads by the
/// case's headline figure.
fn best_rival(case: &Case) -> Option<(&Contender, Row)> {
    let (first, others) = case.contenders.split_first()?;
    let ours = first.cells.last()?;
    let row = |other: &Contender| match case.has_curves() {
        true => matching::peak([first, other]),
        false => {
            let theirs = other
                .cells
                .iter()
                .find(|cell| matching::is_same_load(ours, cell))?;
            Row::of_cells(case.headline().name.into(), case.headline(), [ours, theirs])
        }
    };
    let merit = |row: &Row| row.ratio() * if row.metric.more_is_better { 1.0 } else { -1.0 };
    let rows = others.iter().filter_map(|other| Some((other, row(other)?)));
    rows.max_by(|a, b| merit(&a.1).total_cmp(&merit(&b.1)))
}

fn against(first: &Contender, rival: &Contender, row: &Row) -> String {
    let (a, b, [ours, theirs]) = (&first.name, &rival.name, row.mean_texts());
    let ratio = match row.ratio().is_finite() && !row.ratio_text().is_empty() {
        true => format!(", a ratio of {}", row.ratio_text()),
        false => String::new(),
    };
    let outcome = match row.verdict(CONFIDENCE) {
        Verdict::Better => format!("“{b}” is better"),
        Verdict::Worse => format!("“{a}” is better"),
        Verdict::WithinNoise | Verdict::Unconfirmed => "the difference is within the noise".into(),
        Verdict::Unknown(Obstacle::TooFewRepeats) => {
            "there are too few repeats for a verdict".into()
        }
        Verdict::Unknown(Obstacle::GeneratorLimited) => {
            "there is no verdict, as the generator was at its limit".into()
        }
        Verdict::Unknown(Obstacle::Incomparable(why)) => format!("there is no verdict ({why})"),
    };
    let per_second = if row.metric.unit == Unit::Plain {
        "/s"
    } else {
        ""
    };
    format!(
        "{} is {theirs}{per_second} for “{b}” and {ours}{per_second} for “{a}”{ratio}: {outcome}.",
        row.name
    )
}

fn alone(contender: &Contender) -> String {
    match contender.rated().count() > 1 || contender.threshold().is_some() {
        true => of_curve(contender),
        false => of_cell(&contender.cells[0]),
    }
}

fn of_curve(contender: &Contender) -> String {
    let steps = contender.curve();
    let peak = Unit::Plain.show(curve::peak(&steps));
    let kept = [4.0, 2.0]
        .into_iter()
        .find_map(|times| match curve::kept(&steps, times) {
            Kept::Measured(share) | Kept::Interpolated(share) => Some(format!(
                ", and is {} of that at {times} times the load",
                format_percent(share)
            )),
            Kept::NotReached => None,
        });
    let curve = match curve::peak_caveat(&steps) {
        Some(caveat) => format!("Goodput reached {peak}/s ({caveat})."),
        None => format!("Goodput peaks at {peak}/s{}.", kept.unwrap_or_default()),
    };
    match contender.threshold() {
        Some(threshold) => format!("{threshold} {curve}"),
        None => curve,
    }
}

fn of_cell(cell: &Cell) -> String {
    let load = match cell.rate {
        Some(_) => format!("At an offered load of {}", cell.label),
        None => "In a closed loop".into(),
    };
    let p99 =
        (cell.spread(&Metric::P99)).map(|_| format!(" with a p99 of {}", cell.show(&Metric::P99)));
    let queued = cell.loads().any(RunResult::connection_wait_dominates);
    let queued = queued.then_some(
        " Requests mostly waited for one of the generator's connections: give more with -c.",
    );
    let limited = cell
        .warning()
        .map(|_| " The generator was at its limit, so this may not measure the server.");
    format!(
        "{load}, goodput was {}/s{}, and {}.{}",
        cell.show(&Metric::GOODPUT),
        p99.unwrap_or_default(),
        failures(&cell.outcomes()),
        limited.or(queued).unwrap_or_default()
    )
}

/// Such as "20.0% of the requests failed (timed out)".
fn failures(outcomes: &Outcomes) -> String {
    match outcomes.failures().max_by_key(|(_, count)| *count) {
        None => "no request failed".into(),
        Some((kind, count)) => {
            let share = format_percent(outcomes.failed() as f64 / outcomes.total() as f64);
            let most = if count < outcomes.failed() {
                "most often "
            } else {
                ""
            };
            format!("{share} of the requests failed ({most}{kind})")
        }
    }
}
