//! A route's `when`.

use super::{Result, Value, guards};
use crate::config::{Condition, PathPattern, Pattern, Source};

const KEYS: &[&str] = &[
    "method", "path", "header", "cookie", "query", "client", "not",
];

/// Reads the condition of a route with this path.
pub fn read_under(value: &Value<'_>, path: &[u8]) -> Result<Condition> {
    let condition = read(value)?;
    let is_outside = |pattern: &&PathPattern| {
        let start = pattern.exact.fixed_start();
        !start.starts_with(path) && !path.starts_with(start)
    };
    if condition.path_patterns().iter().any(is_outside) {
        return Err(
            value.error("a `path` here is the whole path, and lies outside the route's own")
        );
    }
    Ok(condition)
}

/// A table whose parts must all hold, or a list of such tables.
fn read(value: &Value<'_>) -> Result<Condition> {
    any_of(value, all_parts)
}

fn all_parts(value: &Value<'_>) -> Result<Condition> {
    let parts = value.table(&[KEYS])?.into_untaken();
    if parts.is_empty() {
        return Err(value.error(format_args!("give one of {}", KEYS.join(", "))));
    }
    let parts = parts.iter().map(|part| match part.key {
        "method" => any_of(part, |item| item.parse(method)),
        "path" => any_of(part, |item| {
            item.parse(PathPattern::parse).map(Condition::Path)
        }),
        "header" => named_values(part, Source::Header),
        "cookie" => named_values(part, Source::Cookie),
        "query" => named_values(part, Source::Query),
        "client" => not_empty(part).and(guards::networks(*part).map(Condition::Client)),
        _ => Ok(Condition::Not(Box::new(read(part)?))),
    });
    parts.collect::<Result<_>>().map(Condition::All)
}

fn any_of(value: &Value<'_>, read: impl Fn(&Value<'_>) -> Result<Condition>) -> Result<Condition> {
    not_empty(value)?;
    let items = value.list();
    let items = items.iter().map(read);
    items.collect::<Result<_>>().map(Condition::Any)
}

fn not_empty(value: &Value<'_>) -> Result<()> {
    match value.list().is_empty() {
        true => Err(value.error("the list is empty, so no request would match")),
        false => Ok(()),
    }
}

fn value_pattern(text: &str) -> std::result::Result<Pattern, String> {
    match text.starts_with('~') {
        true => Err("a regular expression starts with ^, as in '^(?i).*bot' or '^~'".into()),
        false => Pattern::for_value(text),
    }
}

fn method(text: &str) -> std::result::Result<Condition, &'static str> {
    match http::Method::try_from(text) {
        Ok(_) if !text.contains(['|', '*', '^']) => Ok(Condition::Method(text.to_uppercase())),
        _ => Err("give one method, or a list such as [\"PUT\", \"POST\"]"),
    }
}

/// A table of names, each with a pattern, a list of them, `true` or `false`.
fn named_values(table: &Value<'_>, source: Source) -> Result<Condition> {
    let entries = table.entries()?;
    if entries.is_empty() {
        return Err(table.error("give a name and its value"));
    }
    let named = |entry: &Value<'_>| {
        if source == Source::Header && http::HeaderName::try_from(entry.key).is_err() {
            return Err(entry.error("this is not a header's name"));
        }
        let has = |pattern| Condition::Value(source, entry.key.into(), pattern);
        any_of(entry, |item| match item.as_bool() {
            Some(true) => Ok(has(Pattern::stars("*"))),
            Some(false) => Ok(Condition::Not(Box::new(has(Pattern::stars("*"))))),
            None => item.parse(value_pattern).map(has),
        })
    };
    let all = entries.iter().map(named);
    all.collect::<Result<_>>().map(Condition::All)
}
