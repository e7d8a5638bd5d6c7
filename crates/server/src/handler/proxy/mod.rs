//! The reverse proxy: HTTP/1.1 or HTTP/2 to a route's back ends.

mod fields;
mod h1;
mod h2;
mod request;
mod response;

use std::sync::Arc;

use bytes::Bytes;
use highwater_http::{Method, Refusal, Status};
use highwater_io::now;

use crate::backend::{Balancer, Failure, FailureKind, HttpConnection, Lease, Pool, RequestInfo};
use crate::config::{Proxy, RequestBuffering};
use crate::message::spool::{RequestBody, Storage};
use crate::message::{Body, RequestContext, Response};
use crate::routing::Matched;
use request::BackendRequest;

const NO_ECHO: Refusal = Refusal::new(Status::NOT_IMPLEMENTED, "the proxy does not echo a TRACE");

pub async fn respond(
    proxy: &Proxy,
    balancer: &Balancer,
    storage: &Arc<Storage>,
    ctx: &mut RequestContext<'_>,
    matched: &Matched<'_>,
    request_info: &RequestInfo<'_>,
) -> Response {
    let request = ctx.request;
    let max_forwards = fields::max_forwards(&request);
    if max_forwards == Some(0) {
        return answer_as_last_hop(request.method);
    }
    let upgrade = fields::upgrade_of(&request);
    let may_be_http2 = upgrade.is_none() && balancer.may_speak_http2();
    let buffering = proxy.buffering.unwrap_or(match may_be_http2 {
        true => RequestBuffering::Never,
        false => RequestBuffering::UnlessFull,
    });
    let (mut tunnel, mut body) = (None, None);
    match ctx.body.take() {
        Some(stream) if request.asks_upgrade => tunnel = upgrade.and(Some(stream)),
        Some(stream) => match Box::pin(RequestBody::receive(stream, buffering, storage)).await {
            Ok(received) => body = Some(received),
            Err(response) => return response,
        },
        None => {}
    }
    let id = ctx.request_id();
    let head = BackendRequest {
        proxy,
        request: &request,
        matched,
        client_info: ctx.client_info,
        sender: ctx.sender,
        trace: ctx.trace,
        principal: ctx.trace.borrow().principal.clone(),
        id,
        arrived: now(),
        upgrade,
        max_forwards: max_forwards.map(|hops| hops - 1),
    };
    let mut must_buffer_for_http1 = may_be_http2 && proxy.buffering.is_none();
    let attempt = async |mut lease: Lease| {
        loop {
            let connecting = (lease.pool).http_connection(lease.may_reuse, upgrade.is_none());
            match (connecting.await?, &mut body) {
                // Only ALPN has shown that the body should have been buffered.
                (HttpConnection::Http1(connection), Some(body)) if must_buffer_for_http1 => {
                    connection.recycle();
                    lease.permit.lend();
                    let buffering = RequestBuffering::UnlessFull;
                    match Box::pin(RequestBody::receive(body.replay(), buffering, storage)).await {
                        Ok(received) => (*body, must_buffer_for_http1) = (received, false),
                        Err(response) => return Ok(response),
                    }
                    lease.permit.reclaim();
                }
                (HttpConnection::Http1(connection), body) => {
                    let (body, permit) = (body.as_mut(), lease.permit);
                    let asked =
                        h1::ask(&head, body, &mut tunnel, connection, permit, storage).await;
                    return asked.map_err(|failure| excuse_upgrade(failure, &lease.pool));
                }
                (HttpConnection::Http2(session), body) => {
                    return highwater_io::boxed(|| {
                        h2::ask(&head, body.as_mut(), session, lease, storage)
                    })
                    .await;
                }
            }
        }
    };
    balancer.dispatch(request_info, attempt).await
}

/// Only an upgrade reaches an HTTP/2 back end over HTTP/1.1, which that may not speak at all. The
/// failure is then logged, and says nothing of the back end's health.
fn excuse_upgrade(mut failure: Failure, pool: &Pool) -> Failure {
    if failure.kind == FailureKind::Backend && pool.may_speak_http2() {
        failure.kind = FailureKind::Stale { may_retry: false };
    }
    failure
}

#[cold]
fn answer_as_last_hop(method: Method) -> Response {
    match method {
        Method::Options => Response {
            status: Status::NO_CONTENT,
            fields: Bytes::new(),
            body: Body::Empty,
        },
        _ => Response::refusal(NO_ECHO),
    }
}
