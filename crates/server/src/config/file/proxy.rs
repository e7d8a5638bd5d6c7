//! A route's `proxy`, and the keys that every kind of back end has.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::{Result, Table, Value};
use crate::config::values::duration;
use crate::config::{
    Action, BackendConfig, BackendLimits, BackendTls, Backends, FieldTemplate, HealthCheck, Proxy,
    RequestBuffering, health_host, health_target,
};

pub const KEYS: &[&str] = &[
    "proxy",
    "strip-prefix",
    "keep-cookie-path",
    "buffer-requests",
    "request-headers",
    "max-in-flight",
    "queue-timeout",
    "connect-timeout",
    "response-timeout",
    "health-path",
    "health-host",
    "health-interval",
    "backend-ca",
    "backend-name",
    "backend-insecure",
];

const MEMBER_KEYS: &[&str] = &["address", "weight", "backup"];
const MAX_WEIGHT: u32 = 1000;
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);
/// The balancer scans every back end, and marks those that it has tried in a `u64`.
const MAX_BACKENDS: usize = 64;
/// These decide where a request ends, or belong to one connection.
const RESERVED_FIELDS: [&str; 5] = [
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "expect",
];

pub fn read(value: Value<'_>, route: &mut Table<'_>) -> Result<Action> {
    let is_secure = |one: &Value<'_>| {
        member_parts(one)
            .and_then(|(url, _)| url.string())
            .is_ok_and(|url| url.to_ascii_lowercase().starts_with("https:"))
    };
    let (mut authorities, mut name, mut is_insecure) = (None, None, false);
    if value.list().iter().any(is_secure) {
        is_insecure = route.flag("backend-insecure")?;
        name = route.get("backend-name", Value::string)?;
        if !is_insecure {
            authorities = route.get("backend-ca", |file| file.contents().and(file.path()))?;
        }
    }
    let tls = BackendTls {
        ca: authorities.as_deref(),
        is_insecure,
        name: name.as_deref(),
        trust_stores: &value.document.shared.trust_stores,
    };
    let base = value.document.resolve("");
    let backends = Backends {
        members: members(value, |url| BackendConfig::from_url(url, &base, tls))?,
        limits: limits(route)?,
        health_check: health_check(route)?,
    };
    let fields = route.get("request-headers", Value::entries)?;
    let strips_prefix = route.flag("strip-prefix")?;
    let moves_paths = strips_prefix || backends.members.iter().any(|it| !it.base_path.is_empty());
    Ok(Action::Proxy(Proxy {
        keeps_cookie_path: moves_paths && route.flag("keep-cookie-path")?,
        backends,
        buffering: buffers_requests(route)?.map(RequestBuffering::for_proxy),
        strips_prefix,
        request_fields: (fields.iter().flatten().map(request_field)).collect::<Result<_>>()?,
    }))
}

pub fn members(
    value: Value<'_>,
    parse: impl Fn(&str) -> std::result::Result<BackendConfig, String>,
) -> Result<Vec<BackendConfig>> {
    let given = value.list();
    if !(1..=MAX_BACKENDS).contains(&given.len()) {
        return Err(value.error(format_args!("give 1 to {MAX_BACKENDS} back ends")));
    }
    let member = |one: &Value<'_>| {
        let (address, Some(mut table)) = member_parts(one)? else {
            return one.parse(&parse);
        };
        let weight = table.get("weight", |value| value.number(1..=MAX_WEIGHT))?;
        Ok(BackendConfig {
            weight: weight.unwrap_or(1),
            is_backup: table.flag("backup")?,
            ..address.parse(&parse)?
        })
    };
    let members: Vec<_> = given.iter().map(member).collect::<Result<_>>()?;
    match members.iter().all(|member| member.is_backup) {
        true => Err(value.error("every back end is a backup")),
        false => Ok(members),
    }
}

/// A back end is an address alone, or a table with its address and other keys.
fn member_parts<'a>(member: &Value<'a>) -> Result<(Value<'a>, Option<Table<'a>>)> {
    if !member.is_table() {
        return Ok((*member, None));
    }
    let mut table = member.table(&[MEMBER_KEYS])?;
    Ok((table.require("address")?, Some(table)))
}

pub fn buffers_requests(route: &mut Table<'_>) -> Result<Option<bool>> {
    route.get("buffer-requests", Value::boolean)
}

pub fn limits(route: &mut Table<'_>) -> Result<BackendLimits> {
    let defaults = BackendLimits::default();
    let limit = route.get("max-in-flight", |value| value.number(1..=1_000_000))?;
    let mut time = |key, defaults| {
        Ok(route
            .get(key, |value| value.parse(duration))?
            .unwrap_or(defaults))
    };
    Ok(BackendLimits {
        max_in_flight: limit.and_then(|limit| NonZeroUsize::new(limit as usize)),
        queue: time("queue-timeout", defaults.queue)?,
        connect: time("connect-timeout", defaults.connect)?,
        response: time("response-timeout", defaults.response)?,
        ..defaults
    })
}

fn health_check(route: &mut Table<'_>) -> Result<Option<HealthCheck>> {
    let Some(target) = route.get("health-path", |value| value.parse(health_target))? else {
        return Ok(None);
    };
    let interval = route.get("health-interval", |value| value.parse(duration))?;
    Ok(Some(HealthCheck {
        target,
        host: route.get("health-host", |value| value.parse(health_host))?,
        interval: interval.unwrap_or(HEALTH_INTERVAL),
    }))
}

fn request_field(entry: &Value<'_>) -> Result<(String, Option<FieldTemplate>)> {
    let name = http::HeaderName::try_from(entry.key)
        .map_err(|_| entry.error("this is not a field's name"))?;
    if RESERVED_FIELDS.contains(&name.as_str()) {
        return Err(entry.error("the proxy sets this field itself"));
    }
    if entry.as_bool() == Some(false) {
        return match name.as_str() {
            "host" => Err(entry.error("every request needs this field")),
            _ => Ok((entry.key.into(), None)),
        };
    }
    Ok((entry.key.into(), Some(entry.field_template()?)))
}
