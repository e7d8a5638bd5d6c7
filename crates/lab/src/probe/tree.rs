//! Processes as `/proc` shows them. Any of them may end between two reads.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use rustix::process::Pid;

/// A file is read for each thread, so a program with more is not asked for its context switches.
const MAX_THREADS: usize = 256;

/// A process and those that descend from it.
pub struct ProcessTree {
    members: Vec<Pid>,
    /// The namespace's newest process or thread when the members were listed.
    newest: Option<String>,
    /// Each thread's context switches when last read, and the sum of their growth. `None` once
    /// there have been too many threads.
    switches: Option<(HashMap<Pid, u64>, u64)>,
}

impl ProcessTree {
    pub fn of(root: Pid) -> Self {
        Self {
            newest: newest_id(),
            members: tree(root),
            switches: Some(Default::default()),
        }
    }

    /// Lists the members again if any process or thread has started, and says whether one has.
    pub fn refresh(&mut self) -> bool {
        let changed = self.newest.is_none() || self.newest != newest_id();
        if changed {
            (self.newest, self.members) = (newest_id(), tree(self.members[0]));
        }
        changed
    }

    pub fn members(&self) -> &[Pid] {
        &self.members
    }

    pub fn cpu_time(&self) -> Duration {
        self.members.iter().filter_map(cpu_time).sum()
    }

    /// The sum of the members' [`ticks`].
    pub fn ticks(&self) -> (u64, u64) {
        let each = self.members.iter().filter_map(|&pid| ticks(pid));
        each.fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1))
    }

    /// A running total, which keeps what it saw of threads that have since ended.
    pub fn context_switches(&mut self) -> Option<u64> {
        let (before, mut total) = self.switches.take()?;
        let threads: Vec<Pid> = self.members.iter().flat_map(|&pid| threads(pid)).collect();
        if threads.len() > MAX_THREADS {
            return None;
        }
        let read = |thread| Some((thread, context_switches(thread)?));
        let now: HashMap<Pid, u64> = threads.into_iter().filter_map(read).collect();
        for (thread, count) in &now {
            total += count.saturating_sub(*before.get(thread).unwrap_or(&0));
        }
        self.switches = Some((now, total));
        Some(total)
    }

    pub fn resident_bytes(&self) -> u64 {
        self.members.iter().filter_map(resident_bytes).sum()
    }
}

/// `root` first, then its descendants, then any orphans in the process group that it leads.
fn tree(root: Pid) -> Vec<Pid> {
    let mut others = all_processes();
    let mut tree = take_lineage(root, &mut others);
    others.retain(|&(pid, ref stat)| pid != root && stat.group == Some(root));
    tree.extend(others.iter().map(|(pid, _)| pid));
    tree
}

pub fn descendants(root: Pid) -> Vec<Pid> {
    take_lineage(root, &mut all_processes()).split_off(1)
}

/// Among `root`'s descendants that lead a process group, the one after the first `skipped`.
pub fn leader(root: Pid, skipped: usize) -> Option<Pid> {
    let leads = |&pid: &Pid| rustix::process::getpgid(Some(pid)) == Ok(pid);
    descendants(root).into_iter().filter(leads).nth(skipped)
}

/// The clock ticks that found a process, or a child that it reaped, in user mode and in the kernel.
pub fn ticks(process: Pid) -> Option<(u64, u64)> {
    Stat::read(process).map(|stat| (stat.user_ticks, stat.kernel_ticks))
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

/// Voluntary or not.
fn context_switches(thread: Pid) -> Option<u64> {
    let status = fs::read(format!("/proc/{}/status", thread.as_raw_nonzero())).ok()?;
    let status = String::from_utf8_lossy(&status);
    let counts = status
        .lines()
        .filter_map(|line| line.split_once("voluntary_ctxt_switches:"));
    counts
        .map(|(_, count)| count.trim().parse::<u64>().ok())
        .sum()
}

struct Stat {
    parent: Option<Pid>,
    group: Option<Pid>,
    reaped_ticks: u64,
    user_ticks: u64,
    kernel_ticks: u64,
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
            user_ticks: field(14)? + field(16)?,
            kernel_ticks: field(15)? + field(17)?,
        })
    }
}
