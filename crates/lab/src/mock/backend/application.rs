//! What the mock application does with a request: finds its route, and spends its service time.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use highwater_io::now;

use super::Args;
use super::route::Route;
use super::speed::Speed;
use super::threads::ThreadPool;
use super::workers::{Booking, Counters, ServiceTimes, Workers};

pub struct Application {
    /// In the order given, and last a route for every other path.
    routes: Vec<Route>,
    /// As long as the longest body.
    filler: Bytes,
    default_body_bytes: usize,
    service_times: RefCell<ServiceTimes>,
    pool: Pool,
    skipped_queue: Cell<u64>,
}

enum Pool {
    Simulated(RefCell<Workers>),
    Threads(Arc<ThreadPool>),
}

impl Application {
    pub fn new(args: &Args) -> Result<Self> {
        ensure!(
            !args.cpu
                || args
                    .route
                    .iter()
                    .all(|route| route.skips_queue || !route.streams),
            "with --cpu, a route that streams needs skip-queue"
        );
        let pool = if args.cpu {
            let threads = ThreadPool::start(args.workers as usize, args.queue as usize);
            Pool::Threads(threads.context("cannot start the workers' threads")?)
        } else {
            let speed = Speed::new(&args.speed).map_err(anyhow::Error::msg)?;
            Pool::Simulated(Workers::new(args, speed).into())
        };
        let mut routes = args.route.clone();
        routes.push(Route {
            service_time: args.service_time,
            ..Route::default()
        });
        let sizes = routes.iter().filter_map(|route| route.body_bytes);
        Ok(Self {
            filler: vec![b'x'; sizes.fold(args.body_size, usize::max)].into(),
            default_body_bytes: args.body_size,
            routes,
            service_times: ServiceTimes::new(args).into(),
            pool,
            skipped_queue: Cell::new(0),
        })
    }

    pub fn route(&self, path: &[u8]) -> &Route {
        let found = self.routes.iter().find(|route| route.matches(path));
        found.expect("the last route matches every path")
    }

    pub fn body(&self, route: &Route) -> Bytes {
        (self.filler).slice(..route.body_bytes.unwrap_or(self.default_body_bytes))
    }

    /// When the request's service starts and ends, or `None` if the queue is full. Both may lie
    /// in the future.
    pub async fn serve(&self, route: &Route) -> Option<Booking> {
        let work = self.service_times.borrow_mut().draw(route.service_time);
        match &self.pool {
            _ if route.skips_queue => {
                self.skipped_queue.update(|count| count + 1);
                Some(Booking {
                    start: now(),
                    end: now() + work,
                })
            }
            Pool::Simulated(workers) => workers.borrow_mut().book(now(), work),
            Pool::Threads(threads) => threads.run(work).await,
        }
    }

    pub fn counters(&self) -> Counters {
        let mut counters = match &self.pool {
            Pool::Simulated(workers) => workers.borrow().counters(),
            Pool::Threads(threads) => threads.counters(),
        };
        counters.admitted += self.skipped_queue.get();
        counters
    }
}
