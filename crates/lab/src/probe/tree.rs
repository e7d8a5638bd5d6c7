//! Processes as `/proc` shows them. Any of them may end between two reads.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;

/// `root` first, then its descendants, then any orphans in the process group that it leads.
pub fn family(root: Pid) -> Vec<Pid> {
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

fn all_processes() -> Vec<(Pid, Stat)> {
    let stat = |pid| Some((pid, Stat::read(pid)?));
    ids_in("/proc").filter_map(stat).collect()
}

fn ids_in(dir: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
}

/// The process's own CPU clock, plus the time of the children that it has reaped.
pub fn cpu_time(pid: &Pid) -> Option<Duration> {
    let own = highwater_io::process::cpu_time(*pid).ok()?;
    let ticks = Stat::read(*pid)?.reaped_ticks as f64;
    Some(own + Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64))
}

pub(super) fn resident_bytes(pid: &Pid) -> Option<u64> {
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
