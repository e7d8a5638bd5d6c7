//! Processes as `/proc` shows them. Any of them may end between two reads.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;

/// A process and those that descend from it.
pub struct Family {
    members: Vec<Pid>,
    /// The namespace's newest process or thread when the members were listed.
    newest: Option<String>,
}

impl Family {
    pub fn of(root: Pid) -> Self {
        Self {
            newest: newest_id(),
            members: family(root),
        }
    }

    /// Lists the members again if any process or thread has started, and says whether one has.
    pub fn refresh(&mut self) -> bool {
        let changed = self.newest.is_none() || self.newest != newest_id();
        if changed {
            *self = Self::of(self.members[0]);
        }
        changed
    }

    pub fn members(&self) -> &[Pid] {
        &self.members
    }

    pub fn cpu_time(&self) -> Duration {
        self.members.iter().filter_map(cpu_time).sum()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.members.iter().filter_map(resident_bytes).sum()
    }
}

/// `root` first, then its descendants, then any orphans in the process group that it leads.
fn family(root: Pid) -> Vec<Pid> {
    let mut others = all_processes();
    let mut family = take_lineage(root, &mut others);
    others.retain(|&(pid, ref stat)| pid != root && stat.group == Some(root));
    family.extend(others.iter().map(|(pid, _)| pid));
    family
}

pub fn descendants(root: Pid) -> Vec<Pid> {
    take_lineage(root, &mut all_processes()).split_off(1)
}

pub fn threads(process: Pid) -> Vec<Pid> {
    ids_in(&format!("/proc/{}/task", process.as_raw_nonzero())).collect()
}

/// Parents come before their children, so a child that is reaped while their times are read in
/// this order is never counted twice.
fn take_lineage(root: Pid, processes: &mut Vec<(Pid, Stat)>) -> Vec<Pid> {
    let mut lineage = vec![root];
    let mut next = 0;
    while let Some(&parent) = lineage.get(next) {
        let children = processes.extract_if(.., |(_, stat)| stat.parent == Some(parent));
        lineage.extend(children.map(|(pid, _)| pid));
        next += 1;
    }
    lineage
}

fn newest_id() -> Option<String> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split(' ').nth(4).map(str::to_owned)
}

fn all_processes() -> Vec<(Pid, Stat)> {
    let stat = |pid| Some((pid, Stat::read(pid)?));
    ids_in("/proc").filter_map(stat).collect()
}

fn ids_in(dir: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
}

/// The process's own CPU clock, plus the time of the children that it has reaped.
fn cpu_time(pid: &Pid) -> Option<Duration> {
    let own = highwater_io::process::cpu_time(*pid).ok()?;
    let ticks = Stat::read(*pid)?.reaped_ticks as f64;
    Some(own + Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64))
}

fn resident_bytes(pid: &Pid) -> Option<u64> {
    let statm = fs::read_to_string(format!("/proc/{}/statm", pid.as_raw_nonzero())).ok()?;
    let pages: u64 = statm.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

struct Stat {
    parent: Option<Pid>,
    group: Option<Pid>,
    reaped_ticks: u64,
}

impl Stat {
    fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        // The program's name may hold anything, so fields count from the bracket that ends it.
        let after_name = &stat[memchr::memrchr(b')', &stat)? + 1..];
        let fields: Vec<&str> = str::from_utf8(after_name)
            .ok()?
            .split_whitespace()
            .collect();
        // Numbered as in proc_pid_stat(5), where the name is field 2.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let pid = |number| Pid::from_raw(field(number)?.try_into().ok()?);
        Some(Self {
            parent: pid(4),
            group: pid(5),
            reaped_ticks: field(16)? + field(17)?,
        })
    }
}
