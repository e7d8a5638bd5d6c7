//! Rows of counters, read as one.

use std::collections::BTreeMap;
use std::time::Instant;

use super::counters::{BUCKETS, Counter, Counters, Gauge, Occupancy, Peak};

/// The phases of a turn. They add up to the worker's time.
pub const PHASES: [(&str, Counter); 3] = [
    ("get_events", Counter::GetEventsTime),
    ("accept", Counter::AcceptTime),
    ("work", Counter::WorkTime),
];
/// What is timed within those phases.
pub const OPERATIONS: [(&str, Counter); 4] = [
    ("open", Counter::OpenTime),
    ("read", Counter::ReadTime),
    ("write", Counter::WriteTime),
    ("close", Counter::CloseTime),
];
pub const HANDSHAKES: [(&str, Counter); 3] = [
    ("full", Counter::HandshakesFull),
    ("resumed", Counter::HandshakesResumed),
    ("failed", Counter::HandshakesFailed),
];
pub const REFUSALS: [(&str, Counter); 3] = [
    ("waited_too_long", Counter::RefusedWaitedTooLong),
    ("client_left", Counter::RefusedClientLeft),
    ("per_client_limit", Counter::RefusedPerClientLimit),
];
pub const EVICTIONS: [(&str, Counter); 2] = [
    ("stalled", Counter::EvictedStalled),
    ("idle", Counter::EvictedIdle),
];

pub struct Sum {
    rows: Vec<Counters>,
    pub occupancy: Occupancy,
}

pub struct Histogram {
    /// The responses at or below each bound, and last all of them.
    pub cumulative: [u64; BUCKETS],
    pub sum_s: f64,
}

impl Sum {
    pub fn of(rows: Vec<Counters>) -> Self {
        let mut occupancy = Occupancy::default();
        for one in rows.iter().map(|row| row.occupancy(Instant::now)) {
            occupancy.open += one.open;
            occupancy.closed += one.closed;
            occupancy.lifetimes += one.lifetimes;
            occupancy.open_time += one.open_time;
        }
        Self { rows, occupancy }
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.rows.iter().map(|row| row.count(counter)).sum()
    }

    pub fn seconds(&self, counter: Counter) -> f64 {
        self.rows
            .iter()
            .map(|row| row.count(counter) as f64)
            .sum::<f64>()
            / 1e9
    }

    pub fn most_accepted_in_phase(&self) -> u64 {
        let peaks = self.rows.iter().map(|row| row.peak(Peak::AcceptedInPhase));
        peaks.max().unwrap_or(0)
    }

    /// An upper bound, since workers need not peak together. An exact figure would need a counter
    /// that all workers write.
    pub fn peak_connections(&self) -> u64 {
        self.rows
            .iter()
            .map(|row| row.peak(Peak::OpenConnections))
            .sum()
    }

    pub fn is_overloaded(&self) -> bool {
        self.gauges(Gauge::Overloaded).any(|flag| flag != 0)
    }

    pub fn longest_delay_s(&self, gauge: Gauge) -> f64 {
        self.gauges(gauge).max().unwrap_or(0) as f64 / 1e9
    }

    pub fn syn_drop_ratio(&self) -> f64 {
        self.gauges(Gauge::SynDropRatio).max().unwrap_or(0) as f64 / 1e6
    }

    /// The lowest accept limit, or 0 if no worker has one.
    pub(super) fn accept_limit(&self) -> u64 {
        self.gauges(Gauge::AcceptLimit)
            .filter(|&limit| limit > 0)
            .min()
            .unwrap_or(0)
    }

    pub fn responses(&self) -> BTreeMap<u16, u64> {
        let mut by_status = BTreeMap::new();
        for (status, count) in self.rows.iter().flat_map(Counters::responses) {
            *by_status.entry(status).or_default() += count;
        }
        by_status
    }

    pub fn latency(&self) -> Histogram {
        let mut histogram = Histogram {
            cumulative: [0; BUCKETS],
            sum_s: 0.0,
        };
        for (counts, sum_s) in self.rows.iter().map(Counters::latencies) {
            histogram.sum_s += sum_s;
            let mut so_far = 0;
            for (cumulative, count) in histogram.cumulative.iter_mut().zip(counts) {
                so_far += count;
                *cumulative += so_far;
            }
        }
        histogram
    }

    fn gauges(&self, gauge: Gauge) -> impl Iterator<Item = u64> {
        self.rows.iter().map(move |row| row.gauge(gauge))
    }
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.cumulative[BUCKETS - 1]
    }
}
