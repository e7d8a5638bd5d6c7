//! A request's body on its way to a back end, at the pace of the slower of the two ends.

use std::io::Write;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use highwater_http::{FieldLines, Refusal};
use highwater_transport::Stream as Wire;

use super::fields::{Hop, connection_lines, is_spelling};
use super::request::is_harmless_trailer;
use crate::message::buffered::Gathered;
use crate::message::{Frame, Stream};

/// The most that is queued for the socket before it has to take some.
const BATCH_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub struct Upload {
    /// What is still to come from the client.
    rest: Option<Stream>,
    form: Form,
    trailers: Option<Bytes>,
    /// Fields that the route decides, and that no trailer may bring back.
    withheld: Vec<String>,
    connection_lines: Vec<u8>,
    /// The back end stopped taking it.
    pub is_broken: bool,
    /// Whether the last wait was for the client, and not for the back end.
    pub awaits_client: bool,
    /// Set with each step forward, for whoever keeps the time.
    pub has_moved: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Form {
    #[default]
    Sized,
    Chunked,
    /// It ends with a half-close.
    Tunnel,
    TunnelClosing,
}

impl Upload {
    /// Queues what is in hand, which `body` keeps for another attempt, and takes the rest.
    pub fn begin<'a>(
        body: Option<&mut Gathered>,
        connection: impl Iterator<Item = &'a [u8]>,
        withheld: impl IntoIterator<Item = &'a str>,
        wire: &mut Wire,
    ) -> Self {
        let Some(body) = body else {
            return Self::default();
        };
        let mut upload = Self {
            rest: body.rest.take(),
            form: body.len.map_or(Form::Chunked, |_| Form::Sized),
            trailers: body.trailers.clone(),
            ..Self::default()
        };
        if upload.form == Form::Chunked {
            upload.withheld = withheld.into_iter().map(String::from).collect();
            upload.connection_lines = connection_lines(connection);
        }
        let mut start = body.start.clone();
        while let Some(data) = start.pop() {
            upload.queue(data, wire);
        }
        if upload.rest.is_none() {
            upload.end(wire);
        }
        upload
    }

    pub fn tunnel(client: Stream) -> Self {
        Self {
            rest: Some(client),
            form: Form::Tunnel,
            ..Self::default()
        }
    }

    /// Whether all of it has been queued, or never will be.
    pub fn is_over(&self) -> bool {
        self.rest.is_none() && self.form != Form::TunnelClosing
    }

    /// Ready once it is over. The error is the client's.
    #[inline]
    pub fn poll_send(
        &mut self,
        wire: &mut Wire,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        while !self.is_over() {
            self.awaits_client = false;
            if self.form == Form::TunnelClosing {
                let _ = ready!(wire.poll_shutdown(cx));
                self.form = Form::Tunnel;
            } else if ready!(wire.poll_flush(cx)).is_err() {
                // What it said before it closed may still be there to read.
                (self.rest, self.is_broken) = (None, true);
            } else if !self.queue_more(wire, cx)? {
                self.awaits_client = true;
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// False if the client had nothing.
    fn queue_more(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> Result<bool, Refusal> {
        let mut queued = 0;
        while let Some(rest) = self.rest.as_mut().filter(|_| queued < BATCH_BYTES) {
            let Poll::Ready(frame) = rest.poll_frame(cx) else {
                return Ok(queued > 0);
            };
            self.has_moved = true;
            match frame {
                Ok(Some(Frame::Data(data))) => {
                    queued += data.len();
                    self.queue(data, wire);
                }
                Ok(Some(Frame::Trailers(lines))) => self.trailers = Some(lines),
                Ok(None) => self.end(wire),
                Err(refusal) => {
                    (self.rest, self.is_broken) = (None, true);
                    return Err(refusal);
                }
            }
        }
        Ok(true)
    }

    fn queue(&self, data: Bytes, wire: &mut Wire) {
        if self.form == Form::Chunked {
            let _ = write!(wire.output(), "{:x}\r\n", data.len());
            wire.push(data);
            wire.output().extend_from_slice(b"\r\n");
        } else {
            wire.push(data);
        }
    }

    fn end(&mut self, wire: &mut Wire) {
        self.rest = None;
        match self.form {
            Form::Chunked => {
                let out = wire.output();
                out.extend_from_slice(b"0\r\n");
                let trailers = FieldLines(self.trailers.as_deref().unwrap_or_default());
                let hop = Hop::of(FieldLines(&self.connection_lines).named("connection"));
                trailers.copy_if(out, |name, _| {
                    let is_it = |other: &String| is_spelling(name, other.as_bytes());
                    is_harmless_trailer(name, &hop) && !self.withheld.iter().any(is_it)
                });
                out.extend_from_slice(b"\r\n");
            }
            Form::Tunnel => self.form = Form::TunnelClosing,
            Form::Sized | Form::TunnelClosing => {}
        }
    }
}
