//! How much content goes into one send.
//!
//! Bytes that have been handed to the socket cannot be overtaken by a more urgent stream, so on a
//! slow link a batch is small. On a fast link it is large, which saves system calls.

use std::time::{Duration, Instant};

use highwater_io::now;

/// One frame.
const MIN_BYTES: u64 = 16 << 10;
pub const INITIAL_BYTES: u64 = 32 << 10;
/// This is also the most that one connection is sent in a turn of the loop.
pub const MAX_BYTES: u64 = 256 << 10;
/// A full batch that the kernel takes faster than this doubles the size.
const FAST: Duration = Duration::from_millis(10);
/// A batch that takes longer than this halves the size.
const SLOW: Duration = Duration::from_millis(40);

pub struct BatchSize {
    bytes: u64,
    was_full: bool,
    blocked_since: Option<Instant>,
}

impl Default for BatchSize {
    fn default() -> Self {
        Self {
            bytes: INITIAL_BYTES,
            was_full: false,
            blocked_since: None,
        }
    }
}

impl BatchSize {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn on_send(&mut self, is_full: bool) {
        self.was_full = is_full;
    }

    pub fn on_blocked(&mut self) {
        self.blocked_since.get_or_insert(now());
    }

    pub fn on_sent(&mut self) {
        let waited = (self.blocked_since.take()).map_or(Duration::ZERO, |since| now() - since);
        if std::mem::take(&mut self.was_full) && waited < FAST {
            self.bytes = MAX_BYTES.min(self.bytes * 2);
        } else if waited > SLOW {
            self.bytes = MIN_BYTES.max(self.bytes / 2);
        }
    }
}
