//! The applications behind the server, whatever protocol they speak.
//!
//! A [`Backend`] is one application as the whole process knows it: its limit, its queue and its
//! health. A [`Balancer`] is one worker's way to a route's back ends, with its own connections.

mod balancer;
mod check;
mod connect;
mod failure;
pub mod h2;
mod health;
mod pending;
mod permit;
mod pool;
mod resolve;
mod routes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use highwater_admission::backend::{Gate, Policy};

pub use balancer::{Balancer, Lease};
pub use failure::{Failure, FailureKind};
use health::Health;
pub use pending::PendingConnection;
pub use permit::Permit;
use permit::Seat;
pub use pool::{Connection, HttpConnection, Pool};
pub use routes::{Balancers, RouteBackends};

/// So that routes share a back end's limit, and a reload keeps what was learnt.
static KNOWN: Mutex<BTreeMap<String, Vec<Weak<Backend>>>> = Mutex::new(BTreeMap::new());

pub struct Backend {
    name: String,
    policy: Policy,
    gate: Mutex<Gate<Arc<Seat>>>,
    /// Requests in flight and waiting, and the limit, to be read without the lock.
    load: AtomicUsize,
    limit: AtomicUsize,
    health: Health,
    addresses: resolve::Addresses,
    pending_connections: AtomicUsize,
    admitted: AtomicU64,
    refused: AtomicU64,
    failed: AtomicU64,
}

/// How a back end stands.
#[derive(Clone, Default, serde::Serialize)]
pub struct Standing {
    pub name: String,
    pub is_up: bool,
    pub limit: u64,
    pub in_flight: u64,
    pub waiting: u64,
    pub admitted: u64,
    pub refused: u64,
    pub failed: u64,
}

impl Backend {
    /// The one with this name and policy, which is made if there is none.
    pub fn named(name: &str, policy: Policy) -> Arc<Self> {
        let mut known = lock(&KNOWN);
        let known = known.entry(name.into()).or_default();
        let mut living = known.iter().filter_map(Weak::upgrade);
        if let Some(same) = living.find(|other| other.policy == policy) {
            return same;
        }
        let gate = Gate::new(policy);
        let backend = Arc::new(Self {
            name: name.into(),
            policy,
            load: AtomicUsize::new(0),
            limit: AtomicUsize::new(gate.limit()),
            gate: Mutex::new(gate),
            health: Health::default(),
            addresses: resolve::Addresses::default(),
            pending_connections: AtomicUsize::new(0),
            admitted: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            failed: AtomicU64::new(0),
        });
        known.push(Arc::downgrade(&backend));
        backend
    }

    /// Its requests in flight and waiting, as a share of its limit.
    fn fullness(&self) -> f32 {
        self.load.load(Relaxed) as f32 / self.limit.load(Relaxed) as f32
    }

    fn add_to(&self, standing: &mut Standing) {
        let gate = lock(&self.gate);
        standing.is_up |= self.health.is_up();
        standing.limit += gate.limit() as u64;
        standing.in_flight += gate.in_flight() as u64;
        standing.waiting += gate.waiting() as u64;
        standing.admitted += self.admitted.load(Relaxed);
        standing.refused += self.refused.load(Relaxed);
        standing.failed += self.failed.load(Relaxed);
    }
}

/// This process's back ends, by name.
pub fn standings() -> Vec<Standing> {
    forget_unused();
    let sum = |(name, namesakes): (&String, &Vec<Weak<Backend>>)| {
        let mut standing = Standing {
            name: name.clone(),
            ..Standing::default()
        };
        for backend in namesakes.iter().filter_map(Weak::upgrade) {
            backend.add_to(&mut standing);
        }
        standing
    };
    lock(&KNOWN).iter().map(sum).collect()
}

fn forget_unused() {
    lock(&KNOWN).retain(|_, namesakes| {
        namesakes.retain(|backend| backend.strong_count() > 0);
        !namesakes.is_empty()
    });
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
