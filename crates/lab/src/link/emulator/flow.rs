//! What the link remembers of one connection, and for how long.

use std::net::SocketAddr;
use std::time::Duration;

use super::Direction;
use super::path::Path;
use crate::link::packet::{Packet, Segment};
use crate::link::spec::Spec;
use crate::random::SeededRng;

/// How long an idle flow is kept: an open TCP connection, and any other. A packet of a forgotten
/// flow starts a new one.
const KEEP_OPEN: Duration = Duration::from_secs(3600);
const KEEP_OTHER: Duration = Duration::from_secs(2);

#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    protocol: u8,
    client: SocketAddr,
    server: SocketAddr,
}

impl Key {
    pub fn of(packet: &Packet, direction: Direction) -> Self {
        let (client, server) = match direction {
            Direction::Up => (packet.source, packet.destination),
            Direction::Down => (packet.destination, packet.source),
        };
        Self {
            protocol: packet.protocol,
            client,
            server,
        }
    }
}

pub struct Flow {
    /// The index of its profile in [`Spec::population`].
    pub kind: usize,
    /// By direction, as `finished` is.
    pub paths: [Path; 2],
    /// When its last packet arrives.
    pub busy_until: Duration,
    accepted: bool,
    finished: [bool; 2],
    /// The highest sequence number that the server has sent.
    sent_up_to: Option<u32>,
}

impl Flow {
    pub fn new(spec: &Spec, seeds: &mut SeededRng) -> Self {
        let mut draw: f64 = rand::Rng::random(seeds);
        let kind = spec.population.iter().position(|(share, _)| {
            draw -= share;
            draw < 0.0
        });
        let kind = kind.unwrap_or(0);
        Self {
            kind,
            paths: [(); 2].map(|()| Path::new(&spec.population[kind].1, seeds)),
            busy_until: Duration::ZERO,
            accepted: false,
            finished: [false; 2],
            sent_up_to: None,
        }
    }

    /// Tracks the connection's state. Gives true if the segment is a retransmission by the server.
    pub fn observe(&mut self, segment: &Segment, direction: Direction) -> bool {
        self.finished[direction as usize] |= segment.is_fin();
        if segment.is_reset() {
            self.finished = [true; 2];
        }
        let Some(end) = segment.end().filter(|_| direction == Direction::Down) else {
            return false;
        };
        self.accepted |= segment.is_syn();
        let repeated = (self.sent_up_to).is_some_and(|sent| end.wrapping_sub(sent) as i32 <= 0);
        if !repeated {
            self.sent_up_to = Some(end);
        }
        repeated
    }

    pub fn is_closed(&self) -> bool {
        self.finished == [true; 2]
    }

    pub fn is_stale(&self, now: Duration) -> bool {
        let open = self.accepted && !self.is_closed();
        now > self.busy_until + if open { KEEP_OPEN } else { KEEP_OTHER }
    }
}
