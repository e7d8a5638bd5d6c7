//! What a server holds when it has no client.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::probe::tree::ProcessTree;
use crate::results::study::soak::Held;
use crate::study::point::server::Server;

/// A reading is the least of several, since a server may open something for a moment.
const LOOKS: usize = 5;
const LOOK_PERIOD: Duration = Duration::from_millis(20);

/// That many open directories are not counted: each worker may or may not have its root open.
const SPARE_DIRECTORIES: usize = 8;

/// Waits until the server holds no more than `most`, or for `patience`.
pub fn await_rest(server: &Server, most: Held, patience: Duration) -> Result<Held> {
    let start = Instant::now();
    loop {
        let held = weigh(server)?;
        let is_back =
            held.descriptors <= most.descriptors && held.memory_bytes <= most.memory_bytes;
        if is_back || start.elapsed() >= patience {
            return Ok(held);
        }
    }
}

pub fn weigh(server: &Server) -> Result<Held> {
    let (mut descriptors, mut memory_bytes) = (u64::MAX, u64::MAX);
    for _ in 0..LOOKS {
        sleep(LOOK_PERIOD);
        let family = ProcessTree::of(server.pid());
        let members = family.members().iter();
        let dirs: Vec<_> = (members.map(|pid| format!("/proc/{}", pid.as_raw_nonzero()))).collect();
        descriptors = descriptors.min(dirs.iter().map(|dir| open_descriptors(dir)).sum());
        memory_bytes = memory_bytes.min(dirs.iter().filter_map(|dir| own_memory(dir)).sum());
        server.check_running()?;
    }
    ensure!(
        descriptors > 0 && memory_bytes > 0,
        "cannot read the server's descriptors and memory in /proc"
    );
    Ok(Held {
        descriptors,
        memory_bytes,
    })
}

fn open_descriptors(dir: &str) -> u64 {
    let open = fs::read_dir(format!("{dir}/fd")).into_iter().flatten();
    let open: Vec<_> = open.flatten().map(|entry| entry.path()).collect();
    let directories = open.iter().filter(|path| path.is_dir()).count();
    (open.len() - directories.min(SPARE_DIRECTORIES)) as u64
}

/// Pages of files are left out, since the kernel takes and gives those as it likes.
fn own_memory(dir: &str) -> Option<u64> {
    let status = fs::read(format!("{dir}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let kibibytes = |field: &str| -> Option<u64> {
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        value.trim_end_matches("kB").trim().parse().ok()
    };
    let parts = ["RssAnon:", "RssShmem:", "VmSwap:"].map(kibibytes);
    Some(parts.into_iter().flatten().sum::<u64>() << 10)
}
