//! Processes as `/proc` shows them. Any of them may end between two reads.

use std::collections::HashMap;
use std::time::Duration;

use procfs::process::{Process, Stat};
use procfs::{Current, LoadAverage};
use rustix::process::Pid;

/// A file is read for each thread, so a program with more is not asked for its context switches.
const MAX_THREADS: usize = 256;

/// A process and those that descend from it.
pub struct ProcessTree {
    members: Vec<Pid>,
    /// The namespace's newest process or thread when the members were listed.
    newest: Option<u32>,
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
    others.retain(|&(pid, ref stat)| pid != root && stat.pgrp == root.as_raw_pid());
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
    let stat = open(process)?.stat().ok()?;
    Some((
        stat.utime + stat.cutime as u64,
        stat.stime + stat.cstime as u64,
    ))
}

pub fn threads(process: Pid) -> Vec<Pid> {
    let tasks = open(process).and_then(|process| process.tasks().ok());
    let tasks = tasks.into_iter().flatten().flatten();
    tasks.filter_map(|task| Pid::from_raw(task.tid)).collect()
}

/// Parents come before their children, so a child that is reaped while their times are read in
/// this order is never counted twice.
fn take_lineage(root: Pid, processes: &mut Vec<(Pid, Stat)>) -> Vec<Pid> {
    let mut lineage = vec![root];
    let mut next = 0;
    while let Some(&parent) = lineage.get(next) {
        let children = processes.extract_if(.., |(_, stat)| stat.ppid == parent.as_raw_pid());
        lineage.extend(children.map(|(pid, _)| pid));
        next += 1;
    }
    lineage
}

fn open(pid: Pid) -> Option<Process> {
    Process::new(pid.as_raw_pid()).ok()
}

fn newest_id() -> Option<u32> {
    Some(LoadAverage::current().ok()?.latest_pid)
}

fn all_processes() -> Vec<(Pid, Stat)> {
    let all = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten();
    let with_stat = |process: Process| Pid::from_raw(process.pid).zip(process.stat().ok());
    all.filter_map(with_stat).collect()
}

/// The process's own CPU clock, plus the time of the children that it has reaped.
fn cpu_time(pid: &Pid) -> Option<Duration> {
    let own = highwater_io::process::cpu_time(*pid).ok()?;
    let stat = open(*pid)?.stat().ok()?;
    let reaped_s = (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64;
    Some(own + Duration::from_secs_f64(reaped_s))
}

fn resident_bytes(pid: &Pid) -> Option<u64> {
    Some(open(*pid)?.statm().ok()?.resident * procfs::page_size())
}

fn context_switches(thread: Pid) -> Option<u64> {
    let status = open(thread)?.status().ok()?;
    Some(status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?)
}
