//! A command line of `load`, taken apart so that it can be compared or passed on.

use clap::Args as _;
use clap::parser::ValueSource;

use super::Args;

#[derive(PartialEq, Eq)]
pub struct Flag {
    /// The long name, without its dashes. The URLs have none.
    pub name: Option<String>,
    /// Empty for a switch.
    pub values: Vec<String>,
    /// False for a default.
    pub is_given: bool,
}

/// The flags that have a value, from the words after the program's name. It checks no value, since
/// the files that they name may be on another machine.
pub fn of(words: &[String]) -> Vec<Flag> {
    let takes_values = |arg: &clap::Arg| arg.get_action().takes_values();
    // Parsing would stop at an unknown flag, so those of `sweep` are known too.
    let of_sweep = ["rates", "max-rate", "repeats", "settle", "name"];
    let mut command = Args::augment_args(clap::Command::new("load"))
        .args(of_sweep.map(|name| clap::Arg::new(name).long(name)))
        .arg(clap::Arg::new("output").long("output").short('o'))
        .ignore_errors(true)
        .mut_args(|arg| match takes_values(&arg) {
            true => arg.value_parser(clap::value_parser!(String)),
            false => arg,
        });
    let Ok(matches) = command.try_get_matches_from_mut(words) else {
        return Vec::new();
    };
    let flag = |arg: &clap::Arg| {
        let id = arg.get_id().as_str();
        let values = matches.try_get_raw(id).ok()??.filter(|_| takes_values(arg));
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
        (is_given || takes_values(arg)).then(|| Flag {
            name: arg.get_long().map(String::from),
            values: values.map(|value| value.to_string_lossy().into()).collect(),
            is_given,
        })
    };
    command.get_arguments().filter_map(flag).collect()
}

impl Flag {
    pub fn is_any(&self, names: &[&str]) -> bool {
        (self.name.as_deref()).is_some_and(|name| names.contains(&name))
    }

    pub fn words(&self) -> Vec<String> {
        match &self.name {
            None => self.values.clone(),
            Some(name) if self.values.is_empty() => vec![format!("--{name}")],
            Some(name) => (self.values.iter())
                .map(|value| format!("--{name}={value}"))
                .collect(),
        }
    }
}
