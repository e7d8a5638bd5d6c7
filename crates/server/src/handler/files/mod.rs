//! Static files, fetched without blocking the loop. A worker has one cache for all roots.
//!
//! `lookup` decides every response, or returns the [`Need`] that stands in its way. `fetch` meets
//! that need on the blocking pool, and the lookup is tried again.

mod cache;
mod compress;
mod digest;
mod disk;
mod entity;
mod exists;
mod fetch;
mod listing;
mod log;
mod lookup;
mod probe;
mod reply;
mod resource;
mod watch;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_admission::worker::QueueSample;
use highwater_http::coding::Coding;
use highwater_io::BlockingPool;

use crate::config;
use crate::message::Response;
use crate::telemetry::counters::{Counter, Counters};
use cache::{Cache, Key};
pub use digest::Digests;
use disk::{Miss, Wait};
use log::FileLog;
use lookup::Attempt;
pub use lookup::Lookup;
pub use probe::Probed;
use resource::Resource;
use watch::ProtectionWatch;

/// A read that would block has still started the disk's read-ahead. A busy loop retries after this
/// long, which costs far less CPU than waking a thread, and on an SSD nearly always succeeds.
const RETRY_DELAY: Duration = Duration::from_millis(1);

/// What all workers share.
pub struct SharedFiles {
    max_ranges: usize,
    cache_limits: cache::Usage,
    /// Whether small files are held in memory. Some `--send` methods need a descriptor instead.
    keeps_bytes: bool,
    digests: Digests,
    disk: Arc<BlockingPool>,
    /// For compression and listings, which must not keep cold reads waiting.
    compute: BlockingPool,
    listing_bytes: Arc<AtomicUsize>,
    compressions: AtomicUsize,
}

impl SharedFiles {
    pub fn new(
        whole: &config::Config,
        workers: usize,
        descriptors_each: usize,
        digests: Digests,
    ) -> Arc<Self> {
        let config = &whole.files;
        Arc::new(Self {
            keeps_bytes: whole.dispatch.keeps_files_in_memory(),
            cache_limits: cache::Usage {
                bytes: config.cache_bytes / workers as u64,
                descriptors: descriptors_each,
            },
            digests,
            disk: Arc::new(BlockingPool::new("disk", config.disk_helpers)),
            compute: BlockingPool::new("compute", workers.div_ceil(2)),
            listing_bytes: Arc::default(),
            compressions: AtomicUsize::new(0),
            max_ranges: config.max_ranges,
        })
    }
}

/// One worker's file server.
pub struct Files {
    shared: Arc<SharedFiles>,
    cache: Rc<RefCell<Cache>>,
    /// A buffer for the key that is being looked up.
    key: RefCell<Vec<u8>>,
    counters: Counters,
    /// Its reference count tells how many requests wait for the disk pool.
    cold_reads: Rc<ColdReads>,
    /// Whether the loop has other work, so that CPU matters more than a millisecond.
    pub is_busy: Cell<bool>,
    /// Set under overload: a request that needs the blocking pool gets 503.
    pub sheds_cold: Cell<bool>,
    watch: RefCell<Option<Rc<ProtectionWatch>>>,
    log: FileLog,
}

#[derive(Default)]
struct ColdReads {
    done: Cell<usize>,
    refused: Cell<usize>,
}

type Found = Result<Rc<Resource>, Miss>;

/// What a response is waiting for.
pub enum Need {
    File(Vec<u8>),
    Compression(Rc<Resource>, Coding),
    Listing,
    /// Whether the directory has an index script.
    IndexScript,
}

/// What the blocking pool has already fetched for one request. The cache cannot be relied on to
/// keep it.
#[derive(Default)]
struct Fetched {
    files: Vec<(Vec<u8>, Found)>,
    listing: Option<Result<Bytes, Miss>>,
    has_index_script: Option<bool>,
    waited_for_compression: bool,
}

impl Files {
    pub fn new(shared: Arc<SharedFiles>, counters: Counters) -> Self {
        let cache = Cache::new(shared.cache_limits);
        Self {
            shared,
            cache,
            counters,
            cold_reads: Rc::default(),
            is_busy: Cell::new(false),
            sheds_cold: Cell::new(false),
            key: RefCell::default(),
            watch: RefCell::default(),
            log: FileLog::default(),
        }
    }

    /// `None` leaves the request to the route's action. After an error, call [`Self::resume`].
    #[inline]
    pub fn respond(&self, lookup: &Lookup<'_>) -> Result<Option<Response>, Need> {
        self.decide(lookup, &Fetched::default())
    }

    /// Fetches what [`Self::respond`] needed, and whatever the response needs after that.
    pub async fn resume(&self, lookup: &Lookup<'_>, mut need: Need) -> Option<Response> {
        let (mut fetched, mut retries) = (Fetched::default(), self.is_busy.get());
        let sheds = self.sheds_cold.get();
        loop {
            match need {
                need if sheds && !self.may_be_dynamic(&need, lookup) => {
                    self.counters.add(Counter::RefusedWaitedTooLong, 1);
                    self.cold_reads.refused.update(|count| count + 1);
                    return Some(Response::overloaded());
                }
                Need::File(_) if std::mem::take(&mut retries) => {
                    highwater_io::sleep_until(highwater_io::now() + RETRY_DELAY).await;
                }
                Need::File(key) => {
                    let found = self.fetch(Key(&key), lookup).await;
                    let found = found.map_err(|miss| {
                        self.log
                            .absent(miss, &lookup.directory.root, Key(&key).path())
                    });
                    fetched.files.push((key, found));
                }
                Need::Compression(resource, coding) => {
                    compress::finish(&resource, coding, &self.shared, &self.cache).await;
                    fetched.files.push((resource.key.to_vec(), Ok(resource)));
                    fetched.waited_for_compression = true;
                }
                Need::IndexScript => {
                    fetched.has_index_script =
                        Some(Box::pin(self.has_index_script(lookup.matched)).await);
                }
                Need::Listing => fetched.listing = Some(self.list(lookup).await),
            }
            need = match self.decide(lookup, &fetched) {
                Ok(response) => return response,
                Err(need) => need,
            };
        }
    }

    /// This worker's cold reads, and how many were refused. The counts are since the last call.
    #[inline]
    pub fn take_disk_queue(&self, now: Instant) -> (QueueSample, usize) {
        let waiting = Rc::strong_count(&self.cold_reads) - 1;
        let oldest = (waiting > 0).then(|| self.shared.disk.oldest_waiting());
        let queue = QueueSample {
            served: self.cold_reads.done.take(),
            waiting,
            wait: oldest.flatten().map_or(Duration::ZERO, |since| now - since),
        };
        (queue, self.cold_reads.refused.take())
    }

    /// Gives back the descriptors that the cache holds.
    pub fn close_cached(&self) {
        self.cache.borrow_mut().close_files();
    }

    #[inline]
    fn decide(&self, lookup: &Lookup<'_>, fetched: &Fetched) -> Result<Option<Response>, Need> {
        let attempt = Attempt {
            files: self,
            lookup,
            fetched,
        };
        attempt.decide()
    }

    /// Whether the file may turn out not to exist. The request then belongs to the route's action,
    /// so shedding disk reads must not refuse it.
    fn may_be_dynamic(&self, need: &Need, lookup: &Lookup<'_>) -> bool {
        let Need::File(key) = need else {
            return matches!(need, Need::IndexScript);
        };
        let mut cache = self.cache.borrow_mut();
        let root = cache.roots.get(&lookup.directory.root);
        lookup.has_action() && root.stamp(Key(key).path(), Wait::Never).is_err()
    }
}
