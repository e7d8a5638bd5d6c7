//! Where the event model's workers find their orders. Each looks once a turn, with a single load.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::worker::Shared;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Serving,
    /// A successor listens, and the open connections end in their own time.
    Replaced,
    Stopping,
}

#[derive(Clone)]
pub struct Orders {
    pub shared: Arc<Shared>,
    pub phase: Phase,
    /// How many times they have changed.
    pub edition: u64,
}

pub struct Board {
    orders: Mutex<Orders>,
    edition: AtomicU64,
}

impl Board {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            orders: Mutex::new(Orders {
                shared,
                phase: Phase::Serving,
                edition: 0,
            }),
            edition: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn edition(&self) -> u64 {
        self.edition.load(Ordering::SeqCst)
    }

    pub fn read(&self) -> Orders {
        self.lock().clone()
    }

    /// A worker that sleeps must then be woken.
    pub fn post(&self, change: impl FnOnce(&mut Orders)) {
        let mut orders = self.lock();
        change(&mut orders);
        orders.edition += 1;
        self.edition.store(orders.edition, Ordering::SeqCst);
    }

    fn lock(&self) -> MutexGuard<'_, Orders> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
