//! What a soak found, and whether the server passed.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::results::{Outcomes, RunResult};
use crate::units::{format_count, format_size};

/// Allowed growth: an allocator keeps its peak, and a longer run has a higher peak.
const MEMORY_ALLOWANCE_BYTES: u64 = 16 << 20;
/// With fewer requests, one kill of both back ends would fail too large a share of them.
const MIN_REQUESTS_FOR_SHARE: u64 = 1_000;

/// A soak's counts, which include the warm-up, and its verdict.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SoakResult {
    #[serde(flatten)]
    pub seen: ClientCounts,
    #[serde(flatten)]
    pub done: FaultCounts,
    pub at_start: Resources,
    pub after_warmup: Resources,
    pub at_end: Resources,
    /// Why the server failed. It passed if there is none.
    pub faults: Vec<String>,
}

/// What the clients checked, and how many of them aborted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientCounts {
    /// The size of all bodies, before decompression.
    #[serde(rename = "bytes_checked")]
    pub bytes: u64,
    pub wrong_replies: u64,
    pub wrong_samples: Vec<String>,
    pub clients_closed: u64,
    pub clients_reset: u64,
    pub clients_silent: u64,
}

/// The faults that were injected.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FaultCounts {
    pub files_replaced: u64,
    pub backends_killed: u64,
    pub reloads: u64,
}

/// What the server held while idle.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    pub descriptors: u64,
    pub memory_bytes: u64,
}

impl Resources {
    /// The most that a server may hold at the end, if it held this after the warm-up.
    pub fn with_allowance(mut self) -> Self {
        self.memory_bytes += MEMORY_ALLOWANCE_BYTES;
        self
    }
}

impl SoakResult {
    pub fn judge(&mut self, load: &RunResult) {
        let (before, after) = (self.after_warmup, self.at_end);
        if let Some(first) = self.seen.wrong_samples.first() {
            let count = format_count(self.seen.wrong_replies);
            (self.faults).push(format!("wrong replies: {count}, the first to {first}"));
        }
        let rows = load.urls.iter();
        (self.faults).extend(rows.filter_map(|row| shortfall(&row.url, &row.outcomes)));
        if after.descriptors > self.at_start.descriptors {
            let (before, after) = (self.at_start.descriptors, after.descriptors);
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

    /// To its client, a panic looks like any reset. Highwater counts them.
    pub fn judge_counters(&mut self, counters: &serde_json::Value) {
        if let Some(panics @ 1..) = counters["panics"].as_u64() {
            self.faults.push(format!("panics: {panics}"));
        }
    }

    pub fn verdict(&self) -> String {
        match self.faults.is_empty() {
            true => "passed".into(),
            false => format!("failed: {}", self.faults.join("; ")),
        }
    }
}

fn shortfall(row: &str, outcomes: &Outcomes) -> Option<String> {
    let (good, all) = (outcomes.good, outcomes.total());
    // Every row but those of files includes requests for the back ends that get killed.
    let percent = if row.starts_with("file") { 99 } else { 90 };
    if good == 0 {
        return Some(format!("no good reply for `{row}`"));
    }
    (all >= MIN_REQUESTS_FOR_SHARE && good * 100 < all * percent)
        .then(|| format!("{good} good replies of {all} for `{row}`, where {percent}% are needed"))
}

impl Display for SoakResult {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_few_good_replies_are_a_fault() {
        for (row, good, reset, is_fault) in [
            ("file", 990, 10, false),
            ("file", 989, 11, true),
            ("proxy", 900, 100, false),
            ("proxy", 899, 101, true),
            ("file", 1, 998, false),
            ("file", 0, 1, true),
        ] {
            let outcomes = Outcomes {
                good,
                reset,
                ..Outcomes::default()
            };
            assert_eq!(
                shortfall(row, &outcomes).is_some(),
                is_fault,
                "{row} {good}"
            );
        }
    }

    #[test]
    fn a_panic_is_a_fault() {
        let mut result = SoakResult::default();
        result.judge_counters(&serde_json::json!({ "panics": 0 }));
        assert_eq!(result.verdict(), "passed");
        result.judge_counters(&serde_json::json!({ "panics": 2 }));
        assert_eq!(result.verdict(), "failed: panics: 2");
    }
}
