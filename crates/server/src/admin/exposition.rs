//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use crate::telemetry::counters::LATENCY_BOUNDS;
use crate::telemetry::sum::Histogram;

/// Writes samples under the family that was declared last.
#[derive(Default)]
pub struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    pub fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        let _ = writeln!(
            self.text,
            "# HELP highwater_{name} {help}\n# TYPE highwater_{name} {kind}"
        );
        self
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "counter", help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "gauge", help)
    }

    pub fn value(&mut self, value: impl Display) {
        self.sample("", value);
    }

    pub fn by(
        &mut self,
        label: &str,
        values: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        for (key, value) in values {
            self.labelled([(label, &*key.to_string())], value);
        }
    }

    pub fn labelled<'a>(
        &mut self,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
        value: impl Display,
    ) {
        let label = |(name, text)| format!(r#"{name}="{}""#, escaped(text));
        let labels = Vec::from_iter(labels.into_iter().map(label)).join(",");
        self.sample(&format!("{{{labels}}}"), value);
    }

    /// `labels` is empty, or pairs that are separated by commas.
    pub fn latencies(&mut self, labels: &str, latency: &Histogram) {
        let (before_bound, alone) = match labels {
            "" => Default::default(),
            _ => (format!("{labels},"), format!("{{{labels}}}")),
        };
        let bounds = LATENCY_BOUNDS.map(|bound| bound.as_secs_f64().to_string());
        let bounds = bounds.into_iter().chain(["+Inf".into()]);
        for (bound, count) in bounds.zip(latency.cumulative) {
            self.sample(&format!(r#"_bucket{{{before_bound}le="{bound}"}}"#), count);
        }
        self.sample(&format!("_sum{alone}"), latency.sum_s);
        self.sample(&format!("_count{alone}"), latency.count());
    }

    /// `suffix` follows the name as it is.
    pub fn sample(&mut self, suffix: &str, value: impl Display) {
        let _ = writeln!(self.text, "highwater_{}{suffix} {value}", self.family);
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

pub fn escaped(label_value: &str) -> String {
    label_value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}
