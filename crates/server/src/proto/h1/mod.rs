//! HTTP/1.1 and 1.0 on one connection: requests in, responses out in the same order.
//!
//! Responses that are ready are batched, and leave in one send. A request that takes waiting goes
//! to `pending`, whose future is boxed so that the task of an idle connection stays small.

mod dispatcher;
mod pending;
mod queueing;
mod reply;
mod request_body;

use highwater_http::{HeadScanner, Refusal, RequestHead};
use highwater_io::Outgoing;
use highwater_io::task::{BULK_BYTES, set_remaining};

use super::Context;
use super::encode::ResponseStyle;
use super::exchange::Exchange;
use super::refusal::{self, CUT_SHORT, HEAD_TOO_SLOW};
use super::socket::{Awaiting, ClientSocket, Ended};
use crate::message::Response;
use crate::service::Outcome;

/// A batch of responses is sent, and the turn given up, at this many bytes or responses. So a deep
/// pipeline holds little memory and cannot starve other connections.
const BATCH_BYTES: u64 = 128 * 1024;
const BATCH_RESPONSES: usize = 64;
/// TCP's initial window: this much is on its way as soon as it is sent.
const INITIAL_WINDOW_BYTES: u64 = 14_000;

pub struct Http1<'a> {
    socket: &'a mut ClientSocket,
    scanner: HeadScanner,
    /// Responses not yet handed to the socket.
    batch: Option<Outgoing>,
    awaiting: Awaiting,
}

/// What the connection does once it has batched the responses that were ready.
enum Next {
    Receive,
    /// Wait for a turn of the loop that has time for the input.
    Queue,
    Flush,
    Await(Box<(Exchange, Outcome)>),
    Close(Close),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Close {
    /// The client asked for it, so it should send nothing more.
    Agreed,
    /// The client has finished, or has been silent for too long.
    Quiet,
    /// More bytes may be on their way.
    Lingering,
}

impl<'a> Http1<'a> {
    pub fn new(socket: &'a mut ClientSocket) -> Self {
        Self {
            socket,
            scanner: HeadScanner::default(),
            batch: None,
            awaiting: Awaiting::FirstRequest,
        }
    }

    pub async fn serve(&mut self) {
        let mut next = match self.socket.input.is_empty() {
            true => Next::Receive,
            false => self.answer_ready(),
        };
        let close = loop {
            next = match next {
                Next::Receive => {
                    self.send_batch();
                    match self.socket.receive(self.awaiting).await {
                        Ok(()) if self.try_start() => self.answer_ready(),
                        Ok(()) => Next::Queue,
                        Err(Ended::Broken) => return,
                        Err(ended) => self.on_no_request(ended),
                    }
                }
                Next::Queue => match highwater_io::boxed(|| self.answer_queued()).await {
                    Some(next) => next,
                    None => return,
                },
                Next::Flush => {
                    self.send_batch();
                    let Ok(()) = self.socket.flush().await else {
                        return;
                    };
                    if !self.socket.input.is_empty() {
                        // A deep pipeline is scheduled like a download, behind short requests.
                        yield_with(BULK_BYTES + 1).await;
                    }
                    self.answer_ready()
                }
                Next::Await(pending) => {
                    match highwater_io::boxed(|| self.answer_pending(pending)).await {
                        Ok(next) => next,
                        Err(_) => return,
                    }
                }
                Next::Close(close) => break close,
            };
        };
        if let Some(batch) = &mut self.batch {
            batch.mark_last();
        }
        self.send_batch();
        if self.socket.flush().await.is_ok() && self.needs_linger(close) {
            Box::pin(self.socket.linger()).await;
        }
    }

    /// Whether a plain close risks a reset, which would discard what the client has yet to read.
    fn needs_linger(&self, close: Close) -> bool {
        let sent = self.socket.bytes_sent();
        self.socket.has_unread_input()
            || match close {
                Close::Lingering => true,
                // The client sent `Connection: close`, so more input is unlikely. Linger only
                // after a large response.
                Close::Agreed => sent > BULK_BYTES,
                Close::Quiet => sent > INITIAL_WINDOW_BYTES && self.socket.undelivered() > 0,
            }
    }

    /// A connection's first request has waited in the listen queue.
    #[inline]
    fn try_start(&self) -> bool {
        self.awaiting == Awaiting::FirstRequest
            || self.socket.context.requests.scheduler().try_start()
    }

    /// Batches the responses that are ready, up to the first request that takes waiting.
    fn answer_ready(&mut self) -> Next {
        for _ in 0..BATCH_RESPONSES {
            if self.socket.input.is_empty() {
                return Next::Receive;
            }
            match self.answer_one() {
                Ok(None) => {}
                Ok(Some(next)) => return next,
                Err(None) => return self.await_rest_of_head(),
                Err(Some(refusal)) => return self.refuse(refusal),
            }
        }
        Next::Flush
    }

    /// Takes the request at the front of the input. `Ok(None)` means that another may follow in this
    /// batch, and `Err(None)` that the head is not yet whole.
    #[inline(always)]
    fn answer_one(&mut self) -> Result<Option<Next>, Option<Refusal>> {
        let context = &self.socket.context;
        let mut index = context.field_index.borrow_mut();
        let parsed = (self.scanner).request(&self.socket.input, &context.limits.get(), &mut index);
        let (request, head_len) = parsed?.ok_or(None)?;
        let (client_info, mut trace) = (
            self.socket.peer.client_info(&request, context),
            self.socket.trace(),
        );
        let outcome = context
            .service
            .borrow()
            .call(&request, client_info, &mut trace);
        let next = match outcome {
            Outcome::Ready(response) if !request.has_body() && fits_batch(&response, context) => {
                let (style, close) = style_of(&request, self.socket);
                let (status, batch) = (response.status, self.batch.get_or_insert_default());
                context.encoder.head(&response, style, batch.bytes());
                let body = style.body_of(response);
                context.record(
                    client_info.client,
                    Some(&request),
                    status,
                    body.len(),
                    &trace,
                );
                context.ready_responses.add(trace.route);
                context.encoder.body(body, batch);
                let is_full = batch.len() >= BATCH_BYTES && self.socket.input.len() > head_len;
                close.map(Next::Close).or(is_full.then_some(Next::Flush))
            }
            outcome => {
                let exchange = Exchange::new(&request, client_info, trace, context);
                Some(Next::Await(Box::new((exchange, outcome))))
            }
        };
        drop(index);
        self.socket.input.consume(head_len);
        self.await_next_request();
        Ok(next)
    }

    #[inline]
    fn await_next_request(&mut self) {
        self.awaiting = Awaiting::NextRequest;
        self.socket.restart_clock();
    }

    fn await_rest_of_head(&mut self) -> Next {
        // Blank lines between requests begin none (RFC 9112, section 2.2).
        if self.socket.input.iter().all(|byte| b"\r\n".contains(byte)) {
            self.socket.input.shrink();
            return Next::Receive;
        }
        // The head's time runs from its first byte, so dripping the rest gains nothing.
        if std::mem::replace(&mut self.awaiting, Awaiting::RestOfHead) == Awaiting::NextRequest {
            self.socket.restart_clock();
        }
        self.socket.input.shrink();
        Next::Receive
    }

    fn on_no_request(&mut self, ended: Ended) -> Next {
        match (self.awaiting, ended) {
            (Awaiting::RestOfHead, Ended::TimedOut) => self.refuse(HEAD_TOO_SLOW),
            (Awaiting::RestOfHead, _) => self.refuse(CUT_SHORT),
            _ => Next::Close(Close::Quiet),
        }
    }

    #[cold]
    fn refuse(&mut self, refusal: Refusal) -> Next {
        let batch = self.batch.get_or_insert_default();
        refusal::write_for(
            &self.socket.input,
            Response::refusal(refusal),
            self.socket.peer.address,
            &self.socket.context,
            batch,
        );
        Next::Close(Close::Lingering)
    }

    #[inline]
    fn send_batch(&mut self) {
        if let Some(batch) = self.batch.take() {
            self.socket.start_send(batch);
        }
    }
}

/// Whether a response can be handed to the socket and logged without waiting. The log says how much
/// was really sent, which for a long body is known only later. Overload may refuse a long body too.
#[inline]
fn fits_batch(response: &Response, context: &Context) -> bool {
    let may_be_long = !context.has_access_log() && !context.shedding.get().bulk;
    (may_be_long || response.body.len() < BATCH_BYTES) && response.body.is_in_memory()
}

/// The style of the response to `request`, and how the connection closes after it, if it does.
#[inline]
fn style_of(request: &RequestHead<'_>, socket: &ClientSocket) -> (ResponseStyle, Option<Close>) {
    let mut style = ResponseStyle::of(request);
    if !style.keep_alive {
        return (style, Some(Close::Agreed));
    }
    style.keep_alive = !socket.should_close();
    (style, (!style.keep_alive).then_some(Close::Lingering))
}

/// Gives up the rest of the turn, as a task with this many bytes left to send.
async fn yield_with(remaining: u64) {
    set_remaining(remaining);
    highwater_io::yield_now().await;
    set_remaining(0);
}
