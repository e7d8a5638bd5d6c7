//! The turn's clock, and deadlines for tasks.
//!
//! A task has one entry in the wheel, for the earliest deadline that it has asked for. Moving a
//! deadline later costs nothing: the task wakes at the old one, and asks again. So a timer wakes
//! the task that polls it, whatever waker it is given.

mod wheel;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::task::{self, TaskId};
use wheel::Wheel;

/// A distant deadline is a timeout, and has nearly always moved by the time that it comes. Its task
/// is woken a little early, together with others, so that each does not end a sleep of its own.
const DISTANT_TICKS: u64 = 4096;
const SHARED_TICKS: u64 = 512;

struct Timers {
    origin: Instant,
    wheel: Wheel,
}

thread_local! {
    static NOW: Cell<Option<Instant>> = const { Cell::new(None) };
    static TIMERS: RefCell<Timers> = RefCell::new(Timers::new());
}

/// The time at which this turn got its events.
#[inline]
pub fn now() -> Instant {
    NOW.get().unwrap_or_else(Instant::now)
}

/// Ready once the turn's clock has reached `deadline`; otherwise the current task is woken by then,
/// to the millisecond.
#[inline]
pub fn poll_deadline(deadline: Instant) -> Poll<()> {
    if now() >= deadline {
        return Poll::Ready(());
    }
    let id = task::current();
    TIMERS.with_borrow_mut(|timers| {
        let tick = timers.tick_of(deadline).saturating_add(1);
        let is_distant = tick > timers.wheel.present() + DISTANT_TICKS;
        let early = if is_distant { tick % SHARED_TICKS } else { 0 };
        timers.wheel.fire_by(id.0, tick - early);
    });
    Poll::Pending
}

pub async fn sleep_until(deadline: Instant) {
    poll_fn(|_| poll_deadline(deadline)).await;
}

/// The future's output, or `None` if the deadline comes first.
pub async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => poll_deadline(deadline).map(|()| None),
    })
    .await
}

impl Timers {
    fn new() -> Self {
        Self {
            origin: Instant::now(),
            wheel: Wheel::new(),
        }
    }

    fn tick_of(&self, time: Instant) -> u64 {
        let since = time.saturating_duration_since(self.origin);
        since
            .as_secs()
            .saturating_mul(1000)
            .saturating_add(since.subsec_millis().into())
    }
}

pub(crate) fn start() {
    TIMERS.set(Timers::new());
    read_clock();
}

pub(crate) fn read_clock() -> Instant {
    let now = Instant::now();
    NOW.set(Some(now));
    now
}

pub(crate) fn until_next() -> Option<Duration> {
    TIMERS.with_borrow(|timers| {
        let at = timers.origin + Duration::from_millis(timers.wheel.next_tick()?);
        Some(at.saturating_duration_since(now()))
    })
}

pub(crate) fn expire() {
    TIMERS.with_borrow_mut(|timers| {
        let tick = timers.tick_of(now());
        timers.wheel.advance(tick, |index| TaskId(index).wake());
    });
}

pub(crate) fn cancel(id: TaskId) {
    TIMERS.with_borrow_mut(|timers| timers.wheel.remove(id.0));
}
