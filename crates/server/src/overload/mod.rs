//! What overload means for a request and for the log. The `admission` crate decides when a worker
//! is overloaded, and `worker::admission` applies that to the listeners.

pub mod episode;

use highwater_admission::Shedding;
use highwater_http::{Method, RequestHead};
use highwater_io::task::BULK_BYTES;

use crate::message::{Body, Response};
use crate::telemetry::counters::{Counter, Counters};

/// `response`, or 503 if it is large and large responses are being shed. A streamed response is
/// never shed, because a back end has already done the work.
pub fn shed_if_large(
    response: Response,
    request: &RequestHead<'_>,
    shedding: Shedding,
    counters: Counters,
) -> Response {
    let is_shed = shedding.bulk
        && request.method != Method::Head
        && !matches!(response.body, Body::Stream(_))
        && response.body.len() > BULK_BYTES;
    if !is_shed {
        return response;
    }
    counters.add(Counter::RefusedWaitedTooLong, 1);
    Response::overloaded()
}
