//! What gRPC asks of a proxy beyond HTTP/2 (`doc/PROTOCOL-HTTP2.md` in gRPC's repository).

use std::task::{Context, Poll, ready};
use std::time::Duration;

use highwater_http::hop::is_one_of;
use highwater_http::{FieldLines, RequestHead, Status, decimal};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::{Body, Frame, Next, Response, Source, Stream};

const UNKNOWN: u64 = 2;
const PERMISSION_DENIED: u64 = 7;
const RESOURCE_EXHAUSTED: u64 = 8;
const UNIMPLEMENTED: u64 = 12;
const INTERNAL: u64 = 13;
const UNAVAILABLE: u64 = 14;
const UNAUTHENTICATED: u64 = 16;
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

/// Gives an HTTP error the form in which a gRPC client can show its cause: a head and nothing else.
/// The HTTP status stays, for the log and for proxies in front.
pub fn error_response(response: Response) -> Response {
    let (status, given) = (response.status, FieldLines(&response.fields));
    if is_answer(given) {
        return response;
    }
    let message = match &response.body {
        Body::Refusal(text) => text.trim_ascii(),
        _ => status.reason().as_bytes(),
    };
    let mut lines = b"Content-Type: application/grpc\r\n".to_vec();
    given.copy_if(&mut lines, |name, _| {
        !is_one_of(
            name,
            &[
                b"content-type",
                b"content-encoding",
                b"grpc-status",
                b"grpc-message",
            ],
        )
    });
    lines.extend(status_lines(status, message).bytes());
    Response {
        status,
        fields: lines.into(),
        body: Body::Empty,
    }
}

/// The codes are those of `doc/http-grpc-status-mapping.md`, and of an oversized message.
fn status_lines(status: Status, message: &[u8]) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let code = match status.0 {
        400 => INTERNAL,
        401 => UNAUTHENTICATED,
        403 => PERMISSION_DENIED,
        404 => UNIMPLEMENTED,
        413 => RESOURCE_EXHAUSTED,
        408 | 429 | 502..=504 => UNAVAILABLE,
        _ => UNKNOWN,
    };
    format!(
        "grpc-status: {code}\r\ngrpc-message: {}\r\n",
        percent_encode(message, ESCAPED)
    )
}

/// Has a response that breaks off end with a status, mostly `UNAVAILABLE`, which clients retry.
/// They would read a reset as `INTERNAL`.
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
            let lines = status_lines(refusal.status, refusal.reason.as_bytes());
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
