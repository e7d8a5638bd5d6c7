//! The admin thread's loop. With no connection it has no timer, and sleeps.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use highwater_io::task::{Order, TaskId};
use highwater_io::{DriverKind, EventLoop, Listener, Options, Socket};

use super::ServerView;
use super::access::Caller;
use super::exchange;

pub const MAX_CONNECTIONS: usize = 32;
/// For a whole request and response.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
/// At the connection limit, connections this old are closed, so silent clients cannot lock out a
/// health probe.
const EVICTION_AGE: Duration = Duration::from_millis(250);
/// How soon to retry when connections wait and none could be accepted.
const RETRY: Duration = Duration::from_millis(20);

pub struct Server {
    view: Arc<ServerView>,
    is_open: bool,
    /// The oldest first.
    connections: VecDeque<Connection>,
    /// `None` once a successor has it.
    listener: Option<Listener>,
    is_closing: Arc<AtomicBool>,
    // Last, since a listener must be dropped before its loop.
    event_loop: EventLoop,
}

/// Stops the server from accepting. It can be used from any thread.
pub struct Closer(Arc<AtomicBool>, Waker);

impl Closer {
    pub fn close(self) {
        self.0.store(true, Ordering::SeqCst);
        self.1.wake();
    }
}

struct Connection {
    began: Instant,
    task: TaskId,
    /// Lives as long as the task.
    deadline: Weak<Cell<Instant>>,
}

impl Server {
    pub fn new(socket: Arc<OwnedFd>, is_open: bool, view: Arc<ServerView>) -> io::Result<Self> {
        // io_uring would use locked memory that the workers may need.
        let event_loop = EventLoop::new(Options {
            driver: DriverKind::Epoll,
            ..Options::default()
        })?;
        Ok(Self {
            view,
            is_open,
            connections: VecDeque::new(),
            listener: Some(Listener::new(socket)?),
            is_closing: Arc::default(),
            event_loop,
        })
    }

    pub fn closer(&self) -> Closer {
        Closer(Arc::clone(&self.is_closing), self.event_loop.waker())
    }

    /// Returns only if the loop fails.
    pub fn run(mut self) -> io::Error {
        loop {
            let retry = self.ready_listener().map(|_| Instant::now() + RETRY);
            match self.event_loop.get_events(retry) {
                Ok(now) => self.accept(now),
                Err(error) => return error,
            }
            self.event_loop.work(Order::Ready);
        }
    }

    fn ready_listener(&self) -> Option<&Listener> {
        self.listener.as_ref().filter(|it| it.is_ready())
    }

    fn accept(&mut self, now: Instant) {
        if self.is_closing.load(Ordering::SeqCst) {
            self.listener = None;
        }
        self.connections
            .retain(|connection| connection.deadline.strong_count() > 0);
        while let Some(listener) = self.ready_listener() {
            if self.connections.len() >= MAX_CONNECTIONS {
                return self.make_room(now);
            }
            let Ok(Some((fd, peer))) = listener.accept(true) else {
                return;
            };
            self.begin(fd, peer, now);
        }
    }

    fn make_room(&self, now: Instant) {
        for connection in self
            .connections
            .iter()
            .take_while(|connection| now - connection.began >= EVICTION_AGE)
        {
            if let Some(deadline) = connection.deadline.upgrade() {
                deadline.set(now);
                connection.task.wake();
            }
        }
    }

    fn begin(&mut self, fd: OwnedFd, peer: Option<SocketAddr>, now: Instant) {
        let caller = peer.map_or(Caller::Unix, |peer| {
            let ours = socket2::SockRef::from(&fd)
                .local_addr()
                .ok()
                .and_then(|at| at.as_socket());
            Caller::tcp(peer.ip(), ours.map(|ours| ours.ip()), self.is_open)
        });
        let (socket, view) = (Socket::new(fd), Arc::clone(&self.view));
        let deadline = Rc::new(Cell::new(now + EXCHANGE_TIMEOUT));
        let weak_deadline = Rc::downgrade(&deadline);
        let task = highwater_io::spawn(async move {
            let mut exchange = pin!(exchange::serve(&socket, caller, &view));
            poll_fn(|cx| match exchange.as_mut().poll(cx) {
                // A connection that broke concerns nobody else.
                Poll::Ready(_) => Poll::Ready(()),
                Poll::Pending => highwater_io::poll_deadline(deadline.get()),
            })
            .await;
        });
        self.connections.push_back(Connection {
            began: now,
            task,
            deadline: weak_deadline,
        });
    }
}
