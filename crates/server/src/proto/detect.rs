//! Chooses a connection's protocol, once: by ALPN if TLS negotiated one, or else by the first bytes.

use highwater_http::h2::PREFACE;
use highwater_transport::tls::Protocol;

use super::socket::{Awaiting, ClientSocket, Ended};

/// Enough of HTTP/2's preface to tell it from any HTTP/1 request. HTTP/2 checks the rest.
const PREFACE_START: &[u8] = PREFACE.split_at("PRI * HTTP/2".len()).0;

/// `None` if the connection has failed. Whatever was read stays in the input.
pub async fn protocol(socket: &mut ClientSocket) -> Option<Protocol> {
    if let Some(negotiated) = socket.alpn() {
        return Some(negotiated);
    }
    while socket.input.len() < PREFACE_START.len() && PREFACE_START.starts_with(&socket.input) {
        socket.input.shrink();
        match socket.receive(Awaiting::FirstRequest).await {
            Ok(()) => {}
            Err(Ended::Broken) => return None,
            // HTTP/1 meets the same end, and answers an unfinished head.
            Err(Ended::Finished | Ended::TimedOut) => break,
        }
    }
    Some(
        match socket.input.starts_with(PREFACE_START) || is_wrong_preface(&socket.input) {
            true => Protocol::Http2,
            false => Protocol::Http1,
        },
    )
}

/// A first line of three words with no slash has neither a path nor an HTTP version, so HTTP/1
/// cannot be meant. HTTP/2 ends the connection as RFC 9113 section 3.4 asks.
#[inline]
fn is_wrong_preface(input: &[u8]) -> bool {
    memchr::memchr2(b'/', b'\n', input).is_some_and(|end| {
        input[end] == b'\n' && memchr::memchr_iter(b' ', &input[..end]).count() == 2
    })
}
