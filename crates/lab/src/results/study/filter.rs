//! Identifies a cell in a study's matrix, and selects cells for a finding.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::results::study::{Case, RateSpec, check_known};
use crate::units;

/// The case in which each series of `highwater-lab micro` counts as a contender.
pub const MICRO: &str = "micro";

/// The key under which a contender's name is kept. No parameter can have an empty name.
const CONTENDER: &str = "";
const CASE: &str = "case";
const RATE: &str = "rate";
const ANY: &str = "*";

/// A cell's contender, case and rate, and its value of each parameter that has several.
#[derive(Clone, Debug, PartialEq)]
pub struct CellKey(BTreeMap<String, String>);

/// Such as `nginx|h2o, case=6kb, rate=2x`: for each name, the values that pass.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Filter(BTreeMap<String, Vec<String>>);

impl CellKey {
    /// A contender's name ends with its parameters, as in `python listen_queue=5`.
    pub fn new(case: &Case, contender: &str, pace: RateSpec) -> Self {
        let mut values = case.parameters.clone();
        let mut name = CONTENDER;
        for word in contender.split(' ') {
            if let Some((next, value)) = word.split_once('=').filter(|_| word != contender) {
                name = next;
                values.insert(name.into(), value.into());
            } else {
                let longer = values.get(name).map(|so_far| format!("{so_far} {word}"));
                values.insert(name.into(), longer.unwrap_or(word.into()));
            }
        }
        values.insert(CASE.into(), case.name.clone());
        values.insert(RATE.into(), pace.to_string());
        Self(values)
    }

    pub fn of_series(name: &str) -> Self {
        Self([(CONTENDER.into(), name.into()), (CASE.into(), MICRO.into())].into())
    }

    pub fn contender(&self) -> &str {
        self.0.get(CONTENDER).map_or("", String::as_str)
    }

    /// A parameter's value as a number, with sizes in bytes and times in seconds.
    pub fn number(&self, name: &str) -> Option<f64> {
        let text = self.0.get(name)?;
        let plain = text.trim_end_matches(['x', '%']).parse().ok();
        plain
            .or_else(|| units::parse_size(text).ok().map(|bytes| bytes as f64))
            .or_else(|| Some(units::parse_duration(text).ok()?.as_secs_f64()))
    }

    pub fn is_at_a_multiple(&self) -> bool {
        self.0.get(RATE).is_some_and(|rate| rate.ends_with('x'))
    }

    pub fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.0.remove(name);
        rest
    }

    /// The values that all of `keys` share, without the contender.
    pub fn shared_by(keys: &[Self]) -> Self {
        let mut shared = keys.first().map_or(BTreeMap::new(), |one| one.0.clone());
        shared.retain(|name, value| keys.iter().all(|other| other.0.get(name) == Some(value)));
        Self(shared).without(CONTENDER)
    }

    /// This key without the names that `shared` has.
    pub fn apart_from(&self, shared: &Self) -> Self {
        let mut own = self.clone();
        own.0.retain(|name, _| !shared.0.contains_key(name));
        own
    }
}

impl Display for CellKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // A case that is named for its parameter would only be said twice.
        let case = self.0.get(CASE).filter(|case| !self.0.contains_key(*case));
        let names = self.0.get(CONTENDER).into_iter().chain(case).cloned();
        let parameters = (self.0.iter())
            .filter(|(name, _)| ![CONTENDER, CASE].contains(&name.as_str()))
            .map(|(name, value)| format!("{name}={value}"));
        f.write_str(&names.chain(parameters).collect::<Vec<_>>().join(" "))
    }
}

impl Filter {
    /// This filter, plus the terms of `outer` for names that this one does not mention.
    pub fn within(&self, outer: &Self) -> Self {
        let both = outer.0.clone().into_iter().chain(self.0.clone());
        Self(both.filter(|(name, _)| !self.frees(name)).collect())
    }

    /// A cell that lacks a parameter passes, so that a contender without it can be compared with
    /// others.
    pub fn admits(&self, key: &CellKey) -> bool {
        (self.0.iter()).all(|(name, passing)| {
            self.frees(name) || key.0.get(name).is_none_or(|own| passing.contains(own))
        }) && self.is_of_micro() == (key.0.get(CASE).is_some_and(|case| case == MICRO))
    }

    pub fn is_of_micro(&self) -> bool {
        self.0.get(CASE).is_some_and(|cases| cases == &[MICRO])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check_names(&self, keys: &[CellKey]) -> Result<()> {
        let parameters = keys.iter().flat_map(|key| key.0.keys());
        let parameters: Vec<_> = parameters.filter(|name| *name != CONTENDER).collect();
        for (name, values) in self.0.iter().filter(|(name, _)| !self.frees(name)) {
            let what = if name == CONTENDER { "contender" } else { name };
            if name != CONTENDER {
                check_known("list of values", [name], parameters.clone())?;
            }
            let known = keys.iter().filter_map(|key| key.0.get(name));
            check_known(what, values, known.collect())?;
        }
        Ok(())
    }

    pub fn check_count(&self, found: &[&CellKey], takes_several: bool) -> Result<(), String> {
        match found {
            [] => Err(format!("no run matches [{self}]")),
            [one, other, ..] if !takes_several => Err(format!(
                "[{self}] matches both {one} and {other}: select one, or use max() or min()"
            )),
            _ => Ok(()),
        }
    }

    fn frees(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|values| values == &[ANY])
    }
}

impl TryFrom<String> for Filter {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let mut filter = BTreeMap::new();
        for term in text.split(',').filter(|term| !term.trim().is_empty()) {
            let (name, values) = term.split_once('=').unwrap_or((CONTENDER, term));
            let value = |value: &str| match (name.trim(), value.trim()) {
                (RATE, rate) if rate != ANY => Ok(rate.parse::<RateSpec>()?.to_string()),
                (_, value) => Ok(value.to_owned()),
            };
            let values = values.split('|').map(value).collect::<Result<_>>()?;
            ensure!(
                filter.insert(name.trim().to_owned(), values).is_none(),
                "{text:?} selects the same thing twice: write `a|b` for either of two, and \
                 `case=NAME` for a case"
            );
        }
        Ok(Self(filter))
    }
}

impl Display for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let term = |(name, values): (&String, &Vec<String>)| match name.as_str() {
            CONTENDER => values.join("|"),
            _ => format!("{name}={}", values.join("|")),
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(", "))
    }
}

impl From<Filter> for String {
    fn from(filter: Filter) -> Self {
        filter.to_string()
    }
}
