//! The tunable settings by name, as `/settings` shows and takes them.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde_json::Value;

use crate::config::{AcceptLimit, Dispatch, Model, WorkOrder, name_of, values};
use crate::telemetry::error_log;
use crate::telemetry::status::ServerStatus;
use crate::telemetry::tuning::Tuning;

/// Values by key, both spelt as on the command line.
pub type Tunables = BTreeMap<String, String>;

#[derive(Clone, Copy, ValueEnum)]
enum Key {
    AcceptCount,
    Order,
    TargetDelay,
}

/// The tunable settings that have an effect on this server, with their current values.
pub fn in_force(watch: &ServerStatus) -> Tunables {
    let tuning = watch.table.tuning();
    let keys = Key::value_variants()
        .iter()
        .filter(|key| key.check(&watch.dispatch).is_ok());
    keys.map(|key| (name_of(key), key.show(tuning))).collect()
}

/// Makes all of the changes in a JSON object, or none.
pub fn change(watch: &ServerStatus, json: &[u8]) -> Result<(), String> {
    let changes: BTreeMap<String, Value> = serde_json::from_slice(json)
        .map_err(|error| format!("the body must be a JSON object of settings: {error}"))?;
    let before = watch.table.tuning();
    let (mut tuning, mut news) = (before, Vec::new());
    for (name, value) in changes {
        let key = Key::from_str(&name, false).map_err(|_| {
            let keys: Vec<String> = Key::value_variants().iter().map(name_of).collect();
            format!(
                "cannot tune {name:?}: a running server can change only {}",
                keys.join(", ")
            )
        })?;
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        key.check(&watch.dispatch)
            .map_err(|why| format!("cannot tune {name}: {why}"))?;
        key.set(&text, &mut tuning, watch.dispatch.model)
            .map_err(|why| format!("cannot set {name} to {text:?}: {why}"))?;
        news.push(format!(
            "{name}={} (was {})",
            key.show(tuning),
            key.show(before)
        ));
    }
    if tuning != before {
        watch.table.set_tuning(tuning);
        error_log::post(format!("tuned {}", news.join(", ")));
    }
    Ok(())
}

impl Key {
    fn check(self, dispatch: &Dispatch) -> Result<(), String> {
        match (self, dispatch.model) {
            (Self::TargetDelay, Model::Event) if dispatch.admission.is_none() => {
                Err("it has no effect while admission control is off".into())
            }
            (_, Model::Event) | (Self::AcceptCount, Model::ThreadPool) => Ok(()),
            (_, model) => Err(format!("it has no effect with --model {model}")),
        }
    }

    fn show(self, tuning: Tuning) -> String {
        match self {
            Self::AcceptCount => tuning.accept_limit.to_string(),
            Self::Order => name_of(&tuning.order),
            Self::TargetDelay => match tuning.target_delay.as_micros() {
                micros if micros % 1000 == 0 => format!("{}ms", micros / 1000),
                micros => format!("{micros}us"),
            },
        }
    }

    fn set(self, text: &str, tuning: &mut Tuning, model: Model) -> Result<(), &'static str> {
        match self {
            Self::AcceptCount => match text.parse()? {
                AcceptLimit::Auto if model != Model::Event => {
                    return Err("only the event model has it");
                }
                limit => tuning.accept_limit = limit,
            },
            Self::Order => {
                tuning.order = WorkOrder::from_str(text, false)
                    .map_err(|_| "give ready, fifo, lifo or srpt")?;
            }
            Self::TargetDelay => tuning.target_delay = values::target_delay(text)?,
        }
        Ok(())
    }
}
