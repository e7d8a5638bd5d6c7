//! Spool files and their quotas. A file has no name, and only helper threads read, write or close it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use highwater_io::Helpers;

/// The unit in which spool files grow, and are written and read.
pub const BLOCK_BYTES: usize = 128 * 1024;

/// The disk space that a process may use for bodies.
pub struct Storage {
    helpers: Helpers,
    /// The quota of each direction. They are separate, so slow downloads cannot block uploads.
    size: AtomicU64,
    used: [AtomicU64; 2],
}

#[derive(Clone, Copy)]
pub enum Direction {
    Request,
    Response,
}

/// One block's place in a file. The file is closed, and its quota freed, with its last block.
#[derive(Clone)]
pub struct Block {
    file: Arc<SpoolFile>,
    offset: u64,
}

struct SpoolFile {
    /// Created by the first write.
    file: OnceLock<File>,
    len: AtomicU64,
    storage: Arc<Storage>,
    direction: Direction,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            helpers: Helpers::new("spool", 4),
            size: AtomicU64::new(0),
            used: Default::default(),
        }
    }
}

impl Storage {
    pub fn set_size(&self, bytes: u64) {
        self.size.store(bytes, Relaxed);
    }

    /// Adds a block to the file of `sibling`, or to a new file. `None` if the quota forbids that.
    pub(super) fn allocate(
        self: &Arc<Self>,
        direction: Direction,
        sibling: Option<&Block>,
    ) -> Option<Block> {
        let own = sibling.map_or(0, |block| block.file.len.load(Relaxed));
        let (size, block) = (self.size.load(Relaxed), BLOCK_BYTES as u64);
        let grow = |used: u64| {
            let has_room = match direction {
                // A request's own size is bounded by `max-body-size`, which may exceed the quota.
                Direction::Request => used - own < size,
                Direction::Response => used + block <= size && own + block <= size / 2,
            };
            has_room.then_some(used + block)
        };
        let used = &self.used[direction as usize];
        used.fetch_update(Relaxed, Relaxed, grow).ok()?;
        let file = match sibling {
            Some(block) => Arc::clone(&block.file),
            None => Arc::new(SpoolFile {
                file: OnceLock::new(),
                len: AtomicU64::new(0),
                storage: Arc::clone(self),
                direction,
            }),
        };
        let offset = file.len.fetch_add(block, Relaxed);
        Some(Block { file, offset })
    }
}

impl Block {
    pub(super) async fn write(&self, bytes: Bytes) -> io::Result<()> {
        let Self { file, offset } = self.clone();
        let write = move || {
            if file.file.get().is_none() {
                let _ = file.file.set(tempfile::tempfile()?);
            }
            file.handle().write_all_at(&bytes, offset)
        };
        self.file.storage.helpers.run(write).await
    }

    pub(super) async fn read(self) -> io::Result<Bytes> {
        let Self { file, offset } = self.clone();
        let read = move || {
            let mut bytes = vec![0; BLOCK_BYTES];
            let result = file.handle().read_exact_at(&mut bytes, offset);
            result.map(|()| bytes.into())
        };
        self.file.storage.helpers.run(read).await
    }

    /// Another descriptor of the block's file, whose position is the file's start.
    pub(super) fn duplicate_file(&self) -> io::Result<File> {
        self.file.handle().try_clone()
    }
}

impl SpoolFile {
    fn handle(&self) -> &File {
        self.file.get().expect("a block has been written")
    }
}

impl Drop for SpoolFile {
    fn drop(&mut self) {
        self.storage.used[self.direction as usize].fetch_sub(*self.len.get_mut(), Relaxed);
        // The last close frees the file's disk blocks, which is slow for a large file.
        if let Some(file) = self.file.take() {
            self.storage.helpers.run_detached(move || drop(file));
        }
    }
}
