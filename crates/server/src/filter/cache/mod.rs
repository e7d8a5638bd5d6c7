//! A shared cache in front of an application, by RFC 9111.
//!
//! Whatever may belong to one user passes by: a request with credentials, and a response that is
//! private or sets a cookie.

mod body;
mod entry;
mod fetch;
mod key;
mod memory;
mod store;

use std::sync::Arc;

use highwater_http::caching::Directives;
use highwater_http::{FieldLines, Known, Method, Request};
use highwater_io::now;

use crate::config::Caching;
use crate::message::{Call, Origin, Response};
use crate::telemetry::counters::{Counter, Counters};
use entry::Entry;
use key::{Asker, Key};
use store::{Found, STORE};
pub use store::{bytes_held, purge, set_size};

/// A request waits for others' fetches this many times, and then makes its own.
const MOST_WAITS: usize = 2;

/// What stands behind the cache.
pub trait Application: Clone + 'static {
    async fn ask(&self, call: &mut Call<'_>) -> Response;
}

/// A fresh stored response.
#[inline]
pub fn fresh(
    caching: &Caching,
    request: &Request<'_>,
    origin: Origin,
    counters: Counters,
) -> Option<Response> {
    let asker = Asker::new(caching, request, origin);
    if !may_be_served(request) {
        return None;
    }
    let entry = Key::with(request, origin, |key| STORE.fresh(key, &asker))?;
    Some(hit(&entry, request, counters))
}

pub async fn respond(
    caching: &Caching,
    call: &mut Call<'_>,
    application: &impl Application,
    counters: Counters,
) -> Response {
    let (request, origin) = (call.request, call.origin);
    let key = Key::of(&request, origin);
    if !may_be_served(&request) {
        return pass_by(&key, call, application).await;
    }
    let asker = Asker::new(caching, &request, origin);
    let may_fill = request.method == Method::Get
        && !request.fields.has(Known::Range)
        && !Directives::of(request.fields.named("cache-control")).no_store;
    if !may_fill {
        return match STORE.fresh(&key.0, &asker) {
            Some(entry) => hit(&entry, &request, counters),
            None => pass_by(&key, call, application).await,
        };
    }
    let (mut waits, mut has_waited) = (0, false);
    loop {
        match STORE.find(&key.0, &asker, waits < MOST_WAITS) {
            Found::Fresh(entry) if has_waited => {
                counters.add(Counter::ResponseCacheHits, 1);
                return entry.serve(&request, "fwd=miss; collapsed");
            }
            Found::Fresh(entry) => return hit(&entry, &request, counters),
            Found::Usable(entry, fill) => {
                if let Some(fill) = fill {
                    fetch::in_background(fill, Arc::clone(&entry), caching, call, application);
                }
                return hit(&entry, &request, counters);
            }
            // A fetch whose client left has shown nothing, and one of the waiters makes the next.
            Found::Coming(signal) => waits += usize::from(signal.wait().await),
            Found::Wanted(stale, fill) => {
                counters.add(Counter::ResponseCacheMisses, 1);
                return fetch::for_client(fill, stale, caching, call, application).await;
            }
        }
        has_waited = true;
    }
}

#[inline]
fn hit(entry: &Arc<Entry>, request: &Request<'_>, counters: Counters) -> Response {
    counters.add(Counter::ResponseCacheHits, 1);
    let is_fresh = entry.is_fresh(now());
    entry.serve(request, if is_fresh { "hit" } else { "hit; detail=stale" })
}

/// A field that Connection names is dropped on the way, so it would select a response that was
/// made without it. If-Match and If-Unmodified-Since are the application's to judge (section 4.3.2).
#[inline]
fn may_be_served(request: &Request<'_>) -> bool {
    let is_special = |(name, value): (&[u8], &[u8])| match name.len() {
        13 => name.eq_ignore_ascii_case(b"authorization"),
        10 if name.eq_ignore_ascii_case(b"connection") => {
            !(value.eq_ignore_ascii_case(b"keep-alive") || value.eq_ignore_ascii_case(b"close"))
        }
        _ => false,
    };
    matches!(request.method, Method::Get | Method::Head)
        && !request.has_body()
        && !request.fields.has(Known::IfMatch)
        && !request.fields.has(Known::IfUnmodifiedSince)
        && !request.fields.iter().any(is_special)
}

/// An unsafe request that succeeds invalidates what it may have changed (section 4.4).
async fn pass_by(key: &Key, call: &mut Call<'_>, application: &impl Application) -> Response {
    let response = application.ask(call).await;
    let request = &call.request;
    if request.method != Method::Other || request.method_name == "TRACE" {
        return with_status(response, "fwd=bypass");
    }
    if response.status.0 < 400 {
        STORE.remove(&key.0);
        for name in ["location", "content-location"] {
            let others = FieldLines(&response.fields).named(name);
            others
                .filter_map(|url| key.beside(url))
                .for_each(|other| STORE.remove(&other.0));
        }
    }
    with_status(response, "fwd=method")
}

/// RFC 9211.
fn with_status(response: Response, status: &str) -> Response {
    response.with_field(
        "Cache-Status",
        &[b"highwater; ", status.as_bytes()].concat(),
    )
}
