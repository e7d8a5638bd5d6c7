//! What this thread's loop has done since it was last asked.
//!
//! Counting is an addition to a thread-local. Reading the clock around every system call would not
//! be so cheap, so only the calls of some turns are timed, and their time is scaled up.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// One turn in this many is timed. It is prime, so sampling cannot lock onto a periodic load.
const TIMED_TURNS: u32 = 61;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// Ready descriptors, signals or completions.
    pub events: u64,
    /// Includes reads that returned `EAGAIN`.
    pub reads: u64,
    pub reads_blocked: u64,
    /// Includes writes that returned `EAGAIN`.
    pub writes: u64,
    pub writes_blocked: u64,
    pub signal_overflows: u64,
    /// Switches between signals and polling. The hybrid driver begins with signals.
    pub hybrid_switches: u64,
    /// Estimates of the time in system calls. What io_uring does for the loop is not in them.
    pub read_time: Duration,
    pub write_time: Duration,
    pub close_time: Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Events,
    Reads,
    ReadsBlocked,
    Writes,
    WritesBlocked,
    SignalOverflows,
    HybridSwitches,
}

#[derive(Clone, Copy)]
pub(crate) enum Call {
    Read,
    Write,
    Close,
}

struct Meter {
    counts: [Cell<u64>; Count::HybridSwitches as usize + 1],
    nanos: [Cell<u64>; Call::Close as usize + 1],
    turns_until_timed: Cell<u32>,
}

thread_local! {
    static METER: Meter = const {
        Meter {
            counts: [const { Cell::new(0) }; Count::HybridSwitches as usize + 1],
            nanos: [const { Cell::new(0) }; Call::Close as usize + 1],
            turns_until_timed: Cell::new(TIMED_TURNS / 2),
        }
    };
}

/// Returns this thread's activity, and begins again from nothing.
#[inline]
pub fn take() -> Activity {
    METER.with(|meter| {
        let count = |count: Count| meter.counts[count as usize].take();
        let time = |call: Call| Duration::from_nanos(meter.nanos[call as usize].take());
        Activity {
            events: count(Count::Events),
            reads: count(Count::Reads),
            reads_blocked: count(Count::ReadsBlocked),
            writes: count(Count::Writes),
            writes_blocked: count(Count::WritesBlocked),
            signal_overflows: count(Count::SignalOverflows),
            hybrid_switches: count(Count::HybridSwitches),
            read_time: time(Call::Read),
            write_time: time(Call::Write),
            close_time: time(Call::Close),
        }
    })
}

#[inline]
pub(crate) fn add(count: Count, more: usize) {
    METER.with(|meter| meter.counts[count as usize].update(|sum| sum + more as u64));
}

#[inline]
pub(crate) fn begin_turn() {
    METER.with(|meter| {
        let next = |left: u32| left.checked_sub(1).unwrap_or(TIMED_TURNS - 1);
        meter.turns_until_timed.update(next);
    });
}

/// Makes a system call, and counts it if it is a read or a write.
#[inline]
pub(crate) fn call<T>(call: Call, make: impl FnOnce() -> T) -> T {
    match call {
        Call::Read => add(Count::Reads, 1),
        Call::Write => add(Count::Writes, 1),
        Call::Close => {}
    }
    let start = METER.with(|meter| (meter.turns_until_timed.get() == 0).then(Instant::now));
    let result = make();
    if let Some(start) = start {
        let nanos = (start.elapsed() * TIMED_TURNS).as_nanos() as u64;
        METER.with(|meter| meter.nanos[call as usize].update(|sum| sum + nanos));
    }
    result
}
