//! What a program spends, seen from outside.

use serde::{Deserialize, Serialize};

/// What a program and its descendants spent in a window of time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub window_s: f64,
    /// User and kernel time, with that of ended threads and reaped children.
    pub cpu_s: f64,
    /// The largest sample of the processes' summed resident memory.
    pub peak_memory_bytes: u64,
    /// Resident memory when the window opened and when it closed.
    pub first_memory_bytes: u64,
    pub last_memory_bytes: u64,
    /// Packets that listeners dropped, in the whole network namespace.
    pub listen_drops: u64,
}
