//! The figures of one URL of a load, or of one group or step of a scenario.

use crate::results::{Completions, Histogram, Outcomes, RunResult};

pub struct Part {
    /// A URL, `GROUP` or `GROUP/STEP`.
    pub name: String,
    pub outcomes: Outcomes,
    /// Of good replies.
    pub latency: Histogram,
    pub retries: u64,
    /// A group's visits, or a step's runs.
    pub completions: Completions,
}

impl Part {
    /// Each group followed by its steps, or else each URL of several.
    pub fn all_of(load: &RunResult) -> Vec<Self> {
        let part =
            |name, outcomes: &Outcomes, latency: &Histogram, retries, done: &Completions| Self {
                name,
                outcomes: outcomes.clone(),
                latency: latency.clone(),
                retries,
                completions: done.clone(),
            };
        let mut parts = Vec::new();
        for group in &load.groups {
            parts.push(part(
                group.name.clone(),
                &group.outcomes,
                &group.latency,
                group.retries,
                &group.visits,
            ));
            for step in group.steps.iter().filter(|_| group.steps.len() > 1) {
                let name = format!("{}/{}", group.name, step.name.trim_start_matches('/'));
                parts.push(part(
                    name,
                    &step.outcomes,
                    &step.latency,
                    step.retries,
                    &step.runs,
                ));
            }
        }
        if parts.is_empty() && load.urls.len() > 1 {
            let none = Completions::default();
            parts.extend(
                load.urls
                    .iter()
                    .map(|it| part(it.url.clone(), &it.outcomes, &it.latency, 0, &none)),
            );
        }
        parts
    }

    pub fn merge(&mut self, other: &Self) {
        self.outcomes.merge(&other.outcomes);
        self.latency.merge(&other.latency);
        self.retries += other.retries;
        self.completions.merge(&other.completions);
    }

    pub fn latency_s(&self, percentile: f64) -> Option<f64> {
        Some(self.latency.percentile(percentile)?.as_secs_f64())
    }
}
