//! Every back end of the process, by name. Routes share a back end's limit through it, and a reload
//! keeps what was learnt.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use highwater_admission::backend::Policy;
use highwater_admission::queue::ClientHistory;
use highwater_io::BlockingPool;

use super::stats::{BackendStats, HeavyClient};
use super::{Backend, lock};

const MAX_RESOLVER_THREADS: usize = 16;

pub struct BackendRegistry {
    /// One name has several back ends if routes give it different limits.
    by_name: Mutex<BTreeMap<String, Vec<Weak<Backend>>>>,
    /// One for all back ends, since a visit goes from one to another.
    pub(super) history: Arc<Mutex<ClientHistory>>,
    pub(super) resolvers: Arc<BlockingPool>,
}

impl Default for BackendRegistry {
    fn default() -> Self {
        Self {
            by_name: Mutex::default(),
            history: Arc::default(),
            resolvers: Arc::new(BlockingPool::new("resolver", MAX_RESOLVER_THREADS)),
        }
    }
}

impl BackendRegistry {
    pub fn stats(&self) -> Vec<BackendStats> {
        self.forget_unused();
        let sum = |(name, namesakes): (&String, &Vec<Weak<Backend>>)| {
            BackendStats::sum(name, namesakes.iter().filter_map(Weak::upgrade))
        };
        lock(&self.by_name).iter().map(sum).collect()
    }

    pub fn heavy_clients(&self) -> Vec<HeavyClient> {
        HeavyClient::heaviest(&self.history)
    }

    /// The back end with this name and policy, which is made if there is none.
    pub(super) fn get(&self, name: &str, policy: Policy) -> Arc<Backend> {
        let mut by_name = lock(&self.by_name);
        let namesakes = by_name.entry(name.into()).or_default();
        let mut living = namesakes.iter().filter_map(Weak::upgrade);
        living
            .find(|other| other.policy == policy)
            .unwrap_or_else(|| {
                let backend = Arc::new(Backend::new(name, policy, self));
                namesakes.push(Arc::downgrade(&backend));
                backend
            })
    }

    pub(super) fn forget_unused(&self) {
        lock(&self.by_name).retain(|_, namesakes| {
            namesakes.retain(|backend| backend.strong_count() > 0);
            !namesakes.is_empty()
        });
    }
}
