//! Counts the memory of cached bodies for as long as they exist. A body exists before it is stored,
//! and a slow client keeps it alive after its eviction.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// A body up to this size fits a socket's buffer, so no client keeps it alive for long.
const SMALL_BODY_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Memory {
    /// `response-cache-size`.
    pub size: AtomicUsize,
    /// Bytes of all bodies that exist.
    live: AtomicUsize,
    /// Bytes of the bodies that are in the store.
    pub stored: AtomicUsize,
}

/// One body's part of [`Memory::live`].
pub struct Charge {
    memory: Arc<Memory>,
    bytes: usize,
}

struct ChargedBody {
    body: Box<[u8]>,
    _charge: Charge,
}

impl Memory {
    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    /// Bytes of bodies that are not in the store: they are being collected, or were evicted.
    pub fn unstored(&self) -> usize {
        (self.live.load(Relaxed)).saturating_sub(self.stored.load(Relaxed))
    }

    /// What is left for the store. Evicting a body that is being sent frees nothing, so without
    /// the floor a few slow clients could empty the cache.
    pub fn store_size(&self) -> usize {
        self.size() - self.unstored().min(self.size() / 2)
    }

    /// `None` if a body of this length cannot be stored now.
    pub fn charge(self: &Arc<Self>, len: usize) -> Option<Charge> {
        let mut charge = Charge {
            memory: Arc::clone(self),
            bytes: 0,
        };
        charge.cover(len).then_some(charge)
    }
}

impl Charge {
    /// Grows the charge to `len` bytes. False if that is more than a thirty-second of the cache, or
    /// if bodies outside the store would take more than a quarter of it.
    pub fn cover(&mut self, len: usize) -> bool {
        let (memory, more) = (&self.memory, len.saturating_sub(self.bytes));
        let has_room = len <= SMALL_BODY_BYTES || memory.unstored() + more <= memory.size() / 4;
        let fits = more == 0 || (has_room && len <= memory.size() / 32);
        if fits {
            memory.live.fetch_add(more, Relaxed);
            self.bytes += more;
        }
        fits
    }

    /// `body`, which keeps the charge until its last handle is dropped.
    pub fn hold(self, body: Vec<u8>) -> Bytes {
        Bytes::from_owner(ChargedBody {
            body: body.into(),
            _charge: self,
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.live.fetch_sub(self.bytes, Relaxed);
    }
}

impl AsRef<[u8]> for ChargedBody {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
