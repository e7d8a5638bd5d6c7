//! When a visitor sends a failed request again.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::document::{Document, RetryTable};
use crate::client::expect::StatusRange;
use crate::random::SeededRng;
use crate::results::Outcome;
use crate::units::{parse_duration, parse_nonzero_count};

const DEFAULT_STATUSES: [u16; 4] = [429, 502, 503, 504];
const DEFAULT_BACKOFF: Duration = Duration::from_millis(100);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(10);

pub struct RetryPolicy {
    /// The first included.
    attempts: u32,
    backoff: Duration,
    max_backoff: Duration,
    statuses: Option<Vec<StatusRange>>,
    obeys_retry_after: bool,
}

impl RetryPolicy {
    pub fn parse(document: &Document, table: &RetryTable) -> Result<Self> {
        let backoff = document.optional(&table.backoff, parse_duration)?;
        let backoff = backoff.unwrap_or(DEFAULT_BACKOFF);
        let max_backoff = document.optional(&table.max_backoff, parse_duration)?;
        Ok(Self {
            attempts: document.parse(&table.attempts, parse_nonzero_count)?,
            backoff,
            max_backoff: max_backoff.unwrap_or(DEFAULT_MAX_BACKOFF.max(backoff)),
            statuses: document.list(&table.on, StatusRange::from_str)?,
            obeys_retry_after: table.retry_after.unwrap_or(true),
        })
    }

    /// The pause before the next attempt, or `None` to give up. The back-off doubles with each
    /// failure, and the pause is a random share of it ("full jitter").
    pub fn pause(
        &self,
        failures: u32,
        outcome: Outcome,
        retry_after: Option<&str>,
        rng: &mut SeededRng,
    ) -> Option<Duration> {
        let is_transient = match (outcome, &self.statuses) {
            (Outcome::Refused | Outcome::Reset | Outcome::TimedOut, _) => true,
            (Outcome::Status(status), None) => DEFAULT_STATUSES.contains(&status),
            (Outcome::Status(status), Some(ranges)) => ranges.iter().any(|it| it.contains(status)),
            _ => false,
        };
        (is_transient && failures < self.attempts).then(|| {
            let doubled = (self.backoff).saturating_mul(2u32.saturating_pow(failures - 1));
            let backoff = doubled.min(self.max_backoff).mul_f64(rng.uniform());
            let asked = retry_after.filter(|_| self.obeys_retry_after);
            backoff + asked.and_then(parse_retry_after).unwrap_or_default()
        })
    }
}

/// Seconds or a date (RFC 9110, section 10.2.3).
fn parse_retry_after(value: &str) -> Option<Duration> {
    match value.parse::<u32>() {
        Ok(seconds) => Some(Duration::from_secs(seconds.into())),
        Err(_) => (httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now()))
        .ok(),
    }
}
