//! An emulated link's packet counters.

use serde::{Deserialize, Serialize};

use crate::units::{format_count, format_percent};

/// A link has fallen behind once more than this share of its packets were late.
const LATE_SHARE: f64 = 0.01;

/// Packets are counted as they enter the link, so those that it drops are included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkCounters {
    pub client_packets: u64,
    pub client_bytes: u64,
    pub server_packets: u64,
    pub server_bytes: u64,
    /// The server's TCP segments that held nothing new.
    pub retransmissions: u64,
    /// Drops that the link's settings ask for: random loss, a full queue, and packets over the MTU.
    pub lost: u64,
    pub queue_drops: u64,
    pub too_large: u64,
    /// The emulator's own faults: packets delivered late, and packets that it had no room for.
    pub late: u64,
    pub overruns: u64,
    /// By [`TcpState`], where the receive work is measured.
    pub received: [Received; 4],
}

/// The packets that the server's kernel took in one TCP state, and its CPU time for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Received {
    pub packets: u64,
    pub cpu_ns: u64,
}

/// The state of the server's socket when a packet reached it.
#[derive(Clone, Copy)]
pub enum TcpState {
    Opening,
    Established,
    FinWait1,
    Closing,
}

impl TcpState {
    pub const NAMES: [&str; 4] = ["opening", "ESTABLISHED", "FIN_WAIT_1", "closing"];
}

/// The link's settings and counters in a result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkStats {
    pub spec: String,
    /// Whether the TCP behind the link was the gateway's, and not the server's own.
    pub relayed: bool,
    #[serde(flatten)]
    pub counters: LinkCounters,
}

impl LinkCounters {
    pub fn count_received(&mut self, state: TcpState, cpu_ns: u64) {
        let received = &mut self.received[state as usize];
        received.packets += 1;
        received.cpu_ns += cpu_ns;
    }

    pub fn packets(&self) -> u64 {
        self.client_packets + self.server_packets
    }

    /// The server's kernel's time for all that it received, if that was measured.
    pub fn receive_s(&self) -> Option<f64> {
        let nanos: u64 = self.received.iter().map(|state| state.cpu_ns).sum();
        (nanos > 0).then_some(nanos as f64 / 1e9)
    }

    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// Says how the link failed to keep its schedule, if it did.
    pub fn shortfall(&self) -> Option<String> {
        let late_share = self.late as f64 / self.packets().max(1) as f64;
        let what = match self.overruns {
            0 if late_share <= LATE_SHARE => return None,
            0 => format!("{} of its packets were late", format_percent(late_share)),
            overruns => format!("it had no room for {} packets", format_count(overruns)),
        };
        Some(format!(
            "The link could not keep its schedule: {what}. Lower the load, or free a core for it."
        ))
    }

    fn combine(&self, other: &Self, op: fn(u64, u64) -> u64) -> Self {
        Self {
            client_packets: op(self.client_packets, other.client_packets),
            client_bytes: op(self.client_bytes, other.client_bytes),
            server_packets: op(self.server_packets, other.server_packets),
            server_bytes: op(self.server_bytes, other.server_bytes),
            retransmissions: op(self.retransmissions, other.retransmissions),
            lost: op(self.lost, other.lost),
            queue_drops: op(self.queue_drops, other.queue_drops),
            too_large: op(self.too_large, other.too_large),
            late: op(self.late, other.late),
            overruns: op(self.overruns, other.overruns),
            received: std::array::from_fn(|state| Received {
                packets: op(self.received[state].packets, other.received[state].packets),
                cpu_ns: op(self.received[state].cpu_ns, other.received[state].cpu_ns),
            }),
        }
    }
}

impl std::fmt::Display for LinkCounters {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let counts = [
            (self.client_packets, "packets from the client"),
            (self.server_packets, "from the server"),
            (self.retransmissions, "retransmitted"),
            (self.lost, "lost"),
            (self.queue_drops, "dropped at a full queue"),
            (self.too_large, "over the MTU"),
            (self.late, "late"),
        ];
        let shown = counts
            .iter()
            .enumerate()
            .filter(|(place, (count, _))| *place < 2 || *count > 0);
        let shown = shown.map(|(_, (count, what))| format!("{} {what}", format_count(*count)));
        f.write_str(&shown.collect::<Vec<_>>().join(", "))
    }
}
