//! HTTP/2 on one connection, by the `h2` crate.
//!
//! The crate reads and writes memory only, and this task moves that memory to and from the wire. So
//! all the responses of a turn leave as one send. A request that can be answered at once is, and
//! any other gets a task of its own.

mod exchange;
mod guard;
mod heads;
mod inlet;
mod line;
mod outflow;
mod patience;
mod pipe;
mod shared;

use std::cell::OnceCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, Waker, ready};

use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use highwater_http::frames::PREFACE;
use highwater_http::{Framing, HeadScanner, Request};
use highwater_io::task::BULK_BYTES;
use highwater_io::{Outgoing, now};
use highwater_transport::http2;

use super::census::State;
use super::encode::Form;
use super::peer::Peer;
use super::wire::{Ended, Wire};
use crate::message::{Body, Origin, Response, Trace};
use crate::telemetry::counters::Counter;
use exchange::Exchange;
use line::{End, Line};
use patience::{Patience, Verdict};
use pipe::{Chunk, Pipe};
use shared::Shared;

/// The most requests that one connection begins in a turn.
const STREAMS_A_TURN: usize = 32;

type Connection = h2::server::Connection<Pipe, Chunk>;

/// Whether a first request that HTTP/1 refuses is HTTP/2's preface. `h2` checks the rest of it.
pub fn is_preface(input: &[u8]) -> bool {
    input.starts_with(&PREFACE[.."PRI * HTTP/2".len()])
}

/// Serves the connection whose preface is in the wire's input. Unless it is broken, this leaves no
/// send under way, and returns the last bytes.
pub async fn serve(wire: &mut Wire, peer: &Peer) -> Result<Option<Outgoing>, Ended> {
    let context = Rc::clone(&wire.context);
    context.counters.add(Counter::Http2Connections, 1);
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let shared = Rc::new(Shared::new(context, waker));
    let mut line = Line::new(wire, Rc::clone(&shared));
    let connection = greet(&mut line, &shared).await?;
    let mut session = Session {
        connection,
        line,
        peer,
        shared,
        patience: Patience::new(),
        head: Vec::new(),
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
                    .wire
                    .poll_patience(State::Stalled, since, limit)
                    .map(Err);
            }
        }
    })
    .await
}

struct Session<'a> {
    connection: Connection,
    line: Line<'a>,
    peer: &'a Peer,
    shared: Rc<Shared>,
    patience: Patience,
    /// Space for a request, spelt as HTTP/1.1.
    head: Vec<u8>,
    addresses: OnceCell<Option<(SocketAddr, SocketAddr)>>,
    /// Whether `h2` may hold requests that the last turn had no share for.
    has_backlog: bool,
}

impl Session<'_> {
    fn turn(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Infallible, End>> {
        if !self.has_backlog {
            self.line.receive(cx)?;
        }
        if self.line.wire.is_retiring() {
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
        let context = &*self.shared.context;
        let (parts, body) = request.into_parts();
        let mut body = Some(body).filter(|body| !body.is_end_stream());
        let parsed = heads::spell(&parts, body.is_some(), &mut self.head)
            .and_then(|()| HeadScanner::default().request(&self.head, &context.limits.get()))
            .and_then(|parsed| parsed.ok_or(heads::MALFORMED));
        let has_content = matches!(&parsed, Ok((request, _)) if request.framing != Framing::None);
        if let Some(unwanted) = body.take_if(|_| !has_content) {
            inlet::discard(unwanted, &self.shared);
        }
        let request = match parsed {
            Ok((request, _)) => request,
            Err(refusal) => {
                let mut response = Response::refusal(refusal);
                context.record(
                    self.peer.address,
                    None,
                    response.status,
                    response.body.len(),
                );
                let is_sent = parts.method != http::Method::HEAD;
                return self.send_at_once(&mut response, is_sent, respond);
            }
        };
        let origin = Origin {
            is_http2: true,
            ..self.peer.origin(&request, context)
        };
        let at_once = (request.framing == Framing::None)
            .then(|| context.router.borrow().respond_at_once(&request, origin));
        match at_once.flatten() {
            Some(mut response) if is_quick(&response) => {
                let is_sent = self.record(&request, origin, &response);
                self.send_at_once(&mut response, is_sent, respond);
            }
            response => {
                let addresses = *self.addresses.get_or_init(|| self.line.wire.addresses());
                let exchange = Exchange::new(&self.shared, respond, origin, addresses);
                highwater_io::spawn_now(exchange.run(self.head.clone(), body, response));
            }
        }
    }

    /// Returns whether the response has content to send.
    fn record(&self, request: &Request<'_>, origin: Origin, response: &Response) -> bool {
        let is_sent = Form::of(request).has_content(response.status);
        let len = if is_sent { response.body.len() } else { 0 };
        let (context, trace) = (&self.shared.context, Trace::default());
        context.record_traced(origin.client, request, response.status, len, true, &trace);
        is_sent
    }

    fn send_at_once(
        &self,
        response: &mut Response,
        is_sent: bool,
        mut respond: SendResponse<Chunk>,
    ) {
        let context = &self.shared.context;
        context.answered_at_once.update(|count| count + 1);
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
                self.line.wire.flush().await?;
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
