//! What an HTTP/2 connection waits for, and for how long.
//!
//! Only requests and content count as progress, so pings keep no connection open.

use std::mem::replace;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use highwater_http::h2::{ErrorCode, Stream};
use highwater_io::{now, poll_deadline};

use super::End;
use super::streams::{Slot, Streams};
use crate::proto::socket::{ClientSocket, Ended};
use crate::proto::table::State;

/// After a GOAWAY, the time that a client without streams gets to acknowledge it.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Timeouts {
    awaiting: Awaiting,
    since: Instant,
    has_had_request: bool,
    has_timed_out: bool,
    moved_bytes: u64,
    undelivered: u64,
}

/// The streams together wait for the first of these that any of them waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Awaiting {
    /// A handler, or a send that has its own timeout.
    Server,
    Body,
    Window,
    RestOfHead,
    FirstRequest,
    NextRequest,
    GoAwayAck,
}

pub enum Expiry {
    GoAway,
    Continue,
    End(End),
}

impl Timeouts {
    pub fn new() -> Self {
        Self {
            awaiting: Awaiting::RestOfHead,
            since: now(),
            has_had_request: false,
            has_timed_out: false,
            moved_bytes: 0,
            undelivered: 0,
        }
    }

    #[inline]
    pub fn on_request(&mut self) {
        self.has_had_request = true;
        if self.awaiting != Awaiting::Window {
            self.since = now();
        }
    }

    #[inline]
    pub fn poll(&mut self, socket: &ClientSocket, streams: &Streams) -> Poll<Expiry> {
        if socket.is_send_blocked() {
            self.awaiting = Awaiting::Server;
            return Poll::Pending;
        }
        if reset_an_expired_stream(streams) {
            return Poll::Ready(Expiry::Continue);
        }
        let (awaiting, moved_bytes) = (self.awaited(socket, streams), streams.state().moved_bytes);
        let has_moved = replace(&mut self.moved_bytes, moved_bytes) != moved_bytes;
        if replace(&mut self.awaiting, awaiting) != awaiting || has_moved {
            self.since = now();
        }
        let timeouts = socket.context.timeouts.get();
        let (state, limit) = match awaiting {
            Awaiting::Server => {
                socket.set_busy();
                return Poll::Pending;
            }
            Awaiting::FirstRequest | Awaiting::RestOfHead => (State::Stalled, timeouts.head),
            Awaiting::NextRequest => (State::Idle, timeouts.idle),
            // Each body times out by itself first, and gets its 408.
            Awaiting::Body => (State::Stalled, timeouts.stall * 2),
            Awaiting::Window => (State::Reading, timeouts.stall),
            Awaiting::GoAwayAck => (State::Idle, GOAWAY_TIMEOUT),
        };
        let ended = ready!(socket.poll_timeout(state, self.since, limit));
        Poll::Ready(match awaiting {
            _ if ended != Ended::TimedOut => Expiry::End(End::Dismissed),
            Awaiting::FirstRequest | Awaiting::NextRequest => {
                self.has_timed_out = true;
                Expiry::GoAway
            }
            Awaiting::GoAwayAck if socket.undelivered() > 0 => Expiry::End(End::Done),
            Awaiting::Window if self.is_delivering(socket.undelivered()) => {
                self.since = now();
                Expiry::Continue
            }
            _ => Expiry::End(End::Dismissed),
        })
    }

    #[inline]
    fn awaited(&self, socket: &ClientSocket, streams: &Streams) -> Awaiting {
        let connection = &streams.state().connection;
        if connection.is_in_head(&socket.input) {
            Awaiting::RestOfHead
        } else if let Some(awaiting) = connection.streams().iter().map(awaited_by).min() {
            awaiting
        } else if self.has_timed_out || socket.context.connections.is_draining() {
            // A reload closes no idle connection by force: its client may be slow to acknowledge.
            Awaiting::GoAwayAck
        } else if self.has_had_request {
            Awaiting::NextRequest
        } else {
            Awaiting::FirstRequest
        }
    }

    /// A window opens only once the kernel's buffer has reached the client, which can take long.
    fn is_delivering(&mut self, undelivered: u64) -> bool {
        undelivered > 0 && replace(&mut self.undelivered, undelivered) != undelivered
    }
}

fn awaited_by(stream: &Stream<Slot>) -> Awaiting {
    let channel = stream.data.channel.as_ref();
    if stream.data.content.is_some() || channel.is_some_and(|it| it.is_held.get()) {
        Awaiting::Window
    } else if is_discarding(stream)
        || channel.is_some_and(|it| it.upload.borrow().starved_since.is_some())
    {
        Awaiting::Body
    } else {
        Awaiting::Server
    }
}

/// Whether the response is complete, and nobody wants the rest of the request's body. RFC 9113
/// section 8.1 allows a reset at once, but some clients, curl 7.88 among them, then lose the response.
fn is_discarding(stream: &Stream<Slot>) -> bool {
    let channel = stream.data.channel.as_ref();
    stream.is_sent() && !channel.is_some_and(|it| it.upload.borrow().has_reader)
}

/// For a stream that discards a body for too long, or whose window stays shut while others work.
#[inline]
fn reset_an_expired_stream(streams: &Streams) -> bool {
    let timeouts = streams.context.timeouts.get();
    let expiry = |stream: &Stream<Slot>| {
        let (limit, code) = if is_discarding(stream) {
            (timeouts.stall, ErrorCode::NO_ERROR)
        } else if stream.data.content.is_some() && !stream.has_window() {
            (timeouts.quiet, ErrorCode::CANCEL)
        } else {
            return None;
        };
        poll_deadline(stream.data.last_sent? + limit)
            .is_ready()
            .then_some((stream.id(), code))
    };
    let expired = streams.state().connection.streams().iter().find_map(expiry);
    expired
        .inspect(|&(id, code)| streams.reset(id, code))
        .is_some()
}
