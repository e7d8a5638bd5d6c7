//! The named numbers that rules and charts read from a run: the lab's, and the study's own.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Figure;
use crate::results::study::check_known;
use crate::results::study::formula::{Formula, Operator, Reading};
use crate::units::Unit;

/// The parts of a run, with one of which every path begins.
const ROOTS: [&str; 6] = ["run.", "load.", "group.", "server.", "counters.", "micro."];

/// The lab's figures, and then the study's.
pub struct Figures(Vec<(String, Figure, Formula)>);

impl Figures {
    pub fn with(own: &BTreeMap<String, Figure>) -> Result<Self> {
        let built_in: BTreeMap<String, toml::Spanned<Figure>> =
            toml::from_str(include_str!("figures.toml"))?;
        let mut in_order: Vec<_> = built_in.iter().collect();
        in_order.sort_by_key(|(_, figure)| figure.span().start);
        let in_order = (in_order.into_iter()).map(|(name, figure)| (name, figure.get_ref()));
        let mut figures = Vec::new();
        for (name, figure) in in_order.chain(own) {
            let mut add = || {
                let is_word = name.starts_with(char::is_alphabetic)
                    && name.chars().all(|c| c.is_alphanumeric() || c == '_');
                ensure!(is_word, "its name may have only letters, digits and `_`");
                let taken = figures.iter().any(|(known, _, _)| known == name);
                ensure!(!taken, "the lab has a figure of that name");
                let formula = Formula::parse(&figure.is)?;
                for reading in formula.readings() {
                    check_reading(reading, built_in.keys().collect())?;
                }
                figures.push((name.clone(), figure.clone(), formula));
                Ok(())
            };
            add().with_context(|| format!("in the figure {name}"))?;
        }
        Ok(Self(figures))
    }

    /// Refuses a path to a field that no run has. Saved results skip this, since a newer lab may
    /// have written them.
    pub fn check_paths(&self) -> Result<()> {
        let example_run = super::sample::example_run();
        for (name, _, formula) in &self.0 {
            for Reading { name: path, .. } in formula.readings() {
                // Only the server knows what it will count.
                if path.contains('.') && !path.starts_with("counters.") {
                    check_path(path, &example_run)
                        .with_context(|| format!("in the figure {name}"))?;
                }
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<&Figure> {
        let names = self.0.iter().map(|(name, ..)| name);
        check_known("figure", [&name.to_owned()], names.collect())?;
        Ok(&self.find(name).expect("it is known").1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Figure)> {
        (self.0.iter()).map(|(name, figure, _)| (name.as_str(), figure))
    }

    /// A figure, or a field by its path, where the run has it.
    pub fn read(&self, name: &str, run: &Value) -> Option<f64> {
        match self.find(name) {
            Some((.., formula)) => formula.value(&|reading| self.read(&reading.name, run)),
            None => (run.pointer(&format!("/{}", name.replace('.', "/"))))?.as_f64(),
        }
    }

    /// The unit of a formula's result. `None` for a bare number.
    pub fn unit(&self, formula: &Formula) -> Option<Unit> {
        match formula {
            Formula::Number(_) => None,
            Formula::Reading(reading) => Some(self.find(&reading.name)?.1.unit),
            Formula::Operation(left, operator, right) => {
                match (self.unit(left), operator, self.unit(right)) {
                    (Some(a), Operator::Divide, Some(b)) if a == b => Some(Unit::Ratio),
                    (Some(_), Operator::Divide | Operator::Multiply, Some(_)) => Some(Unit::Plain),
                    (a, _, b) => a.or(b),
                }
            }
        }
    }

    fn find(&self, name: &str) -> Option<&(String, Figure, Formula)> {
        self.0.iter().find(|(known, ..)| known == name)
    }
}

fn check_path(path: &str, example_run: &Value) -> Result<()> {
    let mut value = example_run;
    for (depth, part) in path.split('.').enumerate() {
        // The example has the one key 0 for any index, status or group.
        let is_any = part.parse::<usize>().is_ok() || (depth == 1 && path.starts_with("group."));
        let found = match value {
            Value::Array(items) if is_any => items.first(),
            Value::Object(fields) => fields.get(if is_any { "0" } else { part }),
            _ => None,
        };
        value = found.with_context(|| {
            let fields = value.as_object().into_iter().flat_map(|it| it.keys());
            let fields = Vec::from_iter(fields.map(String::as_str)).join(", ");
            let hint = (!fields.is_empty()).then(|| format!(" (there are: {fields})"));
            format!(
                "a run has no field {part} in {path}{}",
                hint.unwrap_or_default()
            )
        })?;
    }
    ensure!(
        value.is_number() || value.is_null(),
        "{path} is not a number"
    );
    Ok(())
}

/// A study's figures cannot read each other, so none is defined in a circle.
fn check_reading(reading: &Reading, built_in: Vec<&String>) -> Result<()> {
    let name = &reading.name;
    ensure!(
        reading.filter.is_empty() && reading.pick.is_none(),
        "a figure is of one run, so it takes no [...], max() or min()"
    );
    if !name.contains('.') {
        return check_known("built-in figure", [name], built_in);
    }
    ensure!(
        ROOTS.iter().any(|root| name.starts_with(root)),
        "the path {name} must begin with load., group., server. or counters."
    );
    Ok(())
}
