//! Scenario files: groups of visitors who each run a series of steps. `docs/scenarios.md` has the
//! format.
//!
//! Nothing here does network I/O. A [`Visit`] makes each request and reads each reply, and the
//! load generator sends them.

mod addresses;
mod capture;
mod cookies;
mod document;
mod group;
mod retry;
mod step;
mod visit;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::client::expect::StatusRange;
use crate::random::hash;
use crate::workload::Url;
pub use addresses::Addresses;
pub use capture::Received;
use document::Document;
pub use group::{Connections, Group};
pub use step::{Stage, Step};
pub use visit::{Next, StepRun, Visit};

pub struct Scenario {
    pub groups: Vec<Group>,
    /// A hash of the file's text, by which `merge` knows the shards of one run.
    pub digest: String,
    /// The data and body files that it names.
    pub files: Vec<PathBuf>,
}

/// What the command line says about every request.
pub struct Defaults<'a> {
    /// Steps' paths go under this URL's path.
    pub url: &'a Url,
    /// The value of `-H Host`, if it was given.
    pub host: Option<&'a str>,
    /// The other `-H` flags, as names and values.
    pub headers: Vec<(&'a str, &'a str)>,
    pub expect_status: &'a [StatusRange],
    pub seed: u64,
}

impl Scenario {
    pub fn read(path: &Path, defaults: &Defaults) -> Result<Self> {
        let text = crate::text::read(path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text, path, defaults)
    }

    /// `path` is for error messages, and for finding the files that the text names.
    pub fn parse(text: &str, path: &Path, defaults: &Defaults) -> Result<Self> {
        let text = text.replace("\r\n", "\n");
        let document = Document::new(&text, path);
        let groups = group::parse_all(&document, defaults)?;
        Ok(Self {
            groups,
            digest: format!("{:016x}", hash(text.bytes().map(u64::from))),
            files: document.into_named_files(),
        })
    }
}

#[cfg(test)]
mod tests;
