//! A response's stream on its way into the batch, framed so that a body that was cut short never
//! looks complete.

use std::io::Write;
use std::task::{self, Poll, ready};

use bytes::Bytes;
use highwater_http::{Framing, Refusal};
use highwater_io::Outgoing;

use super::BATCH_BYTES;
use super::client::Attendant;
use crate::connection::encode::Encoder;
use crate::response::Body;
use crate::stream::{Frame, Stream};

pub struct Outlet {
    stream: Stream,
    /// What the stream gave before the head was written.
    first: Option<Option<Frame>>,
    trailers: Bytes,
    /// Content that has gone into batches.
    pub poured: u64,
}

/// The stream failed, or did not have the length that it promised.
pub struct Cut;

impl Outlet {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            first: None,
            trailers: Bytes::new(),
            poured: 0,
        }
    }

    /// Takes a first look, while a failure can still be told in a head of its own.
    pub fn look(&mut self, cx: &mut task::Context<'_>) -> Result<(), Refusal> {
        if let Poll::Ready(frame) = self.stream.poll_frame(cx)? {
            self.first = Some(frame);
        }
        Ok(())
    }

    /// Adds what the stream has to the batch, while there is room. Ready at its end.
    pub fn poll_pour(
        &mut self,
        framing: Framing,
        attendant: &Attendant<'_>,
        encoder: &Encoder,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<(), Cut>> {
        while attendant.client().batched() < BATCH_BYTES {
            let frame = match self.first.take() {
                Some(frame) => frame,
                None => ready!(self.stream.poll_frame(cx)).map_err(|_| Cut)?,
            };
            let client = &mut *attendant.client();
            let out = client.batch.get_or_insert_default();
            match frame {
                Some(Frame::Data(data)) => self.push(data, framing, encoder, out)?,
                Some(Frame::Trailers(lines)) => self.trailers = lines,
                None => return Poll::Ready(self.end(framing, out.bytes())),
            }
        }
        Poll::Pending
    }

    fn push(
        &mut self,
        data: Bytes,
        framing: Framing,
        encoder: &Encoder,
        out: &mut Outgoing,
    ) -> Result<(), Cut> {
        let len = data.len() as u64;
        match framing {
            Framing::Length(promised) if self.poured + len > promised => return Err(Cut),
            Framing::Chunked if len > 0 => {
                let _ = write!(out.bytes(), "{len:x}\r\n");
                encoder.body(Body::Bytes(data), out);
                out.bytes().extend_from_slice(b"\r\n");
            }
            _ => encoder.body(Body::Bytes(data), out),
        }
        self.poured += len;
        Ok(())
    }

    fn end(&self, framing: Framing, out: &mut Vec<u8>) -> Result<(), Cut> {
        match framing {
            Framing::Length(promised) if self.poured < promised => return Err(Cut),
            Framing::Chunked => {
                for part in [b"0\r\n", &self.trailers[..], b"\r\n"] {
                    out.extend_from_slice(part);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
