//! Keeps one HTTP/2 connection supplied with requests.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Instant;

use highwater_io::{now, poll_deadline};
use highwater_transport::Stream;

use super::feed::Feed;
use super::worker::NO_REPLY;
use crate::client::Failure;
use crate::client::http2::{Connection, Exchange, GOING_AWAY};
use crate::load::expect::Check;
use crate::load::recorder::{Job, Link};
use crate::results::Outcome;

const UNFIT: Failure = Failure::new(
    Outcome::NotSent,
    "HTTP/2 cannot carry the request's host or path",
);

/// Returns when the connection is of no more use. A failure is that of the requests held over.
pub async fn serve(
    feed: &mut Feed<'_>,
    stream: Stream,
    link: Link,
    give_up: Instant,
) -> Result<(), Failure> {
    let mut streams = Streams {
        connection: Connection::new(stream).await?,
        feed,
        link,
        active: Vec::new(),
        first_give_up: Some(give_up),
        has_replied: false,
        ending: None,
    };
    let ending = poll_fn(|cx| streams.poll(cx)).await;
    // What a working connection could not take goes to the next one.
    ending.filter(|_| !streams.has_replied).map_or(Ok(()), Err)
}

struct Streams<'a, 'lane> {
    feed: &'a mut Feed<'lane>,
    connection: Connection,
    link: Link,
    active: Vec<Active<'lane>>,
    /// The first request's time began before the connection was made.
    first_give_up: Option<Instant>,
    has_replied: bool,
    /// Why the connection takes no more requests.
    ending: Option<Failure>,
}

struct Active<'lane> {
    job: Job,
    exchange: Exchange,
    check: Check<'lane>,
    give_up: Instant,
}

impl Streams<'_, '_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Failure>> {
        loop {
            let is_open = self.connection.drive(cx);
            self.collect(cx);
            if !is_open {
                self.ending.get_or_insert(Failure::CLOSED);
            }
            if !self.send_more(cx) {
                break;
            }
        }
        if self.active.is_empty() && (self.ending.is_some() || !self.feed.is_pooled()) {
            return Poll::Ready(self.ending.take());
        }
        Poll::Pending
    }

    /// Ends the streams that have a reply, a failure or no time left.
    fn collect(&mut self, cx: &mut Context<'_>) {
        self.active.retain_mut(|active| {
            let ended = match active.exchange.poll_reply(cx, &mut active.check) {
                Poll::Ready(ended) => ended,
                Poll::Pending if poll_deadline(active.give_up).is_ready() => Err(NO_REPLY),
                Poll::Pending => return true,
            };
            match ended {
                Ok(reply) => {
                    self.has_replied = true;
                    let outcome = active.check.finish(reply.status);
                    self.feed
                        .replied(active.job, &reply, outcome, &mut self.link);
                }
                Err(failure) if failure == GOING_AWAY => {
                    self.feed.hold_over(active.job);
                    self.ending = Some(failure);
                }
                Err(failure) => {
                    self.feed.failed(active.job, &failure);
                    // A connection that has never answered is not worth keeping.
                    if !self.has_replied {
                        self.ending.get_or_insert(failure);
                    }
                }
            }
            false
        });
    }

    /// Says whether it opened a stream, which the connection then has to send.
    fn send_more(&mut self, cx: &mut Context<'_>) -> bool {
        let (lane, before) = (self.feed.lane, self.active.len());
        while self.ending.is_none() && self.active.len() < lane.plan.options.pipeline as usize {
            match self.connection.poll_ready(cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(failure)) => {
                    self.ending = Some(failure);
                    break;
                }
                // The server allows no stream even though none is open.
                Poll::Pending if self.active.is_empty() => {
                    self.ending = Some(GOING_AWAY);
                    break;
                }
                Poll::Pending => break,
            }
            match self.feed.take() {
                Some(job) => self.send(job),
                None => {
                    self.feed.offer_room();
                    break;
                }
            }
        }
        self.active.len() > before
    }

    fn send(&mut self, job: Job) {
        let lane = self.feed.lane;
        let (workload, number) = (&lane.plan.workload, job.number);
        let request = match &lane.script {
            None => workload.to_http2(number),
            Some(script) => script.with_call(number, |call| workload.call_to_http2(number, call)),
        };
        let Ok(request) = request else {
            self.has_replied = false;
            self.ending = Some(UNFIT);
            return self.feed.hold_over(job);
        };
        match self.connection.send(request) {
            Ok(exchange) => {
                lane.recorder.borrow_mut().sent(job, exchange.sent_bytes);
                let give_up = self
                    .first_give_up
                    .take()
                    .unwrap_or(now() + lane.plan.options.timeout);
                self.active.push(Active {
                    job,
                    exchange,
                    check: lane.plan.expectation.check(),
                    give_up,
                });
            }
            Err(failure) => {
                self.feed.hold_over(job);
                self.ending = Some(failure);
            }
        }
    }
}
