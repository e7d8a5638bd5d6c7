//! A scenario file as TOML, and errors that name the line of the value at fault.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use serde::Deserialize;
use toml::{Spanned, Value};

/// Any value, so that `rate = 50` and `rate = "50"` go through the parser of the flag.
pub type Field = Spanned<Value>;
pub type Fields = BTreeMap<String, Field>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Root {
    #[serde(default)]
    group: Vec<Spanned<GroupTable>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a [[group]]"
)]
pub struct GroupTable {
    pub name: Option<Field>,
    pub rate: Option<Field>,
    pub users: Option<Field>,
    pub ramp_to: Option<Field>,
    pub spike: Option<Field>,
    pub burst: Option<Field>,
    pub arrivals: Option<Field>,
    pub timeout: Option<Field>,
    pub protocol: Option<Field>,
    pub connections: Option<Field>,
    pub pipeline: Option<Field>,
    pub source: Option<Field>,
    pub forwarded_for: Option<Field>,
    pub data: Option<Field>,
    #[serde(default)]
    pub headers: Fields,
    pub retry: Option<RetryTable>,
    #[serde(default)]
    pub step: Vec<Spanned<StepTable>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a table such as { attempts = 3 }"
)]
pub struct RetryTable {
    pub attempts: Field,
    pub backoff: Option<Field>,
    pub max_backoff: Option<Field>,
    pub on: Option<Field>,
    pub retry_after: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "a [[group.step]]"
)]
pub struct StepTable {
    pub name: Option<Field>,
    pub method: Option<Field>,
    pub path: Option<Field>,
    pub headers: Fields,
    pub body: Option<Field>,
    pub body_file: Option<Field>,
    pub json: Option<Field>,
    pub form: Option<Fields>,
    pub expect_status: Option<Field>,
    pub expect_body: Option<Field>,
    pub expect_json: Fields,
    pub capture: BTreeMap<String, Spanned<CaptureTable>>,
    pub think: Option<Field>,
    pub repeat: Option<Field>,
    pub parallel: Option<Field>,
    pub choice: Vec<Spanned<StepTable>>,
    pub weight: Option<Field>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { json = \"/token\" }"
)]
pub struct CaptureTable {
    pub json: Option<String>,
    pub header: Option<String>,
    pub cookie: Option<String>,
    pub pattern: Option<String>,
}

pub struct Document<'a> {
    text: &'a str,
    path: &'a Path,
    named_files: RefCell<Vec<PathBuf>>,
}

impl<'a> Document<'a> {
    pub fn new(text: &'a str, path: &'a Path) -> Self {
        Self {
            text,
            path,
            named_files: RefCell::default(),
        }
    }

    /// At least one.
    pub fn groups(&self) -> Result<Vec<Spanned<GroupTable>>> {
        let root: Root = toml::from_str(self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let hint = match error.message() {
                "invalid type: map, expected a sequence" => {
                    ": write [[group]] and [[group.step]] with two brackets"
                }
                _ => "",
            };
            anyhow!("{}: {}{hint}", self.location_of(offset), error.message())
        })?;
        match root.group.is_empty() {
            true => Err(anyhow!("{} has no [[group]]", self.path.display())),
            false => Ok(root.group),
        }
    }

    /// Such as `shop.toml, line 12`.
    pub fn location<T>(&self, item: &Spanned<T>) -> String {
        self.location_of(item.span().start)
    }

    pub fn error<T>(&self, item: &Spanned<T>, reason: impl Display) -> Error {
        anyhow!("{}: {reason:#}", self.location(item))
    }

    /// Parses a field that holds one string or number.
    pub fn parse<T, E: Display>(
        &self,
        field: &Field,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        let text = self.scalar(field, field.get_ref())?;
        parser(&text).map_err(|reason| self.error(field, reason))
    }

    pub fn optional<T, E: Display>(
        &self,
        field: &Option<Field>,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        (field.as_ref().map(|field| self.parse(field, parser))).transpose()
    }

    /// The items of an array, or the one value of any other field.
    pub fn items(&self, field: &Field) -> Result<Vec<String>> {
        match field.get_ref() {
            Value::Array(values) => {
                (values.iter().map(|value| self.scalar(field, value))).collect()
            }
            value => Ok(vec![self.scalar(field, value)?]),
        }
    }

    /// Parses a list that is written as an array or, as for a flag, with commas.
    pub fn list<T, E: Display>(
        &self,
        field: &Option<Field>,
        parser: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<Vec<T>>> {
        let Some(field) = field else {
            return Ok(None);
        };
        let parse = |item: &str| parser(item.trim()).map_err(|reason| self.error(field, reason));
        let items = self.items(field)?.join(",");
        items.split(',').map(parse).collect::<Result<_>>().map(Some)
    }

    /// The path of a file that the scenario names, relative to the scenario's directory.
    pub fn named_file(&self, name: &str) -> PathBuf {
        let path = self.path.parent().unwrap_or(Path::new("")).join(name);
        self.named_files.borrow_mut().push(path.clone());
        path
    }

    pub fn into_named_files(self) -> Vec<PathBuf> {
        self.named_files.into_inner()
    }

    fn scalar(&self, field: &Field, value: &Value) -> Result<String> {
        match value {
            Value::String(text) => Ok(text.clone()),
            Value::Array(_) | Value::Table(_) => {
                Err(self.error(field, "give a string or a number"))
            }
            Value::Datetime(time) => Ok(time.to_string()),
            number => Ok(number.to_string()),
        }
    }

    fn location_of(&self, offset: usize) -> String {
        let before = self.text.bytes().take(offset);
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        format!("{}, line {line}", self.path.display())
    }
}

/// The same value as JSON. A date becomes a string.
pub fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::String(text) => text.as_str().into(),
        Value::Integer(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Boolean(flag) => (*flag).into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => items.iter().map(to_json).collect(),
        Value::Table(table) => (table
            .iter()
            .map(|(key, value)| (key.as_str(), to_json(value))))
        .collect(),
    }
}
