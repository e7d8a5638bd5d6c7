//! Sends a request's body to a back end, as fast as the back end takes it.

use std::io::Write;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use highwater_http::{Refusal, fastcgi};
use highwater_transport::ClientStream;

use crate::message::spool::RequestBody;
use crate::message::{Frame, Stream};

/// The most that is queued for the socket before it has to take some.
const BATCH_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub struct Upload {
    /// What has not been queued yet.
    rest: Option<Stream>,
    encoding: Encoding,
    trailers: Bytes,
    /// Whether `rest` comes from the client, and not only from the spool.
    is_streamed: bool,
    /// The client has ended its half of a tunnel, and the back end has yet to be told.
    must_shut_down: bool,
    /// The back end stopped reading it, or the client cut it short.
    pub is_broken: bool,
    /// Whether the last wait was for the client, and not for the back end.
    pub awaits_client: bool,
    /// Set whenever bytes move. The response timeout clears it.
    pub has_moved: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UploadProgress {
    AwaitsClient,
    Sending,
    /// The whole body has been queued, or has been given up.
    Over,
}

/// How a body is framed for the back end.
#[derive(Default)]
pub enum Encoding {
    /// As it is, after a `Content-Length`.
    #[default]
    Identity,
    /// In chunks. The function appends those of the client's trailers that may pass.
    Chunked(TrailerFilter),
    FastCgi,
    /// As it is, ending with a half-close.
    Tunnel,
}

type TrailerFilter = Box<dyn Fn(&[u8], &mut Vec<u8>)>;

impl Upload {
    /// A body that is all in memory is queued at once, behind the head.
    pub fn begin(body: &mut RequestBody, encoding: Encoding, transport: &mut ClientStream) -> Self {
        let mut upload = Self {
            encoding,
            is_streamed: body.rest.is_some(),
            ..Self::default()
        };
        match body.received.in_memory().filter(|_| !upload.is_streamed) {
            Some(whole) => {
                let mut pieces = whole.clone();
                while let Some(data) = pieces.pop() {
                    upload.queue(data, transport);
                }
                upload.end(transport);
            }
            None => upload.rest = Some(body.replay()),
        }
        upload
    }

    pub fn tunnel(client: Stream) -> Self {
        Self {
            rest: Some(client),
            encoding: Encoding::Tunnel,
            is_streamed: true,
            ..Self::default()
        }
    }

    /// Whether the whole body has been queued, or has been given up.
    pub fn is_over(&self) -> bool {
        self.rest.is_none() && !self.must_shut_down
    }

    pub fn progress(&self) -> UploadProgress {
        match (self.is_over(), self.awaits_client) {
            (true, _) => UploadProgress::Over,
            (false, true) => UploadProgress::AwaitsClient,
            (false, false) => UploadProgress::Sending,
        }
    }

    /// Ready when [`Self::is_over`]. An error means that the client's body was faulty or truncated.
    #[inline]
    pub fn poll_send(
        &mut self,
        transport: &mut ClientStream,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        while !self.is_over() {
            self.awaits_client = false;
            if self.must_shut_down {
                let _ = ready!(transport.poll_shutdown(cx));
                self.must_shut_down = false;
            } else if ready!(transport.poll_flush(cx)).is_err() {
                // The back end has closed, but its response may still be there to read.
                (self.rest, self.is_broken) = (None, true);
            } else if !self.queue_more(transport, cx)? {
                self.awaits_client = self.is_streamed;
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// False if nothing was ready.
    fn queue_more(
        &mut self,
        transport: &mut ClientStream,
        cx: &mut Context<'_>,
    ) -> Result<bool, Refusal> {
        let mut queued = 0;
        while let Some(rest) = self.rest.as_mut().filter(|_| queued < BATCH_BYTES) {
            let Poll::Ready(frame) = rest.poll_frame(cx) else {
                return Ok(queued > 0);
            };
            self.has_moved = true;
            match frame {
                Ok(Some(Frame::Data(data))) => {
                    queued += data.len();
                    self.queue(data, transport);
                }
                Ok(Some(Frame::Trailers(lines))) => self.trailers = lines,
                Ok(None) => self.end(transport),
                Err(refusal) => {
                    (self.rest, self.is_broken) = (None, true);
                    return Err(refusal);
                }
            }
        }
        Ok(true)
    }

    fn queue(&self, data: Bytes, transport: &mut ClientStream) {
        match self.encoding {
            Encoding::Identity | Encoding::Tunnel => transport.push(data),
            Encoding::Chunked(_) => {
                let _ = write!(transport.output(), "{:x}\r\n", data.len());
                transport.push(data);
                transport.output().extend_from_slice(b"\r\n");
            }
            Encoding::FastCgi => fastcgi::body(&data, transport.output()),
        }
    }

    fn end(&mut self, transport: &mut ClientStream) {
        self.rest = None;
        match &self.encoding {
            Encoding::Identity => {}
            Encoding::Chunked(copy_trailers) => {
                let out = transport.output();
                out.extend_from_slice(b"0\r\n");
                copy_trailers(&self.trailers, out);
                out.extend_from_slice(b"\r\n");
            }
            Encoding::FastCgi => fastcgi::end(transport.output()),
            Encoding::Tunnel => self.must_shut_down = true,
        }
    }
}
