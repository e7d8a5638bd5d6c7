//! `--cpu`: workers that are threads, and spend each service time as CPU time.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::workers::{Booking, Counters};

pub struct ThreadPool {
    state: Mutex<State>,
    has_work: Condvar,
    workers: usize,
    queue_limit: usize,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<Job>>,
    /// Jobs that are queued or running.
    unfinished: usize,
    counters: Counters,
}

struct Job {
    cpu_time: Duration,
    waker: Waker,
    done: OnceLock<Booking>,
}

impl ThreadPool {
    pub fn start(workers: usize, queue_limit: usize) -> io::Result<Arc<Self>> {
        let pool = Arc::new(Self {
            state: Mutex::default(),
            has_work: Condvar::new(),
            workers,
            queue_limit,
        });
        for _ in 0..workers {
            let pool = Arc::clone(&pool);
            std::thread::Builder::new().spawn(move || pool.work())?;
        }
        Ok(pool)
    }

    /// Returns when a worker has spent `cpu_time`, or at once with `None` if the queue is full.
    pub async fn run(&self, cpu_time: Duration) -> Option<Booking> {
        let job = Arc::new(Job {
            cpu_time,
            waker: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
            done: OnceLock::new(),
        });
        self.enqueue(Arc::clone(&job))?;
        poll_fn(|_| {
            job.done
                .get()
                .map_or(Poll::Pending, |done| Poll::Ready(Some(*done)))
        })
        .await
    }

    pub fn counters(&self) -> Counters {
        self.lock().counters
    }

    fn enqueue(&self, job: Arc<Job>) -> Option<()> {
        let mut state = self.lock();
        let waiting = (state.unfinished + 1).saturating_sub(self.workers);
        if waiting > self.queue_limit {
            state.counters.refused += 1;
            return None;
        }
        state.unfinished += 1;
        state.counters.admit(waiting);
        state.queue.push_back(job);
        self.has_work.notify_one();
        Some(())
    }

    fn work(&self) {
        loop {
            let state = (self.has_work).wait_while(self.lock(), |state| state.queue.is_empty());
            let job = state
                .unwrap_or_else(PoisonError::into_inner)
                .queue
                .pop_front();
            let job = job.expect("the wait ends only when the queue has a job");
            let start = Instant::now();
            spin_for(job.cpu_time);
            let end = Instant::now();
            self.lock().unfinished -= 1;
            job.done.get_or_init(|| Booking { start, end });
            job.waker.wake_by_ref();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts the thread's own CPU time, so the work takes longer when the core is shared.
fn spin_for(cpu_time: Duration) {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let until = spent() + cpu_time;
    while spent() < until {
        (0..1000).for_each(|step| _ = std::hint::black_box(step));
    }
}
