//! The thread-local executor: a table of futures and a queue of those that are ready.
//!
//! A task is in the queue at most once, and is polled at most once in a work phase. Task numbers
//! are reused, so a late wake-up may poll a stranger; futures must tolerate that anyway.

mod waker;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

pub(crate) use waker::Mailbox;

use crate::timer;

/// A task's place in its thread's table: small, dense, and reused after the task ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(pub(crate) u32);

impl TaskId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn wake(self) {
        TASKS.with_borrow_mut(|tasks| tasks.enqueue(self));
    }
}

/// The order in which a work phase takes the ready tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As they were woken.
    Ready,
    /// Smallest [`set_order_key`] first.
    Key,
}

/// Adds a task, to be first polled in a work phase.
pub fn spawn(future: impl Future<Output = ()> + 'static) -> TaskId {
    let id = TASKS.with_borrow_mut(|tasks| tasks.insert(Box::pin(future)));
    id.wake();
    id
}

/// Adds a task and polls it at once.
pub fn spawn_now(future: impl Future<Output = ()> + 'static) {
    let id = TASKS.with_borrow_mut(|tasks| tasks.insert(Box::pin(future)));
    run(id);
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

/// Sets the current task's key for [`Order::Key`]. It starts at 0.
pub fn set_order_key(key: u64) {
    let id = current();
    TASKS.with_borrow_mut(|tasks| tasks.table[id.index()].order_key = key);
}

/// How many tasks wait for a work phase.
pub fn ready_count() -> usize {
    TASKS.with_borrow(|tasks| tasks.ready.len())
}

/// The turn in which the longest-waiting ready task was woken.
pub fn oldest_ready() -> Option<Instant> {
    TASKS.with_borrow(|tasks| tasks.ready.iter().map(|entry| entry.since).min())
}

type BoxedFuture = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
struct Task {
    /// Absent while the task is being polled, and while its place is free.
    future: Option<BoxedFuture>,
    order_key: u64,
    polled_in_phase: u32,
    queued: bool,
}

struct Ready {
    id: TaskId,
    since: Instant,
}

struct Tasks {
    table: Vec<Task>,
    free: Vec<TaskId>,
    ready: VecDeque<Ready>,
    /// Woken again after their poll in the present phase.
    next_phase: Vec<Ready>,
    /// Odd during a work phase.
    phase: u32,
    current: Option<TaskId>,
}

thread_local! {
    static TASKS: RefCell<Tasks> = const { RefCell::new(Tasks::new()) };
}

impl Tasks {
    const fn new() -> Self {
        Self {
            table: Vec::new(),
            free: Vec::new(),
            ready: VecDeque::new(),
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
        task.order_key = 0;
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
            self.ready.push_back(entry);
        }
    }

    fn begin_phase(&mut self, order: Order) {
        self.phase = self.phase.wrapping_add(1);
        if order == Order::Key {
            let table = &self.table;
            let key = |entry: &Ready| (table[entry.id.index()].order_key, entry.since);
            self.ready.make_contiguous().sort_unstable_by_key(key);
        }
    }

    fn next_ready(&mut self) -> Option<TaskId> {
        let id = self.ready.pop_front()?.id;
        self.table[id.index()].queued = false;
        Some(id)
    }

    fn end_phase(&mut self) {
        self.phase = self.phase.wrapping_add(1);
        self.ready.extend(self.next_phase.drain(..));
    }
}

pub(crate) fn run_ready(budget: usize, order: Order) -> usize {
    TASKS.with_borrow_mut(|tasks| tasks.begin_phase(order));
    let mut polled = 0;
    while polled < budget
        && let Some(id) = TASKS.with_borrow_mut(Tasks::next_ready)
    {
        run(id);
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
    let poll = future
        .as_mut()
        .poll(&mut Context::from_waker(&waker::of(id)));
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

/// A waker for a task that never exists.
pub(crate) fn loop_waker() -> std::task::Waker {
    waker::of(TaskId(u32::MAX))
}

pub(crate) fn drop_all() {
    // Destructors may spawn.
    while !TASKS.replace(Tasks::new()).table.is_empty() {}
}
