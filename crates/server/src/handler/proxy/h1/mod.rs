//! One attempt on a back end over HTTP/1.1.

mod body;
mod head;

use std::rc::Rc;
use std::sync::Arc;

use highwater_http::{FieldLines, Framing, Method, Refusal, ResponseHead, Status};

use super::fields;
use super::request::BackendRequest;
use super::response::ResponseRewriter;
use crate::backend::{Connection, Failure, Permit};
use crate::config::BackendConfig;
use crate::handler::exchange::{self, BackendExchange, Encoding, Upload};
use crate::message::spool::{RequestBody, Storage};
use crate::message::{Response, Stream};
use body::BodyReader;
use head::{BodyInfo, HeadReader};

const UNASKED_SWITCH: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end switched protocols unasked",
);

/// `tunnel` is what the client sends after a 101.
pub async fn ask(
    request: &BackendRequest<'_>,
    body: Option<&mut RequestBody>,
    tunnel: &mut Option<Stream>,
    mut connection: Connection,
    permit: Permit,
    storage: &Arc<Storage>,
) -> Result<Response, Failure> {
    let pool = Rc::clone(&connection.pool);
    let is_head_request = request.request.method == Method::Head;
    let may_retry = exchange::is_idempotent(request.request.method_name)
        && body.as_ref().is_none_or(|body| body.rest.is_none());
    write_head(
        request,
        body.as_deref(),
        &pool.config,
        connection.stream.output(),
    );
    let upload = match body {
        Some(body) => Upload::begin(body, encoding(request, body.len), &mut connection.stream),
        None => Upload::default(),
    };
    let rewriter = ResponseRewriter::new(request, &pool.config);
    let on_head = |head: &ResponseHead<'_>| {
        let response = rewriter.response(head.status, head.fields);
        request.pass_on_if_interim(&response);
        (response, BodyInfo::of(head, is_head_request))
    };
    let reader = HeadReader::new(
        BackendExchange::new(connection, upload),
        is_head_request,
        may_retry,
    );
    let ((response, info), reader, permit) =
        exchange::await_head(reader, permit, |reader, cx| reader.poll_head(on_head, cx)).await?;
    let (len, tunnel) = match info.framing {
        _ if response.status == Status::SWITCHING_PROTOCOLS => {
            let client = tunnel.take().ok_or(Failure::bad_response(UNASKED_SWITCH))?;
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
}

fn write_head(
    request: &BackendRequest<'_>,
    body: Option<&RequestBody>,
    backend: &BackendConfig,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(request.request.method_name.as_bytes());
    out.push(b' ');
    request.write_target(backend, out);
    out.extend_from_slice(b" HTTP/1.1\r\n");
    request.for_each_field(backend.authority(), body, &mut |name, value| {
        fields::write(out, name, value)
    });
    if body.is_some_and(|body| body.len.is_none()) {
        out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
    }
    if let Some(protocols) = request.upgrade {
        out.extend_from_slice(b"Connection: upgrade\r\n");
        fields::write(out, "Upgrade", protocols);
    } else if request.accepts_trailers() {
        out.extend_from_slice(b"Connection: te\r\nTE: trailers\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

fn encoding(request: &BackendRequest<'_>, len: Option<u64>) -> Encoding {
    if len.is_some() {
        return Encoding::Identity;
    }
    let passes = request.trailer_filter();
    Encoding::Chunked(Box::new(move |trailers, out| {
        FieldLines(trailers).copy_if(out, |name, _| passes(name));
    }))
}
