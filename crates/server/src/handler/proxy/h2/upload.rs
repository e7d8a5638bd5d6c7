//! Sends a request's body on a back end's stream, as fast as its window allows.

use std::mem::take;
use std::task::{Context, Poll};

use bytes::Bytes;
use highwater_http::h2::{INITIAL_WINDOW_BYTES, hpack};
use highwater_http::{FieldLines, Refusal};

use crate::backend::h2::BackendStream;
use crate::handler::exchange::UploadProgress;
use crate::handler::proxy::request::{BackendRequest, TrailerFilter};
use crate::message::buffered::BufferList;
use crate::message::spool::RequestBody;
use crate::message::{Frame, Stream};

/// A streamed body is kept until more than this has been sent, because a back end that is closing
/// its connection refuses the streams that were on their way.
const MAX_KEPT_BYTES: usize = 2 * INITIAL_WINDOW_BYTES as usize;

pub struct Upload {
    pub progress: UploadProgress,
    /// What was wrong with the client's body, if that has ended the call.
    pub fault: Option<Refusal>,
    /// What has not been read from the body yet.
    rest: Option<Stream>,
    /// What waits for a window, and whether it ends the body.
    unsent: Option<(Bytes, bool)>,
    /// All that has been read of a streamed body, while that is little.
    kept: Option<BufferList>,
    /// Whether `rest` comes from the client, and not only from the spool.
    is_streamed: bool,
    has_moved: bool,
    passes_as_trailer: TrailerFilter,
}

impl Upload {
    pub fn new(body: &mut RequestBody, request: &BackendRequest<'_>, is_grpc: bool) -> Self {
        if let Some(rest) = body.rest.as_mut().filter(|_| is_grpc) {
            rest.allow_silence();
        }
        let is_streamed = body.rest.is_some();
        Self {
            progress: UploadProgress::Sending,
            fault: None,
            rest: Some(body.replay()),
            unsent: None,
            kept: is_streamed.then(BufferList::default),
            is_streamed,
            has_moved: false,
            passes_as_trailer: request.trailer_filter(),
        }
    }

    /// Sends what it can. An error means that the client's body was faulty or truncated.
    pub fn send(&mut self, stream: &BackendStream, cx: &mut Context<'_>) -> Result<(), Refusal> {
        self.progress = self.send_until_blocked(stream, cx)?;
        Ok(())
    }

    fn send_until_blocked(
        &mut self,
        stream: &BackendStream,
        cx: &mut Context<'_>,
    ) -> Result<UploadProgress, Refusal> {
        while !stream.is_closed() {
            if let Some((data, ends)) = &mut self.unsent {
                let len = data.len();
                let sent = stream.poll_send(data, *ends, cx);
                self.has_moved |= data.len() < len;
                if sent.is_pending() {
                    return Ok(UploadProgress::Sending);
                }
                self.unsent = None;
            }
            let Some(rest) = &mut self.rest else { break };
            match rest.poll_frame(cx)? {
                Poll::Pending if self.is_streamed => return Ok(UploadProgress::AwaitsClient),
                Poll::Pending => return Ok(UploadProgress::Sending),
                Poll::Ready(Some(Frame::Data(data))) => {
                    // The new piece does not count, however large: none of it has been sent.
                    (self.kept).take_if(|kept| kept.len() > MAX_KEPT_BYTES);
                    self.kept
                        .iter_mut()
                        .for_each(|kept| kept.push(data.clone()));
                    self.unsent = Some((data, false));
                }
                Poll::Ready(Some(Frame::Trailers(lines))) => {
                    (self.rest, self.kept) = (None, None);
                    let fields = FieldLines(&lines).iter();
                    stream.send_trailers(|out| {
                        for (name, value) in
                            fields.filter(|(name, _)| (self.passes_as_trailer)(name))
                        {
                            hpack::encode_literal(name, value, out);
                        }
                    });
                }
                Poll::Ready(None) => (self.rest, self.unsent) = (None, Some((Bytes::new(), true))),
            }
        }
        Ok(UploadProgress::Over)
    }

    /// Whether any content has been sent since the last call.
    pub fn take_has_moved(&mut self) -> bool {
        take(&mut self.has_moved)
    }

    pub fn stop_keeping(&mut self) {
        self.kept = None;
    }

    /// Makes `body` whole again, for another attempt. False if too much of it has been sent.
    pub fn rewind(&mut self, body: &mut RequestBody) -> bool {
        let Some(start) = self.kept.take() else {
            return !self.is_streamed;
        };
        body.put_back(start, self.rest.take());
        true
    }
}
