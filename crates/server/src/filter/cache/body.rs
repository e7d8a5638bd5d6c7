//! Collects a response's body for the cache while clients receive it.
//!
//! A task of its own reads the body, so a slow client delays no other, and the response is stored
//! even if its first client leaves.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::{Known, Refusal, RequestHead};
use highwater_io::{now, timeout_at};

use super::entry::Entry;
use super::memory::Charge;
use super::store::{self, CacheLock, lock};
use crate::message::{Body, Frame, Next, Response, Source, Stream};

/// A body of unknown length may never end. Other requests wait this long for it, and then ask the
/// application themselves.
const MAX_COLLAPSE_TIME: Duration = Duration::from_secs(1);
/// A range that starts further ahead of an arriving body asks the application itself.
const MAX_RANGE_LEAD_BYTES: u64 = 256 * 1024;
/// The most that is copied for a client at a time.
const PIECE_BYTES: usize = 64 * 1024;

/// A response whose body is still arriving. Clients on any worker can read it.
pub struct PartialResponse {
    /// The entry without its body.
    pub head: Entry,
    len: Option<u64>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The body so far.
    growing: Vec<u8>,
    /// Once collecting has ended: what `growing` held, and the error if the body was truncated.
    ended: Option<(Bytes, Result<(), Refusal>)>,
    readers: Vec<Waker>,
}

/// A frame that could not be stored, and the stream that follows it. Only the first client reads
/// these, and only a body of unknown length can have them.
type Overflow = Rc<RefCell<Option<(Option<Frame>, Stream)>>>;

/// One client's way through a [`PartialResponse`].
pub struct Reader {
    response: Arc<PartialResponse>,
    offset: usize,
    /// Where the range that it serves ends.
    end: usize,
    overflow: Overflow,
}

/// Stores `head` once `stream` has given all of its body. Returns that body, for the first client.
pub fn tee(stream: Stream, head: Entry, charge: Charge, cache_lock: CacheLock) -> Reader {
    let response = Arc::new(PartialResponse {
        head,
        len: stream.len,
        progress: Mutex::new(Progress {
            growing: Vec::with_capacity(stream.len.unwrap_or(0) as usize),
            ..Progress::default()
        }),
    });
    if stream.len.is_some() {
        cache_lock.share(&response);
    }
    let overflow = Overflow::default();
    let body = response.reader(Rc::clone(&overflow));
    highwater_io::spawn_now(collect(stream, response, overflow, charge, cache_lock));
    body
}

async fn collect(
    mut stream: Stream,
    response: Arc<PartialResponse>,
    overflow: Overflow,
    mut charge: Charge,
    cache_lock: CacheLock,
) {
    let mut deadline = stream.len.is_none().then(|| now() + MAX_COLLAPSE_TIME);
    let mut len = 0;
    let last = loop {
        let next = match deadline {
            // A stream that has outlasted its deadline is not worth reading without a client.
            None if stream.len.is_none() && Rc::strong_count(&overflow) == 1 => return,
            None => Some(stream.frame().await),
            Some(deadline) => timeout_at(deadline, stream.frame()).await,
        };
        match next {
            None => {
                cache_lock.release_waiters();
                deadline = None;
            }
            Some(Ok(Some(Frame::Data(data)))) if charge.cover(len + data.len()) => {
                len += data.len();
                let progress = &mut *lock(&response.progress);
                progress.growing.extend_from_slice(&data);
                progress.readers.drain(..).for_each(Waker::wake);
            }
            Some(last) => break last,
        }
    };
    // The lock is held until the entry is stored, so a client that has the end finds it there.
    let progress = &mut *lock(&response.progress);
    let body = charge.hold(std::mem::take(&mut progress.growing));
    progress.ended = Some((
        body.clone(),
        last.as_ref().map(drop).map_err(|error| *error),
    ));
    match last {
        Ok(None) => drop(cache_lock.store(response.head.clone(), body)),
        Ok(frame) => {
            overflow.replace(Some((frame, stream)));
            cache_lock.give_up(store::HIT_FOR_MISS, None);
        }
        Err(_) => cache_lock.give_up(store::HIT_FOR_MISS_AFTER_ERROR, None),
    }
    progress.readers.drain(..).for_each(Waker::wake);
}

impl PartialResponse {
    /// The response for a request that was collapsed onto this one's fetch. `None` for a range
    /// that is far from arriving, such as the index at the end of a video.
    pub fn serve(self: &Arc<Self>, request: &RequestHead<'_>, how: &str) -> Option<Response> {
        let is_far = request.fields.has(Known::Range) && {
            let (_, range) = self.head.serve_head(request, how, self.len);
            let progress = lock(&self.progress);
            let near = progress.growing.len() as u64 + MAX_RANGE_LEAD_BYTES;
            progress.ended.is_none() && range.is_some_and(|range| range.start > near)
        };
        (!is_far).then(|| self.reader(Overflow::default()).serve(request, how))
    }

    fn reader(self: &Arc<Self>, overflow: Overflow) -> Reader {
        Reader {
            response: Arc::clone(self),
            offset: 0,
            end: usize::MAX,
            overflow,
        }
    }
}

impl Reader {
    /// As [`Entry::serve`]. A range is served only from a body of known length.
    pub fn serve(mut self, request: &RequestHead<'_>, how: &str) -> Response {
        let (head, len) = (&self.response.head, self.response.len);
        let (mut response, range) = head.serve_head(request, how, len);
        if let Some(range) = range {
            (self.offset, self.end) = (range.start as usize, range.end as usize);
            response.body = Body::Stream(Stream::new(Some(range.end - range.start), self));
        } else if response.status == head.status {
            response.body = Body::Stream(Stream::new(len, self));
        }
        response
    }
}

impl Source for Reader {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let progress = &mut *lock(&self.response.progress);
        let mut data = match &progress.ended {
            _ if self.offset == self.end => return Poll::Ready(Ok(None)),
            Some((body, _)) if self.offset < body.len() => body.slice(self.offset..),
            Some((_, outcome)) => {
                return match &mut *self.overflow.borrow_mut() {
                    Some((frame @ Some(_), _)) => Poll::Ready(Ok(frame.take())),
                    Some((None, rest)) => rest.poll_frame(cx),
                    None => Poll::Ready(outcome.map(|()| None)),
                };
            }
            None if self.offset < progress.growing.len() => {
                let unread = &progress.growing[self.offset..];
                Bytes::copy_from_slice(&unread[..unread.len().min(PIECE_BYTES)])
            }
            None => {
                progress.readers.push(cx.waker().clone());
                return Poll::Pending;
            }
        };
        data.truncate(self.end - self.offset);
        self.offset += data.len();
        Poll::Ready(Ok(Some(Frame::Data(data))))
    }
}
