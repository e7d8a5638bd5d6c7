//! Part of a body, held in memory in the pieces in which it arrived.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::{Body, Frame, Next, Source, Stream};

/// A piece keeps its whole receive buffer alive (up to 128 KiB), so shorter ones are copied.
const MIN_SHARED_BYTES: usize = 32 * 1024;

#[derive(Clone, Default)]
pub struct BufferList {
    pieces: VecDeque<Bytes>,
    /// Copies of short pieces, which come after `pieces`.
    tail: Vec<u8>,
    len: usize,
}

impl BufferList {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, piece: Bytes) {
        let is_first = self.len == 0;
        self.len += piece.len();
        if piece.len() < MIN_SHARED_BYTES && !is_first {
            return self.tail.extend_from_slice(&piece);
        }
        if !self.tail.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.tail).into());
        }
        self.pieces.push_back(piece);
    }

    pub fn pop(&mut self) -> Option<Bytes> {
        let tail = || (!self.tail.is_empty()).then(|| std::mem::take(&mut self.tail).into());
        let piece = self.pieces.pop_front().or_else(tail)?;
        self.len -= piece.len();
        Some(piece)
    }

    /// As [`Self::pop`]. The start of a longer piece is copied, so that it does not keep the rest
    /// of that piece in memory.
    pub fn pop_at_most(&mut self, max_bytes: usize) -> Option<Bytes> {
        if self.pieces.front().map_or(self.tail.len(), Bytes::len) > max_bytes {
            self.join_front(max_bytes);
        }
        self.pop()
    }

    /// Copies up to `max_bytes` from the front into one piece, which stays at the front, and
    /// returns a handle to that piece. The list must not be empty.
    pub fn join_front(&mut self, max_bytes: usize) -> Bytes {
        let len = max_bytes.min(self.len);
        let (mut joined, total) = (Vec::with_capacity(len), self.len);
        while joined.len() < len {
            let mut piece = self.pop().expect("`len` is within the list");
            joined.extend_from_slice(&piece.split_to(piece.len().min(len - joined.len())));
            if !piece.is_empty() {
                self.pieces.push_front(piece);
            }
        }
        self.pieces.push_front(joined.into());
        self.len = total;
        self.pieces[0].clone()
    }

    /// Whether the list still begins with this very piece.
    pub fn begins_with(&self, piece: &Bytes) -> bool {
        (self.pieces.front()).is_some_and(|front| front.as_ptr() == piece.as_ptr())
    }

    pub fn into_body(mut self) -> Body {
        match self.pieces.len() + usize::from(!self.tail.is_empty()) {
            0 | 1 => self.pop().map_or(Body::Empty, Body::Bytes),
            _ => Body::Stream(Stream::new(Some(self.len as u64), self)),
        }
    }
}

impl From<Bytes> for BufferList {
    fn from(piece: Bytes) -> Self {
        let mut list = Self::default();
        list.push(piece);
        list
    }
}

impl Source for BufferList {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Poll<Next> {
        Poll::Ready(Ok(self.pop().map(Frame::Data)))
    }
}
