//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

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

    /// `suffix` follows the name as it is.
    pub fn sample(&mut self, suffix: &str, value: impl Display) {
        let _ = writeln!(self.text, "highwater_{}{suffix} {value}", self.family);
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

fn escaped(label_value: &str) -> String {
    label_value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}
