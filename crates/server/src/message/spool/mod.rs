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
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use highwater_http::{Refusal, Status};
use rustix::fs::{MemfdFlags, memfd_create};

use super::buffered::BufferList;
use crate::telemetry::notice::Throttle;
pub use request::RequestBody;
pub use response::{RESPONSE_MEMORY_BYTES, read_ahead};
pub use storage::Storage;
use storage::{BLOCK_BYTES, Block, Direction};

const DISK_FAILED: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the server cannot store the body",
);

/// A queue of bytes, whose oldest may be on disk. A clone shares the file, and reads on its own.
#[derive(Clone, Default)]
pub struct Spool {
    /// Full blocks of one file, oldest first.
    on_disk: VecDeque<Block>,
    /// Blocks that have been read. Reusing them keeps the file no larger than the longest backlog.
    free: Vec<Block>,
    /// The bytes that follow `on_disk`.
    memory: BufferList,
}

/// A disk read that is in progress.
type DiskRead = Option<Pin<Box<dyn Future<Output = io::Result<Bytes>>>>>;

impl Spool {
    pub fn len(&self) -> u64 {
        (self.on_disk.len() * BLOCK_BYTES + self.memory.len()) as u64
    }

    /// The whole content, unless some of it is on disk.
    pub fn in_memory(&self) -> Option<&BufferList> {
        self.on_disk.is_empty().then_some(&self.memory)
    }

    /// A file with the whole content of a spool that has never been read. Blocks the thread.
    pub fn to_file(&self) -> io::Result<File> {
        let file = match self.on_disk.front() {
            Some(block) => block.duplicate_file()?,
            None => memfd_create("body", MemfdFlags::CLOEXEC)?.into(),
        };
        let mut rest = self.memory.clone();
        while let Some(piece) = rest.pop() {
            file.write_all_at(&piece, self.len() - (rest.len() + piece.len()) as u64)?;
        }
        Ok(file)
    }

    /// Moves the oldest block of memory to disk. Returns false, with nothing lost, if the quota or
    /// the disk refuses it. The block can still be popped while it is being written.
    async fn spill(this: &RefCell<Self>, storage: &Arc<Storage>, direction: Direction) -> bool {
        let reused = this.borrow_mut().free.pop();
        let new = || storage.allocate(direction, this.borrow().on_disk.back());
        let Some(block) = reused.or_else(new) else {
            if let Direction::Request = direction {
                warn(&io::Error::other("other requests fill `spool-size`"));
            }
            return false;
        };
        let bytes = this.borrow_mut().memory.join_front(BLOCK_BYTES);
        let is_written = block.write(bytes.clone()).await.inspect_err(warn).is_ok();
        let spool = &mut *this.borrow_mut();
        if is_written && spool.memory.begins_with(&bytes) {
            spool.memory.pop();
            spool.on_disk.push_back(block);
        } else {
            spool.recycle(block);
        }
        is_written
    }

    /// The oldest piece, or `None` if the spool is empty.
    fn poll_pop(
        &mut self,
        read: &mut DiskRead,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, Refusal>> {
        let Some(block) = self.on_disk.front().cloned() else {
            return Poll::Ready(Ok(self.memory.pop()));
        };
        let begin = || Box::pin(block.clone().read()) as _;
        let result = ready!(read.get_or_insert_with(begin).as_mut().poll(cx));
        *read = None;
        self.on_disk.pop_front();
        self.recycle(block);
        Poll::Ready(result.inspect_err(warn).map(Some).or(Err(DISK_FAILED)))
    }

    /// Keeps `block` for reuse, or lets the file close if nothing in it is left to read.
    fn recycle(&mut self, block: Block) {
        match self.on_disk.is_empty() {
            true => self.free.clear(),
            false => self.free.push(block),
        }
    }
}

fn warn(error: &io::Error) {
    thread_local! {
        static WARNINGS: Throttle = Throttle::default();
    }
    WARNINGS.with(|warnings| {
        let directory = std::env::temp_dir();
        let directory = directory.display();
        warnings.post(format_args!("cannot spool a body in {directory}: {error}"));
    });
}
