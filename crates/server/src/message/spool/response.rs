//! Reads a response as fast as its back end sends it, and spools what the client has not taken yet.
//! The client gets each byte as soon as it can take it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::Refusal;
use highwater_io::{now, timeout_at, yield_now};

use super::{BLOCK_BYTES, Direction, DiskRead, Spool, Storage};
use crate::message::buffered::BufferList;
use crate::message::{Frame, Next, Source, Stream};

/// Reading from the back end pauses while a response has this much in memory.
pub const RESPONSE_MEMORY_BYTES: usize = 2 * BLOCK_BYTES;
/// A client that empties that memory within this time (25 MB/s) is too fast to be worth the disk.
const FAST_CLIENT_TIME: Duration = Duration::from_millis(10);
/// On a busy loop that time may be one iteration, so a client also gets this many more.
const FAST_CLIENT_TURNS: usize = 4;

/// What the producing task and the client's stream share.
#[derive(Default)]
struct Channel {
    spool: RefCell<Spool>,
    trailers: Cell<Option<Bytes>>,
    /// How the source ended, once it has.
    end: Cell<Option<Result<(), Refusal>>>,
    is_abandoned: Cell<bool>,
    consumer: Cell<Option<Waker>>,
    producer: Cell<Option<Waker>>,
    /// The producer waits for the bytes in memory to fall below this.
    low_water: Cell<usize>,
}

struct Producer(Rc<Channel>);

struct Consumer {
    channel: Rc<Channel>,
    read: DiskRead,
}

/// Returns a stream of `start` and then `source`, and the future that feeds it, which the caller
/// must run as a task. The future ends when `source` does, or when the stream is dropped.
pub fn read_ahead<S: Source>(
    len: Option<u64>,
    start: BufferList,
    source: S,
    storage: Arc<Storage>,
) -> (Stream, impl Future<Output = ()> + use<S>) {
    let channel = Rc::new(Channel::default());
    channel.spool.borrow_mut().memory = start;
    let producer = Producer(Rc::clone(&channel));
    let stream = Stream::new(
        len,
        Consumer {
            channel,
            read: None,
        },
    );
    (stream, producer.run(source, storage))
}

impl Producer {
    async fn run(self, mut source: impl Source, storage: Arc<Storage>) {
        let channel = &*self.0;
        while poll_fn(|cx| self.poll_fill(&mut source, cx)).await {
            if channel.spool.borrow().on_disk.is_empty() && self.client_catches_up().await {
                continue;
            }
            if !Spool::spill(&channel.spool, &storage, Direction::Response).await {
                self.memory_below(RESPONSE_MEMORY_BYTES).await;
            }
        }
    }

    /// True when memory is full, and false when nothing more is to be read.
    fn poll_fill(&self, source: &mut impl Source, cx: &mut Context<'_>) -> Poll<bool> {
        let channel = &*self.0;
        channel.producer.set(Some(cx.waker().clone()));
        channel.low_water.set(0);
        while !channel.is_abandoned.get() && channel.end.get().is_none() {
            if channel.memory_len() >= RESPONSE_MEMORY_BYTES {
                return Poll::Ready(true);
            }
            match ready!(source.poll_frame(cx)) {
                Ok(Some(Frame::Data(data))) => channel.spool.borrow_mut().memory.push(data),
                Ok(Some(Frame::Trailers(lines))) => channel.trailers.set(Some(lines)),
                end => channel.end.set(Some(end.map(drop))),
            }
            wake(&channel.consumer);
        }
        Poll::Ready(false)
    }

    async fn client_catches_up(&self) -> bool {
        let deadline = now() + FAST_CLIENT_TIME;
        if timeout_at(deadline, self.memory_below(1)).await.is_some() {
            return true;
        }
        for _ in 0..FAST_CLIENT_TURNS {
            yield_now().await;
        }
        self.0.memory_len() < BLOCK_BYTES
    }

    async fn memory_below(&self, bytes: usize) {
        let channel = &*self.0;
        poll_fn(|cx| {
            if channel.memory_len() < bytes || channel.is_abandoned.get() {
                return Poll::Ready(());
            }
            channel.low_water.set(bytes);
            channel.producer.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
    }
}

/// If the task ends early, by a panic, the client must not wait for the rest.
impl Drop for Producer {
    fn drop(&mut self) {
        let Channel { end, consumer, .. } = &*self.0;
        end.set(end.get().or(Some(Err(super::DISK_FAILED))));
        wake(consumer);
    }
}

impl Source for Consumer {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let channel = &*self.channel;
        let piece = ready!(channel.spool.borrow_mut().poll_pop(&mut self.read, cx))?;
        if channel.memory_len() < channel.low_water.get() {
            wake(&channel.producer);
        }
        match (piece, channel.end.get()) {
            (Some(data), _) => Poll::Ready(Ok(Some(Frame::Data(data)))),
            (None, Some(end)) => {
                Poll::Ready(end.map(|()| channel.trailers.take().map(Frame::Trailers)))
            }
            (None, None) => {
                channel.consumer.set(Some(cx.waker().clone()));
                Poll::Pending
            }
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.channel.is_abandoned.set(true);
        if self.channel.end.get().is_none() {
            wake(&self.channel.producer);
        }
    }
}

impl Channel {
    fn memory_len(&self) -> usize {
        self.spool.borrow().memory.len()
    }
}

fn wake(waker: &Cell<Option<Waker>>) {
    waker.take().into_iter().for_each(Waker::wake);
}
