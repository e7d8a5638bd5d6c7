//! The addresses of a back end's host name, and which of them gets the next request.
//!
//! Lookups run on the blocking pool, one at a time for each name, and only while requests arrive.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use highwater_io::{BlockingPool, now, poll_deadline};

use super::lock;

/// How long a lookup's result is used. `getaddrinfo` does not report a record's TTL.
const TTL: Duration = Duration::from_secs(5);
/// The next lookup starts this long before the TTL ends, so steady traffic never waits for one.
const PREFETCH: Duration = Duration::from_secs(1);
/// While the resolver fails or hangs, the last result is used up to this age (as in RFC 8767).
const MAX_STALE_AGE: Duration = Duration::from_secs(60);
/// A lookup that takes longer than this counts as hanging.
const SLOW_LOOKUP: Duration = Duration::from_secs(2);

/// What one host name resolves to. All workers share it.
pub struct Addresses {
    state: Arc<Mutex<State>>,
    resolvers: Arc<BlockingPool>,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    resolved_at: Option<Instant>,
    /// When the last lookup ended, and its error if it failed.
    last_lookup: Option<(Instant, Option<String>)>,
    /// When the running lookup began, and the tasks that wait for it.
    running: Option<(Instant, Vec<Waker>)>,
    /// Counts choices, for the round robin.
    turn: usize,
    /// The family of the address that last took a connection.
    is_ipv4: Option<bool>,
}

struct Record {
    address: SocketAddr,
    failed_until: Option<Instant>,
}

impl Addresses {
    pub fn new(resolvers: Arc<BlockingPool>) -> Self {
        Self {
            state: Arc::default(),
            resolvers,
        }
    }

    /// Every current address, in the order in which one request should try them.
    pub async fn candidates(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.look_up_if_due(host, port);
        poll_fn(|cx| lock(&self.state).poll_candidates(cx)).await
    }

    /// Records that `address` has taken a connection.
    pub fn on_connect(&self, address: SocketAddr) {
        lock(&self.state).is_ipv4 = Some(address.is_ipv4());
    }

    /// Has `address` tried last for this long from now. A time of zero ends that penalty.
    pub fn avoid(&self, address: SocketAddr, time: Duration) {
        let records = &mut lock(&self.state).records;
        if let Some(record) = records.iter_mut().find(|it| it.address == address) {
            record.failed_until = Some(now() + time);
        }
    }

    fn look_up_if_due(&self, host: &str, port: u16) {
        let mut state = lock(&self.state);
        let is_due = match &state.last_lookup {
            None => true,
            Some((ended, None)) => now() >= *ended + (TTL - PREFETCH),
            Some((ended, Some(_))) => now() >= *ended + PREFETCH,
        };
        if !is_due || state.running.is_some() {
            return;
        }
        state.running = Some((now(), Vec::new()));
        drop(state);
        let (shared, host) = (Arc::clone(&self.state), host.to_owned());
        self.resolvers.run_detached(move || {
            let found = (host, port).to_socket_addrs().map(Vec::from_iter);
            lock(&shared).finish_lookup(found, Instant::now());
        });
    }
}

impl State {
    fn poll_candidates(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Vec<SocketAddr>>> {
        let is_usable = (self.resolved_at).is_some_and(|at| now() < at + MAX_STALE_AGE);
        let is_recent = (self.last_lookup.as_ref()).is_some_and(|(ended, _)| now() < *ended + TTL);
        if let Some((began, waiters)) = &mut self.running
            && !(is_usable && (is_recent || poll_deadline(*began + SLOW_LOOKUP).is_ready()))
        {
            if !waiters
                .last()
                .is_some_and(|last| last.will_wake(cx.waker()))
            {
                waiters.push(cx.waker().clone());
            }
            return Poll::Pending;
        }
        Poll::Ready(match &self.last_lookup {
            Some((_, Some(error))) if !is_usable => Err(io::Error::other(error.clone())),
            _ => Ok(self.round_robin()),
        })
    }

    /// A name's IPv4 and IPv6 addresses usually belong to the same machines, so requests rotate
    /// within one family, and the other is a fallback.
    fn round_robin(&mut self) -> Vec<SocketAddr> {
        let rank = |record: &Record| {
            let has_failed = record.failed_until.is_some_and(|until| now() < until);
            (has_failed, Some(record.address.is_ipv4()) != self.is_ipv4)
        };
        let mut ranked = Vec::from_iter(self.records.iter().map(|it| (rank(it), it.address)));
        ranked.sort_unstable();
        if let Some(best) = ranked.chunk_by_mut(|one, other| one.0 == other.0).next() {
            best.rotate_left(self.turn % best.len());
        }
        self.turn = self.turn.wrapping_add(1);
        ranked.into_iter().map(|(_, address)| address).collect()
    }

    fn finish_lookup(&mut self, found: io::Result<Vec<SocketAddr>>, now: Instant) {
        self.last_lookup = Some((now, found.as_ref().err().map(io::Error::to_string)));
        if let Ok(addresses) = found {
            let record = |address| {
                let known = self.records.iter().find(|old| old.address == address);
                Record {
                    address,
                    failed_until: known.and_then(|old| old.failed_until),
                }
            };
            self.is_ipv4 = self.is_ipv4.or(addresses.first().map(SocketAddr::is_ipv4));
            self.records = addresses.into_iter().map(record).collect();
            self.resolved_at = Some(now);
        }
        let waiters = self.running.take().into_iter().flat_map(|(_, all)| all);
        waiters.for_each(Waker::wake);
    }
}
