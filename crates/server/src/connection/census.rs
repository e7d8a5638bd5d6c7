//! A worker's open connections, and what each is waiting for: enough to choose whom to close when
//! room runs out. A connection pays one store for each wait, and the search happens only then.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use highwater_io::task::{self, TaskId};

/// A client that has kept us waiting for less than this is active, and is not closed for room.
const EVICTABLE_AFTER: Duration = Duration::from_millis(500);
/// One search closes up to this fraction of the connections, which makes it O(1) for each.
const EVICTED_AT_ONCE: usize = 64;

/// What a connection is doing. The first are the first to be closed for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// The client owes us the rest of a request, or is not reading its response.
    Stalled,
    Idle,
    /// The delay, if any, is ours.
    Busy,
    Evicted,
}

#[derive(Clone, Copy)]
struct Entry {
    state: State,
    since: Instant,
    task: Option<TaskId>,
}

/// A connection's place in the census, to be given back to [`Census::leave`].
#[derive(Clone, Copy)]
pub struct Place(u32);

#[derive(Default)]
pub struct Census {
    entries: RefCell<Vec<Entry>>,
    free: RefCell<Vec<Place>>,
    open: Cell<usize>,
    next_search: Cell<Option<Instant>>,
    draining_since: Cell<Option<Instant>>,
}

impl Census {
    pub fn open(&self) -> usize {
        self.open.get()
    }

    pub fn enter(&self) -> Place {
        self.open.set(self.open.get() + 1);
        self.free.borrow_mut().pop().unwrap_or_else(|| {
            let mut entries = self.entries.borrow_mut();
            entries.push(Entry {
                state: State::Busy,
                since: highwater_io::now(),
                task: None,
            });
            Place(entries.len() as u32 - 1)
        })
    }

    pub fn leave(&self, place: Place) {
        self.open.set(self.open.get() - 1);
        self.set_busy(place);
        self.free.borrow_mut().push(place);
    }

    /// Notes that the current task has waited for its client since `since`. Returns false if the
    /// connection has been chosen to close instead.
    #[inline]
    pub fn wait(&self, place: Place, state: State, since: Instant) -> bool {
        let entry = &mut self.entries.borrow_mut()[place.0 as usize];
        let evicted = entry.state == State::Evicted && entry.since == since;
        *entry = Entry {
            state,
            since,
            task: Some(task::current()),
        };
        !evicted
    }

    pub fn set_busy(&self, place: Place) {
        self.entries.borrow_mut()[place.0 as usize].state = State::Busy;
    }

    /// When the longest wait for a client began. It looks at every connection.
    pub fn waiting_since(&self) -> Option<Instant> {
        let entries = self.entries.borrow();
        let waiting = entries.iter().filter(|entry| entry.state < State::Busy);
        waiting.map(|entry| entry.since).min()
    }

    /// Tells those that make no progress to close, and then the longest idle.
    pub fn evict_some(&self, now: Instant) {
        if self.next_search.get().is_some_and(|next| now < next) {
            return;
        }
        let mut entries = self.entries.borrow_mut();
        let mut candidates: Vec<&mut Entry> = entries
            .iter_mut()
            .filter(|entry| entry.state < State::Busy && now - entry.since >= EVICTABLE_AFTER)
            .collect();
        let wanted = self.open().div_ceil(EVICTED_AT_ONCE);
        if candidates.len() > wanted {
            candidates.select_nth_unstable_by_key(wanted, |entry| (entry.state, entry.since));
            candidates.truncate(wanted);
        } else {
            self.next_search.set(Some(now + EVICTABLE_AFTER / 10));
        }
        for entry in candidates {
            entry.state = State::Evicted;
            entry.task.into_iter().for_each(TaskId::wake);
        }
    }

    /// From now on every response closes its connection, and idle connections end.
    pub fn begin_draining(&self) {
        self.draining_since.set(Some(highwater_io::now()));
        let entries = self.entries.borrow();
        let waiting = entries.iter().filter(|entry| entry.state != State::Busy);
        waiting
            .filter_map(|entry| entry.task)
            .for_each(TaskId::wake);
    }

    #[inline]
    pub fn draining_since(&self) -> Option<Instant> {
        self.draining_since.get()
    }
}
