//! Findings and figures as a study file states them. They are saved beside the runs, so that a saved
//! result can be judged again.

use serde::{Deserialize, Serialize};

use super::{Filter, StandIn, Test};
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
    /// What is measured in place of something that is not measurable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<StandIn>,
    /// The number that the claim's source reports, to show beside ours.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub paper: String,
    /// Whether it is a side clause, which can neither sink a claim nor save it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub side: bool,
}

impl Rule {
    /// What is worked out from the runs: its test, or its stand-in.
    pub fn measure(&self) -> Option<&Test> {
        let stand_in = self.stand_in.as_ref().map(|stand_in| &stand_in.0);
        self.test.as_ref().or(stand_in)
    }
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
