//! Text with placeholders. A value from a data file or a reply is escaped for the place where it
//! lands, so it cannot change the structure of a request.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};
use serde::de::IgnoredAny;

use super::table::Table;
use crate::random::hash;

/// What is encoded in a whole request target.
const IN_TARGET: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'{')
    .add(b'}');
/// All but the unreserved characters of RFC 3986.
const IN_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const IN_PATH: &AsciiSet = &IN_COMPONENT.remove(b'/');

#[derive(Clone, Default)]
pub struct Template {
    parts: Vec<Part>,
}

/// The place that a template fills, and so how values are escaped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escape {
    None,
    /// A URL's path, and after a `?` its query.
    Path,
    /// A form that is already encoded, but for its placeholders.
    Form,
    /// One name or value of a form. The text around its placeholders is encoded too.
    FormField,
    Header,
    /// Inside a JSON string.
    Json,
    /// In JSON, outside any string. What is not one JSON value becomes a string.
    JsonValue,
    Xml,
}

/// What placeholders are filled from.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    /// The value of `{{seq}}`. It also chooses the table's row.
    pub number: u64,
    /// Templates with different slots get independent random values.
    pub slot: u64,
    pub seed: u64,
    pub table: &'a Table,
    /// Captured values, in the order of the names that the template was parsed with.
    pub variables: &'a [String],
}

#[derive(Clone)]
enum Part {
    Text(Bytes),
    Sequence,
    Random { low: u64, high: u64 },
    Column(usize, Escape),
    Variable(usize, Escape),
}

impl Escape {
    /// For a body with this `Content-Type`.
    pub fn for_media_type(media_type: &str) -> Self {
        match media_type.to_ascii_lowercase() {
            name if name.contains("json") => Self::Json,
            name if name.contains("x-www-form-urlencoded") => Self::Form,
            name if name.contains("xml") || name.contains("html") => Self::Xml,
            _ => Self::None,
        }
    }
}

impl Template {
    pub fn fixed(text: Bytes) -> Self {
        Self {
            parts: vec![Part::Text(text)],
        }
    }

    /// A file with no placeholder is sent byte for byte, whatever its encoding.
    pub fn of_file(path: &Path, parse: impl Fn(&str) -> Result<Self>) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        match String::from_utf8(crate::text::read_bytes(&bytes[..])?) {
            Ok(text) if text.contains("{{") => parse(&text),
            _ => Ok(Self::fixed(bytes.into())),
        }
    }

    pub fn parse(text: &str, place: Escape, table: &Table) -> Result<Self> {
        Self::parse_with_variables(text, place, table, None)
    }

    /// `variables` names a scenario's captures, which are placeholders too.
    pub fn parse_with_variables(
        text: &str,
        place: Escape,
        table: &Table,
        variables: Option<&[String]>,
    ) -> Result<Self> {
        ensure!(
            place != Escape::Header || fits_header(text),
            "it holds a control character"
        );
        let (mut parts, mut rest, mut escape) = (Vec::new(), text, place);
        let mut in_string = false;
        while let Some((before, after)) = rest.split_once("{{") {
            parts.push(literal(before, place));
            if place == Escape::Path && before.contains('?') {
                escape = Escape::Form;
            }
            if place == Escape::Json {
                in_string ^= has_odd_quotes(before);
                escape = if in_string {
                    Escape::Json
                } else {
                    Escape::JsonValue
                };
            }
            if let Some(after) = after.strip_prefix("{{") {
                parts.push(literal("{{", place));
                rest = after;
                continue;
            }
            let (name, after) = after
                .split_once("}}")
                .context("a {{ is never closed (for the two braces themselves, write {{{{)")?;
            let is_whole = before.is_empty() && after.is_empty() && parts.len() == 1;
            if is_whole && !matches!(place, Escape::Header | Escape::FormField) {
                // The value is the whole body, and not a string inside one.
                escape = Escape::None;
            }
            parts.push(placeholder(name.trim(), escape, table, variables)?);
            rest = after;
        }
        parts.push(literal(rest, place));
        Ok(Self { parts })
    }

    pub fn append(&mut self, other: Self) {
        self.parts.extend(other.parts);
    }

    pub fn is_fixed(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Text(_)))
    }

    pub fn reads_table(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::Column(..)))
    }

    /// Its text, with `1` for each placeholder.
    pub fn example(&self) -> String {
        let texts = self.parts.iter().map(|part| match part {
            Part::Text(text) => String::from_utf8_lossy(text),
            _ => "1".into(),
        });
        texts.collect()
    }

    /// The indexes of the variables that it reads.
    pub fn variables(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter_map(|part| match part {
            Part::Variable(index, _) => Some(*index),
            _ => None,
        })
    }

    /// The filled-in text. Without placeholders, nothing is copied.
    pub fn render(&self, values: Values) -> Bytes {
        if let [Part::Text(text)] = &self.parts[..] {
            return text.clone();
        }
        let mut text = Vec::with_capacity(64);
        self.write(values, &mut text);
        text.into()
    }

    pub fn write(&self, values: Values, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        for (position, part) in (0..).zip(&self.parts) {
            match *part {
                Part::Text(ref text) => out.extend_from_slice(text),
                Part::Sequence => out.extend_from_slice(digits.format(values.number).as_bytes()),
                Part::Random { low, high } => {
                    let bits = hash([values.seed, values.number, values.slot, position]);
                    let offset = (u128::from(bits) * (u128::from(high - low) + 1)) >> 64;
                    out.extend_from_slice(digits.format(low + offset as u64).as_bytes());
                }
                Part::Column(column, escape) => {
                    write_escaped(values.table.value(values.number, column), escape, out);
                }
                Part::Variable(index, escape) => {
                    write_escaped(&values.variables[index], escape, out);
                }
            }
        }
    }
}

/// Percent-encodes what cannot stand in a request's target, and leaves the rest as it is.
pub fn encode_target(text: &[u8], out: &mut Vec<u8>) {
    write_encoded(text, IN_TARGET, out);
}

pub fn write_escaped(value: &str, escape: Escape, out: &mut Vec<u8>) {
    let bytes = value.as_bytes();
    match escape {
        Escape::None | Escape::Header => out.extend_from_slice(bytes),
        Escape::Path => write_encoded(bytes, IN_PATH, out),
        Escape::Form | Escape::FormField => write_encoded(bytes, IN_COMPONENT, out),
        Escape::Json => {
            let opening_quote = out.len();
            serde_json::to_writer(&mut *out, value).expect("writing to memory cannot fail");
            out.pop();
            out.remove(opening_quote);
        }
        Escape::JsonValue if serde_json::from_str::<IgnoredAny>(value).is_ok() => {
            out.extend_from_slice(bytes)
        }
        Escape::JsonValue => {
            serde_json::to_writer(out, value).expect("writing to memory cannot fail")
        }
        Escape::Xml => {
            for &byte in bytes {
                match byte {
                    b'<' | b'>' | b'&' | b'"' | b'\'' => out.extend(format!("&#{byte};").bytes()),
                    _ => out.push(byte),
                }
            }
        }
    }
}

/// Whether JSON text has an odd number of quotes that no backslash escapes.
fn has_odd_quotes(text: &str) -> bool {
    let unescaped = text.replace(r"\\", "").replace("\\\"", "");
    unescaped.matches('"').count() % 2 == 1
}

fn write_encoded(text: &[u8], set: &'static AsciiSet, out: &mut Vec<u8>) {
    percent_encode(text, set).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

fn literal(text: &str, place: Escape) -> Part {
    let mut out = Vec::new();
    match place {
        Escape::Path => encode_target(text.as_bytes(), &mut out),
        Escape::FormField => write_escaped(text, place, &mut out),
        _ => out.extend_from_slice(text.as_bytes()),
    }
    Part::Text(out.into())
}

fn placeholder(
    text: &str,
    escape: Escape,
    table: &Table,
    variables: Option<&[String]>,
) -> Result<Part> {
    if let Some(index) = (variables.into_iter().flatten()).position(|name| name == text) {
        // Unlike a CSV value, a server's text may not add segments to a path.
        let escape = match escape {
            Escape::Path => Escape::Form,
            other => other,
        };
        return Ok(Part::Variable(index, escape));
    }
    match text
        .split_once(':')
        .map(|(kind, argument)| (kind, argument.trim()))
    {
        None if text == "seq" => Ok(Part::Sequence),
        None if text == "random" => Ok(Part::Random {
            low: 0,
            high: u64::MAX,
        }),
        Some(("random", range)) => {
            match range
                .split_once('-')
                .map(|(low, high)| (low.parse(), high.parse()))
            {
                Some((Ok(low), Ok(high))) if low <= high => Ok(Part::Random { low, high }),
                _ => bail!("{range:?} is not a range of whole numbers such as 1-100"),
            }
        }
        Some(("csv", name)) => {
            let column = table.column(name)?;
            if escape == Escape::Header
                && let Some(row) = table.first_row_with_control_character(column)
            {
                bail!("row {row} of the column {name:?} holds a control character");
            }
            Ok(Part::Column(column, escape))
        }
        None if variables.is_some() => bail!("no step of the group captures {text:?}"),
        _ => bail!(
            "{text:?} is no placeholder: {}",
            "use {{seq}}, {{random:LOW-HIGH}} or {{csv:COLUMN}}, or {{{{ for two braces"
        ),
    }
}

pub(super) fn fits_header(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_control() && c != '\t')
}
