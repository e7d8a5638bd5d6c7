//! What an HTTP/2 connection is waiting for, and for how long it will.
//!
//! Only requests and content count as progress, so pings keep no connection open.

use std::mem::replace;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use highwater_io::now;

use super::line::{End, Line};
use super::shared::{Role, Shared};
use crate::proto::socket::Ended;
use crate::proto::table::State;

/// After a GOAWAY, the time that a client without streams gets to acknowledge it.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Patience {
    awaiting: Awaiting,
    since: Instant,
    has_had_request: bool,
    /// Whether a GOAWAY has been sent, and whether it was this connection's time that ran out.
    is_leaving: bool,
    has_timed_out: bool,
    moved: u64,
    undelivered: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    /// A handler, or a send that keeps its own time.
    Nothing,
    FirstRequest,
    NextRequest,
    RestOfHead,
    /// Every open stream waits for the client, and some for it to send.
    Body,
    /// Every open stream waits for the client to open a window.
    Window,
    Farewell,
}

pub enum Verdict {
    GoAway,
    Extend,
    End(End),
}

impl Patience {
    pub fn new() -> Self {
        Self {
            awaiting: Awaiting::FirstRequest,
            since: now(),
            has_had_request: false,
            is_leaving: false,
            has_timed_out: false,
            moved: 0,
            undelivered: 0,
        }
    }

    pub fn on_request(&mut self) {
        self.has_had_request = true;
        if self.awaiting != Awaiting::Window {
            self.since = now();
        }
    }

    /// Returns false if it had begun before.
    pub fn begin_leaving(&mut self) -> bool {
        !replace(&mut self.is_leaving, true)
    }

    pub fn poll(&mut self, line: &Line<'_>, shared: &Shared, has_streams: bool) -> Poll<Verdict> {
        let socket = &*line.socket;
        if socket.is_send_blocked() {
            self.awaiting = Awaiting::Nothing;
            return Poll::Pending;
        }
        let awaiting = self.judge(line, shared, has_streams);
        let has_moved = replace(&mut self.moved, shared.moved.get()) != self.moved;
        if replace(&mut self.awaiting, awaiting) != awaiting || has_moved {
            self.since = now();
        }
        let timeouts = shared.context.timeouts.get();
        let (state, limit) = match awaiting {
            Awaiting::Nothing => {
                socket.set_busy();
                return Poll::Pending;
            }
            Awaiting::FirstRequest | Awaiting::RestOfHead => (State::Stalled, timeouts.head),
            Awaiting::NextRequest => (State::Idle, timeouts.idle),
            // Each body times out by itself first, and gets its 408.
            Awaiting::Body => (State::Stalled, timeouts.stall * 2),
            Awaiting::Window => (State::Reading, timeouts.stall),
            Awaiting::Farewell => (State::Idle, FAREWELL),
        };
        let ended = ready!(socket.poll_timeout(state, self.since, limit));
        Poll::Ready(match awaiting {
            _ if ended != Ended::TimedOut => Verdict::End(End::Dismissed),
            Awaiting::FirstRequest | Awaiting::NextRequest => {
                self.has_timed_out = true;
                Verdict::GoAway
            }
            Awaiting::Farewell if socket.undelivered() > 0 => Verdict::End(End::Done),
            Awaiting::Window if self.is_delivering(socket.undelivered()) => {
                self.since = now();
                Verdict::Extend
            }
            _ => Verdict::End(End::Dismissed),
        })
    }

    fn judge(&self, line: &Line<'_>, shared: &Shared, has_streams: bool) -> Awaiting {
        let starved = shared.count(Role::Starved);
        // A reload cuts no idle connection: its client may be slow to acknowledge.
        let is_ending = self.has_timed_out || shared.context.connections.is_draining();
        if line.guard.is_in_head() {
            Awaiting::RestOfHead
        } else if shared.count(Role::Exchange) > shared.count(Role::Held) + starved {
            Awaiting::Nothing
        } else if starved > 0 {
            Awaiting::Body
        } else if has_streams {
            Awaiting::Window
        } else if is_ending {
            Awaiting::Farewell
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
