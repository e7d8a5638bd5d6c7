//! A FastCGI application gives each connection a process, idle or not. So while a new connection
//! of any worker may be waiting for one, no worker keeps its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Backend;

/// Counts one connection that may be waiting for a process, until it is dropped.
pub struct PendingConnection(Arc<Backend>);

impl Backend {
    pub fn pending_connection(self: &Arc<Self>) -> PendingConnection {
        self.pending_connections.fetch_add(1, Relaxed);
        PendingConnection(Arc::clone(self))
    }

    pub fn has_pending_connections(&self) -> bool {
        self.pending_connections.load(Relaxed) > 0
    }
}

impl Drop for PendingConnection {
    fn drop(&mut self) {
        self.0.pending_connections.fetch_sub(1, Relaxed);
    }
}
