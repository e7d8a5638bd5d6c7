//! The table of stored responses, and of the fetches that are in progress.
//!
//! A fetch is stored only if it is still listed when it ends, so nothing that was purged or
//! invalidated meanwhile comes back.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use highwater_io::now;

use super::body::PartialResponse;
use super::entry::Entry;
use super::key::{VariantKey, Vary, VaryInputs};
use super::memory::Memory;

/// For this long after an uncacheable response, requests for its URL are not collapsed.
pub const HIT_FOR_MISS: Duration = Duration::from_secs(60);
/// The same after an error, which says less about the next response.
pub const HIT_FOR_MISS_AFTER_ERROR: Duration = Duration::from_secs(1);
/// Each shard has its own lock and an equal share of the memory.
const SHARDS: usize = 16;
const MAX_VARIANTS: usize = 32;
/// The tables' overhead for each URL.
const SLOT_BYTES: usize = 288;

/// One process's cache, which all its workers and routes share.
#[derive(Default)]
pub struct ResponseCache {
    shards: [Mutex<Shard>; SHARDS],
    hasher: RandomState,
    pub(super) memory: Arc<Memory>,
}

#[derive(Default)]
struct Shard {
    slots: HashMap<Arc<[u8]>, Slot>,
    /// Second-chance (CLOCK) eviction: the oldest URL goes, unless it was used since it was queued.
    queue: BTreeMap<u64, Arc<[u8]>>,
    last_number: u64,
    bytes: usize,
}

/// The variants of one URL.
#[derive(Default)]
struct Slot {
    /// Its position in the shard's queue.
    number: u64,
    is_used: bool,
    /// The Vary that all of `entries` have.
    vary: Vary,
    entries: Vec<Arc<Entry>>,
    fetches: Vec<(VariantKey, Arc<PendingFetch>)>,
    /// Until then requests are not collapsed, since the last response was uncacheable. By
    /// [`VaryInputs::credentials_index`].
    hit_for_miss_until: [Option<Instant>; 4],
}

pub enum Lookup {
    Fresh(Arc<Entry>),
    /// Within `stale-while-revalidate`. With a lock, the caller must revalidate it.
    Stale(Arc<Entry>, Option<CacheLock>),
    /// Another request is fetching it.
    Pending(Arc<PendingFetch>),
    /// The caller must fetch it. A stale entry, if there is one, can be revalidated.
    Miss(Option<Arc<Entry>>, CacheLock),
}

/// The right to store one response. Dropping it wakes the requests that wait for that response.
pub struct CacheLock {
    pub cache: Arc<ResponseCache>,
    /// No other request is fetching this, and the last response was not uncacheable.
    pub is_sole: bool,
    key: Vec<u8>,
    pending: Arc<PendingFetch>,
}

/// What collapsed requests wait on.
pub struct PendingFetch {
    /// `None` once the fetch has finished.
    waiters: Mutex<Option<Vec<Waker>>>,
    credentials: usize,
    was_answered: AtomicBool,
    /// Set when a response of known length has begun.
    partial: OnceLock<Arc<PartialResponse>>,
}

pub enum Waited {
    /// The response has begun, and can serve the request that waited.
    Begun(Arc<PartialResponse>),
    Answered,
    /// The fetching request's client left before the application answered.
    Cancelled,
}

impl ResponseCache {
    pub fn set_size(&self, bytes: u64) {
        self.memory.size.store(bytes as usize, Relaxed);
    }

    pub fn bytes_held(&self) -> usize {
        let stored = self.shards.iter().map(|shard| lock(shard).bytes);
        stored.sum::<usize>() + self.memory.unstored()
    }

    /// Removes a URL, or with a final `*` all that start so. Returns how many responses that was.
    pub fn purge(&self, pattern: &[u8]) -> usize {
        let Some(prefix) = pattern.strip_suffix(b"*") else {
            return self.remove(pattern);
        };
        let in_shard = |shard| {
            let mut shard: MutexGuard<'_, Shard> = lock(shard);
            let keys = shard.slots.keys().filter(|key| key.starts_with(prefix));
            let keys: Vec<_> = keys.cloned().collect();
            keys.iter()
                .map(|key| shard.remove(key, &self.memory))
                .sum::<usize>()
        };
        self.shards.iter().map(in_shard).sum()
    }

    #[inline]
    pub(super) fn fresh(&self, key: &[u8], inputs: &VaryInputs<'_>) -> Option<Arc<Entry>> {
        let mut shard = self.shard(key);
        let slot = shard.slots.get_mut(key)?;
        slot.entry_for(inputs, &inputs.variant_key(&slot.vary))
            .filter(|entry| entry.is_fresh(now()))
    }

    pub(super) fn find(
        self: &Arc<Self>,
        key: &[u8],
        inputs: &VaryInputs<'_>,
        may_wait: bool,
    ) -> Lookup {
        let mut shard = self.shard(key);
        let slot = shard.slot(key, &self.memory);
        let variant_key = inputs.variant_key(&slot.vary);
        let entry = slot.entry_for(inputs, &variant_key);
        let credentials = inputs.credentials_index();
        let pending = (slot.fetches.iter())
            .find(|(other, pending)| *other == variant_key && pending.credentials == credentials);
        let pending = pending.map(|(_, pending)| Arc::clone(pending));
        let is_cacheable = slot.hit_for_miss_until[credentials].is_none_or(|until| now() >= until);
        // An authorised request waits for another user's only where that was `public` before.
        let is_shared = may_wait && is_cacheable && (entry.is_some() || !inputs.is_authorised());
        let is_sole = is_cacheable && pending.is_none();
        let new_lock = || {
            let pending = Arc::new(PendingFetch {
                waiters: Mutex::new(Some(Vec::new())),
                credentials,
                was_answered: AtomicBool::new(false),
                partial: OnceLock::new(),
            });
            slot.fetches.push((variant_key, Arc::clone(&pending)));
            CacheLock {
                cache: Arc::clone(self),
                is_sole,
                key: key.to_vec(),
                pending,
            }
        };
        match (entry, pending) {
            (Some(entry), _) if entry.is_fresh(now()) => Lookup::Fresh(entry),
            (Some(entry), other) if entry.is_within(now(), entry.freshness.while_revalidating) => {
                Lookup::Stale(entry, other.is_none().then(new_lock))
            }
            (_, Some(pending)) if is_shared => Lookup::Pending(pending),
            (stale, _) => Lookup::Miss(stale, new_lock()),
        }
    }

    pub(super) fn remove(&self, key: &[u8]) -> usize {
        self.shard(key).remove(key, &self.memory)
    }

    #[inline]
    fn shard(&self, key: &[u8]) -> MutexGuard<'_, Shard> {
        lock(&self.shards[self.hasher.hash_one(key) as usize % SHARDS])
    }
}

impl Shard {
    fn slot(&mut self, key: &[u8], memory: &Memory) -> &mut Slot {
        if !self.slots.contains_key(key) {
            self.bytes += SLOT_BYTES + key.len();
            self.evict(memory);
            self.enqueue(key.into(), Slot::default());
        }
        self.slots.get_mut(key).expect("it was just made")
    }

    fn enqueue(&mut self, key: Arc<[u8]>, mut slot: Slot) {
        self.last_number += 1;
        (slot.number, slot.is_used) = (self.last_number, false);
        self.queue.insert(slot.number, Arc::clone(&key));
        self.slots.insert(key, slot);
    }

    fn remove(&mut self, key: &[u8], memory: &Memory) -> usize {
        let Some(slot) = self.slots.remove(key) else {
            return 0;
        };
        self.queue.remove(&slot.number);
        self.bytes -= SLOT_BYTES + key.len() + slot.weight();
        memory.stored.fetch_sub(slot.body_bytes(), Relaxed);
        slot.entries.len()
    }

    fn evict(&mut self, memory: &Memory) {
        while self.bytes > memory.store_size() / SHARDS
            && let Some((_, key)) = self.queue.pop_first()
        {
            if self.slots[&key].is_used {
                let slot = self.slots.remove(&key).expect("it was just seen");
                self.enqueue(key, slot);
            } else {
                self.remove(&key, memory);
            }
        }
    }
}

impl Slot {
    #[inline]
    fn entry_for(
        &mut self,
        inputs: &VaryInputs<'_>,
        variant_key: &VariantKey,
    ) -> Option<Arc<Entry>> {
        let entry = self
            .entries
            .iter()
            .find(|entry| entry.matches(inputs, variant_key))?;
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

impl CacheLock {
    pub fn store(self, mut entry: Entry, body: Bytes) -> Arc<Entry> {
        entry.body = body;
        let entry = Arc::new(entry);
        // A response that is stale on arrival cannot serve the waiting requests.
        let hit_for_miss = (!entry.is_fresh(now())).then_some(HIT_FOR_MISS);
        self.settle(hit_for_miss, |slot| {
            slot.entries
                .retain(|old| old.vary == entry.vary && old.variant_key != entry.variant_key);
            if slot.entries.len() == MAX_VARIANTS {
                slot.entries.remove(0);
            }
            slot.entries.push(Arc::clone(&entry));
            slot.vary = entry.vary.clone();
        });
        entry
    }

    /// Lets the requests that wait for this fetch receive its body as it arrives.
    pub fn share(&self, response: &Arc<PartialResponse>) {
        let _ = self.pending.partial.set(Arc::clone(response));
        let waiters = lock(&self.pending.waiters);
        waiters.iter().flatten().for_each(Waker::wake_by_ref);
    }

    /// Lets the requests that wait for this fetch go on by themselves. It can still be stored.
    pub fn release_waiters(&self) {
        self.settle(Some(HIT_FOR_MISS), |_| {});
        self.pending.finish();
    }

    /// Stores nothing, removes `outdated`, and stops collapsing this URL's requests for `time`.
    pub fn give_up(self, time: Duration, outdated: Option<&Arc<Entry>>) {
        self.settle(Some(time), |slot| {
            slot.entries
                .retain(|entry| outdated.is_none_or(|old| !Arc::ptr_eq(entry, old)));
        });
    }

    fn settle(&self, hit_for_miss: Option<Duration>, change: impl FnOnce(&mut Slot)) {
        self.pending.was_answered.store(true, Relaxed);
        self.change(|slot| {
            change(slot);
            slot.hit_for_miss_until[self.pending.credentials] =
                hit_for_miss.map(|time| now() + time);
        });
    }

    fn change(&self, change: impl FnOnce(&mut Slot)) {
        let (shard, memory) = (&mut *self.cache.shard(&self.key), &self.cache.memory);
        let is_listed = |slot: &&mut Slot| {
            slot.fetches
                .iter()
                .any(|(_, it)| Arc::ptr_eq(it, &self.pending))
        };
        if let Some(slot) = shard.slots.get_mut(&self.key[..]).filter(is_listed) {
            shard.bytes -= slot.weight();
            let before = slot.body_bytes();
            change(slot);
            memory.stored.fetch_add(slot.body_bytes(), Relaxed);
            memory.stored.fetch_sub(before, Relaxed);
            shard.bytes += slot.weight();
            shard.evict(memory);
        }
    }
}

impl Drop for CacheLock {
    fn drop(&mut self) {
        self.change(|slot| {
            slot.fetches
                .retain(|(_, it)| !Arc::ptr_eq(it, &self.pending))
        });
        self.pending.finish();
    }
}

impl PendingFetch {
    fn finish(&self) {
        let waiters = lock(&self.waiters).take();
        waiters.into_iter().flatten().for_each(Waker::wake);
    }

    pub async fn wait(&self, inputs: &VaryInputs<'_>) -> Waited {
        let can_serve = |response: &&Arc<PartialResponse>| {
            let head = &response.head;
            head.matches(inputs, &inputs.variant_key(&head.vary)) && head.is_fresh(now())
        };
        let mut index: Option<usize> = None;
        poll_fn(|cx| {
            let Some(waiters) = &mut *lock(&self.waiters) else {
                return Poll::Ready(match self.was_answered.load(Relaxed) {
                    true => Waited::Answered,
                    false => Waited::Cancelled,
                });
            };
            if let Some(response) = self.partial.get().filter(can_serve) {
                return Poll::Ready(Waited::Begun(Arc::clone(response)));
            }
            match index {
                Some(index) => waiters[index].clone_from(cx.waker()),
                None => {
                    index = Some(waiters.len());
                    waiters.push(cx.waker().clone());
                }
            }
            Poll::Pending
        })
        .await
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
