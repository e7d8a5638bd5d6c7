//! Asks the application for a response that can be stored, or whether a stored one still holds.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use highwater_http::{FieldLines, FieldsBuf, Method, RequestHead, RequestHeadBuf, Status};
use highwater_io::now;

use super::body::Reader;
use super::entry::{Entry, not_modified_if_matched};
use super::key::VaryInputs;
use super::memory::Charge;
use super::store::{CacheLock, HIT_FOR_MISS, HIT_FOR_MISS_AFTER_ERROR};
use super::{NextHandler, body, with_status};
use crate::config::Caching;
use crate::message::{Body, RequestContext, Response, Sender};

/// A response that the cache keeps.
pub enum Stored {
    Whole(Arc<Entry>),
    Arriving(Reader),
}

impl Stored {
    pub fn serve(self, request: &RequestHead<'_>, how: &str) -> Response {
        match self {
            Self::Whole(entry) => entry.serve(request, how),
            Self::Arriving(reader) => reader.serve(request, how),
        }
    }
}

/// Stands in for the client of a background fetch. It keeps the addresses of the request that
/// started the fetch.
struct NoClient(Option<(SocketAddr, SocketAddr)>);

pub async fn for_client(
    lock: CacheLock,
    stale: Option<Arc<Entry>>,
    caching: &Caching,
    ctx: &mut RequestContext<'_>,
    next: &impl NextHandler,
) -> Response {
    let head = head_for(&ctx.request, stale.as_deref());
    let mut own = RequestContext {
        request: head.get(),
        body: None,
        ..*ctx
    };
    let why = if stale.is_some() {
        "fwd=stale"
    } else {
        "fwd=miss"
    };
    match fetch(lock, stale.as_ref(), caching, &mut own, next).await {
        Ok(stored) => stored.serve(&ctx.request, &format!("{why}; stored")),
        Err(response) => {
            let is_allowed = |stale: &Arc<Entry>| stale.is_within(now(), stale.freshness.if_error);
            match stale
                .filter(is_allowed)
                .filter(|_| is_error(response.status))
            {
                Some(stale) => stale.serve(
                    &ctx.request,
                    &format!("{why}; fwd-status={}", response.status.0),
                ),
                None => with_status(not_modified_if_matched(response, &ctx.request), why),
            }
        }
    }
}

pub fn in_background(
    lock: CacheLock,
    stale: Option<Arc<Entry>>,
    caching: &Caching,
    ctx: &RequestContext<'_>,
    next: &impl NextHandler,
) {
    let head = head_for(&ctx.request, stale.as_deref());
    let (caching, client_info, next) = (caching.clone(), ctx.client_info, next.clone());
    let sender = NoClient(ctx.sender.addresses());
    let trace = RefCell::new(ctx.trace.borrow().of_same_client());
    highwater_io::spawn(async move {
        let mut ctx = RequestContext {
            request: head.get(),
            client_info,
            body: None,
            sender: &sender,
            trace: &trace,
        };
        let _ = fetch(lock, stale.as_ref(), &caching, &mut ctx, &next).await;
    });
}

/// The error is a response that is not being stored.
async fn fetch(
    lock: CacheLock,
    stale: Option<&Arc<Entry>>,
    caching: &Caching,
    ctx: &mut RequestContext<'_>,
    next: &impl NextHandler,
) -> Result<Stored, Response> {
    let (request, began) = (ctx.request, now());
    let inputs = VaryInputs::new(caching, &request, ctx.client_info);
    let mut response = next.ask(ctx).await;
    if let Some(stale) = stale.filter(|_| response.status == Status::NOT_MODIFIED) {
        response = if stale.differs_from(&response) {
            let head = head_for(&request, None);
            let mut unconditional = RequestContext {
                request: head.get(),
                body: None,
                ..*ctx
            };
            Box::pin(next.ask(&mut unconditional)).await
        } else {
            stale.updated_by(&response)
        };
    }
    let keeps_stale = is_error(response.status) && stale.is_some();
    let len = response.body.known_len().unwrap_or(0) as usize;
    if let Some(entry) = Entry::new(&response, &inputs, now() - began).filter(|_| !keeps_stale)
        && let Some(charge) = lock.cache.memory.charge(len)
    {
        return store(lock, entry, charge, response.body)
            .map_err(|body| Response { body, ..response });
    }
    if is_error(response.status) {
        lock.give_up(HIT_FOR_MISS_AFTER_ERROR, None);
    } else {
        lock.give_up(HIT_FOR_MISS, stale);
    }
    Err(response)
}

/// The error gives back a body of a kind that is never stored.
pub fn store(lock: CacheLock, head: Entry, charge: Charge, body: Body) -> Result<Stored, Body> {
    Ok(match body {
        Body::Stream(stream) => Stored::Arriving(body::tee(stream, head, charge, lock)),
        Body::Bytes(bytes) => Stored::Whole(lock.store(head, charge.hold(bytes.to_vec()))),
        Body::Empty => Stored::Whole(lock.store(head, Bytes::new())),
        other => return Err(other),
    })
}

/// The client's request as a GET of the whole, with the cache's conditions in place of its own.
fn head_for(request: &RequestHead<'_>, stale: Option<&Entry>) -> RequestHeadBuf {
    let is_condition = |name: &[u8]| {
        name.get(..3)
            .is_some_and(|start| start.eq_ignore_ascii_case(b"if-"))
    };
    let kept = request
        .fields
        .iter()
        .filter(|(name, _)| !is_condition(name) && !name.eq_ignore_ascii_case(b"range"));
    let mut fields: FieldsBuf = kept.collect();
    let stored = FieldLines(stale.map_or(b"", |entry| &entry.fields));
    for (validator, condition) in [
        ("etag", "If-None-Match"),
        ("last-modified", "If-Modified-Since"),
    ] {
        if let Some(value) = stored.named(validator).next() {
            fields.push(condition.as_bytes(), value);
        }
    }
    RequestHeadBuf::new(&RequestHead {
        method: Method::Get,
        method_name: "GET",
        fields: fields.fields(),
        ..*request
    })
}

/// The statuses for which `stale-if-error` applies (RFC 5861, section 4).
fn is_error(status: Status) -> bool {
    matches!(status.0, 500 | 502 | 503 | 504)
}

impl Sender for NoClient {
    fn send_interim(&self, _: Status, _: Bytes) {}

    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.0
    }
}
