//! When to order a host's next certificate.

use std::ops::Range;
use std::time::{Duration, SystemTime};

/// Each failure waits five times as long as the last. That makes six attempts in the first hour,
/// which is about what authorities allow.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const BACK_OFF: u32 = 5;
const LONGEST_RETRY: Duration = Duration::from_secs(2 * 3600);

pub struct Schedule {
    pub due: SystemTime,
    /// Since the last success.
    pub failures: u32,
}

impl Schedule {
    /// A certificate is renewed when a third of its life is left.
    pub fn new(validity: Option<Range<SystemTime>>) -> Self {
        let renewal = |Range { start, end }: Range<SystemTime>| {
            end - end.duration_since(start).unwrap_or_default() / 3
        };
        Self {
            due: validity.map_or(SystemTime::UNIX_EPOCH, renewal),
            failures: 0,
        }
    }

    pub fn succeed(&mut self, validity: Range<SystemTime>, now: SystemTime) {
        *self = Self::new(Some(validity));
        // A clock that is far ahead must not make us order without pause.
        if self.due <= now {
            self.due = now + LONGEST_RETRY;
        }
    }

    /// Says how long the next attempt waits.
    pub fn fail(&mut self, now: SystemTime) -> Duration {
        let wait = (FIRST_RETRY * BACK_OFF.saturating_pow(self.failures)).min(LONGEST_RETRY);
        (self.due, self.failures) = (now + wait, self.failures.saturating_add(1));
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
    fn failures_wait_ever_longer_until_a_success() {
        let mut schedule = Schedule::new(Some(day(0)..day(90)));
        assert_eq!(schedule.due, day(60));
        let waits: Vec<_> = (0..99).map(|_| schedule.fail(day(60)).as_secs()).collect();
        assert_eq!(waits[..7], [2, 10, 50, 250, 1250, 6250, 7200]);
        assert_eq!(waits[98], 7200);
        schedule.succeed(day(61)..day(67), day(61));
        assert_eq!((schedule.due, schedule.failures), (day(65), 0));
    }

    #[test]
    fn a_certificate_that_is_due_when_it_comes_is_not_ordered_again_at_once() {
        let mut schedule = Schedule::new(None);
        schedule.succeed(day(0)..day(90), day(400));
        assert_eq!(schedule.due, day(400) + LONGEST_RETRY);
    }
}
