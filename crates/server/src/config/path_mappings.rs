//! How a site's paths become a back end's. Two routes that map paths to one back end differently
//! give its pages two names, and a guard on one name has to hold for the other.

use foldhash::HashMap;
use percent_encoding::percent_decode_str;

use super::{BackendConfig, Handler, Route, Routes};

/// A path that begins with `stripped` reaches the back end with `base` in its place. Both are decoded.
#[derive(Debug, PartialEq, Eq)]
pub struct PathMapping {
    pub stripped: Vec<u8>,
    pub base: Vec<u8>,
}

/// By a back end's name, the mappings under which only some of its pages are restricted.
pub type PathMappings = HashMap<String, Vec<PathMapping>>;

impl PathMapping {
    pub fn of(handler: &Handler, backend: &BackendConfig) -> Self {
        Self {
            stripped: Vec::from(if handler.strips_prefix() {
                &*handler.prefix
            } else {
                b""
            }),
            base: percent_decode_str(&backend.base_path).collect(),
        }
    }
}

pub fn path_mappings(routes: &Routes) -> PathMappings {
    let mut all = PathMappings::default();
    if !(routes.iter()).any(|it| it.handler.strips_prefix() || it.handler.has_base_path()) {
        return all;
    }
    for route in routes.iter().filter(|route| route.is_restricted()) {
        // A refusal hides a part of the application around it.
        let around = routes
            .covering(&route.path)
            .filter(|_| route.refusal().is_some());
        let mut handlers = std::iter::once(route).chain(around).map(|it| &it.handler);
        let Some((handler, proxy)) = handlers.find_map(|it| Some((it, it.proxy()?))) else {
            continue;
        };
        for backend in &proxy.backends.members {
            let mapping = PathMapping::of(handler, backend);
            let known = all.entry(backend.name.clone()).or_default();
            if restricts_part(route, &mapping) && !known.contains(&mapping) {
                known.push(mapping);
            }
        }
    }
    all
}

fn restricts_part(route: &Route, mapping: &PathMapping) -> bool {
    route.condition.is_some()
        || route.has_conditional_guards()
        || route.path.len() + mapping.base.len() > mapping.stripped.len()
}
