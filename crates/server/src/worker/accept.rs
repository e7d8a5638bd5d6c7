//! The accept phase: takes connections from the listeners, within the turn's limit and the room
//! that is left. What it does not take waits in the kernel's queue and costs the loop nothing.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_io::{Listener, Socket, tcp};
use rustix::io::Errno;

use super::Settings;
use crate::config::AcceptLimit;
use crate::connection::{self, Context};
use crate::observe::notice::Throttle;

/// How soon to look again when there was no room for a connection.
const RETRY: Duration = Duration::from_millis(50);

/// A listening socket, on its way to a worker.
#[derive(Clone)]
pub struct Listening {
    pub socket: Arc<OwnedFd>,
    pub is_tcp: bool,
}

pub struct Acceptor {
    listeners: Vec<Watched>,
    limit: AcceptLimit,
    max_connections: usize,
    pause: Option<Pause>,
    warnings: Throttle,
}

struct Watched {
    listener: Listener,
    is_tcp: bool,
}

/// Accepting waits until this time, or until fewer connections are open than were.
#[derive(Clone, Copy)]
struct Pause {
    until: Instant,
    open: usize,
}

impl Acceptor {
    pub fn new(listening: Vec<Listening>, settings: Settings) -> io::Result<Self> {
        let watch = |Listening { socket, is_tcp }| {
            Ok(Watched {
                listener: Listener::new(socket)?,
                is_tcp,
            })
        };
        let listeners = listening
            .into_iter()
            .map(watch)
            .collect::<io::Result<_>>()?;
        Ok(Self {
            listeners,
            limit: settings.dispatch.accept_limit,
            max_connections: settings.max_connections,
            pause: None,
            warnings: Throttle::default(),
        })
    }

    /// When the next accept phase is wanted, if connections are waiting.
    pub fn deadline(&self, context: &Context) -> Option<Instant> {
        let waiting = self
            .listeners
            .iter()
            .any(|watched| watched.listener.is_ready());
        waiting.then(|| self.paused_until(context).unwrap_or_else(highwater_io::now))
    }

    pub fn accept(&mut self, now: Instant, context: &Rc<Context>) {
        if self.paused_until(context).is_some_and(|until| now < until) {
            return;
        }
        self.pause = None;
        for index in 0..self.listeners.len() {
            if self.listeners[index].listener.is_ready()
                && let Err(shortage) = self.accept_from(&self.listeners[index], context)
            {
                return self.make_room(now, shortage, context);
            }
        }
    }

    /// Takes the connections that already wait, whom closing would reset, and closes the listeners.
    pub fn close(&mut self, context: &Rc<Context>) {
        for watched in &self.listeners {
            let waiting = watched.waiting().unwrap_or(self.max_connections);
            // Those for whom there is no room are reset.
            let _ = self.take(watched, waiting, context);
        }
        self.listeners.clear();
    }

    fn paused_until(&self, context: &Context) -> Option<Instant> {
        self.pause
            .filter(|pause| context.census.open() >= pause.open)
            .map(|pause| pause.until)
    }

    fn accept_from(&self, watched: &Watched, context: &Rc<Context>) -> Result<(), Shortage> {
        let limit = match self.limit {
            AcceptLimit::Auto => const { std::num::NonZeroUsize::new(64).unwrap() },
            AcceptLimit::AtMost(limit) => limit,
            AcceptLimit::Unlimited => return self.take(watched, usize::MAX, context),
        };
        match watched.waiting() {
            Some(waiting) if waiting <= limit.get() => {
                self.take(watched, waiting, context)?;
                watched.listener.mark_drained();
                Ok(())
            }
            _ => self.take(watched, limit.get(), context),
        }
    }

    fn take(&self, watched: &Watched, count: usize, context: &Rc<Context>) -> Result<(), Shortage> {
        for _ in 0..count {
            if context.census.open() >= self.max_connections {
                return Err(Shortage::Connections);
            }
            match watched.listener.accept() {
                Ok(Some((fd, peer))) => {
                    connection::start(Socket::new(fd), peer.map(|peer| peer.ip()), context)
                }
                Ok(None) => break,
                Err(error) if is_connections_fault(&error) => {}
                Err(error) => return Err(Shortage::System(error)),
            }
        }
        Ok(())
    }

    fn make_room(&mut self, now: Instant, shortage: Shortage, context: &Context) {
        self.pause = Some(Pause {
            until: now + RETRY,
            open: context.census.open(),
        });
        context.census.evict_some(now);
        // So that one listener does not take all the room that comes free.
        self.listeners.rotate_left(1);
        match shortage {
            Shortage::Connections => self.warnings.post(format_args!(
                "a worker is at its limit of {} connections: closing stalled and idle ones, while new ones wait",
                self.max_connections
            )),
            Shortage::System(error) => {
                context.files.close_cached();
                self.warnings.post(format_args!("cannot accept a connection: {error}"));
            }
        }
    }
}

enum Shortage {
    Connections,
    System(io::Error),
}

impl Watched {
    /// The length of the listen queue, where the kernel tells it.
    fn waiting(&self) -> Option<usize> {
        let info = self
            .is_tcp
            .then(|| tcp::Info::of(self.listener.as_fd()).ok())
            .flatten()?;
        Some(info.listen_queue() as usize)
    }
}

/// accept(2) passes on errors of the new connection, which say nothing about the next one.
pub fn is_connections_fault(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(
            Errno::CONNABORTED
                | Errno::PROTO
                | Errno::INTR
                | Errno::NETDOWN
                | Errno::NETUNREACH
                | Errno::HOSTDOWN
                | Errno::HOSTUNREACH
        )
    )
}
