//! The state that the tasks of one group share on one thread. A load without a scenario is one
//! group.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::Method;

use super::arrivals::Calls;
use super::calls::CallTable;
use super::exchanges::Exchanges;
use super::pool::{Pending, Pool};
use crate::client::Connector;
use crate::load::groups;
use crate::load::plan::{Pacing, Plan};
use crate::load::recorder::Recorder;
use crate::results::{GroupResult, RunResult};
use crate::schedule::Shard;
use crate::workload::{Call, Then};

pub struct Group {
    pub plan: Arc<Plan>,
    pub shard: Shard,
    pub connector: Connector,
    pub pool: Pool,
    pub requests: Requests,
    pub recorder: RefCell<Recorder>,
    pub start: Instant,
    pub window_start: Instant,
    /// Moved forward by an interrupt, or by the end of a recording.
    pub window_end: Cell<Instant>,
}

/// How a worker finds the request that a number stands for.
pub enum Requests {
    /// It follows from the number.
    Computed,
    /// A model or a recording supplied it.
    Supplied(CallTable),
    Scenario(Box<Visits>),
}

pub struct Visits {
    pub exchanges: Exchanges,
    pub in_progress: Cell<u64>,
    /// Has the visits, runs and retries. The recorder counts the requests.
    pub result: RefCell<GroupResult>,
}

impl Group {
    pub fn new(plan: &Arc<Plan>, shard: Shard, start: Instant, calls: Option<Calls>) -> Self {
        let window_start = start + plan.options.warmup;
        let requests = match groups::empty_result(plan) {
            Some(result) => Requests::Scenario(Box::new(Visits {
                exchanges: Exchanges::default(),
                in_progress: Cell::new(0),
                result: result.into(),
            })),
            None if plan.workload.supplies_calls() => Requests::Supplied(CallTable::default()),
            None => Requests::Computed,
        };
        Self {
            plan: Arc::clone(plan),
            shard,
            connector: Connector::new(plan.target.clone(), shard),
            pool: Pool::new(plan, shard, calls),
            requests,
            recorder: RefCell::new(Recorder::new(plan, window_start)),
            start,
            window_start,
            window_end: Cell::new(window_start + plan.options.duration),
        }
    }

    pub fn pending(&self, number: u64, due: Instant) -> Pending {
        Pending {
            number,
            due,
            is_measured: due >= self.window_start,
        }
    }

    /// Whether each worker makes up its next request as soon as it has room for one.
    pub fn is_closed_loop(&self) -> bool {
        matches!(self.plan.pacing, Pacing::Closed)
    }

    /// The request's row in the result, and whether its method is HEAD.
    #[inline]
    pub fn describe(&self, number: u64) -> (usize, bool) {
        let workload = &self.plan.workload;
        match &self.requests {
            Requests::Computed => (workload.url_of(number), workload.method() == Method::HEAD),
            Requests::Supplied(table) => (
                0,
                table.with_call(number, |call| call.method == Method::HEAD),
            ),
            Requests::Scenario(visits) => {
                let run = visits.exchanges.run(number);
                (run.step, run.call.method == Method::HEAD)
            }
        }
    }

    #[inline]
    pub fn write_http1(&self, number: u64, then: Then, out: &mut Vec<u8>) {
        let workload = &self.plan.workload;
        self.with_call(number, |call| match call {
            Some(call) => workload.write_call(number, call, then, out),
            None => workload.write_http1(number, then, out),
        });
    }

    pub fn to_http2(&self, number: u64) -> http::Result<http::Request<Bytes>> {
        let workload = &self.plan.workload;
        self.with_call(number, |call| match call {
            Some(call) => workload.call_to_http2(number, call),
            None => workload.to_http2(number),
        })
    }

    pub fn visits_in_progress(&self) -> u64 {
        match &self.requests {
            Requests::Scenario(visits) => visits.in_progress.get(),
            _ => 0,
        }
    }

    /// Whether every request so far has ended, and has been accounted for.
    pub fn is_idle(&self) -> bool {
        let is_settled = match &self.requests {
            Requests::Computed => true,
            Requests::Supplied(table) => table.is_idle(),
            Requests::Scenario(visits) => visits.exchanges.is_empty(),
        };
        is_settled && self.pool.backlog() == 0 && self.recorder.borrow().unfinished == 0
    }

    pub fn finish(&self) -> RunResult {
        let mut result = self.recorder.borrow_mut().finish();
        if let Requests::Scenario(visits) = &self.requests {
            result.groups.push(GroupResult {
                unfinished_visits: visits.in_progress.get(),
                ..visits.result.take()
            });
        }
        result
    }

    #[inline]
    fn with_call<T>(&self, number: u64, read: impl FnOnce(Option<&Call>) -> T) -> T {
        match &self.requests {
            Requests::Computed => read(None),
            Requests::Supplied(table) => table.with_call(number, |call| read(Some(call))),
            Requests::Scenario(visits) => read(Some(&visits.exchanges.run(number).call)),
        }
    }
}
