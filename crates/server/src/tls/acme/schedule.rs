//! When to order a host's next certificate.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Each failure waits five times as long as the last. That makes six attempts in the first hour,
/// which is about what authorities allow.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const BACK_OFF_FACTOR: u32 = 5;
const MAX_BACK_OFF: Duration = Duration::from_secs(24 * 3600);

/// The attempts to obtain a host's next certificate. It is stored, so it survives a restart.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Since the last success.
    pub failures: u32,
    not_before: Option<SystemTime>,
    pub order: Option<PendingOrder>,
}

/// An order that has been placed, and whose certificate is not stored yet.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingOrder {
    pub url: String,
    /// The certificate's private key, in PEM form.
    pub key: String,
    pub placed_at: SystemTime,
    /// Picks the challenge type, which must stay the same when the order is resumed.
    pub attempt: u32,
}

impl Progress {
    pub fn after_success(renewal: SystemTime, now: SystemTime) -> Self {
        // With a clock that is far ahead, a new certificate is already due for renewal.
        Self {
            not_before: (renewal <= now).then(|| now + MAX_BACK_OFF),
            ..Self::default()
        }
    }

    /// When to order, given when the stored certificate is to be renewed.
    pub fn due(&self, renewal: Option<SystemTime>) -> SystemTime {
        renewal
            .max(self.not_before)
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Records a failure, and returns the wait: the back-off, or the authority's `retry_after` if
    /// that is longer.
    pub fn fail(&mut self, now: SystemTime, retry_after: Duration) -> Duration {
        let back_off = FIRST_RETRY * BACK_OFF_FACTOR.saturating_pow(self.failures);
        let wait = back_off.min(MAX_BACK_OFF).max(retry_after);
        self.not_before = Some(now + wait);
        self.failures = self.failures.saturating_add(1);
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(number * 86_400)
    }

    #[test]
    fn failures_back_off_to_once_a_day_until_a_success() {
        let mut progress = Progress::default();
        assert_eq!(progress.due(Some(day(60))), day(60));
        let fail = |_| progress.fail(day(60), Duration::ZERO).as_secs();
        let waits: Vec<_> = (0..99).map(fail).collect();
        assert_eq!(waits[..8], [2, 10, 50, 250, 1250, 6250, 31_250, 86_400]);
        assert_eq!(progress.due(Some(day(60))), day(61));
        progress.fail(day(61), 7 * MAX_BACK_OFF);
        assert_eq!(progress.due(None), day(68));
        assert!(Progress::after_success(day(72), day(68)) == Progress::default());
    }

    #[test]
    fn a_certificate_that_is_due_when_it_comes_is_not_ordered_again_at_once() {
        let progress = Progress::after_success(day(60), day(400));
        assert_eq!(progress.due(Some(day(60))), day(401));
    }
}
