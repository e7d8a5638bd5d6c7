//! Scenario files: groups of visitors who each run a series of steps. `docs/lab/scenarios.md` has
//! the format.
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
use std::time::Duration;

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

    /// The requests a second of the open loops, without their spikes, redirects and retries.
    pub fn request_rate(&self) -> f64 {
        let open = self.groups.iter().filter(|group| !group.is_closed_loop);
        open.map(|group| group.shape.rate * group.requests_per_visit())
            .sum()
    }

    /// About how many connections are open if every request takes its whole timeout, when the open
    /// loops' rates are multiplied by `factor`.
    pub fn max_connections(&self, factor: f64, timeout: Duration) -> f64 {
        let of_group = |group: &Group| match group.connections {
            Some(Connections::Pool(Some(size))) => size.into(),
            _ if group.is_closed_loop => group.shape.peak(),
            _ => {
                let waits = group.timeout.unwrap_or(timeout).as_secs_f64();
                let thinks: f64 = group.stages.iter().map(|stage| stage.mean_think_s).sum();
                factor * group.shape.peak() * (group.requests_per_visit() * waits + thinks)
            }
        };
        self.groups.iter().map(of_group).sum()
    }
}

#[cfg(test)]
mod tests;
