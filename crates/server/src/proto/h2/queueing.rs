//! Gives a connection's requests their turn of the loop, or refuses them when they are overdue.

use std::convert::Infallible;
use std::rc::Rc;
use std::task::{self, Poll, ready};
use std::time::Instant;

use highwater_admission::worker::Delay;
use highwater_http::h2::ErrorCode;
use highwater_io::poll_deadline;

use super::requests::Treatment;
use super::{End, Http2};
use crate::proto::socket::Ended;
use crate::telemetry::counters::Counter;

/// No more input than this is read ahead of the frames that have been taken. It is more than
/// one upload may send unasked.
const MAX_READ_AHEAD_BYTES: usize = 96 * 1024;

impl Http2<'_> {
    /// Takes the frames of the input, unless their requests have to wait.
    #[inline]
    pub(super) fn take_frames_in_turn(&mut self, cx: &mut task::Context<'_>) -> Result<(), End> {
        // A new connection has waited in the listen queue, and its handshake is paid for.
        let is_first = self.last_request == 0;
        let may_start = is_first || self.socket.context.requests.scheduler().may_start();
        if self.ticket.is_some() || !may_start {
            return self.take_frames_when_due(cx);
        }
        if self.take_frames(Treatment::ANSWER)? > 0 {
            self.socket.context.requests.scheduler().record_start();
        }
        Ok(())
    }

    /// Goes on sending while the input, which began to wait at `since`, is left unread. A connection
    /// left unread for as long as a client may stall is dismissed.
    pub(super) fn wait_for_turn(
        &mut self,
        since: Instant,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<Infallible, End>> {
        if self.send(cx)? {
            cx.waker().wake_by_ref();
        }
        self.streams.serve_descriptor_queue();
        if !self.socket.is_send_blocked() {
            self.socket.set_busy();
        }
        let context = &self.socket.context;
        ready!(poll_deadline(since + context.timeouts.get().stall));
        context.counters.add(Counter::RefusedWaitedTooLong, 1);
        Poll::Ready(Err(End::Dismissed))
    }

    #[cold]
    fn take_frames_when_due(&mut self, cx: &mut task::Context<'_>) -> Result<(), End> {
        let context = Rc::clone(&self.socket.context);
        let ticket = match self.ticket.take() {
            Some(ticket) => ticket,
            None if !(self.streams.state().connection).has_request(&self.socket.input) => {
                return self.take_frames(Treatment::ANSWER).map(drop);
            }
            None => {
                self.socket.input.shrink();
                context.requests.push(self.priority)
            }
        };
        let taken = match ticket.delay() {
            None => {
                // A response or an upload in progress needs the frames that follow.
                ticket.keep_reading(!self.is_idle());
                self.ticket = Some(ticket);
                return Ok(());
            }
            Some(Delay::Short) => self.take_frames(Treatment::ANSWER),
            Some(Delay::OverTarget) => {
                self.read_ahead(cx)?;
                self.take_frames(Treatment::ANSWER)
            }
            Some(Delay::Late) => {
                self.read_ahead(cx)?;
                self.take_late_frames(false)
            }
            Some(Delay::Overdue) => context.requests.run_overdue(&ticket, || {
                let refused = self.take_overdue_frames(cx);
                (refused, refused.unwrap_or(1))
            }),
        };
        taken.map(drop)
    }

    /// Returns how many requests were turned away.
    fn take_overdue_frames(&mut self, cx: &mut task::Context<'_>) -> Result<usize, End> {
        let before = self.count_opens_and_resets();
        self.read_ahead(cx)?;
        if self.is_idle() && self.socket.input.len() >= MAX_READ_AHEAD_BYTES {
            // GOAWAY refuses all that has gathered, without decoding it.
            (self.socket.context.counters).add(Counter::RefusedWaitedTooLong, 1);
            return Err(End::Error(ErrorCode::NO_ERROR));
        }
        // Refusing a client that has only waited for its replies sheds nothing: it would ask again.
        let refuses = !self.is_idle() || self.count_opens_and_resets() > before;
        let requests = self.take_late_frames(refuses)?;
        Ok(if refuses { requests } else { 0 })
    }

    fn take_late_frames(&mut self, refuses: bool) -> Result<usize, End> {
        let cancelled = &self.streams.state().connection.resets(&self.socket.input);
        if cancelled.last() > Some(&self.last_request) {
            self.socket.context.requests.scheduler().record_abandoned();
        }
        self.take_frames(Treatment { cancelled, refuses })
    }

    fn is_idle(&self) -> bool {
        self.streams.state().connection.streams().is_empty()
    }

    fn count_opens_and_resets(&self) -> usize {
        (self.streams.state().connection).count_opens_and_resets(&self.socket.input)
    }

    /// Adds what has arrived during the wait: more requests, which cost less together, or resets.
    fn read_ahead(&mut self, cx: &mut task::Context<'_>) -> Result<(), End> {
        self.socket.expect_input();
        while self.socket.input.len() < MAX_READ_AHEAD_BYTES && self.socket.may_have_input() {
            match self.socket.poll_input(cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Pending => break,
                Poll::Ready(Err(Ended::Finished)) if !self.socket.peer_has_given_up() => break,
                Poll::Ready(Err(_)) => {
                    self.socket.context.record_client_left();
                    return Err(End::Broken);
                }
            }
        }
        Ok(())
    }
}
