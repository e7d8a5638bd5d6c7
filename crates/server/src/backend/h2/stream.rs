//! One request on an HTTP/2 connection to a back end. The back end's window reopens only as the
//! response is read.

use std::collections::VecDeque;
use std::mem::take;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::{Buf, Bytes};
use highwater_http::h2::{ErrorCode, Event, Head, MAX_PAYLOAD_BYTES, StreamId, WindowGrowth};
use highwater_http::{Fields, Status};
use highwater_io::now;

use super::{MAX_OUTPUT_BYTES, Session, State};
use crate::backend::probe::SUSPECT_AFTER;
use crate::message::Frame;

/// The most that the windows of one connection's streams grow by, together.
const MAX_GROWTH_BYTES: u32 = 16 << 20;
/// Flow control does not hold heads back, so interim ones past this many are dropped.
const MAX_UNREAD_HEADS: usize = 16;

/// Dropping it cancels the request, unless that is complete.
pub struct BackendStream {
    session: Rc<Session>,
    id: StreamId,
    opened: Instant,
}

pub struct BackendHead {
    pub status: Status,
    /// Whole `Name: value\r\n` lines.
    pub lines: Vec<u8>,
    /// Whether the response has neither content nor trailers.
    pub is_whole: bool,
}

/// Why a response will never be complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    /// With `REFUSED_STREAM`, the back end has not acted on the request (RFC 9113 section 8.7).
    Reset(ErrorCode),
    ConnectionLost,
}

/// What has arrived and has not been read.
pub(super) struct Inbox {
    heads: VecDeque<BackendHead>,
    data: Vec<u8>,
    trailers: Vec<u8>,
    end: Option<Result<(), Broken>>,
    growth: WindowGrowth,
    reader: Option<Waker>,
}

impl Session {
    /// Sends a request's head, whose fields `encode` appends. `None` without [`Self::has_room`].
    pub fn send_request(
        self: &Rc<Self>,
        has_body: bool,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Option<BackendStream> {
        let state = &mut *self.state.borrow_mut();
        let id = state.connection.open()?;
        (state.connection).send_head(id, !has_body, &mut state.output, encode);
        let inbox = Inbox {
            heads: VecDeque::new(),
            data: Vec::new(),
            trailers: Vec::new(),
            end: None,
            growth: WindowGrowth::new(now()),
            reader: None,
        };
        state.inboxes.insert(id, inbox);
        state.task.wake();
        let session = Rc::clone(self);
        Some(BackendStream {
            session,
            id,
            opened: now(),
        })
    }
}

impl BackendStream {
    /// Sends from the front of `data` what the windows allow. Ready when all of it has gone, or the
    /// back end wants no more.
    pub fn poll_send(&self, data: &mut Bytes, ends: bool, cx: &mut Context<'_>) -> Poll<()> {
        let state = &mut *self.session.state.borrow_mut();
        while state.connection.stream(self.id).is_some() {
            let capacity = state.connection.capacity(self.id).min(MAX_PAYLOAD_BYTES);
            if !data.is_empty() && (capacity == 0 || state.output.len() >= MAX_OUTPUT_BYTES) {
                state.blocked_uploads.push(cx.waker().clone());
                return Poll::Pending;
            }
            let len = data.len().min(capacity);
            let header = (state.connection).send_data(self.id, len, ends && len == data.len());
            state.output.extend_from_slice(&header);
            state.output.extend_from_slice(&data[..len]);
            state.task.wake();
            data.advance(len);
            if data.is_empty() {
                break;
            }
        }
        Poll::Ready(())
    }

    pub fn send_trailers(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.session.state.borrow_mut();
        (state.connection).send_head(self.id, true, &mut state.output, encode);
        state.task.wake();
    }

    /// Whether its connection has carried an earlier request.
    pub fn is_reused(&self) -> bool {
        self.id > 1
    }

    /// Whether the back end takes no more of the request.
    pub fn is_closed(&self) -> bool {
        let state = &mut *self.session.state.borrow_mut();
        state.connection.stream(self.id).is_none()
    }

    /// The next head, interim or final.
    pub fn poll_head(&self, cx: &mut Context<'_>) -> Poll<Result<BackendHead, Broken>> {
        let state = &mut *self.session.state.borrow_mut();
        let inbox = state.inbox(self.id);
        match (inbox.heads.pop_front(), inbox.end) {
            (Some(head), _) => Poll::Ready(Ok(head)),
            (None, Some(Err(broken))) => Poll::Ready(Err(broken)),
            (None, _) => inbox.wait(cx),
        }
    }

    /// The content and then any trailers, after the final head.
    pub fn poll_frame(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, Broken>> {
        let state = &mut *self.session.state.borrow_mut();
        let room = MAX_GROWTH_BYTES - state.window_growth_bytes;
        let inbox = state.inbox(self.id);
        let data = take(&mut inbox.data);
        if data.is_empty() {
            let Some(end) = inbox.end else {
                return inbox.wait(cx);
            };
            let trailers = Some(take(&mut inbox.trailers)).filter(|lines| !lines.is_empty());
            return Poll::Ready(end.map(|()| trailers.map(|lines| Frame::Trailers(lines.into()))));
        }
        let growth = inbox.growth.after_read(data.len(), now(), room);
        state.window_growth_bytes += growth;
        state.connection.widen_window(self.id, growth);
        (state.connection).consume(self.id, data.len(), &mut state.output);
        if !state.output.is_empty() {
            state.task.wake();
        }
        Poll::Ready(Ok(Some(Frame::Data(data.into()))))
    }

    /// Tells the back end that nobody wants the response any more.
    pub fn cancel(&self) {
        let state = &mut *self.session.state.borrow_mut();
        (state.connection).reset(self.id, ErrorCode::CANCEL, &mut state.output);
        state
            .inbox(self.id)
            .end(Err(Broken::Reset(ErrorCode::CANCEL)));
        state.task.wake();
    }

    /// Gives the connection no more requests, since it may be dead.
    pub fn retire_connection(&self) {
        self.session.state.borrow_mut().retires_at = now();
    }
}

impl Drop for BackendStream {
    fn drop(&mut self) {
        let state = &mut *self.session.state.borrow_mut();
        (state.connection).reset(self.id, ErrorCode::CANCEL, &mut state.output);
        if let Some(inbox) = state.inboxes.remove(&self.id) {
            state.window_growth_bytes -= inbox.growth.total();
        }
        // A call's deadline may be all that ever notices a frozen back end. A new connection tells.
        if state.last_received <= self.opened && now() - self.opened >= SUSPECT_AFTER {
            state.retires_at = now();
        }
        state.idle_since = now();
        if !state.output.is_empty() || state.inboxes.is_empty() {
            state.task.wake();
        }
    }
}

impl State {
    fn inbox(&mut self, id: StreamId) -> &mut Inbox {
        (self.inboxes.get_mut(&id)).expect("an inbox lives as long as its stream")
    }
}

impl Inbox {
    pub(super) fn push(&mut self, event: Event<'_>, head: &Head) {
        let end = match event {
            Event::Head { ends, .. } => {
                let status = head.status().expect("the engine has checked it");
                if !status.is_interim() || self.heads.len() < MAX_UNREAD_HEADS {
                    self.heads.push_back(BackendHead {
                        status,
                        lines: lines_of(head.fields()),
                        is_whole: ends,
                    });
                }
                ends.then_some(Ok(()))
            }
            Event::Data { bytes, ends, .. } => {
                self.data.extend_from_slice(bytes);
                ends.then_some(Ok(()))
            }
            Event::Trailers { .. } => {
                self.trailers = lines_of(head.fields());
                Some(Ok(()))
            }
            Event::Reset { code, .. } => Some(Err(Broken::Reset(code))),
            Event::GoAway { .. } => None,
        };
        self.end = self.end.or(end);
        self.wake_reader();
    }

    /// A response that has ended stays as it was.
    pub(super) fn end(&mut self, end: Result<(), Broken>) {
        self.end.get_or_insert(end);
        self.wake_reader();
    }

    fn wait<T>(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        self.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

fn lines_of(fields: Fields<'_>) -> Vec<u8> {
    let mut lines = Vec::with_capacity(128);
    fields.copy_if(&mut lines, |_, _| true);
    lines
}
