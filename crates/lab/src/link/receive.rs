//! Measures what a packet costs the server's kernel.
//!
//! A write to a TUN device runs the whole receive path before it returns: IP, TCP, and whatever
//! TCP sends in answer. That is the work of a software interrupt, and it lands on the writer's
//! CPU clock.

use highwater_io::tun;
use rustix::time::{ClockId, clock_gettime};

use super::netlink::Sockets;
use super::packet::Packet;
use crate::results::TcpState;

pub struct Meter {
    sockets: Sockets,
    /// What two readings of the clock differ by with nothing between them.
    overhead_ns: u64,
}

impl Meter {
    pub fn new(sockets: Sockets) -> Self {
        let mut empty = [(); 101].map(|()| timed(|| ()).1);
        empty.sort_unstable();
        Self {
            sockets,
            overhead_ns: empty[empty.len() / 2],
        }
    }

    /// For a TCP packet, also gives the state that it met and its nanoseconds of CPU.
    pub fn measure<T>(
        &self,
        frame: &[u8],
        inject: impl FnOnce() -> T,
    ) -> (T, Option<(TcpState, u64)>) {
        let Some(state) = self.state_for(&frame[tun::HEADER_BYTES..]) else {
            return (inject(), None);
        };
        let (outcome, spent_ns) = timed(inject);
        (
            outcome,
            Some((state, spent_ns.saturating_sub(self.overhead_ns))),
        )
    }

    /// The kernel is asked, since packets do not show it: a socket is in FIN_WAIT_1 from the moment
    /// that it is closed, long before its FIN can follow the data.
    fn state_for(&self, bytes: &[u8]) -> Option<TcpState> {
        let packet = Packet::parse(bytes)?;
        if packet.segment?.is_syn() {
            return Some(TcpState::Opening);
        }
        let state = self.sockets.state(packet.destination, packet.source);
        Some(state.unwrap_or(TcpState::Closing))
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before = clock_gettime(ClockId::ThreadCPUTime);
    let outcome = work();
    let spent = clock_gettime(ClockId::ThreadCPUTime) - before;
    (
        outcome,
        (spent.tv_sec * 1_000_000_000 + spent.tv_nsec) as u64,
    )
}
