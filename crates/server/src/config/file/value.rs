//! One value of the file, with its key and line for error messages.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use bytes::Bytes;
use toml::Spanned;
use toml::de::DeValue;

use super::{Document, Error, Result, Table, environment, nginx};
use crate::config::{FieldTemplate, is_one_placeholder};

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub document: &'a Document,
    pub key: &'a str,
    raw: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub(super) fn new(document: &'a Document, key: &'a str, raw: &'a Spanned<DeValue<'a>>) -> Self {
        Self { document, key, raw }
    }

    /// `FILE:LINE: key: cause`.
    pub fn error(&self, cause: impl Display) -> Error {
        match self.key {
            "" => self.blame(cause),
            key => self.blame(format_args!("{key}: {cause}")),
        }
    }

    /// As [`Self::error`], for a cause that names the key itself.
    pub fn blame(&self, cause: impl Display) -> Error {
        self.document.error(self.raw.span().start, cause)
    }

    pub fn line(&self) -> usize {
        self.document.line_at(self.raw.span().start)
    }

    /// Its line, and its file if that is not the file of `from`.
    pub fn place_from(&self, from: &Self) -> String {
        match std::ptr::eq(self.document, from.document) {
            true => format!("line {}", self.line()),
            false => format!("line {} of {}", self.line(), self.document.name().display()),
        }
    }

    /// A string, with the environment's variables put in.
    pub fn string(&self) -> Result<String> {
        match self.raw.get_ref() {
            DeValue::String(text) => nginx::refuse_variables(text)
                .and_then(|text| environment::expand(&text))
                .map_err(|cause| self.error(cause)),
            _ => Err(self.is_not("a string in quotes")),
        }
    }

    /// A string or a whole number, as it would be written after a flag.
    pub fn text(&self) -> Result<String> {
        match self.raw.get_ref() {
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|cause| self.error(cause)),
            DeValue::String(_) => self.string(),
            _ => Err(self.is_not("a string in quotes or a whole number")),
        }
    }

    /// As [`Self::text`], for a value that is sent as it is. A placeholder such as Caddy's
    /// `{remote_host}` would not be filled in, and is refused.
    pub fn literal(&self) -> Result<String> {
        let text = self.text()?;
        match is_one_placeholder(&text) {
            true => Err(self.error("only redirects, rewrites and headers have placeholders")),
            false => Ok(text),
        }
    }

    /// A header's value.
    pub fn field_template(&self) -> Result<FieldTemplate> {
        FieldTemplate::parse(&self.text()?).map_err(|cause| self.error(cause))
    }

    /// Reads it with the parser of a flag.
    pub fn parse<T, E: Display>(
        &self,
        parser: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        let text = self.text()?;
        parser(&text).map_err(|cause| self.error(format_args!("{text:?} is not valid: {cause}")))
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<u32> {
        self.parse(|text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("give a number from {} to {}", range.start(), range.end()))
        })
    }

    /// `Some` only for a bare `true` or `false`.
    pub fn as_bool(&self) -> Option<bool> {
        self.raw.get_ref().as_bool()
    }

    /// Also in quotes, which is how a variable gives it.
    pub fn boolean(&self) -> Result<bool> {
        match self.raw.get_ref() {
            DeValue::Boolean(value) => Ok(*value),
            DeValue::String(_) => self.parse(|text| text.parse().or(Err("give true or false"))),
            _ => Err(self.is_not("true or false")),
        }
    }

    /// Absolute. A relative one starts from the file's directory.
    pub fn path(&self) -> Result<PathBuf> {
        match &*self.string()? {
            "" => Err(self.error("the path is empty")),
            path => Ok(self.document.resolve(path)),
        }
    }

    /// The contents of the file that it names.
    pub fn contents(&self) -> Result<Bytes> {
        let path = self.path()?;
        self.document
            .input(&path)
            .map_err(|error| self.error(format_args!("cannot read {}: {error}", path.display())))
    }

    /// The items of a list. Any other value is a list of one.
    pub fn list(&self) -> Vec<Self> {
        match self.raw.get_ref() {
            DeValue::Array(items) => items.iter().map(|raw| Self { raw, ..*self }).collect(),
            _ => vec![*self],
        }
    }

    pub fn is_table(&self) -> bool {
        self.raw.get_ref().is_table()
    }

    /// A table that may have only these keys.
    pub fn table(&self, keys: &[&[&str]]) -> Result<Table<'a>> {
        Table::new(*self, keys)
    }

    /// The values of a table whose keys are the user's own, in the file's order.
    pub fn entries(&self) -> Result<Vec<Self>> {
        let DeValue::Table(table) = self.raw.get_ref() else {
            return Err(self.is_not("a table"));
        };
        let mut entries: Vec<Self> = table
            .iter()
            .map(|(key, raw)| Self::new(self.document, key.get_ref(), raw))
            .collect();
        entries.sort_by_key(|entry| entry.raw.span().start);
        Ok(entries)
    }

    fn is_not(&self, wanted: &str) -> Error {
        let found = match self.raw.get_ref() {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) => "a number",
            DeValue::Float(_) => "a fraction",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.error(format_args!("give {wanted}, not {found}"))
    }
}
