//! A request's body. The client's window reopens only as the handler reads, and grows for as long
//! as it is what limits the upload.

use std::mem::take;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_http::h2::INITIAL_WINDOW_BYTES;
use highwater_http::{BODY_TOO_LARGE, Fields, Status};
use highwater_io::{now, poll_deadline};

use super::stream_task::Responder;
use super::streams::Channel;
use crate::message::{Frame, Next, Sender, Source};
use crate::proto::refusal::{BODY_STALLED, CUT_SHORT};

/// A window doubles when all of it has been read within this time, which is longer than any usual
/// round trip. So it never grows past two seconds of the upload's speed.
const GROWTH_TIME: Duration = Duration::from_secs(1);
/// Enough for 1 Gbit/s at a round trip of 80 ms.
const MAX_WINDOW_BYTES: u32 = 16 << 20;
/// The most that all the windows of one worker grow by.
const MAX_WORKER_GROWTH_BYTES: u32 = 64 << 20;

/// What has arrived and has not been read.
#[derive(Default)]
pub struct Upload {
    pub has_reader: bool,
    /// Since when the reader has waited for the client. Never set for a tunnel.
    pub starved_since: Option<Instant>,
    pub received_bytes: u64,
    data: Vec<u8>,
    trailers: Option<Bytes>,
    is_ended: bool,
    reader: Option<Waker>,
}

pub struct Reader {
    responder: Rc<Responder>,
    is_tunnel: bool,
    /// Content that the body size limit still allows.
    allowed_bytes: u64,
    window_bytes: u32,
    /// When the reader began on the present window, and how much it has read since.
    round: (Instant, usize),
}

impl Upload {
    /// Returns false if nobody wants it.
    pub fn push(&mut self, bytes: &[u8], trailers: Option<Fields<'_>>, ends: bool) -> bool {
        if !self.has_reader {
            return false;
        }
        self.data.extend_from_slice(bytes);
        self.received_bytes += bytes.len() as u64;
        self.trailers = trailers.filter(|it| it.iter().len() > 0).map(|fields| {
            let mut lines = Vec::new();
            fields.copy_if(&mut lines, |_, _| true);
            lines.into()
        });
        self.is_ended = ends;
        self.wake_reader();
        true
    }

    pub fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Reader {
    /// `is_ended` says that the client has ended its half already.
    pub fn new(responder: &Rc<Responder>, is_tunnel: bool, is_ended: bool) -> Self {
        let upload = &mut *responder.channel.upload.borrow_mut();
        (upload.has_reader, upload.is_ended) = (true, is_ended);
        let limit = responder.streams.context.limits.get().body_bytes;
        Self {
            responder: Rc::clone(responder),
            is_tunnel,
            allowed_bytes: if is_tunnel { u64::MAX } else { limit },
            window_bytes: INITIAL_WINDOW_BYTES,
            round: (now(), 0),
        }
    }

    /// Lets the client send `len` more bytes, or more than that if the window grows.
    fn consume(&mut self, len: usize) {
        let growth = self.growth_after(len);
        let (streams, id) = (&self.responder.streams, self.responder.id);
        let has_update = streams.write(|connection, out| {
            let before = out.len();
            connection.widen_window(id, growth);
            connection.consume(id, len, out);
            out.len() > before
        });
        if has_update {
            streams.wake_connection();
        }
    }

    fn growth_after(&mut self, len: usize) -> u32 {
        self.round.1 += len;
        if self.round.1 < self.window_bytes as usize {
            return 0;
        }
        let (began, _) = std::mem::replace(&mut self.round, (now(), 0));
        let grown = &self.responder.streams.context.h2.upload_window_bytes;
        let room =
            (MAX_WINDOW_BYTES - self.window_bytes).min(MAX_WORKER_GROWTH_BYTES - grown.get());
        let growth = if now() - began < GROWTH_TIME {
            self.window_bytes.min(room)
        } else {
            0
        };
        grown.update(|grown| grown + growth);
        self.window_bytes += growth;
        growth
    }

    fn wait(&self, channel: &Channel, cx: &mut Context<'_>) -> Poll<Next> {
        let (upload, streams) = (&mut *channel.upload.borrow_mut(), &self.responder.streams);
        upload.reader = Some(cx.waker().clone());
        if self.is_tunnel {
            return Poll::Pending;
        }
        let since = *upload.starved_since.get_or_insert_with(|| {
            streams.wake_connection();
            now()
        });
        ready!(poll_deadline(since + streams.context.timeouts.get().stall));
        upload.starved_since = None;
        Poll::Ready(Err(BODY_STALLED))
    }
}

impl Source for Reader {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        self.responder.send_interim(Status::CONTINUE, Bytes::new());
        let channel = Rc::clone(&self.responder.channel);
        let mut upload = channel.upload.borrow_mut();
        let data = take(&mut upload.data);
        if data.is_empty() && !upload.is_ended && !channel.is_closed.get() {
            drop(upload);
            return self.wait(&channel, cx);
        }
        upload.starved_since = None;
        if data.is_empty() {
            let end = upload
                .is_ended
                .then(|| upload.trailers.take().map(Frame::Trailers));
            return Poll::Ready(end.ok_or(CUT_SHORT));
        }
        drop(upload);
        self.consume(data.len());
        let left = self.allowed_bytes.checked_sub(data.len() as u64);
        self.allowed_bytes = left.ok_or(BODY_TOO_LARGE)?;
        Poll::Ready(Ok(Some(Frame::Data(data.into()))))
    }
}

/// The connection discards the rest of the body.
impl Drop for Reader {
    fn drop(&mut self) {
        let Responder {
            streams,
            channel,
            id,
            ..
        } = &*self.responder;
        let unread = channel.upload.take().data.len();
        streams.write(|connection, out| connection.consume(*id, unread, out));
        streams.wake_connection();
        let growth = self.window_bytes - INITIAL_WINDOW_BYTES;
        (streams.context.h2.upload_window_bytes).update(|grown| grown - growth);
    }
}
