//! The kernel's count of packets that listeners dropped.

/// The running total for this process's network namespace.
pub fn drops() -> Option<u64> {
    parse(&std::fs::read_to_string("/proc/self/net/netstat").ok()?)
}

/// The file holds pairs of lines: a protocol's counter names, then their values.
fn parse(netstat: &str) -> Option<u64> {
    let mut lines = netstat.lines().filter(|line| line.starts_with("TcpExt:"));
    let (names, values) = (lines.next()?, lines.next()?);
    let column = names.split(' ').position(|name| name == "ListenDrops")?;
    values.split(' ').nth(column)?.parse().ok()
}
