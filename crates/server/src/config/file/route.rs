//! `[[site.route]]`.

use std::collections::HashMap;
use std::sync::Arc;

use highwater_admission::queue::Priority;
use highwater_http::{Status, path};

use super::{Result, Table, Value, application, directory, guards, redirects, responses, scripts};
use crate::config::{Action, Directory, Fixed, Handler, Route, Routes};

const KEYS: &[&str] = &["path", "exact", "headers", "priority"];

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

/// A route whose path has been read, and whose other keys have not.
struct Placed<'a> {
    path: Box<[u8]>,
    is_exact: bool,
    table: Table<'a>,
}

/// Takes a site's routes.
pub fn all(site: &mut Table<'_>, host: &str) -> Result<Routes> {
    let mut keys = vec![KEYS, application::KEYS, directory::KEYS, guards::KEYS];
    keys.extend(ACTIONS.iter().map(|(keys, _)| keys));
    let (mut placed, mut taken) = (Vec::new(), HashMap::new());
    for value in site.list("route") {
        let route = place(value.table(&keys)?)?;
        if let Some(first) = taken.insert((route.path.clone(), route.is_exact), value) {
            let line = first.line();
            return Err(value.error(format_args!("the one on line {line} has the same path")));
        }
        placed.push(route);
    }
    if placed.is_empty() {
        return Err(site.whole.error("it has no [[site.route]]"));
    }
    // Read enclosing routes first, since inner ones inherit from them.
    placed.sort_by_key(|route| (route.path.len(), route.is_exact));
    let mut routes = Routes::default();
    for route in placed {
        let outer = routes.find(&route.path);
        routes.add(read(route, outer, host)?);
    }
    Ok(routes)
}

fn place(mut table: Table<'_>) -> Result<Placed<'_>> {
    let is_exact = table.flag("exact")?;
    let given = table.get("path", |value| value.parse(route_path))?;
    let mut path = given.unwrap_or_else(|| b"/".into());
    path.pop_if(|last| *last == b'/' && !is_exact);
    Ok(Placed {
        path: path.into(),
        is_exact,
        table,
    })
}

fn route_path(text: &str) -> std::result::Result<Vec<u8>, &'static str> {
    if text.contains(['*', '?', '#']) {
        return Err("a route's path is a plain prefix, with no `*` and no query");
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

fn read(placed: Placed<'_>, outer: Option<&Route>, host: &str) -> Result<Route> {
    let Placed {
        path,
        is_exact,
        mut table,
    } = placed;
    let files = directory::read(&mut table)?;
    let action = action(&mut table, files.as_ref())?;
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
            Arc::new(application::read(handler, &mut table)?)
        }
    };
    for header in table
        .get("headers", responses::headers)?
        .unwrap_or_default()
    {
        headers.retain(|outer| outer.name != header.name);
        headers.push(header);
    }
    let around = outer.and_then(|outer| outer.guards.as_deref()).cloned();
    let guards = guards::read(
        &mut table,
        around.unwrap_or_default(),
        (host, &path, is_exact),
    )?;
    let priority = table.get("priority", |value| value.parse(str::parse::<Priority>))?;
    table.finish()?;
    Ok(Route {
        priority: (priority.or(outer.map(|outer| outer.priority))).unwrap_or_default(),
        path,
        is_exact,
        handler,
        guards: (!guards.is_empty()).then(|| Box::new(guards)),
        headers,
        ..Route::default()
    })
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
