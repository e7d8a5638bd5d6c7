//! A study's findings: claims and questions, each with the rules that decide it from the runs.

mod figure;
mod judge;
mod sample;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::results::study::is_name;
pub use crate::results::study::{Figure, Filter, Finding, MICRO, Picture, Place, Rule, Test};
pub use figure::Figures;
pub use judge::{FEWEST_REPEATS, Ruling, Verdict};
pub use sample::{Sample, samples};

/// More would crowd the one row that a finding has.
pub const MOST_CHARTS: usize = 4;

/// What the findings want of a point.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    None,
    Drawn,
    Judged,
}

/// Checks all that does not depend on which points there are.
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

    pub fn interest(&self, place: &Place) -> Interest {
        if self.read().any(|(filter, _)| filter.admits(place)) {
            Interest::Judged
        } else if self.drawn().any(|filter| filter.admits(place)) {
            Interest::Drawn
        } else {
            Interest::None
        }
    }

    /// Checks that all it names is among the points of the whole study.
    pub fn check_names(&self, places: &[Place]) -> Result<()> {
        let filters = self.read().map(|(filter, _)| filter).chain(self.drawn());
        for filter in filters.filter(|filter| !filter.is_of_micro()) {
            filter.check_names(places)?;
        }
        for (picture, filter) in self.charts.iter().zip(self.drawn()) {
            let Some(x) = picture.x.as_ref().filter(|_| !filter.is_of_micro()) else {
                continue;
            };
            let mut drawn = places.iter().filter(|place| filter.admits(place));
            if let Some(place) = drawn.find(|place| place.number(x).is_none()) {
                bail!("a chart has x = {x:?}, for which {place} has no number");
            }
        }
        Ok(())
    }

    /// Checks that each reading finds its point, and each chart some.
    pub fn check_matches(&self, places: &[Place]) -> Result<()> {
        let drawn = self.drawn().map(|filter| (filter, true));
        for (filter, takes_several) in self.read().chain(drawn) {
            if !filter.is_of_micro() {
                let found: Vec<_> = places.iter().filter(|place| filter.admits(place)).collect();
                (filter.check_count(&found, takes_several)).map_err(anyhow::Error::msg)?;
            }
        }
        Ok(())
    }

    /// What each reading of its rules selects, and whether it picks among several points.
    fn read(&self) -> impl Iterator<Item = (Filter, bool)> {
        let tests = self.rules.iter().filter_map(|rule| rule.test.as_ref());
        let readings = tests.flat_map(|test| test.formula.readings());
        readings.map(|reading| (reading.filter.within(&self.scope), reading.pick.is_some()))
    }

    fn drawn(&self) -> impl Iterator<Item = Filter> {
        (self.charts.iter()).map(|picture| picture.of.within(&self.scope))
    }

    fn check(&self, figures: &Figures) -> Result<()> {
        ensure!(
            self.claim.is_some() != self.question.is_some(),
            "it takes either a `claim` or a `question`"
        );
        ensure!(!self.rules.is_empty(), "`rules` is empty");
        ensure!(
            self.charts.len() <= MOST_CHARTS,
            "it has more than {MOST_CHARTS} charts"
        );
        for rule in &self.rules {
            ensure!(
                rule.test.is_some() != rule.not_measurable.is_some(),
                "the rule {:?} takes either a `test` or `not_measurable`",
                rule.name
            );
            for reading in rule.test.iter().flat_map(|test| test.formula.readings()) {
                figures.get(&reading.name)?;
            }
        }
        (self.charts.iter()).try_for_each(|picture| figures.get(&picture.y).map(drop))
    }
}
