//! The reverse proxy: HTTP/1.1 to a route's back ends.

mod download;
mod exchange;
mod fields;
mod reply;
mod request;
mod upload;

use bytes::Bytes;
use highwater_http::{Method, Refusal, Status};

use crate::backend::{Group, Lease};
use crate::config::Proxy;
use crate::message::buffered::Gathered;
use crate::message::{Body, Call, Response};
use crate::routing::Matched;
pub use download::BUFFERED;
pub use exchange::{Exchange, give_back};
pub use fields::{Hop, is_any, is_forwarding, is_spelling};
use reply::Translation;
use request::Head;
pub use upload::Upload;

const NO_ECHO: Refusal = Refusal::new(Status::NOT_IMPLEMENTED, "the proxy does not echo a TRACE");

pub async fn respond(
    proxy: &Proxy,
    group: &Group,
    call: &mut Call<'_>,
    matched: &Matched<'_>,
) -> Response {
    let request = call.request;
    let max_forwards = fields::max_forwards(&request);
    if max_forwards == Some(0) {
        return answer_as_last_hop(request.method);
    }
    let upgrade = fields::upgrade_of(&request);
    let (mut tunnel, mut body) = (None, None);
    match call.body.take() {
        Some(stream) if request.asks_upgrade => tunnel = upgrade.and(Some(stream)),
        Some(stream) => match Box::pin(Gathered::of(stream)).await {
            Ok(gathered) => body = Some(gathered),
            Err(refusal) => return Response::refusal(refusal),
        },
        None => {}
    }
    let head = Head {
        proxy,
        request: &request,
        matched,
        origin: call.origin,
        id: call.request_id(),
        upgrade,
        max_forwards: max_forwards.map(|hops| hops - 1),
        body_len: body.as_ref().map(|body| body.len),
    };
    let may_repeat =
        is_idempotent(request.method_name) && body.as_ref().is_none_or(|body| body.rest.is_none());
    let attempt = async |lease: Lease| {
        let Lease {
            mut connection,
            place,
        } = lease;
        let pool = std::rc::Rc::clone(&connection.pool);
        head.write(pool.upstream.authority(), connection.stream.output());
        let withheld = proxy.request_fields.iter().map(|(name, _)| &**name);
        let upload = Upload::begin(
            body.as_mut(),
            request.fields.named("connection"),
            withheld,
            &mut connection.stream,
        );
        let translation = Translation {
            host: request.host,
            authority: pool.upstream.authority(),
            prefix: head.stripped_prefix(),
            is_prefix_told: head.tells_prefix(),
        };
        let exchange = Exchange::new(connection, upload, request.method == Method::Head);
        let (response, ending, exchange) = exchange
            .response_head(place, may_repeat, &translation, call.sender)
            .await?;
        download::attach(response, ending, exchange, &mut tunnel).await
    };
    group.dispatch(call.trace, attempt).await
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

/// RFC 9110, section 9.2.2.
pub fn is_idempotent(method: &str) -> bool {
    matches!(
        method,
        "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PUT" | "DELETE"
    )
}
