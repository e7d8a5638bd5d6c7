//! The task behind one connection at a time.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_io::{now, sleep_until, timeout_at};
use highwater_transport::Stream;

use super::feed::Feed;
use super::user::Seat;
use super::{Lane, http1, http2};
use crate::client::Failure;
use crate::load::recorder::{Job, Link};
use crate::results::Outcome;

/// Keeps a closed loop from spinning on a server that is down.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

const NO_CONNECT: Failure = Failure::new(Outcome::TimedOut, "it timed out while connecting");
const NO_HANDSHAKE: Failure = Failure::new(Outcome::TimedOut, "it timed out in the TLS handshake");
pub const NO_REPLY: Failure = Failure::new(
    Outcome::TimedOut,
    "it timed out waiting for the whole reply",
);

/// A worker of the pool lives as long as the run, and a user's as long as the session.
pub async fn run(lane: Rc<Lane>, seat: Option<Seat>) {
    let mut feed = Feed::new(&lane, seat);
    let mut in_flight = VecDeque::new();
    while let Some(first) = poll_fn(|_| feed.poll_first()).await {
        // From now and not from when it was due: a request that has waited for a place in a full
        // pool must not cost the pool its connection. It still counts as timed out.
        let give_up = now() + lane.plan.options.timeout;
        lane.recorder.borrow_mut().connecting(first);
        let served = match open(&lane, first, give_up).await {
            Ok((stream, link)) if lane.plan.options.http2 => {
                Box::pin(http2::serve(&mut feed, stream, link, give_up)).await
            }
            Ok((stream, link)) => {
                http1::serve(&mut feed, &mut in_flight, stream, link, give_up).await;
                Ok(())
            }
            Err(failure) => Err(failure),
        };
        lane.recorder.borrow_mut().disconnected();
        if let Err(failure) = served {
            feed.fail_held_over(&failure);
            if lane.is_closed_loop() && now() < give_up {
                sleep_until(now() + RETRY_PAUSE).await;
            }
        }
    }
}

async fn open(lane: &Lane, job: Job, give_up: Instant) -> Result<(Stream, Link), Failure> {
    let began = Instant::now();
    let socket = timeout_at(give_up, lane.connector.connect())
        .await
        .ok_or(NO_CONNECT)??;
    let link = lane.recorder.borrow_mut().connected(job, began);
    let stream = timeout_at(give_up, lane.connector.secure(socket))
        .await
        .ok_or(NO_HANDSHAKE)??;
    if let Some(session) = stream.tls() {
        lane.recorder
            .borrow_mut()
            .secured(job, &link, session.was_resumed());
    }
    Ok((stream, link))
}
