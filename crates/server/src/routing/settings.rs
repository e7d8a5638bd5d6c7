//! The settings that hold for one request: its route's, or those of an override that it meets.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use highwater_admission::queue::Priority;

use super::Matched;
use super::condition::{Readings, Subject};
use crate::config::{Caching, Header, Override};

/// One bit for each of the route's overrides that the request meets.
pub fn overrides_met(subject: Subject<'_>, space: &mut Vec<u8>) -> u64 {
    let all = subject.matched.route.overrides.iter().enumerate();
    let met = all.filter(|(_, it)| {
        // No other spelling may get a page into the cache that is to be kept out of it.
        let readings = if it.cache == Some(false) {
            Readings::Any
        } else {
            Readings::Ours
        };
        subject.meets(&it.condition, readings, space)
    });
    met.map(|(at, _)| 1 << at).sum()
}

impl<'a> Matched<'a> {
    #[inline]
    pub fn priority(&self) -> Priority {
        self.overridden(|it| it.priority)
            .unwrap_or(self.route.priority)
    }

    /// `None` is the server's limit.
    pub fn max_body_bytes(&self) -> Option<u64> {
        let own = self
            .overridden(|it| it.max_body_bytes)
            .or(self.route.max_body_bytes);
        own.or(self.site.max_body_bytes)
    }

    /// Requests that meet different overrides share no response.
    #[inline]
    pub fn caching(&self) -> Option<Cow<'a, Caching>> {
        let is_cached = self
            .overridden(|it| it.cache)
            .unwrap_or(self.route.is_cached);
        let mut caching = Cow::Borrowed(self.route.caching.as_ref().filter(|_| is_cached)?);
        if self.overrides != 0 {
            let (caching, mut id) = (caching.to_mut(), DefaultHasher::new());
            caching.lifetime = self.overridden(|it| it.cache_lifetime).or(caching.lifetime);
            (caching.route_id, caching.lifetime).hash(&mut id);
            self.met().for_each(|it| it.id.hash(&mut id));
            caching.route_id = id.finish();
        }
        Some(caching)
    }

    /// Each list replaces the headers of those before it.
    pub fn headers(&self) -> impl Iterator<Item = &'a [Header]> + use<'a> {
        let overriding = self.met().rev().map(|it| &*it.headers);
        std::iter::once(&*self.route.headers).chain(overriding)
    }

    #[inline]
    fn overridden<T>(&self, setting: impl Fn(&Override) -> Option<T>) -> Option<T> {
        self.met().find_map(setting)
    }

    #[inline]
    fn met(&self) -> impl DoubleEndedIterator<Item = &'a Override> + use<'a> {
        let (all, met) = (self.route.overrides.iter().enumerate(), self.overrides);
        all.filter(move |(at, _)| (met >> at) & 1 == 1)
            .map(|(_, it)| it)
    }
}
