//! What overload means for a request and for the log. The `admission` crate decides when a worker
//! is overloaded, and `worker::admission` applies that to the listeners.

pub mod episode;
pub mod request_queue;

use std::time::Duration;

use highwater_admission::worker::Shedding;
use highwater_http::{Method, RequestHead};
use highwater_io::task::BULK_BYTES;
use highwater_io::tcp;

use crate::message::{Body, Response};
use crate::telemetry::counters::{Counter, Counters};

/// With admission off, the automatic accept limit still needs a target length for a turn.
pub const TARGET_WITHOUT_ADMISSION: Duration = Duration::from_millis(30);
/// A FIN this soon after the client's last byte only says that it has no more to ask. A later one
/// is a client that has given up.
pub const HALF_CLOSE_WITHIN: Duration = Duration::from_millis(100);

/// Whether the client has stopped waiting for its response.
pub fn has_given_up(info: &tcp::Info) -> bool {
    info.was_reset() || (info.peer_finished() && info.silence_after_data() > HALF_CLOSE_WITHIN)
}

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
