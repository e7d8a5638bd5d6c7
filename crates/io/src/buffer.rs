//! Received bytes. Buffers come from a per-thread pool, so a receive allocates nothing and an idle
//! socket holds none.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// Spare buffers kept per thread. More than a turn uses would only be resident memory.
const POOL_LIMIT: usize = 256;

/// For a socket that expects bulk. Proxying 100 KB in reads of 4 KiB took twice the CPU.
const LARGE_SIZE: usize = 128 * 1024;
const LARGE_POOL_LIMIT: usize = 8;

struct Pool {
    buffer_size: usize,
    spare: Vec<Vec<u8>>,
    large: Vec<Vec<u8>>,
}

thread_local! {
    static POOL: RefCell<Pool> = const { RefCell::new(Pool { buffer_size: 0, spare: Vec::new(), large: Vec::new() }) };
}

pub(crate) fn set_size(buffer_size: usize) {
    POOL.set(Pool {
        buffer_size,
        spare: Vec::new(),
        large: Vec::new(),
    });
}

/// An empty vector with room for one receive.
pub(crate) fn take() -> Vec<u8> {
    POOL.with_borrow_mut(|pool| {
        pool.spare
            .pop()
            .unwrap_or_else(|| Vec::with_capacity(pool.buffer_size))
    })
}

pub(crate) fn take_large() -> Vec<u8> {
    let spare = POOL.with_borrow_mut(|pool| pool.large.pop());
    spare.unwrap_or_else(|| Vec::with_capacity(LARGE_SIZE))
}

/// Bytes that were received and are not yet consumed. The default is empty and owns no memory.
#[derive(Debug, Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, start: 0 }
    }

    /// Drops the first `count` bytes, and gives the memory back when none are left.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        assert!(count <= self.len());
        self.start += count;
        if self.start == self.bytes.len() {
            *self = Self::default();
        }
    }

    /// Adds `more` at the end. Copies only if this buffer is not empty.
    #[inline]
    pub fn append(&mut self, more: Buffer) {
        if self.is_empty() {
            *self = more;
        } else {
            self.bytes.drain(..self.start);
            self.start = 0;
            self.bytes.extend_from_slice(&more);
        }
    }

    /// Keeps the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(self.start + len);
    }

    /// Moves the bytes to memory of their own size, for a holder that may wait a long time.
    pub fn shrink(&mut self) {
        if self.len() < self.bytes.capacity() / 4 {
            *self = Self::new(self.to_vec());
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

impl From<&[u8]> for Buffer {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self::new(bytes.to_vec())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.bytes.capacity() != 0 {
            give_back(std::mem::take(&mut self.bytes));
        }
    }
}

fn give_back(mut bytes: Vec<u8>) {
    // The pool is already gone if the thread is ending.
    let _ = POOL.try_with(|pool| {
        let mut pool = pool.borrow_mut();
        bytes.clear();
        if bytes.capacity() == pool.buffer_size && pool.spare.len() < POOL_LIMIT {
            pool.spare.push(bytes);
        } else if bytes.capacity() == LARGE_SIZE && pool.large.len() < LARGE_POOL_LIMIT {
            pool.large.push(bytes);
        }
    });
}
