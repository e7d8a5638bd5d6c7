//! A shared cache in front of an application, by RFC 9111.
//!
//! Whatever may belong to one user bypasses it: a response that is private or sets a cookie, and one
//! to an authorised request that does not say `public`.

mod body;
mod entry;
mod fetch;
mod key;
mod memory;
mod probe;
mod store;

use std::sync::Arc;

use highwater_http::caching::Directives;
use highwater_http::{FieldLines, Known, Method, RequestHead};
use highwater_io::now;

use crate::config::Caching;
use crate::message::{ClientInfo, RequestContext, Response};
use crate::telemetry::counters::{Counter, Counters};
use entry::Entry;
use key::{CacheKey, VaryInputs};
pub use store::ResponseCache;
use store::{Lookup, Waited};

/// A request waits for others' fetches this many times, and then makes its own.
const MAX_WAITS: usize = 2;

/// The handler that the cache asks on a miss.
pub trait NextHandler: Clone + 'static {
    async fn ask(&self, ctx: &mut RequestContext<'_>) -> Response;
}

/// A fresh stored response, if there is one. It never waits.
#[inline]
pub fn fresh(
    cache: &ResponseCache,
    caching: &Caching,
    request: &RequestHead<'_>,
    client_info: ClientInfo,
    counters: Counters,
) -> Option<Response> {
    let inputs = VaryInputs::new(caching, request, client_info);
    if !may_be_served(request) {
        return None;
    }
    let entry = CacheKey::with(request, client_info, |key| cache.fresh(key, &inputs))?;
    Some(hit(&entry, request, counters))
}

pub async fn respond(
    cache: &Arc<ResponseCache>,
    caching: &Caching,
    ctx: &mut RequestContext<'_>,
    next: &impl NextHandler,
    counters: Counters,
) -> Response {
    let (request, client_info) = (ctx.request, ctx.client_info);
    let key = CacheKey::of(&request, client_info);
    if !may_be_served(&request) {
        return bypass(cache, &key, ctx, next).await;
    }
    let inputs = VaryInputs::new(caching, &request, client_info);
    if Directives::of(request.fields.named("cache-control")).no_store {
        return match cache.fresh(&key.0, &inputs) {
            Some(entry) => hit(&entry, &request, counters),
            None => bypass(cache, &key, ctx, next).await,
        };
    }
    let (mut waits, mut has_waited) = (0, false);
    loop {
        match cache.find(&key.0, &inputs, waits < MAX_WAITS) {
            Lookup::Fresh(entry) if has_waited => {
                counters.add(Counter::ResponseCacheHits, 1);
                return entry.serve(&request, "fwd=miss; collapsed");
            }
            Lookup::Fresh(entry) => return hit(&entry, &request, counters),
            Lookup::Stale(entry, lock) => {
                if let Some(lock) = lock {
                    fetch::in_background(lock, Some(Arc::clone(&entry)), caching, ctx, next);
                }
                return hit(&entry, &request, counters);
            }
            Lookup::Pending(pending) => match pending.wait(&inputs).await {
                Waited::Begun(response) => {
                    let Some(response) = response.serve(&request, "fwd=miss; collapsed") else {
                        return bypass(cache, &key, ctx, next).await;
                    };
                    counters.add(Counter::ResponseCacheHits, 1);
                    return response;
                }
                Waited::Answered => waits += 1,
                // One of the waiters takes the fetch over.
                Waited::Cancelled => {}
            },
            Lookup::Miss(stale, lock) => {
                counters.add(Counter::ResponseCacheMisses, 1);
                return match stale.is_none() && probe::is_needed(&inputs) {
                    true => Box::pin(probe::ask(lock, caching, ctx, next)).await,
                    false => fetch::for_client(lock, stale, caching, ctx, next).await,
                };
            }
        }
        has_waited = true;
    }
}

#[inline]
fn hit(entry: &Arc<Entry>, request: &RequestHead<'_>, counters: Counters) -> Response {
    counters.add(Counter::ResponseCacheHits, 1);
    let is_fresh = entry.is_fresh(now());
    entry.serve(request, if is_fresh { "hit" } else { "hit; detail=stale" })
}

/// Whether the cache may answer this request. A field that Connection names never reaches the
/// application, so it would select the wrong variant. Only the application may evaluate If-Match
/// and If-Unmodified-Since (RFC 9111, section 4.3.2).
#[inline]
fn may_be_served(request: &RequestHead<'_>) -> bool {
    let names_fields = |value: &[u8]| {
        !(value.eq_ignore_ascii_case(b"keep-alive") || value.eq_ignore_ascii_case(b"close"))
    };
    matches!(request.method, Method::Get | Method::Head)
        && !request.has_body()
        && !request.fields.has(Known::IfMatch)
        && !request.fields.has(Known::IfUnmodifiedSince)
        && !request.fields.named("connection").any(names_fields)
}

/// Asks the application directly. An unsafe request that succeeds invalidates
/// what it may have changed (section 4.4).
async fn bypass(
    cache: &ResponseCache,
    key: &CacheKey,
    ctx: &mut RequestContext<'_>,
    next: &impl NextHandler,
) -> Response {
    let response = next.ask(ctx).await;
    let request = &ctx.request;
    if request.method != Method::Other || request.method_name == "TRACE" {
        return with_status(response, "fwd=bypass");
    }
    if response.status.0 < 400 {
        cache.remove(&key.0);
        for name in ["location", "content-location"] {
            let others = FieldLines(&response.fields).named(name);
            others
                .filter_map(|url| key.resolve(url))
                .for_each(|other| _ = cache.remove(&other.0));
        }
    }
    with_status(response, "fwd=method")
}

/// Adds Cache-Status (RFC 9211).
fn with_status(response: Response, status: &str) -> Response {
    response.with_field(
        "Cache-Status",
        &[b"highwater; ", status.as_bytes()].concat(),
    )
}
