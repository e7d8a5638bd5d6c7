//! What gRPC asks of a proxy beyond HTTP/2 (`doc/PROTOCOL-HTTP2.md` in gRPC's repository).
//!
//! A refusal needs nothing here: gRPC clients read 429, 502, 503 and 504 as `UNAVAILABLE`.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use highwater_http::{FieldLines, RequestHead, Status, decimal};

use crate::message::{Body, Frame, Next, Response, Source, Stream};

const RESOURCE_EXHAUSTED: u64 = 8;
const UNAVAILABLE: u64 = 14;
/// A timeout has at most eight digits.
const MAX_TIMEOUT_VALUE: u128 = 99_999_999;
/// The units of a timeout, in nanoseconds.
const UNITS: [(u8, u128); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];

/// A response's body, until it has failed.
struct StatusOnFailure(Option<Stream>);

pub fn is_call(request: &RequestHead<'_>) -> bool {
    request.method_name == "POST" && is_grpc_type(request.fields.named("content-type").next())
}

/// Whether the back end answers in gRPC. Any client can send a call to an ordinary application,
/// whose response must still be spooled, timed out, and never look complete when it is truncated.
pub fn is_answer(lines: FieldLines<'_>) -> bool {
    is_grpc_type(lines.named("content-type").next())
}

/// The status that the limiter is told. A gRPC server sheds load with a 200 that has no content.
pub fn status_for_limiter(status: Status, lines: FieldLines<'_>) -> Status {
    match lines.named("grpc-status").next().and_then(decimal) {
        Some(RESOURCE_EXHAUSTED | UNAVAILABLE) => Status::SERVICE_UNAVAILABLE,
        _ => status,
    }
}

/// gRPC-Web does not count: it is ordinary HTTP.
fn is_grpc_type(media_type: Option<&[u8]>) -> bool {
    let suffix = media_type.and_then(|it| it.strip_prefix(b"application/grpc"));
    matches!(suffix, Some([] | [b'+' | b';', ..]))
}

/// If this field is a call's timeout, what is left of it after `waited`.
pub fn timeout_left(name: &[u8], value: &[u8], waited: Duration) -> Option<String> {
    if waited.is_zero() || !name.eq_ignore_ascii_case(b"grpc-timeout") {
        return None;
    }
    let (unit, digits) = value.split_last()?;
    let (_, nanos) = UNITS.iter().find(|(letter, _)| letter == unit)?;
    let left = (u128::from(decimal(digits)?) * nanos).saturating_sub(waited.as_nanos());
    let (letter, nanos) = (UNITS.iter()).find(|(_, nanos)| left / nanos <= MAX_TIMEOUT_VALUE)?;
    Some(format!("{}{}", (left / nanos).max(1), char::from(*letter)))
}

/// Has a response that breaks off end with `UNAVAILABLE`, which clients retry. They would read a
/// reset as `INTERNAL`.
pub fn end_with_status(response: Response) -> Response {
    let body = match response.body {
        Body::Stream(stream) => Body::Stream(Stream::new(None, StatusOnFailure(Some(stream)))),
        whole => whole,
    };
    Response { body, ..response }
}

impl Source for StatusOnFailure {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let Some(stream) = &mut self.0 else {
            return Poll::Ready(Ok(None));
        };
        Poll::Ready(ready!(stream.poll_frame(cx)).or_else(|refusal| {
            self.0 = None;
            let lines = format!(
                "grpc-status: {UNAVAILABLE}\r\ngrpc-message: {}\r\n",
                refusal.reason
            );
            Ok(Some(Frame::Trailers(lines.into())))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shed_call_is_a_refusal_to_the_limiter() {
        for (code, status) in [(0, 200), (5, 200), (8, 503), (14, 503)] {
            let lines = format!("grpc-status: {code}\r\n");
            let found = status_for_limiter(Status::OK, FieldLines(lines.as_bytes()));
            assert_eq!(found, Status(status));
        }
    }

    #[test]
    fn a_timeout_is_shortened_by_the_wait() {
        let waited = Duration::from_millis(250);
        for (given, left) in [
            ("1S", Some("750000u")),
            ("300m", Some("50000000n")),
            ("100m", Some("1n")),
            ("99999999H", Some("99999998H")),
            ("5", None),
            ("S", None),
        ] {
            let found = timeout_left(b"grpc-timeout", given.as_bytes(), waited);
            assert_eq!(found.as_deref(), left, "{given}");
        }
    }
}
