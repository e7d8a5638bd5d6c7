//! HTTP/1.1 and 1.0 on one connection: requests in, responses out in the same order.
//!
//! Requests that can be answered at once are, and their responses leave as one send. Any other
//! takes the boxed, slow way, so that the future of an idle connection stays small.

use std::net::IpAddr;
use std::rc::Rc;

use highwater_http::{BodyDecoder, Framing, HeadScanner, Refusal, Request, Status};
use highwater_io::Outgoing;

use super::encode::{self, Form};
use super::wire::{Awaiting, Ended, Wire};
use crate::observe::access_log::Exchange;
use crate::response::{Body, Response};

/// A batch of responses is sent, and the turn given up, at this many bytes or responses. So a deep
/// pipeline holds little memory and cannot starve other connections.
const BATCH_BYTES: u64 = 128 * 1024;
const BATCH_RESPONSES: usize = 64;
/// A file that is not known to be in the page cache is read ahead, and sent, this much at a time.
const FILE_WINDOW: u64 = 1 << 20;

const HEAD_TOO_SLOW: Refusal = Refusal {
    status: Status::REQUEST_TIMEOUT,
    reason: "the request head took too long to arrive",
};
const BODY_STALLED: Refusal = Refusal {
    status: Status::REQUEST_TIMEOUT,
    reason: "the request body stalled for too long",
};
const CUT_SHORT: Refusal = Refusal {
    status: Status::BAD_REQUEST,
    reason: "the request ended before it was complete",
};

pub struct Http1 {
    wire: Wire,
    scanner: HeadScanner,
    /// Responses not yet handed to the socket.
    batch: Option<Outgoing>,
    peer: Option<IpAddr>,
    awaiting: Awaiting,
}

/// What the connection does once it has answered all that it can at once.
#[derive(Clone, Copy)]
enum Next {
    Receive,
    Flush,
    AnswerSlowly,
    Close(Close),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Close {
    /// The client asked for it, or has finished, so it sends nothing more.
    Agreed,
    /// More bytes may be on their way.
    Lingering,
}

impl Http1 {
    pub fn new(wire: Wire, peer: Option<IpAddr>) -> Self {
        Self {
            wire,
            scanner: HeadScanner::default(),
            batch: None,
            peer,
            awaiting: Awaiting::FirstRequest,
        }
    }

    pub async fn serve(&mut self) {
        let mut next = Next::Receive;
        let close = loop {
            next = match next {
                Next::Receive => {
                    self.send_batch();
                    match self.wire.receive(self.awaiting).await {
                        Ok(()) => self.answer_at_once(),
                        Err(Ended::Broken) => return,
                        Err(ended) => self.on_no_request(ended),
                    }
                }
                Next::Flush => {
                    self.send_batch();
                    let Ok(()) = self.wire.flush().await else {
                        return;
                    };
                    highwater_io::yield_now().await;
                    self.answer_at_once()
                }
                Next::AnswerSlowly => match Box::pin(self.answer_slowly()).await {
                    Ok(next) => next,
                    Err(_) => return,
                },
                Next::Close(close) => break close,
            };
        };
        if let Some(batch) = &mut self.batch {
            batch.mark_last();
        }
        self.send_batch();
        if self.wire.flush().await.is_ok()
            && (close == Close::Lingering || self.wire.close_could_lose_bytes())
        {
            Box::pin(self.wire.linger()).await;
        }
    }

    fn answer_at_once(&mut self) -> Next {
        for _ in 0..BATCH_RESPONSES {
            if self.wire.input.is_empty() {
                return Next::Receive;
            }
            let context = &*self.wire.context;
            let (request, head_len) = match self.scanner.request(&self.wire.input, &context.limits)
            {
                Ok(Some(parsed)) => parsed,
                Ok(None) => return self.await_rest_of_head(),
                Err(refusal) => return self.refuse(refusal),
            };
            let is_quick = |response: &Response| {
                // The log says how much was really sent, which for a long body is known only later.
                (context.access_log.is_none() || response.body.len() < BATCH_BYTES)
                    && response.body.is_in_memory()
            };
            let at_once =
                (request.framing == Framing::None).then(|| context.files.respond_at_once(&request));
            let Some(response) = at_once.flatten().filter(is_quick) else {
                return Next::AnswerSlowly;
            };
            let (form, close) = self.form_of(&request);
            let status = response.status;
            let batch = self.batch.get_or_insert_default();
            encode::head(&response, form, &context.date, batch.bytes());
            let body = form.body_of(response);
            if let Some(log) = &context.access_log {
                log.record(&Exchange {
                    peer: self.peer,
                    request: Some(&request),
                    status,
                    body_bytes: body.len(),
                });
            }
            encode::body(body, batch);
            let is_full = batch.len() >= BATCH_BYTES;
            self.wire.input.consume(head_len);
            self.await_next_request();
            match close {
                Some(close) => return Next::Close(close),
                None if is_full && !self.wire.input.is_empty() => break,
                None => {}
            }
        }
        Next::Flush
    }

    /// Answers the request at the front of the input, waiting for whatever that takes.
    async fn answer_slowly(&mut self) -> Result<Next, Ended> {
        let context = Rc::clone(&self.wire.context);
        let parse = |bytes| {
            HeadScanner::default()
                .request(bytes, &context.limits)
                .ok()
                .flatten()
        };
        // The head is copied because the input moves on while the request is still needed.
        let head_len = parse(&self.wire.input).expect("parsed before").1;
        let head = self.wire.input[..head_len].to_vec();
        let request = HeadScanner::default()
            .request(&head, &context.limits)
            .ok()
            .flatten()
            .expect("parsed before")
            .0;
        self.wire.input.consume(head_len);
        self.flush_batch().await?;

        let mut response = context.files.respond(&request).await;
        let mut body_is_read = request.framing == Framing::None;
        if !body_is_read && (!request.expects_continue || response.status.0 < 300) {
            match self.discard_body(&request).await? {
                Ok(()) => body_is_read = true,
                Err(refusal) => response = Response::refusal(refusal),
            }
        }
        let (mut form, mut close) = self.form_of(&request);
        if !body_is_read || (close.is_some() && request.framing != Framing::None) {
            (form.keep_alive, close) = (false, Some(Close::Lingering));
        }

        let batch = self.batch.get_or_insert_default();
        encode::head(&response, form, &context.date, batch.bytes());
        let body_starts_at = self.wire.bytes_sent() + batch.len();
        let status = response.status;
        let sent = self.send_body(form.body_of(response)).await;
        if let Some(log) = &context.access_log {
            let body_bytes = self.wire.bytes_sent().saturating_sub(body_starts_at);
            log.record(&Exchange {
                peer: self.peer,
                request: Some(&request),
                status,
                body_bytes,
            });
        }
        sent?;
        self.await_next_request();
        Ok(close.map_or(Next::Flush, Next::Close))
    }

    async fn discard_body(&mut self, request: &Request<'_>) -> Result<Result<(), Refusal>, Ended> {
        if request.expects_continue && self.wire.input.is_empty() {
            self.wire
                .start_send(Outgoing::from(&b"HTTP/1.1 100 Continue\r\n\r\n"[..]));
            self.wire.flush().await?;
        }
        let mut decoder = BodyDecoder::new(request.framing, self.wire.context.limits.body_bytes);
        while !decoder.is_done() {
            if self.wire.input.is_empty() {
                self.wire.restart_clock();
                match self.wire.receive(Awaiting::Body).await {
                    Ok(()) => {}
                    Err(Ended::Finished) => return Ok(Err(CUT_SHORT)),
                    Err(Ended::TimedOut) => return Ok(Err(BODY_STALLED)),
                    Err(broken) => return Err(broken),
                }
            }
            match decoder.decode(&self.wire.input) {
                Ok((consumed, _)) => self.wire.input.consume(consumed),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        Ok(Ok(()))
    }

    async fn send_body(&mut self, body: Body) -> Result<(), Ended> {
        for part in body.into_parts() {
            let Body::File(file, mut range) = part else {
                encode::body(part, self.batch.get_or_insert_default());
                continue;
            };
            while !range.is_empty() {
                let window = range.start..range.end.min(range.start + FILE_WINDOW);
                range.start = window.end;
                file.read_ahead(window.clone()).await;
                self.batch
                    .get_or_insert_default()
                    .push_file(file.handle(), window);
                self.flush_batch().await?;
                if !range.is_empty() {
                    highwater_io::yield_now().await;
                }
            }
        }
        self.flush_batch().await
    }

    /// The form of the response to `request`, and how the connection closes after it, if it does.
    #[inline]
    fn form_of(&self, request: &Request<'_>) -> (Form, Option<Close>) {
        let mut form = Form::of(request);
        if !form.keep_alive {
            return (form, Some(Close::Agreed));
        }
        form.keep_alive = self.wire.context.census.draining_since().is_none();
        (form, (!form.keep_alive).then_some(Close::Lingering))
    }

    #[inline]
    fn await_next_request(&mut self) {
        self.awaiting = Awaiting::NextRequest;
        self.wire.restart_clock();
    }

    fn await_rest_of_head(&mut self) -> Next {
        // Blank lines between requests begin none (RFC 9112, section 2.2).
        if self.wire.input.iter().all(|byte| b"\r\n".contains(byte)) {
            self.wire.input.shrink();
            return Next::Receive;
        }
        // The head's time runs from its first byte, so dripping the rest gains nothing.
        if std::mem::replace(&mut self.awaiting, Awaiting::RestOfHead) == Awaiting::NextRequest {
            self.wire.restart_clock();
        }
        self.wire.input.shrink();
        Next::Receive
    }

    fn on_no_request(&mut self, ended: Ended) -> Next {
        match (self.awaiting, ended) {
            (Awaiting::RestOfHead, Ended::TimedOut) => self.refuse(HEAD_TOO_SLOW),
            (Awaiting::RestOfHead, _) => self.refuse(CUT_SHORT),
            _ => Next::Close(Close::Agreed),
        }
    }

    #[cold]
    fn refuse(&mut self, refusal: Refusal) -> Next {
        let (context, response) = (&self.wire.context, Response::refusal(refusal));
        if let Some(log) = &context.access_log {
            log.record(&Exchange {
                peer: self.peer,
                request: None,
                status: refusal.status,
                body_bytes: response.body.len(),
            });
        }
        let batch = self.batch.get_or_insert_default();
        encode::head(&response, Form::CLOSING, &context.date, batch.bytes());
        encode::body(response.body, batch);
        Next::Close(Close::Lingering)
    }

    #[inline]
    fn send_batch(&mut self) {
        if let Some(batch) = self.batch.take() {
            self.wire.start_send(batch);
        }
    }

    async fn flush_batch(&mut self) -> Result<(), Ended> {
        self.send_batch();
        self.wire.flush().await
    }
}
