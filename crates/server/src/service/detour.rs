//! A script's local redirect (RFC 3875, section 6.2.2). The new request goes the whole way again,
//! guards included, and outside the cache of the route that gave it.

use std::rc::Rc;

use highwater_http::{HeadScanner, Method, Refusal, Request, Status};

use super::Router;
use crate::handler::gateway::LOCAL_REDIRECT;
use crate::handler::proxy::is_any;
use crate::message::{Body, Call, REWRITTEN_HEAD, Response};

const MOST_DETOURS: usize = 10;
/// The first request's body is gone, and its host may have been in its target.
const DROPPED: [&[u8]; 7] = [
    b"host",
    b"content-encoding",
    b"content-length",
    b"content-type",
    b"expect",
    b"transfer-encoding",
    b"upgrade",
];

const ENDLESS: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "scripts made more than 10 local redirects",
);
const NO_TARGET: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the script's Location is not a valid path",
);

impl Router {
    pub(super) async fn follow(
        self: &Rc<Self>,
        mut response: Response,
        call: &Call<'_>,
    ) -> Response {
        for detours in 0.. {
            let (LOCAL_REDIRECT, Body::Bytes(target)) = (response.status, &response.body) else {
                break;
            };
            call.trace.borrow_mut().backend_status = Some(Status::FOUND);
            if detours == MOST_DETOURS {
                return Response::refusal(ENDLESS);
            }
            let head = head_for(target, &call.request);
            let Ok(Some((request, _))) = HeadScanner::default().request(&head, &REWRITTEN_HEAD)
            else {
                return Response::refusal(NO_TARGET);
            };

            response = self
                .route(&mut Call {
                    request,
                    body: None,
                    ..*call
                })
                .await;
        }
        response
    }
}

fn head_for(target: &[u8], first: &Request<'_>) -> Vec<u8> {
    let method = if first.method == Method::Head {
        "HEAD "
    } else {
        "GET "
    };
    let version = first.version.as_str().as_bytes();
    let mut head = [method.as_bytes(), target, b" ", version, b"\r\n"].concat();
    head.extend([b"Host: ", first.host, b"\r\n"].concat());
    first
        .fields
        .lines()
        .copy_if(&mut head, |name, _| !is_any(name, &DROPPED));
    head.extend_from_slice(b"\r\n");
    head
}
