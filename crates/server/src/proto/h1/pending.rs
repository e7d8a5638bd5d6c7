//! One request that has to wait: for its handler, its own body, a disk or a streamed response.

use std::future::poll_fn;
use std::mem::take;
use std::pin::pin;
use std::task::Poll;

use super::dispatcher::Dispatcher;
use super::reply::Reply;
use super::request_body::RequestBody;
use super::{BATCH_BYTES, Http1, Next, yield_with};
use crate::message::{Body, FILE_WINDOW};
use crate::proto::exchange::Exchange;
use crate::proto::socket::Ended;
use crate::service::Outcome;

impl Http1<'_> {
    pub(super) async fn answer_pending(
        &mut self,
        pending: Box<(Exchange, Outcome)>,
    ) -> Result<Next, Ended> {
        let (exchange, outcome) = *pending;
        let mut reply = Reply {
            exchange: &exchange,
            request: &exchange.request(),
            status: None,
            close: None,
            body_bytes: 0,
            body_starts_at: 0,
        };
        let result = self.respond(&mut reply, outcome).await;
        let mut sent = reply.body_bytes;
        if result.is_err() {
            sent = sent.min(
                self.socket
                    .bytes_sent()
                    .saturating_sub(reply.body_starts_at),
            );
        }
        exchange.record(reply.status, sent);
        result?;
        self.await_next_request();
        Ok(match reply.close {
            Some(close) => Next::Close(close),
            None if self.socket.input.is_empty() => Next::Receive,
            None => Next::Flush,
        })
    }

    /// Leaves no send under way, and the end of a short response in the batch.
    async fn respond(&mut self, reply: &mut Reply<'_>, outcome: Outcome) -> Result<(), Ended> {
        let (exchange, request) = (reply.exchange, reply.request);
        let context = &exchange.context;
        let (mut request_body, mut body) = (None, None);
        if request.has_body() || request.asks_upgrade {
            let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            let (input, limit) = (take(&mut self.socket.input), exchange.max_body_bytes());
            (request_body, body) = Some(RequestBody::open(request, input, limit, waker)).unzip();
        }
        let (rest, is_sending) = {
            let dispatcher = Dispatcher::new(self.socket, &mut self.batch, request, request_body);
            let response = {
                let mut response = pin!(exchange.respond(outcome, body, &dispatcher));
                dispatcher.until(|cx| response.as_mut().poll(cx)).await?
            };
            let rest = reply.send(response, &dispatcher).await?;
            (rest, !dispatcher.client().sending.is_idle())
        };
        if is_sending {
            self.socket.flush().await?;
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
                self.socket.context.encoder.body(part, batch);
                continue;
            };
            while !range.is_empty() {
                let window = range.start..range.end.min(range.start + FILE_WINDOW);
                range.start = window.end;
                file.read_ahead(window.clone()).await;
                self.batch
                    .get_or_insert_default()
                    .push_file(file.clone(), window);
                self.send_batch();
                let later = range.end - range.start;
                self.socket.flush_before(later).await?;
                if later > 0 {
                    yield_with(later).await;
                }
            }
        }
        self.flush_batch().await
    }

    async fn flush_batch(&mut self) -> Result<(), Ended> {
        self.send_batch();
        self.socket.flush().await
    }
}
