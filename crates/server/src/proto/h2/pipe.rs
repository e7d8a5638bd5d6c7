//! What `h2` takes for a socket, and for a body. Content passes through it without being copied.
//!
//! The pipe keeps no waker: the connection's task fills and empties it, and then polls `h2`.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::shared::Shared;

/// One send, and so one connection's share of a turn, is about this large at most.
const OUTPUT_BYTES: u64 = 256 << 10;
/// Less than this costs less to copy than to share.
const SHARED_FROM: usize = 1024;
/// What a chunk is taken to hold at least, so that tiny ones cannot pile up.
const LEAST_WEIGHT: usize = 1024;

pub struct Pipe(pub Rc<Shared>);

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (mut input, share) = (self.0.input.borrow_mut(), &self.0.input_share);
        let count = input.len().min(into.remaining()).min(share.get());
        if count == 0 {
            return Poll::Pending;
        }
        into.put_slice(&input[..count]);
        input.consume(count);
        share.update(|share| share - count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut output = self.0.output.borrow_mut();
        let output = output.get_or_insert_default();
        let (offered, before) = (self.0.offered.take(), output.len());
        if before >= OUTPUT_BYTES {
            self.0.is_backed_up.set(true);
            return Poll::Pending;
        }
        for slice in slices {
            match &offered {
                Some(content) if content.as_ptr() == slice.as_ptr() => {
                    output.push_shared(content.slice(..slice.len()));
                }
                _ => output.bytes().extend_from_slice(slice),
            }
        }
        Poll::Ready(Ok((output.len() - before) as usize))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// What has become of the content that one stream gave to `h2`.
#[derive(Default)]
pub struct Tally {
    /// The memory that `h2` still holds.
    pub waiting: Cell<usize>,
    pub written: Cell<u64>,
    /// Woken when `waiting` falls.
    pub task: Cell<Option<Waker>>,
}

/// Content that `h2` holds until flow control and the output let it go.
pub struct Chunk {
    bytes: Bytes,
    weight: usize,
    shared: Rc<Shared>,
    tally: Option<Rc<Tally>>,
}

impl Chunk {
    pub fn new(bytes: Bytes, shared: &Rc<Shared>, tally: Option<&Rc<Tally>>) -> Self {
        let weight = bytes.len().max(LEAST_WEIGHT);
        if let Some(tally) = tally {
            tally.waiting.update(|waiting| waiting + weight);
            shared.waiting.update(|waiting| waiting + weight);
        }
        Self {
            bytes,
            weight,
            shared: Rc::clone(shared),
            tally: tally.cloned(),
        }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        if self.bytes.len() >= SHARED_FROM {
            self.shared.offered.set(Some(self.bytes.clone()));
        }
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.shared.count_moved(count);
        if let Some(tally) = &self.tally {
            tally.written.update(|written| written + count as u64);
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(tally) = &self.tally {
            tally.waiting.update(|waiting| waiting - self.weight);
            self.shared.waiting.update(|waiting| waiting - self.weight);
            if let Some(task) = tally.task.take() {
                task.wake();
            }
        }
    }
}
