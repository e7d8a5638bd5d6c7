//! A limit on each client's rate of requests, in a table of fixed size that needs no lock.
//!
//! This is the generic cell rate algorithm: all that is kept of a client is the time at which its
//! allowance will be whole again. A time in the past says nothing, so its slot is free.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A key may be in any slot of its set, which is one cache line.
const WAYS: usize = 8;
/// A slot holds microseconds in these bits, which is 35 years, and part of its key in the rest.
const TIME_BITS: u32 = 50;
const TIME: u64 = (1 << TIME_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    interval_us: u64,
    /// How far ahead of now a client's time may be.
    tolerance_us: u64,
}

impl Rate {
    /// `count` requests in each `period`, of which `burst` may come at once. `None` if requests
    /// would be under 10 µs apart, or a burst would take over a year to earn.
    pub fn new(count: u32, period: Duration, burst: u32) -> Option<Self> {
        let interval_us = u64::try_from(period.checked_div(count)?.as_micros()).ok()?;
        let tolerance_us = interval_us.checked_mul(burst.checked_sub(1)?.into())?;
        (interval_us >= 10 && tolerance_us.max(interval_us) <= 366 * 86_400_000_000).then_some(
            Self {
                interval_us,
                tolerance_us,
            },
        )
    }
}

/// When it is full, the client that is furthest from its limit is forgotten.
#[derive(Clone, Copy)]
pub struct RateLimiter<'a>(&'a [[AtomicU64; WAYS]]);

impl<'a> RateLimiter<'a> {
    /// `slots` start as zeroes, and are at least eight.
    pub fn new(slots: &'a [AtomicU64]) -> Self {
        Self(slots.as_chunks().0)
    }

    /// Whether a request would be allowed, and if not, in how long. `key` is a hash that clients
    /// cannot predict, and `now` counts from any fixed moment.
    pub fn look(self, key: u64, rate: Rate, now: Duration) -> Result<(), Duration> {
        next(self.slot(key).1, key, rate, now).map(drop)
    }

    /// As [`Self::look`], and an allowed request is counted.
    pub fn charge(self, key: u64, rate: Rate, now: Duration) -> Result<(), Duration> {
        loop {
            let (slot, seen) = self.slot(key);
            let charged = next(seen, key, rate, now)?;
            if slot
                .compare_exchange(seen, charged, Relaxed, Relaxed)
                .is_ok()
            {
                return Ok(());
            }
        }
    }

    /// The key's slot or else the one to take, and what it holds.
    fn slot(self, key: u64) -> (&'a AtomicU64, u64) {
        let set = &self.0[(key & TIME) as usize % self.0.len()];
        let slots = set.iter().map(|slot| (slot, slot.load(Relaxed)));
        slots
            .min_by_key(|(_, word)| (!is_of(*word, key), word & TIME))
            .expect("a set has slots")
    }
}

fn is_of(word: u64, key: u64) -> bool {
    (word ^ key) >> TIME_BITS == 0 && word != 0
}

/// What a slot holds after one more request.
fn next(word: u64, key: u64, rate: Rate, now: Duration) -> Result<u64, Duration> {
    let now = now.as_micros() as u64;
    let whole_at = if is_of(word, key) { word & TIME } else { 0 }.max(now);
    match (whole_at - now).saturating_sub(rate.tolerance_us) {
        0 => Ok(key & !TIME | (whole_at + rate.interval_us) & TIME),
        early => Err(Duration::from_micros(early)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn slots(count: usize) -> Vec<AtomicU64> {
        (0..count).map(|_| AtomicU64::new(0)).collect()
    }

    fn key(client: u64) -> u64 {
        client.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[test]
    fn a_greedy_client_gets_its_burst_and_then_its_rate() {
        for (count, burst) in [(1, 1), (10, 1), (10, 50), (500, 500)] {
            let (slots, rate) = (slots(8), Rate::new(count, SECOND, burst).unwrap());
            let table = RateLimiter::new(&slots);
            let allowed = (0..=100_000).filter(|tick| {
                let now = Duration::from_micros(tick * 100);
                let looked = table.look(key(1), rate, now);
                assert_eq!(looked, table.charge(key(1), rate, now));
                looked.is_ok()
            });
            assert_eq!(allowed.count() as u32, burst + 10 * count);
        }
    }

    #[test]
    fn a_refusal_says_how_long_to_wait() {
        let (slots, rate) = (slots(8), Rate::new(1, 10 * SECOND, 1).unwrap());
        let table = RateLimiter::new(&slots);
        assert_eq!(table.charge(key(1), rate, SECOND), Ok(()));
        assert_eq!(table.charge(key(1), rate, 4 * SECOND), Err(7 * SECOND));
        assert_eq!(table.charge(key(1), rate, 11 * SECOND), Ok(()));
    }

    #[test]
    fn a_crowd_that_overflows_the_table_does_not_free_a_client_at_its_limit() {
        let (slots, rate) = (slots(64), Rate::new(10, SECOND, 10).unwrap());
        let table = RateLimiter::new(&slots);
        while table.charge(key(1), rate, SECOND).is_ok() {}
        let refused = (2..2000).filter(|&other| table.charge(key(other), rate, SECOND).is_err());
        assert_eq!(refused.count(), 0);
        assert!(table.charge(key(1), rate, SECOND).is_err());
    }

    #[test]
    fn threads_share_one_allowance() {
        let (slots, rate) = (slots(8), Rate::new(1, SECOND, 5000).unwrap());
        let (table, allowed) = (RateLimiter::new(&slots), AtomicU64::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while table.charge(key(1), rate, SECOND).is_ok() {
                        allowed.fetch_add(1, Relaxed);
                    }
                });
            }
        });
        assert_eq!(allowed.into_inner(), 5000);
    }
}
