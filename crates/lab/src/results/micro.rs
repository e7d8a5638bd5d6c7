//! What `micro` measured, as `--json` writes it. `docs/lab/micro.md` describes each field.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::results::{Machine, tag};
use crate::units::Unit;

pub const FORMAT: &str = "highwater-lab/micro";
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MicroResult {
    pub format: String,
    pub version: u32,
    pub lab_version: String,
    pub command: Vec<String>,
    pub machine: Machine,
    pub series: Vec<Series>,
    /// What was cut short or left out, and why.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// `GROUP` or `GROUP/VARIANT`.
    pub name: String,
    pub unit: Quantity,
    /// By rising `n`.
    pub points: Vec<Point>,
    pub median: f64,
    /// Each repeat's median.
    pub repeats: Vec<f64>,
    /// The fitted value at the last `n`, over that at the first.
    pub growth: f64,
    /// The growth of each repeat alone.
    pub growths: Vec<f64>,
    pub verdict: Trend,
    pub cut_short: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    Seconds,
    Bytes,
}

/// The median, the least and the greatest of the repeats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub n: u64,
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl MicroResult {
    pub fn from_json(text: &str) -> Result<Self> {
        tag::parse(text, FORMAT, VERSION, "micro")
    }

    pub fn get(&self, name: &str) -> Option<&Series> {
        self.series.iter().find(|series| series.name == name)
    }
}

impl Series {
    pub fn group(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// The largest N that was reached.
    pub fn largest_n(&self) -> u64 {
        self.points.last().map_or(0, |point| point.n)
    }

    pub fn show(&self, value: f64) -> String {
        Unit::from(self.unit).show(value)
    }
}

impl From<Quantity> for Unit {
    fn from(quantity: Quantity) -> Self {
        match quantity {
            Quantity::Seconds => Self::Seconds,
            Quantity::Bytes => Self::Bytes,
        }
    }
}

/// How a cost grows with N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    Flat,
    Linear,
    Unclear,
}

impl fmt::Display for Trend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Flat => "flat",
            Self::Linear => "linear",
            Self::Unclear => "unclear",
        })
    }
}
