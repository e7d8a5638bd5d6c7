//! Sends the response to a pending request, framed so that a truncated body never looks complete.

use std::mem::replace;
use std::task::{self, Poll, ready};

use bytes::Bytes;
use highwater_http::{Framing, RequestHead, Status};

use super::dispatcher::{Dispatcher, Phase};
use super::{BATCH_BYTES, Close};
use crate::message::{Body, Frame, Response};
use crate::proto::encode::{self, ResponseStyle};
use crate::proto::exchange::Exchange;
use crate::proto::refusal::UNASKED_UPGRADE;
use crate::proto::response_body::{Content, ResponseStream, Truncated};
use crate::proto::socket::Ended;

/// A response from its head on.
pub struct Reply<'a> {
    pub exchange: &'a Exchange,
    pub request: &'a RequestHead<'a>,
    /// `None` until the head is written.
    pub status: Option<Status>,
    pub close: Option<Close>,
    /// Content that has gone into batches.
    pub body_bytes: u64,
    /// How many bytes the connection sends before that content.
    pub body_starts_at: u64,
}

impl Reply<'_> {
    /// Sends the response and sees the request to its end. Returns a body that has files in it.
    pub async fn send(
        &mut self,
        mut response: Response,
        dispatcher: &Dispatcher<'_>,
    ) -> Result<Option<Body>, Ended> {
        dispatcher.client().phase = Phase::Responding;
        if response.status == Status::SWITCHING_PROTOCOLS {
            if self.request.asks_upgrade {
                return Box::pin(self.tunnel(response, dispatcher))
                    .await
                    .map(|()| None);
            }
            response = Response::refusal(UNASKED_UPGRADE);
        }
        if is_left_unread(&response, dispatcher)
            && let Err(refusal) = dispatcher.finish_request().await?
            && refusal.status != response.status
        {
            response = Response::refusal(refusal);
        }
        let mut style = ResponseStyle::of(self.request);
        let is_sent = style.has_content(response.status);
        let Content { len, body, stream } = Content::take(&mut response, is_sent).await;
        let framing = style.framing(len);
        let ends_at_close = stream.is_some() && framing == Framing::UntilClose;
        let reads_to_end = reads_to_end(response.status, stream.is_some(), dispatcher);
        (style, self.close) = super::style_of(self.request, dispatcher.client().socket);
        if !reads_to_end || ends_at_close || (!style.keep_alive && self.request.has_body()) {
            (style.keep_alive, self.close) = (false, Some(Close::Lingering));
        }
        self.write_head(&response, len, style, dispatcher);

        self.body_bytes = body.len();
        let rest = match (stream, body) {
            (Some(stream), _) => self
                .send_stream(stream, framing, dispatcher)
                .await
                .map(|()| None)?,
            (None, Body::Empty) => None,
            (None, body @ (Body::Bytes(_) | Body::Refusal(_))) => {
                let client = &mut *dispatcher.client();
                let batch = client.batch.get_or_insert_default();
                self.exchange.context.encoder.body(body, batch);
                None
            }
            (None, body) => Some(body),
        };
        let is_read = || {
            dispatcher
                .client()
                .request_body()
                .is_some_and(|it| it.has_reader)
        };
        if reads_to_end
            && (self.close.is_none() || is_read())
            && dispatcher.finish_request().await?.is_err()
        {
            self.close = Some(Close::Lingering);
        }
        Ok(rest)
    }

    fn write_head(
        &mut self,
        response: &Response,
        len: Option<u64>,
        style: ResponseStyle,
        dispatcher: &Dispatcher<'_>,
    ) {
        let client = &mut *dispatcher.client();
        let batch = client.batch.get_or_insert_default();
        self.exchange
            .context
            .encoder
            .head_for(response, len, style, batch.bytes());
        self.body_starts_at = client.socket.bytes_sent() + batch.len();
        self.status = Some(response.status);
        self.exchange.record_latency();
    }

    async fn send_stream(
        &mut self,
        mut stream: ResponseStream,
        framing: Framing,
        dispatcher: &Dispatcher<'_>,
    ) -> Result<(), Ended> {
        let (encoder, mut trailers) = (&self.exchange.context.encoder, Bytes::new());
        let is_chunked = framing == Framing::Chunked;
        let step = |cx: &mut task::Context<'_>| {
            while dispatcher.client().batched() < BATCH_BYTES {
                let frame = ready!(stream.poll_frame(cx))?;
                let client = &mut *dispatcher.client();
                let out = client.batch.get_or_insert_default();
                match frame {
                    Some(Frame::Data(data)) if is_chunked => encoder.chunk(data, out),
                    Some(Frame::Data(data)) => encoder.body(Body::Bytes(data), out),
                    Some(Frame::Trailers(lines)) => trailers = lines,
                    None => {
                        if is_chunked {
                            encode::last_chunk(&trailers, out.bytes());
                        }
                        return Poll::Ready(Ok(()));
                    }
                }
            }
            Poll::Pending
        };
        let result = dispatcher.until(step).await;
        self.body_bytes = stream.given;
        match result {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Truncated)) | Err(_) if framing == Framing::UntilClose => {
                dispatcher.client().socket.abort();
                Err(Ended::Broken)
            }
            Ok(Err(Truncated)) => {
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
        dispatcher: &Dispatcher<'_>,
    ) -> Result<(), Ended> {
        self.close = Some(Close::Lingering);
        dispatcher.client().phase = Phase::Tunnel;
        if let Some(mut request_body) = dispatcher.client().request_body() {
            request_body.begin_tunnel();
        }
        self.write_head(&response, None, ResponseStyle::CLOSING, dispatcher);
        if let Body::Stream(stream) = replace(&mut response.body, Body::Empty) {
            self.send_stream(ResponseStream::new(stream), Framing::UntilClose, dispatcher)
                .await?;
        }
        let mut is_open = true;
        let step = |cx: &mut task::Context<'_>| {
            let client = &mut *dispatcher.client();
            let is_read = client
                .request_body()
                .is_some_and(|request_body| request_body.has_reader);
            if !is_read || client.outcome().is_some() {
                return Poll::Ready(Ok(()));
            }
            if is_open && client.poll_drained(cx)?.is_ready() {
                is_open = false;
                client.socket.close_sending_half()?;
            }
            Poll::Pending
        };
        dispatcher.until(step).await?
    }
}

/// Whether the handler has ignored a body that the client is going to send. That is discarded
/// before a whole response, so that a fault in it can still be reported.
fn is_left_unread(response: &Response, dispatcher: &Dispatcher<'_>) -> bool {
    let client = dispatcher.client();
    let is_ignored = client
        .request_body()
        .is_some_and(|request_body| !request_body.is_touched && !request_body.has_reader);
    is_ignored
        && !matches!(response.body, Body::Stream(_))
        && (!client.is_owed_continue || response.status.0 < 300)
}

/// Whether the request will be read to its end, so that another can follow it.
fn reads_to_end(status: Status, is_streamed: bool, dispatcher: &Dispatcher<'_>) -> bool {
    let client = &mut *dispatcher.client();
    let is_wanted = client.request_body().is_none_or(|mut request_body| {
        if !request_body.has_reader {
            request_body.discard();
        }
        request_body.has_reader || (is_streamed && !request_body.is_touched)
    });
    let reads_to_end = match client.outcome() {
        Some(outcome) => outcome.is_ok(),
        None => is_wanted && (!client.is_owed_continue || status.0 < 300),
    };
    // No interim head may follow the final one.
    if reads_to_end {
        client.send_continue();
    }
    client.is_owed_continue = false;
    reads_to_end
}
