//! The responses that a process holds, and the fetches that are under way for more.
//!
//! A fetch is stored only if it is still listed when it ends, so nothing that was purged or
//! invalidated meanwhile comes back.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use highwater_io::now;

use super::entry::Entry;
use super::key::{Asker, Selector, Vary};
use super::memory::Memory;

/// For this long after a response that could not be shared, requests do not wait for each other.
pub const UNSHARED: Duration = Duration::from_secs(60);
/// An error says less about the next response.
pub const UNSHARED_AFTER_ERROR: Duration = Duration::from_secs(1);
/// Each has its own lock and an equal share of the memory.
const SHARDS: usize = 16;
const MOST_VARIANTS: usize = 32;
/// What the tables take for a URL, beside its bytes.
const SLOT_BYTES: usize = 256;

pub static STORE: LazyLock<Store> = LazyLock::new(Store::default);

#[derive(Default)]
pub struct Store {
    shards: [Mutex<Shard>; SHARDS],
    hasher: RandomState,
    pub memory: Arc<Memory>,
}

#[derive(Default)]
struct Shard {
    slots: HashMap<Arc<[u8]>, Slot>,
    /// Eviction takes the first that has not been used since it was last passed over.
    line: BTreeMap<u64, Arc<[u8]>>,
    last_number: u64,
    bytes: usize,
}

/// One URL.
#[derive(Default)]
struct Slot {
    number: u64,
    is_used: bool,
    /// That of all its entries.
    vary: Vary,
    entries: Vec<Arc<Entry>>,
    fetches: Vec<(Selector, Arc<Signal>)>,
    /// Until then a fetch is not worth waiting for, since the last one served nobody else. For
    /// requests without a cookie and with one, which wait only for their own kind.
    unshared_until: [Option<Instant>; 2],
}

pub enum Found {
    Fresh(Arc<Entry>),
    /// Stale and allowed to be, with the task of validating it if nobody has that yet.
    Usable(Arc<Entry>, Option<Fill>),
    Coming(Arc<Signal>),
    /// With any stale response.
    Wanted(Option<Arc<Entry>>, Fill),
}

/// The right to store one response. Dropping it releases whoever waits for that.
pub struct Fill {
    key: Vec<u8>,
    signal: Arc<Signal>,
}

pub struct Signal {
    /// `None` once it has been given.
    waiters: Mutex<Option<Vec<Waker>>>,
    has_cookie: bool,
    was_answered: AtomicBool,
}

pub fn set_size(bytes: u64) {
    STORE.memory.size.store(bytes as usize, Relaxed);
}

pub fn bytes_held() -> usize {
    let stored = STORE.shards.iter().map(|shard| lock(shard).bytes);
    stored.sum::<usize>() + STORE.memory.unstored()
}

/// Forgets a URL, or with a final `*` all that start so. Returns how many responses that was.
pub fn purge(pattern: &[u8]) -> usize {
    let Some(prefix) = pattern.strip_suffix(b"*") else {
        return STORE.shard(pattern).remove(pattern);
    };
    let in_shard = |shard| {
        let mut shard: MutexGuard<'_, Shard> = lock(shard);
        let keys = shard.slots.keys().filter(|key| key.starts_with(prefix));
        let keys: Vec<_> = keys.cloned().collect();
        keys.iter().map(|key| shard.remove(key)).sum::<usize>()
    };
    STORE.shards.iter().map(in_shard).sum()
}

impl Store {
    #[inline]
    pub fn fresh(&self, key: &[u8], asker: &Asker<'_>) -> Option<Arc<Entry>> {
        let mut shard = self.shard(key);
        let slot = shard.slots.get_mut(key)?;
        slot.entry_for(asker, &asker.selector(&slot.vary))
            .filter(|entry| entry.is_fresh(now()))
    }

    pub fn find(&self, key: &[u8], asker: &Asker<'_>, may_wait: bool) -> Found {
        let mut shard = self.shard(key);
        let slot = shard.slot(key);
        let selector = asker.selector(&slot.vary);
        let entry = slot.entry_for(asker, &selector);
        let has_cookie = asker.has_cookie();
        let under_way = (slot.fetches.iter())
            .find(|(other, signal)| *other == selector && signal.has_cookie == has_cookie);
        let under_way = under_way.map(|(_, signal)| Arc::clone(signal));
        let unshared_until = slot.unshared_until[usize::from(has_cookie)];
        let is_shared = may_wait && unshared_until.is_none_or(|until| now() >= until);
        let fill = || {
            let signal = Arc::new(Signal {
                waiters: Mutex::new(Some(Vec::new())),
                has_cookie,
                was_answered: AtomicBool::new(false),
            });
            slot.fetches.push((selector, Arc::clone(&signal)));
            Fill {
                key: key.to_vec(),
                signal,
            }
        };
        match (entry, under_way) {
            (Some(entry), _) if entry.is_fresh(now()) => Found::Fresh(entry),
            (Some(entry), other) if entry.is_within(now(), entry.freshness.while_revalidating) => {
                Found::Usable(entry, other.is_none().then(fill))
            }
            (_, Some(signal)) if is_shared => Found::Coming(signal),
            (stale, _) => Found::Wanted(stale, fill()),
        }
    }

    pub fn remove(&self, key: &[u8]) {
        self.shard(key).remove(key);
    }

    #[inline]
    fn shard(&self, key: &[u8]) -> MutexGuard<'_, Shard> {
        lock(&self.shards[self.hasher.hash_one(key) as usize % SHARDS])
    }
}

impl Shard {
    fn slot(&mut self, key: &[u8]) -> &mut Slot {
        if !self.slots.contains_key(key) {
            self.bytes += SLOT_BYTES + key.len();
            self.evict();
            self.line_up(key.into(), Slot::default());
        }
        self.slots.get_mut(key).expect("it was just made")
    }

    fn line_up(&mut self, key: Arc<[u8]>, mut slot: Slot) {
        self.last_number += 1;
        (slot.number, slot.is_used) = (self.last_number, false);
        self.line.insert(slot.number, Arc::clone(&key));
        self.slots.insert(key, slot);
    }

    fn remove(&mut self, key: &[u8]) -> usize {
        let Some(slot) = self.slots.remove(key) else {
            return 0;
        };
        self.line.remove(&slot.number);
        self.bytes -= SLOT_BYTES + key.len() + slot.weight();
        STORE.memory.stored.fetch_sub(slot.body_bytes(), Relaxed);
        slot.entries.len()
    }

    fn evict(&mut self) {
        while self.bytes > STORE.memory.store_size() / SHARDS
            && let Some((_, key)) = self.line.pop_first()
        {
            if self.slots[&key].is_used {
                let slot = self.slots.remove(&key).expect("it was just seen");
                self.line_up(key, slot);
            } else {
                self.remove(&key);
            }
        }
    }
}

impl Slot {
    #[inline]
    fn entry_for(&mut self, asker: &Asker<'_>, selector: &Selector) -> Option<Arc<Entry>> {
        let entry = self
            .entries
            .iter()
            .find(|entry| entry.suits(asker, selector))?;
        self.is_used = true;
        Some(Arc::clone(entry))
    }

    fn body_bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.body.len()).sum()
    }

    fn weight(&self) -> usize {
        self.entries.iter().map(|entry| entry.weight()).sum()
    }
}

impl Fill {
    pub fn store(self, mut entry: Entry, body: Bytes) -> Arc<Entry> {
        entry.body = body;
        let entry = Arc::new(entry);
        // One that must always be validated serves no request but its own.
        let unshared = (!entry.is_fresh(now())).then_some(UNSHARED);
        self.settle(unshared, |slot| {
            slot.entries
                .retain(|old| old.vary == entry.vary && old.selector != entry.selector);
            if slot.entries.len() == MOST_VARIANTS {
                slot.entries.remove(0);
            }
            slot.entries.push(Arc::clone(&entry));
            slot.vary = entry.vary.clone();
        });
        entry
    }

    /// Lets the requests that wait for this fetch go on by themselves. It can still be stored.
    pub fn release_waiters(&self) {
        self.settle(Some(UNSHARED), |_| {});
        self.signal.give();
    }

    /// Stores nothing, and has requests go their own ways for a time.
    pub fn give_up(self, time: Duration, outdated: Option<&Arc<Entry>>) {
        self.settle(Some(time), |slot| {
            slot.entries
                .retain(|entry| outdated.is_none_or(|old| !Arc::ptr_eq(entry, old)));
        });
    }

    fn settle(&self, unshared: Option<Duration>, change: impl FnOnce(&mut Slot)) {
        self.signal.was_answered.store(true, Relaxed);
        self.change(|slot| {
            change(slot);
            let kind = usize::from(self.signal.has_cookie);
            slot.unshared_until[kind] = unshared.map(|time| now() + time);
        });
    }

    fn change(&self, change: impl FnOnce(&mut Slot)) {
        let shard = &mut *STORE.shard(&self.key);
        let is_listed = |slot: &&mut Slot| {
            slot.fetches
                .iter()
                .any(|(_, it)| Arc::ptr_eq(it, &self.signal))
        };
        if let Some(slot) = shard.slots.get_mut(&self.key[..]).filter(is_listed) {
            shard.bytes -= slot.weight();
            let before = slot.body_bytes();
            change(slot);
            STORE.memory.stored.fetch_add(slot.body_bytes(), Relaxed);
            STORE.memory.stored.fetch_sub(before, Relaxed);
            shard.bytes += slot.weight();
            shard.evict();
        }
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        self.change(|slot| {
            slot.fetches
                .retain(|(_, it)| !Arc::ptr_eq(it, &self.signal))
        });
        self.signal.give();
    }
}

impl Signal {
    fn give(&self) {
        let waiters = lock(&self.waiters).take();
        waiters.into_iter().flatten().for_each(Waker::wake);
    }

    /// Whether the application answered.
    pub async fn wait(&self) -> bool {
        let mut seat: Option<usize> = None;
        poll_fn(|cx| {
            let Some(waiters) = &mut *lock(&self.waiters) else {
                return Poll::Ready(());
            };
            match seat {
                Some(index) => waiters[index].clone_from(cx.waker()),
                None => {
                    seat = Some(waiters.len());
                    waiters.push(cx.waker().clone());
                }
            }
            Poll::Pending
        })
        .await;
        self.was_answered.load(Relaxed)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
