//! The slow way: one request that takes waiting, for a handler, a body, a disk or a stream.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::{replace, take};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use highwater_http::{Framing, HeadScanner, Refusal, Request, Status};
use highwater_io::now;

use super::client::{Attendant, Phase};
use super::inlet::Inlet;
use super::outlet::{Cut, Outlet};
use super::{BATCH_BYTES, Close, Http1, Next, yield_with};
use crate::call::{Call, Origin, Trace};
use crate::connection::encode::Form;
use crate::connection::wire::Ended;
use crate::connection::{Context, refusal};
use crate::observe::counters::Counter;
use crate::response::{Body, Response};
use crate::stream::Stream;

/// A file that is not known to be in the page cache is read ahead, and sent, this much at a time.
const FILE_WINDOW: u64 = 1 << 20;

const UNASKED_UPGRADE: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the protocol was switched though the request did not ask for it",
);

/// A response from its head on.
struct Reply<'a> {
    request: &'a Request<'a>,
    context: &'a Context,
    origin: Origin,
    began: Instant,
    /// `None` until the head is written.
    status: Option<Status>,
    close: Option<Close>,
    /// Content that has gone into batches.
    body_bytes: u64,
    /// How many bytes the connection sends before that content.
    body_starts_at: u64,
}

impl Http1 {
    /// Answers the request at the front of the input, waiting for whatever that takes.
    pub(super) async fn answer_slowly(&mut self, head_len: usize) -> Result<Next, Ended> {
        let context = Rc::clone(&self.wire.context);
        // The head is copied because the input moves on while the request is still needed.
        let head = self.wire.input[..head_len].to_vec();
        self.wire.input.consume(head_len);
        let Ok(Some((request, _))) = HeadScanner::default().request(&head, &context.limits.get())
        else {
            unreachable!("it was parsed before");
        };
        let trace = RefCell::new(Trace::default());
        let mut reply = Reply {
            request: &request,
            context: &context,
            origin: self.peer.origin(&request, &context),
            began: now(),
            status: None,
            close: None,
            body_bytes: 0,
            body_starts_at: 0,
        };
        let result = self.exchange(&mut reply, &trace).await;
        if let Some(status) = reply.status {
            let mut sent = reply.body_bytes;
            if result.is_err() {
                sent = sent.min(self.wire.bytes_sent().saturating_sub(reply.body_starts_at));
            }
            let client = reply.origin.client;
            context.record_traced(client, &request, status, sent, false, &trace.borrow());
        } else if context.shedding.get().cold {
            context.counters.add(Counter::RefusedClientLeft, 1);
        }
        result?;
        self.await_next_request();
        Ok(match reply.close {
            Some(close) => Next::Close(close),
            None if self.wire.input.is_empty() => Next::Receive,
            None => Next::Flush,
        })
    }

    /// Leaves no send under way, and the end of a short response in the batch.
    async fn exchange(
        &mut self,
        reply: &mut Reply<'_>,
        trace: &RefCell<Trace>,
    ) -> Result<(), Ended> {
        let (request, context) = (reply.request, reply.context);
        let (mut inlet, mut body) = (None, None);
        if request.framing != Framing::None || request.asks_upgrade {
            let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            let (input, limit) = (take(&mut self.wire.input), context.limits.get().body_bytes);
            (inlet, body) = Some(Inlet::open(request, input, limit, waker)).unzip();
        }
        let (rest, is_sending) = {
            let attendant = Attendant::new(&mut self.wire, &mut self.batch, request, inlet);
            let response = {
                let router = Rc::clone(&context.router.borrow());
                let mut call = Call {
                    request: *request,
                    origin: reply.origin,
                    body,
                    sender: &attendant,
                    trace,
                };
                let mut response = pin!(router.respond(&mut call));
                attendant.until(|cx| response.as_mut().poll(cx)).await?
            };
            let response = refusal::unless_too_large(response, request, context);
            let rest = reply.send(response, &attendant).await?;
            (rest, !attendant.client().sending.is_idle())
        };
        if is_sending {
            self.wire.flush().await?;
        }
        match rest {
            Some(body) => self.send_long_body(body).await,
            // The log says how much was really sent.
            None if reply.body_bytes >= BATCH_BYTES && context.has_access_log() => {
                self.flush_batch().await
            }
            None => Ok(()),
        }
    }

    async fn send_long_body(&mut self, body: Body) -> Result<(), Ended> {
        for part in body.into_parts() {
            let Body::File(file, mut range) = part else {
                let batch = self.batch.get_or_insert_default();
                self.wire.context.encoder.body(part, batch);
                continue;
            };
            while !range.is_empty() {
                let window = range.start..range.end.min(range.start + FILE_WINDOW);
                range.start = window.end;
                file.read_ahead(window.clone()).await;
                self.batch
                    .get_or_insert_default()
                    .push_file(file.handle(), window);
                self.send_batch();
                let later = range.end - range.start;
                self.wire.flush_before(later).await?;
                if later > 0 {
                    yield_with(later).await;
                }
            }
        }
        self.flush_batch().await
    }

    async fn flush_batch(&mut self) -> Result<(), Ended> {
        self.send_batch();
        self.wire.flush().await
    }
}

impl Reply<'_> {
    /// Sends the response and sees the request to its end. Returns a body that has files in it.
    async fn send(
        &mut self,
        mut response: Response,
        attendant: &Attendant<'_>,
    ) -> Result<Option<Body>, Ended> {
        attendant.client().phase = Phase::Responding;
        if response.status == Status::SWITCHING_PROTOCOLS {
            if self.request.asks_upgrade {
                return Box::pin(self.tunnel(response, attendant))
                    .await
                    .map(|()| None);
            }
            response = Response::refusal(UNASKED_UPGRADE);
        }
        if is_left_unread(&response, attendant)
            && let Err(refusal) = attendant.finish_request().await?
        {
            response = Response::refusal(refusal);
        }
        let mut form = Form::of(self.request);
        let (mut len, mut outlet) = (response.body.known_len(), None);
        let mut body = replace(&mut response.body, Body::Empty);
        if !form.has_content(response.status) {
            body = Body::Empty;
        } else if let Body::Stream(stream) = body {
            body = Body::Empty;
            match open(stream).await {
                Ok(opened) => outlet = Some(opened),
                Err(refusal) => {
                    response = Response::refusal(refusal);
                    len = response.body.known_len();
                    body = replace(&mut response.body, Body::Empty);
                }
            }
        }
        let framing = form.framing(len);
        let ends_at_close = outlet.is_some() && framing == Framing::UntilClose;
        let reads_on = reads_on(response.status, outlet.is_some(), attendant);
        (form, self.close) = super::form_of(self.request, attendant.client().wire);
        if !reads_on || ends_at_close || (!form.keep_alive && self.request.framing != Framing::None)
        {
            (form.keep_alive, self.close) = (false, Some(Close::Lingering));
        }
        self.write_head(&response, len, form, attendant);

        self.body_bytes = body.len();
        let rest = match (outlet, body) {
            (Some(outlet), _) => self.pour(outlet, framing, attendant).await.map(|()| None)?,
            (None, Body::Empty) => None,
            (None, body @ Body::Bytes(_)) => {
                let client = &mut *attendant.client();
                let batch = client.batch.get_or_insert_default();
                self.context.encoder.body(body, batch);
                None
            }
            (None, body) => Some(body),
        };
        let is_read = || attendant.client().inlet().is_some_and(|it| it.has_reader);
        if reads_on
            && (self.close.is_none() || is_read())
            && attendant.finish_request().await?.is_err()
        {
            self.close = Some(Close::Lingering);
        }
        Ok(rest)
    }

    fn write_head(
        &mut self,
        response: &Response,
        len: Option<u64>,
        form: Form,
        attendant: &Attendant<'_>,
    ) {
        let client = &mut *attendant.client();
        let batch = client.batch.get_or_insert_default();
        self.context
            .encoder
            .head_for(response, len, form, batch.bytes());
        self.body_starts_at = client.wire.bytes_sent() + batch.len();
        self.status = Some(response.status);
        self.context.counters.latency(self.began.elapsed(), 1);
    }

    async fn pour(
        &mut self,
        mut outlet: Outlet,
        framing: Framing,
        attendant: &Attendant<'_>,
    ) -> Result<(), Ended> {
        let encoder = &self.context.encoder;
        let result = attendant
            .until(|cx| outlet.poll_pour(framing, attendant, encoder, cx))
            .await;
        self.body_bytes = outlet.poured;
        match result {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Cut)) | Err(_) if framing == Framing::UntilClose => {
                attendant.client().wire.abort();
                Err(Ended::Broken)
            }
            Ok(Err(Cut)) => {
                self.close = Some(Close::Lingering);
                Ok(())
            }
            Err(ended) => Err(ended),
        }
    }

    /// Carries bytes both ways, until each has ended.
    async fn tunnel(
        &mut self,
        mut response: Response,
        attendant: &Attendant<'_>,
    ) -> Result<(), Ended> {
        self.close = Some(Close::Lingering);
        attendant.client().phase = Phase::Tunnel;
        if let Some(mut inlet) = attendant.client().inlet() {
            inlet.begin_tunnel();
        }
        self.write_head(&response, None, Form::CLOSING, attendant);
        if let Body::Stream(stream) = replace(&mut response.body, Body::Empty) {
            self.pour(Outlet::new(stream), Framing::UntilClose, attendant)
                .await?;
        }
        let mut is_open = true;
        let step = |cx: &mut std::task::Context<'_>| {
            let client = &mut *attendant.client();
            let is_read = client.inlet().is_some_and(|inlet| inlet.has_reader);
            if !is_read || client.outcome().is_some() {
                return Poll::Ready(Ok(()));
            }
            if is_open && client.poll_drained(cx)?.is_ready() {
                is_open = false;
                client.wire.close_sending_half()?;
            }
            Poll::Pending
        };
        attendant.until(step).await?
    }
}

async fn open(stream: Stream) -> Result<Outlet, Refusal> {
    let mut outlet = Outlet::new(stream);
    poll_fn(|cx| Poll::Ready(outlet.look(cx))).await?;
    Ok(outlet)
}

/// Whether the handler has ignored a body that the client is going to send. That is discarded
/// before a whole response, so that a fault in it can still be reported.
fn is_left_unread(response: &Response, attendant: &Attendant<'_>) -> bool {
    let client = attendant.client();
    let is_ignored = client
        .inlet()
        .is_some_and(|inlet| !inlet.is_touched && !inlet.has_reader);
    is_ignored
        && !matches!(response.body, Body::Stream(_))
        && (!client.is_owed_continue || response.status.0 < 300)
}

/// Whether the request will be read to its end, so that another can follow it.
fn reads_on(status: Status, is_streamed: bool, attendant: &Attendant<'_>) -> bool {
    let client = &mut *attendant.client();
    let is_wanted = client.inlet().is_none_or(|mut inlet| {
        if !inlet.has_reader {
            inlet.discard();
        }
        inlet.has_reader || (is_streamed && !inlet.is_touched)
    });
    let reads_on = match client.outcome() {
        Some(outcome) => outcome.is_ok(),
        None => is_wanted && (!client.is_owed_continue || status.0 < 300),
    };
    // No interim head may follow the final one.
    if reads_on {
        client.send_continue();
    }
    client.is_owed_continue = false;
    reads_on
}
