//! A worker's gate before the dear step of a TLS handshake.
//!
//! A turn gives signatures a bounded time, so that open connections are never kept waiting long.
//! Once that is spent the worker accepts no more TLS connections, and the excess waits in the
//! kernel's queue, where admission sees and sheds it. Only a hello that arrives after its
//! connection was accepted waits here.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use highwater_io::now;
use highwater_io::task::{self, TaskId};

/// Signatures get this fraction of the target delay in each turn.
const TURNS_PER_TARGET: u32 = 6;
/// In targets: the longest that admission lets anyone wait in a listen queue.
const PATIENCE: u32 = 16;

pub struct Gate {
    /// `None` without admission: the gate then stands open.
    target: Option<Duration>,
    /// A turn, known by its clock, and what it has spent.
    spent: Cell<(Instant, Duration)>,
    waiting: RefCell<VecDeque<TaskId>>,
}

/// A place in the queue. Giving it up wakes whoever is then first.
struct Place<'a>(&'a Gate, TaskId);

impl Gate {
    pub fn new(target: Option<Duration>) -> Self {
        Self {
            target,
            spent: Cell::new((now(), Duration::ZERO)),
            waiting: RefCell::default(),
        }
    }

    /// Whether a hello that came now would have to wait.
    pub fn is_shut(&self) -> bool {
        !self.waiting.borrow().is_empty() || !self.has_time()
    }

    /// Waits for a turn with time to spare. False if that took too long.
    pub async fn enter(&self) -> bool {
        let Some(target) = self.target.filter(|_| self.is_shut()) else {
            return true;
        };
        let (place, give_up) = (Place(self, task::current()), now() + target * PATIENCE);
        self.waiting.borrow_mut().push_back(place.1);
        poll_fn(|cx| {
            if self.waiting.borrow().front() != Some(&place.1) {
                Poll::Pending
            } else if now() >= give_up || self.has_time() {
                Poll::Ready(now() < give_up)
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

impl Drop for Place<'_> {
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
