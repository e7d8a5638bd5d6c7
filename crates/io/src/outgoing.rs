//! What one send carries: bytes of its own, interleaved with shared bytes and file ranges.
//!
//! The storage is pooled and boxed, so building a send allocates nothing and the kernel can keep
//! pointers into it while the handle moves.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

const POOL_LIMIT: usize = 256;
/// Storage that grew past this is freed, so one large send does not stay resident.
const POOLED_BYTES_LIMIT: usize = 16 * 1024;
/// The kernel's `UIO_MAXIOV`.
const MAX_VECTORS: usize = 1024;

thread_local! {
    #[allow(clippy::vec_box, reason = "the boxes are what is pooled")]
    static POOL: RefCell<Vec<Box<Storage>>> = const { RefCell::new(Vec::new()) };
}

/// The bytes of one send, in order.
pub struct Outgoing(Option<Box<Storage>>);

/// A file whose bytes are read as they are sent.
pub trait SentFile {
    fn file(&self) -> &File;

    /// Whether it still has the content that the send began with. If not, the send fails before
    /// its end, so that a mix of two versions never looks complete.
    fn is_intact(&self) -> bool;
}

impl SentFile for File {
    fn file(&self) -> &File {
        self
    }

    fn is_intact(&self) -> bool {
        true
    }
}

struct Storage {
    own: Vec<u8>,
    own_sent: usize,
    inserts: Vec<Insert>,
    inserts_sent: usize,
    inserted_len: u64,
    last: bool,
    cork: bool,
    vectors: Vec<libc::iovec>,
    message: libc::msghdr,
}

/// Something that goes out once `own[..at]` has.
struct Insert {
    at: usize,
    source: Source,
}

enum Source {
    Shared(Bytes),
    File(Arc<dyn SentFile>, Range<u64>),
}

/// The unsent memory at the front of an [`Outgoing`]. The pointers hold until that is next changed.
pub(crate) struct Gathered {
    pub message: *const libc::msghdr,
    /// Set when one plain `send` will do, which spares the kernel reading the message.
    pub only: Option<libc::iovec>,
    pub len: usize,
    pub flags: libc::c_int,
}

impl Outgoing {
    #[inline]
    pub fn new() -> Self {
        Self(Some(
            POOL.with_borrow_mut(Vec::pop).unwrap_or_else(Storage::new),
        ))
    }

    /// The send's own bytes. What is appended goes out after everything pushed so far.
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.storage_mut().own
    }

    /// Adds bytes without copying them.
    #[inline]
    pub fn push_shared(&mut self, bytes: Bytes) {
        self.insert(bytes.len() as u64, Source::Shared(bytes));
    }

    /// Adds part of a file. The send fails with `UnexpectedEof` if the file is shorter by then,
    /// or not intact. Pages that are not in the page cache block the loop: read them on the
    /// blocking pool first.
    pub fn push_file(&mut self, file: Arc<dyn SentFile>, range: Range<u64>) {
        self.insert(range.end - range.start, Source::File(file, range));
    }

    /// Promises that the socket is closed or shut down as soon as this is sent. The kernel then
    /// holds the final segment back, and it carries the FIN.
    pub fn mark_last(&mut self) {
        self.storage_mut().last = true;
    }

    #[inline]
    pub fn is_last(&self) -> bool {
        self.storage().last
    }

    /// Moves bytes from the front into `places`, which must not be longer, reading file ranges.
    pub fn take_into(&mut self, mut places: &mut [IoSliceMut<'_>]) -> io::Result<()> {
        while !places.is_empty() {
            let count = match self.next_file() {
                Some((sent, range)) => {
                    let count = read_range(sent.file(), range.clone(), places)?;
                    let is_last = count as u64 == range.end - range.start;
                    if is_last && !sent.is_intact() {
                        0
                    } else {
                        count
                    }
                }
                None => {
                    let memory = self.storage().next_memory();
                    let count = memory.len().min(places[0].len());
                    places[0][..count].copy_from_slice(&memory[..count]);
                    count
                }
            };
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.advance(count);
            IoSliceMut::advance_slices(&mut places, count);
        }
        Ok(())
    }

    /// The bytes not yet sent.
    #[inline]
    pub fn len(&self) -> u64 {
        let storage = self.storage();
        (storage.own.len() - storage.own_sent) as u64 + storage.inserted_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The file range that goes out next, unless memory comes first.
    pub(crate) fn next_file(&self) -> Option<(&dyn SentFile, Range<u64>)> {
        let storage = self.storage();
        match storage.inserts.get(storage.inserts_sent)? {
            Insert {
                at,
                source: Source::File(file, range),
            } if *at == storage.own_sent => Some((&**file, range.clone())),
            _ => None,
        }
    }

    /// The first file range, if one call can write the memory before it and some of the range.
    pub(crate) fn file_after_memory(&self) -> Option<(&dyn SentFile, Range<u64>)> {
        let storage = self.storage();
        // Each insert takes at most two vectors.
        let mut within_reach = storage.inserts[storage.inserts_sent..]
            .iter()
            .take(MAX_VECTORS / 2 - 1);
        within_reach.find_map(|insert| match &insert.source {
            Source::File(file, range) => Some((&**file, range.clone())),
            Source::Shared(_) => None,
        })
    }

    #[inline]
    pub(crate) fn set_cork(&mut self, cork: bool) {
        self.storage_mut().cork = cork;
    }

    /// Whether a write of the first `len` bytes is to hold its last partial segment back.
    pub(crate) fn corks_after(&self, len: usize) -> bool {
        let storage = self.storage();
        storage.cork && (storage.last || (len as u64) < self.len())
    }

    /// Describes the memory up to the next file range.
    pub(crate) fn gather(&mut self) -> Gathered {
        self.storage_mut().collect_vectors();
        self.describe_vectors()
    }

    /// Like [`Self::gather`], followed by the first bytes of [`Self::file_after_memory`].
    pub(crate) fn gather_with(&mut self, file_bytes: *const [u8]) -> Gathered {
        self.storage_mut().collect_vectors();
        push_vector(&mut self.storage_mut().vectors, file_bytes);
        self.describe_vectors()
    }

    #[inline]
    fn describe_vectors(&mut self) -> Gathered {
        let vectors = &self.storage().vectors;
        let len: usize = vectors.iter().map(|vector| vector.iov_len).sum();
        let more = self.corks_after(len);
        let storage = self.storage_mut();
        storage.message.msg_iov = storage.vectors.as_mut_ptr();
        storage.message.msg_iovlen = storage.vectors.len() as _;
        Gathered {
            message: &raw const storage.message,
            only: (storage.vectors.len() == 1).then(|| storage.vectors[0]),
            len,
            flags: libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | if more { libc::MSG_MORE } else { 0 },
        }
    }

    /// Notes that the kernel took `count` bytes.
    pub(crate) fn advance(&mut self, mut count: usize) {
        let storage = self.storage_mut();
        while let Some(insert) = storage.inserts.get_mut(storage.inserts_sent) {
            let own = count.min(insert.at - storage.own_sent);
            storage.own_sent += own;
            let (taken, finished) = insert.source.advance(count - own);
            storage.inserted_len -= taken as u64;
            count -= own + taken;
            if !finished {
                return;
            }
            storage.inserts_sent += 1;
        }
        storage.own_sent += count;
    }

    #[inline]
    fn insert(&mut self, len: u64, source: Source) {
        if len > 0 {
            let storage = self.storage_mut();
            storage.inserted_len += len;
            storage.inserts.push(Insert {
                at: storage.own.len(),
                source,
            });
        }
    }

    #[inline]
    fn storage(&self) -> &Storage {
        self.0.as_deref().expect("present until drop")
    }

    #[inline]
    fn storage_mut(&mut self) -> &mut Storage {
        self.0.as_deref_mut().expect("present until drop")
    }
}

impl Default for Outgoing {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&[u8]> for Outgoing {
    fn from(bytes: &[u8]) -> Self {
        let mut outgoing = Self::new();
        outgoing.bytes().extend_from_slice(bytes);
        outgoing
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        let Some(mut storage) = self.0.take() else {
            return;
        };
        if storage.own.capacity() > POOLED_BYTES_LIMIT {
            return;
        }
        storage.clear();
        // The pool is already gone if the thread is ending.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.len() < POOL_LIMIT {
                pool.push(storage);
            }
        });
    }
}

impl Storage {
    fn new() -> Box<Self> {
        Box::new(Self {
            own: Vec::with_capacity(512),
            own_sent: 0,
            inserts: Vec::new(),
            inserts_sent: 0,
            inserted_len: 0,
            last: false,
            cork: true,
            vectors: Vec::new(),
            // SAFETY: `msghdr` is plain C data, for which all zeroes is an empty message.
            message: unsafe { std::mem::zeroed() },
        })
    }

    fn clear(&mut self) {
        self.own.clear();
        self.inserts.clear();
        (
            self.own_sent,
            self.inserts_sent,
            self.inserted_len,
            self.last,
        ) = (0, 0, 0, false);
    }

    /// The first run of unsent bytes, unless a file range comes first.
    fn next_memory(&self) -> &[u8] {
        match self.inserts.get(self.inserts_sent) {
            Some(Insert {
                at,
                source: Source::Shared(bytes),
            }) if *at == self.own_sent => bytes,
            Some(insert) => &self.own[self.own_sent..insert.at],
            None => &self.own[self.own_sent..],
        }
    }

    fn collect_vectors(&mut self) {
        self.vectors.clear();
        let mut from = self.own_sent;
        for insert in &self.inserts[self.inserts_sent..] {
            push_vector(&mut self.vectors, &self.own[from..insert.at]);
            from = insert.at;
            match &insert.source {
                Source::Shared(bytes) if self.vectors.len() + 2 <= MAX_VECTORS => {
                    push_vector(&mut self.vectors, &bytes[..]);
                }
                _ => return,
            }
        }
        push_vector(&mut self.vectors, &self.own[from..]);
    }
}

/// One read, which stays within `range`.
fn read_range(file: &File, range: Range<u64>, places: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let (room, len) = (
        places.iter().map(|place| place.len()),
        range.end - range.start,
    );
    if room.sum::<usize>() as u64 <= len {
        return Ok(rustix::io::preadv(file, places, range.start)?);
    }
    let len = places[0].len().min(len as usize);
    Ok(rustix::io::pread(file, &mut places[0][..len], range.start)?)
}

fn push_vector(vectors: &mut Vec<libc::iovec>, bytes: *const [u8]) {
    if !bytes.is_empty() {
        vectors.push(libc::iovec {
            iov_base: bytes.cast_mut().cast(),
            iov_len: bytes.len(),
        });
    }
}

impl Source {
    /// Takes up to `count` bytes off the front. Says how many, and whether that was all.
    fn advance(&mut self, count: usize) -> (usize, bool) {
        match self {
            Self::Shared(bytes) => {
                let taken = count.min(bytes.len());
                bytes.advance(taken);
                (taken, bytes.is_empty())
            }
            Self::File(_, range) => {
                let taken = (count as u64).min(range.end - range.start);
                range.start += taken;
                (taken as usize, range.is_empty())
            }
        }
    }
}
