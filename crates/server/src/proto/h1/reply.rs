//! A slow response from its head on, framed so that a body that was cut short never looks complete.

use std::mem::replace;
use std::task::{self, Poll, ready};

use bytes::Bytes;
use highwater_http::{Framing, Request, Status};

use super::client::{Attendant, Phase};
use super::{BATCH_BYTES, Close};
use crate::message::{Body, Frame, Response};
use crate::proto::encode::{self, Form};
use crate::proto::exchange::Exchange;
use crate::proto::outlet::{Content, Cut, Outlet};
use crate::proto::refusal::UNASKED_UPGRADE;
use crate::proto::wire::Ended;

/// A response from its head on.
pub struct Reply<'a> {
    pub exchange: &'a Exchange,
    pub request: &'a Request<'a>,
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
        let is_sent = form.has_content(response.status);
        let Content { len, body, outlet } = Content::take(&mut response, is_sent).await;
        let framing = form.framing(len);
        let ends_at_close = outlet.is_some() && framing == Framing::UntilClose;
        let reads_on = reads_on(response.status, outlet.is_some(), attendant);
        (form, self.close) = super::form_of(self.request, attendant.client().wire);
        if !reads_on || ends_at_close || (!form.keep_alive && self.request.has_body()) {
            (form.keep_alive, self.close) = (false, Some(Close::Lingering));
        }
        self.write_head(&response, len, form, attendant);

        self.body_bytes = body.len();
        let rest = match (outlet, body) {
            (Some(outlet), _) => self.pour(outlet, framing, attendant).await.map(|()| None)?,
            (None, Body::Empty) => None,
            (None, body @ (Body::Bytes(_) | Body::Refusal(_))) => {
                let client = &mut *attendant.client();
                let batch = client.batch.get_or_insert_default();
                self.exchange.context.encoder.body(body, batch);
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
        self.exchange
            .context
            .encoder
            .head_for(response, len, form, batch.bytes());
        self.body_starts_at = client.wire.bytes_sent() + batch.len();
        self.status = Some(response.status);
        self.exchange.record_latency();
    }

    async fn pour(
        &mut self,
        mut outlet: Outlet,
        framing: Framing,
        attendant: &Attendant<'_>,
    ) -> Result<(), Ended> {
        let (encoder, mut trailers) = (&self.exchange.context.encoder, Bytes::new());
        let is_chunked = framing == Framing::Chunked;
        let step = |cx: &mut task::Context<'_>| {
            while attendant.client().batched() < BATCH_BYTES {
                let frame = ready!(outlet.poll_frame(cx))?;
                let client = &mut *attendant.client();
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
        let result = attendant.until(step).await;
        self.body_bytes = outlet.given;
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
        let step = |cx: &mut task::Context<'_>| {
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
