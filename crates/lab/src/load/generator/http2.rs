//! Keeps one HTTP/2 connection supplied with requests.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Instant;

use highwater_io::{now, poll_deadline};
use highwater_transport::ClientStream;

use super::source::RequestSource;
use super::worker::NO_REPLY;
use crate::client::Failure;
use crate::client::expect::Check;
use crate::client::http2::{Connection, Exchange, GOING_AWAY};
use crate::load::recorder::{ConnectionInfo, Job};
use crate::results::Outcome;

const NOT_HTTP2: Failure = Failure::new(
    Outcome::NotSent,
    "HTTP/2 cannot carry the request's host or path",
);

/// Returns when the connection is of no more use. An error applies to the requests still unsent.
pub async fn serve(
    source: &mut RequestSource<'_>,
    stream: ClientStream,
    info: ConnectionInfo,
    deadline: Instant,
) -> Result<(), Failure> {
    let mut streams = Streams {
        connection: Connection::new(stream).await?,
        source,
        info,
        active: Vec::new(),
        first_deadline: Some(deadline),
        has_replied: false,
        ending: None,
    };
    let ending = poll_fn(|cx| streams.poll(cx)).await;
    // What a working connection could not take goes to the next one.
    ending.filter(|_| !streams.has_replied).map_or(Ok(()), Err)
}

struct Streams<'a, 'group> {
    source: &'a mut RequestSource<'group>,
    connection: Connection,
    info: ConnectionInfo,
    active: Vec<Active<'group>>,
    /// The first request's time began before the connection was made.
    first_deadline: Option<Instant>,
    has_replied: bool,
    /// Why the connection takes no more requests.
    ending: Option<Failure>,
}

struct Active<'group> {
    job: Job,
    exchange: Exchange,
    check: Check<'group>,
    deadline: Instant,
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
        if self.active.is_empty() && (self.ending.is_some() || !self.source.is_pooled()) {
            return Poll::Ready(self.ending.take());
        }
        Poll::Pending
    }

    /// Ends the streams that have a reply, a failure or no time left.
    fn collect(&mut self, cx: &mut Context<'_>) {
        self.active.retain_mut(|active| {
            let mut observer = self.source.observer(&active.job, &mut active.check);
            let polled = active.exchange.poll_reply(cx, &mut observer);
            drop(observer);
            let ended = match polled {
                Poll::Ready(ended) => ended,
                Poll::Pending if poll_deadline(active.deadline).is_ready() => Err(NO_REPLY),
                Poll::Pending => return true,
            };
            match ended {
                Ok(reply) => {
                    self.has_replied = true;
                    self.source
                        .replied(active.job, &reply, &mut active.check, &mut self.info);
                }
                Err(failure) if failure == GOING_AWAY => {
                    self.source.put_back(active.job);
                    self.ending = Some(failure);
                }
                Err(failure) => {
                    self.source.failed(active.job, &failure);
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
        let (group, before) = (self.source.group, self.active.len());
        while self.ending.is_none() && self.active.len() < group.plan.pipeline as usize {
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
            match self.source.take() {
                Some(job) => self.send(job),
                None => {
                    self.source.wait_for_request(self.active.len());
                    break;
                }
            }
        }
        self.active.len() > before
    }

    fn send(&mut self, job: Job) {
        let group = self.source.group;
        let Ok(request) = group.to_http2(job.number) else {
            self.has_replied = false;
            self.ending = Some(NOT_HTTP2);
            return self.source.put_back(job);
        };
        match self.connection.send(request) {
            Ok(exchange) => {
                group.recorder.borrow_mut().sent(job, exchange.sent_bytes);
                let deadline = self
                    .first_deadline
                    .take()
                    .unwrap_or(now() + group.plan.options.timeout);
                self.active.push(Active {
                    job,
                    exchange,
                    check: group.plan.expectation.check(),
                    deadline,
                });
            }
            Err(failure) => {
                self.source.put_back(job);
                self.ending = Some(failure);
            }
        }
    }
}
