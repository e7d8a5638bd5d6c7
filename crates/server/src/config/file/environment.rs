//! `${NAME}` and `${NAME:-default}` in a string. They are replaced after the file is parsed, so a
//! variable's value is never read as TOML.

use std::env::{self, VarError};

pub fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = after;
            continue;
        }
        let (reference, rest) = after
            .split_once('}')
            .ok_or("a `${` has no `}` (write `$${` for the characters themselves)")?;
        expanded.extend([before, &value_of(reference)?]);
        text = rest;
    }
    Ok(expanded + text)
}

fn value_of(reference: &str) -> Result<String, String> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name || reference.contains("${") {
        return Err(format!(
            "`${{{reference}}}` is neither ${{NAME}} nor ${{NAME:-default}}"
        ));
    }
    match (env::var(name), default) {
        (Err(VarError::NotUnicode(_)), _) => {
            Err(format!("the environment variable {name} is not UTF-8"))
        }
        (Ok(value), _) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => Ok(default.into()),
        (_, None) => Err(format!(
            "the environment variable {name} is not set (`${{{name}:-text}}` gives a default)"
        )),
    }
}
