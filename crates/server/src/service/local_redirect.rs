//! A script's local redirect (RFC 3875, section 6.2.2), or an application's `X-Accel-Redirect`. The
//! new request passes its route's guards, and is outside the cache of the route that redirected.

use highwater_http::hop::is_one_of;
use highwater_http::{FieldsBuf, Limits, Method, Refusal, RequestHead, Status};

use super::pending::Routed;
use super::{Outcome, Source, accel_redirect};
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
pub const NO_LIMITS: Limits = Limits {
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

#[inline]
pub fn is_asked(response: &Response) -> bool {
    matches!(
        response.body,
        Body::LocalRedirect(_) | Body::AccelRedirect(_)
    )
}

/// `routed` is where `first` went, and `response` is what it got there.
pub async fn follow(
    routed: &Routed,
    mut response: Response,
    first: &RequestContext<'_>,
) -> Response {
    let (service, matched) = (&routed.service, routed.matched());
    let RequestHead { host, version, .. } = first.request;
    let method: &[u8] = match first.request.method {
        Method::Head => b"HEAD",
        _ => b"GET",
    };
    let kept = (first.request.fields.iter()).filter(|(name, _)| !is_one_of(name, &DROPPED_FIELDS));
    let fields: FieldsBuf = [(&b"Host"[..], host)].into_iter().chain(kept).collect();
    for _ in 0..MAX_REDIRECTS {
        let head =
            |target| RequestHead::new(method, target, version, fields.fields(), false, &NO_LIMITS);
        let (request, outcome) = {
            let trace = &mut *first.trace.borrow_mut();
            match &response.body {
                Body::LocalRedirect(target) => match head(target) {
                    Ok(request) => (request, service.call(&request, first.client_info, trace)),
                    Err(_) => return Response::refusal(NO_TARGET),
                },
                Body::AccelRedirect(redirect) => {
                    let target = redirect.target.as_bytes();
                    let request = head(target)
                        .ok()
                        .filter(|_| accel_redirect::is_confined(target));
                    let Some(mut request) = request else {
                        return service.refuse_redirect(target);
                    };
                    // `{uri}` must not show the internal path.
                    request.target = first.request.target;
                    accel_redirect::carry(&redirect.fields, trace);
                    let source = Source::Application(matched.route);
                    (
                        request,
                        service.route(matched.site, &request, first.client_info, source, trace),
                    )
                }
                _ => return response,
            }
        };
        response = match outcome {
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
    }
    match is_asked(&response) {
        true => Response::refusal(ENDLESS),
        false => response,
    }
}
