//! Bounds N by what the machine can spare: half of the free tasks, descriptors and mappings, and a
//! quarter of the free memory and disk.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::{self, Process};
use procfs::sys::{kernel, vm};
use procfs::{Current, Meminfo};
use rustix::process::{Resource, getrlimit, getuid};

use crate::units::format_count;

/// The largest N of a benchmark, and the limit that lowered it, if one did.
#[derive(Clone, Copy)]
pub struct LargestN {
    pub n: u64,
    wanted: u64,
    limit: Option<&'static str>,
}

/// What a benchmark may use, surveyed when the run began.
pub struct Budget {
    pub tasks: u64,
    pub descriptors: u64,
    pub ports: u64,
    pub mappings: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub inodes: u64,
    pub file_bytes: u64,
}

impl LargestN {
    pub fn to(n: u64) -> Self {
        Self {
            n,
            wanted: n,
            limit: None,
        }
    }

    pub fn within(self, most: u64, limit: &'static str) -> Self {
        if most >= self.n {
            return self;
        }
        Self {
            n: most,
            limit: Some(limit),
            ..self
        }
    }

    pub fn memory(self, budget: &Budget, bytes_each: u64) -> Self {
        self.within(budget.memory_bytes / bytes_each, "memory")
    }

    /// A socket also takes some of the kernel's memory.
    pub fn sockets(self, budget: &Budget, each: u64) -> Self {
        self.within(budget.descriptors / each, "descriptors")
            .memory(budget, each * 4096)
    }

    pub fn shortfall(&self) -> Option<String> {
        let (limit, wanted) = (self.limit?, format_count(self.wanted));
        Some(format!(
            "to reach {wanted} would come too near the limit on {limit}"
        ))
    }
}

impl Budget {
    /// A limit that cannot be read is taken to be none.
    pub fn survey(directory: &Path) -> Self {
        let disk = rustix::fs::statvfs(directory).ok();
        let disk = disk.as_ref();
        // Some file systems have no fixed number of inodes, and report none.
        let inodes = disk.filter(|disk| disk.f_files > 0);
        let open = Process::myself()
            .and_then(|own| own.fd_count())
            .unwrap_or(0) as u64;
        Self {
            tasks: free_tasks() / 2,
            descriptors: limit(Resource::Nofile).saturating_sub(open) / 2,
            // The search for a free port slows down when half of them are taken.
            ports: ports().unwrap_or(u64::MAX) / 3,
            mappings: vm::max_map_count().unwrap_or(u64::MAX) / 2,
            memory_bytes: free_memory_bytes() / 4,
            disk_bytes: disk.map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize) / 4,
            inodes: inodes.map_or(u64::MAX, |disk| disk.f_favail) / 4,
            file_bytes: limit(Resource::Fsize) / 2,
        }
    }
}

fn number(path: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn limit(resource: Resource) -> u64 {
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

fn ports() -> Option<u64> {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let (low, high) = range.trim().split_once('\t')?;
    high.parse::<u64>().ok()?.checked_sub(low.parse().ok()?)
}

fn free_tasks() -> u64 {
    let (mut all, mut ours) = (0, 0);
    for process in process::all_processes().into_iter().flatten().flatten() {
        let threads = process.stat().map_or(0, |stat| stat.num_threads as u64);
        all += threads;
        ours += threads * u64::from(process.uid().ok() == Some(getuid().as_raw()));
    }
    let system = [
        kernel::pid_max().map(|max| max as u64),
        kernel::threads_max().map(u64::from),
    ];
    let system = system
        .into_iter()
        .flatten()
        .map(|max| max.saturating_sub(all));
    let groups = control_groups("pids").into_iter().filter_map(|group| {
        Some(number(group.join("pids.max"))?.saturating_sub(number(group.join("pids.current"))?))
    });
    let user = limit(Resource::Nproc).saturating_sub(ours);
    system.chain(groups).fold(user, u64::min)
}

fn free_memory_bytes() -> u64 {
    let system = Meminfo::current().ok().and_then(|info| info.mem_available);
    let groups = control_groups("memory").into_iter().filter_map(|group| {
        let either = |new, old| number(group.join(new)).or_else(|| number(group.join(old)));
        let most = either("memory.max", "memory.limit_in_bytes")?;
        let used = either("memory.current", "memory.usage_in_bytes")?;
        let stat = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
        let cache = stat
            .lines()
            .find_map(|line| line.strip_prefix("inactive_file ")?.parse().ok());
        Some(most.saturating_sub(used.saturating_sub(cache.unwrap_or(0))))
    });
    groups
        .fold(limit(Resource::As), u64::min)
        .min(system.unwrap_or(u64::MAX))
}

/// This process's group and those above it, in both versions of the hierarchy.
fn control_groups(controller: &str) -> Vec<PathBuf> {
    let memberships = Process::myself().and_then(|own| own.cgroups());
    let mut groups = Vec::new();
    for group in memberships.into_iter().flatten() {
        let name = group.controllers.join(",");
        if name.is_empty() || name == controller {
            let root = Path::new("/sys/fs/cgroup").join(name);
            let above = Path::new(group.pathname.trim_start_matches('/')).ancestors();
            groups.extend(above.map(|path| root.join(path)));
        }
    }
    groups
}
