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

use super::{BLOCK_BYTES, Direction, DiskRead, MemoryCharge, SMALL_BYTES, Spool, Storage};
use crate::message::buffered::BufferList;
use crate::message::{Body, Frame, Next, Source, Stream};

/// Reading from the back end pauses while a response has this much in memory.
pub const RESPONSE_MEMORY_BYTES: usize = 2 * BLOCK_BYTES;
/// A client that empties that memory within this time (25 MB/s) is too fast to be worth the disk.
const FAST_CLIENT_TIME: Duration = Duration::from_millis(10);
/// On a busy loop that time may be one iteration, so a client also gets this many more.
const FAST_CLIENT_TURNS: usize = 4;

/// What the producing task and the client's stream share.
struct Channel {
    spool: RefCell<Spool>,
    /// Counts the spool's bytes in memory against the process's limit.
    charge: MemoryCharge,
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
    storage: &Arc<Storage>,
) -> (Stream, impl Future<Output = ()> + use<S>) {
    let channel = Channel::new(start, storage);
    let producer = Producer(Rc::clone(&channel));
    (Consumer::stream(len, channel), producer.run(source))
}

/// The body of a response that has been read to its end, and is to stay in memory.
pub fn whole_body(content: BufferList, storage: &Arc<Storage>) -> Body {
    let len = content.len();
    if len <= SMALL_BYTES {
        return content.into_body();
    }
    let channel = Channel::new(content, storage);
    channel.end.set(Some(Ok(())));
    Body::Stream(Consumer::stream(Some(len as u64), channel))
}

impl Producer {
    async fn run(self, mut source: impl Source) {
        let channel = &*self.0;
        while poll_fn(|cx| self.poll_fill(&mut source, cx)).await {
            if channel.spool.borrow().on_disk.is_empty() && self.client_catches_up().await {
                continue;
            }
            if Spool::spill(&channel.spool, &channel.charge.storage, Direction::Response).await {
                channel.update_charge();
            } else if channel.end.get().is_some() {
                return;
            } else {
                self.memory_below(channel.memory_limit()).await;
            }
        }
    }

    /// True when memory is full, and false when there is nothing more to do.
    fn poll_fill(&self, source: &mut impl Source, cx: &mut Context<'_>) -> Poll<bool> {
        let channel = &*self.0;
        channel.producer.set(Some(cx.waker().clone()));
        channel.low_water.set(0);
        while !channel.is_abandoned.get() {
            if channel.memory_len() >= channel.memory_limit() {
                return Poll::Ready(true);
            } else if channel.end.get().is_some() {
                break;
            }
            match ready!(source.poll_frame(cx)) {
                Ok(Some(Frame::Data(data))) => channel.spool.borrow_mut().memory.push(data),
                Ok(Some(Frame::Trailers(lines))) => channel.trailers.set(Some(lines)),
                end => channel.end.set(Some(end.map(drop))),
            }
            channel.update_charge();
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
        self.0.memory_len() < self.0.memory_limit() / 2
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

impl Consumer {
    fn stream(len: Option<u64>, channel: Rc<Channel>) -> Stream {
        Stream::new(
            len,
            Self {
                channel,
                read: None,
            },
        )
    }
}

impl Source for Consumer {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let channel = &*self.channel;
        let storage = &channel.charge.storage;
        let max_bytes = storage.memory_limit(usize::MAX);
        let piece = ready!(
            channel
                .spool
                .borrow_mut()
                .poll_pop(max_bytes, &mut self.read, cx)
        )?;
        channel.update_charge();
        if channel.memory_len() < channel.low_water.get() {
            wake(&channel.producer);
        }
        match (piece, channel.end.get()) {
            (Some(data), _) => Poll::Ready(Ok(Some(Frame::Data(storage.charged(data))))),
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
        // The only other holder is a producer that has not finished.
        if Rc::strong_count(&self.channel) > 1 {
            wake(&self.channel.producer);
        }
    }
}

impl Channel {
    fn new(memory: BufferList, storage: &Arc<Storage>) -> Rc<Self> {
        Rc::new(Self {
            charge: storage.charge(memory.len()),
            spool: RefCell::new(Spool {
                memory,
                ..Spool::default()
            }),
            trailers: Cell::new(None),
            end: Cell::new(None),
            is_abandoned: Cell::new(false),
            consumer: Cell::new(None),
            producer: Cell::new(None),
            low_water: Cell::new(0),
        })
    }

    fn update_charge(&self) {
        self.charge.set(self.memory_len());
    }

    fn memory_limit(&self) -> usize {
        self.charge.storage.memory_limit(RESPONSE_MEMORY_BYTES)
    }

    fn memory_len(&self) -> usize {
        self.spool.borrow().memory.len()
    }
}

fn wake(waker: &Cell<Option<Waker>>) {
    waker.take().into_iter().for_each(Waker::wake);
}
