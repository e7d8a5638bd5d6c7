//! The figures of a scenario's groups and steps.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Connections, Histogram, Intervals, Outcomes};

/// `outcomes` and `latency` count every request, retries and redirects included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupResult {
    pub name: String,
    pub timeout_s: f64,
    pub outcomes: Outcomes,
    /// As [`super::Latency::whole`].
    pub latency: Histogram,
    /// Requests that repeated a failed one.
    pub retries: u64,
    pub visits: Completions,
    /// Visits that were in progress at the end of the window. They are not in `visits`.
    pub unfinished_visits: u64,
    pub connections: Connections,
    pub intervals: Intervals,
    pub steps: Vec<StepResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepResult {
    pub name: String,
    pub outcomes: Outcomes,
    pub latency: Histogram,
    pub retries: u64,
    /// A run is one request with its redirects and retries.
    pub runs: Completions,
}

/// The visits, or the runs of a step, whose last request was due in the measured window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Completions {
    pub started: u64,
    pub completed: u64,
    /// Of the completed ones, from when the first request was due to the end of the last reply.
    pub latency: Histogram,
}

impl GroupResult {
    /// `GROUP/STEP`.
    pub fn full_name(&self, step: &StepResult) -> String {
        format!(
            "{}/{}",
            self.name,
            step.name.strip_prefix('/').unwrap_or(&step.name)
        )
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.outcomes.merge(&other.outcomes);
        self.latency.merge(&other.latency);
        self.retries += other.retries;
        self.visits.merge(&other.visits);
        self.unfinished_visits += other.unfinished_visits;
        self.connections.merge(&other.connections);
        self.intervals.merge(&other.intervals);
        for (ours, theirs) in self.steps.iter_mut().zip(&other.steps) {
            ours.outcomes.merge(&theirs.outcomes);
            ours.latency.merge(&theirs.latency);
            ours.retries += theirs.retries;
            ours.runs.merge(&theirs.runs);
        }
    }
}

impl Completions {
    /// `took` is `None` for one that failed.
    pub fn record(&mut self, took: Option<Duration>) {
        self.started += 1;
        if let Some(took) = took {
            self.completed += 1;
            self.latency.record(took);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.started += other.started;
        self.completed += other.completed;
        self.latency.merge(&other.latency);
    }
}
