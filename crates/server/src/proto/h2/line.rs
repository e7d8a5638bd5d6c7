//! Moves bytes between the socket and `h2`, a bounded share in each turn. Nothing is received while
//! earlier input waits, so a client that reads nothing is soon not read either.

use std::mem::take;
use std::rc::Rc;
use std::task::{self, Poll};

use h2::Reason;
use highwater_io::now;

use super::guard::Guard;
use super::shared::Shared;
use crate::proto::socket::{ClientSocket, Ended, Sending};
use crate::telemetry::counters::Counter;

const INPUT_BYTES_A_TURN: usize = 64 << 10;

/// Why a connection ends.
#[derive(Clone, Copy)]
pub enum End {
    /// Either side has finished, and what is written should still arrive.
    Done,
    Broken,
    Flooded,
    /// It has run out of time, or must make room.
    Dismissed,
}

pub struct Line<'a> {
    pub socket: &'a mut ClientSocket,
    pub guard: Guard,
    shared: Rc<Shared>,
    sending: Sending,
}

impl End {
    pub fn of(error: &h2::Error) -> Self {
        match error.reason() {
            Some(Reason::ENHANCE_YOUR_CALM) if error.is_library() => Self::Flooded,
            _ => Self::Done,
        }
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

impl<'a> Line<'a> {
    pub fn new(socket: &'a mut ClientSocket, shared: Rc<Shared>) -> Self {
        Self {
            socket,
            guard: Guard::new(now()),
            shared,
            sending: Sending::default(),
        }
    }

    /// Gives `h2` this turn's input. Returns whether there is any.
    pub fn receive(&mut self, cx: &mut task::Context<'_>) -> Result<bool, End> {
        let shared = &self.shared;
        shared.input_share.set(INPUT_BYTES_A_TURN);
        if !shared.input.borrow().is_empty() {
            return Ok(true);
        }
        if self.socket.input.is_empty() && self.socket.poll_input(cx)?.is_pending() {
            return Ok(false);
        }
        if shared.context.shedding.get().closed && self.socket.peer_has_closed() {
            shared.context.counters.add(Counter::RefusedClientLeft, 1);
            return Err(End::Broken);
        }
        let input = take(&mut self.socket.input);
        self.guard
            .admit(&input, now(), shared.messages.get(), shared.moved.get())
            .map_err(|_| End::Flooded)?;
        shared.input.replace(input);
        Ok(true)
    }

    /// Sends what `h2` has written, and has the task woken when there is more to do.
    pub fn send_and_listen(&mut self, cx: &mut task::Context<'_>) -> Result<(), End> {
        let (socket, shared, sending) = (&mut *self.socket, &self.shared, &mut self.sending);
        let mut has_more = shared.input_share.get() == 0 && !shared.is_backed_up.get();
        let has_output = shared.output.borrow().is_some();
        if has_output && socket.poll_sent(sending, cx)?.is_ready() {
            socket.begin_send(sending, shared.output.take().unwrap_or_default());
            has_more |= shared.is_backed_up.take();
        }
        let wants_input = shared.input.borrow().is_empty() && socket.input.is_empty();
        if wants_input && !socket.is_send_blocked() {
            // The end of the input is met again by the next receive, but a failed send is not.
            match socket.poll_reply(cx) {
                Poll::Ready(Err(Ended::Broken)) => return Err(End::Broken),
                received => has_more |= received.is_ready(),
            }
        } else {
            let is_sent = socket.poll_sent(sending, cx)?.is_ready();
            has_more |= is_sent && shared.output.borrow().is_some();
            has_more |= wants_input && socket.poll_input(cx).is_ready();
        }
        if has_more || (shared.input.borrow().is_empty() && !socket.input.is_empty()) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    pub fn send_last_words(&mut self) {
        let cx = &mut task::Context::from_waker(task::Waker::noop());
        match (
            self.socket.poll_sent(&mut self.sending, cx),
            self.shared.output.take(),
        ) {
            (Poll::Ready(Ok(())), Some(output)) => self.socket.start_send(output),
            _ if self.socket.is_send_blocked() => self.socket.abort(),
            _ => {}
        }
    }
}
