//! The refusals that a connection makes itself, with no handler asked.

use std::net::IpAddr;

use highwater_http::{Refusal, Status};
use highwater_io::{Outgoing, Socket};

use super::Context;
use super::encode::ResponseStyle;
use crate::message::{Body, Response, Trace};

pub const HEAD_TOO_SLOW: Refusal = Refusal {
    status: Status::REQUEST_TIMEOUT,
    reason: "the request head took too long to arrive",
};
pub const BODY_STALLED: Refusal = Refusal {
    status: Status::REQUEST_TIMEOUT,
    reason: "the request body stalled for too long",
};
pub const CUT_SHORT: Refusal = Refusal {
    status: Status::BAD_REQUEST,
    reason: "the request ended before it was complete",
};
pub const UNASKED_UPGRADE: Refusal = Refusal {
    status: Status::BAD_GATEWAY,
    reason: "the protocol was switched though the request did not ask for it",
};

const TOO_MANY_CONNECTIONS: Refusal = Refusal {
    status: Status(429),
    reason: "this address has too many connections open",
};

/// Answers 429 to a client over its connection limit, without a task: the reply fits any socket's buffer.
pub fn reject_connection(socket: &Socket, peer: Option<IpAddr>, context: &Context) {
    // Closing on an unread request would reset the connection, and lose the reply.
    let _ = rustix::io::read(socket, &mut [0; 8192]);
    let mut reply = too_many_connections(peer, context);
    let _ = rustix::net::send(socket, reply.bytes(), rustix::net::SendFlags::NOSIGNAL);
}

pub fn too_many_connections(peer: Option<IpAddr>, context: &Context) -> Outgoing {
    let mut reply = Outgoing::new();
    let response = Response::refusal(TOO_MANY_CONNECTIONS).with_field("Retry-After", b"1");
    write(response, peer, context, &mut reply);
    reply
}

/// Writes a response that answers no request in particular and closes the connection.
pub fn write(response: Response, peer: Option<IpAddr>, context: &Context, out: &mut Outgoing) {
    write_for(b"", response, peer, context, out);
}

/// Writes the closing response to malformed input, without content if that began as a `HEAD`.
pub fn write_for(
    input: &[u8],
    response: Response,
    peer: Option<IpAddr>,
    context: &Context,
    out: &mut Outgoing,
) {
    let text: &[u8] = match &response.body {
        Body::Bytes(text) | Body::Refusal(text) if !input.starts_with(b"HEAD ") => text,
        _ => b"",
    };
    context.record(
        peer,
        None,
        response.status,
        text.len() as u64,
        &Trace::default(),
    );
    context.ready_responses.add(None);
    context
        .encoder
        .head(&response, ResponseStyle::CLOSING, out.bytes());
    out.bytes().extend_from_slice(text);
}
