//! The counting side of the metrics: one row of the [`Table`](super::table::Table).
//!
//! A request has about 20 ns for all of this. So a row with one writer is updated with a plain load
//! and store, and only a row that many threads or processes write pays for read-modify-write.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::{Duration, Instant};

use highwater_http::Status;
use highwater_io::meter::Activity;

/// A number that only grows. Those that end in `Time` are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    Turns,
    Events,
    /// Phases that looked at a listener's queue.
    AcceptPhases,
    Accepted,
    AcceptsBlocked,
    Reads,
    ReadsBlocked,
    Writes,
    WritesBlocked,
    CacheHits,
    CacheMisses,
    ResponseCacheHits,
    ResponseCacheMisses,
    /// Includes the time asleep.
    GetEventsTime,
    AcceptTime,
    WorkTime,
    OpenTime,
    ReadTime,
    WriteTime,
    CloseTime,
    SignalOverflows,
    HybridSwitches,
    RefusedWaitedTooLong,
    RefusedClientLeft,
    RefusedPerClientLimit,
    EvictedStalled,
    EvictedIdle,
    Http2Connections,
    Http2Floods,
    OverloadEpisodes,
    HandshakesFull,
    HandshakesResumed,
    HandshakesFailed,
    Panics,
    Reloads,
    ReloadsRefused,
    DroppedBySynFilter,
    LogLinesDropped,
}

/// A current value. Delays are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub enum Gauge {
    /// 1 or 0.
    Overloaded,
    ListenQueueDelay,
    LoopDelay,
    /// The share of SYNs that the SYN filter drops, in millionths.
    SynDropRatio,
    /// 0 is no limit.
    AcceptLimit,
}

/// The largest value seen.
#[derive(Clone, Copy, Debug)]
pub enum Peak {
    AcceptedInPhase,
    OpenConnections,
}

/// The upper bounds of the latency histogram's buckets. One more bucket takes the rest.
pub const LATENCY_BOUNDS: [Duration; 18] = {
    const fn micros(count: u64) -> Duration {
        Duration::from_micros(count)
    }
    [
        micros(25),
        micros(50),
        micros(100),
        micros(250),
        micros(500),
        micros(1_000),
        micros(2_500),
        micros(5_000),
        micros(10_000),
        micros(25_000),
        micros(50_000),
        micros(100_000),
        micros(250_000),
        micros(500_000),
        micros(1_000_000),
        micros(2_500_000),
        micros(5_000_000),
        micros(10_000_000),
    ]
};
pub(super) const BUCKETS: usize = LATENCY_BOUNDS.len() + 1;
pub(super) const STATUSES: std::ops::Range<u16> = 100..600;

const FIRST_GAUGE: usize = Counter::LogLinesDropped as usize + 1;
const FIRST_PEAK: usize = FIRST_GAUGE + Gauge::AcceptLimit as usize + 1;
/// Opens and closes that have begun. It exceeds `OPENED + CLOSED` while one is half recorded.
const CHANGES: usize = FIRST_PEAK + Peak::OpenConnections as usize + 1;
const OPENED: usize = CHANGES + 1;
const CLOSED: usize = CHANGES + 2;
/// The sum of the open connections' stamps, which wraps.
const OPEN_STAMPS: usize = CHANGES + 3;
/// The sum of the closed connections' lifetimes, in microseconds.
const LIFETIMES: usize = CHANGES + 4;
/// In tenths of a microsecond: nanoseconds would wrap within weeks under long downloads.
const LATENCY_SUM: usize = CHANGES + 5;
const FIRST_BUCKET: usize = CHANGES + 6;
const FIRST_STATUS: usize = FIRST_BUCKET + BUCKETS;
/// A whole number of pairs of cache lines, since processors fetch them in pairs.
pub(super) const ROW_WORDS: usize =
    (FIRST_STATUS + (STATUSES.end - STATUSES.start) as usize).next_multiple_of(16);

pub(super) const LATENCY_SUM_UNIT_NS: u64 = 100;
/// Bounds a reader's retries, since a writer that was killed never finishes its update.
const READ_ATTEMPTS: usize = 1000;

/// A handle on one row.
#[derive(Clone, Copy)]
pub struct Counters {
    pub(super) row: &'static [AtomicU64; ROW_WORDS],
    pub(super) client_info: Instant,
    pub(super) has_many_writers: bool,
    /// The index of the row, if it is a worker's.
    pub(super) worker: u32,
}

/// When a connection was accepted, in half the room of an `Instant`.
#[derive(Clone, Copy, Debug)]
pub struct Stamp(u64);

impl Counters {
    #[inline]
    pub fn add(&self, counter: Counter, count: u64) {
        self.bump(counter as usize, count);
    }

    #[inline]
    pub fn add_time(&self, counter: Counter, time: Duration) {
        self.add(counter, time.as_nanos() as u64);
    }

    /// In a row with many writers, the latest wins.
    #[inline]
    pub fn set(&self, gauge: Gauge, value: u64) {
        self.row[FIRST_GAUGE + gauge as usize].store(value, Relaxed);
    }

    #[inline]
    pub fn set_time(&self, gauge: Gauge, time: Duration) {
        self.set(gauge, time.as_nanos() as u64);
    }

    #[inline]
    pub fn max(&self, peak: Peak, value: u64) {
        let word = &self.row[FIRST_PEAK + peak as usize];
        if value > word.load(Relaxed) {
            word.fetch_max(value, Relaxed);
        }
    }

    #[inline]
    pub fn add_activity(&self, activity: Activity) {
        let nanos = |time: Duration| time.as_nanos() as u64;
        for (counter, count) in [
            (Counter::Events, activity.events),
            (Counter::Reads, activity.reads),
            (Counter::ReadsBlocked, activity.reads_blocked),
            (Counter::Writes, activity.writes),
            (Counter::WritesBlocked, activity.writes_blocked),
            (Counter::SignalOverflows, activity.signal_overflows),
            (Counter::HybridSwitches, activity.hybrid_switches),
            (Counter::ReadTime, nanos(activity.read_time)),
            (Counter::WriteTime, nanos(activity.write_time)),
            (Counter::CloseTime, nanos(activity.close_time)),
        ] {
            // Most are zero in most turns.
            if count > 0 {
                self.add(counter, count);
            }
        }
    }

    /// Counts a phase that looked at a listener's queue, and what it took.
    #[inline]
    pub fn accept_phase(&self, accepted: u64) {
        self.add(Counter::AcceptPhases, 1);
        self.add(Counter::Accepted, accepted);
        self.max(Peak::AcceptedInPhase, accepted);
    }

    #[inline]
    pub fn response(&self, status: Status) {
        if STATUSES.contains(&status.0) {
            self.bump(FIRST_STATUS + usize::from(status.0 - STATUSES.start), 1);
        }
    }

    /// Counts `responses` that each took `latency`, so that one reading of the clock can serve many.
    #[inline]
    pub fn latency(&self, latency: Duration, responses: u64) {
        let (bucket, units) = latency_bucket(latency);
        self.bump(FIRST_BUCKET + bucket, responses);
        self.bump(LATENCY_SUM, units.wrapping_mul(responses));
    }

    #[inline]
    pub fn stamp(&self, time: Instant) -> Stamp {
        let since = time.saturating_duration_since(self.client_info);
        Stamp(since.as_secs() * 1_000_000 + u64::from(since.subsec_micros()))
    }

    /// Counts a connection as open until its stamp is given to [`Self::closed`].
    #[inline]
    pub fn opened(&self, now: Instant) -> Stamp {
        let stamp = self.stamp(now);
        self.begin_changes(1);
        self.bump(OPEN_STAMPS, stamp.0);
        fence(Release);
        let opened = self.bump(OPENED, 1);
        self.max(
            Peak::OpenConnections,
            opened.saturating_sub(self.word(CLOSED)),
        );
        stamp
    }

    #[inline]
    pub fn closed(&self, opened: Stamp, now: Instant) {
        self.close(1, opened.0, self.stamp(now).0.saturating_sub(opened.0));
    }

    /// Counts the connections of a dead worker as closed, before its replacement takes the row.
    pub fn writer_died(&self, now: Instant) {
        let (opened, closed) = (self.word(OPENED), self.word(CLOSED));
        self.row[CHANGES].store(opened + closed, Relaxed);
        let (open, stamps) = (opened.saturating_sub(closed), self.word(OPEN_STAMPS));
        self.close(open, stamps, age_of(open, stamps, self.stamp(now)));
        for gauge in [
            Gauge::Overloaded,
            Gauge::ListenQueueDelay,
            Gauge::LoopDelay,
            Gauge::SynDropRatio,
        ] {
            self.set(gauge, 0);
        }
    }

    #[inline]
    fn close(&self, count: u64, stamps: u64, lifetimes: u64) {
        self.begin_changes(count);
        self.bump(OPEN_STAMPS, stamps.wrapping_neg());
        self.bump(LIFETIMES, lifetimes);
        fence(Release);
        self.bump(CLOSED, count);
    }

    #[inline]
    fn begin_changes(&self, count: u64) {
        self.bump(CHANGES, count);
        fence(Release);
    }

    /// Returns the new value.
    #[inline]
    fn bump(&self, index: usize, by: u64) -> u64 {
        bump(&self.row[index], by, self.has_many_writers)
    }

    #[inline]
    fn word(&self, index: usize) -> u64 {
        self.row[index].load(Relaxed)
    }
}

/// Returns the new value.
#[inline]
pub(super) fn bump(word: &AtomicU64, by: u64, has_many_writers: bool) -> u64 {
    if has_many_writers {
        return word.fetch_add(by, Relaxed).wrapping_add(by);
    }
    let value = word.load(Relaxed).wrapping_add(by);
    word.store(value, Relaxed);
    value
}

/// A latency's bucket, and its length in the units of a histogram's sum.
#[inline]
pub(super) fn latency_bucket(latency: Duration) -> (usize, u64) {
    let below = LATENCY_BOUNDS.iter().take_while(|&&bound| bound < latency);
    (
        below.count(),
        (latency.as_nanos() as u64).div_ceil(LATENCY_SUM_UNIT_NS),
    )
}

/// The connections of a row, at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Occupancy {
    pub open: u64,
    pub closed: u64,
    /// From accept to close, summed over the closed.
    pub lifetimes: Duration,
    /// The integral of `open` over time. It grows while the server sleeps.
    pub open_time: Duration,
}

/// The reading side.
impl Counters {
    pub fn count(&self, counter: Counter) -> u64 {
        self.word(counter as usize)
    }

    pub fn gauge(&self, gauge: Gauge) -> u64 {
        self.word(FIRST_GAUGE + gauge as usize)
    }

    pub fn peak(&self, peak: Peak) -> u64 {
        self.word(FIRST_PEAK + peak as usize)
    }

    /// The statuses that have been sent, and how often.
    pub fn responses(&self) -> impl Iterator<Item = (u16, u64)> {
        let counts = self.row[FIRST_STATUS..]
            .iter()
            .map(|word| word.load(Relaxed));
        STATUSES.zip(counts).filter(|&(_, count)| count > 0)
    }

    /// The count in each bucket, and the sum of the latencies in seconds.
    pub fn latencies(&self) -> ([u64; BUCKETS], f64) {
        let sum_ns = self.word(LATENCY_SUM) as f64 * LATENCY_SUM_UNIT_NS as f64;
        (
            std::array::from_fn(|bucket| self.word(FIRST_BUCKET + bucket)),
            sum_ns / 1e9,
        )
    }

    /// `clock` is read after the row, so that no connection in it is younger than the reading.
    pub fn occupancy(&self, clock: impl FnOnce() -> Instant) -> Occupancy {
        let mut words = [0; 4];
        for _ in 0..READ_ATTEMPTS {
            let (closed, opened) = (
                self.row[CLOSED].load(Acquire),
                self.row[OPENED].load(Acquire),
            );
            words = [opened, closed, self.word(OPEN_STAMPS), self.word(LIFETIMES)];
            fence(Acquire);
            if self.word(CHANGES) == opened + closed {
                break;
            }
            std::hint::spin_loop();
        }
        let [opened, closed, stamps, lifetimes] = words;
        let open = opened.saturating_sub(closed);
        let age = age_of(open, stamps, self.stamp(clock()));
        Occupancy {
            open,
            closed,
            lifetimes: Duration::from_micros(lifetimes),
            open_time: Duration::from_micros(lifetimes.saturating_add(age)),
        }
    }
}

/// The summed age, in microseconds, of `open` connections whose stamps add up to `stamps`.
fn age_of(open: u64, stamps: u64, now: Stamp) -> u64 {
    let age = open.wrapping_mul(now.0).wrapping_sub(stamps);
    // It is negative only after a change that was left half recorded.
    (age as i64).max(0) as u64
}
