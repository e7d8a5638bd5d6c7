//! The TLS handshake. It has the same timeout as a request head.

use std::rc::Rc;

use highwater_http::{Refusal, Status};
use highwater_io::Outgoing;
use highwater_transport::tls::Handshake;

use super::refusal;
use super::socket::{Awaiting, ClientSocket};
use crate::message::Response;
use crate::telemetry::counters::Counter;

const NOT_TLS: Refusal = Refusal {
    status: Status::BAD_REQUEST,
    reason: "this port expects HTTPS, and the request was plain HTTP (use https://)",
};

/// Puts the socket under TLS, or returns `None` if the connection is to close.
pub async fn secure(socket: &mut ClientSocket) -> Option<()> {
    if socket.input.is_empty() {
        socket.receive(Awaiting::FirstRequest).await.ok()?;
    }
    let context = Rc::clone(&socket.context);
    // An HTTP method begins with a letter, and a TLS record does not.
    if socket.input[0].is_ascii_alphabetic() {
        let mut reply = Outgoing::new();
        refusal::write(
            Response::refusal(NOT_TLS),
            socket.peer.address,
            &context,
            &mut reply,
        );
        return refuse(socket, reply).await;
    }
    let mut handshake = Box::new(context.tls.borrow().as_ref()?.handshake().ok()?);
    loop {
        if handshake.awaits_hello() {
            admit(socket).await?;
        }
        let mut reply = Outgoing::new();
        let step = || handshake.advance(&mut socket.input, reply.bytes());
        match context.handshakes.charge(step) {
            Ok(false) => socket.start_send(reply),
            Ok(true) => return establish(socket, *handshake, reply),
            Err(_) => {
                drop(handshake);
                return refuse(socket, reply).await;
            }
        }
        socket.input.shrink();
        socket.receive(Awaiting::RestOfHead).await.ok()?;
    }
}

/// Waits until a signature may be made, and refuses a client for whom it would be wasted. One that
/// has closed even its sending half can never finish the handshake.
async fn admit(socket: &ClientSocket) -> Option<()> {
    let refusal = match socket.context.handshakes.enter().await {
        _ if socket.peer_has_left() => Counter::RefusedClientLeft,
        false => Counter::RefusedWaitedTooLong,
        true => return Some(()),
    };
    socket.context.counters.add(refusal, 1);
    socket.reset_on_close();
    None
}

fn establish(socket: &mut ClientSocket, handshake: Handshake, reply: Outgoing) -> Option<()> {
    let kind = match handshake.was_resumed() {
        true => Counter::HandshakesResumed,
        false => Counter::HandshakesFull,
    };
    socket.context.counters.add(kind, 1);
    // An ACME validation needs only the handshake.
    let is_for_http = !handshake.is_challenge();
    if let Some(certificate) = crate::tls::client_certificate(&handshake) {
        socket.set_client_certificate(certificate);
    }
    socket.secure(handshake.finish().ok()?, reply);
    is_for_http.then_some(())
}

async fn refuse(socket: &mut ClientSocket, reply: Outgoing) -> Option<()> {
    socket.context.counters.add(Counter::HandshakesFailed, 1);
    socket.start_send(reply);
    socket.flush().await.ok()?;
    socket.linger().await;
    None
}
