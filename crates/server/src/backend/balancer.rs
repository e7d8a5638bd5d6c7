//! Takes a request to one of a route's back ends: the choice, the wait, and any second attempt.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use highwater_admission::backend::Request;
use highwater_http::{Refusal, Status};
use highwater_io::now;

use super::choice::Chooser;
use super::pool::Pool;
use super::{Failure, FailureKind, Permit};
use crate::message::{Response, Trace};

/// Each request earns one credit and a retry costs ten, so retries add at most a tenth to the load.
const RETRY_CREDITS: u32 = 10;
/// Enough for the requests that are under way when a back end dies.
const MAX_CREDITS: u32 = 100 * RETRY_CREDITS;
/// `Retry-After` is from 1 to this many seconds, so that refused clients do not return together.
const MAX_RETRY_AFTER_SECS: u64 = 3;

const TOO_BUSY: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the application has more requests than it can serve",
);

pub struct Balancer {
    pub(super) pools: Vec<Rc<Pool>>,
    chooser: Chooser,
    credits: Cell<u32>,
}

/// What a balancer knows of a request.
#[derive(Clone, Copy)]
pub struct RequestInfo<'a> {
    pub class: Request<'a>,
    /// `None` on a Unix socket.
    pub client: Option<IpAddr>,
    /// The index of the back end that its affinity cookie names.
    pub pinned: Option<usize>,
    pub trace: &'a RefCell<Trace>,
}

/// What one attempt is made with.
pub struct Lease {
    pub pool: Rc<Pool>,
    pub permit: Permit,
    /// False on the attempt after one whose pooled connection had just been closed.
    pub may_reuse: bool,
}

impl Balancer {
    pub(super) fn new(pools: Vec<Rc<Pool>>) -> Self {
        Self {
            chooser: Chooser::new(&pools),
            pools,
            credits: Cell::new(MAX_CREDITS),
        }
    }

    /// False if any of the back ends is known to speak only HTTP/1.1.
    pub fn may_speak_http2(&self) -> bool {
        self.pools.iter().all(|pool| pool.may_speak_http2())
    }

    /// `attempt` sends the request and returns once the response has begun.
    pub async fn dispatch(
        &self,
        request: &RequestInfo<'_>,
        mut attempt: impl AsyncFnMut(Lease) -> Result<Response, Failure>,
    ) -> Response {
        let trace = request.trace;
        self.credits.update(|credits| MAX_CREDITS.min(credits + 1));
        let (mut unreachable, mut may_reuse) = (0, true);
        let choose = |excluded| self.chooser.choose(&self.pools, excluded, request.pinned);
        let mut index = choose(unreachable).expect("a group is never empty");
        loop {
            let pool = &self.pools[index];
            let Some(permit) = self.wait_for_permit(index, request).await else {
                return too_busy();
            };
            let began = now();
            let result = attempt(Lease {
                pool: Rc::clone(pool),
                permit,
                may_reuse,
            })
            .await;
            trace.borrow_mut().backend_time = Some(now() - began);
            let failure = match result {
                Ok(response) => return note_answer(response, pool, trace),
                Err(failure) => failure,
            };
            let again = match failure.kind {
                FailureKind::Stale { may_retry: true } => Some(index),
                FailureKind::Unreachable | FailureKind::Local => {
                    unreachable |= 1 << index;
                    choose(unreachable)
                }
                _ => None,
            };
            let again = again.filter(|_| self.pay_for_retry());
            if again != Some(index) {
                pool.report(&failure);
            }
            match again {
                Some(next) => (may_reuse, index) = (next != index, next),
                None => return Response::refusal(failure.refusal),
            }
        }
    }

    /// As [`Self::dispatch`], for a group of one that takes no connections. `attempt` gives `None`
    /// if the back end is too busy after all.
    pub async fn dispatch_unconnected(
        &self,
        request: &RequestInfo<'_>,
        attempt: impl AsyncFnOnce(Permit, Rc<Pool>) -> Result<Option<Response>, Failure>,
    ) -> Response {
        let (pool, trace) = (&self.pools[0], request.trace);
        let Some(permit) = self.wait_for_permit(0, request).await else {
            return too_busy();
        };
        let began = now();
        let result = attempt(permit, Rc::clone(pool)).await;
        trace.borrow_mut().backend_time = Some(now() - began);
        match result {
            Ok(Some(response)) => note_answer(response, pool, trace),
            Ok(None) => too_busy(),
            Err(failure) => {
                pool.report(&failure);
                Response::refusal(failure.refusal)
            }
        }
    }

    /// A second permit, at a group of one, for a request that is in its client's history already.
    /// `None` if the group is too busy.
    pub async fn admit(&self, request: &RequestInfo<'_>) -> Option<Permit> {
        let decision = self.pools[0]
            .backend
            .admit(&request.class, None, || 0)
            .await;
        request.trace.borrow_mut().refusal = decision.as_ref().err().map(|it| it.name());
        decision.ok()
    }

    async fn wait_for_permit(&self, index: usize, request: &RequestInfo<'_>) -> Option<Permit> {
        let (pool, arrived) = (&self.pools[index], now());
        request.trace.borrow_mut().backend = Some(Rc::clone(&pool.name));
        let backlog_elsewhere = || {
            let others = self.pools.iter().filter(|other| !Rc::ptr_eq(other, pool));
            others
                .map(|other| other.backend.backlog.load(Relaxed))
                .sum()
        };
        let admit = pool
            .backend
            .admit(&request.class, request.client, backlog_elsewhere);
        let decision = admit.await;
        let trace = &mut *request.trace.borrow_mut();
        *trace.queue_wait.get_or_insert_default() += now() - arrived;
        trace.refusal = decision.as_ref().err().map(|it| it.name());
        decision.ok()
    }

    fn pay_for_retry(&self) -> bool {
        let left = self.credits.get().checked_sub(RETRY_CREDITS);
        left.map(|left| self.credits.set(left)).is_some()
    }
}

fn too_busy() -> Response {
    let secs = 1 + super::random() % MAX_RETRY_AFTER_SECS;
    Response::refusal(TOO_BUSY)
        .with_field("Retry-After", itoa::Buffer::new().format(secs).as_bytes())
}

fn note_answer(response: Response, pool: &Pool, trace: &RefCell<Trace>) -> Response {
    trace.borrow_mut().backend_status = Some(response.status);
    pool.announce(pool.backend.health.on_answer(now()), "");
    response
}
