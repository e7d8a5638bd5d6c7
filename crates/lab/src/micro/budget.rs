//! Bounds N by what the machine can spare: half of the free tasks, descriptors and mappings, and a
//! quarter of the free memory and disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
        let open = fs::read_dir("/proc/self/fd").map_or(0, |open| open.count() as u64);
        Self {
            tasks: free_tasks() / 2,
            descriptors: limit(Resource::Nofile).saturating_sub(open) / 2,
            // The search for a free port slows down when half of them are taken.
            ports: ports().unwrap_or(u64::MAX) / 3,
            mappings: number("/proc/sys/vm/max_map_count").unwrap_or(u64::MAX) / 2,
            memory_bytes: free_memory_bytes() / 4,
            disk_bytes: disk.map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize) / 4,
            inodes: inodes.map_or(u64::MAX, |disk| disk.f_favail) / 4,
            file_bytes: limit(Resource::Fsize) / 2,
        }
    }
}

/// The number on the line that `name` begins, as `/proc` and control groups write them.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()?.trim_end_matches(':') == name).then(|| words.next()?.parse().ok())?
    })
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
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Ok(tasks) = fs::metadata(entry.path().join("task")) {
            let count = tasks.nlink().saturating_sub(2);
            all += count;
            ours += count * u64::from(tasks.uid() == getuid().as_raw());
        }
    }
    let system = ["pid_max", "threads-max"]
        .into_iter()
        .filter_map(|name| Some(number(format!("/proc/sys/kernel/{name}"))?.saturating_sub(all)));
    let groups = control_groups("pids").into_iter().filter_map(|group| {
        Some(number(group.join("pids.max"))?.saturating_sub(number(group.join("pids.current"))?))
    });
    let user = limit(Resource::Nproc).saturating_sub(ours);
    system.chain(groups).fold(user, u64::min)
}

fn free_memory_bytes() -> u64 {
    let system = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let system = field(&system, "MemAvailable").map_or(u64::MAX, |kib| kib * 1024);
    let groups = control_groups("memory").into_iter().filter_map(|group| {
        let either = |new, old| number(group.join(new)).or_else(|| number(group.join(old)));
        let most = either("memory.max", "memory.limit_in_bytes")?;
        let used = either("memory.current", "memory.usage_in_bytes")?;
        let stat = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
        let cache = field(&stat, "inactive_file").unwrap_or(0);
        Some(most.saturating_sub(used.saturating_sub(cache)))
    });
    groups.fold(system.min(limit(Resource::As)), u64::min)
}

/// This process's group and those above it, in both versions of the hierarchy.
fn control_groups(controller: &str) -> Vec<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut groups = Vec::new();
    for line in memberships.lines() {
        if let [_, name, path] = line.splitn(3, ':').collect::<Vec<_>>()[..]
            && (name.is_empty() || name == controller)
        {
            let root = Path::new("/sys/fs/cgroup").join(name);
            let above = Path::new(path.trim_start_matches('/')).ancestors();
            groups.extend(above.map(|path| root.join(path)));
        }
    }
    groups
}
