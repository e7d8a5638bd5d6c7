//! Limits the frames that cost us work and ask for no content.
//!
//! Each costs a credit. Credit comes back with time, and for all but resets also with useful work,
//! so a busy peer has as many window updates and pings as its transfers call for.

use std::time::Instant;

use super::ErrorCode;

/// Enough to cancel every stream of ten pages.
const BURST: u64 = 1000;
/// What a transfer earns is spent only when its bytes have arrived, a whole window later.
const MAX_SAVED: u64 = 10_000;
const MILLISECONDS_PER_CREDIT: u64 = 10;
/// A priority, two window updates and a ping.
const CREDITS_PER_FRAME: u64 = 4;
const CONTENT_BYTES_PER_CREDIT: u64 = 128;

pub struct FloodGuard {
    began: Instant,
    /// The credit that useful work has earned so far.
    work: u64,
    resets: Bucket,
    others: Bucket,
}

struct Bucket {
    credit: u64,
    /// All that had been earned at the last charge.
    earned: u64,
}

impl FloodGuard {
    pub fn new(now: Instant) -> Self {
        let full = || Bucket {
            credit: BURST,
            earned: 0,
        };
        Self {
            began: now,
            work: 0,
            resets: full(),
            others: full(),
        }
    }

    /// Notes that we have sent a head or a piece of content.
    #[inline]
    pub fn note_sent(&mut self, content_bytes: usize) {
        self.work += CREDITS_PER_FRAME;
        self.note_received(content_bytes);
    }

    #[inline]
    pub fn note_received(&mut self, content_bytes: usize) {
        self.work += content_bytes as u64 / CONTENT_BYTES_PER_CREDIT;
    }

    /// For a stream that the peer resets, or makes us reset.
    pub fn charge_reset(&mut self, now: Instant) -> Result<(), ErrorCode> {
        self.resets.spend(self.earned_by_time(now), BURST)
    }

    pub fn charge(&mut self, now: Instant) -> Result<(), ErrorCode> {
        self.others
            .spend(self.earned_by_time(now) + self.work, MAX_SAVED)
    }

    fn earned_by_time(&self, now: Instant) -> u64 {
        (now - self.began).as_millis() as u64 / MILLISECONDS_PER_CREDIT
    }
}

impl Bucket {
    fn spend(&mut self, earned: u64, limit: u64) -> Result<(), ErrorCode> {
        let credit = self.credit + earned.saturating_sub(self.earned);
        self.earned = self.earned.max(earned);
        self.credit = (credit.min(limit).checked_sub(1)).ok_or(ErrorCode::ENHANCE_YOUR_CALM)?;
        Ok(())
    }
}
