//! Buffers a body between a client and a back end, so that a slow client does not occupy the back
//! end: first in memory, then in a temporary file.
//!
//! [`RequestBody`] receives a request before it is sent on, and [`read_ahead`] takes a response
//! faster than its client does. Both keep their bytes in a [`Spool`].

mod request;
mod response;
mod storage;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use highwater_http::{Refusal, Status};
use rustix::fs::{MemfdFlags, memfd_create};

use super::buffered::BufferList;
use crate::telemetry::error_log::Throttle;
pub use request::RequestBody;
pub use response::{RESPONSE_MEMORY_BYTES, read_ahead, whole_body};
use storage::{BLOCK_BYTES, Block, Direction, MemoryCharge};
pub use storage::{SMALL_BYTES, Storage};

const DISK_FAILED: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the server cannot store the body",
);

/// A queue of bytes, whose oldest may be on disk. A clone shares the file, and reads on its own.
#[derive(Clone, Default)]
pub struct Spool {
    /// The unread parts of one file's blocks, oldest first. A block is filled before the next.
    on_disk: VecDeque<(Block, Range<usize>)>,
    /// Blocks that have been read. Reusing them keeps the file no larger than the longest backlog.
    free: Vec<Block>,
    /// The bytes that follow `on_disk`.
    memory: BufferList,
}

/// A disk read that is in progress.
type DiskRead = Option<Pin<Box<dyn Future<Output = io::Result<Bytes>>>>>;

impl Spool {
    pub fn len(&self) -> u64 {
        let on_disk = self.on_disk.iter().map(|(_, range)| range.len());
        (on_disk.sum::<usize>() + self.memory.len()) as u64
    }

    /// The whole content, unless some of it is on disk.
    pub fn in_memory(&self) -> Option<&BufferList> {
        self.on_disk.is_empty().then_some(&self.memory)
    }

    /// A file with the whole content of a spool that has never been read. Blocks the thread.
    pub fn to_file(&self) -> io::Result<File> {
        let file = match self.on_disk.front() {
            Some((block, _)) => block.duplicate_file()?,
            None => memfd_create("body", MemfdFlags::CLOEXEC)?.into(),
        };
        let (mut rest, len) = (self.memory.clone(), self.len());
        while let Some(piece) = rest.pop() {
            file.write_all_at(&piece, len - (rest.len() + piece.len()) as u64)?;
        }
        Ok(file)
    }

    /// Moves the oldest bytes in memory, up to a block, to disk. They can still be popped while
    /// they are being written. Returns false, with nothing lost, if the quota or the disk refuses.
    async fn spill(this: &RefCell<Self>, storage: &Arc<Storage>, direction: Direction) -> bool {
        let Some((block, at)) = this.borrow_mut().room(storage, direction) else {
            if let Direction::Request = direction {
                warn(&io::Error::other("requests fill `spool-size`"));
            }
            return false;
        };
        let bytes = this.borrow_mut().memory.join_front(BLOCK_BYTES - at);
        let is_written = block
            .write(at, bytes.clone())
            .await
            .inspect_err(warn)
            .is_ok();
        let spool = &mut *this.borrow_mut();
        if is_written && spool.memory.begins_with(&bytes) {
            spool.memory.pop();
            spool.on_disk.push_back((block, at..at + bytes.len()));
        } else if at == 0 && !spool.on_disk.is_empty() {
            spool.free.push(block);
        }
        is_written
    }

    /// The block in which the next write goes, and the offset in it.
    fn room(&mut self, storage: &Arc<Storage>, direction: Direction) -> Option<(Block, usize)> {
        match self.on_disk.back() {
            Some((block, range)) if range.end < BLOCK_BYTES => Some((block.clone(), range.end)),
            last => {
                let new = || storage.allocate(direction, last.map(|(block, _)| block));
                Some((self.free.pop().or_else(new)?, 0))
            }
        }
    }

    /// The oldest bytes, at most `max_bytes` of them. `None` if the spool is empty.
    fn poll_pop(
        &mut self,
        max_bytes: usize,
        read: &mut DiskRead,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, Refusal>> {
        let Some((block, range)) = self.on_disk.front_mut() else {
            return Poll::Ready(Ok(self.memory.pop_at_most(max_bytes)));
        };
        let end = range.start + range.len().min(max_bytes);
        let begin = || Box::pin(block.clone().read(range.start..end)) as _;
        let result = ready!(read.get_or_insert_with(begin).as_mut().poll(cx));
        *read = None;
        let bytes = result.inspect_err(warn).or(Err(DISK_FAILED))?;
        range.start += bytes.len();
        if range.start == BLOCK_BYTES {
            self.free.push(block.clone());
        }
        if range.start == range.end {
            self.on_disk.pop_front();
        }
        if self.on_disk.is_empty() {
            // This closes the file.
            self.free.clear();
        }
        Poll::Ready(Ok(Some(bytes)))
    }
}

fn warn(error: &io::Error) {
    thread_local! {
        static WARNINGS: Throttle = Throttle::default();
    }
    WARNINGS.with(|warnings| {
        let directory = crate::config::spool_directory();
        let directory = directory.display();
        warnings.post(format_args!("cannot spool a body in {directory}: {error}"));
    });
}
