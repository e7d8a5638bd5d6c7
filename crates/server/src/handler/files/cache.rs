//! One worker's resources, by root and path, within a budget of memory and of descriptors.
//!
//! A resource is checked against the disk when it is asked for, at most once in
//! [`REVALIDATE_AFTER`]. So a change shows within that time, on any file system, and an idle server
//! does nothing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::disk::{Miss, REVALIDATE_AFTER, RootCache, Wait};
use super::resource::Resource;
use crate::config;

/// A file that nobody has asked for in this time is closed. If it was deleted, that frees its space.
const OPEN_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub bytes: u64,
    pub descriptors: usize,
}

/// A root's id, and then a path under it.
#[derive(Clone, Copy)]
pub struct Key<'a>(pub &'a [u8]);

impl<'a> Key<'a> {
    #[inline]
    pub fn write(root: &config::Root, path_parts: &[&[u8]], space: &'a mut Vec<u8>) -> Self {
        space.clear();
        space.extend_from_slice(&root.id.to_ne_bytes());
        for part in path_parts {
            space.extend_from_slice(part);
        }
        Self(space)
    }

    pub fn path(self) -> &'a [u8] {
        &self.0[size_of::<u64>()..]
    }
}

struct Entry {
    /// `None` once it was found stale. The entry stays until eviction reaches it.
    resource: Option<Rc<Resource>>,
    size: Usage,
    checked_at: Instant,
    used: bool,
}

pub struct Cache {
    entries: HashMap<Rc<[u8]>, Entry>,
    /// Every key, once, in the order in which CLOCK eviction visits them.
    hand: VecDeque<Rc<[u8]>>,
    size: Usage,
    limits: Usage,
    pub roots: RootCache,
    own: Weak<RefCell<Self>>,
    /// Whether a task is watching for open files that nobody asks for.
    is_swept: bool,
}

impl Cache {
    pub fn new(limits: Usage) -> Rc<RefCell<Self>> {
        Rc::new_cyclic(|own| {
            RefCell::new(Self {
                entries: HashMap::default(),
                hand: VecDeque::new(),
                size: Usage::default(),
                limits,
                roots: RootCache::default(),
                own: Weak::clone(own),
                is_swept: false,
            })
        })
    }

    /// The resource, if it is here and still what the disk has.
    #[inline]
    pub fn get(&mut self, key: Key<'_>, root: &config::Root) -> Result<Option<Rc<Resource>>, Miss> {
        let Some(entry) = self.entries.get_mut(key.0) else {
            return Ok(None);
        };
        let Some(resource) = &entry.resource else {
            return Ok(None);
        };
        if highwater_io::now() >= entry.checked_at + REVALIDATE_AFTER {
            let root = self.roots.get(root);
            if !resource
                .stamps
                .are_current(&root, key.path(), Wait::Never)?
            {
                self.empty(key.0);
                return Ok(None);
            }
            // The root's descriptor may be older than now, and the check is no fresher than it.
            entry.checked_at = root.as_of;
        }
        entry.used = true;
        Ok(Some(Rc::clone(resource)))
    }

    /// The resource, unchecked.
    pub fn peek(&self, key: Key<'_>) -> Option<Rc<Resource>> {
        self.entries.get(key.0)?.resource.clone()
    }

    /// Adds a resource that matched the disk at `checked_at`.
    pub fn insert(&mut self, resource: &Rc<Resource>, checked_at: Instant) {
        if self.limits.bytes == 0 {
            return;
        }
        let size = resource.size();
        self.size.add(size);
        let entry = Entry {
            resource: Some(Rc::clone(resource)),
            size,
            checked_at,
            used: false,
        };
        match self.entries.insert(Rc::clone(&resource.key), entry) {
            Some(old) => self.size.subtract(old.size),
            None => self.hand.push_back(Rc::clone(&resource.key)),
        }
        self.evict();
        if size.descriptors > 0 && !std::mem::replace(&mut self.is_swept, true) {
            highwater_io::spawn(sweep(Weak::clone(&self.own)));
        }
    }

    /// Counts a resource again, after it has gained a compressed form.
    pub fn recount(&mut self, resource: &Rc<Resource>) {
        if let Some(entry) = self.entries.get(&resource.key)
            && entry
                .resource
                .as_ref()
                .is_some_and(|held| Rc::ptr_eq(held, resource))
        {
            self.insert(resource, entry.checked_at);
        }
    }

    pub fn close_files(&mut self) {
        let descriptors = std::mem::take(&mut self.limits.descriptors);
        self.evict();
        self.limits.descriptors = descriptors;
    }

    /// Drops a stale resource. Its empty entry still counts against the budget, which bounds them.
    fn empty(&mut self, key: &[u8]) {
        if let Some(entry) = self.entries.get_mut(key) {
            let bare = Usage {
                bytes: (size_of::<Entry>() + key.len()) as u64,
                descriptors: 0,
            };
            self.size.subtract(std::mem::replace(&mut entry.size, bare));
            self.size.add(bare);
            (entry.resource, entry.used) = (None, false);
        }
    }

    /// The clock algorithm: an entry that was used since the hand last passed gets another round.
    fn evict(&mut self) {
        loop {
            let needs_bytes = self.size.bytes > self.limits.bytes;
            if !needs_bytes && self.size.descriptors <= self.limits.descriptors {
                return;
            }
            let Some(key) = self.hand.pop_front() else {
                return;
            };
            let entry = self
                .entries
                .get_mut(&key)
                .expect("the hand holds only keys");
            if !(needs_bytes || entry.size.descriptors > 0) || std::mem::take(&mut entry.used) {
                self.hand.push_back(key);
            } else {
                self.size.subtract(entry.size);
                self.entries.remove(&key);
            }
        }
    }
}

/// Closes files that nobody asks for. It runs for as long as the cache holds one open.
async fn sweep(cache: Weak<RefCell<Cache>>) {
    loop {
        let began = highwater_io::now();
        highwater_io::sleep_until(began + OPEN_FOR).await;
        let Some(cache) = cache.upgrade() else { return };
        let cache = &mut *cache.borrow_mut();
        let unasked = cache
            .entries
            .iter()
            .filter(|(_, entry)| entry.size.descriptors > 0 && entry.checked_at <= began);
        for key in unasked.map(|(key, _)| Rc::clone(key)).collect::<Vec<_>>() {
            cache.empty(&key);
        }
        cache.is_swept = cache.size.descriptors > 0;
        if !cache.is_swept {
            return;
        }
    }
}

impl Usage {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.descriptors += other.descriptors;
    }

    fn subtract(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.descriptors -= other.descriptors;
    }
}
