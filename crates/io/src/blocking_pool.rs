//! Threads for work that would block a loop. They start when first needed, and sleep without a
//! timer. The queue holds one job for each waiting task, so the tasks' own limit bounds it.
//!
//! A job that has run for [`SLOW_JOB`] stops counting against the pool's limit, and a spare thread
//! takes the next. So a few slow jobs delay the others by that long at most.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

/// Well above a password hash or a disk read, so a flood of ordinary jobs stays within the limit.
const SLOW_JOB: Duration = Duration::from_millis(250);
const SPARE_THREADS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

/// A pool that any number of loops can share.
pub struct BlockingPool {
    pool: Arc<Inner>,
}

struct Inner {
    name: &'static str,
    limit: usize,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<(Instant, Job)>,
    /// When each running job began, the oldest first.
    running: Vec<Instant>,
    threads: usize,
    closed: bool,
}

struct Reply<T> {
    output: Option<thread::Result<T>>,
    waker: Option<Waker>,
}

impl BlockingPool {
    /// With a `limit` of 0 threads, jobs run on the caller's.
    pub fn new(name: &'static str, limit: usize) -> Self {
        Self {
            pool: Arc::new(Inner {
                name,
                limit,
                queue: Mutex::default(),
                changed: Condvar::new(),
            }),
        }
    }

    /// Runs `job` on one of the pool's threads. A job whose future is dropped before its turn is skipped.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let reply = Arc::new(Mutex::new(Reply {
            output: None,
            waker: None,
        }));
        let wanted = Arc::downgrade(&reply);
        self.submit(Box::new(move || {
            let Some(reply) = wanted.upgrade() else {
                return;
            };
            let output = panic::catch_unwind(AssertUnwindSafe(job));
            let waker = {
                let mut reply = lock(&reply);
                reply.output = Some(output);
                reply.waker.take()
            };
            waker.into_iter().for_each(Waker::wake);
        }));
        let output = poll_fn(|cx| {
            let mut reply = lock(&reply);
            reply.waker = Some(cx.waker().clone());
            reply.output.take().map_or(Poll::Pending, Poll::Ready)
        });
        output
            .await
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Runs a job that nobody waits for.
    pub fn run_detached(&self, job: impl FnOnce() + Send + 'static) {
        self.submit(Box::new(job));
    }

    /// When the oldest job that no thread has begun was submitted.
    pub fn oldest_waiting(&self) -> Option<Instant> {
        lock(&self.pool.queue).jobs.front().map(|(since, _)| *since)
    }

    fn submit(&self, job: Job) {
        let mut queue = lock(&self.pool.queue);
        queue.jobs.push_back((crate::now(), job));
        self.pool.wake_thread(&mut queue);
        if queue.threads == 0
            && let Some((_, job)) = queue.jobs.pop_back()
        {
            drop(queue);
            job();
        }
    }
}

impl Drop for BlockingPool {
    fn drop(&mut self) {
        lock(&self.pool.queue).closed = true;
        self.pool.changed.notify_all();
    }
}

impl Inner {
    /// Sees that a thread without a job looks at the queue, if one can be had.
    fn wake_thread(self: &Arc<Self>, queue: &mut Queue) {
        if queue.threads > queue.running.len() {
            self.changed.notify_one();
        } else if self.limit > 0 && queue.threads < self.limit + SPARE_THREADS {
            let (pool, thread) = (Arc::clone(self), thread::Builder::new());
            let started = thread.name(self.name.into()).spawn(move || pool.serve());
            queue.threads += usize::from(started.is_ok());
        }
    }

    fn serve(self: Arc<Self>) {
        let mut queue = lock(&self.queue);
        while !queue.closed {
            let now = Instant::now();
            // There is room once the oldest of the latest `limit` jobs has turned slow.
            let oldest = queue.running.iter().nth_back(self.limit - 1);
            let wait = oldest.map_or(Duration::ZERO, |began| {
                SLOW_JOB.saturating_sub(now - *began)
            });
            if queue.jobs.is_empty() {
                queue = (self.changed.wait(queue)).unwrap_or_else(PoisonError::into_inner);
            } else if !wait.is_zero() {
                let woken = self.changed.wait_timeout(queue, wait);
                queue = woken.unwrap_or_else(PoisonError::into_inner).0;
            } else if let Some((_, job)) = queue.jobs.pop_front() {
                queue.running.push(now);
                if !queue.jobs.is_empty() {
                    self.wake_thread(&mut queue);
                }
                drop(queue);
                job();
                queue = lock(&self.queue);
                let at = queue.running.partition_point(|began| *began < now);
                queue.running.remove(at);
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
