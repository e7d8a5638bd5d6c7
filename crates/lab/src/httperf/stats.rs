//! What a run counts, in httperf's terms.

mod report;

use std::collections::BTreeMap;
use std::time::Duration;

/// How often the rates of replies and sessions are sampled.
pub const SAMPLE_PERIOD: Duration = Duration::from_secs(5);

/// Why a connection failed, in httperf's classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    ClientTimeout,
    SocketTimeout,
    Refused,
    Reset,
    NoDescriptor,
    NoAddress,
    FileTableFull,
    Other,
}

#[derive(Default)]
pub struct Stats {
    pub elapsed_s: f64,
    pub user_s: f64,
    pub system_s: f64,
    /// The most connections or sessions that were started in one loop iteration.
    pub longest_burst: u64,
    pub connections: u64,
    pub open: u64,
    pub peak_open: u64,
    pub connect_ms: Summary,
    /// The lifetimes of connections that got a reply, and their histogram in 1 ms bins.
    lifetime_ms: Summary,
    lifetimes: BTreeMap<u64, u64>,
    pub request_bytes: Summary,
    pub response_ms: Summary,
    pub transfer_ms: Summary,
    pub header_bytes: Summary,
    pub content_bytes: Summary,
    pub footer_bytes: Summary,
    /// 1xx to 5xx.
    pub statuses: [u64; 5],
    reply_rate: Sampler,
    failures: [u64; 8],
    pub sessions: Option<SessionStats>,
}

#[derive(Default)]
pub struct SessionStats {
    pub lifetime_s: Summary,
    pub failtime_s: Summary,
    /// Connections for each session that succeeded.
    pub connections: Summary,
    /// How many sessions ended after each number of replies.
    pub lengths: BTreeMap<u64, u64>,
    rate: Sampler,
}

/// Figures of a series, each of them 0 while it is empty.
#[derive(Default)]
pub struct Summary {
    count: u64,
    sum: f64,
    squares: f64,
    min: f64,
    max: f64,
}

#[derive(Default)]
struct Sampler {
    counted: u64,
    rates: Summary,
}

impl Summary {
    pub fn add(&mut self, value: f64) {
        self.min = if self.count == 0 {
            value
        } else {
            self.min.min(value)
        };
        self.max = self.max.max(value);
        self.count += 1;
        self.sum += value;
        self.squares += value * value;
    }

    fn mean(&self) -> f64 {
        per(self.sum, self.count as f64)
    }

    fn deviation(&self) -> f64 {
        per(
            self.squares - self.sum * self.mean(),
            self.count as f64 - 1.0,
        )
        .max(0.0)
        .sqrt()
    }
}

impl Sampler {
    fn sample(&mut self, total: u64) -> f64 {
        let rate = (total - self.counted) as f64 / SAMPLE_PERIOD.as_secs_f64();
        self.counted = total;
        self.rates.add(rate);
        rate
    }
}

impl Stats {
    pub fn fail(&mut self, failure: Failure) {
        self.failures[failure as usize] += 1;
    }

    pub fn add_lifetime(&mut self, lifetime: Duration) {
        self.lifetime_ms.add(lifetime.as_secs_f64() * 1e3);
        *self
            .lifetimes
            .entry(lifetime.as_millis() as u64)
            .or_default() += 1;
    }

    /// Takes the samples that are due every [`SAMPLE_PERIOD`], and gives their verbose lines.
    pub fn sample(&mut self) -> String {
        let mut lines = format!(
            "reply-rate = {:<8.1}\n",
            self.reply_rate.sample(self.transfer_ms.count)
        );
        if let Some(sessions) = &mut self.sessions {
            lines += &format!(
                "session-rate = {:<8.1}\n",
                sessions.rate.sample(sessions.lifetime_s.count)
            );
        }
        lines
    }
}

fn per(amount: f64, each: f64) -> f64 {
    if each > 0.0 { amount / each } else { 0.0 }
}
