//! Checks on the names that a study uses.

use anyhow::{Result, bail};

pub fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c))
}

pub fn check_known<'a>(
    what: &str,
    asked: impl IntoIterator<Item = &'a String>,
    mut known: Vec<&String>,
) -> Result<()> {
    if let Some(unknown) = asked.into_iter().find(|name| !known.contains(name)) {
        known.sort();
        known.dedup();
        let known: Vec<&str> = known.into_iter().map(String::as_str).collect();
        let known = known.join(", ");
        bail!("the study has no {what} called {unknown} (it has: {known})");
    }
    Ok(())
}
