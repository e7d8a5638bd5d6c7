//! One stream that takes waiting, as a task of its own. It ends, and drops its handler's future or
//! stream, as soon as the stream is reset or the connection is gone.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use highwater_http::Status;

use super::inlet::Inlet;
use super::pipe::Chunk;
use super::shared::{Mark, Role, Shared};
use super::{heads, outflow};
use crate::message::{Response, Sender, Stream};
use crate::proto::encode::ResponseStyle;
use crate::proto::exchange::Exchange;
use crate::proto::refusal::UNASKED_UPGRADE;
use crate::proto::response_body::Content;
use crate::service::Outcome;

/// Flow control does not hold heads back, so their number is limited.
const MOST_INTERIM_HEADS: u8 = 8;

pub struct StreamTask {
    shared: Rc<Shared>,
    responder: Rc<Responder>,
    exchange: Exchange,
    _task: Mark,
}

/// The stream before its final head.
pub struct Responder {
    respond: RefCell<SendResponse<Chunk>>,
    is_owed_continue: Cell<bool>,
    interim_heads_left: Cell<u8>,
    addresses: Option<(SocketAddr, SocketAddr)>,
}

impl StreamTask {
    pub fn new(
        shared: &Rc<Shared>,
        respond: SendResponse<Chunk>,
        exchange: Exchange,
        addresses: Option<(SocketAddr, SocketAddr)>,
    ) -> Self {
        Self {
            shared: Rc::clone(shared),
            responder: Rc::new(Responder {
                respond: RefCell::new(respond),
                is_owed_continue: Cell::new(false),
                interim_heads_left: Cell::new(MOST_INTERIM_HEADS),
                addresses,
            }),
            exchange,
            _task: shared.mark(Role::Exchange),
        }
    }

    pub async fn run(&self, outcome: Outcome, body: Option<RecvStream>) {
        let Some(mut response) = self.respond(outcome, body).await else {
            return self.exchange.record(None, 0);
        };
        if response.status.is_interim() {
            response = Response::refusal(UNASKED_UPGRADE);
        }
        let is_sent = ResponseStyle::of(&self.exchange.request()).has_content(response.status);
        let content = Content::take(&mut response, is_sent).await;
        self.exchange.record_latency();
        let sent = self.send(&response, content).await;
        self.exchange.record(Some(response.status), sent);
    }

    /// `None` if the client has left.
    async fn respond(&self, outcome: Outcome, body: Option<RecvStream>) -> Option<Response> {
        let (responder, request) = (&self.responder, self.exchange.request());
        responder.is_owed_continue.set(request.expects_continue);
        let inlet = body.map(|body| Inlet::new(body, Rc::clone(responder), &self.shared));
        let body = inlet.map(|inlet| Stream::new(request.body_len, inlet));
        let mut response = pin!(self.exchange.respond(outcome, body, &**responder));
        poll_fn(|cx| {
            if responder.respond.borrow_mut().poll_reset(cx).is_ready() {
                return Poll::Ready(None);
            }
            response.as_mut().poll(cx).map(Some)
        })
        .await
    }

    /// Returns how much content was sent.
    async fn send(&self, response: &Response, content: Content) -> u64 {
        let head = heads::response(response, content.len, &self.shared.context.encoder);
        let is_empty = content.stream.is_none() && content.body.len() == 0;
        self.responder.interim_heads_left.set(0);
        self.shared.count_message();
        let sent = (self.responder.respond.borrow_mut()).send_response(head, is_empty);
        match sent {
            Ok(stream) if !is_empty => outflow::send(content, stream, &self.shared).await,
            _ => 0,
        }
    }
}

impl Sender for Responder {
    fn send_interim(&self, status: Status, fields: Bytes) {
        let is_wanted = match status {
            Status::CONTINUE => self.is_owed_continue.take(),
            status => status != Status::SWITCHING_PROTOCOLS,
        };
        if let Some(left) = self.interim_heads_left.get().checked_sub(1)
            && is_wanted
        {
            self.interim_heads_left.set(left);
            let head = heads::interim(status, &fields);
            // It fails only on a stream that has been reset.
            let _ = self.respond.borrow_mut().send_informational(head);
        }
    }

    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.addresses
    }
}
