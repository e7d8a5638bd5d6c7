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
use highwater_transport::tls::{self, Protocol};

use super::connect::{connect, resolve, within};
use super::h2::Session;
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
    /// Attempts to connect that go on without a client.
    pub(super) probes: Cell<u32>,
    /// The oldest first, so that the others expire. Each closes by itself.
    sessions: RefCell<Vec<Rc<Session>>>,
    /// What the back end speaks. Over TLS that is its last choice by ALPN, and at first unknown.
    protocol: Cell<Option<Protocol>>,
    warnings: RefCell<HashMap<&'static str, Throttle>>,
}

struct Idle {
    stream: ClientStream,
    address: Option<SocketAddr>,
    opened: Instant,
    since: Instant,
}

pub enum HttpConnection {
    Http1(Connection),
    /// It has room for the request, if that is sent before the next wait.
    Http2(Rc<Session>),
}

/// A connection that carries one request at a time. Dropping it closes it.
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
            protocol: Cell::new(config.protocol),
            sessions: RefCell::default(),
            backend,
            config,
            limits,
            idle: RefCell::default(),
            has_reaper: Cell::new(false),
            probes: Cell::new(0),
            warnings: RefCell::default(),
        })
    }

    /// A connection for one request: an idle one if `may_reuse` allows that, or else a new one.
    pub async fn connection(self: &Rc<Self>, may_reuse: bool) -> Result<Connection, Failure> {
        match self.http_connection(may_reuse, false).await? {
            HttpConnection::Http1(connection) => Ok(connection),
            HttpConnection::Http2(_) => unreachable!("HTTP/2 was not offered"),
        }
    }

    /// As [`Self::connection`], but over HTTP/2 if that is allowed and the back end speaks it.
    pub async fn http_connection(
        self: &Rc<Self>,
        may_reuse: bool,
        allows_http2: bool,
    ) -> Result<HttpConnection, Failure> {
        let (deadline, mut candidates) = (now() + self.limits.connect, Vec::new());
        if let Endpoint::Name(..) = self.config.endpoint {
            candidates = Box::pin(self.resolve(deadline)).await?;
        }
        let address = candidates.first().copied();
        let reused = match allows_http2 && self.may_speak_http2() {
            true => self.session_with_room(address).map(HttpConnection::Http2),
            false => (may_reuse.then(|| self.reuse(address)).flatten()).map(HttpConnection::Http1),
        };
        match reused {
            Some(connection) => Ok(connection),
            None => Box::pin(self.open_or_probe(&candidates, allows_http2, deadline)).await,
        }
    }

    pub fn may_speak_http2(&self) -> bool {
        self.protocol.get() != Some(Protocol::Http1)
    }

    pub(super) async fn resolve(&self, deadline: Instant) -> Result<Vec<SocketAddr>, Failure> {
        resolve(&self.backend.addresses, &self.config, deadline).await
    }

    pub(super) async fn open(
        self: &Rc<Self>,
        candidates: &[SocketAddr],
        allows_http2: bool,
        deadline: Instant,
    ) -> Result<HttpConnection, Failure> {
        let offered = match allows_http2 {
            true => &[Protocol::Http2, Protocol::Http1][..],
            false => &[Protocol::Http1],
        };
        let addresses = &self.backend.addresses;
        let (stream, address) =
            connect(addresses, &self.config, candidates, offered, deadline).await?;
        if let Some(agreed) = stream
            .tls()
            .filter(|_| allows_http2)
            .map(tls::Session::protocol)
        {
            self.protocol.set(Some(agreed));
        }
        if allows_http2 && self.may_speak_http2() {
            let started = Session::start(stream, address, self.limits.keep_alive);
            let session = within(deadline, started).await?;
            self.sessions.borrow_mut().push(Rc::clone(&session));
            return Ok(HttpConnection::Http2(session));
        }
        Ok(HttpConnection::Http1(Connection {
            stream,
            is_reused: false,
            pool: Rc::clone(self),
            address,
            opened: now(),
        }))
    }

    fn session_with_room(&self, address: Option<SocketAddr>) -> Option<Rc<Session>> {
        let mut sessions = self.sessions.borrow_mut();
        sessions.retain(|session| !session.is_retired());
        let is_suitable = |session: &&Rc<Session>| session.address == address && session.has_room();
        sessions.iter().find(is_suitable).cloned()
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
    /// The failure to report when the back end closes this connection before its response is complete.
    pub fn closed_early(&self, has_begun: bool, may_retry: bool) -> Failure {
        match (has_begun, self.is_reused) {
            (true, _) => Failure::bad_response(Failure::CUT_SHORT),
            (false, true) => Failure::new(Failure::NO_ANSWER, FailureKind::Stale { may_retry }),
            (false, false) => Failure::bad_response(Failure::NO_ANSWER),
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
