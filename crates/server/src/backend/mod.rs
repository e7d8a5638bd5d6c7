//! The applications behind the server, whatever protocol they speak.
//!
//! A [`Backend`] is one application as the whole process knows it: its limit, its queue and its
//! health. A [`Balancer`] is one worker's way to a route's back ends, with its own connections.

mod balancer;
mod check;
mod choice;
mod connect;
mod episode;
mod failure;
pub mod h2;
mod health;
mod pending;
mod permit;
mod pool;
mod probe;
mod registry;
mod resolve;
mod routes;
mod stats;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use highwater_admission::backend::{Limiter, Policy};
use highwater_admission::queue::ClientHistory;

pub use balancer::{Balancer, Lease, RequestInfo};
pub use failure::{Failure, FailureKind};
use health::Health;
pub use pending::PendingConnection;
use permit::Mailbox;
pub use permit::Permit;
pub use pool::{Connection, HttpConnection, Pool};
pub use registry::BackendRegistry;
pub use routes::{Balancers, RouteBackends};
pub use stats::{BackendStats, Class};

pub struct Backend {
    name: String,
    policy: Policy,
    limiter: Mutex<Limiter<Arc<Mailbox>>>,
    /// Taken after `limiter`, if both are.
    history: Arc<Mutex<ClientHistory>>,
    episodes: Mutex<episode::Episodes>,
    /// Requests in flight and waiting, and the limit, to be read without the lock.
    load: AtomicUsize,
    limit: AtomicUsize,
    /// Likewise [`Limiter::backlog`].
    backlog: AtomicUsize,
    health: Health,
    addresses: resolve::Addresses,
    pending_connections: AtomicUsize,
    failed: AtomicU64,
}

impl Backend {
    fn new(name: &str, policy: Policy, registry: &BackendRegistry) -> Self {
        let limiter = Limiter::new(highwater_io::now(), policy, random());
        Self {
            name: name.into(),
            policy,
            backlog: AtomicUsize::new(0),
            load: AtomicUsize::new(0),
            limit: AtomicUsize::new(limiter.limit()),
            limiter: Mutex::new(limiter),
            history: Arc::clone(&registry.history),
            episodes: Mutex::default(),
            health: Health::default(),
            addresses: resolve::Addresses::new(Arc::clone(&registry.resolvers)),
            pending_connections: AtomicUsize::new(0),
            failed: AtomicU64::new(0),
        }
    }

    /// Its requests in flight and waiting, as a share of its limit.
    fn fullness(&self) -> f32 {
        self.load.load(Relaxed) as f32 / self.limit.load(Relaxed) as f32
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
