//! Publishes the current configuration and phase to the event model's workers. Each worker checks
//! the version once a turn, with a single atomic load.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::worker::SharedPlan;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Serving,
    /// After an upgrade: the new process listens, and open connections finish without a deadline.
    Replaced,
    Stopping,
}

#[derive(Clone)]
pub struct Snapshot {
    pub shared: Arc<SharedPlan>,
    pub phase: Phase,
    /// Counts the updates.
    pub version: u64,
}

pub struct ConfigWatch {
    snapshot: Mutex<Snapshot>,
    version: AtomicU64,
}

impl ConfigWatch {
    pub fn new(shared: Arc<SharedPlan>) -> Self {
        Self {
            snapshot: Mutex::new(Snapshot {
                shared,
                phase: Phase::Serving,
                version: 0,
            }),
            version: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    pub fn read(&self) -> Snapshot {
        self.lock().clone()
    }

    /// The caller must then wake sleeping workers.
    pub fn update(&self, change: impl FnOnce(&mut Snapshot)) {
        let mut snapshot = self.lock();
        change(&mut snapshot);
        snapshot.version += 1;
        self.version.store(snapshot.version, Ordering::SeqCst);
    }

    fn lock(&self) -> MutexGuard<'_, Snapshot> {
        self.snapshot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
