//! The parts of a reply that a step keeps, and the values that it takes from them.

use std::cell::OnceCell;

use anyhow::{Context, Result, bail, ensure};
use regex::bytes::Regex;
use serde_json::Value;

use super::cookies::Jar;
use super::document::CaptureTable;
use super::step::Step;

/// Values are looked for in this much of a body.
const MAX_BODY_BYTES: usize = 8 << 20;
/// The header fields that every step keeps.
pub const VISITOR_FIELDS: [&str; 3] = ["set-cookie", "location", "retry-after"];

/// What has been kept of the reply that is being read.
#[derive(Default)]
pub struct Received {
    /// Values, each with the index of its name in [`Step::kept_fields`].
    fields: Vec<(usize, String)>,
    body: Vec<u8>,
    json: OnceCell<Option<Value>>,
}

pub struct Capture {
    pub variable: usize,
    pub source: Source,
    pub pattern: Option<Regex>,
}

pub enum Source {
    Body,
    JsonPointer(String),
    Header(String),
    Cookie(String),
}

impl Received {
    pub fn keep_field(&mut self, step: &Step, name: &[u8], value: &[u8]) {
        if let Some(index) = step.index_of_kept_field(name) {
            (self.fields).push((index, String::from_utf8_lossy(value).into()));
        }
    }

    pub fn keep_content(&mut self, step: &Step, content: &[u8]) {
        if step.reads_body {
            let room = MAX_BODY_BYTES - self.body.len();
            (self.body).extend_from_slice(&content[..content.len().min(room)]);
        }
    }

    pub(super) fn fields(&self, step: &Step, name: &str) -> impl Iterator<Item = &str> {
        let wanted = (self.fields.first()).and_then(|_| step.index_of_kept_field(name.as_bytes()));
        let fields = self.fields.iter();
        fields.filter_map(move |(index, value)| (Some(*index) == wanted).then_some(&**value))
    }

    pub(super) fn json_at(&self, pointer: &str) -> Option<&Value> {
        let parse = || serde_json::from_slice(&self.body).ok();
        self.json.get_or_init(parse).as_ref()?.pointer(pointer)
    }
}

impl Capture {
    pub fn parse(variable: usize, table: &CaptureTable) -> Result<Self> {
        let source = match (&table.json, &table.header, &table.cookie) {
            (Some(pointer), None, None) => Source::JsonPointer(json_pointer(pointer)?),
            (None, Some(name), None) => Source::Header(name.to_ascii_lowercase()),
            (None, None, Some(name)) => Source::Cookie(name.clone()),
            (None, None, None) if table.pattern.is_some() => Source::Body,
            _ => bail!("a capture takes one of `json`, `header` and `cookie`, or a `pattern`"),
        };
        let pattern = table.pattern.as_deref().map(Regex::new).transpose();
        Ok(Self {
            variable,
            source,
            pattern: pattern.context("the pattern is no regular expression")?,
        })
    }

    pub fn value(&self, step: &Step, received: &Received, jar: &Jar) -> Option<String> {
        match &self.source {
            Source::Body => self.narrow(&received.body),
            Source::Cookie(name) => self.narrow(jar.value(name)?.as_bytes()),
            Source::Header(name) => {
                (received.fields(step, name)).find_map(|value| self.narrow(value.as_bytes()))
            }
            Source::JsonPointer(pointer) => match received.json_at(pointer)? {
                Value::Null => None,
                Value::String(text) => self.narrow(text.as_bytes()),
                other => self.narrow(other.to_string().as_bytes()),
            },
        }
    }

    /// The pattern's first group that took part, or its whole match if it has no group.
    fn narrow(&self, text: &[u8]) -> Option<String> {
        let found = match &self.pattern {
            Some(pattern) => {
                let groups = pattern.captures(text)?;
                groups
                    .iter()
                    .skip(usize::from(groups.len() > 1))
                    .flatten()
                    .next()?
                    .as_bytes()
            }
            None => text,
        };
        Some(String::from_utf8_lossy(found).into())
    }
}

pub fn json_pointer(text: &str) -> Result<String> {
    ensure!(
        text.is_empty() || text.starts_with('/'),
        "{text:?} is not a JSON pointer such as /items/0/id"
    );
    Ok(text.into())
}
