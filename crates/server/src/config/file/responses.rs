//! What a site makes of its responses: `headers`, `[[site.header]]` and `error-pages`.

use std::ops::RangeInclusive;

use super::{Result, Value};
use crate::config::{ErrorPage, Header, HeaderRule, Pattern};

const RULE_KEYS: &[&str] = &["match", "set"];

/// Framing and hop-by-hop fields, which only the protocol code may write.
const FRAMING: &[&str] = &[
    "connection",
    "content-length",
    "content-range",
    "date",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Fields whose values add to a response's own, instead of replacing them.
const CUMULATIVE: &[&str] = &["link", "set-cookie", "vary"];
/// Fields that describe the requested content, and would be wrong on an error page.
const OF_CONTENT: &[&str] = &[
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-type",
    "expires",
];

/// A table of names, each with a value, a list of them, or `false`.
pub fn headers(value: &Value<'_>) -> Result<Vec<Header>> {
    let mut headers: Vec<Header> = Vec::new();
    for entry in value.entries()? {
        let header = header(&entry)?;
        if headers.iter().any(|other| other.name == header.name) {
            return Err(entry.error("this header is given twice"));
        }
        headers.push(header);
    }
    Ok(headers)
}

fn header(entry: &Value<'_>) -> Result<Header> {
    let name = http::HeaderName::from_bytes(entry.key.as_bytes())
        .map_err(|_| entry.error("this is not a header's name"))?;
    let name = name.as_str();
    if FRAMING.contains(&name) {
        return Err(entry.error("only the server sets this header"));
    }
    let values = match entry.as_bool() {
        Some(false) => Vec::new(),
        _ => (entry.list().iter().map(Value::field_template)).collect::<Result<_>>()?,
    };
    Ok(Header {
        name: name.into(),
        replaces: values.is_empty() || !CUMULATIVE.contains(&name),
        is_of_content: OF_CONTENT.contains(&name),
        start: format!("{}: ", entry.key).into(),
        values,
    })
}

pub fn header_rule(value: &Value<'_>) -> Result<HeaderRule> {
    let mut table = value.table(&[RULE_KEYS])?;
    let given = table.require("match")?;
    let patterns = given
        .list()
        .into_iter()
        .map(|item| item.parse(Pattern::parse));
    let patterns = patterns.collect::<Result<Vec<_>>>()?;
    if patterns.is_empty() {
        return Err(given.error("the list is empty"));
    }
    Ok(HeaderRule {
        patterns,
        headers: headers(&table.require("set")?)?,
    })
}

/// Sorted so that a single status wins over `4xx` or `5xx`.
pub fn error_pages(value: &Value<'_>) -> Result<Vec<ErrorPage>> {
    let page = |entry: &Value<'_>| {
        let statuses = statuses(entry.key)
            .ok_or_else(|| entry.error("give a status from 400 to 599, or 4xx or 5xx"))?;
        Ok(ErrorPage {
            statuses,
            path: entry.path()?,
            body: entry.contents()?,
        })
    };
    let mut pages = value
        .entries()?
        .iter()
        .map(page)
        .collect::<Result<Vec<_>>>()?;
    pages.sort_by_key(|page| page.statuses.len());
    Ok(pages)
}

fn statuses(key: &str) -> Option<RangeInclusive<u16>> {
    match key {
        "4xx" => Some(400..=499),
        "5xx" => Some(500..=599),
        _ => key
            .parse()
            .ok()
            .filter(|code| (400..600).contains(code))
            .map(|code| code..=code),
    }
}
