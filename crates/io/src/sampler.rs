//! Samples of what one core is running, with the kernel's stack (perf_event_open(2)).

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{io, ptr};

use rustix::mm::{MapFlags, ProtFlags};

/// What the kernel lets a user lock for each core by default.
const RING_BYTES: usize = 512 << 10;
/// Where `data_head` and `data_tail` are in the mapping's first page, in words.
const HEAD: usize = 128;
const TAIL: usize = 129;
const RECORD_SAMPLE: u32 = 9;
/// Entries of a stack from here up are markers, and no addresses.
const FIRST_MARKER: u64 = -4095i64 as u64;

/// The first version of `perf_event_attr`, which every kernel takes.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 2],
}

pub struct Sampler {
    /// A page of control words, and then the ring.
    mapping: *mut AtomicU64,
    page_bytes: usize,
    _event: OwnedFd,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Sampler {}

impl Sampler {
    /// Needs CAP_PERFMON, or `kernel.perf_event_paranoid` at 0 or below.
    pub fn start(core: usize, period: Duration) -> io::Result<Self> {
        const SOFTWARE: u32 = 1;
        const CPU_CLOCK: u64 = 0;
        const PROCESS_AND_STACK: u64 = 1 << 1 | 1 << 5;
        const NO_IDLE_NOR_USER_STACK: u64 = 1 << 7 | 1 << 22;
        const CLOEXEC: libc::c_ulong = 8;
        let attributes = Attributes {
            kind: SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: CPU_CLOCK,
            period: period.as_nanos() as u64,
            sample_type: PROCESS_AND_STACK,
            flags: NO_IDLE_NOR_USER_STACK,
            ..Attributes::default()
        };
        // SAFETY: the call reads `size` bytes of `attributes`, which outlives it.
        let fd = unsafe {
            libc::syscall(
                libc::SYS_perf_event_open,
                &attributes,
                -1,
                core,
                -1,
                CLOEXEC,
            )
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the call has just made this descriptor, and nothing else owns it.
        let event = unsafe { OwnedFd::from_raw_fd(fd as _) };
        let page_bytes = rustix::param::page_size();
        let (bytes, access) = (page_bytes + RING_BYTES, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
        let mapping = unsafe {
            rustix::mm::mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, &event, 0)
        };
        Ok(Self {
            mapping: mapping?.cast(),
            page_bytes,
            _event: event,
        })
    }

    /// Gives each new sample's process, and its return addresses in the kernel. A sample of user
    /// code has none. Samples that found the ring full are lost.
    pub fn drain(&mut self, mut each: impl FnMut(u32, &[u64])) {
        let length = (self.page_bytes + RING_BYTES) / 8;
        // SAFETY: that many aligned words are mapped while `self` lives, and the kernel's writes
        // to them are allowed for by the atomics.
        let words = unsafe { std::slice::from_raw_parts(self.mapping, length) };
        let ring = &words[self.page_bytes / 8..];
        let word = |at: u64| ring[(at / 8) as usize % ring.len()].load(Ordering::Relaxed);
        let head = words[HEAD].load(Ordering::Acquire);
        let (mut at, mut stack) = (words[TAIL].load(Ordering::Relaxed), Vec::new());
        while at < head {
            let [k0, k1, k2, k3, _, _, s0, s1] = word(at).to_ne_bytes();
            let end = at + u64::from(u16::from_ne_bytes([s0, s1]).max(8));
            if u32::from_ne_bytes([k0, k1, k2, k3]) == RECORD_SAMPLE {
                let [p0, p1, p2, p3, ..] = word(at + 8).to_ne_bytes();
                let entries = (at + 24..end).step_by(8).map(word);
                stack.clear();
                stack.extend(entries.filter(|&entry| entry < FIRST_MARKER));
                each(u32::from_ne_bytes([p0, p1, p2, p3]), &stack);
            }
            at = end;
        }
        words[TAIL].store(head, Ordering::Release);
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it any more.
        let _ = unsafe { rustix::mm::munmap(self.mapping.cast(), self.page_bytes + RING_BYTES) };
    }
}
