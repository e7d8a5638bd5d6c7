//! A client's socket with its timeouts: every wait for the client ends, and is known to the connection table.

mod duplex;

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use highwater_io::task::{BULK_BYTES, set_remaining};
use highwater_io::{Buffer, Outgoing, Socket, now, poll_deadline, tcp};
use highwater_transport::ServerStream;
use highwater_transport::tls::{Established, Protocol};

use super::Context;
use super::peer::Peer;
use super::table::{Slot, State};
use crate::message::{ClientCertificate, Trace};
use crate::overload::has_given_up;
pub use duplex::Sending;

/// At shutdown, the time that a request already on its way gets to arrive.
const DRAIN_GRACE: Duration = Duration::from_millis(100);
/// A lingering close ends when the client has been quiet for this long.
const LINGER_QUIET: Duration = Duration::from_secs(2);

/// A blocked send is first checked for progress this soon: by then the client's window has filled.
const FIRST_PROGRESS_CHECK: Duration = Duration::from_millis(250);

/// `TCP_NOTSENT_LOWAT` for a download is this, or half of what the connection has sent. The kernel
/// would otherwise buffer megabytes for a client that reads nothing.
const MIN_UNSENT_BYTES: u64 = 16 * 1024;
/// A connection that has sent this much may fill its send buffer.
const UNLIMITED_AFTER_BYTES: u64 = 2 << 20;

/// What the connection expects of its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    FirstRequest,
    NextRequest,
    RestOfHead,
    Close,
}

/// Why a wait for the client ended without input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// The client has sent all that it will.
    Finished,
    TimedOut,
    /// The connection failed, or must make room. Nothing more can be sent.
    Broken,
}

pub struct ClientSocket {
    stream: ServerStream,
    pub context: Rc<Context>,
    pub peer: Peer,
    /// Received and not yet consumed.
    pub input: Buffer,
    /// When the present wait began.
    since: Instant,
    slot: Slot,
    unsent: UnsentLimit,
}

/// The state of the socket's `TCP_NOTSENT_LOWAT`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UnsentLimit {
    /// The limit follows what the connection has sent.
    Growing,
    Lifted,
    Lowest,
}

/// What a blocked send had delivered when it was last looked at.
struct Progress {
    mark: u64,
    next_check: Instant,
    /// The bytes of the response that follow this send.
    later: u64,
}

impl ClientSocket {
    pub fn new(socket: Socket, peer: Peer, context: Rc<Context>) -> Self {
        let slot = context.connections.enter();
        Self {
            stream: ServerStream::new(socket),
            context,
            peer,
            input: Buffer::default(),
            since: now(),
            slot,
            unsent: UnsentLimit::Growing,
        }
    }

    pub fn set_client_certificate(&self, certificate: Rc<ClientCertificate>) {
        (self.context.connections).set_client_certificate(self.slot, certificate);
    }

    /// Begins the trace of a request on this connection.
    #[inline]
    pub fn trace(&self) -> Trace {
        Trace {
            certificate: self.context.connections.client_certificate(self.slot),
            ..Trace::default()
        }
    }

    /// Goes on under TLS. `reply` is the handshake's last.
    pub fn secure(&mut self, established: Established, reply: Outgoing) {
        let input = std::mem::take(&mut self.input);
        self.stream.secure(established, reply, input);
        self.peer.is_secure = true;
        self.restart_clock();
    }

    /// The protocol that TLS negotiated, if it did.
    pub fn alpn(&self) -> Option<Protocol> {
        self.stream.alpn()
    }

    /// Starts the clock for the waits that follow.
    #[inline]
    pub fn restart_clock(&mut self) {
        self.since = now();
    }

    /// Begins a send, which the next receive or flush completes.
    #[inline]
    pub fn start_send(&mut self, outgoing: Outgoing) {
        if outgoing.len() > BULK_BYTES {
            self.limit_unsent();
        }
        self.stream.start_send(outgoing);
    }

    /// Has the kernel hold little that it has not sent, for a protocol that reorders its output.
    pub fn keep_unsent_short(&mut self) {
        if std::mem::replace(&mut self.unsent, UnsentLimit::Lowest) != UnsentLimit::Lowest {
            let _ = tcp::limit_unsent(self.stream.as_fd(), MIN_UNSENT_BYTES as u32);
        }
    }

    /// Says that input may have arrived of which the loop has had no event.
    pub fn expect_input(&self) {
        self.stream.expect_input();
    }

    /// Whether a receive may find input, or its end, without waiting.
    pub fn may_have_input(&self) -> bool {
        self.stream.has_input() || self.stream.peer_has_closed()
    }

    /// Says that more input is coming than one ordinary receive takes.
    pub fn expect_bulk(&self) {
        self.stream.expect_bulk();
    }

    #[cold]
    fn limit_unsent(&mut self) {
        let limit;
        (self.unsent, limit) = match (self.unsent, self.bytes_sent()) {
            (UnsentLimit::Lifted | UnsentLimit::Lowest, _) => return,
            (_, UNLIMITED_AFTER_BYTES..) => (UnsentLimit::Lifted, 0),
            (_, sent) => (UnsentLimit::Growing, MIN_UNSENT_BYTES.max(sent / 2)),
        };
        // A Unix socket has no such limit, and a small buffer.
        let _ = tcp::limit_unsent(self.stream.as_fd(), limit as u32);
    }

    /// Completes the last send, then adds the client's next bytes to the input.
    pub async fn receive(&mut self, awaiting: Awaiting) -> Result<(), Ended> {
        while !poll_fn(|cx| self.poll_receive(awaiting, cx)).await? {
            self.flush().await?;
        }
        Ok(())
    }

    /// Waits until the kernel has all of the last send, for as long as the client keeps reading.
    pub fn flush(&mut self) -> impl Future<Output = Result<(), Ended>> {
        // As an `async fn` it would make every idle connection 16 bytes larger.
        self.flush_before(0)
    }

    /// A flush of part of a response, of which `later` bytes are still to come.
    pub async fn flush_before(&mut self, later: u64) -> Result<(), Ended> {
        self.restart_clock();
        let mut progress = Progress {
            mark: 0,
            next_check: now() + FIRST_PROGRESS_CHECK,
            later,
        };
        poll_fn(|cx| self.poll_flush(&mut progress, cx)).await?;
        set_remaining(0);
        self.restart_clock();
        self.context.connections.set_busy(self.slot);
        Ok(())
    }

    /// Whether the client should be told that this connection takes no further request.
    #[inline]
    pub fn should_close(&self) -> bool {
        self.context.connections.should_close(self.slot)
    }

    pub fn close_after_next_response(&self) {
        self.context.connections.mark_stale(self.slot);
    }

    /// Whether the client has stopped waiting for its response. A half-close is not that.
    pub fn peer_has_given_up(&self) -> bool {
        tcp::Info::of(self.stream.as_fd()).is_ok_and(|info| has_given_up(&info))
    }

    /// Whether the client has closed even its sending half. The kernel may know before the loop.
    pub fn peer_has_left(&self) -> bool {
        let info = tcp::Info::of(self.stream.as_fd());
        self.stream.peer_has_closed()
            || info.is_ok_and(|info| info.peer_finished() || info.was_reset())
    }

    pub fn reset_on_close(&self) {
        self.stream.reset_on_close();
    }

    pub fn bytes_sent(&self) -> u64 {
        self.stream.bytes_sent()
    }

    pub fn has_unread_input(&self) -> bool {
        !self.input.is_empty() || self.stream.has_input()
    }

    /// Sends the FIN and discards what the client still sends. Closing on unread bytes would send
    /// a reset, which can destroy the response before it is read (RFC 9112, section 9.6).
    pub async fn linger(&mut self) {
        let give_up = now() + self.context.timeouts.get().stall;
        let mut open = self.stream.shutdown().is_ok();
        while open && now() < give_up {
            self.input = Buffer::default();
            self.restart_clock();
            open = match self.receive(Awaiting::Close).await {
                Ok(()) => true,
                Err(Ended::TimedOut) => self.undelivered() > 0,
                Err(_) => false,
            };
        }
    }

    /// Ready with `false` if the last send is blocked, and needs a flush with its own timeout.
    #[inline]
    fn poll_receive(
        &mut self,
        awaiting: Awaiting,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<bool, Ended>> {
        let connections = &self.context.connections;
        match self.stream.poll_reply(cx) {
            Poll::Ready(Ok(Some(bytes))) => {
                self.input.append(bytes);
                connections.set_busy(self.slot);
                return Poll::Ready(Ok(true));
            }
            Poll::Ready(Ok(None)) => return Poll::Ready(Err(Ended::Finished)),
            Poll::Ready(Err(_)) => return Poll::Ready(Err(Ended::Broken)),
            Poll::Pending if self.stream.is_send_blocked() => return Poll::Ready(Ok(false)),
            Poll::Pending => {}
        }
        let state = if awaiting == Awaiting::NextRequest {
            State::Idle
        } else {
            State::Stalled
        };
        if !connections.wait(self.slot, state, self.since) {
            connections.count_evicted(state);
            return Poll::Ready(Err(Ended::Broken));
        }
        poll_deadline(self.deadline(awaiting)).map(|()| Err(Ended::TimedOut))
    }

    #[inline]
    fn deadline(&self, awaiting: Awaiting) -> Instant {
        let timeouts = self.context.timeouts.get();
        let draining = self.context.connections.is_draining();
        self.since
            + match awaiting {
                Awaiting::FirstRequest | Awaiting::NextRequest if draining => DRAIN_GRACE,
                Awaiting::FirstRequest | Awaiting::RestOfHead => timeouts.head,
                Awaiting::NextRequest => timeouts.idle,
                Awaiting::Close => LINGER_QUIET,
            }
    }

    fn poll_flush(
        &mut self,
        progress: &mut Progress,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<(), Ended>> {
        let sent_before = self.stream.bytes_sent();
        let flushed = self.stream.poll_flush(cx);
        if flushed.is_pending() && self.bytes_sent() > sent_before.max(2 * MIN_UNSENT_BYTES) {
            self.limit_unsent();
        }
        if let Poll::Ready(result) = flushed {
            return Poll::Ready(result.map_err(|_| Ended::Broken));
        }
        if !self.stream.is_send_blocked() {
            return Poll::Pending;
        }
        set_remaining(self.stream.bytes_unsent() + progress.later);
        if self.stream.bytes_sent() != sent_before {
            self.restart_clock();
        }
        let stall = self.context.timeouts.get().stall;
        let evicted = !self
            .context
            .connections
            .wait(self.slot, State::Reading, self.since);
        if evicted || now() >= progress.next_check {
            progress.next_check = now() + stall / 4;
            if self.has_delivered_more(progress) {
                self.restart_clock();
                self.context
                    .connections
                    .wait(self.slot, State::Reading, self.since);
            } else if evicted || now() - self.since >= stall {
                // Or the kernel would go on holding the bytes that this client does not want.
                self.stream.reset_on_close();
                if evicted {
                    self.context.connections.count_evicted(State::Reading);
                }
                return Poll::Ready(Err(Ended::Broken));
            }
        }
        let _ = poll_deadline(progress.next_check);
        Poll::Pending
    }

    /// A large send buffer can take a slow reader minutes to empty, with no event meanwhile. So
    /// progress is what has left the buffer, not what has entered it.
    fn has_delivered_more(&self, progress: &mut Progress) -> bool {
        let mark = self.stream.bytes_sent().wrapping_sub(self.undelivered());
        std::mem::replace(&mut progress.mark, mark) != mark
    }

    pub fn undelivered(&self) -> u64 {
        tcp::send_queue(self.stream.as_fd()).map_or(0, u64::from)
    }
}

impl Drop for ClientSocket {
    fn drop(&mut self) {
        self.peer.release(&self.context);
        self.context.connections.leave(self.slot);
    }
}
