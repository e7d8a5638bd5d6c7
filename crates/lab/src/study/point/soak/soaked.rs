//! What a soak found, and whether the server passed.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::result::RunResult;
use crate::units::{format_count, format_size};

/// An allocator keeps what the busiest moment needed, and a longer run has a busier one.
const MEMORY_ALLOWANCE_BYTES: u64 = 16 << 20;

/// Its counts include the warm-up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Soaked {
    #[serde(flatten)]
    pub seen: Seen,
    #[serde(flatten)]
    pub done: Done,
    pub at_start: Held,
    pub after_warmup: Held,
    pub at_end: Held,
    /// Why the server failed. It passed if there is none.
    pub faults: Vec<String>,
}

/// The clients' part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// Of all bodies, as they were sent.
    #[serde(rename = "bytes_checked")]
    pub bytes: u64,
    pub wrong_replies: u64,
    pub wrong_samples: Vec<String>,
    pub clients_closed: u64,
    pub clients_reset: u64,
    pub clients_silent: u64,
}

/// What was done on the server's side.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Done {
    pub files_replaced: u64,
    pub backends_killed: u64,
    pub reloads: u64,
}

/// What the server held at rest.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Held {
    pub descriptors: u64,
    pub memory_bytes: u64,
}

impl Held {
    /// The most that a server may hold at the end, if it held this after the warm-up.
    pub fn with_allowance(mut self) -> Self {
        self.memory_bytes += MEMORY_ALLOWANCE_BYTES;
        self
    }
}

impl Soaked {
    pub fn judge(&mut self, load: &RunResult) {
        let (before, after) = (self.after_warmup, self.at_end);
        if let Some(first) = self.seen.wrong_samples.first() {
            let count = format_count(self.seen.wrong_replies);
            (self.faults).push(format!("wrong replies: {count}, the first to {first}"));
        }
        for row in load.urls.iter().filter(|row| row.outcomes.good == 0) {
            self.faults.push(format!("no good reply for `{}`", row.url));
        }
        if after.descriptors > before.descriptors {
            let (before, after) = (before.descriptors, after.descriptors);
            (self.faults).push(format!("descriptors grew from {before} to {after}"));
        }
        if after.memory_bytes > before.with_allowance().memory_bytes {
            let sizes = [before, after].map(|held| format_size(held.memory_bytes));
            let ([before, after], allowed) = (sizes, format_size(MEMORY_ALLOWANCE_BYTES));
            (self.faults).push(format!(
                "memory grew from {before} to {after}, where {allowed} more is allowed"
            ));
        }
    }

    pub fn verdict(&self) -> String {
        match self.faults.is_empty() {
            true => "passed".into(),
            false => format!("failed: {}", self.faults.join("; ")),
        }
    }
}

impl Display for Soaked {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (Self { seen, done, .. }, count) = (self, format_count);
        let (bytes, wrong) = (format_size(seen.bytes), count(seen.wrong_replies));
        writeln!(f, "  checked          {bytes}, {wrong} wrong replies")?;
        for sample in &seen.wrong_samples {
            writeln!(f, "                   {sample}")?;
        }
        writeln!(
            f,
            "  vanished         {} clients closed, {} reset, {} fell silent",
            count(seen.clients_closed),
            count(seen.clients_reset),
            count(seen.clients_silent),
        )?;
        writeln!(
            f,
            "  disturbed        {} files replaced, {} back ends killed, {} reloads",
            count(done.files_replaced),
            count(done.backends_killed),
            count(done.reloads),
        )?;
        let rests = [self.at_start, self.after_warmup, self.at_end];
        for (what, [start, warm, end]) in [
            ("descriptors", rests.map(|held| count(held.descriptors))),
            ("memory", rests.map(|held| format_size(held.memory_bytes))),
        ] {
            writeln!(
                f,
                "  {what:16} {start} at the start, {warm} after the warm-up, {end} at the end"
            )?;
        }
        Ok(())
    }
}
