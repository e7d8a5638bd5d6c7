//! A study's findings: claims and questions, each with the rules that decide it from the runs.

mod figure;
mod judge;
mod sample;
mod verdict;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

pub use super::decision::MIN_REPEATS;
use crate::results::study::is_name;
pub use crate::results::study::{CellKey, ChartSpec, Figure, Filter, Finding, MICRO, Rule, Test};
pub use figure::Figures;
pub use judge::Judgement;
pub use sample::{Sample, samples};
pub use verdict::Verdict;

/// The most charts that fit in a finding's row of the report.
pub const MAX_CHARTS: usize = 4;

/// How a finding uses a cell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    None,
    Drawn,
    Judged,
}

/// Checks everything that does not depend on the study's cells.
pub fn check(findings: &[Finding], own: &BTreeMap<String, Figure>) -> Result<()> {
    let figures = Figures::with(own)?;
    figures.check_paths()?;
    for (index, finding) in findings.iter().enumerate() {
        let id = &finding.id;
        ensure!(
            is_name(id),
            "the finding {id:?} may have only letters, digits, `-` and `_` in its id"
        );
        let repeated = findings[..index].iter().any(|earlier| earlier.id == *id);
        ensure!(!repeated, "two findings are called {id}");
        (finding.check(&figures)).with_context(|| format!("in the finding {id}"))?;
    }
    Ok(())
}

impl Finding {
    pub fn statement(&self) -> &str {
        let either = self.claim.as_ref().or(self.question.as_ref());
        either.map_or("", String::as_str)
    }

    pub fn relevance(&self, key: &CellKey) -> Relevance {
        if self.read().any(|(filter, _)| filter.admits(key)) {
            Relevance::Judged
        } else if self.drawn().any(|filter| filter.admits(key)) {
            Relevance::Drawn
        } else {
            Relevance::None
        }
    }

    /// Checks that each contender, case and parameter that the finding names exists.
    pub fn check_names(&self, keys: &[CellKey]) -> Result<()> {
        let filters = self.read().map(|(filter, _)| filter).chain(self.drawn());
        for filter in filters.filter(|filter| !filter.is_of_micro()) {
            filter.check_names(keys)?;
        }
        for (chart, filter) in self.charts.iter().zip(self.drawn()) {
            let Some(x) = chart.x.as_ref().filter(|_| !filter.is_of_micro()) else {
                continue;
            };
            let mut drawn = keys.iter().filter(|key| filter.admits(key));
            if let Some(key) = drawn.find(|key| key.number(x).is_none()) {
                bail!("a chart has x = {x:?}, for which {key} has no number");
            }
        }
        Ok(())
    }

    /// Checks that each reading selects one cell, and each chart at least one.
    pub fn check_matches(&self, keys: &[CellKey]) -> Result<()> {
        let drawn = self.drawn().map(|filter| (filter, true));
        for (filter, takes_several) in self.read().chain(drawn) {
            if !filter.is_of_micro() {
                let found: Vec<_> = keys.iter().filter(|key| filter.admits(key)).collect();
                (filter.check_count(&found, takes_several)).map_err(anyhow::Error::msg)?;
            }
        }
        Ok(())
    }

    /// The filter of each reading, and whether `max` or `min` picks among several cells.
    fn read(&self) -> impl Iterator<Item = (Filter, bool)> {
        let tests = self.rules.iter().filter_map(Rule::measure);
        let readings = tests.flat_map(|test| test.formula.readings());
        readings.map(|reading| (reading.filter.within(&self.scope), reading.pick.is_some()))
    }

    fn drawn(&self) -> impl Iterator<Item = Filter> {
        (self.charts.iter()).map(|chart| chart.of.within(&self.scope))
    }

    fn check(&self, figures: &Figures) -> Result<()> {
        ensure!(
            self.claim.is_some() != self.question.is_some(),
            "it takes either a `claim` or a `question`"
        );
        ensure!(!self.rules.is_empty(), "`rules` is empty");
        let mut tested = self.rules.iter().filter(|rule| rule.test.is_some());
        ensure!(
            self.rules.iter().all(|rule| !rule.side)
                || (self.claim.is_some() && tested.any(|rule| !rule.side)),
            "a `side` rule needs a claim with another rule that has a `test`"
        );
        ensure!(
            self.charts.len() <= MAX_CHARTS,
            "it has more than {MAX_CHARTS} charts"
        );
        for rule in &self.rules {
            ensure!(
                rule.test.is_some() != rule.not_measurable.is_some(),
                "the rule {:?} takes either a `test` or `not_measurable`",
                rule.name
            );
            ensure!(
                rule.stand_in.is_none() || rule.test.is_none(),
                "the rule {:?} has a `test`, and a `stand_in` goes with `not_measurable`",
                rule.name
            );
            for reading in rule.measure().iter().flat_map(|it| it.formula.readings()) {
                figures.get(&reading.name)?;
            }
        }
        (self.charts.iter()).try_for_each(|chart| figures.get(&chart.y).map(drop))
    }
}
