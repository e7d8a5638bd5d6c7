//! Tells a server's socket writes from the rest of its time, by samples of the kernel's stack.
//!
//! Whole cores are sampled. To follow the server's threads instead would set and cancel a timer at
//! each of their context switches, and charge them for it.

use std::fs;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use highwater_io::sampler::Sampler;
use rustix::process::Pid;

use super::timeline::Timeline;
use crate::results::Samples;

/// Not a whole millisecond, so that samples do not fall in step with the kernel's tick or the load.
const PERIOD: Duration = Duration::from_micros(1009);

/// Every write to a stream socket passes through one of these, whichever call began it.
const WRITERS: [&str; 5] = [
    "tcp_sendmsg",
    "tcp_sendpage",
    "unix_stream_sendmsg",
    "splice_to_socket",
    "do_sendfile",
];

pub struct Stacks {
    cores: Vec<Sampler>,
    writers: &'static [Range<u64>],
    /// For each program: its samples so far, and the history of their three counts.
    programs: Vec<(Samples, [Timeline; 3])>,
}

impl Stacks {
    /// `None` where the kernel forbids sampling, or hides its addresses.
    pub fn on(cores: impl IntoIterator<Item = usize>) -> Option<Self> {
        static RANGES: OnceLock<Vec<Range<u64>>> = OnceLock::new();
        let start = |core| Sampler::start(core, PERIOD).ok();
        let cores: Vec<Sampler> = cores.into_iter().map(start).collect::<Option<_>>()?;
        let symbols = || fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let writers = RANGES.get_or_init(|| writers_in(&symbols()));
        (!cores.is_empty() && !writers.is_empty()).then(|| Self {
            cores,
            writers,
            programs: Vec::new(),
        })
    }

    /// Counts the new samples of each program, given as its processes, in the same order each time.
    pub fn sample(&mut self, programs: &[&[Pid]]) {
        let is_write = |address: &u64| self.writers.iter().any(|at| at.contains(address));
        self.programs.resize_with(programs.len(), Default::default);
        for core in &mut self.cores {
            core.drain(|process, stack| {
                let has = |pids: &&[Pid]| pids.iter().any(|pid| pid.as_raw_pid() as u32 == process);
                let Some(index) = programs.iter().position(has) else {
                    return;
                };
                let so_far = &mut self.programs[index].0;
                match stack {
                    [] => so_far.user += 1,
                    _ if stack.iter().any(is_write) => so_far.socket_writes += 1,
                    _ => so_far.kernel += 1,
                }
            });
        }
        let now = SystemTime::now();
        for (so_far, totals) in &mut self.programs {
            for (total, count) in totals.iter_mut().zip(so_far.counts()) {
                total.push_total(now, count as f64);
            }
        }
    }

    pub fn between(&self, program: usize, (from, to): (SystemTime, SystemTime)) -> Samples {
        let count = |total: &Timeline| total.growth(from, to).round() as u64;
        let totals = self.programs.get(program).map(|(_, totals)| totals);
        let [user, kernel, socket_writes] = totals.map_or([0; 3], |it| it.each_ref().map(count));
        Samples {
            user,
            kernel,
            socket_writes,
        }
    }
}

/// A function ends where the next symbol begins. Hidden addresses are all zero, and give none.
fn writers_in(symbols: &str) -> Vec<Range<u64>> {
    let mut symbols = symbols.lines().filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        // The compiler names a specialised copy with a suffix, such as `.isra.0`.
        Some((address, fields.nth(1)?.split('.').next()?))
    });
    let mut ranges = Vec::new();
    while let Some((start, _)) = symbols.find(|(_, name)| WRITERS.contains(name)) {
        let next = symbols.clone().find(|&(address, _)| address > start);
        ranges.extend(next.map(|(end, _)| start..end));
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_are_found_unless_addresses_are_hidden() {
        let symbols = "10 T tcp_sendmsg_locked\n20 T tcp_sendmsg\n20 T alias\n\
            30 t do_sendfile.isra.0\n48 t other\t[module]\n";
        assert_eq!(writers_in(symbols), [0x20..0x30, 0x30..0x48]);
        assert_eq!(writers_in("0 T tcp_sendmsg\n0 T other\n"), []);
    }
}
