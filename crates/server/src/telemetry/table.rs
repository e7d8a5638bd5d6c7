//! The memory that the workers count in, and take their tunable settings from. It may be shared
//! with forked children, so it holds nothing but atomic words.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::counters::{Counters, ROW_WORDS};
use super::tuning::Tuning;

const TUNING: usize = 0;
/// The header is read every turn and almost never written, so it has its cache lines to itself.
const HEADER_WORDS: usize = 16;

/// A header, a row for what belongs to no worker, and a row for each worker.
#[derive(Clone, Copy)]
pub struct Table {
    words: &'static [AtomicU64],
    client_info: Instant,
}

impl Table {
    /// The length of the slice that [`Self::new`] needs for this many workers' rows.
    pub const fn words_for(rows: usize) -> usize {
        HEADER_WORDS + (1 + rows) * ROW_WORDS
    }

    /// `words` are zeroed, and begin on a page.
    pub fn new(words: &'static [AtomicU64], tuning: Tuning) -> Self {
        let table = Self {
            words,
            client_info: Instant::now(),
        };
        table.set_tuning(tuning);
        table
    }

    /// A row that one thread alone writes.
    pub fn row(&self, index: usize) -> Counters {
        self.counters(1 + index, false)
    }

    /// A row that many threads or processes write.
    pub fn shared_row(&self, index: usize) -> Counters {
        self.counters(1 + index, true)
    }

    /// The row of the threads that are not workers. It counts in the totals only.
    pub fn common_row(&self) -> Counters {
        self.counters(0, true)
    }

    pub fn rows(&self) -> impl Iterator<Item = Counters> {
        let count = (self.words.len() - HEADER_WORDS) / ROW_WORDS - 1;
        (0..count).map(|index| self.row(index))
    }

    pub fn started(&self) -> Instant {
        self.client_info
    }

    /// The settings in force: one load, for a worker to make every turn.
    #[inline]
    pub fn tuning(&self) -> Tuning {
        Tuning::unpack(self.words[TUNING].load(Ordering::Relaxed))
    }

    pub fn set_tuning(&self, tuning: Tuning) {
        self.words[TUNING].store(tuning.pack(), Ordering::Relaxed);
    }

    fn counters(&self, position: usize, has_many_writers: bool) -> Counters {
        let words = &self.words[HEADER_WORDS + position * ROW_WORDS..];
        Counters {
            row: words.first_chunk().expect("the table has this row"),
            client_info: self.client_info,
            has_many_writers,
            worker: position.saturating_sub(1) as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use highwater_http::Status;

    use super::*;
    use crate::telemetry::counters::{Counter, Occupancy, Peak};

    fn table(rows: usize) -> Table {
        let words = (0..Table::words_for(rows)).map(|_| AtomicU64::new(0));
        Table::new(words.collect::<Vec<_>>().leak(), Tuning::unpack(0))
    }

    #[test]
    fn open_time_is_the_integral_of_open_connections() {
        let (table, seconds) = (table(1), Duration::from_secs);
        let (row, at) = (table.row(0), |time| table.started() + seconds(time));
        let first = row.opened(at(1));
        row.opened(at(2));
        row.opened(at(3));
        row.closed(first, at(5));
        let expected = Occupancy {
            open: 2,
            closed: 1,
            lifetimes: seconds(4),
            open_time: seconds(4 + 8 + 7),
        };
        assert_eq!(row.occupancy(|| at(10)), expected);
        assert_eq!(row.peak(Peak::OpenConnections), 3);

        row.writer_died(at(10));
        let expected = Occupancy {
            open: 0,
            closed: 3,
            lifetimes: seconds(19),
            ..expected
        };
        assert_eq!(row.occupancy(|| at(1000)), expected);
    }

    #[test]
    fn a_latency_on_a_bound_is_in_that_bucket() {
        let row = table(1).row(0);
        for (nanos, responses) in [(0, 1), (25_000, 2), (25_001, 4), (3_600_000_000_000, 8)] {
            row.latency(Duration::from_nanos(nanos), responses);
        }
        let (buckets, sum_s) = row.latencies();
        assert_eq!(
            (buckets[0], buckets[1], buckets[buckets.len() - 1]),
            (3, 4, 8)
        );
        assert!((sum_s - 28_800.000_15).abs() < 1e-6, "{sum_s}");
    }

    #[test]
    fn a_shared_row_loses_no_count_and_spills_into_no_other() {
        let table = table(2);
        let serve = || {
            let row = table.shared_row(0);
            for _ in 0..50_000 {
                let stamp = row.opened(Instant::now());
                row.add(Counter::Turns, 1);
                row.response(Status(599));
                row.response(Status(600));
                row.closed(stamp, Instant::now());
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(serve))));
        let (row, occupancy) = (table.row(0), table.row(0).occupancy(Instant::now));
        assert_eq!(row.count(Counter::Turns), 200_000);
        assert_eq!(row.responses().collect::<Vec<_>>(), [(599, 200_000)]);
        assert_eq!((occupancy.open, occupancy.closed), (0, 200_000));
        assert!((1..=4).contains(&row.peak(Peak::OpenConnections)));
        assert!(
            table
                .row(1)
                .row
                .iter()
                .all(|word| word.load(Ordering::Relaxed) == 0)
        );
    }
}
