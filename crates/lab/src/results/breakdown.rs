//! Where the CPU goes: what a server spent on each good reply, part by part, and how each part
//! is known.

use std::fmt::{self, Display, Formatter};

use super::Usage;
use crate::results::{LinkStats, RunResult, TcpState};
use crate::units::{Unit, format_rate, format_size};

#[derive(Clone, Debug)]
pub struct Breakdown {
    /// The same parts in the same order for every run. Those that are known add up to the whole.
    pub parts: [Part; 5],
    /// Events for each reply, by name.
    pub counts: Vec<(&'static str, f64)>,
    /// Received packets and their CPU seconds for each reply, by [`TcpState::NAMES`].
    pub by_state: Option<[(f64, f64); 4]>,
    peak_memory_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Part {
    pub name: &'static str,
    pub seconds: Option<f64>,
    /// Begins with "measured", "estimated" or "not available".
    pub basis: &'static str,
}

impl Breakdown {
    /// `None` without a good reply, or where user time was not told from kernel time.
    pub fn of(usage: &Usage, load: &RunResult) -> Option<Self> {
        let replies = Some(load.outcomes.good as f64).filter(|&good| good > 0.0)?;
        let (user_s, link) = (usage.user_s?, load.link.as_ref());
        let receive_s = link.and_then(|link| link.counters.receive_s());
        let part = |name, seconds: Option<f64>, basis| Part {
            name,
            seconds: seconds.map(|seconds| seconds / replies),
            basis,
        };
        let [user, kernel, writes] = own_parts(usage, user_s);
        let receiving = match link.filter(|_| receive_s.is_some()) {
            Some(LinkStats { relayed: false, .. }) => "measured: around each packet's injection",
            Some(_) => "estimated: measured on the gateway's TCP, which stands in for the server's",
            None => "not available without a link",
        };
        let by_state = link.filter(|_| receive_s.is_some()).map(|link| {
            let states = link.counters.received;
            states.map(|state| {
                (
                    state.packets as f64 / replies,
                    state.cpu_ns as f64 / 1e9 / replies,
                )
            })
        });
        let counts = counts(usage, link).map(|(name, count)| (name, count as f64 / replies));
        Some(Self {
            parts: [
                part("user", user.0, user.1),
                part("kernel", kernel.0, kernel.1),
                part("socket writes", writes.0, writes.1),
                part("network receive", receive_s, receiving),
                part(
                    "hardware interrupts",
                    None,
                    "not available: loopback and TUN raise none",
                ),
            ],
            counts: counts.collect(),
            by_state,
            peak_memory_bytes: usage.peak_memory_bytes,
        })
    }

    pub fn total_s(&self) -> f64 {
        self.parts.iter().filter_map(|part| part.seconds).sum()
    }

    pub fn part(&self, name: &str) -> Option<f64> {
        self.parts.iter().find(|part| part.name == name)?.seconds
    }

    pub fn count(&self, name: &str) -> Option<f64> {
        Some(self.counts.iter().find(|count| count.0 == name)?.1)
    }
}

/// The seconds of user, kernel and socket writes, and how each is known.
fn own_parts(usage: &Usage, user_s: f64) -> [(Option<f64>, &'static str); 3] {
    let by_stacks = "estimated: the measured CPU time, split by stack samples";
    let by_ticks = "estimated: the measured CPU time, split by the kernel's tick samples";
    let why_not = match usage.samples.map(|samples| samples.shares()) {
        Some(Some(shares)) => return shares.map(|share| (Some(share * usage.cpu_s), by_stacks)),
        Some(None) => "not available: too few stack samples, so counted in kernel",
        None => "not available: counted in kernel, as stack samples need root or CAP_PERFMON",
    };
    [
        (Some(user_s), by_ticks),
        (Some((usage.cpu_s - user_s).max(0.0)), by_ticks),
        (None, why_not),
    ]
}

fn counts(usage: &Usage, link: Option<&LinkStats>) -> impl Iterator<Item = (&'static str, u64)> {
    let packets = match link.map(|link| link.counters) {
        Some(counters) => vec![
            ("packets in", Some(counters.client_packets)),
            ("packets out", Some(counters.server_packets)),
            ("retransmissions", Some(counters.retransmissions)),
        ],
        None => vec![
            ("namespace's segments", usage.segments),
            ("namespace's retransmissions", usage.retransmissions),
        ],
    };
    let all = packets
        .into_iter()
        .chain([("context switches", usage.context_switches)]);
    all.filter_map(|(name, count)| Some((name, count?)))
}

impl Display for Breakdown {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let time = |seconds: f64| Unit::Seconds.show(seconds);
        writeln!(
            f,
            "{:<30}{:>10}",
            "Server CPU per good reply",
            time(self.total_s())
        )?;
        for Part {
            name,
            seconds,
            basis,
        } in &self.parts
        {
            writeln!(
                f,
                "  {name:<28}{:>10}  {basis}",
                seconds.map_or("-".into(), time)
            )?;
        }
        writeln!(f, "Per good reply")?;
        for (name, count) in &self.counts {
            writeln!(f, "  {name:<28}{:>10}", format_rate(*count))?;
        }
        for (name, (packets, seconds)) in TcpState::NAMES.iter().zip(self.by_state.iter().flatten())
        {
            let name = format!("received while {name}");
            writeln!(
                f,
                "  {name:<28}{:>10}  {}",
                format_rate(*packets),
                time(*seconds)
            )?;
        }
        writeln!(
            f,
            "{:<30}{:>10}",
            "Server memory",
            format_size(self.peak_memory_bytes)
        )
    }
}

/// Displays what the link and the probe added to a result, which may be nothing.
pub struct Readings<'a>(pub &'a RunResult);

impl Display for Readings<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self(result) = self;
        if let Some(link) = &result.link {
            writeln!(
                f,
                "\nLink         {}\n             {}",
                link.spec, link.counters
            )?;
        }
        let breakdown = result
            .server
            .as_ref()
            .and_then(|usage| Breakdown::of(usage, result));
        breakdown.map_or(Ok(()), |breakdown| write!(f, "\n{breakdown}"))
    }
}
