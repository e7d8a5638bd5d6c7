//! The ring of buffers from which the kernel picks one when data arrives.
//!
//! A filled buffer is taken out whole and another put in its place, so no task can hold the ring's
//! buffers and starve the other sockets.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;

use crate::buffer::{self, Buffer};

pub const GROUP: u16 = 0;
/// The most receives that complete in one enter. A power of two.
pub const COUNT: u16 = 128;

pub struct Provided {
    entries: NonNull<BufRingEntry>,
    tail: u16,
    /// By buffer id. The kernel may write to the spare capacity of each.
    buffers: Vec<Vec<u8>>,
}

impl Provided {
    /// # Safety
    /// [`GROUP`] must be unregistered from `ring` before the result is dropped.
    pub unsafe fn register(ring: &IoUring, buffer_size: usize) -> io::Result<Self> {
        // SAFETY: the layout's size is not zero.
        let memory = unsafe { alloc::alloc_zeroed(layout()) };
        let entries = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let buffers = (0..COUNT)
            .map(|_| Vec::with_capacity(buffer_size))
            .collect();
        let mut provided = Self {
            entries,
            tail: 0,
            buffers,
        };
        (0..COUNT).for_each(|id| provided.offer(id));
        // SAFETY: the memory is page-aligned, holds `COUNT` entries, and by the caller's promise
        // outlives the registration.
        unsafe {
            ring.submitter()
                .register_buf_ring_with_flags(memory as u64, COUNT, GROUP, 0)
        }?;
        Ok(provided)
    }

    /// # Safety
    /// A completion must have said that the kernel wrote `len` bytes to buffer `id`.
    pub unsafe fn take(&mut self, id: u16, len: usize) -> Buffer {
        let mut bytes = std::mem::replace(&mut self.buffers[usize::from(id)], buffer::take());
        assert!(len <= bytes.capacity());
        // SAFETY: the kernel initialised that many bytes.
        unsafe { bytes.set_len(len) };
        self.offer(id);
        Buffer::new(bytes)
    }

    fn offer(&mut self, id: u16) {
        let bytes = &mut self.buffers[usize::from(id)];
        // SAFETY: the index is inside the ring, and the kernel is done with this entry, since no
        // more than `COUNT` buffers are ever on offer.
        let entry = unsafe { self.entries.add(usize::from(self.tail % COUNT)).as_mut() };
        entry.set_addr(bytes.as_mut_ptr() as u64);
        entry.set_len(bytes.capacity() as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned `u16` inside the first entry, which only we write.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries.as_ptr()).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}

impl Drop for Provided {
    fn drop(&mut self) {
        // SAFETY: allocated with this layout, and no longer registered.
        unsafe { alloc::dealloc(self.entries.as_ptr().cast(), layout()) };
    }
}

fn layout() -> Layout {
    let size = usize::from(COUNT) * size_of::<BufRingEntry>();
    Layout::from_size_align(size, rustix::param::page_size())
        .expect("a small size")
        .pad_to_align()
}
