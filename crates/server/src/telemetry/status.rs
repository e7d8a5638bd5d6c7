//! A running server's state and counters, as the admin interface and `--stats` read them.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use super::counters::Counter;
use super::listeners::{ListenQueue, Listeners};
use super::sum::Sum;
use super::table::Table;
use crate::config::{AcceptLimit, Dispatch, Model};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Serving,
    Draining,
}

pub struct ServerStatus {
    pub table: Table,
    /// As the server started. The tunable settings in force are in the table.
    pub dispatch: Dispatch,
    /// Since the Unix epoch.
    pub started_at: Duration,
    listeners: Mutex<Listeners>,
    /// Known once the workers have started.
    driver: OnceLock<String>,
    draining: AtomicBool,
}

impl ServerStatus {
    pub fn new<'a>(
        table: Table,
        listeners: impl IntoIterator<Item = &'a Arc<OwnedFd>>,
        dispatch: &Dispatch,
    ) -> Arc<Self> {
        Arc::new(Self {
            table,
            dispatch: *dispatch,
            started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            listeners: Mutex::new(Listeners::new(listeners)),
            driver: OnceLock::new(),
            draining: AtomicBool::new(false),
        })
    }

    pub fn set_ready(&self, driver: String) {
        self.driver.get_or_init(|| driver);
    }

    /// Call before the listeners close, since their drop counts are lost with them.
    pub fn begin_draining(&self) {
        self.draining.store(true, Ordering::Relaxed);
        self.listen_queue();
    }

    pub fn state(&self) -> State {
        match self.driver() {
            _ if self.draining.load(Ordering::Relaxed) => State::Draining,
            Some(_) => State::Serving,
            None => State::Starting,
        }
    }

    pub fn driver(&self) -> Option<&str> {
        self.driver.get().map(String::as_str)
    }

    pub fn listen_queue(&self) -> ListenQueue {
        let mut queue = (self.listeners.lock())
            .unwrap_or_else(PoisonError::into_inner)
            .read();
        queue.drops += self.total().count(Counter::DroppedBySynFilter);
        queue
    }

    pub fn total(&self) -> Sum {
        Sum::of(self.table.rows().chain([self.table.common_row()]).collect())
    }

    /// The lowest accept limit among these rows, or 0 for none. A fixed limit comes from the
    /// tuning, because a sleeping worker has not seen a change yet.
    pub fn accept_limit(&self, rows: &Sum) -> u64 {
        match self.table.tuning().accept_limit {
            AcceptLimit::Auto => rows.accept_limit(),
            AcceptLimit::AtMost(limit) => limit.get() as u64,
            AcceptLimit::Unlimited => 0,
        }
    }

    /// Each worker's counters. Empty in a model that starts a worker for each connection.
    pub fn workers(&self) -> Vec<Sum> {
        match self.dispatch.model {
            Model::Event | Model::ThreadPool | Model::Prefork => {
                self.table.rows().map(|row| Sum::of(vec![row])).collect()
            }
            Model::ThreadPerConn | Model::Fork | Model::Inetd => Vec::new(),
        }
    }
}
