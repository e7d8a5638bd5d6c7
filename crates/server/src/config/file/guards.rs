//! A route's `allow`, `deny`, `auth`, `rate-limit` and `internal`.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use highwater_admission::Rate;

use super::{Result, Table, Value, forward_auth};
use crate::config::{
    Auth, ConditionalGuards, ForwardAuth, Guards, Network, Networks, Password, RateLimit, Text,
    values,
};

pub const KEYS: &[&str] = &["allow", "deny", "auth", "rate-limit", "burst", "internal"];
const AUTH_KEYS: &[&str] = &["realm", "users", "file"];

type EitherAuth = (Option<Arc<Auth>>, Option<Arc<ForwardAuth>>);
type Users = BTreeMap<Vec<u8>, Password>;

/// `route_key` identifies the route across reloads.
pub fn read(route: &mut Table<'_>, outer: Guards, route_key: impl Hash) -> Result<Guards> {
    // A key that this route sets also replaces what a condition further out would add.
    let mut conditional = outer.conditional;
    for ConditionalGuards { guards, .. } in &mut conditional {
        guards.allow.take_if(|_| route.has("allow"));
        guards.deny.take_if(|_| route.has("deny"));
        guards.auth.take_if(|_| route.has("auth"));
        guards.forward_auth.take_if(|_| route.has("auth"));
        guards.is_internal &= !route.has("internal");
        guards.rate_limit.take_if(|_| route.has("rate-limit"));
    }
    conditional.retain(|it| !it.guards.is_empty());
    let networks = |value| networks(value).map(Arc::new);
    let inherited = Some((outer.auth, outer.forward_auth));
    let (auth, forward_auth) = or_outer(route.take("auth"), inherited, auth)?.unwrap_or_default();
    Ok(Guards {
        is_internal: (route.get("internal", Value::boolean)?).unwrap_or(outer.is_internal),
        allow: or_outer(route.take("allow"), outer.allow, networks)?,
        deny: or_outer(route.take("deny"), outer.deny, networks)?,
        auth,
        forward_auth,
        rate_limit: or_outer(route.take("rate-limit"), outer.rate_limit, |value| {
            rate_limit(value, route, route_key)
        })?,
        conditional,
    })
}

/// Takes the guards of a route with `when`. A client can meet most conditions at will, so these are
/// added to the guards around the route, and can lift none.
pub fn read_added(route: &mut Table<'_>, route_key: impl Hash) -> Result<Guards> {
    let mut given = KEYS.iter().filter_map(|key| route.peek(key));
    if let Some(lifted) = given.find(|value| value.as_bool() == Some(false)) {
        return Err(lifted.error(
            "a route with `when` cannot lift a guard \
             (move the guard to a route with `when = { not = ... }`)",
        ));
    }
    read(route, Guards::default(), route_key)
}

/// An absent key inherits the enclosing route's guard, and `false` removes it.
fn or_outer<'a, T>(
    given: Option<Value<'a>>,
    outer: Option<T>,
    read: impl FnOnce(Value<'a>) -> Result<T>,
) -> Result<Option<T>> {
    match given {
        None => Ok(outer),
        Some(value) if value.as_bool() == Some(false) => Ok(None),
        Some(value) => read(value).map(Some),
    }
}

pub fn networks(value: Value<'_>) -> Result<Networks> {
    let networks = value
        .list()
        .into_iter()
        .map(|item| item.parse(Network::parse));
    networks.collect()
}

fn auth(value: Value<'_>) -> Result<EitherAuth> {
    let mut table = value.table(&[AUTH_KEYS, forward_auth::KEYS])?;
    let either = match table.take("forward") {
        Some(url) => (None, Some(forward_auth::read(url, &mut table)?)),
        None => (Some(passwords(&mut table)?), None),
    };
    table.finish().and(Ok(either))
}

fn passwords(table: &mut Table<'_>) -> Result<Arc<Auth>> {
    let realm = table.get("realm", |value| value.parse(quoted))?;
    let mut users = Users::new();
    for entry in table.get("users", Value::entries)?.unwrap_or_default() {
        add_user(&mut users, entry.key, &entry.string()?).map_err(|cause| entry.error(cause))?;
    }
    if let Some(file) = table.take("file") {
        add_users_of(file, &mut users)?;
    }
    if users.is_empty() {
        return Err(table
            .whole
            .error("it has no user (give `users`, `file` or `forward`)"));
    }
    let realm = realm.as_deref().unwrap_or("Restricted");
    Ok(Arc::new(Auth {
        challenge: format!("Basic realm=\"{realm}\", charset=\"UTF-8\""),
        users,
    }))
}

fn quoted(text: &str) -> std::result::Result<String, &'static str> {
    if text.contains(char::is_control) {
        return Err("it holds a control character");
    }
    Ok(text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Reads the `name:hash` lines that `htpasswd` writes.
fn add_users_of(file: Value<'_>, users: &mut Users) -> Result<()> {
    let path = file.path()?;
    let error = |line, cause| file.error(format_args!("{}:{line}: {cause}", path.display()));
    let text = Text::decode(&file.contents()?)
        .strict()
        .map_err(|line| error(line, "this is not UTF-8"))?;
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let mut columns = line.split(':');
        match (columns.next(), columns.next()) {
            (Some(name), Some(hash)) => add_user(users, name, hash),
            _ => Err("give name:hash"),
        }
        .map_err(|cause| error(number, cause))?;
    }
    Ok(())
}

fn add_user(users: &mut Users, name: &str, hash: &str) -> std::result::Result<(), &'static str> {
    if name.is_empty() || name.contains(':') {
        return Err("a user's name cannot be empty or hold a colon");
    }
    match users.insert(name.into(), Password::parse(hash)?) {
        Some(_) => Err("this user is given twice"),
        None => Ok(()),
    }
}

fn rate_limit(value: Value<'_>, route: &mut Table<'_>, route_key: impl Hash) -> Result<RateLimit> {
    let (count, period) = value.parse(count_per_period)?;
    let burst = route.get("burst", |value| value.number(1..=u32::MAX))?;
    let rate = Rate::new(count, period, burst.unwrap_or(count)).ok_or_else(|| {
        value.error("give at most 100000/s, and a burst that is earned within a year")
    })?;
    let mut id = DefaultHasher::new();
    (route_key, count, period, burst).hash(&mut id);
    Ok(RateLimit {
        rate,
        id: id.finish(),
    })
}

fn count_per_period(text: &str) -> std::result::Result<(u32, Duration), &'static str> {
    const FORM: &str = "give a rate such as 10/s, 300/m or 5/15m";
    let (count, period) = text.split_once('/').ok_or(FORM)?;
    let period = values::time(period).or_else(|| values::time(&format!("1{}", period.trim())));
    let count = count.trim().parse().ok().filter(|count| *count > 0);
    count.zip(period).ok_or(FORM)
}
