//! Threads for work that would block a loop. They start when first needed, and sleep without a
//! timer. The queue holds one job for each waiting task, so the tasks' own limit bounds it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::thread;
use std::time::Instant;

type Job = Box<dyn FnOnce() + Send>;

/// A pool that any number of loops can share.
pub struct Helpers {
    name: &'static str,
    limit: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<(Instant, Job)>,
    threads: usize,
    sleeping: usize,
    closed: bool,
}

struct Reply<T> {
    output: Option<thread::Result<T>>,
    waker: Option<Waker>,
}

impl Helpers {
    /// With a `limit` of 0 threads, jobs run on the caller's.
    pub fn new(name: &'static str, limit: usize) -> Self {
        Self {
            name,
            limit,
            shared: Arc::default(),
        }
    }

    /// Runs `job` on a helper. A job whose future is dropped before its turn is skipped.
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

    /// When the oldest job that no helper has begun was submitted.
    pub fn oldest_waiting(&self) -> Option<Instant> {
        lock(&self.shared.queue)
            .jobs
            .front()
            .map(|(since, _)| *since)
    }

    fn submit(&self, job: Job) {
        let mut queue = lock(&self.shared.queue);
        if queue.jobs.len() >= queue.sleeping && queue.threads < self.limit {
            let shared = Arc::clone(&self.shared);
            let started = thread::Builder::new()
                .name(self.name.into())
                .spawn(move || shared.serve());
            queue.threads += usize::from(started.is_ok());
        }
        if queue.threads == 0 {
            drop(queue);
            job();
        } else {
            queue.jobs.push_back((crate::now(), job));
            drop(queue);
            self.shared.changed.notify_one();
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        lock(&self.shared.queue).closed = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn serve(&self) {
        let mut queue = lock(&self.queue);
        while !queue.closed {
            if let Some((_, job)) = queue.jobs.pop_front() {
                drop(queue);
                job();
                queue = lock(&self.queue);
            } else {
                queue.sleeping += 1;
                queue = self
                    .changed
                    .wait(queue)
                    .unwrap_or_else(PoisonError::into_inner);
                queue.sleeping -= 1;
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
