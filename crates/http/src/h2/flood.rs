//! Limits the frames that cost us work and ask for no content.
//!
//! Each costs a credit. Credit comes back with time and with useful work, so a busy peer has as
//! many window updates, pings and cancellations as its transfers call for.

use std::time::Instant;

use super::{ErrorCode, Role};

/// Enough to cancel every stream of ten pages.
const BURST: u64 = 1000;
/// What a transfer earns is spent only when its bytes have arrived, a whole window later.
const MAX_SAVED: u64 = 10_000;
const MILLISECONDS_PER_CREDIT: u64 = 10;
/// A priority, two window updates and a ping.
const CREDITS_PER_FRAME: u64 = 4;
const CONTENT_BYTES_PER_CREDIT: u64 = 128;
/// So at most a third of a client's requests can be cancelled before their answers.
const ANSWERS_PER_RESET: u64 = 2;

pub struct FloodGuard {
    role: Role,
    began: Instant,
    /// The credit that useful work has earned so far.
    work: u64,
    /// The streams whose sending half we have ended.
    answers: u64,
    resets: Bucket,
    others: Bucket,
}

struct Bucket {
    credit: u64,
    /// All that had been earned at the last charge.
    earned: u64,
}

impl FloodGuard {
    pub fn new(role: Role, now: Instant) -> Self {
        let full = || Bucket {
            credit: BURST,
            earned: 0,
        };
        Self {
            role,
            began: now,
            work: 0,
            answers: 0,
            resets: full(),
            others: full(),
        }
    }

    /// Notes that we have sent a head or a piece of content.
    #[inline]
    pub fn note_sent(&mut self, content_bytes: usize, ends: bool) {
        self.work += CREDITS_PER_FRAME;
        self.answers += u64::from(ends);
        self.note_received(content_bytes);
    }

    #[inline]
    pub fn note_received(&mut self, content_bytes: usize) {
        self.work += content_bytes as u64 / CONTENT_BYTES_PER_CREDIT;
    }

    pub fn note_refused(&mut self) {
        self.answers += ANSWERS_PER_RESET;
    }

    /// For a stream that the peer resets, or makes us reset. A server may reset every stream that we
    /// open, so that counts as any other frame.
    pub fn charge_reset(&mut self, now: Instant) -> Result<(), ErrorCode> {
        let earned = self.earned_by_time(now) + self.answers / ANSWERS_PER_RESET;
        match self.role {
            Role::Server => self.resets.spend(earned, BURST),
            Role::Client => self.charge(now),
        }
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
