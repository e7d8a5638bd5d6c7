//! Misses whose response may be of no use to the cache: `HEAD`, a range, and an authorised request.
//!
//! Such a request goes to the application as the client wrote it, so a resource that cannot be
//! stored, such as a long video, costs nothing extra. Its response is stored if it is the whole
//! resource. If it shows that the whole could be stored, the whole is fetched in the background.

use highwater_http::{FieldLines, Known, Method, RequestHead, Status, decimal};
use highwater_io::now;

use super::entry::Entry;
use super::key::VaryInputs;
use super::store::{CacheLock, HIT_FOR_MISS, HIT_FOR_MISS_AFTER_ERROR};
use super::{NextHandler, fetch, with_status};
use crate::config::Caching;
use crate::filter::compress::is_text;
use crate::message::{Body, RequestContext, Response};

pub fn is_needed(inputs: &VaryInputs<'_>) -> bool {
    inputs.request.method == Method::Head
        || inputs.request.fields.has(Known::Range)
        || inputs.is_authorised()
}

pub async fn ask(
    lock: CacheLock,
    caching: &Caching,
    ctx: &mut RequestContext<'_>,
    next: &impl NextHandler,
) -> Response {
    if !lock.is_sole {
        drop(lock);
        return with_status(next.ask(ctx).await, "fwd=miss");
    }
    let (request, began) = (ctx.request, now());
    let inputs = VaryInputs::new(caching, &request, ctx.client_info);
    let mut response = next.ask(ctx).await;
    let (whole, len) = whole_of(&response);
    let entry = Entry::new(&whole, &inputs, now() - began).filter(|it| it.is_fresh(now()));
    let charge = lock.cache.memory.charge(len.unwrap_or(0) as usize);
    match entry.zip(charge) {
        Some((entry, charge)) if is_whole(&response, &request, len) => {
            match fetch::store(lock, entry, charge, response.body) {
                Ok(stored) => return stored.serve(&request, "fwd=miss; stored"),
                Err(body) => response.body = body,
            }
        }
        Some(_) => fetch::in_background(lock, None, caching, ctx, next),
        None if whole.status == Status::OK => lock.give_up(HIT_FOR_MISS, None),
        // A 304, 405 or 416 says little about a plain GET.
        None => lock.give_up(HIT_FOR_MISS_AFTER_ERROR, None),
    }
    with_status(response, "fwd=miss")
}

/// The head that a plain GET would have got, and the length of its body.
fn whole_of(response: &Response) -> (Response, Option<u64>) {
    let (lines, mut fields) = (FieldLines(&response.fields), Vec::new());
    lines.copy_if(&mut fields, |name, _| {
        !name.eq_ignore_ascii_case(b"content-range")
    });
    let range = lines.named("content-range").next();
    let total = range.and_then(|range| decimal(range.rsplit(|&byte| byte == b'/').next()?));
    let (status, len) = match response.status {
        Status::PARTIAL_CONTENT if total.is_some() => (Status::OK, total),
        status => (status, response.body.known_len()),
    };
    let (fields, body) = (fields.into(), Body::Empty);
    (
        Response {
            status,
            fields,
            body,
        },
        len,
    )
}

/// Whether the response can be stored as the answer to a plain GET.
fn is_whole(response: &Response, request: &RequestHead<'_>, len: Option<u64>) -> bool {
    // After If-Range a 206 may lack fields (RFC 9110, section 15.3.7), and it is never compressed.
    let mut types = FieldLines(&response.fields).named("content-type");
    match response.status {
        _ if request.method != Method::Get => false,
        Status::PARTIAL_CONTENT => {
            response.body.known_len() == len
                && !request.fields.contains("if-range")
                && !types.any(is_text)
        }
        // An error may be about the range.
        status => status == Status::OK || !request.fields.has(Known::Range),
    }
}
