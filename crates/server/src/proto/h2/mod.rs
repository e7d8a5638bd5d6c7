//! HTTP/2 on one connection, by the `h2` crate.
//!
//! The crate reads and writes memory only, and this task moves that memory to and from the socket. So
//! all the responses of a turn leave as one send. A request that can be answered at once is, and
//! any other gets a task of its own.

mod guard;
mod heads;
mod inlet;
mod line;
mod outflow;
mod patience;
mod pipe;
mod shared;
mod stream_task;

use std::cell::OnceCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, Waker, ready};

use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use highwater_http::Request;
use highwater_io::task::BULK_BYTES;
use highwater_io::{Outgoing, now};
use highwater_transport::http2;

use super::exchange::Exchange;
use super::socket::{ClientSocket, Ended};
use super::table::State;
use crate::message::{Body, Response, Trace};
use crate::service::Outcome;
use crate::telemetry::counters::Counter;
use line::{End, Line};
use patience::{Patience, Verdict};
use pipe::{Chunk, Pipe};
use shared::Shared;
use stream_task::StreamTask;

/// The most requests that one connection begins in a turn.
const STREAMS_A_TURN: usize = 32;

type Connection = h2::server::Connection<Pipe, Chunk>;

pub async fn serve(socket: &mut ClientSocket) {
    let Ok(last_bytes) = run(socket).await else {
        return;
    };
    if let Some(mut last_bytes) = last_bytes {
        last_bytes.mark_last();
        socket.start_send(last_bytes);
    }
    if socket.flush().await.is_ok() {
        socket.linger().await;
    }
}

/// Unless the connection is broken, this leaves no send under way, and returns the last bytes.
async fn run(socket: &mut ClientSocket) -> Result<Option<Outgoing>, Ended> {
    let context = Rc::clone(&socket.context);
    context.counters.add(Counter::Http2Connections, 1);
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let shared = Rc::new(Shared::new(context, waker));
    let mut line = Line::new(socket, Rc::clone(&shared));
    let connection = greet(&mut line, &shared).await?;
    let mut session = Session {
        connection,
        line,
        shared,
        patience: Patience::new(),
        addresses: OnceCell::new(),
        has_backlog: false,
    };
    let Err(end) = poll_fn(|cx| session.turn(cx)).await;
    session.end(end).await
}

async fn greet(line: &mut Line<'_>, shared: &Rc<Shared>) -> Result<Connection, Ended> {
    let (context, since) = (&shared.context, now());
    let mut handshake = http2::accept(Pipe(Rc::clone(shared)), context.limits.get().head_bytes);
    poll_fn(|cx| {
        loop {
            let has_input = line.receive(cx).map_err(|_| Ended::Broken)?;
            if let Poll::Ready(result) = Pin::new(&mut handshake).poll(cx) {
                return Poll::Ready(result.map_err(|_| Ended::Broken));
            }
            if !has_input {
                let limit = context.timeouts.get().head;
                return line
                    .socket
                    .poll_timeout(State::Stalled, since, limit)
                    .map(Err);
            }
        }
    })
    .await
}

struct Session<'a> {
    connection: Connection,
    line: Line<'a>,
    shared: Rc<Shared>,
    patience: Patience,
    addresses: OnceCell<Option<(SocketAddr, SocketAddr)>>,
    /// Whether `h2` may hold requests that the last turn had no share for.
    has_backlog: bool,
}

impl Session<'_> {
    fn turn(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Infallible, End>> {
        if !self.has_backlog {
            self.line.receive(cx)?;
        }
        if self.line.socket.should_close() {
            self.go_away();
        }
        self.take_requests(cx)?;
        self.line.send_and_listen(cx)?;
        let has_streams = self.connection.has_streams();
        match ready!(self.patience.poll(&self.line, &self.shared, has_streams)) {
            Verdict::GoAway => self.go_away(),
            Verdict::Extend => {}
            Verdict::End(end) => return Poll::Ready(Err(end)),
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Streams that are open, or on their way, are still served (RFC 9113 section 6.8).
    fn go_away(&mut self) {
        if self.patience.begin_leaving() {
            self.connection.graceful_shutdown();
        }
    }

    fn take_requests(&mut self, cx: &mut task::Context<'_>) -> Result<(), End> {
        let context = Rc::clone(&self.shared.context);
        for taken in 0.. {
            // When turns are this long, waiting for another is worse than being told at once.
            let has_room = taken < STREAMS_A_TURN;
            self.has_backlog = !has_room && !context.shedding.get().closed;
            if self.has_backlog {
                cx.waker().wake_by_ref();
                break;
            }
            // `h2` wakes its poller for every response, which only another task's needs.
            let waker = match self.shared.has_other_tasks() {
                true => cx.waker(),
                false => Waker::noop(),
            };
            let (request, mut respond) =
                match (self.connection).poll_accept(&mut task::Context::from_waker(waker)) {
                    Poll::Ready(Some(Ok(accepted))) => accepted,
                    Poll::Ready(Some(Err(error))) => return Err(End::of(&error)),
                    Poll::Ready(None) => return Err(End::Done),
                    Poll::Pending => break,
                };
            self.patience.on_request();
            if has_room {
                self.answer(request, respond);
            } else {
                context.counters.add(Counter::RefusedWaitedTooLong, 1);
                respond.send_reset(Reason::REFUSED_STREAM);
            }
        }
        Ok(())
    }

    fn answer(&mut self, request: http::Request<RecvStream>, respond: SendResponse<Chunk>) {
        let (context, peer) = (&self.shared.context, &self.line.socket.peer);
        let (parts, body) = request.into_parts();
        let mut body = Some(body).filter(|body| !body.is_end_stream());
        let mut fields = context.fields.borrow_mut();
        let request = heads::request(&parts, body.is_some(), &mut fields, &context.limits.get());
        let has_body = request.as_ref().is_ok_and(Request::has_body);
        if let Some(unwanted) = body.take_if(|_| !has_body) {
            inlet::discard(unwanted, &self.shared);
        }
        let (mut trace, is_head) = (Trace::default(), parts.method == http::Method::HEAD);
        let request = match request {
            Ok(request) => request,
            Err(refusal) => {
                let mut response = Response::refusal(refusal);
                context.record(
                    peer.address,
                    None,
                    response.status,
                    response.body.len(),
                    &trace,
                );
                return self.send_at_once(&mut response, !is_head, respond);
            }
        };
        let origin = peer.origin(&request, context);
        let outcome = context.service.borrow().call(&request, origin, &mut trace);
        match outcome {
            Outcome::Ready(mut response) if !has_body && is_quick(&response) => {
                let is_sent = !is_head && response.status.has_body();
                let len = if is_sent { response.body.len() } else { 0 };
                context.record(origin.client, Some(&request), response.status, len, &trace);
                self.send_at_once(&mut response, is_sent, respond);
            }
            outcome => {
                let addresses = *self.addresses.get_or_init(|| self.line.socket.addresses());
                let exchange = Exchange::new(&request, origin, trace, context);
                let task = StreamTask::new(&self.shared, respond, exchange, addresses);
                drop(fields);
                highwater_io::spawn_now(async move { task.run(outcome, body).await });
            }
        }
    }

    fn send_at_once(
        &self,
        response: &mut Response,
        is_sent: bool,
        mut respond: SendResponse<Chunk>,
    ) {
        let context = &self.shared.context;
        context.ready_responses.update(|count| count + 1);
        self.shared.count_message();
        let head = heads::response(response, Some(response.body.len()), &context.encoder);
        let content = match std::mem::replace(&mut response.body, Body::Empty) {
            Body::Bytes(bytes) | Body::Refusal(bytes) if is_sent && !bytes.is_empty() => {
                Some(bytes)
            }
            _ => None,
        };
        // These fail only on a stream that the client has reset.
        if let (Ok(mut stream), Some(bytes)) =
            (respond.send_response(head, content.is_none()), content)
        {
            let _ = stream.send_data(Chunk::new(bytes, &self.shared, None), true);
        }
    }

    async fn end(mut self, end: End) -> Result<Option<Outgoing>, Ended> {
        let counters = &self.shared.context.counters;
        match end {
            End::Done => {
                drop(self.connection);
                self.line.socket.flush().await?;
                return Ok(self.shared.output.take());
            }
            End::Broken => return Err(Ended::Broken),
            End::Flooded => {
                counters.add(Counter::Http2Floods, 1);
                self.connection.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
            }
            End::Dismissed => self.connection.abrupt_shutdown(Reason::NO_ERROR),
        }
        // The client is told why, if that takes no waiting.
        self.shared.input.take();
        let _ = (self.connection).poll_closed(&mut task::Context::from_waker(Waker::noop()));
        self.line.send_last_words();
        Err(Ended::Broken)
    }
}

fn is_quick(response: &Response) -> bool {
    matches!(
        response.body,
        Body::Empty | Body::Bytes(_) | Body::Refusal(_)
    ) && response.body.len() <= BULK_BYTES
}
