//! What a route may put in front of any application: the cache, and compression.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Result, Table};
use crate::config::values::duration;
use crate::config::{Action, Caching, Handler};

pub const KEYS: &[&str] = &["cache", "cache-lifetime", "compress"];

pub fn read(mut handler: Handler, route: &mut Table<'_>) -> Result<Handler> {
    if matches!(
        handler.action,
        None | Some(Action::Redirect(_) | Action::Respond(_))
    ) {
        return Ok(handler);
    }
    handler.compresses = route.flag("compress")?;
    if route.flag("cache")? {
        let lifetime = route.get("cache-lifetime", |value| value.parse(duration))?;
        let mut hasher = DefaultHasher::new();
        (format!("{handler:?}"), lifetime).hash(&mut hasher);
        handler.caching = Some(Caching {
            lifetime,
            route_id: hasher.finish(),
        });
    }
    Ok(handler)
}
