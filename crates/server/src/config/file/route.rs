//! One `[[site.route]]`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use highwater_admission::queue::Priority;
use highwater_http::{Status, path};

use super::{
    Result, Table, Value, application, directory, guards, index, redirects, responses, scripts,
};
use crate::config::{
    Action, Condition, Directory, Fixed, Handler, MAX_OVERRIDES, Override, Route, values,
};

const KEYS: &[&str] = &[
    "path",
    "exact",
    "when",
    "headers",
    "priority",
    "max-body-size",
    "index",
];

/// Reads an action from the value of its key, and takes its other keys from the route.
type ReadAction = fn(Value<'_>, &mut Table<'_>, Option<&Directory>) -> Result<Action>;

/// Each action's keys, the first of which chooses it.
const ACTIONS: &[(&[&str], ReadAction)] = &[
    (super::proxy::KEYS, |value, route, _| {
        super::proxy::read(value, route)
    }),
    (scripts::FASTCGI_KEYS, scripts::fastcgi),
    (scripts::CGI_KEYS, scripts::cgi),
    (&["redirect", "status"], |value, route, _| {
        redirects::action(value, route)
    }),
    (&["respond", "status"], |value, route, _| {
        respond(value, route)
    }),
];

/// A route's path, and whether it is exact.
pub type Place = (Box<[u8]>, bool);

pub fn keys() -> Vec<&'static [&'static str]> {
    let mut keys = vec![KEYS, application::KEYS, directory::KEYS, guards::KEYS];
    keys.extend(ACTIONS.iter().map(|(keys, _)| keys));
    keys
}

pub fn has_answer(route: &Table<'_>) -> bool {
    route.has("files") || ACTIONS.iter().any(|(keys, _)| route.has(keys[0]))
}

pub fn place(table: &mut Table<'_>) -> Result<Place> {
    let is_exact = table.flag("exact")?;
    let given = table.get("path", |value| value.parse(route_path))?;
    let mut path = given.unwrap_or_else(|| b"/".into());
    path.pop_if(|last| *last == b'/' && !is_exact);
    Ok((path.into(), is_exact))
}

fn route_path(text: &str) -> std::result::Result<Vec<u8>, &'static str> {
    if text.contains(['*', '?', '#']) {
        return Err(
            "a route's path is a plain prefix, with no `*` and no query (`when` takes those)",
        );
    }
    let mut decoded = Vec::new();
    path::decode(text.as_bytes(), &mut decoded).map_err(|refusal| refusal.reason)?;
    if decoded.iter().any(|byte| b";\\%".contains(byte)) {
        return Err(
            "a route's path cannot hold `;`, `\\` or `%25`, which programs read differently",
        );
    }
    Ok(decoded)
}

/// Reads all but the guards. `overrides` are those of its place, and `outer` is the route that it
/// inherits from.
pub fn read(
    table: &mut Table<'_>,
    (path, is_exact): &Place,
    condition: Option<Arc<Condition>>,
    overrides: &[Override],
    outer: Option<&Route>,
) -> Result<Route> {
    let (path, is_exact) = (path.clone(), *is_exact);
    let overrides = with_inherited(overrides, outer, table)?;
    let mut files = directory::read(table)?;
    let mut action = action(table, files.as_ref())?;
    index::read(table, &mut files, &mut action)?;
    let mut headers = Vec::new();
    let handler = match (&files, &action, outer) {
        (None, None, Some(outer)) => {
            headers.clone_from(&outer.headers);
            Arc::clone(&outer.handler)
        }
        (None, None, None) => {
            let names: Vec<&str> = ACTIONS.iter().map(|(keys, _)| keys[0]).collect();
            return Err(table.whole.error(format_args!(
                "nothing answers it (give one of files, {})",
                names.join(", ")
            )));
        }
        _ => {
            // An exact path names something in its directory.
            let last_slash = memchr::memrchr(b'/', &path).filter(|_| is_exact);
            let handler = Handler {
                prefix: path[..last_slash.unwrap_or(path.len())].into(),
                files,
                action,
                ..Handler::default()
            };
            Arc::new(application::read(handler, table)?)
        }
    };
    for header in table
        .get("headers", responses::headers)?
        .unwrap_or_default()
    {
        headers.retain(|outer| outer.name != header.name);
        headers.push(header);
    }
    let mut route = Route {
        max_body_bytes: max_body_bytes(table)?.or(outer.and_then(|outer| outer.max_body_bytes)),
        priority: (priority(table)?.or(outer.map(|outer| outer.priority))).unwrap_or_default(),
        path,
        is_exact,
        handler,
        condition,
        overrides,
        headers,
        ..Route::default()
    };
    let inherited = outer.filter(|outer| Arc::ptr_eq(&outer.handler, &route.handler));
    application::read_caching(table, &mut route, inherited)?;
    Ok(route)
}

pub fn read_override(mut table: Table<'_>, condition: &Arc<Condition>) -> Result<Override> {
    let mut id = DefaultHasher::new();
    format!("{condition:?}").hash(&mut id);
    let given = Override {
        condition: Arc::clone(condition),
        id: id.finish(),
        priority: priority(&mut table)?,
        max_body_bytes: max_body_bytes(&mut table)?,
        cache: table.get("cache", Value::boolean)?,
        cache_lifetime: application::cache_lifetime(&mut table)?,
        headers: (table.get("headers", responses::headers)?).unwrap_or_default(),
    };
    table.finish().and(Ok(given))
}

/// An override further out is inherited as its keys are: until a route sets the key itself, and for
/// the cache and headers until one has an answer of its own.
fn with_inherited(
    own: &[Override],
    outer: Option<&Route>,
    route: &Table<'_>,
) -> Result<Vec<Override>> {
    let is_own = |it: &&Override| {
        own.iter()
            .any(|own| Arc::ptr_eq(&own.condition, &it.condition))
    };
    let inherited = outer
        .iter()
        .flat_map(|outer| &outer.overrides)
        .filter(|it| !is_own(it));
    let (mut all, has_answer) = (own.to_vec(), has_answer(route));
    for mut it in inherited.cloned() {
        let names = route
            .peek("headers")
            .map(|it| it.entries())
            .transpose()?
            .unwrap_or_default();
        it.headers.retain(|header| {
            !has_answer
                && !names
                    .iter()
                    .any(|name| name.key.eq_ignore_ascii_case(&header.name))
        });
        it.cache.take_if(|_| has_answer || route.has("cache"));
        it.cache_lifetime
            .take_if(|_| has_answer || route.has("cache-lifetime"));
        it.priority.take_if(|_| route.has("priority"));
        it.max_body_bytes.take_if(|_| route.has("max-body-size"));
        all.push(it);
    }
    all.retain(|it| !it.is_empty());
    if all.len() > MAX_OVERRIDES {
        return Err(route.whole.error(format_args!(
            "more than {MAX_OVERRIDES} routes with `when` change its settings (join conditions in a list)"
        )));
    }
    Ok(all)
}

fn priority(route: &mut Table<'_>) -> Result<Option<Priority>> {
    route.get("priority", |value| value.parse(str::parse))
}

fn max_body_bytes(route: &mut Table<'_>) -> Result<Option<u64>> {
    route.get("max-body-size", |value| value.parse(values::size_limit))
}

fn action(route: &mut Table<'_>, files: Option<&Directory>) -> Result<Option<Action>> {
    let mut given = ACTIONS
        .iter()
        .filter_map(|(keys, read)| Some((route.take(keys[0])?, read)));
    match (given.next(), given.next()) {
        (Some((one, _)), Some((other, _))) => Err(other.blame(format_args!(
            "a route cannot have both `{}` and `{}`",
            one.key, other.key
        ))),
        (Some((value, read)), None) => read(value, route, files).map(Some),
        (None, _) => Ok(None),
    }
}

fn respond(value: Value<'_>, route: &mut Table<'_>) -> Result<Action> {
    let status = route.get("status", |value| value.number(200..=599))?;
    let status = status.map_or(Status::OK, |code| Status(code as u16));
    let body = value.string()?;
    if !status.has_body() && !body.is_empty() {
        return Err(value.error(format_args!("a {} has no body (give \"\")", status.0)));
    }
    Ok(Action::Respond(Fixed {
        status,
        body: body.into(),
    }))
}
