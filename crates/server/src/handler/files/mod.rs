//! Static files, fetched without blocking the loop. A worker has one cache for all roots.
//!
//! `lookup` decides every response, or says what it lacks. This module fetches that, and asks again.

mod cache;
mod compress;
mod digest;
mod disk;
mod entity;
mod listing;
mod lookup;
mod media_type;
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
use highwater_http::coding::Coding;
use highwater_http::{Method, Refusal, Status};
use highwater_io::BlockingPool;

use crate::config::protection::{Location, Requester, Withheld};
use crate::config::{self, Site};
use crate::message::{Body, Response};
use crate::telemetry::counters::{Counter, Counters};
use crate::telemetry::error_log::Throttle;
use cache::{Cache, Key};
pub use digest::Digests;
use disk::{Miss, Root, Wait};
use lookup::Attempt;
pub use lookup::Lookup;
pub use media_type::MediaType;
pub use media_type::is_compressible;
pub use probe::Kind;
pub use reply::add_slash;
use resource::{Loaded, Resource, accepts_coding};
use watch::Watch;

const ALLOW: &[u8] = b"GET, HEAD, OPTIONS";

/// A read that would block has still set the disk going. A busy loop looks again after this long,
/// which costs a fraction of a helper's wake-up, and on a solid-state disk nearly always succeeds.
const SECOND_LOOK: Duration = Duration::from_millis(1);

/// What all workers share.
pub struct Shared {
    max_ranges: usize,
    cache_limits: cache::Size,
    /// False under a send method that begins from a descriptor.
    keeps_bytes: bool,
    digests: Digests,
    disk: Arc<BlockingPool>,
    /// For compression and listings, which must not keep cold reads waiting.
    compute: BlockingPool,
    listing_bytes: Arc<AtomicUsize>,
    compressions: AtomicUsize,
}

impl Shared {
    pub fn new(
        whole: &config::Config,
        workers: usize,
        descriptors_each: usize,
        digests: Digests,
    ) -> Arc<Self> {
        let config = &whole.files;
        Arc::new(Self {
            keeps_bytes: whole.dispatch.keeps_files_in_memory(),
            cache_limits: cache::Size {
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
    shared: Arc<Shared>,
    cache: Rc<RefCell<Cache>>,
    /// Space for the key that is being looked up.
    key: RefCell<Vec<u8>>,
    counters: Counters,
    /// Cloned by each request that waits for a disk helper.
    cold_reads: Rc<()>,
    /// Whether the loop has other work, so that CPU matters more than a millisecond.
    pub is_busy: Cell<bool>,
    /// Whether overload has made whatever needs a helper too dear.
    pub sheds_cold: Cell<bool>,
    watch: RefCell<Option<Rc<Watch>>>,
    warnings: Throttle,
    /// One for each reason, so that requests for a key cannot hide a refused link.
    refusals: [Throttle; 5],
}

type Found = Result<Rc<Resource>, Miss>;

/// What a response is waiting for.
pub enum Need {
    File(Vec<u8>),
    Compression(Rc<Resource>, Coding),
    Listing,
}

/// What helpers have already fetched for one request. The cache cannot be relied on to keep it.
#[derive(Default)]
struct Fetched {
    files: Vec<(Vec<u8>, Found)>,
    listing: Option<Result<Bytes, Miss>>,
    waited_for_compression: bool,
}

impl Files {
    pub fn new(shared: Arc<Shared>, counters: Counters) -> Self {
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
            warnings: Throttle::default(),
            refusals: Default::default(),
        }
    }

    /// `None` leaves the request to the route's action. After an error, call [`Self::resume`].
    #[inline]
    pub fn respond(&self, lookup: &Lookup<'_>) -> Result<Option<Response>, Need> {
        self.decide(lookup, &Fetched::default())
    }

    /// Fetches what [`Self::respond`] needed, and whatever the response needs after that.
    pub async fn resume(&self, lookup: &Lookup<'_>, mut need: Need) -> Option<Response> {
        let (mut fetched, mut looks_again) = (Fetched::default(), self.is_busy.get());
        let sheds = self.sheds_cold.get();
        loop {
            match need {
                need if sheds && !self.may_be_dynamic(&need, lookup) => {
                    self.counters.add(Counter::RefusedWaitedTooLong, 1);
                    return Some(Response::overloaded());
                }
                Need::File(_) if std::mem::take(&mut looks_again) => {
                    highwater_io::sleep_until(highwater_io::now() + SECOND_LOOK).await;
                }
                Need::File(key) => {
                    let found = self.fetch(Key(&key), lookup).await;
                    let found = found.map_err(|miss| {
                        self.report(miss, &lookup.directory.root, Key(&key).path())
                    });
                    fetched.files.push((key, found));
                }
                Need::Compression(resource, coding) => {
                    compress::finish(&resource, coding, &self.shared, &self.cache).await;
                    fetched.files.push((resource.key.to_vec(), Ok(resource)));
                    fetched.waited_for_compression = true;
                }
                Need::Listing => fetched.listing = Some(self.list(lookup).await),
            }
            need = match self.decide(lookup, &fetched) {
                Ok(response) => return response,
                Err(need) => need,
            };
        }
    }

    /// Since when the oldest cold read has waited for a helper, if this worker has any waiting.
    #[inline]
    pub fn oldest_cold_read(&self) -> Option<Instant> {
        (Rc::strong_count(&self.cold_reads) > 1).then(|| self.shared.disk.oldest_waiting())?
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

    /// Whether a helper is needed only to learn if there is a file at all. Without one the request
    /// is the action's, and shedding file reads must not refuse it.
    fn may_be_dynamic(&self, need: &Need, lookup: &Lookup<'_>) -> bool {
        let Need::File(key) = need else {
            return false;
        };
        let mut cache = self.cache.borrow_mut();
        let root = cache.roots.get(&lookup.directory.root);
        lookup.has_action() && root.stamp(Key(key).path(), Wait::Never).is_err()
    }

    /// The worker's view of what `site` protects.
    #[inline]
    fn watch(&self, site: &Site) -> Rc<Watch> {
        let held = &mut *self.watch.borrow_mut();
        held.take_if(|watch| !watch.is_of(site.protection()));
        let watch = held.get_or_insert_with(|| Watch::new(site.protection()));
        watch.tick(&self.shared.disk);
        Rc::clone(watch)
    }

    /// Logs why a path that exists is treated as absent, and makes it so.
    fn report(&self, miss: Miss, root: &config::Root, path: &[u8]) -> Miss {
        let (throttle, reason) = match miss {
            Miss::Withheld(Withheld::ScriptSource) => return Miss::Absent,
            Miss::Withheld(Withheld::OwnFile) => (0, "it is one of the server's own files"),
            Miss::Withheld(Withheld::Guarded) => (
                1,
                "another route guards it (to serve it here, give this path the same guards)",
            ),
            Miss::LeavesRoot => (
                2,
                "a symbolic link is absolute or leads out of the directory \
                 (`follow-symlinks` allows that)",
            ),
            Miss::NoProc => (3, "following a symbolic link needs /proc to be mounted"),
            other => return other,
        };
        let (root, path) = (root.path.display(), path.escape_ascii());
        self.refusals[throttle].post(format_args!("not serving {root}{path}: {reason}"));
        if miss == Miss::NoProc {
            miss
        } else {
            Miss::Absent
        }
    }

    #[inline]
    fn find_at_once(&self, key: Key<'_>, lookup: &Lookup<'_>) -> Found {
        let watch = self.watch(lookup.matched.site);
        let cache = &mut *self.cache.borrow_mut();
        let held = cache.get(key, &lookup.directory.root)?;
        if let Some(resource) = held.filter(|held| held.suffices_for(lookup.request)) {
            let clearance = watch.clearance(lookup.matched.site, lookup.matched.route);
            if resource.clearance.get() != clearance {
                watch.ensure_current()?;
                watch.clear(&resource, lookup)?;
            }
            self.counters.add(Counter::CacheHits, 1);
            return Ok(resource);
        }
        // What its name already rules out is not opened.
        watch.check(lookup.requester(), key.path(), &Location::default())?;
        watch.ensure_current()?;
        let resource = self.load_at_once(key, lookup, cache)?;
        watch.clear(&resource, lookup).and(Ok(resource))
    }

    fn keep(&self, key: Key<'_>, root: &config::Root, loaded: Loaded) -> Rc<Resource> {
        if let Some(coding) = loaded.mismatch {
            let (root, path) = (root.path.display(), key.path().escape_ascii());
            self.refusals[4].post(format_args!(
                "ignoring {root}{path}{}: it does not decompress to the file beside it",
                coding.extension()
            ));
        }
        Resource::new(key, loaded)
    }

    async fn list(&self, lookup: &Lookup<'_>) -> Result<Bytes, Miss> {
        let (matched, watch) = (lookup.matched, self.watch(lookup.matched.site));
        watch.settle(&self.shared.disk).await;
        let (shared, index) = (Arc::clone(&self.shared), watch.index());
        let (site, root) = (matched.site.index, Arc::clone(&lookup.directory.root));
        let (handler, guards) = (
            Arc::clone(&matched.route.handler),
            matched.route.guards.clone(),
        );
        let (path, shown) = (matched.rest().to_vec(), matched.asked_path.to_vec());
        let list = move || {
            let requester = Requester {
                site,
                handler: &handler,
                guards: guards.as_deref(),
                root: &root,
                runs_file: false,
            };
            listing::page(&shared, &index, requester, &path, &shown)
        };
        let page = self.shared.compute.run(list).await;
        page.map_err(|miss| self.report(miss, &lookup.directory.root, matched.rest()))
    }

    fn load_at_once(&self, key: Key<'_>, lookup: &Lookup<'_>, cache: &mut Cache) -> Found {
        let began = Instant::now();
        let root = cache.roots.get(&lookup.directory.root);
        let checked_at = root.as_of;
        let neighbours = accepts_coding(lookup.request);
        let loaded = Loaded::read(&root, key.path(), neighbours, Wait::Never, &self.shared);
        self.counters.add_time(Counter::OpenTime, began.elapsed());
        let resource = self.keep(key, &lookup.directory.root, loaded?);
        self.counters.add(Counter::CacheMisses, 1);
        cache.insert(&resource, checked_at);
        Ok(resource)
    }

    async fn fetch(&self, key: Key<'_>, lookup: &Lookup<'_>) -> Found {
        let watch = self.watch(lookup.matched.site);
        watch.settle(&self.shared.disk).await;
        let (shared, root) = (Arc::clone(&self.shared), Arc::clone(&lookup.directory.root));
        let (path, asked_at) = (key.path().to_vec(), highwater_io::now());
        let neighbours = accepts_coding(lookup.request);
        let held = self.cache.borrow().peek(key);
        let held = held.filter(|held| held.suffices_for(lookup.request));
        let known = held.as_ref().map(|held| held.stamps);
        let read = move || {
            let root = Root::by_name(&root, asked_at);
            if known.is_some_and(|known| known.still_hold(&root, &path, Wait::Allowed) == Ok(true))
            {
                return Ok(None);
            }
            Loaded::read(&root, &path, neighbours, Wait::Allowed, &shared).map(Some)
        };
        let _waiting = Rc::clone(&self.cold_reads);
        let loaded = self.shared.disk.run(read).await?;
        self.counters.add(
            if loaded.is_some() {
                Counter::CacheMisses
            } else {
                Counter::CacheHits
            },
            1,
        );
        let resource = match loaded {
            Some(loaded) => self.keep(key, &lookup.directory.root, loaded),
            None => held.expect("the stamps came from it"),
        };
        self.cache.borrow_mut().insert(&resource, asked_at);
        watch.clear(&resource, lookup).and(Ok(resource))
    }
}

pub fn answer_other_method(method: Method) -> Response {
    let response = if method == Method::Options {
        Response {
            status: Status::NO_CONTENT,
            fields: Bytes::new(),
            body: Body::Empty,
        }
    } else {
        Response::refusal(Refusal {
            status: Status::METHOD_NOT_ALLOWED,
            reason: "files can only be read",
        })
    };
    response.with_field("Allow", ALLOW)
}
