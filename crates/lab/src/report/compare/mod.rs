//! Two results set against each other: a ratio, a confidence interval and a verdict for each figure.

pub mod matching;
mod micro;
pub mod row;

use std::collections::HashSet;
use std::fmt;

use super::chart::{Chart, Plot, Ratio, Ratios};
use super::dataset::Dataset;
use super::page::{Page, Section};
use super::table::Table;
use crate::results::micro::MicroResult;
use crate::stats::CONFIDENCE;
use crate::terminal::printable;
use row::{MIN_REPEATS, Obstacle, Row, Verdict};

const EXPLANATION: &str = "A ratio is that of the geometric means of whole runs, with its 95% confidence interval by Student's t. Runs that the generator limited are left out. A verdict of better or worse needs three repeats, and allows for the number of figures: two equal servers get none in 95 comparisons of 100. A figure that needs more repeats looks different by its own interval, which among many figures happens by chance.";
/// How many figures the conclusion names.
const MAX_NAMED: usize = 3;

pub struct Comparison {
    groups: Vec<Group>,
    /// What other than the server may explain a difference.
    notes: Vec<String>,
}

/// The figures of one contender in one case.
pub struct Group {
    pub heading: String,
    pub rows: Vec<Row>,
}

impl Comparison {
    pub fn new(mut groups: Vec<Group>, mut notes: Vec<String>) -> Self {
        let mut seen = HashSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        groups.retain(|group| !group.rows.is_empty());
        Self { groups, notes }
    }

    pub fn of(a: &Dataset, b: &Dataset) -> Self {
        let mut notes = Vec::new();
        Self::new(matching::groups(a, b, &mut notes), notes)
    }

    pub fn of_micro(a: &MicroResult, b: &MicroResult) -> Self {
        let mut notes = Vec::new();
        Self::new(vec![micro::group(a, b, &mut notes)], notes)
    }

    /// Keeps the rows whose [`key`](Self::keys) is among `keys`.
    pub fn retain(&mut self, keys: &[String]) {
        for group in &mut self.groups {
            (group.rows).retain(|row| {
                keys.iter()
                    .any(|wanted| wanted.eq_ignore_ascii_case(key(row)))
            });
        }
        self.groups.retain(|group| !group.rows.is_empty());
    }

    /// The words that select rows: a figure such as `p99`, or a group of `micro` such as `fork`.
    pub fn keys(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.rows()
            .map(key)
            .filter(|key| seen.insert(*key))
            .collect()
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn has_a_verdict(&self) -> bool {
        self.rows().any(|row| row.obstacle.is_none())
    }

    /// The figures in which B is worse than A by more than the share `allowed`.
    pub fn regressions(&self, allowed: f64) -> Vec<String> {
        let strict = self.strict();
        self.named(|row| row.is_regression(allowed, strict))
    }

    /// The figures whose means are worse in B by more than the share `allowed`, surely or not, and
    /// the cases and contenders that B lacks.
    pub fn possible_regressions(&self, allowed: f64) -> Vec<String> {
        let lacking = self
            .notes
            .iter()
            .filter(|note| note.starts_with("only A has"));
        let mut names = self.named(|row| row.exceeds(row.ratio(), allowed));
        names.extend(lacking.cloned());
        names
    }

    /// The outcome in a sentence or two.
    pub fn conclusion(&self) -> String {
        let strict = self.strict();
        if !self.has_a_verdict() {
            let why = match self.rows().find_map(|row| row.obstacle.as_ref()) {
                Some(Obstacle::Incomparable(why)) => why.clone(),
                Some(Obstacle::GeneratorLimited) => {
                    "the generator was at its limit in too many runs".into()
                }
                _ => format!(
                    "that needs {MIN_REPEATS} or more runs on each side (`sweep --repeats`, or a directory of results)"
                ),
            };
            return format!("No verdict on B against A: {why}.");
        }
        let listed = |verdict: Verdict| {
            let mut names = self.named(|row| row.verdict(strict) == verdict);
            let more = names.len().saturating_sub(MAX_NAMED);
            names.truncate(MAX_NAMED);
            names.extend((more > 0).then(|| format!("and {more} more")));
            (!names.is_empty()).then(|| names.join("; "))
        };
        let mut text = match (listed(Verdict::Better), listed(Verdict::Worse)) {
            (None, None) => "No figure shows a difference between A and B beyond the noise.".into(),
            (Some(better), None) => format!("B is better than A in {better}."),
            (None, Some(worse)) => format!("B is worse than A in {worse}."),
            (Some(better), Some(worse)) => {
                format!("B is worse than A in {worse}. It is better in {better}.")
            }
        };
        let undecided = |row: &&Row| {
            matches!(
                row.verdict(strict),
                Verdict::Unconfirmed | Verdict::Unknown(_)
            )
        };
        if let count @ 1.. = self.rows().filter(undecided).count() {
            text += &format!(" Undecided: {count} of {} figures.", self.rows().count());
        }
        text
    }

    pub fn page(&self, title: String) -> Page {
        Page {
            title,
            conclusion: self.conclusion(),
            notices: self.notes.clone(),
            sections: self.sections(),
            ..Page::default()
        }
    }

    pub fn sections(&self) -> Vec<Section> {
        let strict = self.strict();
        let section = |group: &Group| Section {
            heading: group.heading.clone(),
            summary: table("", group, strict),
            charts: Vec::from_iter(chart(group, strict).map(|chart| ("ratios", chart))),
            explanation: EXPLANATION,
            ..Section::default()
        };
        self.groups.iter().map(section).collect()
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.groups.iter().flat_map(|group| &group.rows)
    }

    fn strict(&self) -> f64 {
        row::strict_confidence(self.rows())
    }

    /// The chosen rows' names, each with its ratio.
    fn named(&self, is_chosen: impl Fn(&Row) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        for Group { heading, rows } in &self.groups {
            let place = match self.groups.len() {
                1 => String::new(),
                _ => format!(" ({heading})"),
            };
            let name = |row: &Row| match row.ratio_text().as_str() {
                "" => format!("{}{place}", row.name_in_prose()),
                ratio => format!("{}{place}, {ratio}", row.name_in_prose()),
            };
            names.extend(rows.iter().filter(|row| is_chosen(row)).map(name));
        }
        names
    }
}

/// For the terminal, where the last line is the one that is read.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strict = self.strict();
        for group in &self.groups {
            write!(f, "\n{}", table(&group.heading, group, strict))?;
        }
        writeln!(f)?;
        for note in &self.notes {
            writeln!(f, "Note: {}", printable(note))?;
        }
        writeln!(f, "{}", printable(&self.conclusion()))
    }
}

fn key(row: &Row) -> &str {
    match row.metric.key {
        "" => row.name.split('/').next().unwrap_or_default(),
        key => key,
    }
}

fn table(corner: &str, group: &Group, strict: f64) -> Table {
    let mut table = Table::new(&[corner, "A", "B"], &["B/A (95% interval)", "B is", ""]);
    for row in &group.rows {
        let ([a, b], verdict) = (row.mean_texts(), row.verdict(strict).to_string());
        table.push(
            None,
            vec![
                row.name.clone(),
                a,
                b,
                row.ratio_text(),
                verdict,
                row.remark.clone(),
            ],
        );
    }
    table
}

fn chart(group: &Group, strict: f64) -> Option<Chart> {
    let ratio = |row: &Row| {
        let interval = row.interval(CONFIDENCE);
        Some(Ratio {
            name: row.name.clone(),
            interval: interval.filter(|it| it.value.is_normal())?,
            is_better: match row.verdict(strict) {
                Verdict::Better => Some(true),
                Verdict::Worse => Some(false),
                _ => None,
            },
        })
    };
    let ratios = Vec::from_iter(group.rows.iter().filter_map(ratio));
    (!ratios.is_empty()).then(|| Chart {
        title: match group.heading.as_str() {
            "" => "B against A".into(),
            heading => heading.into(),
        },
        subtitle: "Each ratio with its 95% confidence interval".into(),
        plot: Plot::Ratios(Ratios(ratios)),
    })
}
