//! One site's routes. Finding one costs the same however many there are.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::Route;

/// Up to this many are tried in turn, which needs no hashing and no allocation.
const MAX_SCANNED: usize = 8;

#[derive(Debug, Default)]
pub struct Routes {
    /// The least specific first. The maps hold indices into it.
    all: Vec<Route>,
    exact: HashMap<Box<[u8]>, Range<usize>>,
    prefixes: HashMap<Box<[u8]>, Range<usize>>,
    indexed: usize,
    has_conditions: bool,
    /// By their paths in lower case, without a final slash.
    guarded: BTreeMap<Vec<u8>, Vec<usize>>,
}

impl Routes {
    /// Routes come by the length of their paths, and an exact one after its prefix. Those of one
    /// path come together, and the one to try first comes last.
    pub fn add(&mut self, mut route: Route) {
        route.index = self.all.len();
        self.has_conditions |= route.conditions().next().is_some();
        self.all.push(route);
        if self.all.len() > MAX_SCANNED {
            (self.indexed..self.all.len()).for_each(|at| self.index(at));
            self.indexed = self.all.len();
        }
    }

    #[inline]
    pub fn has_conditions(&self) -> bool {
        self.has_conditions
    }

    pub fn get(&self, index: usize) -> &Route {
        &self.all[index]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.all.iter().rev()
    }

    /// The exact route for this path, or else the longest prefix of whole segments. Routes with
    /// `when` are left out.
    #[inline]
    pub fn find(&self, path: &[u8]) -> Option<&Route> {
        let is_plain = |route: &&Route| route.condition.is_none();
        match self.all.len() {
            ..=MAX_SCANNED => self.iter().filter(is_plain).find(|it| it.covers(path)),
            _ => self.look_up(path).find(is_plain),
        }
    }

    /// The routes that cover this path, in the order in which they are tried.
    pub fn covering<'a>(&'a self, path: &[u8]) -> impl Iterator<Item = &'a Route> {
        let scanned = self.all[self.indexed..].iter().rev();
        let indexed = (self.indexed > 0).then(|| self.look_up(path));
        (scanned.filter(|route| route.covers(path))).chain(indexed.into_iter().flatten())
    }

    /// Visits the guarded routes, the most specific first. It may skip all but those that cover
    /// `path` in some letter case and, if `also_within`, those that lie under it.
    pub fn visit_guarded<'a>(
        &'a self,
        path: &[u8],
        also_within: bool,
        visit: impl FnMut(&'a Route),
    ) {
        if self.all.len() <= MAX_SCANNED {
            let guarded = self.iter().filter(|route| route.is_restricted());
            return guarded.for_each(visit);
        }
        let lower = path.to_ascii_lowercase();
        let around = self.starts(&lower).filter_map(|it| self.guarded.get(it));
        let mut found: Vec<usize> = around.flatten().copied().collect();
        if also_within {
            let first = [&lower[..], b"/"].concat();
            let later = self.guarded.range(first.clone()..);
            let within = later.take_while(|(path, _)| path.starts_with(&first));
            found.extend(within.flat_map(|(_, routes)| routes));
        }
        found.sort_unstable();
        found.iter().rev().map(|&at| &self.all[at]).for_each(visit);
    }

    fn index(&mut self, at: usize) {
        let route = &self.all[at];
        let by_path = match route.is_exact {
            true => &mut self.exact,
            false => &mut self.prefixes,
        };
        by_path.entry(route.path.clone()).or_insert(at..at).end = at + 1;
        if route.is_restricted() {
            let path = route.path.strip_suffix(b"/").unwrap_or(&route.path);
            let alike = self.guarded.entry(path.to_ascii_lowercase()).or_default();
            alike.push(at);
        }
    }

    fn look_up<'a>(&'a self, path: &[u8]) -> impl Iterator<Item = &'a Route> {
        let prefixes = self.starts(path).filter_map(|it| self.prefixes.get(it));
        let places = self.exact.get(path).into_iter().chain(prefixes);
        places.flat_map(|siblings| self.all[siblings.clone()].iter().rev())
    }

    /// The path's starts of whole segments, the longest first. None is longer than every route, so
    /// a path of many segments costs no more than a short one.
    fn starts<'a>(&self, path: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let longest = self.all.last().map_or(0, |route| route.path.len());
        let is_end = |&end: &usize| end == 0 || path.get(end).is_none_or(|&byte| byte == b'/');
        let ends = (0..=longest.min(path.len())).rev().filter(is_end);
        ends.map(|end| &path[..end])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const PATH: &str = "(/(a|A|ab|a-)){0,3}/?";

    fn routes_of(given: Vec<(String, bool, bool)>) -> Routes {
        let mut sorted = BTreeMap::new();
        for (mut path, is_exact, is_guarded) in given {
            let is_exact = is_exact && !path.is_empty();
            if !is_exact && path.ends_with('/') {
                path.pop();
            }
            sorted.insert((path.len(), is_exact, path), is_guarded);
        }
        let mut routes = Routes::default();
        for ((_, is_exact, path), is_guarded) in sorted {
            routes.add(Route {
                path: path.as_bytes().into(),
                is_exact,
                guards: is_guarded.then(Box::default),
                ..Route::default()
            });
        }
        routes
    }

    fn is_under(path: &[u8], outer: &[u8]) -> bool {
        let [path, outer] = [path, outer].map(<[u8]>::to_ascii_lowercase);
        matches!(path.strip_prefix(&*outer), Some([] | [b'/', ..]))
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_index_finds_what_a_scan_does(
            given in prop::collection::vec((PATH, any::<bool>(), any::<bool>()), 1..60),
            path in PATH,
            also_within: bool,
        ) {
            let (routes, path) = (routes_of(given), path.as_bytes());
            let scanned = routes.iter().find(|route| route.covers(path));
            assert_eq!(routes.find(path).map(std::ptr::from_ref), scanned.map(std::ptr::from_ref));
            let scanned = routes.iter().filter(|route| route.covers(path));
            assert!(routes.covering(path).map(|it| it.index).eq(scanned.map(|it| it.index)));

            let matters = |route: &&Route| {
                let own = route.path.strip_suffix(b"/").unwrap_or(&route.path);
                route.guards.is_some() && (is_under(path, own) || also_within && is_under(own, path))
            };
            let mut visited = Vec::new();
            routes.visit_guarded(path, also_within, |route| visited.push(route));
            let visited = visited.into_iter().filter(matters).map(std::ptr::from_ref);
            assert!(visited.eq(routes.iter().filter(matters).map(std::ptr::from_ref)));
        }
    }
}
