//! What a route may put in front of any application: the cache, compression, affinity, and
//! trust in forwarding fields.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use highwater_http::forwarded::is_forwarding_field;

use super::{Result, Table, Value};
use crate::config::values::{duration, unambiguous};
use crate::config::{Action, Affinity, Caching, Handler, Route};

pub const KEYS: &[&str] = &[
    "affinity-cookie",
    "cache",
    "cache-lifetime",
    "compress",
    "trusted-headers",
];

pub fn read(mut handler: Handler, route: &mut Table<'_>) -> Result<Handler> {
    if matches!(
        handler.action,
        None | Some(Action::Redirect(_) | Action::Respond(_))
    ) {
        return Ok(handler);
    }
    handler.compresses = route.flag("compress")?;
    let is_cgi = handler.gateway().is_some_and(|it| it.cgi().is_some());
    if let Some(backends) = handler.backends().filter(|_| !is_cgi) {
        let affinity = |name: &str| Affinity::new(name, &backends.members);
        handler.affinity = route.get("affinity-cookie", |value| value.parse(affinity))?;
    }
    let is_proxy = matches!(handler.action, Some(Action::Proxy(_)));
    let names = route.list("trusted-headers");
    let names = names.iter().map(|name| trusted_header(name, is_proxy));
    handler.trusted_headers = names.collect::<Result<_>>()?;
    Ok(handler)
}

/// `inherited` is the route whose handler this one shares.
pub fn read_caching(
    table: &mut Table<'_>,
    route: &mut Route,
    inherited: Option<&Route>,
) -> Result<()> {
    let (handler, condition) = (&route.handler, &route.condition);
    if !handler.has_application() {
        return Ok(());
    }
    let given = table.get("cache", Value::boolean)?;
    route.is_cached = given.unwrap_or(inherited.is_some_and(|outer| outer.is_cached));
    if !route.is_cached && route.overrides.iter().all(|it| it.cache != Some(true)) {
        return Ok(());
    }
    let lifetime = cache_lifetime(table)?.or_else(|| inherited?.caching.as_ref()?.lifetime);
    // Only routes with different conditions can be asked for the same URL.
    let mut hasher = DefaultHasher::new();
    (format!("{handler:?} {condition:?}"), lifetime).hash(&mut hasher);
    let fields = handler
        .proxy()
        .into_iter()
        .flat_map(|it| &it.request_fields);
    let per_client =
        fields.filter(|(_, value)| value.as_ref().is_some_and(|it| it.is_per_client()));
    route.caching = Some(Caching {
        per_client_fields: per_client
            .map(|(name, _)| name.to_ascii_lowercase())
            .collect(),
        lifetime,
        affinity_cookie: handler.affinity.as_ref().map(|it| it.cookie().into()),
        route_id: hasher.finish(),
        trusted_headers: handler.trusted_headers.clone(),
    });
    Ok(())
}

pub fn cache_lifetime(route: &mut Table<'_>) -> Result<Option<Duration>> {
    route.get("cache-lifetime", |value| {
        value.parse(|text| duration(unambiguous(text)?))
    })
}

fn trusted_header(value: &Value<'_>, is_proxy: bool) -> Result<String> {
    let name = value.string()?.to_ascii_lowercase();
    if !is_forwarding_field(name.as_bytes()) || http::HeaderName::try_from(&name).is_err() {
        return Err(
            value.error("give Forwarded, X-Real-IP or an X-Forwarded-* field: others always pass")
        );
    }
    if is_proxy && matches!(&*name, "x-forwarded-for" | "x-forwarded-proto") {
        return Err(
            value.error("the proxy writes this field itself, from what a trusted proxy says")
        );
    }
    Ok(name)
}
