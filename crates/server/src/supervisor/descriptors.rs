//! Divides the descriptor limit, so that connections cannot leave a response without one for its
//! file.

use anyhow::ensure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;

/// Standard streams, the log, signals.
const FOR_PROCESS: usize = 8;
/// The loop, its doorbell, the root directory and its successor.
const FOR_WORKER: usize = 4;
/// The kernel's default for `fs.nr_open`. Some container runtimes set a limit of a billion.
const MOST: u64 = 1 << 20;

/// What each worker may hold.
pub struct Shares {
    pub connections: usize,
    pub cached_files: usize,
}

/// Raises the soft limit to the hard one, and shares it out.
pub fn share_out(config: &Config) -> anyhow::Result<Shares> {
    let hard = getrlimit(Resource::Nofile).maximum;
    // Where this is forbidden, the soft limit stands.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: hard,
            maximum: hard,
        },
    );
    let limit = getrlimit(Resource::Nofile)
        .current
        .unwrap_or(MOST)
        .min(MOST) as usize;
    let workers = config.dispatch.workers.get();
    let fixed = FOR_PROCESS + workers * (FOR_WORKER + 2 * config.listen.len());
    let each = limit.saturating_sub(fixed) / workers;
    ensure!(
        each >= 3,
        "a limit of {limit} open files is too low for {workers} worker(s) \
         (raise it with `ulimit -n`, or lower --workers)"
    );
    // As many again are left for files that are being sent and are not in the cache.
    let cached_files = each.div_ceil(16);
    Ok(Shares {
        connections: each - 2 * cached_files,
        cached_files,
    })
}
