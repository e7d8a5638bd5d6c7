//! A response's body on its way from a back end. One that was cut short ends in an error.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use highwater_http::{BodyDecoder, FieldLines, Framing, Refusal, Status};
use highwater_io::{now, timeout_at};

use super::exchange::{Ending, Exchange};
use super::fields::Hop;
use super::upload::Upload;
use crate::backend::Failure;
use crate::message::buffered::Pieces;
use crate::message::{Body, Frame, Next, Response, Source, Stream};

/// A body known to be no longer is read whole, so the back end is free whatever the client's pace.
pub const BUFFERED: u64 = 256 * 1024;

const UNASKED_SWITCH: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end switched protocols unasked",
);

struct Download {
    /// `None` once the body has been read to its end.
    exchange: Option<Exchange>,
    /// Received and not yet decoded.
    input: Bytes,
    decoder: BodyDecoder,
    trailers: Vec<u8>,
    connection_lines: Vec<u8>,
    ends_at_close: bool,
    keep_alive: bool,
    is_tunnel: bool,
}

/// Gives `response` its body. `tunnel` is the client's side, if it may switch protocols.
pub async fn attach(
    mut response: Response,
    ending: Ending,
    mut exchange: Exchange,
    tunnel: &mut Option<Stream>,
) -> Result<Response, Failure> {
    let is_tunnel = response.status == Status::SWITCHING_PROTOCOLS;
    let len = match ending.framing {
        _ if is_tunnel => {
            exchange.upload =
                Upload::tunnel(tunnel.take().ok_or(Failure::nonsense(UNASKED_SWITCH))?);
            None
        }
        Framing::None => {
            exchange.finish(ending.keep_alive);
            if let Some(len) = ending.stated_len {
                response.body = Body::Stream(Stream::new(len, Pieces::default()));
            }
            return Ok(response);
        }
        Framing::Length(len) => Some(len),
        Framing::Chunked | Framing::UntilClose => None,
    };
    if is_tunnel || (len.is_none() && response.is_event_stream()) {
        exchange.timeout = None;
    }
    let is_buffered = len.is_some_and(|len| len <= BUFFERED) && exchange.upload.is_over();
    let framing = if is_tunnel {
        Framing::UntilClose
    } else {
        ending.framing
    };
    let mut download = Download {
        exchange: Some(exchange),
        input: Bytes::new(),
        decoder: BodyDecoder::new(framing, u64::MAX),
        trailers: Vec::new(),
        connection_lines: ending.connection_lines,
        ends_at_close: framing == Framing::UntilClose,
        keep_alive: ending.keep_alive,
        is_tunnel,
    };
    response.body = if is_buffered {
        let mut pieces = Pieces::default();
        while let Some(data) = poll_fn(|cx| download.poll_data(cx)).await? {
            pieces.push(data);
        }
        pieces.into_body()
    } else {
        Body::Stream(Stream::new(len, download))
    };
    Ok(response)
}

impl Download {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        while let Some(exchange) = &mut self.exchange {
            if self.input.is_empty() {
                self.input = exchange.connection.stream.take_input();
            }
            if self.input.is_empty() {
                exchange.connection.stream.socket().expect_bulk();
                match ready!(exchange.poll_fill(cx))? {
                    Ok(true) => {}
                    // Under TLS anyone on the path can close, and only the back end can say so.
                    Ok(false)
                        if self.ends_at_close && exchange.connection.stream.ended_cleanly() =>
                    {
                        self.finish_at_close();
                    }
                    closed => {
                        let failure = Failure::nonsense(Failure::CUT_SHORT);
                        return Poll::Ready(Err(failure.because(closed.err())));
                    }
                }
                continue;
            }
            let decoded = self
                .decoder
                .decode_with_trailers(&self.input, &mut self.trailers);
            let (consumed, content) = decoded.map_err(Failure::nonsense)?;
            let data = self.input.slice_ref(content);
            self.input.advance(consumed);
            if let Some(exchange) = self.exchange.take_if(|_| self.decoder.is_done()) {
                // Bytes past the end would be taken for the next request's response.
                exchange.finish(self.keep_alive && self.input.is_empty());
            }
            if !data.is_empty() {
                return Poll::Ready(Ok(Some(data)));
            }
        }
        Poll::Ready(Ok(None))
    }

    /// A back end that has closed its half of a tunnel may still be listening.
    fn finish_at_close(&mut self) {
        let Some(mut exchange) = self.exchange.take().filter(|_| self.is_tunnel) else {
            return;
        };
        highwater_io::spawn(async move {
            let deadline = now() + exchange.connection.pool.patience.response;
            let stream = &mut exchange.connection.stream;
            timeout_at(
                deadline,
                poll_fn(|cx| exchange.upload.poll_send(stream, cx)),
            )
            .await;
        });
    }
}

impl Source for Download {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        Poll::Ready(match ready!(self.poll_data(cx)) {
            Ok(Some(data)) => Ok(Some(Frame::Data(data))),
            Ok(None) => {
                let (given, mut kept) = (std::mem::take(&mut self.trailers), Vec::new());
                let hop = Hop::of(FieldLines(&self.connection_lines).named("connection"));
                FieldLines(&given).copy_if(&mut kept, |name, _| !hop.stops(name));
                Ok((!kept.is_empty()).then(|| Frame::Trailers(kept.into())))
            }
            Err(failure) => {
                // Either end of a tunnel may leave as it likes.
                if let Some(exchange) = self.exchange.take().filter(|_| !self.is_tunnel) {
                    exchange.connection.pool.report(&failure);
                }
                Err(failure.refusal)
            }
        })
    }
}
