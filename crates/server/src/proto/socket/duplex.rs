//! A socket's two directions as separate polls, for a connection that sends and receives at once.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use highwater_io::task::set_remaining;
use highwater_io::{Buffer, Outgoing, now, poll_deadline};
use socket2::SockRef;

use super::{ClientSocket, Ended, FIRST_PROGRESS_CHECK, Progress};
use crate::proto::table::State;

/// The send that is under way, if there is one.
#[derive(Default)]
pub struct Sending(Option<Progress>);

impl Sending {
    pub fn is_idle(&self) -> bool {
        self.0.is_none()
    }
}

impl ClientSocket {
    /// Begins a send, which [`Self::poll_sent`] completes.
    pub fn begin_send(&mut self, sending: &mut Sending, outgoing: Outgoing) {
        self.start_send(outgoing);
        self.restart_clock();
        sending.0 = Some(Progress {
            mark: 0,
            next_check: now() + FIRST_PROGRESS_CHECK,
            later: 0,
        });
    }

    /// Ready when the kernel has all of the send. It fails once the client has stopped reading.
    pub fn poll_sent(
        &mut self,
        sending: &mut Sending,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<(), Ended>> {
        if let Some(progress) = &mut sending.0 {
            ready!(self.poll_flush(progress, cx))?;
            sending.0 = None;
            set_remaining(0);
            self.set_busy();
        }
        Poll::Ready(Ok(()))
    }

    /// Adds the client's next bytes to the input, however long they take.
    pub fn poll_input(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Ended>> {
        self.stream
            .poll_recv(cx)
            .map(|received| self.keep(received))
    }

    /// As [`Self::poll_input`], and also completes the last send without a wake-up of its own.
    pub fn poll_reply(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Ended>> {
        self.stream
            .poll_reply(cx)
            .map(|received| self.keep(received))
    }

    fn keep(&mut self, received: io::Result<Option<Buffer>>) -> Result<(), Ended> {
        let received = received.map_err(|_| Ended::Broken)?;
        self.input.append(received.ok_or(Ended::Finished)?);
        Ok(())
    }

    pub fn is_send_blocked(&self) -> bool {
        self.stream.is_send_blocked()
    }

    /// Ready when a wait for the client has lasted `limit`, or must end to make room.
    pub fn poll_timeout(&self, state: State, since: Instant, limit: Duration) -> Poll<Ended> {
        let connections = &self.context.connections;
        if !connections.wait(self.slot, state, since) {
            connections.count_evicted(state);
            return Poll::Ready(Ended::Broken);
        }
        poll_deadline(since + limit).map(|()| Ended::TimedOut)
    }

    /// Notes that the server is not waiting for the client, so the connection is not evicted.
    pub fn set_busy(&self) {
        self.context.connections.set_busy(self.slot);
    }

    /// Sends the FIN. Flush first.
    pub fn close_sending_half(&mut self) -> Result<(), Ended> {
        self.stream.shutdown().map_err(|_| Ended::Broken)
    }

    /// Has the connection end with a reset, which no client takes for the end of a body.
    pub fn abort(&self) {
        self.stream.reset_on_close();
    }

    /// The client's end and ours.
    pub fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let fd = self.stream.as_fd();
        let socket = SockRef::from(&fd);
        let client = socket.peer_addr().ok()?.as_socket()?;
        Some((client, socket.local_addr().ok()?.as_socket()?))
    }
}
