//! A request's whole body. A script must be told its length beforehand, and a slow client must not
//! keep a script waiting. A long one is held in a file without a name, which only helpers touch.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use highwater_http::{Refusal, Status};
use highwater_io::Helpers;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::message::buffered::BUFFERED_REQUEST;
use crate::message::{Frame, Response, Stream};
use crate::telemetry::notice::Throttle;

/// A body may grow while all the others together take less of the disk than this.
const ROOM: u64 = 2 << 30;

const NO_ROOM: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the server cannot store the request's body",
);

static DISK: LazyLock<Helpers> = LazyLock::new(|| Helpers::new("spool", 4));
static SPOOLED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static WARNINGS: Throttle = Throttle::default();
}

#[derive(Clone)]
pub enum Spool {
    Memory(Bytes),
    Disk(Arc<Stored>),
}

/// Counts against [`ROOM`] for as long as it lives.
#[derive(Default)]
pub struct Stored {
    /// `None` until the first write.
    file: Option<File>,
    len: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self::Memory(Bytes::new())
    }
}

impl Spool {
    /// Trailers are dropped: a script has no way to learn of them.
    pub async fn fill(mut body: Stream) -> Result<Self, Response> {
        let (mut batch, mut stored) = (Vec::new(), Stored::default());
        while let Some(frame) = body.frame().await.map_err(Response::refusal)? {
            if let Frame::Data(data) = frame {
                batch.extend_from_slice(&data);
            }
            if batch.len() as u64 > BUFFERED_REQUEST {
                stored = stored.with(std::mem::take(&mut batch)).await?;
            }
        }
        Ok(match stored.len {
            0 => Self::Memory(batch.into()),
            _ => Self::Disk(Arc::new(stored.with(batch).await?)),
        })
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Disk(stored) => stored.len,
        }
    }

    /// The next batch from this offset, which is before the end.
    pub async fn read(self, offset: u64) -> Result<Bytes, Refusal> {
        let stored = match self {
            Self::Memory(bytes) => return Ok(bytes.slice(offset as usize..)),
            Self::Disk(stored) => stored,
        };
        let read = move || {
            let mut batch = vec![0; BUFFERED_REQUEST.min(stored.len - offset) as usize];
            stored
                .file()
                .read_exact_at(&mut batch, offset)
                .map(|()| batch.into())
        };
        DISK.run(read).await.map_err(warn)
    }

    /// A file that holds it, to be read once from its start. May block.
    pub fn open(&self) -> io::Result<File> {
        match self {
            Self::Memory(bytes) => {
                let file = File::from(memfd_create("body", MemfdFlags::CLOEXEC)?);
                file.write_all_at(bytes, 0).map(|()| file)
            }
            Self::Disk(stored) => stored.file().try_clone(),
        }
    }
}

impl Stored {
    async fn with(mut self, batch: Vec<u8>) -> Result<Self, Response> {
        let append = move || {
            let offset = self.len;
            self.len += batch.len() as u64;
            if SPOOLED.fetch_add(batch.len() as u64, Relaxed) - offset >= ROOM {
                return Err(io::Error::other("other bodies take 2 GiB already"));
            }
            if self.file.is_none() {
                self.file = Some(tempfile::tempfile()?);
            }
            self.file().write_all_at(&batch, offset).map(|()| self)
        };
        let refuse = |error| Response::refusal(warn(error)).with_field("Retry-After", b"1");
        DISK.run(append).await.map_err(refuse)
    }

    fn file(&self) -> &File {
        self.file.as_ref().expect("something has been written")
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        SPOOLED.fetch_sub(self.len, Relaxed);
        // The last close frees the file's blocks, which takes a while for many.
        if let Some(file) = self.file.take() {
            DISK.run_detached(move || drop(file));
        }
    }
}

fn warn(error: io::Error) -> Refusal {
    WARNINGS.with(|warnings| {
        warnings.post(format_args!(
            "cannot store a request's body in {}: {error}",
            std::env::temp_dir().display()
        ));
    });
    NO_ROOM
}
