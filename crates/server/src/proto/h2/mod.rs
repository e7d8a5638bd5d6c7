//! HTTP/2 on one connection. `highwater_http::h2` is the protocol, and this task does its I/O.
//!
//! A response that is ready needs no task, and all the frames of a turn leave as one send. A request
//! that has to wait gets a `stream_task`.

mod batch_size;
mod descriptors;
mod queueing;
mod requests;
mod response_head;
mod stream_task;
mod streams;
mod timeouts;
mod upload;

use std::cell::{Cell, OnceCell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{self, Poll, ready};

use highwater_admission::queue::Priority;
use highwater_http::h2::{ErrorCode, Scratch, StreamId};

use super::socket::{ClientSocket, Ended, Sending};
use crate::overload::request_queue::Ticket;
use crate::telemetry::counters::Counter;
use batch_size::BatchSize;
use response_head::HeadCache;
use streams::Streams;
use timeouts::{Expiry, Timeouts};

/// What the HTTP/2 connections of one worker share.
#[derive(Default)]
pub struct WorkerState {
    scratch: RefCell<Scratch>,
    heads: RefCell<HeadCache>,
    /// Response content that streams have fetched and not yet sent.
    fetched_bytes: Cell<usize>,
    /// What the windows of uploads have been widened by.
    upload_window_bytes: Cell<u32>,
    /// Request content that no handler has read yet.
    unread_bytes: Cell<usize>,
}

/// Why a connection ends.
#[derive(Clone, Copy)]
enum End {
    /// Either side has finished, and what is written should still arrive.
    Done,
    /// The client has broken a rule.
    Error(ErrorCode),
    /// It has timed out, or is evicted.
    Dismissed,
    Broken,
}

struct Http2<'a> {
    socket: &'a mut ClientSocket,
    streams: Rc<Streams>,
    sending: Sending,
    batch_size: BatchSize,
    timeouts: Timeouts,
    /// Whether the input holds no whole frame.
    needs_input: bool,
    last_request: StreamId,
    /// Present while the input's requests wait for a turn of the loop.
    ticket: Option<Ticket>,
    /// The lowest among the requests of its last turn. The next ones are not decoded until theirs.
    priority: Priority,
    addresses: OnceCell<Option<(SocketAddr, SocketAddr)>>,
}

pub async fn serve(socket: &mut ClientSocket) {
    socket.context.counters.add(Counter::Http2Connections, 1);
    // The TLS handshake's last send may still be under way.
    if socket.flush().await.is_err() {
        return;
    }
    let mut connection = Http2 {
        streams: Rc::new(Streams::new(&socket.context)),
        sending: Sending::default(),
        batch_size: BatchSize::default(),
        timeouts: Timeouts::new(),
        needs_input: socket.input.is_empty(),
        last_request: 0,
        ticket: None,
        priority: Priority::Normal,
        addresses: OnceCell::new(),
        socket,
    };
    let end = poll_fn(|cx| connection.turn(cx).map(|Err(end)| end)).await;
    Box::pin(connection.end(end)).await;
}

impl Http2<'_> {
    fn turn(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Infallible, End>> {
        if self.needs_input && self.socket.poll_input(cx)?.is_ready() {
            self.needs_input = false;
        }
        if self.socket.should_close() {
            self.streams.go_away();
        }
        if self.ticket.is_some() || !(self.needs_input || self.streams.is_backed_up()) {
            self.take_frames_in_turn(cx)?;
        }
        if let Some(since) = self.ticket.as_ref().map(Ticket::since) {
            return self.wait_for_turn(since, cx);
        }
        if self.streams.is_finished() {
            return Poll::Ready(Err(End::Done));
        }
        if self.send(cx)? | self.listen(cx)? {
            cx.waker().wake_by_ref();
        }
        self.streams.serve_descriptor_queue();
        match ready!(self.timeouts.poll(self.socket, &self.streams)) {
            Expiry::GoAway => self.streams.go_away(),
            Expiry::Continue => {}
            Expiry::End(end) => return Poll::Ready(Err(end)),
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Sends one batch, once the last has gone. Returns whether another can follow at once.
    fn send(&mut self, cx: &mut task::Context<'_>) -> Result<bool, End> {
        if self.streams.has_output() && self.poll_sent(cx)?.is_ready() {
            let (batch, is_full) = self.streams.take_batch(self.batch_size.bytes());
            if is_full {
                self.socket.keep_unsent_short();
            }
            self.batch_size.on_send(is_full);
            self.socket.begin_send(&mut self.sending, batch);
        }
        if let backlog @ 1.. = self.streams.queued_streams() {
            self.socket
                .context
                .requests
                .scheduler()
                .record_backlog(backlog);
        }
        // A short send that nothing waits for is completed by `listen`, without a wake-up.
        let has_output = self.streams.has_output();
        let must_complete = has_output || self.socket.is_send_blocked() || !self.needs_input;
        Ok(must_complete && self.poll_sent(cx)?.is_ready() && has_output)
    }

    fn poll_sent(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Ended>> {
        let sent = self.socket.poll_sent(&mut self.sending, cx);
        match sent {
            Poll::Ready(_) => self.batch_size.on_sent(),
            Poll::Pending if self.socket.is_send_blocked() => self.batch_size.on_blocked(),
            Poll::Pending => {}
        }
        sent
    }

    /// Has the task woken by input. Returns whether there is input to work on already.
    fn listen(&mut self, cx: &mut task::Context<'_>) -> Result<bool, End> {
        if !self.needs_input {
            return Ok(!self.streams.is_backed_up());
        }
        let was_blocked = self.socket.is_send_blocked();
        let received = match was_blocked || self.streams.has_output() {
            true => self.socket.poll_input(cx),
            false => self.socket.poll_reply(cx),
        };
        self.needs_input = received?.is_pending();
        // A send that has only now blocked needs its timeout.
        Ok(!self.needs_input || (!was_blocked && self.socket.is_send_blocked()))
    }

    async fn end(&mut self, end: End) -> Option<()> {
        let code = match end {
            End::Broken => return None,
            End::Done => None,
            End::Error(code) => Some(code),
            End::Dismissed => Some(ErrorCode::NO_ERROR),
        };
        let mut last_frames = self.streams.close(code);
        let is_flood = code == Some(ErrorCode::ENHANCE_YOUR_CALM);
        if is_flood {
            self.socket.context.counters.add(Counter::Http2Floods, 1);
        }
        if is_flood || matches!(end, End::Dismissed) {
            // The client is told why, if that takes no waiting.
            let cx = &mut task::Context::from_waker(task::Waker::noop());
            match self.poll_sent(cx) {
                Poll::Ready(Ok(())) => self.socket.start_send(last_frames),
                _ if self.socket.is_send_blocked() => self.socket.abort(),
                _ => {}
            }
            return None;
        }
        self.socket.flush().await.ok()?;
        if !last_frames.is_empty() {
            last_frames.mark_last();
            self.socket.start_send(last_frames);
            self.socket.flush().await.ok()?;
        }
        self.socket.linger().await;
        Some(())
    }
}

/// The streams' tasks end when they see that their streams are gone.
impl Drop for Http2<'_> {
    fn drop(&mut self) {
        self.streams.close(None);
    }
}

impl From<Ended> for End {
    fn from(ended: Ended) -> Self {
        match ended {
            Ended::Finished => Self::Done,
            Ended::TimedOut | Ended::Broken => Self::Broken,
        }
    }
}
