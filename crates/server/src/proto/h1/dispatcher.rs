//! Drives the socket while a request is pending. Whatever the request waits for, the dispatcher
//! keeps sending what is ready, feeding the request's body, and watching for a client that stalls
//! or leaves.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::mem::take;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_http::{Refusal, RequestHead, Status, Version};
use highwater_io::{Outgoing, now, poll_deadline};

use super::BATCH_BYTES;
use super::request_body::RequestBody;
use crate::message::Sender;
use crate::overload::HALF_CLOSE_WITHIN;
use crate::proto::encode;
use crate::proto::refusal::BODY_STALLED;
use crate::proto::socket::{ClientSocket, Ended, Sending};
use crate::proto::table::State;

/// A client that has half closed cannot show that it is still there, so it has a shorter timeout.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(2);
/// The most rounds of handler and socket work that one request gets in a turn of the loop.
const ROUNDS: usize = 8;

/// Shared between the exchange and the handler's [`Sender`].
pub struct Dispatcher<'a>(RefCell<Client<'a>>);

pub struct Client<'a> {
    pub socket: &'a mut ClientSocket,
    pub batch: &'a mut Option<Outgoing>,
    pub sending: Sending,
    pub phase: Phase,
    /// Whether the client waits for `100 Continue`.
    pub is_owed_continue: bool,
    request_body: Option<Rc<RefCell<RequestBody>>>,
    takes_interim: bool,
    /// When bytes last moved, either way.
    moved: Instant,
    heard: Instant,
    /// Since when the body has been waited for.
    starved: Option<Instant>,
    closed: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The handler has yet to answer, and has its own timeouts.
    Handling,
    /// The handler has answered. What it leaves of the body is discarded.
    Responding,
    Tunnel,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        socket: &'a mut ClientSocket,
        batch: &'a mut Option<Outgoing>,
        request: &RequestHead<'_>,
        request_body: Option<Rc<RefCell<RequestBody>>>,
    ) -> Self {
        let has_begun = request_body
            .as_ref()
            .is_some_and(|it| it.borrow().has_input());
        Self(RefCell::new(Client {
            socket,
            batch,
            sending: Sending::default(),
            phase: Phase::Handling,
            is_owed_continue: request.expects_continue && !has_begun,
            request_body,
            takes_interim: request.version == Version::Http11,
            moved: now(),
            heard: now(),
            starved: None,
            closed: None,
        }))
    }

    pub fn client(&self) -> RefMut<'_, Client<'a>> {
        self.0.borrow_mut()
    }

    /// Drives the socket until `step` is ready. What the last step adds to the batch stays
    /// there, so that it can leave together with what follows.
    pub fn until<T>(
        &self,
        mut step: impl FnMut(&mut task::Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = Result<T, Ended>> {
        poll_fn(move |cx| {
            for _ in 0..ROUNDS {
                if let Poll::Ready(output) = step(cx) {
                    self.client().socket.set_busy();
                    return Poll::Ready(Ok(output));
                }
                if !self.client().poll_io(cx)? {
                    return Poll::Pending;
                }
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }

    /// Waits for the end of the request, which its reader takes or else is discarded.
    pub async fn finish_request(&self) -> Result<Result<(), Refusal>, Ended> {
        self.until(|_| self.client().outcome().map_or(Poll::Pending, Poll::Ready))
            .await
    }
}

impl Sender for Dispatcher<'_> {
    fn send_interim(&self, status: Status, fields: Bytes) {
        let client = &mut *self.client();
        let is_wanted = match status {
            Status::CONTINUE => take(&mut client.is_owed_continue),
            Status::SWITCHING_PROTOCOLS => false,
            _ => client.takes_interim && client.batched() < BATCH_BYTES,
        };
        if is_wanted {
            let out = client.batch.get_or_insert_default().bytes();
            encode::interim(status, &fields, out);
        }
    }

    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.client().socket.addresses()
    }
}

impl Client<'_> {
    pub fn request_body(&self) -> Option<RefMut<'_, RequestBody>> {
        self.request_body
            .as_ref()
            .map(|request_body| request_body.borrow_mut())
    }

    /// How the request ended, once it has.
    pub fn outcome(&self) -> Option<Result<(), Refusal>> {
        self.request_body()
            .map_or(Some(Ok(())), |request_body| request_body.outcome())
    }

    pub fn batched(&self) -> u64 {
        self.batch.as_ref().map_or(0, Outgoing::len)
    }

    pub fn send_continue(&mut self) {
        if take(&mut self.is_owed_continue) {
            let out = self.batch.get_or_insert_default().bytes();
            encode::interim(Status::CONTINUE, b"", out);
        }
    }

    /// Ready when the kernel has everything.
    pub fn poll_drained(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Ended>> {
        self.send(cx)?;
        if self.sending.is_idle() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    /// Returns whether anything changed that a step may be waiting for.
    fn poll_io(&mut self, cx: &mut task::Context<'_>) -> Result<bool, Ended> {
        let has_received = self.receive(cx)?;
        let is_starved = self.is_starved();
        if is_starved {
            self.send_continue();
        } else {
            self.starved = None;
        }
        if self.send(cx)? || has_received {
            return Ok(true);
        }
        // A send has a timeout of its own, and the client may need its bytes to go on.
        if !self.sending.is_idle() {
            self.starved = None;
            return Ok(false);
        }
        self.check_timeouts(is_starved)
    }

    fn send(&mut self, cx: &mut task::Context<'_>) -> Result<bool, Ended> {
        let mut has_made_room = false;
        let was_busy = !self.sending.is_idle();
        loop {
            let was_idle = self.sending.is_idle();
            if self.socket.poll_sent(&mut self.sending, cx)?.is_pending() {
                return Ok(has_made_room);
            }
            if !was_idle {
                self.moved = now();
            }
            let Some(batch) = self.batch.take() else {
                return Ok(has_made_room || was_busy);
            };
            has_made_room |= batch.len() >= BATCH_BYTES;
            self.socket.begin_send(&mut self.sending, batch);
        }
    }

    fn receive(&mut self, cx: &mut task::Context<'_>) -> Result<bool, Ended> {
        let has_input = match self.request_body() {
            Some(mut request_body) => {
                if self.phase != Phase::Handling
                    && !request_body.has_reader
                    && request_body.discard()
                {
                    return Ok(true);
                }
                request_body.has_input()
            }
            None => !self.socket.input.is_empty(),
        };
        // With input in hand, reading on would lift the client's back-pressure.
        if has_input || self.closed.is_some() {
            return Ok(false);
        }
        let Poll::Ready(received) = self.socket.poll_input(cx) else {
            return Ok(false);
        };
        match received {
            Ok(()) => {
                (self.moved, self.heard, self.starved) = (now(), now(), None);
                self.is_owed_continue = false;
                self.socket.restart_clock();
            }
            Err(Ended::Finished) => self.closed = Some(now()),
            Err(broken) => return Err(broken),
        }
        match (&self.request_body, received) {
            (Some(request_body), Ok(())) => {
                request_body.borrow_mut().feed(take(&mut self.socket.input))
            }
            (Some(request_body), Err(_)) => request_body.borrow_mut().finish(),
            (None, _) => {}
        }
        Ok(true)
    }

    /// Whether the exchange waits for more of the request's body.
    fn is_starved(&self) -> bool {
        self.request_body().is_some_and(|request_body| {
            let is_discarded = self.phase == Phase::Responding && !request_body.has_reader;
            (request_body.is_awaited() || is_discarded)
                && self.phase != Phase::Tunnel
                && request_body.outcome().is_none()
        })
    }

    fn check_timeouts(&mut self, is_starved: bool) -> Result<bool, Ended> {
        let timeouts = self.socket.context.timeouts.get();
        let ended = if is_starved {
            let since = *self.starved.get_or_insert(now());
            let ended = self
                .socket
                .poll_timeout(State::Stalled, since, timeouts.stall);
            if let (Poll::Ready(Ended::TimedOut), Some(mut request_body)) =
                (ended, self.request_body())
            {
                request_body.fail(BODY_STALLED);
                return Ok(true);
            }
            ended
        } else if self.phase == Phase::Tunnel {
            self.socket
                .poll_timeout(State::Idle, self.moved, timeouts.quiet)
        } else if self.has_left() {
            Poll::Ready(Ended::Broken)
        } else {
            self.socket.set_busy();
            match self.phase {
                Phase::Handling => Poll::Pending,
                _ => poll_deadline(self.moved + timeouts.quiet).map(|()| Ended::TimedOut),
            }
        };
        match ended {
            Poll::Ready(ended) => Err(ended),
            Poll::Pending => Ok(false),
        }
    }

    fn has_left(&self) -> bool {
        self.closed.is_some_and(|closed| {
            closed > self.heard + HALF_CLOSE_WITHIN
                || self.socket.context.shedding.get().cold
                || poll_deadline(self.moved + HALF_CLOSED_TIMEOUT).is_ready()
        })
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        if let Some(request_body) = &self.request_body {
            self.socket.input = request_body.borrow_mut().close();
        }
    }
}
