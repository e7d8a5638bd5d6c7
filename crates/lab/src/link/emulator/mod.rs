//! The link's schedule, without I/O: packets and the time go in, and packets come out when due.
//!
//! A packet crosses the shared bottleneck, then its connection's own, then the propagation delay.
//! Its delivery time is computed when it enters, so it waits in one delay queue only.

mod delay_queue;
mod flow;
mod path;
#[cfg(test)]
mod tests;

use std::time::Duration;

use foldhash::HashMap;
use highwater_io::tun;
use rand::SeedableRng;

use super::packet::Packet;
use super::spec::Spec;
use crate::random::SeededRng;
use delay_queue::DelayQueue;
use flow::{Flow, Key};
use path::Bottleneck;

use crate::results::LinkCounters;

/// Past either limit, the link drops packets and counts them as overruns.
const MAX_QUEUED_BYTES: usize = 1 << 30;
const MAX_FLOWS: usize = 1 << 21;

/// The shared bottleneck's queue holds this much time, or this many bytes if that is more.
const SHARED_QUEUE_S: f64 = 0.1;
const MIN_SHARED_QUEUE_BYTES: u64 = 64 << 10;

const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// A packet counts as late if delivered this long after it was due, or 2% of its RTT if that is
/// more.
const TOLERANCE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// From the client to the server.
    Up,
    Down,
}

impl Direction {
    pub const BOTH: &[Self] = &[Self::Up, Self::Down];
}

/// A packet in flight, behind its TUN header. Sorts by when it is due, then by when it came.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Delayed {
    due: Duration,
    number: u64,
    kind: usize,
    pub direction: Direction,
    pub frame: Box<[u8]>,
}

pub struct Emulator {
    spec: Spec,
    /// Only a new flow draws from this, so the Nth connection's losses and jitter depend on the
    /// seed alone.
    seeds: SeededRng,
    flows: HashMap<Key, Flow>,
    shared: [Bottleneck; 2],
    /// By direction.
    delayed: [DelayQueue; 2],
    queued_bytes: usize,
    admitted: u64,
    swept_at: Duration,
    pub counters: LinkCounters,
}

impl Emulator {
    pub fn new(spec: Spec, seed: u64) -> Self {
        Self {
            spec,
            seeds: SeededRng::seed_from_u64(seed),
            flows: HashMap::default(),
            shared: Default::default(),
            delayed: Default::default(),
            queued_bytes: 0,
            admitted: 0,
            swept_at: Duration::ZERO,
            counters: LinkCounters::default(),
        }
    }

    /// Takes a frame in. Times count from any fixed moment, and never go back.
    pub fn admit(&mut self, now: Duration, direction: Direction, frame: &mut [u8]) {
        let Some((header, bytes)) = frame.split_at_mut_checked(tun::HEADER_BYTES) else {
            return;
        };
        // A new interface asks for routers by multicast, which is nobody's traffic.
        let unicast = |packet: &Packet| !packet.destination.ip().is_multicast();
        let Some(packet) = Packet::parse(bytes).filter(unicast) else {
            return;
        };
        self.forget_stale_flows(now);
        self.counters.count_sent(direction, bytes.len());
        if self.queued_bytes >= MAX_QUEUED_BYTES || self.flows.len() >= MAX_FLOWS {
            self.counters.overruns += 1;
        } else if let Some((due, kind)) = self.schedule(now, direction, &packet, bytes.len()) {
            let mtu = self.spec.population[kind].1.mtu;
            packet.clamp_segment_size(bytes, mtu, !tun::lacks_checksum(header));
            self.queued_bytes += frame.len();
            self.admitted += 1;
            self.delayed[direction as usize].push(Delayed {
                due,
                number: self.admitted,
                kind,
                direction,
                frame: (&*frame).into(),
            });
        }
    }

    pub fn next_due(&self, directions: &[Direction]) -> Option<Duration> {
        self.first_of(directions).map(|delayed| delayed.due)
    }

    /// Gives out the next packet in these directions, if it is due.
    pub fn release(&mut self, now: Duration, directions: &[Direction]) -> Option<Delayed> {
        let &Delayed { due, direction, .. } = self.first_of(directions)?;
        let lateness = now.checked_sub(due)?;
        let delayed = self.delayed[direction as usize].pop()?;
        self.queued_bytes -= delayed.frame.len();
        let rtt = self.spec.population[delayed.kind].1.rtt;
        self.counters.late += u64::from(lateness > TOLERANCE.max(rtt / 50));
        Some(delayed)
    }

    fn first_of(&self, directions: &[Direction]) -> Option<&Delayed> {
        let first = |&direction: &Direction| self.delayed[direction as usize].first();
        directions.iter().filter_map(first).min()
    }

    /// When the packet is due and its connection's kind, or `None` if it is dropped.
    fn schedule(
        &mut self,
        now: Duration,
        direction: Direction,
        packet: &Packet,
        bytes: usize,
    ) -> Option<(Duration, usize)> {
        let Self {
            spec,
            counters,
            seeds,
            ..
        } = self;
        let flow = self.flows.entry(Key::of(packet, direction));
        let flow = flow.or_insert_with(|| Flow::new(spec, seeds));
        if let Some(segment) = &packet.segment {
            if segment.is_syn() && direction == Direction::Up && flow.is_closed() {
                *flow = Flow::new(spec, seeds);
            }
            counters.retransmissions += u64::from(flow.observe(segment, direction));
        }
        flow.busy_until = flow.busy_until.max(now);

        let (profile, path) = (
            &spec.population[flow.kind].1,
            &mut flow.paths[direction as usize],
        );
        if bytes > profile.mtu.into() {
            counters.too_large += 1;
            return None;
        }
        if path.loses(profile) {
            counters.lost += 1;
            return None;
        }
        let shared_queue = (spec.shared.unwrap_or(0.0) / 8.0 * SHARED_QUEUE_S) as u64;
        let shared_queue = shared_queue.max(MIN_SHARED_QUEUE_BYTES);
        let rate = [profile.up, profile.down][direction as usize];
        let sent = self.shared[direction as usize]
            .send(now, bytes, spec.shared, shared_queue)
            .and_then(|at| path.bottleneck.send(at, bytes, rate, profile.queue_bytes));
        counters.queue_drops += u64::from(sent.is_none());

        let mut due = path.arrival(profile, sent?);
        if direction == Direction::Up && !spec.coalesce.is_zero() {
            let nanos = due.as_nanos().next_multiple_of(spec.coalesce.as_nanos());
            due = Duration::from_nanos(nanos as u64);
        }
        flow.busy_until = flow.busy_until.max(due);
        Some((due, flow.kind))
    }

    fn forget_stale_flows(&mut self, now: Duration) {
        if now >= self.swept_at + SWEEP_PERIOD {
            self.swept_at = now;
            self.flows.retain(|_, flow| !flow.is_stale(now));
            self.flows.shrink_to(self.flows.len() * 4);
        }
    }
}

impl LinkCounters {
    fn count_sent(&mut self, direction: Direction, bytes: usize) {
        let (packets, total) = match direction {
            Direction::Up => (&mut self.client_packets, &mut self.client_bytes),
            Direction::Down => (&mut self.server_packets, &mut self.server_bytes),
        };
        *packets += 1;
        *total += bytes as u64;
    }
}
