//! Keeps a worker's index of protected files up to date without blocking its event loop.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_io::BlockingPool;

use super::Lookup;
use super::cache::Key;
use super::disk::{self, Miss, REVALIDATE_AFTER};
use super::resource::Resource;
use crate::config::protection::{Index, Location, Protection, Requester, Scratch};
use crate::config::{Route, Site};

/// An index with more paths than this is compared with the disk on the blocking pool.
const MAX_PATHS_ON_LOOP: usize = 32;
/// A large index is compared less often, so that the comparison takes a few percent of one core.
const INTERVAL_PER_PATH: Duration = Duration::from_micros(100);

pub struct ProtectionWatch {
    protection: Arc<Protection>,
    index: RefCell<Arc<Index>>,
    next_check: Cell<Instant>,
    /// Set from when the index may have stopped matching the disk until it has been refreshed.
    stale_since: Cell<Option<Instant>>,
    scratch: RefCell<Scratch>,
}

/// Identifies an index and a route. A file that passed a check passes it again while both are the
/// same.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Clearance(u64, Option<(usize, usize)>);

impl ProtectionWatch {
    pub fn new(protection: &Arc<Protection>) -> Rc<Self> {
        Rc::new(Self {
            protection: Arc::clone(protection),
            index: RefCell::new(protection.index()),
            next_check: Cell::new(highwater_io::now()),
            stale_since: Cell::new(None),
            scratch: RefCell::default(),
        })
    }

    #[inline]
    pub fn is_of(&self, protection: &Arc<Protection>) -> bool {
        Arc::ptr_eq(&self.protection, protection)
    }

    /// Compares the index with the disk if that is due, and starts a refresh if they may differ.
    #[inline]
    pub fn tick(self: &Rc<Self>, pool: &Arc<BlockingPool>) {
        if highwater_io::now() >= self.next_check.get() {
            self.compare(pool);
        }
    }

    /// Waits for the refresh that is under way, if any.
    pub async fn settle(&self, pool: &BlockingPool) {
        if let Some(since) = self.stale_since.get() {
            let protection = Arc::clone(&self.protection);
            pool.run(move || protection.refresh(since)).await;
            self.index.replace(self.protection.index());
            self.stale_since
                .set(self.stale_since.get().filter(|&latest| latest != since));
        }
    }

    /// Fails while a refresh is under way. Files that have passed the check are served meanwhile.
    pub fn ensure_current(&self) -> Result<(), Miss> {
        (self.stale_since.get()).map_or(Ok(()), |_| Err(Miss::WouldBlock))
    }

    /// Checks a file, and notes on it that it has passed.
    pub fn clear(&self, resource: &Resource, lookup: &Lookup<'_>) -> Result<(), Miss> {
        self.check(
            lookup.requester(),
            Key(&resource.key).path(),
            &resource.location,
        )?;
        (resource.clearance).set(self.clearance(lookup.matched.site, lookup.matched.route));
        Ok(())
    }

    pub fn index(&self) -> Arc<Index> {
        Arc::clone(&self.index.borrow())
    }

    #[inline]
    pub fn clearance(&self, site: &Site, route: &Route) -> Clearance {
        let route = (site.is_guarded || site.has_refusals).then_some((site.index, route.index));
        Clearance(self.index.borrow().id, route)
    }

    pub fn check(
        &self,
        requester: Requester<'_>,
        path: &[u8],
        location: &Location,
    ) -> Result<(), Miss> {
        let (index, scratch) = (self.index.borrow(), &mut *self.scratch.borrow_mut());
        (index.check(requester, path, location, scratch)).map_err(Miss::Withheld)
    }

    fn compare(self: &Rc<Self>, pool: &Arc<BlockingPool>) {
        let (now, index) = (highwater_io::now(), self.protection.index());
        let paths = index.watched_paths();
        self.next_check
            .set(now + REVALIDATE_AFTER.max(INTERVAL_PER_PATH * paths as u32));
        let is_current = paths <= MAX_PATHS_ON_LOOP && index.is_current(disk::cached_id);
        self.index.replace(index);
        if !is_current && self.stale_since.get().is_none() {
            self.stale_since.set(Some(now));
            let (watch, pool) = (Rc::clone(self), Arc::clone(pool));
            highwater_io::spawn(async move { watch.settle(&pool).await });
        }
    }
}
