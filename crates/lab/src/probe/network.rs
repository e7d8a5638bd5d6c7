//! The kernel's running totals for a process's whole network namespace.

use rustix::process::Pid;

/// Packets that listeners dropped: at a full queue, or for a low TTL, which is how Highwater's SYN
/// filter refuses them.
pub fn listen_drops(process: Pid) -> Option<u64> {
    let table = read(process, "netstat")?;
    let drops = ["ListenDrops", "TCPMinTTLDrop"].map(|name| counter(&table, "TcpExt:", name));
    drops.into_iter().sum()
}

/// TCP segments sent for the first time, and sent again.
pub fn segments(process: Pid) -> Option<(u64, u64)> {
    let table = read(process, "snmp")?;
    counter(&table, "Tcp:", "OutSegs").zip(counter(&table, "Tcp:", "RetransSegs"))
}

fn read(process: Pid, file: &str) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{}/net/{file}", process.as_raw_nonzero())).ok()
}

/// The table holds pairs of lines: a protocol's counter names, then their values.
fn counter(table: &str, protocol: &str, name: &str) -> Option<u64> {
    let mut lines = table.lines().filter(|line| line.starts_with(protocol));
    let (names, values) = (lines.next()?, lines.next()?);
    let column = names.split(' ').position(|known| known == name)?;
    values.split(' ').nth(column)?.parse().ok()
}
