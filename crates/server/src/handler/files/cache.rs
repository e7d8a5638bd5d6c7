//! One worker's resources, by path, within a budget of memory and of descriptors.
//!
//! Time is cut into short epochs. Each opens the root afresh, and checks a resource against the
//! disk the first time that it is asked for. So a change shows within one epoch, on any file
//! system, and an idle server does nothing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::disk::{Miss, Root, Wait};
use super::resource::Resource;
use crate::config;

/// Leaves a margin under the promised 100 ms.
const EPOCH: Duration = Duration::from_millis(80);

/// A file that nobody has asked for in this time is closed. If it was deleted, that frees its space.
const OPEN_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub bytes: u64,
    pub descriptors: usize,
}

struct Entry {
    /// `None` once it was found stale. The entry stays until the hand reaches it.
    resource: Option<Rc<Resource>>,
    size: Size,
    checked_at: Instant,
    used: bool,
}

pub struct Cache {
    entries: HashMap<Rc<[u8]>, Entry>,
    /// Every key, once, in the order in which the clock's hand meets them.
    hand: VecDeque<Rc<[u8]>>,
    size: Size,
    limits: Size,
    epoch: Option<(Instant, Root)>,
    own: Weak<RefCell<Self>>,
    /// Whether a task is watching for open files that nobody asks for.
    is_swept: bool,
}

impl Cache {
    pub fn new(limits: Size) -> Rc<RefCell<Self>> {
        Rc::new_cyclic(|own| {
            RefCell::new(Self {
                entries: HashMap::default(),
                hand: VecDeque::new(),
                size: Size::default(),
                limits,
                epoch: None,
                own: Weak::clone(own),
                is_swept: false,
            })
        })
    }

    /// Begins a new epoch if the present one is over.
    #[inline]
    pub fn renew_root(&mut self, config: &config::Files) -> Result<(), Miss> {
        let now = highwater_io::now();
        if self
            .epoch
            .as_ref()
            .is_none_or(|(began, _)| now >= *began + EPOCH)
        {
            self.epoch = None;
            match Root::open(config, Wait::Never) {
                Ok(root) => self.epoch = Some((now, root)),
                // Entries that a helper has just checked are still good.
                Err(Miss::WouldBlock) => {}
                Err(miss) => return Err(miss),
            }
        }
        Ok(())
    }

    pub fn root(&self) -> Result<&Root, Miss> {
        self.epoch
            .as_ref()
            .map(|(_, root)| root)
            .ok_or(Miss::WouldBlock)
    }

    /// The resource at `path`, if it is here and still what the disk has.
    #[inline]
    pub fn get(&mut self, path: &[u8]) -> Result<Option<Rc<Resource>>, Miss> {
        let Some(entry) = self.entries.get_mut(path) else {
            return Ok(None);
        };
        let Some(resource) = &entry.resource else {
            return Ok(None);
        };
        if highwater_io::now() >= entry.checked_at + EPOCH {
            let (began, root) = self.epoch.as_ref().ok_or(Miss::WouldBlock)?;
            if !resource.stamps.still_hold(root, path, Wait::Never)? {
                self.empty(path);
                return Ok(None);
            }
            // The check is only as fresh as the root that it went through.
            entry.checked_at = *began;
        }
        entry.used = true;
        Ok(Some(Rc::clone(resource)))
    }

    /// The resource at `path`, unchecked.
    pub fn peek(&self, path: &[u8]) -> Option<Rc<Resource>> {
        self.entries.get(path)?.resource.clone()
    }

    /// Adds a resource that matched the disk at `checked_at`, or by default in this epoch.
    pub fn insert(&mut self, resource: &Rc<Resource>, checked_at: Option<Instant>) {
        let began = self.epoch.as_ref().map(|(began, _)| *began);
        let Some(checked_at) = checked_at.or(began).filter(|_| self.limits.bytes > 0) else {
            return;
        };
        let size = resource.size();
        self.size.add(size);
        let entry = Entry {
            resource: Some(Rc::clone(resource)),
            size,
            checked_at,
            used: false,
        };
        match self.entries.insert(Rc::clone(&resource.path), entry) {
            Some(old) => self.size.subtract(old.size),
            None => self.hand.push_back(Rc::clone(&resource.path)),
        }
        self.evict();
        if size.descriptors > 0 && !std::mem::replace(&mut self.is_swept, true) {
            highwater_io::spawn(sweep(Weak::clone(&self.own)));
        }
    }

    /// Counts a resource again, after it has gained a compressed form.
    pub fn recount(&mut self, resource: &Rc<Resource>) {
        if let Some(entry) = self.entries.get(&resource.path)
            && entry
                .resource
                .as_ref()
                .is_some_and(|held| Rc::ptr_eq(held, resource))
        {
            self.insert(resource, Some(entry.checked_at));
        }
    }

    pub fn close_files(&mut self) {
        let descriptors = std::mem::take(&mut self.limits.descriptors);
        self.evict();
        self.limits.descriptors = descriptors;
    }

    /// Lets go of a stale resource. The bare entry still counts, so that such entries are bounded.
    fn empty(&mut self, path: &[u8]) {
        if let Some(entry) = self.entries.get_mut(path) {
            let bare = Size {
                bytes: (size_of::<Entry>() + path.len()) as u64,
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
            let Some(path) = self.hand.pop_front() else {
                return;
            };
            let entry = self
                .entries
                .get_mut(&path)
                .expect("the hand holds only keys");
            if !(needs_bytes || entry.size.descriptors > 0) || std::mem::take(&mut entry.used) {
                self.hand.push_back(path);
            } else {
                self.size.subtract(entry.size);
                self.entries.remove(&path);
            }
        }
    }
}

/// Runs for as long as the cache holds a file open.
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
        for path in unasked.map(|(path, _)| Rc::clone(path)).collect::<Vec<_>>() {
            cache.empty(&path);
        }
        cache.is_swept = cache.size.descriptors > 0;
        if !cache.is_swept {
            return;
        }
    }
}

impl Size {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.descriptors += other.descriptors;
    }

    fn subtract(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.descriptors -= other.descriptors;
    }
}
