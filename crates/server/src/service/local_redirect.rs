//! A script's local redirect (RFC 3875, section 6.2.2). The new request goes through the whole
//! pipeline, guards included, and outside the cache of the route that redirected.

use std::rc::Rc;

use bytes::Bytes;
use highwater_http::hop::is_one_of;
use highwater_http::{FieldsBuf, Limits, Method, Refusal, RequestHead, Status};

use super::{Outcome, Service};
use crate::message::{Body, RequestContext, Response};

const MAX_REDIRECTS: usize = 10;
/// The first request's body is gone, and its host may have been in its target.
const DROPPED_FIELDS: [&[u8]; 7] = [
    b"host",
    b"content-encoding",
    b"content-length",
    b"content-type",
    b"expect",
    b"transfer-encoding",
    b"upgrade",
];
/// The fields were within the limits when they came, and a script's head has a limit of its own.
const NO_LIMITS: Limits = Limits {
    head_bytes: usize::MAX,
    fields: usize::MAX,
    target_bytes: usize::MAX,
    body_bytes: 0,
};

const ENDLESS: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "scripts made more than 10 local redirects",
);
const NO_TARGET: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the script's Location is not a valid path",
);

pub fn target_of(response: &Response) -> Option<Bytes> {
    match &response.body {
        Body::LocalRedirect(target) => Some(target.clone()),
        _ => None,
    }
}

pub async fn follow(
    service: &Rc<Service>,
    mut target: Bytes,
    first: &RequestContext<'_>,
) -> Response {
    let RequestHead { host, version, .. } = first.request;
    let method: &[u8] = match first.request.method {
        Method::Head => b"HEAD",
        _ => b"GET",
    };
    let kept = (first.request.fields.iter()).filter(|(name, _)| !is_one_of(name, &DROPPED_FIELDS));
    let fields: FieldsBuf = [(&b"Host"[..], host)].into_iter().chain(kept).collect();
    for _ in 0..MAX_REDIRECTS {
        let request =
            RequestHead::new(method, &target, version, fields.fields(), false, &NO_LIMITS);
        let Ok(request) = request else {
            return Response::refusal(NO_TARGET);
        };
        let outcome = service.call(&request, first.client_info, &mut first.trace.borrow_mut());
        let response = match outcome {
            Outcome::Ready(response) => response,
            Outcome::Pending(pending) => {
                let body = None;
                pending
                    .resume(&mut RequestContext {
                        request,
                        body,
                        ..*first
                    })
                    .await
            }
        };
        match target_of(&response) {
            Some(next) => target = next,
            None => return response,
        }
    }
    Response::refusal(ENDLESS)
}
