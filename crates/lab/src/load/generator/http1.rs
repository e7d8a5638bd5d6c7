//! Keeps one HTTP/1.1 connection supplied with requests.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use highwater_io::{now, poll_deadline};
use highwater_transport::ClientStream;

use super::source::RequestSource;
use super::worker::NO_REPLY;
use crate::client::Failure;
use crate::client::expect::Check;
use crate::client::http1::Connection;
use crate::load::recorder::{ConnectionInfo, Job};
use crate::workload::Then;

/// Returns when the connection is of no more use. Each request that it took has then ended, or
/// has been put back for the next connection.
pub async fn serve(
    source: &mut RequestSource<'_>,
    in_flight: &mut VecDeque<Job>,
    stream: ClientStream,
    info: ConnectionInfo,
    deadline: Instant,
) {
    let mut pipeline = Pipeline {
        connection: Connection::new(stream),
        check: source.group.plan.expectation.check(),
        source,
        in_flight,
        info,
        deadline,
        state: State::New,
    };
    match poll_fn(|cx| pipeline.poll(cx)).await {
        // A server that announces its close acts on no later request (RFC 9112, section 9.6).
        Ok(()) => in_flight
            .drain(..)
            .rev()
            .for_each(|job| source.put_back(job)),
        Err(failure) => {
            in_flight
                .drain(..)
                .for_each(|job| source.failed(job, &failure));
            source.fail_unsent(&failure);
        }
    }
}

struct Pipeline<'a, 'group> {
    source: &'a mut RequestSource<'group>,
    /// Oldest first.
    in_flight: &'a mut VecDeque<Job>,
    connection: Connection,
    check: Check<'group>,
    info: ConnectionInfo,
    /// When the newest request in flight times out.
    deadline: Instant,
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
            let mut observer = self.source.observer(oldest, &mut self.check);
            let polled = (self.connection).poll_reply(cx, oldest.is_head, &mut observer);
            drop(observer);
            let Poll::Ready(reply) = polled? else {
                if self.has_room() {
                    self.source.wait_for_request(self.in_flight.len());
                }
                ready!(poll_deadline(self.deadline));
                return Poll::Ready(Err(NO_REPLY));
            };
            if let Some(job) = self.in_flight.pop_front() {
                self.source
                    .replied(job, &reply, &mut self.check, &mut self.info);
            }
            if !reply.keep_alive || self.is_out_of_step() {
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn send_more(&mut self) {
        let group = self.source.group;
        while self.has_room()
            && let Some(job) = self.source.take()
        {
            let then = if self.source.took_last() {
                Then::Close
            } else {
                Then::KeepAlive
            };
            let output = self.connection.output();
            let before = output.len();
            group.write_http1(job.number, then, output);
            group
                .recorder
                .borrow_mut()
                .sent(job, (output.len() - before) as u64);
            self.in_flight.push_back(job);
            // The first request's time began before the connection was made.
            if std::mem::replace(&mut self.state, State::Busy) != State::New {
                self.deadline = now() + group.plan.options.timeout;
            }
        }
    }

    fn has_room(&self) -> bool {
        let plan = &self.source.group.plan;
        self.in_flight.front().is_none_or(|oldest| {
            self.in_flight.len() < plan.pipeline as usize
                && now() < oldest.due + plan.options.timeout
                && !self.connection.stream().is_backed_up()
        })
    }

    /// Whether the server sent extra bytes, or replied before it had the whole request.
    fn is_out_of_step(&self) -> bool {
        let stream = self.connection.stream();
        self.in_flight.is_empty() && (!stream.input().is_empty() || stream.is_backed_up())
    }

    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.source.is_pooled() {
            return Poll::Ready(());
        }
        self.state = State::Idle;
        self.source.wait_for_request(self.in_flight.len());
        self.connection.poll_closed(cx)
    }
}
