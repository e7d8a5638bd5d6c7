//! The ring itself: setting it up, queueing entries, and entering the kernel.

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::time::Duration;

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, squeue};

use super::provided::{self, Provided};
use crate::Buffer;

/// Submission entries to try for. Rings can count against locked memory.
const SIZES: [u32; 2] = [512, 32];

pub struct Ring {
    ring: IoUring,
    provided: ManuallyDrop<Provided>,
    /// Entries that found the submission queue full, in order.
    backlog: VecDeque<squeue::Entry>,
}

impl Ring {
    pub fn new(receive_size: usize) -> io::Result<Self> {
        let ring = match set_up(SIZES[0]) {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => set_up(SIZES[1]),
            other => other,
        }?;
        let features = ring.params();
        if !(features.is_feature_skip_cqe_on_success() && features.is_feature_ext_arg()) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // SAFETY: `drop` frees the buffers only after it has unregistered them.
        let provided = ManuallyDrop::new(unsafe { Provided::register(&ring, receive_size) }?);
        let mut ring = Self {
            ring,
            provided,
            backlog: VecDeque::new(),
        };
        // A seccomp filter may allow the set-up and forbid the rest.
        ring.enter(Some(Duration::ZERO), &mut Vec::new())?;
        Ok(ring)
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
        completions: &mut Vec<cqueue::Entry>,
    ) -> io::Result<()> {
        loop {
            let may_sleep = self.backlog.is_empty() && completions.is_empty();
            self.enter_once(if may_sleep {
                timeout
            } else {
                Some(Duration::ZERO)
            })?;
            completions.extend(self.ring.completion());
            let mut queue = self.ring.submission();
            let mut moved = false;
            while let Some(entry) = self.backlog.front() {
                // SAFETY: promised when the entry was pushed.
                if unsafe { queue.push(entry) }.is_err() {
                    break;
                }
                self.backlog.pop_front();
                moved = true;
            }
            if !moved {
                return Ok(());
            }
        }
    }

    /// Whether every entry so far has been issued, and every completion so far taken.
    pub fn is_settled(&mut self) -> bool {
        let queue = self.ring.submission();
        self.backlog.is_empty() && queue.is_empty() && !queue.cq_overflow()
    }

    /// The data of a completion that [`Self::enter`] gave. Call it once for each.
    #[inline]
    pub fn take_buffer(&mut self, completion: &cqueue::Entry) -> Buffer {
        cqueue::buffer_select(completion.flags()).map_or_else(Buffer::default, |id| {
            // SAFETY: the kernel's completion names the buffer and the bytes written.
            unsafe { self.provided.take(id, completion.result().max(0) as usize) }
        })
    }

    fn enter_once(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let queued = self.ring.submission().len() as u32;
        let wanted = u32::from(timeout != Some(Duration::ZERO));
        let limit = timeout.map(Timespec::from);
        let args = match &limit {
            Some(limit) => SubmitArgs::new().timespec(limit),
            None => SubmitArgs::new(),
        };
        let mut flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        // Or a sleeping server shows as waiting for a disk.
        flags.set(
            EnterFlags::NO_IOWAIT,
            self.ring.params().is_feature_no_iowait(),
        );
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
        // Carries out the closes that are still queued.
        let _ = self.enter(Some(Duration::ZERO), &mut Vec::new());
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

/// A kernel that accepts deferred task work also has multishot receives and buffer rings.
fn set_up(entries: u32) -> io::Result<IoUring> {
    IoUring::builder()
        .setup_cqsize(entries * 4)
        .setup_submit_all()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_taskrun_flag()
        .build(entries)
}

fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ETIME | libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM)
    )
}
