//! Keeps one HTTP/1.1 connection supplied with requests.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use highwater_io::{now, poll_deadline};
use highwater_transport::Stream;

use super::feed::Feed;
use super::worker::NO_REPLY;
use crate::client::Failure;
use crate::client::http1::Connection;
use crate::load::expect::Check;
use crate::load::recorder::{Job, Link};
use crate::workload::Then;

/// Returns when the connection is of no more use. Each request that it took has then ended, or
/// is held over for the next one.
pub async fn serve(
    feed: &mut Feed<'_>,
    in_flight: &mut VecDeque<Job>,
    stream: Stream,
    link: Link,
    give_up: Instant,
) {
    let mut pipeline = Pipeline {
        connection: Connection::new(stream),
        check: feed.lane.plan.expectation.check(),
        feed,
        in_flight,
        link,
        give_up,
        state: State::New,
    };
    match poll_fn(|cx| pipeline.poll(cx)).await {
        // A server that announces its close acts on no later request (RFC 9112, section 9.6).
        Ok(()) => in_flight
            .drain(..)
            .rev()
            .for_each(|job| feed.hold_over(job)),
        Err(failure) => {
            in_flight
                .drain(..)
                .for_each(|job| feed.failed(job, &failure));
            feed.fail_held_over(&failure);
        }
    }
}

struct Pipeline<'a, 'lane> {
    feed: &'a mut Feed<'lane>,
    /// Oldest first.
    in_flight: &'a mut VecDeque<Job>,
    connection: Connection,
    check: Check<'lane>,
    link: Link,
    /// When the newest request in flight will have had its time.
    give_up: Instant,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    New,
    Busy,
    Idle,
}

impl Pipeline<'_, '_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        if self.state == State::Idle && self.connection.poll_closed(cx).is_ready() {
            return Poll::Ready(Ok(()));
        }
        loop {
            self.send_more();
            let Some(oldest) = self.in_flight.front() else {
                return self.poll_idle(cx).map(Ok);
            };
            let Poll::Ready(reply) =
                self.connection
                    .poll_reply(cx, oldest.is_head, &mut self.check)?
            else {
                if self.has_room() {
                    self.feed.offer_room();
                }
                ready!(poll_deadline(self.give_up));
                return Poll::Ready(Err(NO_REPLY));
            };
            if let Some(job) = self.in_flight.pop_front() {
                self.feed
                    .replied(job, &reply, self.check.finish(reply.status), &mut self.link);
            }
            if !reply.keep_alive || self.is_out_of_step() {
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn send_more(&mut self) {
        let lane = self.feed.lane;
        while self.has_room()
            && let Some(job) = self.feed.take()
        {
            let then = if self.feed.took_last() {
                Then::Close
            } else {
                Then::KeepAlive
            };
            let output = self.connection.output();
            let before = output.len();
            let workload = &lane.plan.workload;
            match &lane.script {
                None => workload.write_http1(job.number, then, output),
                Some(script) => script.with_call(job.number, |call| {
                    workload.write_call(job.number, call, then, output);
                }),
            }
            lane.recorder
                .borrow_mut()
                .sent(job, (output.len() - before) as u64);
            self.in_flight.push_back(job);
            // The first request's time began before the connection was made.
            if std::mem::replace(&mut self.state, State::Busy) != State::New {
                self.give_up = now() + lane.plan.options.timeout;
            }
        }
    }

    fn has_room(&self) -> bool {
        let options = &self.feed.lane.plan.options;
        self.in_flight.front().is_none_or(|oldest| {
            self.in_flight.len() < options.pipeline as usize
                && now() < oldest.due + options.timeout
                && !self.connection.stream().is_backed_up()
        })
    }

    /// Whether the server has said more than it was asked, or answered what it has not read.
    fn is_out_of_step(&self) -> bool {
        let stream = self.connection.stream();
        self.in_flight.is_empty() && (!stream.input().is_empty() || stream.is_backed_up())
    }

    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.feed.is_pooled() {
            return Poll::Ready(());
        }
        self.state = State::Idle;
        self.feed.offer_room();
        self.connection.poll_closed(cx)
    }
}
