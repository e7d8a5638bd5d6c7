//! Collects a response's body for the cache while its first client receives it.
//!
//! A task of its own reads the body, so a slow client delays nobody who waits for the same
//! response, and the response is stored even if that client leaves.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use highwater_io::{now, timeout_at};

use super::entry::Entry;
use super::memory::Charge;
use super::store::{self, CacheLock};
use crate::message::{Frame, Next, Source, Stream};

/// A body of unknown length may never end. Other requests wait this long for it, and then ask the
/// application themselves.
const MAX_COLLAPSE_TIME: Duration = Duration::from_secs(1);
/// The most that is copied for the client at a time.
const PIECE_BYTES: usize = 64 * 1024;

/// What the collecting task has read, and the first client has not necessarily taken.
#[derive(Default)]
struct Progress {
    /// The body so far, while it grows.
    growing: Vec<u8>,
    /// Set when collecting has ended.
    ended: Option<Ended>,
    /// How much the client has taken.
    offset: usize,
    client: Option<Waker>,
}

struct Ended {
    /// What `growing` held.
    start: Bytes,
    /// What ended the collecting: the end of the body, an error, or a frame that cannot be stored.
    next: Option<Next>,
    rest: Stream,
}

struct Reader(Rc<RefCell<Progress>>);

/// Stores `entry` once `stream` has given all of its body. Returns the same body, for the client.
pub fn tee(stream: Stream, entry: Entry, charge: Charge, lock: CacheLock) -> Stream {
    let progress = Rc::new(RefCell::new(Progress {
        growing: Vec::with_capacity(stream.len.unwrap_or(0) as usize),
        ..Progress::default()
    }));
    let for_client = Stream::new(stream.len, Reader(Rc::clone(&progress)));
    highwater_io::spawn_now(collect(stream, progress, entry, charge, lock));
    for_client
}

async fn collect(
    mut stream: Stream,
    progress: Rc<RefCell<Progress>>,
    entry: Entry,
    mut charge: Charge,
    lock: CacheLock,
) {
    let mut deadline = stream.len.is_none().then(|| now() + MAX_COLLAPSE_TIME);
    let next = loop {
        let next = match deadline {
            // A stream that has outlasted its deadline is worth nothing once its client has left.
            None if stream.len.is_none() && Rc::strong_count(&progress) == 1 => return,
            None => Some(stream.frame().await),
            Some(deadline) => timeout_at(deadline, stream.frame()).await,
        };
        let progress = &mut *progress.borrow_mut();
        match next {
            None => {
                lock.release_waiters();
                deadline = None;
            }
            Some(Ok(Some(Frame::Data(data))))
                if charge.cover(progress.growing.len() + data.len()) =>
            {
                progress.growing.extend_from_slice(&data);
                progress.client.take().into_iter().for_each(Waker::wake);
            }
            Some(next) => break next,
        }
    };
    let progress = &mut *progress.borrow_mut();
    let start = charge.hold(std::mem::take(&mut progress.growing));
    match next {
        Ok(None) => drop(lock.store(entry, start.clone())),
        Ok(Some(_)) => lock.give_up(store::HIT_FOR_MISS, None),
        Err(_) => lock.give_up(store::HIT_FOR_MISS_AFTER_ERROR, None),
    }
    progress.ended = Some(Ended {
        start: start.slice(progress.offset..),
        next: Some(next),
        rest: stream,
    });
    progress.client.take().into_iter().for_each(Waker::wake);
}

impl Source for Reader {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let progress = &mut *self.0.borrow_mut();
        let data = match &mut progress.ended {
            Some(ended) if ended.start.is_empty() => {
                let next = ended.next.take();
                return next.map_or_else(|| ended.rest.poll_frame(cx), Poll::Ready);
            }
            Some(ended) => std::mem::take(&mut ended.start),
            None if progress.offset == progress.growing.len() => {
                progress.client = Some(cx.waker().clone());
                return Poll::Pending;
            }
            None => {
                let unread = &progress.growing[progress.offset..];
                Bytes::copy_from_slice(&unread[..unread.len().min(PIECE_BYTES)])
            }
        };
        progress.offset += data.len();
        Poll::Ready(Ok(Some(Frame::Data(data))))
    }
}
