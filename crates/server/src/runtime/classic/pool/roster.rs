//! A seat for each worker, in shared memory: what the worker is doing, for the foreman to read.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use highwater_io::fork;
use rustix::process::Pid;

/// A cache line, so that no two workers write to the same one.
const SEAT_WORDS: usize = 8;

#[derive(Clone, Copy)]
enum Word {
    Thread,
    Stage,
    Connections,
    WaitingSince,
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Starting,
    Serving,
    /// It has seen the order to stop, and accepts no more.
    Draining,
}

pub struct Roster {
    words: &'static [AtomicU64],
    origin: Instant,
}

#[derive(Clone, Copy)]
pub struct Seat {
    pub index: usize,
    words: &'static [AtomicU64],
    origin: Instant,
}

impl Roster {
    pub fn new(seats: usize) -> Self {
        Self {
            words: fork::shared_atomics(seats * SEAT_WORDS),
            origin: Instant::now(),
        }
    }

    pub fn seat(&self, index: usize) -> Seat {
        Seat {
            index,
            words: &self.words[index * SEAT_WORDS..][..SEAT_WORDS],
            origin: self.origin,
        }
    }
}

/// The worker's side.
impl Seat {
    pub fn sit_down(self) {
        let thread = rustix::thread::gettid().as_raw_nonzero().get();
        self.set(Word::Thread, thread as u64);
        self.set(Word::Stage, Stage::Serving as u64);
    }

    pub fn begin_draining(self) {
        self.set(Word::Stage, Stage::Draining as u64);
    }

    pub fn publish(self, connections: usize, waiting_since: Option<Instant>) {
        let micros = |since: Instant| (since - self.origin).as_micros() as u64 + 1;
        self.set(Word::Connections, connections as u64);
        self.set(Word::WaitingSince, waiting_since.map_or(0, micros));
    }

    /// True once for each time that the foreman has asked.
    pub fn is_asked_for_room(self) -> bool {
        let asked = self.get(Word::Evict) != 0;
        if asked {
            self.set(Word::Evict, 0);
        }
        asked
    }
}

/// The foreman's side.
impl Seat {
    pub fn clear(self) {
        self.words.iter().for_each(|word| word.store(0, Release));
    }

    pub fn thread(self) -> Option<Pid> {
        Pid::from_raw(self.get(Word::Thread) as i32)
    }

    pub fn stage(self) -> Stage {
        [Stage::Starting, Stage::Serving, Stage::Draining][self.get(Word::Stage) as usize]
    }

    pub fn is_busy(self) -> bool {
        self.get(Word::Connections) > 0
    }

    /// Since when the worker's quietest client has kept it waiting.
    pub fn waiting_since(self) -> Option<Instant> {
        let micros = self.get(Word::WaitingSince).checked_sub(1)?;
        Some(self.origin + Duration::from_micros(micros))
    }

    pub fn ask_for_room(self) {
        self.set(Word::Evict, 1);
    }

    fn get(self, word: Word) -> u64 {
        self.words[word as usize].load(Acquire)
    }

    fn set(self, word: Word, value: u64) {
        self.words[word as usize].store(value, Release);
    }
}
