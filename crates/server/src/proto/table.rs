//! A worker's open connections, and what each is waiting for: enough to choose whom to close when
//! room runs out. A connection pays one store for each wait, and the search happens only then.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use highwater_io::now;
use highwater_io::task::{self, TaskId};

use super::memory_trim::MemoryTrim;
use crate::message::ClientCertificate;
use crate::telemetry::counters::{Counter, Counters, Stamp};

/// A client that has kept us waiting for less than this is active, and is not closed for room.
const EVICTABLE_AFTER: Duration = Duration::from_millis(500);
/// A reader's progress shows only when its window opens, which on a slow link takes seconds.
const READER_STALLED_AFTER: Duration = Duration::from_secs(5);
/// One search evicts up to one in this many connections, so each eviction costs O(1).
const EVICTED_AT_ONCE: usize = 64;

/// What a connection is doing, in the order in which connections are evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// The client owes us a request, or the rest of one.
    Stalled,
    Idle,
    /// The client has yet to read what we sent. In time this counts as stalled.
    Reading,
    /// The server is working on a request, and the client owes nothing.
    Busy,
    Evicted,
}

#[derive(Clone, Copy)]
struct Entry {
    state: State,
    since: Instant,
    opened: Stamp,
    task: TaskId,
    /// Whether the connection was opened before the last reload.
    is_stale: bool,
}

/// A connection's slot in the table, to be given back to [`ConnectionTable::leave`].
#[derive(Clone, Copy)]
pub struct Slot(u32);

/// Lets an HTTP/2 stream, or a socket that waits to be refused, hold as many descriptors as a
/// connection may.
pub struct DescriptorPermit {
    _count: Rc<()>,
    memory_trim: Rc<MemoryTrim>,
}

pub struct ConnectionTable {
    entries: RefCell<Vec<Entry>>,
    free: RefCell<Vec<Slot>>,
    open: Cell<usize>,
    /// How many connections the worker's descriptors are enough for.
    descriptor_slots: usize,
    /// Cloned by each [`DescriptorPermit`].
    streams: Rc<()>,
    /// Kept apart, so that a connection without one is no larger.
    client_certificates: RefCell<HashMap<u32, Rc<ClientCertificate>>>,
    memory_trim: Rc<MemoryTrim>,
    counters: Counters,
    next_search: Cell<Option<Instant>>,
    is_draining: Cell<bool>,
}

impl ConnectionTable {
    pub fn new(descriptor_slots: usize, counters: Counters) -> Self {
        Self {
            entries: RefCell::default(),
            free: RefCell::default(),
            open: Cell::new(0),
            descriptor_slots,
            streams: Rc::default(),
            client_certificates: RefCell::default(),
            memory_trim: Rc::default(),
            counters,
            next_search: Cell::new(None),
            is_draining: Cell::new(false),
        }
    }

    pub fn open(&self) -> usize {
        self.open.get()
    }

    /// How many more connections there are descriptors for.
    pub fn descriptor_room(&self) -> usize {
        let streams = Rc::strong_count(&self.streams) - 1;
        self.descriptor_slots.saturating_sub(self.open() + streams)
    }

    /// Permits leave a quarter of the descriptors to new connections.
    #[inline]
    pub fn spare_descriptors(&self) -> usize {
        (self.descriptor_room()).saturating_sub(self.descriptor_slots / 4)
    }

    pub fn descriptor_permit(&self) -> Option<DescriptorPermit> {
        (self.spare_descriptors() > 0).then(|| {
            self.memory_trim.count_in();
            DescriptorPermit {
                _count: Rc::clone(&self.streams),
                memory_trim: Rc::clone(&self.memory_trim),
            }
        })
    }

    pub fn enter(&self) -> Slot {
        self.open.set(self.open.get() + 1);
        self.memory_trim.count_in();
        let entry = Entry {
            state: State::Busy,
            since: now(),
            opened: self.counters.opened(now()),
            task: TaskId::NOBODY,
            is_stale: false,
        };
        let mut entries = self.entries.borrow_mut();
        let slot = self
            .free
            .borrow_mut()
            .pop()
            .unwrap_or(Slot(entries.len() as u32));
        match entries.get_mut(slot.0 as usize) {
            Some(vacant) => *vacant = entry,
            None => entries.push(entry),
        }
        slot
    }

    pub fn leave(&self, slot: Slot) {
        self.open.set(self.open.get() - 1);
        self.memory_trim.count_out();
        self.set_busy(slot);
        self.counters
            .closed(self.entries.borrow()[slot.0 as usize].opened, now());
        self.free.borrow_mut().push(slot);
        self.client_certificates.borrow_mut().remove(&slot.0);
    }

    pub fn set_client_certificate(&self, slot: Slot, certificate: Rc<ClientCertificate>) {
        (self.client_certificates.borrow_mut()).insert(slot.0, certificate);
    }

    #[inline]
    pub fn client_certificate(&self, slot: Slot) -> Option<Rc<ClientCertificate>> {
        self.client_certificates.borrow().get(&slot.0).cloned()
    }

    /// Notes that the current task has waited for its client since `since`. Returns false if the
    /// connection has been chosen to close instead.
    #[inline]
    pub fn wait(&self, slot: Slot, state: State, since: Instant) -> bool {
        let entry = &mut self.entries.borrow_mut()[slot.0 as usize];
        let evicted = entry.state == State::Evicted && entry.since == since;
        (entry.state, entry.since, entry.task) = (state, since, task::current());
        !evicted
    }

    #[inline]
    pub fn set_busy(&self, slot: Slot) {
        self.entries.borrow_mut()[slot.0 as usize].state = State::Busy;
    }

    /// Counts a connection that closes because [`Self::wait`] said so.
    pub fn count_evicted(&self, state: State) {
        let counter = if state == State::Idle {
            Counter::EvictedIdle
        } else {
            Counter::EvictedStalled
        };
        self.counters.add(counter, 1);
    }

    /// The start of the longest wait among the connections that could be evicted. It is O(n).
    pub fn waiting_since(&self) -> Option<Instant> {
        let entries = self.entries.borrow();
        let waiting = entries.iter().filter(|entry| entry.state < State::Busy);
        waiting.map(Entry::suspect_since).min()
    }

    /// Evicts stalled connections first, and then those that have been idle longest.
    pub fn evict_some(&self, now: Instant) {
        if self.next_search.get().is_some_and(|next| now < next) {
            return;
        }
        let mut entries = self.entries.borrow_mut();
        let mut candidates: Vec<&mut Entry> = entries
            .iter_mut()
            .filter(|entry| {
                entry.state < State::Busy && now >= entry.suspect_since() + EVICTABLE_AFTER
            })
            .collect();
        let wanted = self.open().div_ceil(EVICTED_AT_ONCE);
        if candidates.len() > wanted {
            candidates.select_nth_unstable_by_key(wanted, |entry| {
                (entry.state == State::Idle, entry.since)
            });
            candidates.truncate(wanted);
        } else {
            self.next_search.set(Some(now + EVICTABLE_AFTER / 10));
        }
        for entry in candidates {
            entry.state = State::Evicted;
            entry.task.wake();
        }
    }

    /// From now on every response closes its connection, and idle connections end.
    pub fn begin_draining(&self) {
        self.is_draining.set(true);
        let entries = self.entries.borrow();
        let waiting = entries.iter().filter(|entry| entry.state != State::Busy);
        waiting.for_each(|entry| entry.task.wake());
    }

    /// Has each open connection close after its next response. None is cut, since a request may
    /// be on its way.
    pub fn close_after_next_response(&self) {
        let mut entries = self.entries.borrow_mut();
        entries.iter_mut().for_each(|entry| entry.is_stale = true);
    }

    /// Whether this connection should tell its client that it takes no further request.
    #[inline]
    pub fn should_close(&self, slot: Slot) -> bool {
        self.is_draining() || self.entries.borrow()[slot.0 as usize].is_stale
    }

    /// Has one connection close after its next response.
    pub fn mark_stale(&self, slot: Slot) {
        self.entries.borrow_mut()[slot.0 as usize].is_stale = true;
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.is_draining.get()
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        self.memory_trim.count_out();
    }
}

impl Entry {
    fn suspect_since(&self) -> Instant {
        match self.state {
            State::Reading => self.since + READER_STALLED_AFTER,
            _ => self.since,
        }
    }
}
