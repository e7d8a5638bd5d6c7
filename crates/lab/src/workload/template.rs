//! Text with placeholders. A value from a data file stays text wherever it lands: it is escaped
//! for its place, or refused before the run.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::table::Table;
use crate::random::hash;

pub struct Template {
    parts: Vec<Part>,
}

/// The place that a template fills, and so how values are escaped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escape {
    None,
    /// A URL's path, and after a `?` its query.
    Path,
    Form,
    Header,
    Json,
}

/// What placeholders are filled from.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub number: u64,
    pub slot: u64,
    pub seed: u64,
    pub table: &'a Table,
}

enum Part {
    Text(Bytes),
    Sequence,
    Random { low: u64, high: u64 },
    Column(usize, Escape),
}

impl Template {
    pub fn fixed(text: Bytes) -> Self {
        Self {
            parts: vec![Part::Text(text)],
        }
    }

    pub fn parse(text: &str, place: Escape, table: &Table) -> Result<Self> {
        ensure!(
            place != Escape::Header || fits_header(text),
            "it holds a control character"
        );
        let (mut parts, mut rest, mut escape) = (Vec::new(), text, place);
        while let Some((before, after)) = rest.split_once("{{") {
            parts.push(literal(before, place));
            if place == Escape::Path && before.contains('?') {
                escape = Escape::Form;
            }
            if let Some(after) = after.strip_prefix("{{") {
                parts.push(literal("{{", place));
                rest = after;
                continue;
            }
            let (name, after) = after
                .split_once("}}")
                .context("a {{ is never closed (for the two braces themselves, write {{{{)")?;
            if before.is_empty() && after.is_empty() && parts.len() == 1 && place != Escape::Header
            {
                // The value is the whole body, and not a string inside one.
                escape = Escape::None;
            }
            parts.push(placeholder(name.trim(), escape, table)?);
            rest = after;
        }
        parts.push(literal(rest, place));
        Ok(Self { parts })
    }

    pub fn is_fixed(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Text(_)))
    }

    pub fn reads_table(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::Column(..)))
    }

    /// The filled-in text. Without placeholders, nothing is copied.
    pub fn render(&self, values: Values) -> Bytes {
        if let [Part::Text(text)] = &self.parts[..] {
            return text.clone();
        }
        let mut text = Vec::new();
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
                    let keys = [values.seed, values.number, values.slot, position];
                    let bits = hash(keys);
                    let offset = (u128::from(bits) * (u128::from(high - low) + 1)) >> 64;
                    out.extend_from_slice(digits.format(low + offset as u64).as_bytes());
                }
                Part::Column(column, escape) => {
                    write_escaped(values.table.value(values.number, column), escape, out);
                }
            }
        }
    }
}

/// Percent-encodes what cannot stand in a request's target, and leaves the rest as it is.
pub fn encode_target(text: &[u8], out: &mut Vec<u8>) {
    let allowed = |byte: u8| byte.is_ascii_graphic() && !b"\"<>`{}".contains(&byte);
    percent_encode(text, allowed, out);
}

fn literal(text: &str, place: Escape) -> Part {
    let mut out = Vec::new();
    match place {
        Escape::Path => encode_target(text.as_bytes(), &mut out),
        _ => out.extend_from_slice(text.as_bytes()),
    }
    Part::Text(out.into())
}

fn placeholder(text: &str, escape: Escape, table: &Table) -> Result<Part> {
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
                && let Some(index) = table.values(column).position(|value| !fits_header(value))
            {
                bail!(
                    "row {} of the column {name:?} holds a control character",
                    index + 1
                );
            }
            Ok(Part::Column(column, escape))
        }
        _ => bail!(
            "{text:?} is no placeholder: {}",
            "use {{seq}}, {{random:LOW-HIGH}} or {{csv:COLUMN}}, or {{{{ for two braces"
        ),
    }
}

pub fn write_escaped(value: &str, escape: Escape, out: &mut Vec<u8>) {
    let unreserved = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    match escape {
        Escape::None | Escape::Header => out.extend_from_slice(value.as_bytes()),
        Escape::Path => percent_encode(value, |byte| unreserved(byte) || byte == b'/', out),
        Escape::Form => percent_encode(value, unreserved, out),
        Escape::Json => {
            let quoted = serde_json::Value::from(value).to_string();
            out.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
        }
    }
}

fn percent_encode(text: impl AsRef<[u8]>, allowed: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    let hex = |digit: u8| b"0123456789ABCDEF"[usize::from(digit)];
    for &byte in text.as_ref() {
        if allowed(byte) {
            out.push(byte);
        } else {
            out.extend([b'%', hex(byte >> 4), hex(byte & 15)]);
        }
    }
}

fn fits_header(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_control() && c != '\t')
}
