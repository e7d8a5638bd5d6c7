//! Receives a request's body before the back end sees the request, and replays it for each attempt.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use highwater_http::{Refusal, Status};

use super::{
    BLOCK_BYTES, DISK_FAILED, Direction, DiskRead, MemoryCharge, SMALL_BYTES, Spool, Storage,
};
use crate::config::RequestBuffering;
use crate::message::buffered::BufferList;
use crate::message::{Frame, Next, Response, Source, Stream};

const TOO_LARGE: Refusal = Refusal::new(
    Status::CONTENT_TOO_LARGE,
    "the body is larger than the server can store",
);

pub struct RequestBody {
    /// The part that has been received.
    pub received: Spool,
    /// The part that the client has yet to send. `None` if the body has been received whole.
    pub rest: Option<Stream>,
    /// `None` only for a streamed body whose client gave no length.
    pub len: Option<u64>,
    _memory: Option<MemoryCharge>,
}

struct Replay {
    body: RequestBody,
    read: DiskRead,
}

impl RequestBody {
    pub fn empty() -> Self {
        Self::whole(Spool::default(), None)
    }

    /// Reads as much of `stream` as `buffering` asks for. A buffered body loses its trailers, since
    /// it is sent with a length. The error is the response for the client.
    pub async fn receive(
        mut stream: Stream,
        buffering: RequestBuffering,
        storage: &Arc<Storage>,
    ) -> Result<Self, Response> {
        use RequestBuffering::*;
        let (spool, len) = (RefCell::new(Spool::default()), stream.len);
        let (in_memory, mut memory) = (|| spool.borrow().memory.len(), None);
        let mut is_streamed = matches!((buffering, len), (Never, _) | (UnlessSized, Some(_)));
        while !is_streamed {
            match stream.frame().await.map_err(Response::refusal)? {
                Some(Frame::Data(data)) => spool.borrow_mut().memory.push(data),
                Some(Frame::Trailers(_)) => {}
                None => return Ok(Self::whole(spool.into_inner(), memory)),
            }
            while !is_streamed && in_memory() > storage.memory_limit(BLOCK_BYTES) {
                is_streamed = !Spool::spill(&spool, storage, Direction::Request).await;
            }
            if in_memory() > SMALL_BYTES || memory.is_some() {
                memory
                    .get_or_insert_with(|| storage.charge(0))
                    .set(in_memory());
            }
            // Streaming this body would mean chunks, which many applications read as no body.
            if is_streamed && (len.is_none() || buffering == Always) {
                return Err(match len.unwrap_or(spool.borrow().len()) > storage.size() {
                    true => Response::refusal(TOO_LARGE),
                    false => Response::refusal(DISK_FAILED).with_field("Retry-After", b"1"),
                });
            }
        }
        Ok(Self {
            received: spool.into_inner(),
            rest: Some(stream),
            len,
            _memory: memory,
        })
    }

    /// The body from its start. Only one that was received whole can be replayed a second time.
    pub fn replay(&mut self) -> Stream {
        let body = Self {
            received: match self.rest {
                Some(_) => std::mem::take(&mut self.received),
                None => self.received.clone(),
            },
            rest: self.rest.take(),
            len: self.len,
            _memory: None,
        };
        Stream::new(self.len, Replay { body, read: None })
    }

    /// Undoes the replay of a streamed body, of which `start` has been read.
    pub fn put_back(&mut self, start: BufferList, rest: Option<Stream>) {
        (self.received.memory, self.rest) = (start, rest);
    }

    fn whole(received: Spool, memory: Option<MemoryCharge>) -> Self {
        Self {
            len: Some(received.len()),
            received,
            rest: None,
            _memory: memory,
        }
    }
}

impl Source for Replay {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let piece = ready!(self.body.received.poll_pop(usize::MAX, &mut self.read, cx))?;
        match (piece, &mut self.body.rest) {
            (None, Some(rest)) => rest.poll_frame(cx),
            (piece, _) => Poll::Ready(Ok(piece.map(Frame::Data))),
        }
    }
}
