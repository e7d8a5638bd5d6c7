//! What is settled before the first worker starts.

use std::ops::Deref;
use std::sync::Arc;

use highwater_io::fork;

use crate::config::Config;
use crate::handler::files;
use crate::service;
use crate::telemetry::access_log::Sink;
use crate::telemetry::counters::Counters;
use crate::telemetry::table::Table;
use crate::telemetry::tuning::Tuning;

/// How the server's resources are divided.
#[derive(Clone, Copy)]
pub struct Shares {
    /// The most loops that run at once.
    pub workers: usize,
    /// For all workers together, and at least one for each.
    pub connections: usize,
    /// For each worker.
    pub cached_files: usize,
    /// For each worker: how many connections or HTTP/2 streams its descriptors are enough for.
    pub descriptor_slots: usize,
}

impl Shares {
    pub fn connections_of(&self, worker: usize) -> usize {
        self.connections / self.workers + usize::from(worker < self.connections % self.workers)
    }
}

/// The same in every process. It holds no thread, and no lock that is held, so it may cross a fork.
#[derive(Clone)]
pub struct Plan {
    pub config: Config,
    pub shares: Shares,
    pub table: Table,
    pub state: Arc<service::ServerState>,
    digests: files::Digests,
}

/// What the workers of one process have in common. None of it is locked on a cache hit.
pub struct SharedPlan {
    plan: Plan,
    pub(super) files: Arc<files::SharedFiles>,
    pub(super) service: Arc<service::SharedService>,
    pub(super) access_log: Option<Sink>,
}

impl Plan {
    pub fn new(config: Config, shares: Shares) -> Self {
        let rows = if config.dispatch.model.has_worker_per_connection() {
            1
        } else {
            shares.workers
        };
        config.protect(None);
        let words = fork::shared_atomics(Table::words_for(rows));
        let state = Arc::<service::ServerState>::default();
        state.routes.configure(&config, shares.workers);
        Self {
            table: Table::new(words, Tuning::of(&config.dispatch)),
            state,
            digests: files::Digests::new(),
            config,
            shares,
        }
    }

    pub fn counters(&self, worker: usize) -> Counters {
        if self.config.dispatch.model.has_worker_per_connection() {
            self.table.shared_row(0)
        } else {
            self.table.row(worker)
        }
    }

    pub fn share(self, access_log: Option<Sink>) -> Arc<SharedPlan> {
        let shares = self.shares;
        Arc::new(SharedPlan {
            files: files::SharedFiles::new(
                &self.config,
                shares.workers,
                shares.cached_files,
                self.digests,
            ),
            service: service::SharedService::new(&self.config, Arc::clone(&self.state)),
            access_log,
            plan: self,
        })
    }
}

impl Deref for SharedPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}
