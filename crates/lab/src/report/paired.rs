//! A study's ratios, which pair the runs of each repeat: in words, as a table and as a chart.

use super::chart::{Plot, Ratio, Ratios};
use super::table::Table;
use crate::analysis::decision::{Difference, ratio_estimate};
use crate::analysis::summary::Comparison;
use crate::results::study::Role;
use crate::stats::{CONFIDENCE, median};
use crate::units::Unit;

/// Such as `ours has 1.20× (1.10 to 1.31) the goodput of nginx, n=5: more`.
pub fn sentence(comparison: &Comparison, is_best: bool) -> String {
    let Comparison {
        subject,
        other,
        ratios,
        ..
    } = comparison;
    let title = match other.role {
        Role::Twin => "its twin, ",
        Role::Peer if is_best => "the best peer, ",
        Role::Floor if is_best => "the better floor, ",
        _ => "",
    };
    let (name, figure, verdict) = (&other.name, figure(comparison), verdict(comparison));
    if let Some(collapse) = collapse(comparison) {
        return match comparison.difference(CONFIDENCE) {
            Difference::More | Difference::Less => {
                format!("{subject} has {verdict} {figure} than {name} ({collapse})")
            }
            _ => format!("{subject} against {name} is undecided ({collapse})"),
        };
    }
    match ratio(comparison) {
        Some(ratio) => format!(
            "{subject} has {ratio} the {figure} of {title}{name}, n={}: {verdict}",
            ratios.len()
        ),
        None => format!(
            "{subject} has no ratio to {name}: the runs were limited, of different starts, or without a good reply"
        ),
    }
}

/// Of the contenders in `role`, the one against which the subject does worst.
pub fn best(comparisons: &[Comparison], role: Role) -> Option<&Comparison> {
    let rank = |it: &Comparison| median(&it.ratios).unwrap_or(f64::INFINITY);
    let candidates = comparisons.iter().filter(|it| it.other.role == role);
    candidates.min_by(|a, b| rank(a).total_cmp(&rank(b)))
}

/// A row for each other contender and a column for each rate, under its heading.
pub fn table(comparisons: &[&Comparison]) -> Option<(String, Table)> {
    let first = comparisons.first()?;
    let rates = Vec::from_iter(comparisons.chunk_by(|a, b| a.rate == b.rate));
    let heading = |at: &&[&Comparison]| {
        at[0]
            .rate
            .map_or("closed loop".into(), |rate| format!("at {rate}"))
    };
    let headings = Vec::from_iter(rates.iter().map(heading));
    let mut table = Table::new(&[""], &Vec::from_iter(headings.iter().map(String::as_str)));
    for (index, Comparison { other, .. }) in comparisons.iter().enumerate() {
        let text = |at: &&[&Comparison]| {
            let own = at.iter().find(|it| it.other == *other)?;
            Some(match (collapse(own), ratio(own)) {
                (Some(collapse), _) => format!("{} ({collapse})", verdict(own)),
                (None, Some(ratio)) => format!("{ratio}, {}", verdict(own)),
                (None, None) => "no runs that count".into(),
            })
        };
        if comparisons[..index].iter().all(|it| it.other != *other) {
            let texts = rates.iter().map(|at| text(at).unwrap_or_default());
            table.push(
                None,
                [other.name.clone()].into_iter().chain(texts).collect(),
            );
        }
    }
    Some((format!("{}, with 95% intervals", title(first)), table))
}

/// The ratios at the highest rate, with the chart's title, which also tells of any collapse.
pub fn plot(comparisons: &[&Comparison]) -> Option<(String, Plot)> {
    let last = comparisons.last()?;
    let row = |comparison: &&Comparison| {
        Some(Ratio {
            name: comparison.other.name.clone(),
            interval: ratio_estimate(&comparison.ratios, CONFIDENCE)?,
            is_better: match comparison.difference(CONFIDENCE) {
                Difference::More => Some(true),
                Difference::Less => Some(false),
                Difference::Tie | Difference::Undecided => None,
            },
        })
    };
    let at_last = || comparisons.iter().filter(|it| it.rate == last.rate);
    let rows = Vec::from_iter(
        at_last()
            .filter(|it| collapse(it).is_none())
            .filter_map(row),
    );
    let rate = last
        .rate
        .map_or(String::new(), |rate| format!(" at {rate}"));
    let left_out: String = (at_last().filter_map(|it| collapse(it)))
        .map(|collapse| format!("; {collapse}"))
        .collect();
    (!rows.is_empty()).then(|| (title(last) + &rate + &left_out, Plot::Ratios(Ratios(rows))))
}

fn title(comparison: &Comparison) -> String {
    format!(
        "The {} of {} over the others'",
        figure(comparison),
        comparison.subject
    )
}

fn figure(comparison: &Comparison) -> &'static str {
    match comparison.is_of_cost {
        true => "replies per CPU-second",
        false => "goodput",
    }
}

/// Says which contender had no good reply, and in how many repeats. A ratio is then zero or
/// infinite, so the ratios have no geometric mean to show.
fn collapse(comparison: &Comparison) -> Option<String> {
    let (ratios, repeats) = (&comparison.ratios, comparison.ratios.len());
    let sides = [
        (&comparison.subject, 0.0),
        (&comparison.other.name, f64::INFINITY),
    ];
    sides.into_iter().find_map(|(name, ratio)| {
        let count = ratios.iter().filter(|&&it| it == ratio).count();
        (count > 0).then(|| format!("{name} had no good reply in {count} of {repeats} repeats"))
    })
}

fn ratio(comparison: &Comparison) -> Option<String> {
    let interval = ratio_estimate(&comparison.ratios, CONFIDENCE).map(|it| it.to_string());
    interval.or_else(|| Some(Unit::Ratio.show(*comparison.ratios.first()?)))
}

fn verdict(comparison: &Comparison) -> &'static str {
    match comparison.difference(CONFIDENCE) {
        Difference::More => "more",
        Difference::Less => "less",
        Difference::Tie => "a tie",
        Difference::Undecided => "undecided",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::study::Contender;

    fn against(other: &str, ratios: [f64; 3]) -> Comparison {
        Comparison {
            subject: "ours".into(),
            other: Contender {
                name: other.into(),
                role: Role::Peer,
                version: None,
            },
            rate: None,
            is_of_cost: false,
            ratios: ratios.into(),
        }
    }

    #[test]
    fn a_collapse_is_told_in_words_and_not_as_a_number() {
        let (none, level) = (f64::INFINITY, against("h2o", [1.0, 1.1, 0.9]));
        for (ratios, reason, verdict) in [
            ([none; 3], "nginx had no good reply in 3 of 3", "more"),
            (
                [none, 751.0, none],
                "nginx had no good reply in 2 of 3",
                "more",
            ),
            ([0.0, 0.1, 0.1], "ours had no good reply in 1 of 3", "less"),
        ] {
            let collapsed = against("nginx", ratios);
            assert_eq!(
                sentence(&collapsed, false),
                format!("ours has {verdict} goodput than nginx ({reason} repeats)")
            );
            let (_, table) = table(&[&collapsed, &level]).unwrap();
            assert!(table.to_string().contains(reason), "{table}");
            let (title, plot) = plot(&[&collapsed, &level]).unwrap();
            assert!(title.contains(reason), "{title}");
            assert!(matches!(plot, Plot::Ratios(Ratios(rows)) if rows.len() == 1));
        }
    }
}
