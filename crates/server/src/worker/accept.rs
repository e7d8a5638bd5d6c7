//! The accept phase: takes connections from the listeners, within the turn's limit and the room
//! that is left. What it does not take waits in the kernel's queue and costs the loop nothing.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_io::{Socket, now, tcp};
use rustix::io::Errno;

use super::admission::{Action, Admission};
use super::listen_queue::ListenQueue;
pub use super::listen_queue::Listening;
use super::turn::Settings;
use crate::proto::{self, Context};
use crate::telemetry::counters::Counter;
use crate::telemetry::error_log::Throttle;

/// How soon to look again when there was no room for a connection.
const RETRY: Duration = Duration::from_millis(50);
/// Refused connections are counted apart against the accept limit, and against this.
const MAX_REFUSED: usize = 64;

pub struct Acceptor {
    queues: Vec<ListenQueue>,
    context: Rc<Context>,
    max_connections: usize,
    pause: Option<Pause>,
    /// When the connection at the front of the queues arrived, as far as is known.
    oldest_arrival: Option<Instant>,
    /// Connections started since [`Self::take_served`].
    served: usize,
    warnings: Throttle,
}

/// What an accept phase found.
#[derive(Clone, Copy, Default)]
pub struct Phase {
    /// Whether it made a system call.
    pub looked: bool,
    /// The connections that it left waiting.
    pub waiting: usize,
    /// Whether there was no room for them.
    pub is_full: bool,
    /// How long the oldest had waited. Zero if it emptied the queues.
    pub queue_wait: Duration,
    /// Connections that were accepted only to be turned away.
    pub refused: usize,
    /// Refused connections whose clients had already left.
    pub reset: usize,
    /// Connections from trusted proxies.
    pub trusted: usize,
    pub served: usize,
}

/// Accepting waits until a time, or until fewer connections are open than were.
#[derive(Clone, Copy)]
struct Pause {
    until: Instant,
    open: usize,
}

enum Shortage {
    Connections,
    System(io::Error),
}

impl Acceptor {
    pub fn new(
        listening: Vec<Listening>,
        settings: &Settings,
        context: Rc<Context>,
    ) -> io::Result<Self> {
        let watch = |listening| ListenQueue::new(listening, settings.dispatch.listen_queue);
        Ok(Self {
            queues: listening
                .into_iter()
                .map(watch)
                .collect::<io::Result<_>>()?,
            context,
            max_connections: settings.max_connections,
            pause: None,
            oldest_arrival: None,
            served: 0,
            warnings: Throttle::default(),
        })
    }

    pub fn queues(&mut self) -> &mut [ListenQueue] {
        &mut self.queues
    }

    pub fn take_served(&mut self) -> usize {
        std::mem::take(&mut self.served)
    }

    /// When the next accept phase is wanted, if connections are waiting.
    pub fn deadline(&self) -> Option<Instant> {
        (self.has_waiting()).then(|| self.paused_until().unwrap_or_else(now))
    }

    /// The wait by which new connections rank beside requests. A Unix listener tells none, so its
    /// connections go first.
    #[inline]
    pub fn ranking_wait(&self) -> Duration {
        match (self.queues.iter()).any(|queue| !queue.is_tcp && queue.listener.is_ready()) {
            true => Duration::MAX,
            false => self.oldest_wait(),
        }
    }

    /// How long the oldest connection in the queues has waited, as far as is known.
    #[inline]
    fn oldest_wait(&self) -> Duration {
        (self.oldest_arrival).map_or(Duration::ZERO, |arrival| now() - arrival)
    }

    /// Takes up to `limit` connections, from the listeners that the driver reported.
    #[inline]
    pub fn accept(&mut self, limit: Option<usize>, admission: &mut Admission) -> Phase {
        if !self.has_waiting() {
            self.oldest_arrival = None;
            return Phase::default();
        }
        let mut phase = if self.paused_until().is_some_and(|until| now() < until) {
            let waiting = self.queues.iter().filter_map(ListenQueue::len).sum();
            Phase {
                looked: true,
                waiting,
                ..Phase::default()
            }
        } else {
            self.phase(limit, admission, |queue| queue.listener.is_ready())
        };
        phase.is_full = self.pause.is_some();
        // An age is read from an accepted connection. While none is, the last reading grows older.
        let known = self
            .oldest_arrival
            .filter(|_| phase.served + phase.refused == 0);
        let arrival = known.or(now().checked_sub(phase.queue_wait));
        self.oldest_arrival = arrival.filter(|_| phase.waiting > 0);
        phase.queue_wait = self.oldest_wait();
        phase
    }

    /// Tries every listener, also those that the driver has not reported as ready.
    pub fn accept_unasked(&mut self, limit: Option<usize>, admission: &mut Admission) {
        self.phase(limit, admission, |_| true);
    }

    /// Accepts the queued connections, which a close would reset, and then closes the listeners.
    pub fn close(&mut self, limit: Option<usize>, admission: &mut Admission) {
        let waiting = self
            .queues
            .iter()
            .map(|queue| queue.len().unwrap_or(self.max_connections));
        let mut left: usize = waiting.sum();
        while left > 0 {
            let phase = self.phase(Some(limit.unwrap_or(left).min(left)), admission, |_| true);
            match phase.served + phase.refused {
                0 => break,
                taken => left = left.saturating_sub(taken),
            }
        }
        self.queues.clear();
    }

    /// How many more connections the worker can take.
    fn room(&self) -> usize {
        let connections = &self.context.connections;
        let allowed = self.max_connections.saturating_sub(connections.open());
        allowed.min(connections.descriptor_room())
    }

    fn has_waiting(&self) -> bool {
        self.queues.iter().any(|queue| queue.listener.is_ready())
    }

    fn paused_until(&self) -> Option<Instant> {
        let pause = self
            .pause
            .filter(|pause| self.context.connections.open() >= pause.open);
        pause.map(|pause| pause.until)
    }

    fn phase(
        &mut self,
        limit: Option<usize>,
        admission: &mut Admission,
        is_wanted: impl Fn(&ListenQueue) -> bool,
    ) -> Phase {
        self.pause = None;
        let mut phase = Phase {
            looked: true,
            ..Phase::default()
        };
        let mut wanted = self.queues.iter().filter(|queue| is_wanted(queue));
        if let Err(shortage) =
            wanted.try_for_each(|queue| self.take(queue, limit, admission, &mut phase))
        {
            self.make_room(shortage);
        }
        // So that no listener always comes first to the limit, or to the room that comes free.
        if self.queues.len() > 1 {
            self.queues.rotate_left(1);
        }
        self.served += phase.served;
        self.context.counters.accept_phase(phase.served as u64);
        phase
    }

    fn take(
        &self,
        queue: &ListenQueue,
        limit: Option<usize>,
        admission: &mut Admission,
        phase: &mut Phase,
    ) -> Result<(), Shortage> {
        // Without a limit it accepts until that fails, as the classic servers did.
        let mut left = limit.and_then(|_| queue.len());
        let limit = limit.unwrap_or(usize::MAX);
        let room = (limit - phase.served).min(self.room());
        let is_tls = queue.options.tls;
        let leaves_some = left.is_some_and(|left| left > room || is_tls);
        // The queue is in order of arrival, so ages are read only until one is fresh.
        let mut reads_age = queue.is_tcp && (leaves_some || admission.is_behind());
        let outcome = loop {
            if left == Some(0) {
                queue.listener.mark_drained();
                break Ok(());
            } else if phase.served == limit
                || phase.refused == limit.min(MAX_REFUSED)
                || (is_tls && self.context.handshakes.is_exhausted())
            {
                break Ok(());
            } else if self.room() == 0 {
                break Err(Shortage::Connections);
            }
            let (fd, peer) = match queue.listener.accept(true) {
                Ok(Some((fd, peer))) => (fd, peer.map(|peer| peer.ip())),
                Ok(None) => {
                    self.context.counters.add(Counter::AcceptsBlocked, 1);
                    return Ok(());
                }
                Err(error) if is_connections_fault(&error) => continue,
                Err(error) => break Err(Shortage::System(error)),
            };
            left = left.map(|left| left - 1);
            if reads_age && let Ok(info) = tcp::Info::of(fd.as_fd()) {
                if leaves_some {
                    phase.queue_wait = phase.queue_wait.max(info.age());
                }
                let action = admission.judge(&info);
                reads_age = action != Action::ServeAll;
                if action == Action::Reset {
                    Socket::new(fd).reset();
                    (phase.refused, phase.reset) = (phase.refused + 1, phase.reset + 1);
                    continue;
                }
            }
            if admission.is_behind() {
                phase.trusted += usize::from(self.context.trust.borrow().proxies.has(peer));
            }
            let start = || proto::start(Socket::new(fd), peer, queue.options, &self.context);
            // A queued client has sent its request. Batched I/O would delay it by two more turns.
            let is_served = match admission.is_behind() {
                true => highwater_io::eagerly(start),
                false => start(),
            };
            match is_served {
                true => phase.served += 1,
                false => phase.refused += 1,
            }
        };
        phase.waiting += left.unwrap_or(0);
        outcome
    }

    fn make_room(&mut self, shortage: Shortage) {
        let connections = &self.context.connections;
        self.pause = Some(Pause {
            until: now() + RETRY,
            open: connections.open(),
        });
        connections.evict_some(now());
        match shortage {
            Shortage::Connections => self.warnings.post(format_args!(
                "a worker is at its limit of {} connections: closing stalled and idle ones, while new ones wait",
                self.max_connections
            )),
            Shortage::System(error) => {
                self.context.files.close_cached();
                self.warnings.post(format_args!("cannot accept a connection: {error}"));
            }
        }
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
                | Errno::NONET
                | Errno::NOPROTOOPT
                | Errno::OPNOTSUPP
        )
    )
}
