//! The ring itself: setting it up, queueing entries, and entering the kernel.

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::time::Duration;

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, squeue};

use super::provided::{self, Provided};
use crate::{Buffer, Options};

/// Submission entries to try for. Rings can count against locked memory.
const SIZES: [u32; 2] = [512, 32];
/// How long the kernel's polling thread spins without work before it sleeps.
const POLLER_IDLE_MS: u32 = 2;
/// The kernel runs about twenty deferred completions in an enter. The rest would be a queue that
/// the loop cannot see, so it enters again for them, until it has this many or this much data.
const MAX_COMPLETIONS: usize = 4096;
const MAX_RECEIVED_BYTES: usize = 512 * 1024;

pub struct Completion {
    pub tag: u64,
    pub result: i32,
    pub flags: u32,
    /// What a receive received.
    pub data: Buffer,
}

pub struct Ring {
    ring: IoUring,
    provided: ManuallyDrop<Provided>,
    /// Entries that found the submission queue full, in order.
    backlog: VecDeque<squeue::Entry>,
}

impl Ring {
    pub fn new(options: &Options) -> io::Result<Self> {
        let ring = match set_up(SIZES[0], options) {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => set_up(SIZES[1], options),
            other => other,
        }?;
        let features = ring.params();
        if !(features.is_feature_skip_cqe_on_success() && features.is_feature_ext_arg()) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // SAFETY: `drop` frees the buffers only after it has unregistered them.
        let provided =
            ManuallyDrop::new(unsafe { Provided::register(&ring, options.receive_size) }?);
        let mut ring = Self {
            ring,
            provided,
            backlog: VecDeque::new(),
        };
        // A seccomp filter may allow the set-up and forbid the rest.
        ring.enter(Some(Duration::ZERO), &mut Vec::new())?;
        Ok(ring)
    }

    /// Whether a kernel thread takes the entries, in its own time.
    #[inline]
    pub fn is_polled(&self) -> bool {
        self.ring.params().is_setup_sqpoll()
    }

    /// # Safety
    /// Memory that `entry` points to must stay valid until the kernel is done with the operation.
    #[inline]
    pub unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: the caller's promise.
        if !self.backlog.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.backlog.push_back(entry);
        }
    }

    /// Submits every entry, waits up to `timeout` for a completion, and takes all that there are.
    pub fn enter(
        &mut self,
        timeout: Option<Duration>,
        completions: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let mut bytes = 0;
        loop {
            let may_sleep = self.backlog.is_empty() && completions.is_empty();
            self.enter_once(if may_sleep {
                timeout
            } else {
                Some(Duration::ZERO)
            })?;
            let taken_before = completions.len();
            bytes += self.reap(completions);
            let has_room = completions.len() < MAX_COMPLETIONS && bytes < MAX_RECEIVED_BYTES;
            let wants_more =
                has_room && completions.len() > taken_before && self.ring.submission().taskrun();
            if !(self.refill() || wants_more) {
                return Ok(());
            }
        }
    }

    /// Whether every entry so far has been issued, and every completion so far taken.
    pub fn is_settled(&mut self) -> bool {
        let queue = self.ring.submission();
        self.backlog.is_empty() && queue.is_empty() && !queue.cq_overflow()
    }

    /// Returns the bytes received.
    fn reap(&mut self, completions: &mut Vec<Completion>) -> usize {
        let mut bytes = 0;
        for entry in self.ring.completion() {
            let (result, flags) = (entry.result(), entry.flags());
            let data = cqueue::buffer_select(flags).map_or_else(Buffer::default, |id| {
                // SAFETY: the kernel's completion names the buffer and the bytes written.
                unsafe { self.provided.take(id, result.max(0) as usize) }
            });
            bytes += data.len();
            completions.push(Completion {
                tag: entry.user_data(),
                result,
                flags,
                data,
            });
        }
        bytes
    }

    /// Moves entries from the backlog to the submission queue, and says whether any moved.
    fn refill(&mut self) -> bool {
        let before = self.backlog.len();
        while let Some(entry) = self.backlog.front() {
            // SAFETY: promised when the entry was pushed.
            if unsafe { self.ring.submission().push(entry) }.is_err() {
                break;
            }
            self.backlog.pop_front();
        }
        self.backlog.len() < before
    }

    fn enter_once(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let queued = self.ring.submission().len() as u32;
        let wanted = u32::from(timeout != Some(Duration::ZERO));
        let mut flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        if self.is_polled() {
            let has_completions = !self.ring.completion().is_empty();
            let queue = self.ring.submission();
            flags.set(EnterFlags::SQ_WAKEUP, queued > 0 && queue.need_wakeup());
            flags.set(EnterFlags::SQ_WAIT, !self.backlog.is_empty());
            let needs_kernel = flags.intersects(EnterFlags::SQ_WAKEUP | EnterFlags::SQ_WAIT)
                || queue.cq_overflow();
            if has_completions && !needs_kernel {
                return Ok(());
            }
        }
        // Without this flag, an idle server's sleep is accounted as iowait.
        flags.set(
            EnterFlags::NO_IOWAIT,
            self.ring.params().is_feature_no_iowait(),
        );
        let limit = timeout.map(Timespec::from);
        let args = match &limit {
            Some(limit) => SubmitArgs::new().timespec(limit),
            None => SubmitArgs::new(),
        };
        // SAFETY: `SubmitArgs` is the argument that `EXT_ARG` announces, and outlives the call.
        match unsafe {
            self.ring
                .submitter()
                .enter(queued, wanted, flags.bits(), Some(&args))
        } {
            Err(error) if !is_passing(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Carries out the closes that are still queued, and the sends whose memory is about to go.
        while self.enter(Some(Duration::ZERO), &mut Vec::new()).is_ok()
            && self.is_polled()
            && !self.is_settled()
        {
            std::thread::yield_now();
        }
        if self
            .ring
            .submitter()
            .unregister_buf_ring(provided::GROUP)
            .is_ok()
        {
            // SAFETY: the kernel can pick no more buffers, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.provided) };
        }
    }
}

/// A kernel that accepts a single issuer also has multishot receives and buffer rings.
fn set_up(entries: u32, options: &Options) -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder
        .setup_cqsize(entries * 4)
        .setup_submit_all()
        .setup_single_issuer();
    if options.sqpoll {
        builder.setup_sqpoll(POLLER_IDLE_MS);
    } else {
        builder.setup_defer_taskrun().setup_taskrun_flag();
    }
    builder.build(entries)
}

fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ETIME | libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM)
    )
}
