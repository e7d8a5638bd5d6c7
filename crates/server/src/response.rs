//! What a handler returns. It says nothing of the protocol version or the connection.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytes::Bytes;
use highwater_http::{Refusal, Status};
use highwater_io::Helpers;
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use crate::stream::Stream;

const PLAIN_TEXT: &[u8] = b"Content-Type: text/plain; charset=utf-8\r\n";

/// A file that is not known to be in the page cache is read ahead this much at a time.
pub const FILE_WINDOW: u64 = 1 << 20;
/// A range longer than this is never taken to be in the page cache as a whole: a slow client would
/// outlast the answer.
const LONGEST_RESIDENT: u64 = 16 << 20;
/// One page in this many bytes is looked for. The kernel reads and evicts pages in runs.
const PROBE_STRIDE: usize = 256 * 1024;
/// How long a file that was found in the page cache is taken to stay there.
const RESIDENT_FOR_MS: u64 = 250;

pub struct Response {
    pub status: Status,
    /// Whole `Name: value\r\n` lines. The connection adds the date and the framing.
    pub fields: Bytes,
    pub body: Body,
}

pub enum Body {
    Empty,
    Bytes(Bytes),
    /// The server's own page, which a site's error page may replace. Never empty.
    Refusal(Bytes),
    File(Arc<OpenFile>, Range<u64>),
    Parts(Vec<Body>),
    /// Never among parts. After a 101 it is what the other side sends, with no framing. In a
    /// response to `HEAD` it is not read, and only tells the length.
    #[allow(dead_code)]
    Stream(Stream),
}

impl Response {
    /// A short plain-text page that names the status and its cause.
    pub fn refusal(Refusal { status, reason }: Refusal) -> Self {
        let text = format!("{} {}: {reason}\n", status.0, status.reason());
        Self {
            status,
            fields: Bytes::from_static(PLAIN_TEXT),
            body: Body::Refusal(text.into()),
        }
    }

    pub fn text(status: Status, text: Bytes) -> Self {
        Self {
            status,
            fields: Bytes::from_static(PLAIN_TEXT),
            body: Body::Bytes(text),
        }
    }

    pub fn is_event_stream(&self) -> bool {
        let mut types = highwater_http::FieldLines(&self.fields).named("content-type");
        types.any(|name| {
            name.get(..17)
                .is_some_and(|name| name.eq_ignore_ascii_case(b"text/event-stream"))
        })
    }

    /// The answer to work that overload has made too dear.
    #[cold]
    pub fn overloaded() -> Self {
        let refusal = Refusal::new(Status::SERVICE_UNAVAILABLE, "the server is overloaded");
        Self::refusal(refusal).with_field("Retry-After", b"1")
    }

    /// `value` must hold no line break.
    pub fn with_field(mut self, name: &str, value: &[u8]) -> Self {
        self.fields = [&self.fields, name.as_bytes(), b": ", value, b"\r\n"]
            .concat()
            .into();
        self
    }
}

impl Body {
    #[inline]
    pub fn len(&self) -> u64 {
        match self {
            Self::Empty => 0,
            Self::Bytes(bytes) | Self::Refusal(bytes) => bytes.len() as u64,
            Self::File(_, range) => range.end - range.start,
            Self::Parts(parts) => parts.iter().map(Self::len).sum(),
            Self::Stream(stream) => stream.len.unwrap_or(0),
        }
    }

    /// `None` for a stream that does not know its length.
    #[inline]
    pub fn known_len(&self) -> Option<u64> {
        match self {
            Self::Stream(stream) => stream.len,
            whole => Some(whole.len()),
        }
    }

    /// Whether sending it needs no disk.
    #[inline]
    pub fn is_in_memory(&self) -> bool {
        match self {
            Self::Empty | Self::Bytes(_) | Self::Refusal(_) => true,
            Self::File(file, range) => file.is_resident(range),
            Self::Parts(parts) => parts.iter().all(Self::is_in_memory),
            Self::Stream(_) => false,
        }
    }

    pub fn into_parts(self) -> Vec<Self> {
        match self {
            Self::Parts(parts) => parts,
            whole => vec![whole],
        }
    }
}

/// A file that is sent from the page cache. `sendfile` blocks on a page that is not there, so the
/// sender asks first, and has a helper read what is missing.
pub struct OpenFile {
    file: Arc<File>,
    len: u64,
    helpers: Arc<Helpers>,
    opened: Instant,
    /// Until when, counted from `opened`, all of it is taken to be in the page cache.
    resident_until_ms: AtomicU64,
    /// How far helpers have read it from its start, without a gap.
    read_up_to: AtomicU64,
}

impl OpenFile {
    pub fn new(file: File, len: u64, helpers: Arc<Helpers>) -> Self {
        Self {
            file: Arc::new(file),
            len,
            helpers,
            opened: Instant::now(),
            resident_until_ms: AtomicU64::new(0),
            read_up_to: AtomicU64::new(0),
        }
    }

    pub fn handle(&self) -> Arc<File> {
        Arc::clone(&self.file)
    }

    /// Brings `range` into the page cache. A failure is left for the send to meet.
    pub async fn read_ahead(&self, range: Range<u64>) {
        if self.is_resident(&range) {
            return;
        }
        let (file, Range { start, end }) = (self.handle(), range.clone());
        let read = move || {
            let mut scratch = vec![0; PROBE_STRIDE];
            for offset in range.clone().step_by(PROBE_STRIDE) {
                let len = PROBE_STRIDE.min((range.end - offset) as usize);
                if file.read_exact_at(&mut scratch[..len], offset).is_err() {
                    return;
                }
            }
        };
        self.helpers.run(read).await;
        // Some file systems, overlayfs among them, cannot say what is resident. Having just read
        // the whole file is as good an answer.
        let continues = start == 0 || start == self.read_up_to.load(Ordering::Relaxed);
        self.read_up_to
            .store(if continues { end } else { 0 }, Ordering::Relaxed);
        if continues && end == self.len && end <= LONGEST_RESIDENT {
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

    fn is_resident(&self, range: &Range<u64>) -> bool {
        let age_ms = self.age_ms();
        if age_ms < self.resident_until_ms.load(Ordering::Relaxed) {
            return true;
        }
        let mut probes = range
            .clone()
            .step_by(PROBE_STRIDE)
            .chain(range.end.checked_sub(1));
        let resident = range.end - range.start <= LONGEST_RESIDENT
            && probes.all(|offset| read_resident(&self.file, &mut [0], offset).is_ok());
        if resident && *range == (0..self.len) {
            self.resident_until_ms
                .store(age_ms + RESIDENT_FOR_MS, Ordering::Relaxed);
        }
        resident
    }
}

/// Reads what the page cache has at `offset`, and fails rather than wait for a disk.
pub fn read_resident(file: &File, into: &mut [u8], offset: u64) -> Result<usize, Errno> {
    const TMPFS_MAGIC: i64 = 0x0102_1994;
    match preadv2(
        file,
        &mut [IoSliceMut::new(into)],
        offset,
        ReadWriteFlags::NOWAIT,
    ) {
        // tmpfs refuses the flag, and has no disk.
        Err(Errno::OPNOTSUPP) if rustix::fs::fstatfs(file)?.f_type == TMPFS_MAGIC => {
            rustix::io::pread(file, into, offset)
        }
        result => result,
    }
}
