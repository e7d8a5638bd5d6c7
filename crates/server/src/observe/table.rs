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
    origin: Instant,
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
            origin: Instant::now(),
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
        self.origin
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
            origin: self.origin,
            has_many_writers,
        }
    }
}
