//! The PROXY header, with which a load balancer begins a connection. It shares the time of the
//! first request's head.

use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;

use highwater_http::proxy_protocol::{self, Header};

use super::peer::Peer;
use super::refusal;
use super::socket::{Awaiting, ClientSocket};
use crate::config::ListenerOptions;
use crate::telemetry::counters::Counter;
use crate::telemetry::error_log::Throttle;

thread_local! {
    static WARNINGS: Throttle = Throttle::default();
}

/// Makes the client that the balancer names the socket's peer. `None` if the connection is to close.
/// What follows the header stays in the input.
pub async fn read(socket: &mut ClientSocket, options: ListenerOptions) -> Option<()> {
    let (context, balancer) = (Rc::clone(&socket.context), socket.peer.address);
    if !context.trust.borrow().proxies.has(balancer) {
        return warn(balancer, "it is not a trusted proxy");
    }
    let Header { client, len } = loop {
        socket.receive(Awaiting::RestOfHead).await.ok()?;
        match proxy_protocol::parse(&socket.input) {
            Ok(Some(header)) => break header,
            Ok(None) => socket.input.shrink(),
            Err(fault) => return warn(balancer, fault),
        }
    };
    socket.input.consume(len);
    let address = client.map(|client| client.ip()).or(balancer);
    let Some(peer) = Peer::admit(address, &context) else {
        context.counters.add(Counter::RefusedPerClientLimit, 1);
        if !options.tls {
            socket.start_send(refusal::too_many_connections(address, &context));
            socket.flush().await.ok()?;
            socket.linger().await;
        }
        return None;
    };
    std::mem::replace(&mut socket.peer, peer).release(&context);
    Some(())
}

fn warn(balancer: Option<IpAddr>, fault: impl Display) -> Option<()> {
    let from = balancer.map_or("a Unix socket".into(), |it| it.to_canonical().to_string());
    WARNINGS.with(|warnings| {
        warnings.post(format_args!(
            "closed a connection from {from} to a listener for the PROXY protocol: {fault}"
        ));
    });
    None
}
