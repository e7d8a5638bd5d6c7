//! The start of a body, or all of it, held in memory so that a slow party keeps no other waiting.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::Refusal;
use highwater_io::{now, timeout_at};

use crate::message::{Body, Frame, Next, Source, Stream};

/// A piece keeps the whole buffer that it arrived in, so smaller ones are copied together.
const SMALL: usize = 4096;
/// A request's body up to this size has arrived before a back end hears of it.
pub const BUFFERED_REQUEST: u64 = 128 * 1024;
/// A body of unknown length that pauses this long may never end, or be waiting for an answer.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Pieces {
    whole: VecDeque<Bytes>,
    /// Comes after those.
    copied: Vec<u8>,
    len: u64,
}

/// A body, as much of it in hand as is worth waiting for.
#[derive(Default)]
pub struct Gathered {
    pub start: Pieces,
    pub trailers: Option<Bytes>,
    /// `None` if it is all here.
    pub rest: Option<Stream>,
    /// `None` if it has trailers, or has not ended and gave no length.
    pub len: Option<u64>,
}

impl Pieces {
    pub fn push(&mut self, piece: Bytes) {
        let is_first = self.len == 0;
        self.len += piece.len() as u64;
        if piece.len() < SMALL && !is_first {
            self.copied.extend_from_slice(&piece);
        } else {
            self.seal();
            self.whole.push_back(piece);
        }
    }

    pub fn pop(&mut self) -> Option<Bytes> {
        self.seal();
        let piece = self.whole.pop_front()?;
        self.len -= piece.len() as u64;
        Some(piece)
    }

    /// In memory of its own.
    pub fn joined(mut self) -> Bytes {
        let mut whole = Vec::with_capacity(self.len as usize);
        while let Some(piece) = self.pop() {
            whole.extend_from_slice(&piece);
        }
        whole.into()
    }

    pub fn into_body(mut self) -> Body {
        self.seal();
        match self.whole.len() {
            0 | 1 => self.pop().map_or(Body::Empty, Body::Bytes),
            _ => Body::Stream(Stream::new(Some(self.len), self)),
        }
    }

    fn seal(&mut self) {
        if !self.copied.is_empty() {
            self.whole
                .push_back(std::mem::take(&mut self.copied).into());
        }
    }
}

impl From<Bytes> for Pieces {
    fn from(piece: Bytes) -> Self {
        let mut pieces = Self::default();
        pieces.push(piece);
        pieces
    }
}

impl Source for Gathered {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let in_hand = self.start.pop().map(Frame::Data);
        match (
            in_hand.or_else(|| self.trailers.take().map(Frame::Trailers)),
            &mut self.rest,
        ) {
            (None, Some(rest)) => rest.poll_frame(cx),
            (frame, _) => Poll::Ready(Ok(frame)),
        }
    }
}

impl Source for Pieces {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Poll<Next> {
        Poll::Ready(Ok(self.pop().map(Frame::Data)))
    }
}

impl Gathered {
    /// Of a request.
    pub async fn of(body: Stream) -> Result<Self, Refusal> {
        Self::up_to(BUFFERED_REQUEST, body).await
    }

    pub async fn up_to(most: u64, mut body: Stream) -> Result<Self, Refusal> {
        let mut gathered = Self {
            len: body.len,
            ..Self::default()
        };
        while body.len.unwrap_or(gathered.start.len) <= most {
            let frame = match body.len {
                None if gathered.trailers.is_none() => {
                    timeout_at(now() + PAUSE, body.frame()).await
                }
                _ => Some(body.frame().await),
            };
            match frame.transpose()? {
                Some(Some(Frame::Data(data))) => gathered.start.push(data),
                Some(Some(Frame::Trailers(lines))) => gathered.trailers = Some(lines),
                Some(None) => {
                    gathered.len = gathered.trailers.is_none().then_some(gathered.start.len);
                    return Ok(gathered);
                }
                None => break,
            }
        }
        gathered.rest = Some(body);
        Ok(gathered)
    }
}
