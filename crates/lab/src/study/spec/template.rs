//! `{{name}}` in commands and configuration files.
//!
//! A command is split into words before it is filled, and no shell sees it, so a value stays
//! one word whatever it holds. Only a word of the form `{{name...}}` becomes several, each
//! of which is filled in turn.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::results::study::is_name;

pub type Values = BTreeMap<String, String>;

pub fn fill(template: &str, values: &Values) -> Result<String> {
    fill_with(template, |name| value(name, values).map(Some))
}

/// As [`fill`], but leaves unknown names in place, since a scenario's captures look the same.
pub fn fill_known(template: &str, values: &Values) -> Result<String> {
    fill_with(template, |name| Ok(values.get(name).map(String::as_str)))
}

fn fill_with<'a>(
    template: &str,
    value_of: impl Fn(&str) -> Result<Option<&'a str>>,
) -> Result<String> {
    let mut filled = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        filled += before;
        // Other doubled braces belong to the file's own language.
        match after.split_once("}}") {
            Some((name, after)) if is_name(name.trim()) => {
                filled +=
                    value_of(name.trim())?.unwrap_or(&rest[before.len()..rest.len() - after.len()]);
                rest = after;
            }
            _ => {
                filled.push('{');
                rest = &rest[before.len() + 1..];
            }
        }
    }
    Ok(filled + rest)
}

/// As [`fill`], but a line with `{{1..name}}` is written once for each number up to that value.
pub fn fill_file(template: &str, values: &Values) -> Result<String> {
    let mut expanded = String::new();
    for line in template.split_inclusive('\n') {
        let range = line
            .split_once("{{1..")
            .and_then(|(_, rest)| rest.split_once("}}"));
        let Some((name, _)) = range else {
            expanded += line;
            continue;
        };
        let last: u32 = (value(name, values)?.parse())
            .with_context(|| format!("{name} must be a whole number"))?;
        let marker = format!("{{{{1..{name}}}}}");
        expanded.extend((1..=last).map(|number| line.replace(&marker, &number.to_string())));
    }
    fill(&expanded, values)
}

pub fn fill_command(command: &str, values: &Values) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for word in split(command)? {
        match word
            .strip_prefix("{{")
            .and_then(|w| w.strip_suffix("...}}"))
        {
            Some(name) => {
                for part in split(value(name, values)?)? {
                    words.push(fill(&part, values)?);
                }
            }
            None => words.push(fill(&word, values)?),
        }
    }
    Ok(words)
}

pub fn split(command: &str) -> Result<Vec<String>> {
    shlex::split(command).with_context(|| format!("`{command}` has an unclosed quote"))
}

fn value<'a>(name: &str, values: &'a Values) -> Result<&'a str> {
    values.get(name).map(String::as_str).with_context(|| {
        let known: Vec<&str> = values.keys().map(String::as_str).collect();
        format!("{{{{{name}}}}} has no value (known: {})", known.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values() -> Values {
        [("a", "x y; {{b}}"), ("flags", "-n '1 2'"), ("none", "")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into()
    }

    #[test]
    fn a_value_stays_one_word_unless_it_is_spread() {
        let words = fill_command("run --a={{a}} {{flags...}} {{none...}}", &values()).unwrap();
        assert_eq!(words, ["run", "--a=x y; {{b}}", "-n", "1 2"]);
    }

    #[test]
    fn a_line_with_a_range_is_repeated() {
        let values = [("n".to_owned(), "2".to_owned())].into();
        let filled = fill_file("[\n{{1..n}} of {{n}}\n]", &values).unwrap();
        assert_eq!(filled, "[\n1 of 2\n2 of 2\n]");
    }

    #[test]
    fn other_braces_are_left_alone() {
        let filled = fill("{{{ none }}} {seq} {{\"k\": 1}} {{", &values()).unwrap();
        assert_eq!(filled, "{} {seq} {{\"k\": 1}} {{");
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        let error = fill("{{b}}", &values()).unwrap_err().to_string();
        assert_eq!(error, "{{b}} has no value (known: a, flags, none)");
    }
}
