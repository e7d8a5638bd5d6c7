//! Asks the application for a response that can be stored, or whether a stored one still holds.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use highwater_http::{FieldLines, FieldsBuf, Request, RequestBuf, Status};
use highwater_io::now;

use super::entry::{Entry, unless_held};
use super::key::Asker;
use super::store::{Fill, STORE, UNSHARED, UNSHARED_AFTER_ERROR};
use super::{Application, body, with_status};
use crate::config::Caching;
use crate::message::{Body, Call, Response, Sender, Stream};

/// A response that the cache keeps.
struct Kept {
    entry: Arc<Entry>,
    /// The body, if it is still arriving. `entry` then has none.
    arriving: Option<Stream>,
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
        Ok(Kept { entry, arriving }) => {
            let mut response = entry.serve(&call.request, &format!("{why}; stored"));
            if let Some(stream) = arriving.filter(|_| response.status == entry.status) {
                response.body = Body::Stream(stream);
            }
            response
        }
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
    let (caching, origin, application) = (caching.clone(), call.origin, application.clone());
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
) -> Result<Kept, Response> {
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
    let len = response.body.known_len().unwrap_or(0) as usize;
    if let Some(entry) = Entry::new(&response, &asker, now() - began).filter(|_| !keeps_stale)
        && let Some(charge) = STORE.memory.charge(len)
    {
        let (entry, arriving) = match response.body {
            Body::Stream(stream) => {
                let head = Arc::new(entry.clone());
                (head, Some(body::tee(stream, entry, charge, fill)))
            }
            Body::Bytes(bytes) => (fill.store(entry, charge.hold(bytes.to_vec())), None),
            Body::Empty => (fill.store(entry, Bytes::new()), None),
            _ => return Err(response),
        };
        return Ok(Kept { entry, arriving });
    }
    if is_error(response.status) {
        fill.give_up(UNSHARED_AFTER_ERROR, None);
    } else {
        fill.give_up(UNSHARED, stale);
    }
    Err(response)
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

impl Sender for Nobody {
    fn send_interim(&self, _: Status, _: Bytes) {}

    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.0
    }
}
