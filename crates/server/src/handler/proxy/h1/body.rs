//! Decodes a response's body from a back end. A truncated body ends in an error.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use highwater_http::hop::HopByHop;
use highwater_http::{BodyDecoder, FieldLines, Framing};
use highwater_io::{now, timeout_at};

use super::head::BodyInfo;
use crate::backend::{Failure, FailureKind};
use crate::handler::exchange::{BackendExchange, Download, Upload};
use crate::message::{Frame, Stream};

pub struct BodyReader {
    /// `None` once the body has been read to its end.
    exchange: Option<Box<BackendExchange>>,
    /// Received and not yet decoded.
    input: Bytes,
    decoder: BodyDecoder,
    trailers: Vec<u8>,
    info: BodyInfo,
    is_tunnel: bool,
}

impl BodyReader {
    /// After a 101, `tunnel` is what the client sends.
    pub fn new(
        mut exchange: Box<BackendExchange>,
        mut info: BodyInfo,
        tunnel: Option<Stream>,
    ) -> Self {
        let is_tunnel = tunnel.is_some();
        if let Some(client) = tunnel {
            (exchange.upload, info.framing) = (Upload::tunnel(client), Framing::UntilClose);
        }
        Self {
            exchange: Some(exchange),
            input: Bytes::new(),
            decoder: BodyDecoder::for_response(info.framing),
            trailers: Vec::new(),
            info,
            is_tunnel,
        }
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        while let Some(exchange) = &mut self.exchange {
            if self.input.is_empty() {
                self.input = exchange.connection.stream.take_input();
            }
            if self.input.is_empty() {
                match ready!(exchange.poll_fill(cx))? {
                    Ok(true) => {}
                    // Under TLS only `close_notify` proves that the back end itself ended the body.
                    Ok(false)
                        if self.info.framing == Framing::UntilClose
                            && exchange.connection.stream.ended_cleanly() =>
                    {
                        self.finish_at_close();
                    }
                    closed => {
                        let failure = Failure::bad_response(Failure::CUT_SHORT);
                        return Poll::Ready(Err(failure.because(closed.err())));
                    }
                }
                continue;
            }
            let decoded = self
                .decoder
                .decode_with_trailers(&self.input, &mut self.trailers);
            let (consumed, content) = decoded.map_err(Failure::bad_response)?;
            let data = self.input.slice_ref(content);
            self.input.advance(consumed);
            if let Some(exchange) = self.exchange.take_if(|_| self.decoder.is_done()) {
                // Bytes past the end would be taken for the next request's response.
                exchange.finish(self.info.keep_alive && self.input.is_empty());
            }
            if !data.is_empty() {
                return Poll::Ready(Ok(Some(data)));
            }
        }
        Poll::Ready(Ok(None))
    }

    /// Ends a body that the back end's close delimits. In a tunnel the back end may still be
    /// reading, so the client's half goes on in a task of its own.
    fn finish_at_close(&mut self) {
        let Some(mut exchange) = self.exchange.take().filter(|_| self.is_tunnel) else {
            return;
        };
        highwater_io::spawn(async move {
            let deadline = now() + exchange.connection.pool.limits.response;
            let stream = &mut exchange.connection.stream;
            timeout_at(
                deadline,
                poll_fn(|cx| exchange.upload.poll_send(stream, cx)),
            )
            .await;
        });
    }
}

impl Download for BodyReader {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, Failure>> {
        Poll::Ready(match ready!(self.poll_data(cx)) {
            Ok(Some(data)) => Ok(Some(Frame::Data(data))),
            Ok(None) => {
                let (given, mut kept) = (std::mem::take(&mut self.trailers), Vec::new());
                let hop = HopByHop::of(FieldLines(&self.info.connection_lines).named("connection"));
                FieldLines(&given).copy_if(&mut kept, |name, _| !hop.contains(name));
                Ok((!kept.is_empty()).then(|| Frame::Trailers(kept.into())))
            }
            // Either end of a tunnel may leave at any time, so that is no fault of the back end.
            Err(failure) if self.is_tunnel => {
                Err(Failure::new(failure.refusal, FailureKind::Client))
            }
            Err(failure) => Err(failure),
        })
    }

    fn exchange(&self) -> Option<&BackendExchange> {
        self.exchange.as_deref()
    }

    fn allow_silence(&mut self) {
        if let Some(exchange) = &mut self.exchange {
            exchange.timeout = None;
        }
    }
}
