//! A slot for each worker in shared memory, as in Apache. A worker publishes its state there for
//! the manager.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use highwater_io::fork;
use rustix::process::Pid;

/// A cache line, so that no two workers write to the same one.
const SLOT_WORDS: usize = 8;

#[derive(Clone, Copy)]
enum Word {
    Thread,
    ChildState,
    Connections,
    WaitingSince,
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildState {
    Starting,
    Serving,
    /// It has seen the stop flag, and accepts no more.
    Draining,
}

pub struct Scoreboard {
    words: &'static [AtomicU64],
    client_info: Instant,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub index: usize,
    words: &'static [AtomicU64],
    client_info: Instant,
}

impl Scoreboard {
    pub fn new(slots: usize) -> Self {
        Self {
            words: fork::shared_atomics(slots * SLOT_WORDS),
            client_info: Instant::now(),
        }
    }

    pub fn slot(&self, index: usize) -> Slot {
        Slot {
            index,
            words: &self.words[index * SLOT_WORDS..][..SLOT_WORDS],
            client_info: self.client_info,
        }
    }
}

/// The worker's side.
impl Slot {
    pub fn register(self) {
        let thread = rustix::thread::gettid().as_raw_nonzero().get();
        self.set(Word::Thread, thread as u64);
        self.set(Word::ChildState, ChildState::Serving as u64);
    }

    pub fn begin_draining(self) {
        self.set(Word::ChildState, ChildState::Draining as u64);
    }

    pub fn publish(self, connections: usize, waiting_since: Option<Instant>) {
        let micros = |since: Instant| (since - self.client_info).as_micros() as u64 + 1;
        self.set(Word::Connections, connections as u64);
        self.set(Word::WaitingSince, waiting_since.map_or(0, micros));
    }

    /// Whether the manager has asked for an eviction since the last call.
    pub fn take_eviction_request(self) -> bool {
        let asked = self.get(Word::Evict) != 0;
        if asked {
            self.set(Word::Evict, 0);
        }
        asked
    }
}

/// The manager's side.
impl Slot {
    pub fn clear(self) {
        self.words.iter().for_each(|word| word.store(0, Release));
    }

    pub fn thread(self) -> Option<Pid> {
        Pid::from_raw(self.get(Word::Thread) as i32)
    }

    pub fn state(self) -> ChildState {
        [
            ChildState::Starting,
            ChildState::Serving,
            ChildState::Draining,
        ][self.get(Word::ChildState) as usize]
    }

    pub fn is_busy(self) -> bool {
        self.get(Word::Connections) > 0
    }

    /// When the worker began waiting for its longest-idle client.
    pub fn waiting_since(self) -> Option<Instant> {
        let micros = self.get(Word::WaitingSince).checked_sub(1)?;
        Some(self.client_info + Duration::from_micros(micros))
    }

    pub fn request_eviction(self) {
        self.set(Word::Evict, 1);
    }

    fn get(self, word: Word) -> u64 {
        self.words[word as usize].load(Acquire)
    }

    fn set(self, word: Word, value: u64) {
        self.words[word as usize].store(value, Release);
    }
}
