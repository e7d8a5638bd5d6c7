//! One worker's connections to one back end.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Instant;

use foldhash::HashMap;
use highwater_io::{now, sleep_until};
use highwater_transport::ClientStream;

use super::connect::{connect, resolve};
use super::{Backend, Failure, FailureKind};
use crate::config::{BackendConfig, BackendLimits, Endpoint};
use crate::telemetry::error_log::{self, Throttle};

pub struct Pool {
    pub backend: Arc<Backend>,
    pub config: BackendConfig,
    pub name: Rc<str>,
    pub limits: BackendLimits,
    /// The longest idle first. Taking the newest lets the others expire.
    idle: RefCell<VecDeque<Idle>>,
    has_reaper: Cell<bool>,
    warnings: RefCell<HashMap<&'static str, Throttle>>,
}

struct Idle {
    stream: ClientStream,
    address: Option<SocketAddr>,
    opened: Instant,
    since: Instant,
}

/// Dropping it closes it.
pub struct Connection {
    pub stream: ClientStream,
    pub is_reused: bool,
    pub pool: Rc<Pool>,
    /// Which address of the back end's host name it leads to. `None` without a host name.
    address: Option<SocketAddr>,
    opened: Instant,
}

impl Pool {
    pub fn new(backend: Arc<Backend>, config: BackendConfig, limits: BackendLimits) -> Rc<Self> {
        Rc::new(Self {
            name: config.name.as_str().into(),
            backend,
            config,
            limits,
            idle: RefCell::default(),
            has_reaper: Cell::new(false),
            warnings: RefCell::default(),
        })
    }

    /// A connection for one request: an idle one if `may_reuse` allows that, or else a new one.
    pub async fn connection(self: &Rc<Self>, may_reuse: bool) -> Result<Connection, Failure> {
        let (deadline, mut candidates) = (now() + self.limits.connect, Vec::new());
        if let Endpoint::Name(..) = self.config.endpoint {
            candidates = Box::pin(self.resolve(deadline)).await?;
        }
        let reuse = || self.reuse(candidates.first().copied());
        match may_reuse.then(reuse).flatten() {
            Some(connection) => Ok(connection),
            None => Box::pin(self.open(&candidates, deadline)).await,
        }
    }

    pub(super) async fn resolve(&self, deadline: Instant) -> Result<Vec<SocketAddr>, Failure> {
        resolve(&self.backend.addresses, &self.config, deadline).await
    }

    pub(super) async fn open(
        self: &Rc<Self>,
        candidates: &[SocketAddr],
        deadline: Instant,
    ) -> Result<Connection, Failure> {
        let addresses = &self.backend.addresses;
        let (stream, address) = connect(addresses, &self.config, candidates, deadline).await?;
        Ok(Connection {
            stream,
            is_reused: false,
            pool: Rc::clone(self),
            address,
            opened: now(),
        })
    }

    /// The newest idle connection to `address`. One to an address that the name has lost is never
    /// asked for, and expires.
    fn reuse(self: &Rc<Self>, address: Option<SocketAddr>) -> Option<Connection> {
        let mut all = self.idle.borrow_mut();
        loop {
            let newest = all.iter().rposition(|idle| idle.address == address)?;
            let mut idle = all.remove(newest)?;
            if is_quiet(&mut idle.stream) {
                return Some(Connection {
                    stream: idle.stream,
                    is_reused: true,
                    pool: Rc::clone(self),
                    address,
                    opened: idle.opened,
                });
            }
        }
    }

    /// Logs and counts a failure that is the back end's.
    pub fn report(&self, failure: &Failure) {
        if failure.kind == FailureKind::Client {
            return;
        }
        let is_counted = failure.kind != FailureKind::Local;
        self.backend.failed.fetch_add(is_counted.into(), Relaxed);
        let mut warnings = self.warnings.borrow_mut();
        let warning = warnings.entry(failure.refusal.reason).or_default();
        warning.post(format_args!("back end {}: {failure}", self.name));
        if matches!(
            failure.kind,
            FailureKind::Unreachable | FailureKind::Backend
        ) {
            self.announce(self.backend.health.on_failure(now()), "its requests fail");
        }
    }

    /// Logs a change of health, if there is one.
    #[inline]
    pub fn announce(&self, is_up: Option<bool>, why_down: &str) {
        match is_up {
            Some(true) => error_log::post(format!("back end {} is up again", self.name)),
            Some(false) => error_log::post(format!("back end {} is down: {why_down}", self.name)),
            None => {}
        }
    }

    async fn reap(self: Rc<Self>) {
        let oldest = || self.idle.borrow().front().map(|idle| idle.since);
        while let Some(since) = oldest() {
            let expiry = since + self.limits.keep_alive.idle;
            if now() >= expiry {
                self.idle.borrow_mut().pop_front();
            } else {
                sleep_until(expiry).await;
            }
        }
        self.has_reaper.set(false);
    }
}

impl Connection {
    /// The failure that its close is, in the midst of a response or before any of it.
    pub fn closed_early(&self, has_begun: bool, may_retry: bool) -> Failure {
        match (has_begun, self.is_reused) {
            (true, _) => Failure::nonsense(Failure::CUT_SHORT),
            (false, true) => Failure::new(Failure::NO_ANSWER, FailureKind::Stale { may_retry }),
            (false, false) => Failure::nonsense(Failure::NO_ANSWER),
        }
    }

    /// Keeps it for another request. The last one must have been sent and answered in full.
    pub fn recycle(self) {
        let Self {
            mut stream,
            pool,
            address,
            opened,
            ..
        } = self;
        if now() - opened >= pool.limits.keep_alive.age
            || !stream.input().is_empty()
            || !is_quiet(&mut stream)
        {
            return;
        }
        let since = now();
        pool.idle.borrow_mut().push_back(Idle {
            stream,
            address,
            opened,
            since,
        });
        if !pool.has_reaper.replace(true) {
            highwater_io::spawn(pool.reap());
        }
    }
}

/// Whether the back end has said nothing and not closed. Asking also has the loop watch for either.
fn is_quiet(stream: &mut ClientStream) -> bool {
    let cx = &mut Context::from_waker(Waker::noop());
    !stream.socket().is_sending() && stream.poll_fill(cx).is_pending()
}
