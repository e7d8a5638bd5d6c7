//! What a probed program spent.

use serde::{Deserialize, Serialize};

/// With fewer stack samples, a share could be off by more than 10 percentage points.
const MIN_SAMPLES: u64 = 100;

/// What a program and its descendants spent in a window of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// The part of `cpu_s` spent outside the kernel, by the kernel's tick samples.
    pub user_s: Option<f64>,
    /// Counts of kernel stack samples, if the kernel allows sampling.
    pub samples: Option<Samples>,
    /// Context switches of the threads that were alive when sampled.
    pub context_switches: Option<u64>,
    /// TCP segments sent, and sent again, in the whole network namespace.
    pub segments: Option<u64>,
    pub retransmissions: Option<u64>,
}

/// How many samples found the server in each part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub user: u64,
    /// Kernel time other than socket writes.
    pub kernel: u64,
    pub socket_writes: u64,
}

impl Samples {
    /// The shares of user, kernel and socket writes, if there are enough samples to tell.
    pub fn shares(&self) -> Option<[f64; 3]> {
        let all: u64 = self.counts().iter().sum();
        (all >= MIN_SAMPLES).then(|| self.counts().map(|count| count as f64 / all as f64))
    }

    pub fn counts(&self) -> [u64; 3] {
        [self.user, self.kernel, self.socket_writes]
    }
}
