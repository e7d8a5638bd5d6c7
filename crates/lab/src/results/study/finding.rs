//! Findings and figures as a study file states them. They are saved beside the runs, so that a saved
//! result can be judged again.

use serde::{Deserialize, Serialize};

use super::{Filter, Test};
use crate::units::Unit;

/// A `[[finding]]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finding {
    pub id: String,
    /// Exactly one of these two is set.
    pub claim: Option<String>,
    pub question: Option<String>,
    #[serde(default)]
    pub note: String,
    /// What its rules and charts select, unless they say otherwise.
    #[serde(default, rename = "where")]
    pub scope: Filter,
    pub rules: Vec<Rule>,
    #[serde(default)]
    pub charts: Vec<ChartSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    /// Exactly one of these two is set.
    pub test: Option<Test>,
    pub not_measurable: Option<String>,
}

/// One of a finding's `charts`: lines against `x`, or without it a bar for each point.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChartSpec {
    pub y: String,
    pub x: Option<String>,
    #[serde(default)]
    pub of: Filter,
}

/// A named number that is worked out from one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figure {
    pub title: String,
    #[serde(default)]
    pub unit: Unit,
    pub is: String,
}
