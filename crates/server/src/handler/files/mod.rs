//! Static files: which file a path means, and how it is fetched without blocking the loop.
//!
//! One synchronous function decides every response. When it lacks something that only a helper can
//! get, it says what. The caller fetches that, and asks again.

mod cache;
mod compress;
mod disk;
mod entity;
mod listing;
mod media_type;
mod reply;
mod resource;

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_http::coding::{Accepted, Coding};
use highwater_http::{Method, Refusal, Request, Status, path};
use highwater_io::Helpers;

use crate::config;
use crate::observe::counters::{Counter, Counters};
use crate::observe::notice::Throttle;
use crate::response::{Body, Response};
use cache::Cache;
use disk::{Miss, Root, Wait};
use resource::{Loaded, Resource, accepts_coding};

const ALLOW: &[u8] = b"GET, HEAD, OPTIONS";
const INDEX: &[u8] = b"index.html";
const NOT_FOUND: Refusal = Refusal {
    status: Status::NOT_FOUND,
    reason: "there is no such file",
};

/// A read that would block has still set the disk going. A busy loop looks again after this long,
/// which costs a fraction of a helper's wake-up, and on a solid-state disk nearly always succeeds.
const SECOND_LOOK: Duration = Duration::from_millis(1);

/// Whether the directory can be served, and if not, why.
pub fn check(config: &config::Files) -> io::Result<()> {
    Root::check(config)
}

/// What all workers share.
pub struct Shared {
    config: config::Files,
    cache_limits: cache::Size,
    /// False under a send method that begins from a descriptor.
    keeps_bytes: bool,
    disk: Arc<Helpers>,
    /// For compression and listings, which must not keep cold reads waiting.
    compute: Helpers,
    listing_bytes: Arc<AtomicUsize>,
    compressions: AtomicUsize,
}

impl Shared {
    pub fn new(whole: &config::Config, workers: usize, descriptors_each: usize) -> Arc<Self> {
        let config = &whole.files;
        Arc::new(Self {
            keeps_bytes: whole.dispatch.keeps_files_in_memory(),
            cache_limits: cache::Size {
                bytes: config.cache_bytes / workers as u64,
                descriptors: descriptors_each,
            },
            disk: Arc::new(Helpers::new("disk", config.disk_helpers)),
            compute: Helpers::new("compute", workers.div_ceil(2)),
            listing_bytes: Arc::default(),
            compressions: AtomicUsize::new(0),
            config: config.clone(),
        })
    }
}

/// One worker's file server.
pub struct Files {
    shared: Arc<Shared>,
    cache: Rc<RefCell<Cache>>,
    /// Space for a request's decoded path.
    path: RefCell<Vec<u8>>,
    counters: Counters,
    /// Cloned by each request that waits for a disk helper.
    cold_reads: Rc<()>,
    /// Whether the loop has other work, so that CPU matters more than a millisecond.
    pub is_busy: Cell<bool>,
    warnings: Throttle,
}

type Found = Result<Rc<Resource>, Miss>;

/// What a response is waiting for.
enum Need {
    File(Vec<u8>),
    Compression(Rc<Resource>, Coding),
    Listing(Vec<u8>),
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
            path: RefCell::default(),
            warnings: Throttle::default(),
        }
    }

    /// The response, unless it takes a helper's work.
    #[inline]
    pub fn respond_at_once(&self, request: &Request<'_>) -> Option<Response> {
        self.decide(request, &Fetched::default()).ok()
    }

    pub async fn respond(&self, request: &Request<'_>) -> Response {
        let (mut fetched, mut looks_again) = (Fetched::default(), self.is_busy.get());
        loop {
            match self.decide(request, &fetched) {
                Ok(response) => return response,
                Err(Need::File(_)) if std::mem::take(&mut looks_again) => {
                    highwater_io::sleep_until(highwater_io::now() + SECOND_LOOK).await;
                }

                Err(Need::File(path)) => {
                    let found = self.fetch(&path, request).await;
                    fetched.files.push((path, found));
                }
                Err(Need::Compression(resource, coding)) => {
                    compress::finish(&resource, coding, &self.shared, &self.cache).await;
                    fetched.files.push((resource.path.to_vec(), Ok(resource)));
                    fetched.waited_for_compression = true;
                }
                Err(Need::Listing(path)) => {
                    let shared = Arc::clone(&self.shared);
                    fetched.listing = Some(
                        self.shared
                            .compute
                            .run(move || listing::page(&shared, &path))
                            .await,
                    );
                }
            }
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

    fn decide(&self, request: &Request<'_>, fetched: &Fetched) -> Result<Response, Need> {
        if !matches!(request.method, Method::Get | Method::Head) {
            return Ok(answer_other_method(request.method));
        }
        let path = &mut *self.path.borrow_mut();
        if let Err(refusal) = path::decode(request.path, path) {
            return Ok(Response::refusal(refusal));
        }
        if path::is_hidden(path) {
            return self.not_found(request, fetched);
        }
        let (asked_len, names_directory) = (path.len(), path.ends_with(b"/"));
        if names_directory {
            path.extend_from_slice(INDEX);
        }
        let miss = match self.find(path, request, fetched)? {
            Ok(resource) => return self.serve(&resource, request, fetched),
            Err(Miss::Directory) if !names_directory => {
                return Ok(reply::add_slash(path, request.query));
            }
            Err(Miss::Absent | Miss::Directory) if names_directory && self.shared.config.browse => {
                match fetched
                    .listing
                    .clone()
                    .ok_or_else(|| Need::Listing(path[..asked_len].to_vec()))?
                {
                    Ok(page) => return Ok(listing::response(page)),
                    Err(miss) => miss,
                }
            }
            Err(miss) => miss,
        };
        self.answer_miss(miss, &path[..asked_len], request, fetched)
    }

    fn answer_miss(
        &self,
        miss: Miss,
        path: &[u8],
        request: &Request<'_>,
        fetched: &Fetched,
    ) -> Result<Response, Need> {
        let refuse = |status, reason| Response::refusal(Refusal { status, reason });
        match miss {
            Miss::Absent | Miss::Directory if self.shared.config.spa => {
                self.fall_back(path, request, fetched)
            }
            Miss::Absent | Miss::Directory => self.not_found(request, fetched),
            Miss::Forbidden => Ok(refuse(
                Status::FORBIDDEN,
                "the server may not read this file",
            )),
            Miss::Exhausted | Miss::WouldBlock => {
                self.close_cached();
                self.warnings.post(format_args!(
                    "out of descriptors or memory for files: answering 503"
                ));
                Ok(refuse(
                    Status::SERVICE_UNAVAILABLE,
                    "the server is out of descriptors or memory",
                )
                .with_field("Retry-After", b"1"))
            }
            Miss::Failed(errno) => {
                self.warnings
                    .post(format_args!("cannot read {}: {errno}", path.escape_ascii()));
                Ok(refuse(Status::INTERNAL_ERROR, "the file could not be read"))
            }
        }
    }

    /// Answers one of an application's routes with its page. A missing script or image is no route,
    /// unless a browser navigates to it, and a page in its place would only hide the mistake.
    fn fall_back(
        &self,
        path: &[u8],
        request: &Request<'_>,
        fetched: &Fetched,
    ) -> Result<Response, Need> {
        let names_asset = media_type::known(path).is_some_and(|known| known != "text/html");
        let asks_for_html = |accept| memchr::memmem::find(accept, b"text/html").is_some();
        let response = if (!names_asset || request.fields.named("accept").any(asks_for_html))
            && let Ok(index) = self.find(b"/index.html", request, fetched)?
        {
            self.serve(&index, request, fetched)?
        } else {
            self.not_found(request, fetched)?
        };
        Ok(if names_asset {
            response.with_field("Vary", b"Accept")
        } else {
            response
        })
    }

    fn not_found(&self, request: &Request<'_>, fetched: &Fetched) -> Result<Response, Need> {
        Ok(match self.find(b"/404.html", request, fetched)? {
            Ok(page) => reply::error_page(Status::NOT_FOUND, &page.plain),
            Err(_) => Response::refusal(NOT_FOUND),
        })
    }

    #[inline]
    fn serve(
        &self,
        resource: &Rc<Resource>,
        request: &Request<'_>,
        fetched: &Fetched,
    ) -> Result<Response, Need> {
        let reply = |entity| reply::to(request, entity, self.shared.config.max_ranges);
        let Some(coding) = resource.choose(&Accepted::of(&request.fields)) else {
            return Ok(reply(&resource.plain));
        };
        match resource.coded(coding) {
            Some(entity) => Ok(reply(entity)),
            None if fetched.waited_for_compression => Ok(reply(&resource.plain)),
            None => Err(Need::Compression(Rc::clone(resource), coding)),
        }
    }

    #[inline]
    fn find(&self, path: &[u8], request: &Request<'_>, fetched: &Fetched) -> Result<Found, Need> {
        if let Some((_, found)) = fetched.files.iter().find(|(known, _)| known == path) {
            return Ok(found.clone());
        }
        match self.find_at_once(path, request) {
            Err(Miss::WouldBlock) => Err(Need::File(path.to_vec())),
            found => Ok(found),
        }
    }

    #[inline]
    fn find_at_once(&self, path: &[u8], request: &Request<'_>) -> Found {
        let cache = &mut *self.cache.borrow_mut();
        cache.renew_root(&self.shared.config)?;
        if let Some(resource) = cache.get(path)?.filter(|held| held.suffices_for(request)) {
            self.counters.add(Counter::CacheHits, 1);
            return Ok(resource);
        }
        let began = Instant::now();
        let loaded = Loaded::read(
            cache.root()?,
            path,
            accepts_coding(request),
            Wait::Never,
            &self.shared,
        );
        self.counters.add_time(Counter::OpenTime, began.elapsed());
        let resource = Resource::new(path, loaded?);
        self.counters.add(Counter::CacheMisses, 1);
        cache.insert(&resource, None);
        Ok(resource)
    }

    async fn fetch(&self, path: &[u8], request: &Request<'_>) -> Found {
        let (shared, owned_path, asked_at) =
            (Arc::clone(&self.shared), path.to_vec(), highwater_io::now());
        let neighbours = accepts_coding(request);
        let held = self
            .cache
            .borrow()
            .peek(path)
            .filter(|held| held.suffices_for(request));
        let known = held.as_ref().map(|held| held.stamps);
        let read = move || {
            let root = Root::open(&shared.config, Wait::Allowed)?;
            if known.is_some_and(|known| {
                known.still_hold(&root, &owned_path, Wait::Allowed) == Ok(true)
            }) {
                return Ok(None);
            }
            Loaded::read(&root, &owned_path, neighbours, Wait::Allowed, &shared).map(Some)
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
            Some(loaded) => Resource::new(path, loaded),
            None => held.expect("the stamps came from it"),
        };
        self.cache.borrow_mut().insert(&resource, Some(asked_at));
        Ok(resource)
    }
}

fn answer_other_method(method: Method) -> Response {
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
