//! Limits the time spent on TLS signatures in each turn of the loop, so that open connections are
//! not kept waiting.
//!
//! Once a turn's time is spent, the worker accepts no more TLS connections. The excess then waits in
//! the listen queue, where admission measures and sheds it. Only a ClientHello that arrives after
//! its connection was accepted queues here.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use highwater_io::now;
use highwater_io::task::{self, TaskId};

/// Signatures get this fraction of the target delay in each turn.
const TURNS_PER_TARGET: u32 = 6;
/// A handshake queues for at most this many target delays, as a connection does in the listen queue.
const MAX_WAIT_TARGETS: u32 = 16;

pub struct HandshakeLimiter {
    /// The target delay. `None` with admission off, which lifts the limit.
    target: Option<Duration>,
    /// The start time of the last turn that signed, and how long it has spent on that.
    spent: Cell<(Instant, Duration)>,
    waiting: RefCell<VecDeque<TaskId>>,
}

/// A task in the queue. Dropping it wakes the next.
struct Waiter<'a>(&'a HandshakeLimiter, TaskId);

impl HandshakeLimiter {
    pub fn new(target: Option<Duration>) -> Self {
        Self {
            target,
            spent: Cell::new((now(), Duration::ZERO)),
            waiting: RefCell::default(),
        }
    }

    /// Whether a hello that came now would have to wait.
    pub fn is_exhausted(&self) -> bool {
        !self.waiting.borrow().is_empty() || !self.has_time()
    }

    /// Waits for a turn with time to spare. False if that took too long.
    pub async fn enter(&self) -> bool {
        let Some(target) = self.target.filter(|_| self.is_exhausted()) else {
            return true;
        };
        let (waiter, deadline) = (
            Waiter(self, task::current()),
            now() + target * MAX_WAIT_TARGETS,
        );
        self.waiting.borrow_mut().push_back(waiter.1);
        poll_fn(|cx| {
            if self.waiting.borrow().front() != Some(&waiter.1) {
                Poll::Pending
            } else if now() >= deadline || self.has_time() {
                Poll::Ready(now() < deadline)
            } else {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        })
        .await
    }

    /// Counts the time that `work` takes against this turn.
    pub fn charge<T>(&self, work: impl FnOnce() -> T) -> T {
        let (began, output) = (Instant::now(), work());
        self.spent.set((now(), self.spent_now() + began.elapsed()));
        output
    }

    fn has_time(&self) -> bool {
        (self.target).is_none_or(|target| self.spent_now() < target / TURNS_PER_TARGET)
    }

    fn spent_now(&self) -> Duration {
        match self.spent.get() {
            (turn, spent) if turn == now() => spent,
            _ => Duration::ZERO,
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.waiting.borrow_mut();
        if let Some(index) = waiting.iter().position(|&id| id == self.1) {
            waiting.remove(index);
        }
        if let Some(first) = waiting.front() {
            first.wake();
        }
    }
}
