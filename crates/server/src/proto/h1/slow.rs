//! The slow way: one request that takes waiting, for a handler, a body, a disk or a stream.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::take;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use highwater_http::{Framing, HeadScanner};
use highwater_io::now;

use super::client::Attendant;
use super::inlet::Inlet;
use super::reply::Reply;
use super::{BATCH_BYTES, Http1, Next, yield_with};
use crate::message::{Body, Call, FILE_WINDOW, Trace};
use crate::proto::refusal;
use crate::proto::wire::Ended;
use crate::telemetry::counters::Counter;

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
            let response = if let Some(response) = context.handed_on.take() {
                drop(body);
                response
            } else {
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
