//! One attempt on a back end over HTTP/2. Content flows in both directions at once, and a client
//! that leaves cancels the back end's stream.

mod call;
mod upload;

use std::rc::Rc;
use std::sync::Arc;

use highwater_http::h2::{ErrorCode, hpack, is_connection_specific};
use highwater_http::{FieldLines, Method, Refusal, Status, decimal};
use highwater_io::now;

use super::request::BackendRequest;
use super::response::ResponseRewriter;
use crate::backend::h2::{Broken, Session};
use crate::backend::{Failure, FailureKind, Lease, Pool};
use crate::handler::exchange;
use crate::message::spool::{RequestBody, Storage};
use crate::message::{Response, grpc};
use call::Call;
use upload::Upload;

const REFUSED: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the back end takes no more streams",
);

pub async fn ask(
    request: &BackendRequest<'_>,
    mut body: Option<&mut RequestBody>,
    session: Rc<Session>,
    lease: Lease,
    storage: &Arc<Storage>,
) -> Result<Response, Failure> {
    let (pool, is_grpc) = (&lease.pool, grpc::is_call(request.request));
    let encode = |out: &mut _| encode_head(request, body.as_deref(), pool, out);
    let stream = (session.send_request(body.is_some(), encode))
        .ok_or(Failure::new(REFUSED, FailureKind::Unreachable))?;
    let may_be_stale = lease.may_reuse || stream.is_reused();
    let upload = (body.as_deref_mut()).map(|body| Upload::new(body, request, is_grpc));
    let call = Call::new(stream, upload, pool.limits.response, is_grpc);
    let rewriter = ResponseRewriter::new(request, &pool.config);
    let on_interim = |status, lines: &[u8]| {
        request.pass_on_if_interim(&rewriter.response(status, FieldLines(lines)));
    };
    let (head, mut call, permit) = exchange::await_head(call, lease.permit, |call, cx| {
        call.poll_head(on_interim, cx)
    })
    .await?;
    let head = match head {
        Ok(head) => head,
        Err(broken) => {
            let can_repeat = may_be_stale && body.is_none_or(|body| call.rewind(body));
            return Err(unanswered(broken, can_repeat, request));
        }
    };
    let lines = FieldLines(&head.lines);
    let response = rewriter.response(head.status, lines);
    let len = lines.named("content-length").next().and_then(decimal);
    let is_head_request = request.request.method == Method::Head;
    let is_empty = head.is_whole && len.unwrap_or(0) == 0;
    if is_head_request || is_empty || !head.status.has_body() {
        permit.answered(grpc::status_for_limiter(head.status, lines));
        return Ok(match is_head_request {
            true => exchange::with_stated_len(response, len.filter(|&len| len < u64::MAX)),
            false => response,
        });
    }
    let is_grpc = is_grpc && grpc::is_answer(lines);
    call.begin_download(len, is_grpc);
    // An HTTP/1.1 client can be given trailers only if it is not given a length.
    let len = len.filter(|_| !is_grpc && !lines.has("trailer"));
    let response = exchange::relay_body(response, len, call, permit, pool, storage).await?;
    Ok(match is_grpc {
        true => grpc::end_with_status(response),
        false => response,
    })
}

fn encode_head(
    request: &BackendRequest<'_>,
    body: Option<&RequestBody>,
    pool: &Pool,
    out: &mut Vec<u8>,
) {
    let mut put = |name: &[u8], value: &[u8]| hpack::encode_literal(name, value, out);
    let mut target = Vec::new();
    request.write_target(&pool.config, &mut target);
    put(b":method", request.request.method_name.as_bytes());
    put(b":scheme", pool.config.scheme().as_bytes());
    put(b":path", &target);
    let waited = now() - request.arrived;
    request.for_each_field(pool.config.authority(), body, &mut |name, value| {
        if name.eq_ignore_ascii_case(b"host") {
            put(b":authority", value);
        } else if let Some(left) = grpc::timeout_left(name, value, waited) {
            put(name, left.as_bytes());
        } else if !is_connection_specific(name) {
            put(name, value.trim_ascii());
        }
    });
    if request.accepts_trailers() {
        put(b"te", b"trailers");
    }
}

/// A request that the back end refused may be repeated whatever its method.
fn unanswered(broken: Broken, can_repeat: bool, request: &BackendRequest<'_>) -> Failure {
    match broken {
        Broken::Reset(ErrorCode::REFUSED_STREAM) => Failure::new(
            REFUSED,
            FailureKind::Stale {
                may_retry: can_repeat,
            },
        ),
        Broken::ConnectionLost
            if can_repeat && exchange::is_idempotent(request.request.method_name) =>
        {
            Failure::new(Failure::NO_ANSWER, FailureKind::Stale { may_retry: true })
        }
        Broken::ConnectionLost => Failure::bad_response(Failure::NO_ANSWER),
        Broken::Reset(_) => call::cut_short(broken),
    }
}
