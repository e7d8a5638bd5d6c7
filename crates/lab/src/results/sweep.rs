//! A sweep's saved result: its runs as they were measured, and nothing derived from them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::results::{RunResult, tag};

/// The `format` field of a sweep's file.
pub const FORMAT: &str = "highwater-lab/sweep";
/// Rises when a field changes its meaning or goes away. New fields leave it as it is.
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepResult {
    format: String,
    version: u32,
    /// What the charts call this server.
    pub name: String,
    /// False if the sweep was interrupted or gave up.
    pub complete: bool,
    pub notices: Vec<String>,
    /// The conditions of `--require`, as they were written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requirements: Vec<String>,
    /// In the order in which they ran.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The requests a second that this step was asked to offer.
    pub rate: f64,
    pub load: RunResult,
}

impl SweepResult {
    pub fn new(name: String) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            name,
            complete: false,
            notices: Vec::new(),
            requirements: Vec::new(),
            runs: Vec::new(),
        }
    }

    pub fn from_json(text: &str) -> Result<Self> {
        tag::parse(text, FORMAT, VERSION, "sweep")
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}
