//! A file that is sent from the page cache. `sendfile` blocks on a page that is not there, so the
//! sender asks first, and has the blocking pool read what is missing.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytes::Bytes;
use highwater_io::{BlockingPool, SentFile};
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Statx, StatxFlags, StatxTimestamp, statx};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

/// A file that is not known to be in the page cache is read ahead this much at a time.
pub const FILE_WINDOW: u64 = 1 << 20;
/// A range longer than this is never taken to be in the page cache as a whole: a slow client would
/// still be reading when its pages are evicted.
const MAX_RESIDENT_BYTES: u64 = 16 << 20;
/// One page in this many bytes is looked for. The kernel reads and evicts pages in runs.
const PROBE_STRIDE: usize = 256 * 1024;
/// How long a file that was found in the page cache is taken to stay there.
const RESIDENT_FOR_MS: u64 = 250;
/// How much of a file's end is compared to tell an append from a rewrite.
const TAIL_BYTES: u64 = 256;

/// What a write to a file changes. No program can set the change time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub len: u64,
    pub modified_nanos: i128,
    pub changed_nanos: i128,
}

impl Version {
    pub fn of(status: &Statx) -> Self {
        let nanos = |time: StatxTimestamp| {
            i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
        };
        Self {
            len: status.stx_size,
            modified_nanos: nanos(status.stx_mtime),
            changed_nanos: nanos(status.stx_ctime),
        }
    }

    /// It never waits for a network file system.
    pub fn of_file(file: &File) -> Option<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = statx(file, c"", flags, StatxFlags::BASIC_STATS).ok()?;
        Some(Self::of(&status))
    }

    /// The range whose bytes [`OpenFile::new`] needs.
    pub fn tail(&self) -> Range<u64> {
        self.len.saturating_sub(TAIL_BYTES)..self.len
    }
}

pub struct OpenFile {
    file: Arc<File>,
    version: Version,
    /// The bytes that were at [`Version::tail`].
    tail: Vec<u8>,
    pool: Arc<BlockingPool>,
    opened: Instant,
    /// Until when, counted from `opened`, all of it is taken to be in the page cache.
    resident_until_ms: AtomicU64,
    /// How far the blocking pool has read it from its start, without a gap.
    read_up_to: AtomicU64,
}

impl OpenFile {
    pub fn new(file: File, version: Version, tail: Vec<u8>, pool: Arc<BlockingPool>) -> Self {
        Self {
            file: Arc::new(file),
            version,
            tail,
            pool,
            opened: Instant::now(),
            resident_until_ms: AtomicU64::new(0),
            read_up_to: AtomicU64::new(0),
        }
    }

    /// Its length when it was opened.
    pub fn len(&self) -> u64 {
        self.version.len
    }

    /// Brings `range` into the page cache. A read error is ignored here, and fails the send.
    pub async fn read_ahead(&self, range: Range<u64>) {
        if self.is_resident(&range) {
            return;
        }
        let (file, Range { start, end }) = (Arc::clone(&self.file), range.clone());
        let read = move || {
            let mut scratch = vec![0; PROBE_STRIDE];
            for offset in range.clone().step_by(PROBE_STRIDE) {
                let len = PROBE_STRIDE.min((range.end - offset) as usize);
                if file.read_exact_at(&mut scratch[..len], offset).is_err() {
                    return;
                }
            }
        };
        self.pool.run(read).await;
        // Some file systems, overlayfs among them, cannot say what is resident. Having just read
        // the whole file is as good an answer.
        let continues = start == 0 || start == self.read_up_to.load(Ordering::Relaxed);
        self.read_up_to
            .store(if continues { end } else { 0 }, Ordering::Relaxed);
        if continues && end == self.len() && end <= MAX_RESIDENT_BYTES {
            self.resident_until_ms
                .store(self.age_ms() + RESIDENT_FOR_MS, Ordering::Relaxed);
        }
    }

    /// The start of a range that has been read ahead, or `None` if the file has failed or shrunk.
    pub fn read(&self, range: Range<u64>) -> Option<Bytes> {
        let len = (range.end - range.start) as usize;
        let mut bytes = Vec::with_capacity(len);
        rustix::io::pread(&*self.file, spare_capacity(&mut bytes), range.start).ok()?;
        bytes.truncate(len);
        (!bytes.is_empty()).then(|| bytes.into())
    }

    fn age_ms(&self) -> u64 {
        (highwater_io::now() - self.opened).as_millis() as u64
    }

    pub(super) fn is_resident(&self, range: &Range<u64>) -> bool {
        let age_ms = self.age_ms();
        if age_ms < self.resident_until_ms.load(Ordering::Relaxed) {
            return true;
        }
        let mut probes = range
            .clone()
            .step_by(PROBE_STRIDE)
            .chain(range.end.checked_sub(1));
        let resident = range.end - range.start <= MAX_RESIDENT_BYTES
            && probes.all(|offset| read_resident(&self.file, &mut [0], offset).is_ok());
        if resident && *range == (0..self.len()) {
            self.resident_until_ms
                .store(age_ms + RESIDENT_FOR_MS, Ordering::Relaxed);
        }
        resident
    }
}

impl SentFile for OpenFile {
    fn file(&self) -> &File {
        &self.file
    }

    /// A rename, a `chmod` and an append change the version too, and leave the content as it was.
    fn is_intact(&self) -> bool {
        let then = self.version;
        let mut now = Version::of_file(&self.file);
        if now.is_some_and(|now| now.modified_nanos != then.modified_nanos && now.len == then.len) {
            // An append sets the time before the length. This seek waits for a write in progress.
            let _ = rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(0));
            now = Version::of_file(&self.file);
        }
        now.is_some_and(|now| {
            let may_be_intact = now.modified_nanos == then.modified_nanos || now.len > then.len;
            now == then || may_be_intact && self.read(then.tail()).unwrap_or_default() == self.tail
        })
    }
}

/// Reads what the page cache has at `offset`, and fails rather than wait for a disk.
pub fn read_resident(file: &File, into: &mut [u8], offset: u64) -> Result<usize, Errno> {
    match preadv2(
        file,
        &mut [IoSliceMut::new(into)],
        offset,
        ReadWriteFlags::NOWAIT,
    ) {
        // tmpfs refuses the flag, and has no disk. Only its files have seals, and unlike `fstatfs`,
        // asking for those never waits for a file system such as FUSE.
        Err(Errno::OPNOTSUPP) if rustix::fs::fcntl_get_seals(file).is_ok() => {
            rustix::io::pread(file, into, offset)
        }
        result => result,
    }
}
