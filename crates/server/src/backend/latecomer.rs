//! A FastCGI application gives each connection a process, idle or not. So while a new connection
//! of any worker may be waiting for one, no worker keeps its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Backend;

/// Stands for such a connection until it is dropped.
pub struct Latecomer(Arc<Backend>);

impl Backend {
    pub fn latecomer(self: &Arc<Self>) -> Latecomer {
        self.latecomers.fetch_add(1, Relaxed);
        Latecomer(Arc::clone(self))
    }

    pub fn has_latecomers(&self) -> bool {
        self.latecomers.load(Relaxed) > 0
    }
}

impl Drop for Latecomer {
    fn drop(&mut self) {
        self.0.latecomers.fetch_sub(1, Relaxed);
    }
}
