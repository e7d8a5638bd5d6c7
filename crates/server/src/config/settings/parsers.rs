//! Parsers that serve both a flag (as clap's `TypedValueParser`) and a key (as [`FromFile`]).
//! Any `fn(&str) -> Result<T, E>` is one.

use std::ffi::OsStr;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::builder::{
    BoolValueParser, EnumValueParser, PathBufValueParser, PossibleValue, PossibleValuesParser,
    TypedValueParser,
};
use clap::{Arg, Command, ValueEnum};
use highwater_io::{DriverKind, Eagerness, SendMethod};

use crate::config::file::{Result, Value};
use crate::config::{Address, name_of, values};

/// `None` is `auto`. Without the alias, clap would treat the flag's value as optional.
pub type DriverChoice = Option<DriverKind>;

pub const SWITCH: Keywords<bool> = Keywords(&[("on", true), ("off", false)]);
pub const ADMISSION: Keywords<bool> = Keywords(&[("auto", true), ("off", false)]);
pub const EAGERNESS: Keywords<Eagerness> = Keywords(&[
    ("auto", Eagerness::Auto),
    ("on", Eagerness::On),
    ("off", Eagerness::Off),
]);
pub const DRIVERS: Keywords<DriverChoice> = Keywords(&[
    ("auto", None),
    ("uring", Some(DriverKind::Uring)),
    ("epoll", Some(DriverKind::Epoll)),
    ("epoll-level", Some(DriverKind::EpollLevel)),
    ("poll", Some(DriverKind::Poll)),
    ("select", Some(DriverKind::Select)),
    ("rtsig", Some(DriverKind::Rtsig)),
    ("hybrid", Some(DriverKind::Hybrid)),
]);
pub const SEND_METHODS: Keywords<SendMethod> = Keywords(&[
    ("auto", SendMethod::Auto),
    ("copy", SendMethod::Copy),
    ("writev", SendMethod::Writev),
    ("mmap", SendMethod::Mmap),
    ("sendfile", SendMethod::Sendfile),
    ("splice", SendMethod::Splice),
]);

/// Reads one value of the configuration file.
pub trait FromFile<T> {
    fn read(&self, value: &Value<'_>) -> Result<T>;
}

/// A field of the settings: a single value, an optional one, or a list.
pub trait Fill<T> {
    fn fill(&mut self, value: &Value<'_>, read: impl Fn(&Value<'_>) -> Result<T>) -> Result<()>;
}

impl<T> Fill<T> for T {
    fn fill(&mut self, value: &Value<'_>, read: impl Fn(&Value<'_>) -> Result<T>) -> Result<()> {
        read(value).map(|one| *self = one)
    }
}

impl<T> Fill<T> for Option<T> {
    fn fill(&mut self, value: &Value<'_>, read: impl Fn(&Value<'_>) -> Result<T>) -> Result<()> {
        read(value).map(|one| *self = Some(one))
    }
}

impl<T> Fill<T> for Vec<T> {
    fn fill(&mut self, value: &Value<'_>, read: impl Fn(&Value<'_>) -> Result<T>) -> Result<()> {
        *self = value.list().iter().map(read).collect::<Result<_>>()?;
        Ok(())
    }
}

impl<T, E: Display, F: Fn(&str) -> std::result::Result<T, E>> FromFile<T> for F {
    fn read(&self, value: &Value<'_>) -> Result<T> {
        value.parse(self)
    }
}

impl FromFile<bool> for BoolValueParser {
    fn read(&self, value: &Value<'_>) -> Result<bool> {
        value.boolean()
    }
}

impl FromFile<PathBuf> for PathBufValueParser {
    fn read(&self, value: &Value<'_>) -> Result<PathBuf> {
        value.path()
    }
}

impl<T: ValueEnum + Send + Sync> FromFile<T> for EnumValueParser<T> {
    fn read(&self, value: &Value<'_>) -> Result<T> {
        let names = T::value_variants().iter().map(name_of);
        value.parse(|text| T::from_str(text, false).map_err(|_| give_one_of(names)))
    }
}

/// The words that a setting takes, each with its meaning.
#[derive(Clone, Copy)]
pub struct Keywords<T: 'static>(&'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Keywords<T> {
    pub fn word_for(self, meaning: T) -> String {
        let found = self.0.iter().find(|(_, it)| *it == meaning);
        found.expect("a word for every value").0.into()
    }

    fn meaning_of(self, word: &str) -> Option<T> {
        Some(self.0.iter().find(|(it, _)| *it == word)?.1)
    }

    fn words(self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(word, _)| *word)
    }
}

impl<T: Copy + PartialEq> FromFile<T> for Keywords<T> {
    fn read(&self, value: &Value<'_>) -> Result<T> {
        let parse = |word: &str| {
            let meaning = self.meaning_of(word);
            meaning.ok_or_else(|| give_one_of(self.words().map(String::from)))
        };
        // Where `off` is a word, a bare `true` and `false` stand for `on` and `off`.
        match value.as_bool().filter(|_| self.meaning_of("off").is_some()) {
            Some(on) => parse(&SWITCH.word_for(on)).map_err(|cause| value.error(cause)),
            None => value.parse(parse),
        }
    }
}

impl<T: Copy + PartialEq + Send + Sync> TypedValueParser for Keywords<T> {
    type Value = T;

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, text: &OsStr) -> Parsed<T> {
        let word = PossibleValuesParser::new(self.words()).parse_ref(command, flag, text)?;
        Ok(self.meaning_of(&word).expect("one of the words"))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.words().map(PossibleValue::new)))
    }
}

type Parsed<T> = std::result::Result<T, clap::Error>;

/// A path, `-` for standard output, or `off`.
#[derive(Clone)]
pub struct PathOrStdout;

impl FromFile<PathBuf> for PathOrStdout {
    fn read(&self, value: &Value<'_>) -> Result<PathBuf> {
        match &*value.string()? {
            word @ ("-" | "off") => Ok(word.into()),
            _ => value.path(),
        }
    }
}

impl From<PathOrStdout> for clap::builder::ValueParser {
    fn from(_: PathOrStdout) -> Self {
        Self::path_buf()
    }
}

/// The admin interface's address. In the file, a socket's path is relative to the file.
#[derive(Clone)]
pub struct SocketAddress;

impl FromFile<Address> for SocketAddress {
    fn read(&self, value: &Value<'_>) -> Result<Address> {
        let address = value.parse(values::admin_address)?;
        Ok(value.document.resolve_address(address))
    }
}

impl From<SocketAddress> for clap::builder::ValueParser {
    fn from(_: SocketAddress) -> Self {
        values::admin_address.into()
    }
}

pub fn number(
    range: RangeInclusive<u32>,
) -> impl Fn(&str) -> std::result::Result<usize, String> + Clone {
    move |text| match text.parse() {
        Ok(number) if range.contains(&number) => Ok(number as usize),
        _ => Err(format!("{text} is not in {range:?}")),
    }
}

pub fn count(max: u32) -> impl Fn(&str) -> std::result::Result<NonZeroUsize, String> + Clone {
    move |text| Ok(NonZeroUsize::new(number(1..=max)(text)?).expect("at least 1"))
}

fn give_one_of(words: impl Iterator<Item = String>) -> String {
    format!("give one of {}", Vec::from_iter(words).join(", "))
}
