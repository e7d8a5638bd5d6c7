//! The two fields by which every saved file says what it is.

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Tag {
    pub format: Option<String>,
    version: Option<u32>,
}

/// What is written: the two fields, then those of `body`.
#[derive(Serialize)]
pub struct Tagged<T> {
    pub format: &'static str,
    pub version: u32,
    #[serde(flatten)]
    pub body: T,
}

impl Tag {
    pub fn of(text: &str) -> Result<Self> {
        ensure!(
            !text.starts_with('<'),
            "it is a report, and not a JSON result (give the .json file that was written beside it)"
        );
        serde_json::from_str(text).context("it is not a JSON result")
    }
}

/// Parses a file that `command` wrote, after checking its format and version.
pub fn parse<T: DeserializeOwned>(
    text: &str,
    format: &str,
    version: u32,
    command: &str,
) -> Result<T> {
    let tag = Tag::of(text)?;
    let found = tag
        .version
        .filter(|_| tag.format.as_deref() == Some(format));
    let found =
        found.with_context(|| format!("it was not written by `highwater-lab {command}`"))?;
    ensure!(
        found == version,
        "it has version {found}, and this highwater-lab reads version {version}"
    );
    Ok(serde_json::from_str(text)?)
}
