//! Flow control for what we receive (RFC 9113 section 6.9).

use std::time::{Duration, Instant};

/// Every window's size at the start.
pub const INITIAL_BYTES: u32 = 65_535;
/// A window doubles when all of it has been read within this time, which is longer than any usual
/// round trip. So it never grows past two seconds of the transfer's speed.
const GROWTH_TIME: Duration = Duration::from_secs(1);
/// Enough for 1 Gbit/s at a round trip of 80 ms.
const MAX_BYTES: u32 = 16 << 20;

/// Says how much to widen a stream's window, for as long as that is what limits a transfer.
pub struct WindowGrowth {
    window_bytes: u32,
    /// When the reader began on the present window, and how much it has read since.
    began: Instant,
    read_bytes: usize,
}

/// The peer may send `size` bytes that the reader has not yet consumed.
#[derive(Clone, Copy)]
pub struct ReceiveWindow {
    pub size: u32,
    /// What the peer may still send.
    available: u32,
    /// Received and not yet consumed.
    pub held: u32,
}

impl ReceiveWindow {
    pub const INITIAL: Self = Self {
        size: INITIAL_BYTES,
        available: INITIAL_BYTES,
        held: 0,
    };

    /// False if the peer has sent more than it may.
    pub fn receive(&mut self, len: u32) -> bool {
        let Some(available) = self.available.checked_sub(len) else {
            return false;
        };
        (self.available, self.held) = (available, self.held + len);
        true
    }

    /// The increment to send, once it is worth a frame.
    pub fn take_update(&mut self) -> Option<u32> {
        let increment = self.size.saturating_sub(self.available + self.held);
        (increment > self.available / 2).then(|| {
            self.available += increment;
            increment
        })
    }
}

impl WindowGrowth {
    pub fn new(now: Instant) -> Self {
        Self {
            window_bytes: INITIAL_BYTES,
            began: now,
            read_bytes: 0,
        }
    }

    /// The growth that a read of `len` bytes calls for, up to `room`.
    pub fn after_read(&mut self, len: usize, now: Instant, room: u32) -> u32 {
        self.read_bytes += len;
        if self.read_bytes < self.window_bytes as usize {
            return 0;
        }
        let growth = match now - self.began < GROWTH_TIME {
            true => (self.window_bytes.min(MAX_BYTES - self.window_bytes)).min(room),
            false => 0,
        };
        (self.began, self.read_bytes) = (now, 0);
        self.window_bytes += growth;
        growth
    }

    /// All the growth so far.
    pub fn total(&self) -> u32 {
        self.window_bytes - INITIAL_BYTES
    }
}
