//! The reverse proxy: HTTP/1.1 to a route's back ends.

mod body;
mod fields;
mod head;
mod request;
mod response;

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use highwater_http::{Framing, Method, Refusal, ResponseHead, Status};

use super::exchange::{self, Exchange, Upload};
use crate::backend::{Balancer, Failure, Lease};
use crate::config::Proxy;
use crate::message::spool::{RequestBody, Storage};
use crate::message::{Body, RequestContext, Response};
use crate::routing::Matched;
use body::BodyReader;
use head::{BodyInfo, HeadReader};
use request::BackendRequest;
use response::ResponseRewriter;

const UNASKED_SWITCH: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end switched protocols unasked",
);
const NO_ECHO: Refusal = Refusal::new(Status::NOT_IMPLEMENTED, "the proxy does not echo a TRACE");

pub async fn respond(
    proxy: &Proxy,
    balancer: &Balancer,
    storage: &Arc<Storage>,
    ctx: &mut RequestContext<'_>,
    matched: &Matched<'_>,
) -> Response {
    let request = ctx.request;
    let max_forwards = fields::max_forwards(&request);
    if max_forwards == Some(0) {
        return answer_as_last_hop(request.method);
    }
    let upgrade = fields::upgrade_of(&request);
    let (mut tunnel, mut body) = (None, None);
    match ctx.body.take() {
        Some(stream) if request.asks_upgrade => tunnel = upgrade.and(Some(stream)),
        Some(stream) => {
            match Box::pin(RequestBody::receive(stream, proxy.buffering, storage)).await {
                Ok(received) => body = Some(received),
                Err(response) => return response,
            }
        }
        None => {}
    }
    let head = BackendRequest {
        proxy,
        request: &request,
        matched,
        client_info: ctx.client_info,
        id: ctx.request_id(),
        upgrade,
        max_forwards: max_forwards.map(|hops| hops - 1),
        body_len: body.as_ref().map(|body| body.len),
    };
    let may_retry = exchange::is_idempotent(request.method_name)
        && body.as_ref().is_none_or(|body| body.rest.is_none());
    let is_head_request = request.method == Method::Head;
    let attempt = async |lease: Lease| {
        let Lease {
            mut connection,
            permit,
        } = lease;
        let pool = Rc::clone(&connection.pool);
        head.write(pool.config.authority(), connection.stream.output());
        let upload = match &mut body {
            Some(body) => Upload::begin(body, head.body_encoding(), &mut connection.stream),
            None => Upload::default(),
        };
        let rewriter = ResponseRewriter {
            host: request.host,
            authority: pool.config.authority(),
            prefix: head.stripped_prefix(),
            is_prefix_sent: head.sends_prefix(),
        };
        let on_head = |head: &ResponseHead<'_>| {
            let (status, fields) = (head.status, rewriter.fields(head));
            // The client's connection sends its own 100.
            if !head::is_final(status) && status != Status::CONTINUE {
                ctx.sender.send_interim(status, fields.clone());
            }
            let response = Response {
                status,
                fields,
                body: Body::Empty,
            };
            (response, BodyInfo::of(head, is_head_request))
        };
        let reader = HeadReader::new(
            Exchange::new(connection, upload),
            is_head_request,
            may_retry,
        );
        let ((response, info), reader, permit) =
            exchange::await_head(reader, permit, |reader, cx| reader.poll_head(on_head, cx))
                .await?;
        let (len, tunnel) = match info.framing {
            _ if response.status == Status::SWITCHING_PROTOCOLS => {
                let client = tunnel.take().ok_or(Failure::nonsense(UNASKED_SWITCH))?;
                (None, Some(client))
            }
            Framing::None => {
                permit.answered(response.status);
                reader.exchange.finish(info.keep_alive);
                return Ok(match is_head_request {
                    true => exchange::with_stated_len(response, info.stated_len),
                    false => response,
                });
            }
            Framing::Length(len) => (Some(len), None),
            Framing::Chunked | Framing::UntilClose => (None, None),
        };
        let download = BodyReader::new(reader.exchange, info, tunnel);
        exchange::relay_body(response, len, download, permit, &pool, storage).await
    };
    balancer.dispatch(ctx.trace, attempt).await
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
