//! The task behind one connection at a time.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_io::{now, sleep_until, timeout_at};
use highwater_transport::ClientStream;

use super::source::RequestSource;
use super::user::UserHandle;
use super::{Group, http1, http2};
use crate::client::Failure;
use crate::load::recorder::{ConnectionInfo, Job};
use crate::results::Outcome;

/// Keeps a closed loop from spinning on a server that is down.
pub const RETRY_PAUSE: Duration = Duration::from_millis(10);

const NO_CONNECT: Failure = Failure::new(Outcome::TimedOut, "it timed out while connecting");
const NO_HANDSHAKE: Failure = Failure::new(Outcome::TimedOut, "it timed out in the TLS handshake");
pub const NO_REPLY: Failure = Failure::new(
    Outcome::TimedOut,
    "it timed out waiting for the whole reply",
);

/// A worker of the pool lives as long as the run, and a user's as long as the session.
pub async fn run(group: Rc<Group>, owner: Option<UserHandle>) {
    let mut source = RequestSource::new(&group, owner);
    let mut in_flight = VecDeque::new();
    while let Some(first) = poll_fn(|_| source.poll_first()).await {
        // From now and not from when it was due: a request that has waited for a place in a full
        // pool must not cost the pool its connection. It still counts as timed out.
        let deadline = now() + group.plan.options.timeout;
        group.recorder.borrow_mut().connecting(first);
        let opened = open(&group, first, source.begin_connecting(), deadline).await;
        source.end_connecting();
        let served = match opened {
            Ok((stream, info)) if group.plan.options.http2 => {
                Box::pin(http2::serve(&mut source, stream, info, deadline)).await
            }
            Ok((stream, info)) => {
                http1::serve(&mut source, &mut in_flight, stream, info, deadline).await;
                Ok(())
            }
            Err(failure) => Err(failure),
        };
        group.recorder.borrow_mut().disconnected();
        if let Err(failure) = served {
            source.fail_unsent(&failure);
            if group.is_closed_loop() && now() < deadline {
                sleep_until(now() + RETRY_PAUSE).await;
            }
        }
    }
}

async fn open(
    group: &Group,
    job: Job,
    from: Option<IpAddr>,
    deadline: Instant,
) -> Result<(ClientStream, ConnectionInfo), Failure> {
    let began = Instant::now();
    let connect_timeout = group.plan.options.connect_timeout;
    let connect_by = connect_timeout.map_or(deadline, |timeout| deadline.min(began + timeout));
    let socket = timeout_at(connect_by, group.connector.connect_from(from))
        .await
        .ok_or(NO_CONNECT)??;
    let info = group.recorder.borrow_mut().connected(job, began);
    let stream = timeout_at(deadline, group.connector.secure(socket))
        .await
        .ok_or(NO_HANDSHAKE)??;
    if let Some(session) = stream.tls() {
        group
            .recorder
            .borrow_mut()
            .secured(job, &info, session.was_resumed());
    }
    Ok((stream, info))
}
