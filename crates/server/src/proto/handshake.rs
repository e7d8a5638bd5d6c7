//! The TLS handshake, which has as long as a request head.

use std::rc::Rc;

use highwater_http::{Refusal, Status};
use highwater_io::Outgoing;
use highwater_transport::tls::Handshake;

use super::refusal;
use super::wire::{Awaiting, Wire};
use crate::message::Response;
use crate::telemetry::counters::Counter;

const NOT_TLS: Refusal = Refusal {
    status: Status::BAD_REQUEST,
    reason: "this port expects HTTPS, and the request was plain HTTP (use https://)",
};

/// Puts the wire under TLS, or returns `None` if the connection is to close.
pub async fn secure(wire: &mut Wire) -> Option<()> {
    if wire.input.is_empty() {
        wire.receive(Awaiting::FirstRequest).await.ok()?;
    }
    let context = Rc::clone(&wire.context);
    // A method begins with a letter, and a record does not.
    if wire.input[0].is_ascii_alphabetic() {
        let mut reply = Outgoing::new();
        refusal::write(
            Response::refusal(NOT_TLS),
            wire.peer.address,
            &context,
            &mut reply,
        );
        return refuse(wire, reply).await;
    }
    let mut handshake = Box::new(context.tls.borrow().as_ref()?.handshake().ok()?);
    loop {
        if handshake.awaits_hello() {
            admit(wire).await?;
        }
        let mut reply = Outgoing::new();
        let step = || handshake.advance(&mut wire.input, reply.bytes());
        match context.handshakes.charge(step) {
            Ok(false) => wire.start_send(reply),
            Ok(true) => return establish(wire, *handshake, reply),
            Err(_) => {
                drop(handshake);
                return refuse(wire, reply).await;
            }
        }
        wire.input.shrink();
        wire.receive(Awaiting::RestOfHead).await.ok()?;
    }
}

/// Waits until a signature may be made, and refuses a client for whom it would be wasted. One that
/// has closed even its sending half can never finish the handshake.
async fn admit(wire: &Wire) -> Option<()> {
    let refusal = match wire.context.handshakes.enter().await {
        _ if wire.peer_has_left() => Counter::RefusedClientLeft,
        false => Counter::RefusedWaitedTooLong,
        true => return Some(()),
    };
    wire.context.counters.add(refusal, 1);
    wire.reset_on_close();
    None
}

fn establish(wire: &mut Wire, handshake: Handshake, reply: Outgoing) -> Option<()> {
    let kind = match handshake.was_resumed() {
        true => Counter::HandshakesResumed,
        false => Counter::HandshakesFull,
    };
    wire.context.counters.add(kind, 1);
    // An authority has seen what it came for.
    let is_for_http = !handshake.is_challenge();
    wire.secure(handshake.finish().ok()?, reply);
    is_for_http.then_some(())
}

async fn refuse(wire: &mut Wire, reply: Outgoing) -> Option<()> {
    wire.context.counters.add(Counter::HandshakesFailed, 1);
    wire.start_send(reply);
    wire.flush().await.ok()?;
    wire.linger().await;
    None
}
