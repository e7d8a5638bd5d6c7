//! Gets a file from the cache or the disk, or a listing, and checks that the request may have it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::cache::{Cache, Key};
use super::disk::{Miss, RootDir, Wait};
use super::resource::{Loaded, Resource, accepts_coding};
use super::watch::ProtectionWatch;
use super::{Files, Found, Lookup, listing};
use crate::config::protection::{Location, Requester};
use crate::config::{self, Site};
use crate::telemetry::counters::Counter;

impl Files {
    /// The worker's index of the files that are withheld.
    #[inline]
    pub(super) fn watch(&self, site: &Site) -> Rc<ProtectionWatch> {
        let held = &mut *self.watch.borrow_mut();
        held.take_if(|watch| !watch.is_of(site.protection()));
        let watch = held.get_or_insert_with(|| ProtectionWatch::new(site.protection()));
        watch.tick(&self.shared.disk);
        Rc::clone(watch)
    }

    /// Fails with [`Miss::WouldBlock`] if the file takes [`Self::fetch`].
    #[inline]
    pub(super) fn find_at_once(&self, key: Key<'_>, lookup: &Lookup<'_>) -> Found {
        let watch = self.watch(lookup.matched.site);
        let cache = &mut *self.cache.borrow_mut();
        let held = cache.get(key, &lookup.directory.root)?;
        if let Some(resource) = held.filter(|held| held.suffices_for(lookup.request)) {
            let clearance = watch.clearance(lookup.matched.site, lookup.matched.route);
            if resource.clearance.get() != clearance {
                watch.ensure_current()?;
                watch.clear(&resource, lookup)?;
            }
            self.counters.add(Counter::CacheHits, 1);
            return Ok(resource);
        }
        // A file that is withheld by its name alone is not even opened.
        watch.check(lookup.requester(), key.path(), &Location::default())?;
        watch.ensure_current()?;
        let resource = self.load_at_once(key, lookup, cache)?;
        watch.clear(&resource, lookup).and(Ok(resource))
    }

    pub(super) async fn list(&self, lookup: &Lookup<'_>) -> Result<Bytes, Miss> {
        let (matched, watch) = (lookup.matched, self.watch(lookup.matched.site));
        watch.settle(&self.shared.disk).await;
        let (shared, index) = (Arc::clone(&self.shared), watch.index());
        let (site, root) = (matched.site.index, Arc::clone(&lookup.directory.root));
        let (handler, guards) = (
            Arc::clone(&matched.route.handler),
            matched.route.guards.clone(),
        );
        let (path, shown) = (matched.rest().to_vec(), matched.asked_path.to_vec());
        let list = move || {
            let requester = Requester {
                site,
                handler: &handler,
                guards: guards.as_deref(),
                root: &root,
                runs_file: false,
            };
            listing::page(&shared, &index, requester, &path, &shown)
        };
        let page = self.shared.compute.run(list).await;
        page.map_err(|miss| {
            self.log
                .absent(miss, &lookup.directory.root, matched.rest())
        })
    }

    fn keep(&self, key: Key<'_>, root: &config::Root, loaded: Loaded) -> Rc<Resource> {
        if let Some(coding) = loaded.mismatch {
            self.log.mismatch(root, key.path(), coding);
        }
        Resource::new(key, loaded)
    }

    fn load_at_once(&self, key: Key<'_>, lookup: &Lookup<'_>, cache: &mut Cache) -> Found {
        let began = Instant::now();
        let root = cache.roots.get(&lookup.directory.root);
        let checked_at = root.as_of;
        let wants_coding = accepts_coding(lookup.request);
        let loaded = Loaded::read(&root, key.path(), wants_coding, Wait::Never, &self.shared);
        self.counters.add_time(Counter::OpenTime, began.elapsed());
        let resource = self.keep(key, &lookup.directory.root, loaded?);
        self.counters.add(Counter::CacheMisses, 1);
        cache.insert(&resource, checked_at);
        Ok(resource)
    }

    /// Revalidates or reads a file on the blocking pool.
    pub(super) async fn fetch(&self, key: Key<'_>, lookup: &Lookup<'_>) -> Found {
        let watch = self.watch(lookup.matched.site);
        watch.settle(&self.shared.disk).await;
        let (shared, root) = (Arc::clone(&self.shared), Arc::clone(&lookup.directory.root));
        let (path, asked_at) = (key.path().to_vec(), highwater_io::now());
        let wants_coding = accepts_coding(lookup.request);
        let held = self.cache.borrow().peek(key);
        let held = held.filter(|held| held.suffices_for(lookup.request));
        let known = held.as_ref().map(|held| held.stamps);
        let read = move || {
            let root = RootDir::by_name(&root, asked_at);
            if known.is_some_and(|known| known.are_current(&root, &path, Wait::Allowed) == Ok(true))
            {
                return Ok(None);
            }
            Loaded::read(&root, &path, wants_coding, Wait::Allowed, &shared).map(Some)
        };
        let cold_reads = Rc::clone(&self.cold_reads);
        let loaded = self.shared.disk.run(read).await;
        cold_reads.done.update(|count| count + 1);
        let loaded = loaded?;
        self.counters.add(
            if loaded.is_some() {
                Counter::CacheMisses
            } else {
                Counter::CacheHits
            },
            1,
        );
        let resource = match loaded {
            Some(loaded) => self.keep(key, &lookup.directory.root, loaded),
            None => held.expect("the stamps came from it"),
        };
        self.cache.borrow_mut().insert(&resource, asked_at);
        watch.clear(&resource, lookup).and(Ok(resource))
    }
}
