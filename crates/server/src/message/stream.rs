//! A body that arrives in pieces, on its way in either direction.
//!
//! A stream is pulled, so its reader sets the pace. Dropping a stream cancels its source.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use highwater_http::{BODY_TOO_LARGE, Refusal};

pub enum Frame {
    /// Never empty.
    Data(Bytes),
    /// Whole `Name: value\r\n` lines. Nothing follows them.
    Trailers(Bytes),
}

/// `Ok(None)` ends a complete body. An error ends a truncated one, and holds the status and reason
/// for the client if no response has begun.
pub type Next = Result<Option<Frame>, Refusal>;

pub trait Source {
    /// Not called again after the end or an error.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next>;

    /// Turns off the stall timeout of a request's body, whose reader then limits the wait itself.
    fn allow_silence(&mut self) {}
}

pub struct Stream {
    /// If the length is known, the source gives exactly that many bytes, or fails.
    pub len: Option<u64>,
    source: Box<dyn Source>,
}

impl Stream {
    pub fn new(len: Option<u64>, source: impl Source + 'static) -> Self {
        Self {
            len,
            source: Box::new(source),
        }
    }

    /// Makes it fail once it has given more than `max_bytes`.
    pub fn limited(self, max_bytes: u64) -> Self {
        Self::new(self.len, Limited(self, max_bytes))
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        self.source.poll_frame(cx)
    }

    pub fn allow_silence(&mut self) {
        self.source.allow_silence();
    }

    pub async fn frame(&mut self) -> Next {
        poll_fn(|cx| self.poll_frame(cx)).await
    }
}

/// A stream, and how many more bytes it may give.
struct Limited(Stream, u64);

impl Source for Limited {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let next = std::task::ready!(self.0.poll_frame(cx))?;
        if let Some(Frame::Data(data)) = &next {
            self.1 = (self.1.checked_sub(data.len() as u64)).ok_or(BODY_TOO_LARGE)?;
        }
        Poll::Ready(Ok(next))
    }

    fn allow_silence(&mut self) {
        self.0.allow_silence();
    }
}
