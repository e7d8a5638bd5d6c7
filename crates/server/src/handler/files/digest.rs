//! Results that need a whole file read: the checksum for its ETag, and the proof that a precompressed
//! file holds the same bytes. Each is worked out once for a version of a file, and shared by all
//! workers in all processes.

use std::fs::File;
use std::hash::{BuildHasher, Hash};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::quality::FixedState;
use highwater_http::coding::Coding;
use highwater_io::{SentFile, fork};

use super::disk::{Miss, Stamp, Wait};
use super::entity::Content;
use crate::message::read_resident;

/// Reading a larger file would delay its first response too long. Its tag is made from its stamp.
const MAX_CHECKSUMMED_BYTES: u64 = 64 << 20;
/// A file up to this size is checksummed on the event loop if it is in the page cache.
const MAX_BYTES_ON_LOOP: u64 = 256 << 10;
/// The precompressed forms of a larger file are not verified, and so not used.
pub const MAX_VERIFIED_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// 4 MiB, of which only the pages that are touched take memory.
const ENTRIES: usize = 1 << 18;
/// How many entries a key may occupy. They fill one cache line.
const WAYS: usize = 4;
/// Enough that two files seldom share one.
const LOCKS: usize = 1024;

/// A fixed-size cache that the loop reads without locks. An entry is a value and `key ^ value`, so that one which is
/// read while it is being written matches no key.
#[derive(Clone, Copy)]
pub struct Digests {
    entries: &'static [[AtomicU64; 2]],
    /// Held while a result is worked out, so that a process's other requests wait for it.
    computing: &'static [Mutex<()>; LOCKS],
}

impl Digests {
    /// It must be made before the workers are forked.
    pub fn new() -> Self {
        Self {
            entries: fork::shared_atomics(2 * ENTRIES).as_chunks().0,
            computing: Box::leak(Box::new([const { Mutex::new(()) }; LOCKS])),
        }
    }

    /// The number in a file's ETag. Equal content has the same one on every machine.
    pub fn tag(self, content: &Content, stamp: &Stamp, wait: Wait) -> Result<u64, Miss> {
        let file = match content {
            Content::Memory(bytes) => return Ok(checksum(bytes)),
            Content::File(file) => file.file(),
        };
        let from_stamp = || hash(stamp);
        if stamp.version.len > MAX_CHECKSUMMED_BYTES {
            return Ok(from_stamp());
        }
        let tag = self.remember(stamp, wait, || {
            let sum = checksum_of_file(file, stamp.version.len, wait)?;
            Ok(stamp.describes(file).then_some(sum))
        })?;
        Ok(tag.unwrap_or_else(from_stamp))
    }

    /// Whether `coded` decompresses to exactly `plain`.
    pub fn agree(
        self,
        plain: (&Content, &Stamp),
        coded: (&Content, &Stamp),
        coding: Coding,
        wait: Wait,
    ) -> Result<bool, Miss> {
        let verdict = self.remember((plain.1, coded.1, coding as u8), wait, || match wait {
            Wait::Never => Err(Miss::WouldBlock),
            Wait::Allowed => {
                let agree = decompress(reader(coded.0), coding)
                    .and_then(|decoded| are_equal(decoded, reader(plain.0)));
                Ok(Some(agree.unwrap_or(false).into()))
            }
        })?;
        Ok(verdict == Some(1))
    }

    /// `compute` returns `None` for a result that must not be kept.
    fn remember(
        self,
        key: impl Hash,
        wait: Wait,
        compute: impl FnOnce() -> Result<Option<u64>, Miss>,
    ) -> Result<Option<u64>, Miss> {
        let key = hash(key);
        let may_wait = matches!(wait, Wait::Allowed);
        let _turn = may_wait.then(|| self.computing[key as usize % LOCKS].lock());
        let set = &self.entries[key as usize % (ENTRIES / WAYS) * WAYS..][..WAYS];
        let mut entries = set
            .iter()
            .map(|entry| entry.each_ref().map(|it| it.load(Relaxed)));
        if let Some([value, _]) = entries.find(|[value, check]| value ^ check == key) {
            return Ok(Some(value));
        }
        let computed = compute()?;
        if let Some(value) = computed {
            let unused = set.iter().find(|[_, check]| check.load(Relaxed) == 0);
            let entry = unused.unwrap_or(&set[(key >> 32) as usize % WAYS]);
            entry[0].store(value, Relaxed);
            entry[1].store(key ^ value, Relaxed);
        }
        Ok(computed)
    }
}

/// CRC-64. CRC-32 would not do: PNG files hold their own, which cancels it for equal lengths.
pub fn checksum(bytes: &[u8]) -> u64 {
    let mut digest = crc64fast::Digest::new();
    digest.write(bytes);
    digest.sum64()
}

fn checksum_of_file(file: &File, len: u64, wait: Wait) -> Result<u64, Miss> {
    if wait == Wait::Never && len > MAX_BYTES_ON_LOOP {
        return Err(Miss::WouldBlock);
    }
    let (mut digest, mut offset) = (crc64fast::Digest::new(), 0);
    let mut chunk = vec![0; CHUNK_BYTES.min(len as usize)];
    while offset < len {
        let count = match wait {
            Wait::Never => read_resident(file, &mut chunk, offset).or(Err(Miss::WouldBlock))?,
            Wait::Allowed => file.read_at(&mut chunk, offset)?,
        };
        if count == 0 {
            break;
        }
        digest.write(&chunk[..count]);
        offset += count as u64;
    }
    Ok(digest.sum64())
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Reads a content from its start, without moving a file's offset.
fn reader(content: &Content) -> impl Read {
    struct Reader<'a>(&'a Content, u64);

    impl Read for Reader<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            let count = match self.0 {
                Content::Memory(bytes) => (&bytes[self.1 as usize..]).read(into)?,
                Content::File(file) => file.file().read_at(into, self.1)?,
            };
            self.1 += count as u64;
            Ok(count)
        }
    }

    BufReader::with_capacity(CHUNK_BYTES, Reader(content, 0))
}

fn decompress<'a>(coded: impl Read + 'a, coding: Coding) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match coding {
        Coding::Brotli => Box::new(brotli::Decompressor::new(coded, CHUNK_BYTES)),
        Coding::Gzip => Box::new(flate2::read::GzDecoder::new(coded)),
        Coding::Zstd => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(coded).map_err(io::Error::other)?)
        }
    })
}

/// Stops at the first difference, so a decompression bomb costs no more than the plain file.
fn are_equal(mut one: impl Read, mut other: impl Read) -> io::Result<bool> {
    let (mut ones, mut others) = (vec![0; CHUNK_BYTES], vec![0; CHUNK_BYTES]);
    loop {
        let count = one.read(&mut ones)?;
        if count == 0 {
            return Ok(other.read(&mut others)? == 0);
        }
        other.read_exact(&mut others[..count])?;
        if ones[..count] != others[..count] {
            return Ok(false);
        }
    }
}
