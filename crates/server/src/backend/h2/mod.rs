//! An HTTP/2 connection to a back end, which many requests share.
//!
//! One task owns the socket. Each request's [`BackendStream`] appends frames to the shared output,
//! so the requests of one turn leave in one send.

mod stream;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use foldhash::HashMap;
use highwater_http::h2::{self, ErrorCode, Event, Role, Scratch, Settings, StreamId};
use highwater_io::task::TaskId;
use highwater_io::{now, poll_deadline};
use highwater_transport::ClientStream;

use crate::config::KeepAlive;
use stream::Inbox;
pub use stream::{BackendHead, BackendStream, Broken};

const SETTINGS: Settings = Settings {
    // Past this, or the back end's own limit, the pool opens another connection.
    max_streams: 256,
    max_head_bytes: 64 << 10,
    // More than all streams can hold, so a slow client holds back its own stream alone.
    window_bytes: 64 << 20,
};
/// Uploads wait while this much is unsent.
const MAX_OUTPUT_BYTES: usize = 256 << 10;

pub struct Session {
    /// Which address of the back end's host name it leads to.
    pub address: Option<SocketAddr>,
    state: RefCell<State>,
}

struct State {
    connection: h2::Connection<()>,
    output: Vec<u8>,
    /// One for each [`BackendStream`], which can outlive its stream in `connection`.
    inboxes: HashMap<StreamId, Inbox>,
    /// Uploads that wait for a window, or for room in `output`.
    blocked_uploads: Vec<Waker>,
    /// What the windows of the streams have been widened by.
    window_growth_bytes: u32,
    task: TaskId,
    idle_since: Instant,
    last_received: Instant,
    /// When the connection stops taking new requests.
    retires_at: Instant,
}

struct SessionTask {
    session: Rc<Session>,
    transport: ClientStream,
    scratch: Scratch,
    keep_alive: KeepAlive,
}

impl Session {
    /// Returns once the back end has sent its settings, which say how many streams it takes.
    pub async fn start(
        transport: ClientStream,
        address: Option<SocketAddr>,
        keep_alive: KeepAlive,
    ) -> io::Result<Rc<Self>> {
        let mut output = Vec::new();
        let state = RefCell::new(State {
            connection: h2::Connection::new(Role::Client, SETTINGS, now(), &mut output),
            output,
            inboxes: HashMap::default(),
            blocked_uploads: Vec::new(),
            window_growth_bytes: 0,
            task: TaskId::NOBODY,
            idle_since: now(),
            last_received: now(),
            retires_at: now() + keep_alive.age,
        });
        let session = Rc::new(Self { address, state });
        let mut task = SessionTask {
            session: Rc::clone(&session),
            transport,
            scratch: Scratch::default(),
            keep_alive,
        };
        while !session.state.borrow().connection.has_peer_settings() {
            let received = poll_fn(|cx| task.poll_receive(cx)).await;
            received.or(Err(io::Error::other("it does not speak HTTP/2")))?;
        }
        session.state.borrow_mut().task = highwater_io::spawn(task.run());
        Ok(session)
    }

    /// Whether it will never take another request.
    pub fn is_retired(&self) -> bool {
        now() >= self.state.borrow().retires_at
    }

    pub fn has_room(&self) -> bool {
        !self.is_retired() && self.state.borrow().connection.can_open()
    }
}

impl SessionTask {
    async fn run(mut self) {
        let code = poll_fn(|cx| {
            loop {
                match self.poll_receive(cx) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(code)) => return Poll::Ready(code),
                    Poll::Pending => return self.poll_idle().map(|()| ErrorCode::NO_ERROR),
                }
            }
        })
        .await;
        let state = &mut *self.session.state.borrow_mut();
        state.connection.close(code, &mut state.output);
        self.transport.output().append(&mut state.output);
        // The back end is told why, if that takes no waiting.
        let _ = (self.transport).poll_flush(&mut Context::from_waker(Waker::noop()));
    }

    /// Sends the output, receives once, and acts on the frames. An error ends the connection.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ErrorCode>> {
        let state = &mut *self.session.state.borrow_mut();
        let transport = &mut self.transport;
        if !state.output.is_empty()
            && (!transport.is_backed_up() || transport.poll_flush(cx).is_ready())
        {
            transport.output().append(&mut state.output);
            state.wake_uploads();
        }
        if !ready!(transport.poll_fill(cx)).unwrap_or(false) {
            return Poll::Ready(Err(ErrorCode::NO_ERROR));
        }
        state.last_received = now();
        let mut input = transport.input();
        let (len, scratch) = (input.len(), &mut self.scratch);
        while let Some(event) =
            (state.connection).receive(&mut input, scratch, now(), &mut state.output)?
        {
            state.deliver(event, &scratch.head);
        }
        transport.consume(len - input.len());
        if len >= h2::MAX_PAYLOAD_BYTES / 4 {
            transport.socket().expect_bulk();
        }
        state.wake_uploads();
        Poll::Ready(Ok(()))
    }

    fn poll_idle(&self) -> Poll<()> {
        let state = self.session.state.borrow();
        match state.inboxes.is_empty() {
            true => poll_deadline((state.idle_since + self.keep_alive.idle).min(state.retires_at)),
            false => Poll::Pending,
        }
    }
}

impl Drop for SessionTask {
    fn drop(&mut self) {
        let state = &mut *self.session.state.borrow_mut();
        (state.retires_at, state.task) = (now(), TaskId::NOBODY);
        state.connection.abandon_streams();
        for inbox in state.inboxes.values_mut() {
            inbox.end(Err(Broken::ConnectionLost));
        }
        state.wake_uploads();
    }
}

impl State {
    fn deliver(&mut self, event: Event<'_>, head: &h2::Head) {
        match event {
            Event::GoAway { last_id, .. } => {
                self.retires_at = now();
                for (&id, inbox) in self.inboxes.iter_mut().filter(|(id, _)| **id > last_id) {
                    inbox.end(Err(Broken::Reset(ErrorCode::REFUSED_STREAM)));
                    (self.connection).reset(id, ErrorCode::CANCEL, &mut self.output);
                }
            }
            Event::Head { id, .. }
            | Event::Data { id, .. }
            | Event::Trailers { id }
            | Event::Reset { id, .. } => {
                if let Some(inbox) = self.inboxes.get_mut(&id) {
                    inbox.push(event, head);
                }
            }
        }
    }

    fn wake_uploads(&mut self) {
        take(&mut self.blocked_uploads)
            .into_iter()
            .for_each(Waker::wake);
    }
}
