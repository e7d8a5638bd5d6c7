//! The thread-local executor: a table of futures and a queue of those that are ready.
//!
//! A task is in the queue at most once, and is polled at most once in a work phase. Task numbers
//! are reused, so a late wake-up may poll another task; futures tolerate spurious polls.

mod queue;
mod waker;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll};

pub use queue::{BULK_BYTES, BulkQueue, Order};
use queue::{Queue, Ready};
pub(crate) use waker::Mailbox;

use crate::timer;

/// A task's place in its thread's table: small, dense, and reused after the task ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(pub(crate) u32);

impl TaskId {
    /// A task that never exists. Waking it does nothing.
    pub const NOBODY: Self = Self(u32::MAX);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn wake(self) {
        TASKS.with_borrow_mut(|tasks| tasks.enqueue(self));
    }
}

/// Adds a task, to be first polled in a work phase.
pub fn spawn(future: impl Future<Output = ()> + 'static) -> TaskId {
    let id = TASKS.with_borrow_mut(|tasks| tasks.insert(Box::pin(future)));
    id.wake();
    id
}

/// Adds a task and polls it at once.
#[inline(always)]
pub fn spawn_now(future: impl Future<Output = ()> + 'static) {
    let future = boxed(|| future);
    run(TASKS.with_borrow_mut(|tasks| tasks.insert(future)));
}

/// `Box::pin` for a large future on a hot path. The box is allocated first, so that the future is
/// built in it and not copied there. Such copies were 3% of a proxied request's CPU time.
#[inline(always)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    let space = Box::new_uninit();
    Box::into_pin(Box::write(space, make()))
}

/// From now on a task of this thread that panics is dropped, `after` is called, and the rest go on.
pub fn survive_panics(after: fn()) {
    AFTER_PANIC.set(Some(after));
}

/// Lets the rest of this turn pass.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// The task being polled.
///
/// # Panics
/// Outside a task.
#[inline]
pub fn current() -> TaskId {
    TASKS.with_borrow(|tasks| tasks.current.expect("called inside a task"))
}

/// Says how many bytes the current task has left to send, which decides its place among the ready.
pub fn set_remaining(bytes: u64) {
    let id = current();
    TASKS.with_borrow_mut(|tasks| tasks.table[id.index()].remaining = bytes);
}

/// How many tasks wait for a work phase.
pub fn ready_count() -> usize {
    TASKS.with_borrow(|tasks| tasks.ready.len())
}

pub fn bulk_queue(order: Order) -> BulkQueue {
    TASKS.with_borrow(|tasks| tasks.ready.bulk(order))
}

type BoxedFuture = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
struct Task {
    /// Absent while the task is being polled, and while its place is free.
    future: Option<BoxedFuture>,
    serial: u64,
    remaining: u64,
    polled_in_phase: u32,
    queued: bool,
}

struct Tasks {
    table: Vec<Task>,
    free: Vec<TaskId>,
    spawned: u64,
    ready: Queue,
    /// Woken again after their poll in the present phase.
    next_phase: Vec<Ready>,
    /// Counts the starts and ends of work phases, so it is odd during one.
    phase: u32,
    current: Option<TaskId>,
}

thread_local! {
    static TASKS: RefCell<Tasks> = const { RefCell::new(Tasks::new()) };
    static AFTER_PANIC: Cell<Option<fn()>> = const { Cell::new(None) };
}

impl Tasks {
    const fn new() -> Self {
        Self {
            table: Vec::new(),
            free: Vec::new(),
            spawned: 0,
            ready: Queue::new(),
            next_phase: Vec::new(),
            phase: 0,
            current: None,
        }
    }

    fn insert(&mut self, future: BoxedFuture) -> TaskId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.table.push(Task::default());
            TaskId(self.table.len() as u32 - 1)
        });
        let task = &mut self.table[id.index()];
        task.future = Some(future);
        self.spawned += 1;
        (task.serial, task.remaining) = (self.spawned, 0);
        id
    }

    fn enqueue(&mut self, id: TaskId) {
        let Some(task) = self.table.get_mut(id.index()) else {
            return;
        };
        if std::mem::replace(&mut task.queued, true) {
            return;
        }
        let entry = Ready {
            id,
            since: timer::now(),
        };
        if self.phase % 2 == 1 && task.polled_in_phase == self.phase {
            self.next_phase.push(entry);
        } else {
            self.ready.push(entry, task);
        }
    }

    fn begin_phase(&mut self, order: Order) {
        self.phase = self.phase.wrapping_add(1);
        self.ready.begin_phase(order, &self.table, timer::now());
    }

    fn next_ready(&mut self) -> Option<TaskId> {
        let id = self.ready.pop()?;
        self.table[id.index()].queued = false;
        Some(id)
    }

    fn end_phase(&mut self) {
        self.phase = self.phase.wrapping_add(1);
        for entry in self.next_phase.drain(..) {
            self.ready.push(entry, &self.table[entry.id.index()]);
        }
    }
}

pub(crate) fn run_ready(order: Order, mut after_each: impl FnMut()) -> usize {
    TASKS.with_borrow_mut(|tasks| tasks.begin_phase(order));
    let mut polled = 0;
    while let Some(id) = TASKS.with_borrow_mut(Tasks::next_ready) {
        run(id);
        after_each();
        polled += 1;
    }
    TASKS.with_borrow_mut(Tasks::end_phase);
    polled
}

fn run(id: TaskId) {
    let Some((mut future, outer)) = TASKS.with_borrow_mut(|tasks| {
        let task = &mut tasks.table[id.index()];
        let future = task.future.take()?;
        task.polled_in_phase = tasks.phase;
        Some((future, tasks.current.replace(id)))
    }) else {
        return;
    };
    let poll = panic::catch_unwind(AssertUnwindSafe(|| {
        let waker = waker::of(id);
        future.as_mut().poll(&mut Context::from_waker(&waker))
    }));
    let poll = poll.unwrap_or_else(|payload| match AFTER_PANIC.get() {
        Some(after) => {
            after();
            Poll::Ready(())
        }
        None => panic::resume_unwind(payload),
    });
    // A finished future is dropped outside the borrow, since its destructors may wake others.
    let unfinished = poll.is_pending().then_some(future);
    if unfinished.is_none() {
        timer::cancel(id);
    }
    TASKS.with_borrow_mut(|tasks| {
        tasks.current = outer;
        match unfinished {
            Some(future) => tasks.table[id.index()].future = Some(future),
            None => tasks.free.push(id),
        }
    });
}

pub(crate) fn loop_waker() -> std::task::Waker {
    waker::of(TaskId::NOBODY)
}

pub(crate) fn drop_all() {
    // A task's destructor may spawn another, so repeat until none is left.
    while !TASKS.replace(Tasks::new()).table.is_empty() {}
}
