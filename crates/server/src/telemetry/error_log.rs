//! The error log: lines for the operator, on standard error.
//!
//! Nobody waits for it. Lines go into a bounded queue, and one thread writes them, so a reader
//! that has stopped can delay neither a worker nor the supervisor.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::mpsc::{self, Sender};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use super::output;

/// The most that waits for a slow reader. Further lines are dropped and counted.
const MAX_QUEUED_BYTES: usize = 256 << 10;
const THROTTLE_INTERVAL: Duration = Duration::from_secs(10);

/// A static, because a process has one standard error.
static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static QUEUED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: u64,
    /// Each is dropped once the queue has been written out.
    flushes: Vec<Sender<()>>,
    may_start_thread: bool,
    has_thread: bool,
}

/// Queues a line.
pub fn post(line: String) {
    post_all([line]);
}

/// Queues lines that are written together.
pub fn post_all(lines: impl IntoIterator<Item = String>) {
    let text: String = (lines.into_iter().map(|line| format!("highwater: {line}\n"))).collect();
    let mut queue = lock();
    if queue.bytes < MAX_QUEUED_BYTES {
        queue.bytes += text.len();
        queue.lines.push_back(text);
    } else {
        queue.dropped += 1;
    }
    queue.wake_writer();
}

/// Lines only queue until this is called: a process must have no thread when it forks or enters
/// the sandbox.
pub fn start() {
    let mut queue = lock();
    queue.may_start_thread = true;
    queue.wake_writer();
}

/// For a forked process: forgets the lines that its parent will write.
pub fn start_in_child() {
    *lock() = Queue::new();
    start();
}

/// Before an exit: waits for the queued lines, unless standard error has stopped taking them.
pub fn flush() {
    let (flush, flushed) = mpsc::channel();
    start();
    let mut queue = lock();
    if !queue.has_thread {
        // Either nothing is queued, or no thread can start.
        let lines = mem::take(&mut queue.lines).into_iter();
        let writable = lines.take_while(|_| output::is_writable(io::stderr()));
        return writable.for_each(|line| write(&line));
    }
    queue.flushes.push(flush);
    queue.wake_writer();
    drop(queue);
    output::wait_for_writer(io::stderr(), &flushed);
}

impl Queue {
    const fn new() -> Self {
        Self {
            lines: VecDeque::new(),
            bytes: 0,
            dropped: 0,
            flushes: Vec::new(),
            may_start_thread: false,
            has_thread: false,
        }
    }

    /// If the thread cannot start now, the next line tries again.
    fn wake_writer(&mut self) {
        if self.may_start_thread && !self.has_thread && !self.lines.is_empty() {
            let thread = thread::Builder::new().name("error-log".into());
            self.has_thread = thread.spawn(write_queued).is_ok();
        }
        QUEUED.notify_one();
    }
}

fn write_queued() {
    let mut queue = lock();
    loop {
        let line = if let Some(line) = queue.lines.pop_front() {
            queue.bytes -= line.len();
            line
        } else if let dropped @ 1.. = mem::take(&mut queue.dropped) {
            format!("highwater: standard error did not keep up: {dropped} line(s) dropped\n")
        } else {
            queue.flushes.clear();
            queue = QUEUED.wait(queue).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        drop(queue);
        write(&line);
        queue = lock();
    }
}

fn write(line: &str) {
    // If standard error is gone, there is nowhere to report that.
    let _ = io::stderr().write_all(line.as_bytes());
}

fn lock() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Logs at most one line in ten seconds, for a warning that could flood.
#[derive(Default)]
pub struct Throttle {
    last: Cell<Option<Instant>>,
}

impl Throttle {
    pub fn post(&self, line: fmt::Arguments<'_>) {
        let now = highwater_io::now();
        if (self.last.get()).is_none_or(|last| now - last >= THROTTLE_INTERVAL) {
            self.last.set(Some(now));
            post(line.to_string());
        }
    }
}
