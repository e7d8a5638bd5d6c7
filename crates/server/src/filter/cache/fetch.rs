//! Asks the application for a response that can be stored, or whether a stored one still holds.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::{FieldLines, FieldsBuf, Request, RequestBuf, Status};
use highwater_io::now;

use super::entry::{Entry, unless_held};
use super::key::Asker;
use super::store::{self, Fill};
use super::{Application, with_status};
use crate::config::Caching;
use crate::message::buffered::{BUFFERED_REQUEST, Gathered};
use crate::message::{Body, Call, Next, Response, Sender, Source, Stream};

/// For this long after a response that could not be shared, requests do not wait for each other.
pub const UNSHARED: Duration = Duration::from_secs(60);
/// An error says less about the next response.
const UNSHARED_AFTER_ERROR: Duration = Duration::from_secs(1);

/// What bodies on their way into the cache may come to hold, all together.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

struct Reservation(usize);

/// A body that proved too long or too slow to store.
struct Unstored {
    body: Gathered,
    _memory: Reservation,
}

/// The client of a fetch in the background.
struct Nobody(Option<(SocketAddr, SocketAddr)>);

pub async fn for_client(
    fill: Fill,
    stale: Option<Arc<Entry>>,
    caching: &Caching,
    call: &mut Call<'_>,
    application: &impl Application,
) -> Response {
    let head = head_for(&call.request, stale.as_deref());
    let mut own = Call {
        request: head.get(),
        body: None,
        ..*call
    };
    let why = if stale.is_some() {
        "fwd=stale"
    } else {
        "fwd=miss"
    };
    match fetch(fill, stale.as_ref(), caching, &mut own, application).await {
        Ok(entry) => entry.serve(&call.request, &format!("{why}; stored")),
        Err(response) => {
            let is_allowed = |stale: &Arc<Entry>| stale.is_within(now(), stale.freshness.if_error);
            match stale
                .filter(is_allowed)
                .filter(|_| is_error(response.status))
            {
                Some(stale) => stale.serve(
                    &call.request,
                    &format!("{why}; fwd-status={}", response.status.0),
                ),
                None => with_status(unless_held(response, &call.request), why),
            }
        }
    }
}

pub fn in_background(
    fill: Fill,
    stale: Arc<Entry>,
    caching: &Caching,
    call: &Call<'_>,
    application: &impl Application,
) {
    let head = head_for(&call.request, Some(&stale));
    let (caching, origin, application) = (*caching, call.origin, application.clone());
    let sender = Nobody(call.sender.addresses());
    highwater_io::spawn(async move {
        let mut call = Call {
            request: head.get(),
            origin,
            body: None,
            sender: &sender,
            trace: &RefCell::default(),
        };
        let _ = fetch(fill, Some(&stale), &caching, &mut call, &application).await;
    });
}

/// The error is a response that was not stored.
async fn fetch(
    fill: Fill,
    stale: Option<&Arc<Entry>>,
    caching: &Caching,
    call: &mut Call<'_>,
    application: &impl Application,
) -> Result<Arc<Entry>, Response> {
    let (request, began) = (call.request, now());
    let asker = Asker::new(caching, &request, call.origin);
    let mut response = application.ask(call).await;
    if let Some(stale) = stale.filter(|_| response.status == Status::NOT_MODIFIED) {
        response = if stale.differs_from(&response) {
            let head = head_for(&request, None);
            let mut unconditional = Call {
                request: head.get(),
                body: None,
                ..*call
            };
            Box::pin(application.ask(&mut unconditional)).await
        } else {
            stale.updated_by(&response)
        };
    }
    let keeps_stale = is_error(response.status) && stale.is_some();
    if let Some(mut entry) = Entry::new(&response, &asker, now() - began).filter(|_| !keeps_stale)
        && let Some(body) = read_whole(&mut response).await
    {
        entry.body = body;
        let entry = Arc::new(entry);
        fill.store(&entry);
        return Ok(entry);
    }
    if is_error(response.status) {
        fill.give_up(UNSHARED_AFTER_ERROR, None);
    } else {
        fill.give_up(UNSHARED, stale);
    }
    Err(response)
}

/// The body in memory of its own size. Otherwise `response` is left fit to send.
async fn read_whole(response: &mut Response) -> Option<Bytes> {
    let largest = store::largest_body() as u64;
    if response.body.known_len().is_some_and(|len| len > largest) {
        return None;
    }
    let stream = match std::mem::replace(&mut response.body, Body::Empty) {
        Body::Empty => return Some(Bytes::new()),
        Body::Bytes(bytes) => return Some(Bytes::copy_from_slice(&bytes)),
        Body::Stream(stream) => stream,
        other => {
            response.body = other;
            return None;
        }
    };
    let memory = Reservation::of(stream.len.unwrap_or(largest) as usize);
    let (len, most) = (
        stream.len,
        largest.min(BUFFERED_REQUEST).max(memory.0 as u64),
    );
    match Gathered::up_to(most, stream).await {
        Ok(body) if body.rest.is_none() && body.trailers.is_none() => {
            return Some(body.start.joined());
        }
        Ok(body) => {
            response.body = Body::Stream(Stream::new(
                len,
                Unstored {
                    body,
                    _memory: memory,
                },
            ))
        }
        Err(refusal) => *response = Response::refusal(refusal),
    }
    None
}

/// The client's request, with the cache's conditions in place of its own.
fn head_for(request: &Request<'_>, stale: Option<&Entry>) -> RequestBuf {
    let is_condition = |name: &[u8]| {
        name.get(..3)
            .is_some_and(|start| start.eq_ignore_ascii_case(b"if-"))
    };
    let kept = request
        .fields
        .iter()
        .filter(|(name, _)| !is_condition(name));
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
    RequestBuf::new(&Request {
        fields: fields.fields(),
        ..*request
    })
}

/// RFC 5861, section 4.
fn is_error(status: Status) -> bool {
    matches!(status.0, 500 | 502 | 503 | 504)
}

impl Reservation {
    /// Of nothing, if as much as the cache's own size is reserved already.
    fn of(bytes: usize) -> Self {
        let add = |reserved| Some(reserved + bytes).filter(|&sum| sum <= store::size());
        Self(
            RESERVED
                .fetch_update(Relaxed, Relaxed, add)
                .map_or(0, |_| bytes),
        )
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.0, Relaxed);
    }
}

impl Source for Unstored {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        self.body.poll_frame(cx)
    }
}

impl Sender for Nobody {
    fn send_interim(&self, _: Status, _: Bytes) {}

    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.0
    }
}
