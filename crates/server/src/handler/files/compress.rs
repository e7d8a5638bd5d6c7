//! Compresses text that has no precompressed file: once for each worker, on the blocking pool,
//! however many requests ask at the same time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use highwater_http::coding::Coding;
use highwater_io::SentFile;
use highwater_io::task::{self, TaskId};

use super::SharedFiles;
use super::cache::Cache;
use super::disk::Stamp;
use super::entity::Content;
use super::resource::Resource;

pub const CODINGS: [Coding; 2] = [Coding::Brotli, Coding::Gzip];

/// Below this range `Content-Encoding` outweighs the saving, and above it compressing takes
/// seconds.
const SIZES: RangeInclusive<u64> = 256..=8 << 20;
/// A request waits this long for its compression, and then takes the plain file.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// With this many compressions unfinished, requests take the plain file and start no more.
const MAX_QUEUED: usize = 64;

/// The compressions of one resource that are under way, and the tasks that wait for them.
#[derive(Default)]
pub struct Compressions(RefCell<Vec<(Coding, Vec<TaskId>)>>);

/// Compression pays only if the cache can keep the result.
pub fn is_worthwhile(len: u64, shared: &SharedFiles) -> bool {
    SIZES.contains(&len) && len <= shared.cache_limits.bytes / 2
}

/// Starts the compression unless it is under way, and waits a while for it.
pub async fn finish(
    resource: &Rc<Resource>,
    coding: Coding,
    shared: &Arc<SharedFiles>,
    cache: &Rc<RefCell<Cache>>,
) {
    {
        let mut under_way = resource.compressions.0.borrow_mut();
        if let Some((_, waiting)) = under_way.iter_mut().find(|(other, _)| *other == coding) {
            waiting.push(task::current());
        } else if shared.compressions.load(Ordering::Relaxed) < MAX_QUEUED {
            shared.compressions.fetch_add(1, Ordering::Relaxed);
            under_way.push((coding, vec![task::current()]));
            // A task of its own, since the request that started it may give up.
            task::spawn(run(
                Rc::clone(resource),
                coding,
                Arc::clone(shared),
                Rc::clone(cache),
            ));
        } else {
            return;
        }
    }
    let settled = poll_fn(|_| {
        if resource.is_settled(coding) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    });
    highwater_io::timeout_at(highwater_io::now() + MAX_WAIT, settled).await;
}

async fn run(
    resource: Rc<Resource>,
    coding: Coding,
    shared: Arc<SharedFiles>,
    cache: Rc<RefCell<Cache>>,
) {
    let (content, stamp) = (resource.plain.content.clone(), resource.stamps.file);
    let compressed = shared
        .compute
        .run(move || compress(&content, &stamp, coding))
        .await;
    shared.compressions.fetch_sub(1, Ordering::Relaxed);
    resource.settle(
        coding,
        compressed
            .ok()
            .filter(|bytes| (bytes.len() as u64) < stamp.version.len),
    );
    cache.borrow_mut().recount(&resource);
    let mut under_way = resource.compressions.0.borrow_mut();
    let finished = under_way.extract_if(.., |(other, _)| *other == coding);
    finished
        .flat_map(|(_, waiting)| waiting)
        .for_each(TaskId::wake);
}

fn compress(content: &Content, stamp: &Stamp, coding: Coding) -> io::Result<Vec<u8>> {
    let mut read = Vec::new();
    let text: &[u8] = match content {
        Content::Memory(bytes) => bytes,
        Content::File(file) => {
            read.resize(stamp.version.len as usize, 0);
            file.file().read_exact_at(&mut read, 0)?;
            if !stamp.describes(file.file()) {
                return Err(io::Error::other("the file has been rewritten"));
            }
            &read
        }
    };
    if coding == Coding::Brotli {
        // Quality 5 beats gzip in size at about its speed; 11 is fifty times slower.
        let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 5, 20);
        encoder.write_all(text)?;
        Ok(encoder.into_inner())
    } else {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(text)?;
        encoder.finish()
    }
}
