//! A request's body. The client's window reopens only as the handler reads, and grows for as long
//! as it is what limits the upload.

use std::mem::take;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use bytes::Bytes;
use highwater_http::h2::{ErrorCode, INITIAL_WINDOW_BYTES, StreamId, WindowGrowth};
use highwater_http::{Fields, Status};
use highwater_io::{now, poll_deadline};

use super::stream_task::Responder;
use super::streams::{Channel, State, Streams};
use crate::message::{Frame, Next, Sender, Source};
use crate::proto::refusal::{BODY_STALLED, CUT_SHORT};

/// A connection's window at the start, and the step in which it grows.
pub const WINDOW_BYTES: u32 = 1 << 20;
/// The most that all the windows of one worker grow by.
const MAX_WORKER_GROWTH_BYTES: u32 = 64 << 20;
/// While a worker holds more unread content than this, a connection may hold only
/// `CONNECTION_UNREAD_BYTES`.
const MAX_WORKER_UNREAD_BYTES: usize = 128 << 20;
const CONNECTION_UNREAD_BYTES: u32 = 256 << 10;

/// What has arrived and has not been read.
#[derive(Default)]
pub struct Upload {
    pub has_reader: bool,
    /// Since when the reader has waited for the client. Never set for a tunnel or a gRPC call.
    pub starved_since: Option<Instant>,
    pub received_bytes: u64,
    data: Vec<u8>,
    trailers: Option<Bytes>,
    is_ended: bool,
    reader: Option<Waker>,
}

pub struct Reader {
    responder: Rc<Responder>,
    may_be_silent: bool,
    growth: WindowGrowth,
}

impl Streams {
    /// Gives part of a request's body to its reader, or discards it if there is none.
    pub fn deliver(&self, id: StreamId, bytes: &[u8], trailers: Option<Fields<'_>>, ends: bool) {
        self.state().moved_bytes += bytes.len() as u64;
        let unread = &self.context.h2.unread_bytes;
        self.write(|connection, out| {
            let channel = (connection.stream(id)).and_then(|it| it.data.channel.as_ref());
            if !channel.is_some_and(|it| it.upload.borrow_mut().push(bytes, trailers, ends)) {
                return connection.consume(id, bytes.len(), out);
            }
            unread.update(|unread| unread + bytes.len());
            // A window that has been given cannot be taken back.
            if unread.get() > MAX_WORKER_UNREAD_BYTES
                && connection.unread_bytes() > CONNECTION_UNREAD_BYTES
            {
                connection.reset(id, ErrorCode::ENHANCE_YOUR_CALM, out);
            }
        });
        self.keep_window_open();
    }

    /// Keeps room in the connection's window for one more stream's. Otherwise 16 bodies that wait
    /// for a permit, or for a slow back end, would stop every other upload and gRPC call.
    fn keep_window_open(&self) {
        let (state, grown) = (&mut *self.state(), &self.context.h2.upload_window_bytes);
        if state.connection.window_room() < INITIAL_WINDOW_BYTES
            && grown.get() + WINDOW_BYTES <= MAX_WORKER_GROWTH_BYTES
        {
            grown.update(|grown| grown + WINDOW_BYTES);
            state.window_growth_bytes += WINDOW_BYTES;
            (state.connection).set_window_bytes(WINDOW_BYTES + state.window_growth_bytes);
        }
    }

    /// Gives that growth back to the worker, once no stream is left.
    #[inline]
    pub fn restore_window(&self, state: &mut State) {
        if state.window_growth_bytes > 0 && state.connection.streams().is_empty() {
            let growth = take(&mut state.window_growth_bytes);
            (self.context.h2.upload_window_bytes).update(|grown| grown - growth);
            state.connection.set_window_bytes(WINDOW_BYTES);
        }
    }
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
        Self {
            responder: Rc::clone(responder),
            may_be_silent: is_tunnel,
            growth: WindowGrowth::new(now()),
        }
    }

    /// Lets the client send `len` more bytes, or more than that if the window grows.
    fn consume(&mut self, len: usize) {
        let (streams, id) = (&self.responder.streams, self.responder.id);
        (streams.context.h2.unread_bytes).update(|unread| unread - len);
        let grown = &streams.context.h2.upload_window_bytes;
        let growth = (self.growth).after_read(len, now(), MAX_WORKER_GROWTH_BYTES - grown.get());
        grown.update(|grown| grown + growth);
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

    fn wait(&self, channel: &Channel, cx: &mut Context<'_>) -> Poll<Next> {
        let (upload, streams) = (&mut *channel.upload.borrow_mut(), &self.responder.streams);
        upload.reader = Some(cx.waker().clone());
        if self.may_be_silent {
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
        Poll::Ready(Ok(Some(Frame::Data(data.into()))))
    }

    fn allow_silence(&mut self) {
        self.may_be_silent = true;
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
        (streams.context.h2.unread_bytes).update(|all| all - unread);
        streams.write(|connection, out| connection.consume(*id, unread, out));
        streams.wake_connection();
        let growth = self.growth.total();
        (streams.context.h2.upload_window_bytes).update(|grown| grown - growth);
    }
}
