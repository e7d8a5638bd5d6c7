//! How many frames a client may send that ask for no content.
//!
//! Each costs a credit. Credit comes back with time, and for all but resets also with useful work,
//! so a busy client has as many window updates and pings as its transfers call for.

use std::time::Instant;

use highwater_http::frames::{Kind, Walker};

/// Enough to cancel every stream of ten pages.
const BURST: u64 = 1000;
/// What a transfer earns is spent only when its bytes have arrived, a whole window later.
const MOST_SAVED: u64 = 10_000;
const MILLISECONDS_A_CREDIT: u64 = 10;
/// A priority, two window updates and a ping.
const CREDITS_A_MESSAGE: u64 = 4;
const CONTENT_BYTES_A_CREDIT: u64 = 128;

pub struct Guard {
    walker: Walker,
    began: Instant,
    resets: Bucket,
    others: Bucket,
}

/// The client has run out of credit.
#[derive(Debug, PartialEq, Eq)]
pub struct Flood;

struct Bucket {
    credit: u64,
    limit: u64,
    /// All that had been earned at the last look.
    earned: u64,
}

impl Guard {
    pub fn new(now: Instant) -> Self {
        let bucket = |limit| Bucket {
            credit: BURST,
            limit,
            earned: 0,
        };
        Self {
            walker: Walker::default(),
            began: now,
            resets: bucket(BURST),
            others: bucket(MOST_SAVED),
        }
    }

    /// Charges for the next bytes, given the connection's messages and content so far.
    pub fn admit(
        &mut self,
        input: &[u8],
        now: Instant,
        messages: u64,
        content_bytes: u64,
    ) -> Result<(), Flood> {
        let (mut resets, mut others) = (0, 0);
        self.walker.walk(input, |kind| match kind {
            Kind::Reset => resets += 1,
            Kind::Control => others += 1,
            // `h2` limits those that are empty, tiny, malformed or endless.
            Kind::Data | Kind::Head => {}
        });
        let by_time = (now - self.began).as_millis() as u64 / MILLISECONDS_A_CREDIT;
        let by_work = messages * CREDITS_A_MESSAGE + content_bytes / CONTENT_BYTES_A_CREDIT;
        self.resets.spend(resets, by_time)?;
        self.others.spend(others, by_time + by_work)
    }

    pub fn is_in_head(&self) -> bool {
        self.walker.is_in_head()
    }
}

impl Bucket {
    fn spend(&mut self, cost: u64, earned: u64) -> Result<(), Flood> {
        let credit = self.credit + earned - std::mem::replace(&mut self.earned, earned);
        self.credit = credit.min(self.limit).checked_sub(cost).ok_or(Flood)?;
        Ok(())
    }
}
