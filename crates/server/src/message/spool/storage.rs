//! The memory and disk space that all spools share.
//!
//! A spool file has no name, and only the blocking pool reads, writes or closes it.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use highwater_io::BlockingPool;

use crate::config::spool_directory;

/// The unit in which spool files grow, and the most that is written or read at a time.
pub const BLOCK_BYTES: usize = 128 * 1024;
/// A body or a piece up to this size may always stay in memory, and is not counted.
pub const SMALL_BYTES: usize = 16 * 1024;
/// While all bodies together hold more memory than this, each goes to disk past `SMALL_BYTES`.
const MAX_MEMORY_BYTES: usize = 64 << 20;

/// What a process has for spooling bodies.
pub struct Storage {
    blocking_pool: BlockingPool,
    /// The sum of all [`MemoryCharge`]s.
    memory: AtomicUsize,
    /// The quota of each direction. They are separate, so slow downloads cannot block uploads.
    size: AtomicU64,
    used: [AtomicU64; 2],
}

#[derive(Clone, Copy)]
pub enum Direction {
    Request,
    Response,
}

/// Counts bytes that are in memory, until it is dropped.
pub struct MemoryCharge {
    pub(super) storage: Arc<Storage>,
    bytes: Cell<usize>,
}

struct ChargedBytes {
    bytes: Bytes,
    _charge: MemoryCharge,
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
            blocking_pool: BlockingPool::new("spool", 4),
            memory: AtomicUsize::new(0),
            size: AtomicU64::new(0),
            used: Default::default(),
        }
    }
}

impl Storage {
    pub fn set_size(&self, bytes: u64) {
        self.size.store(bytes, Relaxed);
    }

    pub(super) fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    /// How much one body may hold in memory now: `usual`, or little if memory is short.
    pub fn memory_limit(&self, usual: usize) -> usize {
        match self.memory.load(Relaxed) > MAX_MEMORY_BYTES {
            true => SMALL_BYTES,
            false => usual,
        }
    }

    /// Whether memory has gone on growing past its limit, because the disk takes no more.
    pub fn is_memory_exhausted(&self) -> bool {
        self.memory.load(Relaxed) > 2 * MAX_MEMORY_BYTES
    }

    pub(super) fn charge(self: &Arc<Self>, bytes: usize) -> MemoryCharge {
        let charge = MemoryCharge {
            storage: Arc::clone(self),
            bytes: Cell::new(0),
        };
        charge.set(bytes);
        charge
    }

    /// The same bytes, counted for as long as a client's connection holds any of them.
    pub(super) fn charged(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        if bytes.len() <= SMALL_BYTES {
            return bytes;
        }
        let _charge = self.charge(bytes.len());
        Bytes::from_owner(ChargedBytes { bytes, _charge })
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
                Direction::Request => used + block <= size,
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

impl MemoryCharge {
    pub(super) fn set(&self, bytes: usize) {
        let change = bytes.wrapping_sub(self.bytes.replace(bytes));
        if change != 0 {
            self.storage.memory.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Block {
    pub(super) async fn write(&self, at: usize, bytes: Bytes) -> io::Result<()> {
        let Self { file, offset } = self.clone();
        let write = move || {
            if file.file.get().is_none() {
                let _ = file.file.set(tempfile::tempfile_in(spool_directory())?);
            }
            file.handle().write_all_at(&bytes, offset + at as u64)
        };
        self.file.storage.blocking_pool.run(write).await
    }

    pub(super) async fn read(self, range: Range<usize>) -> io::Result<Bytes> {
        let Self { file, offset } = self.clone();
        let read = move || {
            let mut bytes = vec![0; range.len()];
            let result = file
                .handle()
                .read_exact_at(&mut bytes, offset + range.start as u64);
            result.map(|()| bytes.into())
        };
        self.file.storage.blocking_pool.run(read).await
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
            self.storage.blocking_pool.run_detached(move || drop(file));
        }
    }
}
