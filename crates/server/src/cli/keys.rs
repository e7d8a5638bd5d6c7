//! Flags as keys of the configuration file. A key is spelt as its flag and handed to the flag's own
//! parser, so the two cannot differ.

use std::any::TypeId;
use std::error::Error as _;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::config::file::{Error, Result, Value};

/// The first asks for no server, and the others have keys on listeners and sites.
const NOT_KEYS: &[&str] = &[
    "print-config",
    "proxy-protocol",
    "tls",
    "tls-cert",
    "tls-key",
    "acme-host",
    "redirect-http",
    "hsts",
];

/// The flags of `A`.
pub struct Keys<A>(Command, PhantomData<A>);

impl<A: clap::Args> Keys<A> {
    pub fn new() -> Self {
        let bare = Command::new("").no_binary_name(true);
        let mut command = A::augment_args(bare.disable_help_flag(true));
        command.build();
        Self(command, PhantomData)
    }

    pub fn names(&self) -> Vec<&str> {
        let flags = self.0.get_arguments().filter_map(Arg::get_long);
        flags.filter(|name| !NOT_KEYS.contains(name)).collect()
    }

    /// Each of `given` has one of [`Self::names`] for its key.
    pub fn read(&self, given: &[Value<'_>]) -> Result<A> {
        let spelt = given.iter().map(|value| self.spell(value));
        let flags = spelt.collect::<Result<Vec<_>>>()?;
        let error = match self.parse(&flags) {
            Ok(matches) => return Ok(A::from_arg_matches(&matches).expect("its own flags")),
            Err(error) => error,
        };
        // The key at fault is the first with which the same error appears.
        let fails_alike = |count: &usize| {
            let early = self.parse(&flags[..=*count]).err();
            early.is_some_and(|early| early.to_string() == error.to_string())
        };
        let at_fault = (0..given.len()).find(fails_alike).unwrap_or(0);
        Err(given[at_fault].error(self.cause(&error)))
    }

    /// Puts a complaint about flags on the line of the first key that it names.
    pub fn blame(&self, error: &anyhow::Error, top: Value<'_>) -> Error {
        let (text, given) = (format!("{error:#}"), top.entries().unwrap_or_default());
        let mut named = text.split("--").skip(1).map(leading_name);
        let at_fault = named.find_map(|name| given.iter().find(|value| value.key == name));
        at_fault.unwrap_or(&top).blame(self.in_keys(&text))
    }

    fn parse(&self, flags: &[Vec<OsString>]) -> clap::error::Result<ArgMatches> {
        self.0.clone().try_get_matches_from(flags.concat())
    }

    fn spell(&self, value: &Value<'_>) -> Result<Vec<OsString>> {
        let mut flags = self.0.get_arguments();
        let flag = flags.find(|flag| flag.get_long() == Some(value.key));
        let flag = flag.expect("a known key");
        let items = match flag.get_action() {
            ArgAction::SetTrue if value.boolean()? => {
                return Ok(vec![format!("--{}", value.key).into()]);
            }
            ArgAction::SetTrue => Vec::new(),
            ArgAction::Append => value.list(),
            _ => vec![*value],
        };
        let spell_item = |item| {
            let mut spelt = OsString::from(format!("--{}=", value.key));
            spelt.push(argument(flag, item)?);
            Ok(spelt)
        };
        items.iter().map(spell_item).collect()
    }

    fn cause(&self, error: &clap::Error) -> String {
        let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
        let flag = |kind| leading_name(context(kind).trim_start_matches('-')).to_owned();
        let (given, words) = (
            context(ContextKind::InvalidValue),
            context(ContextKind::ValidValue),
        );
        match (error.kind(), error.source()) {
            (ErrorKind::MissingRequiredArgument, _) => {
                format!("it needs `{}` too", flag(ContextKind::InvalidArg))
            }
            (ErrorKind::ArgumentConflict, _) => format!(
                "`{}` and `{}` cannot both be given",
                flag(ContextKind::InvalidArg),
                flag(ContextKind::PriorArg)
            ),
            (_, Some(cause)) => format!("{given:?} is not valid: {cause}"),
            _ if !words.is_empty() => format!("{given:?} is not valid: give one of {words}"),
            _ => format!("{given:?} is not valid"),
        }
    }

    /// Respells the flags in a message.
    fn in_keys(&self, text: &str) -> String {
        let mut pieces = text.split("--");
        let mut respelt = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let name = leading_name(piece);
            if name == "listen" || self.names().contains(&name) {
                respelt.extend(["`", name, "`", &piece[name.len()..]]);
            } else {
                respelt.extend(["--", piece]);
            }
        }
        respelt
    }
}

/// What follows the flag, with any path made relative to the file.
fn argument(flag: &Arg, value: &Value<'_>) -> Result<OsString> {
    let is_switch = |word: &clap::builder::PossibleValue| word.get_name() == "off";
    if let Some(on) = value.as_bool()
        && flag.get_possible_values().iter().any(is_switch)
    {
        return Ok(if on { "on" } else { "off" }.into());
    }
    let text = value.text()?;
    if flag.get_value_parser().type_id() == TypeId::of::<PathBuf>() && text != "-" {
        return Ok(value.path()?.into());
    }
    Ok(match text.strip_prefix("unix:") {
        Some(path) if !path.is_empty() => {
            format!("unix:{}", value.document.resolve(path).display()).into()
        }
        _ => text.into(),
    })
}

fn leading_name(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    &text[..end.unwrap_or(text.len())]
}
