//! Where a connection's task waits when the loop's turn has no time left for its request.

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use highwater_admission::queue::Priority;
use highwater_admission::worker::{Delay, Scheduler, Waiter};
use highwater_io::now;
use highwater_io::task::{self, TaskId};

pub struct RequestQueue(RefCell<Scheduler<Entry>>);

/// A connection's place in the queue. Dropping it gives the place up.
pub struct Ticket(Rc<State>);

pub struct Entry(Weak<State>);

struct State {
    task: TaskId,
    since: Instant,
    can_be_set_aside: Cell<bool>,
    delay: Cell<Option<Delay>>,
}

impl RequestQueue {
    pub fn new(target: Duration) -> Self {
        Self(Scheduler::new(target).into())
    }

    #[inline]
    pub fn scheduler(&self) -> RefMut<'_, Scheduler<Entry>> {
        self.0.borrow_mut()
    }

    /// Queues the current task, which is woken when its turn has come.
    pub fn push(&self, priority: Priority) -> Ticket {
        let state = Rc::new(State {
            task: task::current(),
            since: now(),
            can_be_set_aside: Cell::new(true),
            delay: Cell::new(None),
        });
        let entry = Entry(Rc::downgrade(&state));
        self.scheduler().push(now(), priority, entry);
        Ticket(state)
    }

    /// Runs the turn of an overdue connection. `work` also returns how many requests were lost.
    pub fn run_overdue<T>(&self, ticket: &Ticket, work: impl FnOnce() -> (T, usize)) -> T {
        let (began, (output, lost)) = (Instant::now(), work());
        (self.scheduler()).finish_overdue(now() - ticket.0.since, lost, began.elapsed());
        output
    }
}

impl Ticket {
    /// Says whether the connection gets its turn at once if it is overdue, and is not set aside.
    pub fn keep_reading(&self, keeps_reading: bool) {
        self.0.can_be_set_aside.set(!keeps_reading);
    }

    pub fn since(&self) -> Instant {
        self.0.since
    }

    /// `None` until the turn has come.
    pub fn delay(&self) -> Option<Delay> {
        self.0.delay.get()
    }

    pub async fn wait(&self) -> Delay {
        poll_fn(|_| self.delay().map_or(Poll::Pending, Poll::Ready)).await
    }
}

impl Waiter for Entry {
    fn can_be_set_aside(&self) -> bool {
        (self.0.upgrade()).is_some_and(|state| state.can_be_set_aside.get())
    }

    fn wake(self, delay: Delay) -> bool {
        let state = self.0.upgrade().inspect(|state| {
            state.delay.set(Some(delay));
            state.task.wake();
        });
        state.is_some()
    }
}
