//! A body that arrives in pieces, on its way in either direction.
//!
//! A stream is pulled, so whoever reads it sets the pace and nothing piles up in between. Dropping
//! it tells its source that nobody wants the rest.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use highwater_http::Refusal;

pub enum Frame {
    /// Never empty.
    Data(Bytes),
    /// Whole `Name: value\r\n` lines. Nothing follows them.
    Trailers(Bytes),
}

/// `Ok(None)` is a body that is complete. An error is one that was cut short, with the status and
/// cause to give if no response has begun.
pub type Next = Result<Option<Frame>, Refusal>;

pub trait Source {
    /// Not called again after the end or an error.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next>;
}

pub struct Stream {
    /// Where this is known, the source gives exactly so many bytes, or fails.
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

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        self.source.poll_frame(cx)
    }

    pub async fn frame(&mut self) -> Next {
        poll_fn(|cx| self.poll_frame(cx)).await
    }
}
