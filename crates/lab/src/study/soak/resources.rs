//! The descriptors and memory of an idle server.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::probe::tree::ProcessTree;
use crate::results::study::soak::Resources;
use crate::study::testbed::server::Server;

/// A reading is the least of several, since a server may open something for a moment.
const READINGS: usize = 5;
const READING_PERIOD: Duration = Duration::from_millis(20);

/// That many open directories are not counted: each worker may or may not have its root open.
const SPARE_DIRECTORIES: usize = 8;

/// Waits until the server holds no more than `most`, or until `timeout` has passed.
pub fn await_idle(server: &Server, most: Resources, timeout: Duration) -> Result<Resources> {
    let start = Instant::now();
    loop {
        let held = read_usage(server)?;
        let is_back =
            held.descriptors <= most.descriptors && held.memory_bytes <= most.memory_bytes;
        if is_back || start.elapsed() >= timeout {
            return Ok(held);
        }
    }
}

pub fn read_usage(server: &Server) -> Result<Resources> {
    let (mut descriptors, mut memory_bytes) = (u64::MAX, u64::MAX);
    for _ in 0..READINGS {
        sleep(READING_PERIOD);
        let tree = ProcessTree::of(server.pid());
        let members = tree.members().iter();
        let dirs: Vec<_> = (members.map(|pid| format!("/proc/{}", pid.as_raw_nonzero()))).collect();
        descriptors = descriptors.min(dirs.iter().map(|dir| open_descriptors(dir)).sum());
        memory_bytes = memory_bytes.min(dirs.iter().filter_map(|dir| own_memory(dir)).sum());
        server.check_running()?;
    }
    ensure!(
        descriptors > 0 && memory_bytes > 0,
        "cannot read the server's descriptors and memory in /proc"
    );
    Ok(Resources {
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

/// Anonymous, shared and swapped memory. File pages are left out, since the kernel reclaims them at
/// will.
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
