//! The record of one run, as `load --json` writes it. `docs/lab/json.md` describes each field.
//!
//! It holds counts and histograms, never rates, so that results merge exactly.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Bytes, Connections, Generator, GroupResult, Histogram, Intervals, Latency, LinkStats, Machine,
    Outcomes, Pages, Reading, Sessions, Usage, save, tag,
};

/// The `format` field of a run's file.
pub const FORMAT: &str = "highwater-lab/load";
/// Rises when a field changes its meaning or goes away. New fields leave it as it is.
pub const VERSION: u32 = 1;

/// What one run offered and what came back. Requests due in the warm-up are not in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    pub lab_version: String,
    pub command: Vec<String>,
    pub seed: u64,
    pub machine: Machine,
    /// The Unix time at which the measured window began.
    pub started_at_s: f64,
    /// The length of the measured window: less than was asked for, if interrupted.
    pub duration_s: f64,
    pub timeout_s: f64,
    pub interrupted: bool,
    /// The schedule's mean requests a second, over the shards in this result.
    /// `None` for a closed loop.
    pub target_rate: Option<f64>,
    /// Which shards of `shard_count` this result holds, counted from 0.
    pub shards: Vec<u32>,
    pub shard_count: u32,
    /// Requests that were due in the window. Each is in exactly one bucket of `outcomes`.
    pub scheduled: u64,
    pub outcomes: Outcomes,
    pub latency: Latency,
    pub sessions: Sessions,
    #[serde(default, skip_serializing_if = "Pages::is_empty")]
    pub pages: Pages,
    pub connections: Connections,
    pub bytes: Bytes,
    pub intervals: Intervals,
    pub urls: Vec<UrlResult>,
    /// The groups of a scenario. The fields above are their sums.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupResult>,
    /// A hash of the scenario file's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scenario_digest: Option<String>,
    /// How many lines of `--workload FILE` were read and skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<Reading>,
    /// The first few distinct reasons for which requests failed, in words.
    pub failure_samples: Vec<String>,
    pub generator: Generator,
    /// The packet counts of the emulated link, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<LinkStats>,
    /// What the probed server spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Usage>,
}

/// The outcomes and latency of one URL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UrlResult {
    pub url: String,
    pub outcomes: Outcomes,
    /// As [`Latency::whole`].
    pub latency: Histogram,
}

impl RunResult {
    /// The most entries that `failure_samples` holds.
    pub const FAILURE_SAMPLES: usize = 8;

    /// Good replies a second.
    pub fn goodput(&self) -> f64 {
        self.per_second(self.outcomes.good)
    }

    /// The goodput that the server could keep up. While a queue fills, some good replies arrive
    /// after the measured window, so this counts no more replies than arrived within it.
    pub fn sustained_goodput(&self) -> f64 {
        let arrived = self.intervals.rows.iter().map(|row| row.replies).sum();
        self.per_second(self.outcomes.good.min(arrived))
    }

    /// The rate of the replies that came within the window, if that is well below the goodput:
    /// a queue was filling, or the window was short beside the latency.
    pub fn lagging_reply_rate(&self) -> Option<f64> {
        let rows = &self.intervals.rows;
        let arrived: u64 = rows.iter().map(|row| row.replies).sum();
        let after = self.outcomes.good.saturating_sub(arrived);
        let lags = !rows.is_empty() && after > 10 && share(after, self.outcomes.good) > 0.05;
        lags.then(|| self.per_second(arrived))
    }

    /// Scheduled requests a second.
    pub fn offered_rate(&self) -> f64 {
        self.per_second(self.scheduled)
    }

    /// The fraction of scheduled requests that were not good.
    pub fn error_share(&self) -> f64 {
        share(self.outcomes.failed(), self.outcomes.total())
    }

    /// Of the connections that got a good reply, the fraction that needed only one SYN.
    pub fn first_syn_share(&self) -> f64 {
        share(
            self.connections.served_on_first_syn,
            self.connections.served,
        )
    }

    /// The latency of good replies, with each timeout counted as taking just that long. Without
    /// the timeouts, a server could improve its percentiles by never answering.
    pub fn latency_with_timeouts(&self) -> Histogram {
        let mut latency = self.latency.whole.clone();
        if self.groups.is_empty() {
            latency.record_timeouts(self.timeout_s, &self.outcomes);
        }
        for group in &self.groups {
            latency.record_timeouts(group.timeout_s, &group.outcomes);
        }
        latency
    }

    /// Whether requests spent most of their time waiting for a connection of a fixed pool. The
    /// latency and the timeouts then describe the pool, and not the server.
    pub fn connection_wait_dominates(&self) -> bool {
        /// A shorter mean wait can be the generator's own scheduling delay.
        const MIN_WAIT: Duration = Duration::from_millis(10);
        let total = |times: &Histogram| {
            times
                .mean()
                .unwrap_or_default()
                .mul_f64(times.count() as f64)
        };
        let wait = &self.latency.connection_wait;
        wait.mean() > Some(MIN_WAIT) && total(wait) > total(&self.latency_with_timeouts()) / 2
    }

    /// Whether the figures measure the generator and not the server.
    pub fn generator_limited(&self) -> bool {
        !self.generator.warnings.is_empty()
    }

    /// A count over the measured window, as a rate.
    pub fn per_second(&self, count: u64) -> f64 {
        if self.duration_s > 0.0 {
            count as f64 / self.duration_s
        } else {
            0.0
        }
    }

    /// Adds the result of another shard or thread of the same run.
    ///
    /// Counts and histograms add exactly. Peaks add too, which gives an upper bound.
    /// After an error, `self` is unchanged.
    pub fn merge(&mut self, other: &RunResult) -> Result<()> {
        self.check_same_run(other)?;
        self.shards.extend(&other.shards);
        self.shards.sort_unstable();
        self.started_at_s = self.started_at_s.min(other.started_at_s);
        self.duration_s = self.duration_s.max(other.duration_s);
        self.interrupted |= other.interrupted;
        self.target_rate = self.target_rate.zip(other.target_rate).map(|(a, b)| a + b);
        self.scheduled += other.scheduled;
        self.outcomes.merge(&other.outcomes);
        self.latency.merge(&other.latency);
        self.sessions.merge(&other.sessions);
        self.pages.merge(&other.pages);
        self.connections.merge(&other.connections);
        self.bytes.merge(&other.bytes);
        self.intervals.merge(&other.intervals);
        for (ours, theirs) in self.urls.iter_mut().zip(&other.urls) {
            ours.outcomes.merge(&theirs.outcomes);
            ours.latency.merge(&theirs.latency);
        }
        for (ours, theirs) in self.groups.iter_mut().zip(&other.groups) {
            ours.merge(theirs);
        }
        for sample in &other.failure_samples {
            self.sample_failure(sample);
        }
        // Each shard reads the same lines, some a few more than others.
        let read = |result: &Self| result.recording.as_ref().map(|reading| reading.read);
        if read(other) > read(self) {
            self.recording.clone_from(&other.recording);
        }
        self.generator.merge(&other.generator);
        if let (Some(ours), Some(theirs)) = (&mut self.link, &other.link) {
            ours.counters = ours.counters.plus(&theirs.counters);
        }
        self.server = self.server.take().or_else(|| other.server.clone());
        Ok(())
    }

    /// Keeps a reason for a failure, if it is new and there is room.
    pub fn sample_failure(&mut self, reason: &str) {
        let samples = &mut self.failure_samples;
        if samples.len() < Self::FAILURE_SAMPLES && !samples.iter().any(|seen| seen == reason) {
            samples.push(reason.to_owned());
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        save::replace(path, &self.to_json()?)
    }

    /// Parses a run's file, after checking its format and version.
    pub fn from_json(text: &str) -> Result<Self> {
        tag::parse(text, FORMAT, VERSION, "load --json")
    }

    /// The text of a run's file: the result, tagged with its format and version.
    pub fn to_json(&self) -> Result<String> {
        let tagged = tag::Tagged {
            format: FORMAT,
            version: VERSION,
            body: self,
        };
        Ok(serde_json::to_string_pretty(&tagged)? + "\n")
    }

    fn check_same_run(&self, other: &RunResult) -> Result<()> {
        let (our_urls, their_urls) = (self.urls.iter(), other.urls.iter());
        for (what, same) in [
            (
                "URLs",
                our_urls.map(|u| &u.url).eq(their_urls.map(|u| &u.url)),
            ),
            ("scenarios", self.scenario_digest == other.scenario_digest),
            ("seeds", self.seed == other.seed),
            ("timeouts", self.timeout_s == other.timeout_s),
            ("shard counts", self.shard_count == other.shard_count),
            (
                "intervals",
                self.intervals.width_s == other.intervals.width_s,
            ),
            (
                "schedules",
                self.target_rate.is_some() == other.target_rate.is_some(),
            ),
        ] {
            ensure!(
                same,
                "the results are of different runs: their {what} differ"
            );
        }
        match other
            .shards
            .iter()
            .find(|shard| self.shards.contains(shard))
        {
            Some(shard) => bail!("shard {shard}/{} is there twice", self.shard_count),
            None => Ok(()),
        }
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Outcome;

    fn shard(index: u32, latencies_ms: impl Iterator<Item = u64>) -> RunResult {
        let mut result = RunResult {
            shards: vec![index],
            shard_count: 2,
            duration_s: 2.0,
            ..RunResult::default()
        };
        for ms in latencies_ms {
            result.outcomes.add(Outcome::Good, 1);
            result.latency.whole.record(Duration::from_millis(ms));
        }
        result.outcomes.add(Outcome::Status(503), 5);
        result
    }

    #[test]
    fn a_result_survives_its_file() {
        let result = shard(0, 1..500);
        assert_eq!(
            RunResult::from_json(&result.to_json().unwrap()).unwrap(),
            result
        );
    }

    #[test]
    fn other_files_are_refused_with_the_reason() {
        for (text, reason) in [
            ("<html>", "not a JSON result"),
            ("{}", "not written by"),
            (
                r#"{"format": "highwater-lab/load", "version": 2}"#,
                "version 2",
            ),
        ] {
            let error = RunResult::from_json(text).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn merging_equals_recording_in_one_place() {
        let mut merged = shard(0, 0..100);
        merged.merge(&shard(1, 100..1000)).unwrap();
        assert_eq!(merged.latency, shard(0, 0..1000).latency);
        assert_eq!(merged.goodput(), 500.0);
        assert_eq!(merged.outcomes.status[&503], 10);
        let again = merged.merge(&shard(1, 0..1)).unwrap_err();
        assert_eq!(again.to_string(), "shard 1/2 is there twice");
    }
}
