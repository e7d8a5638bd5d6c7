//! The other paths of a site by which a back end would be asked for the same page.

use highwater_http::lenient_path::{self, Reading};
use highwater_http::path;

use super::Matched;
use super::path_confusion::{after, shorter_readings};
use crate::config::{PathMapping, Route};

pub struct Alias {
    /// Decoded and leniently normalised.
    pub path: Vec<u8>,
    pub reading: Reading,
    /// Whether every program reads the request's own path the same way.
    pub is_plain: bool,
    /// The start of `path` that the request's own route names, and so publishes on purpose.
    published_len: usize,
}

/// Empty, without allocating, on a site that maps no restricted back end in two ways.
pub fn aliases(matched: &Matched<'_>, space: &mut Vec<u8>) -> Vec<Alias> {
    let (handler, mut aliases) = (&matched.route.handler, Vec::new());
    for backend in handler.proxy().iter().flat_map(|it| &it.backends.members) {
        let Some(others) = matched.site.path_mappings.get(&backend.name) else {
            continue;
        };
        let own = PathMapping::of(handler, backend);
        let published = own.base.len() + handler.prefix.len() - own.stripped.len();
        let mut raws = shorter_readings(matched);
        raws.push(matched.raw_path.into());
        for raw in &raws {
            let reading = lenient_path::normalise(raw, space);
            let is_plain = raws.len() == 1 && raw.strip_suffix(b"/").unwrap_or(raw) == &space[..];
            let Some(sent) = after(space, &own.stripped).map(|rest| [&own.base, rest].concat())
            else {
                continue;
            };
            aliases.extend(
                others
                    .iter()
                    .filter(|other| **other != own)
                    .filter_map(|other| {
                        let path = [&other.stripped, after(&sent, &other.base)?].concat();
                        // An inner route may send that path to another page.
                        let taker = &matched.site.route(&path)?.handler;
                        let mut members = taker
                            .proxy()
                            .into_iter()
                            .flat_map(|it| &it.backends.members);
                        if members.any(|it| {
                            it.name == backend.name && PathMapping::of(taker, it) != *other
                        }) {
                            return None;
                        }
                        Some(Alias {
                            path,
                            reading,
                            is_plain,
                            published_len: published
                                .checked_sub(other.base.len())
                                .map_or(0, |len| len + other.stripped.len()),
                        })
                    }),
            );
        }
    }
    aliases
}

impl Alias {
    /// As a request would spell it.
    pub fn encoded(&self) -> Vec<u8> {
        let mut raw = Vec::new();
        path::encode(&self.path, &mut raw);
        raw
    }

    /// Whether a route that covers the alias keeps the request from the same back end.
    pub fn is_restricted_by(&self, route: &Route, own: &Route) -> bool {
        fn names(route: &Route) -> impl Iterator<Item = &String> {
            (route.handler.backends().into_iter())
                .flat_map(|it| it.members.iter().map(|it| &it.name))
        }
        let shares_backend = names(route).any(|name| names(own).any(|other| other == name));
        route.path.len() > self.published_len && (shares_backend || route.refusal().is_some())
    }
}

/// The routes that refuse a pattern under some alias. Only their refusal counts: the request's own
/// route may publish what their guards cover.
pub fn refusing_patterns<'a>(matched: &Matched<'a>, space: &mut Vec<u8>) -> Vec<&'a Route> {
    let has_pattern =
        |route: &&Route| (route.condition.iter()).any(|it| !it.path_patterns().is_empty());
    let mut found = Vec::new();
    for alias in aliases(matched, space) {
        let tried =
            (matched.site.routes.covering(&alias.path)).take_while(|it| it.condition.is_some());
        found.extend(tried.filter(has_pattern));
    }
    found
}
