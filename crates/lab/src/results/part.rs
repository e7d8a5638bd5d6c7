//! The figures of one URL of a load, or of one group or step of a scenario, in one shape.

use super::{Completions, GroupResult, Histogram, Outcomes, RunResult, StepResult};

#[derive(Default)]
pub struct Part {
    /// A URL, `GROUP` or `GROUP/STEP`.
    pub name: String,
    pub outcomes: Outcomes,
    /// Of good replies.
    pub latency: Histogram,
    pub retries: u64,
    /// A group's visits, or a step's runs.
    pub completions: Completions,
    /// The length of the measured window.
    pub duration_s: f64,
}

impl Part {
    /// Each group followed by its steps if it has several, or else each URL of several.
    pub fn all_of(load: &RunResult) -> Vec<Self> {
        let mut parts = Vec::new();
        for group in &load.groups {
            parts.push(Self::of_group(load, group));
            let steps = group.steps.iter().filter(|_| group.steps.len() > 1);
            parts.extend(steps.map(|step| Self::of_step(load, group, step)));
        }
        if parts.is_empty() && load.urls.len() > 1 {
            parts.extend(load.urls.iter().map(|url| Self {
                name: url.url.clone(),
                outcomes: url.outcomes.clone(),
                latency: url.latency.clone(),
                duration_s: load.duration_s,
                ..Self::default()
            }));
        }
        parts
    }

    /// The parts of repeated runs, each added up.
    pub fn sums_of<'a>(loads: impl Iterator<Item = &'a RunResult>) -> Vec<Self> {
        let mut sums: Vec<Self> = Vec::new();
        for part in loads.flat_map(Self::all_of) {
            match sums.iter_mut().find(|sum| sum.name == part.name) {
                Some(sum) => sum.add_repeat(&part),
                None => sums.push(part),
            }
        }
        sums
    }

    pub fn of_group(load: &RunResult, group: &GroupResult) -> Self {
        Self {
            name: group.name.clone(),
            outcomes: group.outcomes.clone(),
            latency: group.latency.clone(),
            retries: group.retries,
            completions: group.visits.clone(),
            duration_s: load.duration_s,
        }
    }

    pub fn of_step(load: &RunResult, group: &GroupResult, step: &StepResult) -> Self {
        Self {
            name: group.full_name(step),
            outcomes: step.outcomes.clone(),
            latency: step.latency.clone(),
            retries: step.retries,
            completions: step.runs.clone(),
            duration_s: load.duration_s,
        }
    }

    pub fn goodput(&self) -> f64 {
        self.outcomes.good as f64 / self.duration_s
    }

    /// NaN if there was no request.
    pub fn error_share(&self) -> f64 {
        self.outcomes.failed() as f64 / self.outcomes.total() as f64
    }

    /// NaN if no visit or run ended.
    pub fn completed_share(&self) -> f64 {
        self.completions.completed as f64 / self.completions.started as f64
    }

    pub fn latency_s(&self, percentile: f64) -> Option<f64> {
        Some(self.latency.percentile(percentile)?.as_secs_f64())
    }

    fn add_repeat(&mut self, other: &Self) {
        self.outcomes.merge(&other.outcomes);
        self.latency.merge(&other.latency);
        self.retries += other.retries;
        self.completions.merge(&other.completions);
        self.duration_s += other.duration_s;
    }
}
