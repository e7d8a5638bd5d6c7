//! `[[site.route]]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_admission::queue::Priority;
use highwater_http::{Status, path};

use super::{
    Result, Table, Value, application, condition, directory, guards, index, redirects, responses,
    scripts,
};
use crate::config::{
    Action, Condition, ConditionalGuards, Directory, Fixed, Handler, Route, Routes, values,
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
type Place = (Box<[u8]>, bool);

/// The routes of one place, whose other keys have not been read.
#[derive(Default)]
struct Siblings<'a> {
    plain: Option<Table<'a>>,
    /// In the order written.
    conditional: Vec<(Arc<Condition>, Table<'a>)>,
}

/// Takes a site's routes.
pub fn all(site: &mut Table<'_>, host: &str) -> Result<Routes> {
    let mut keys = vec![KEYS, application::KEYS, directory::KEYS, guards::KEYS];
    keys.extend(ACTIONS.iter().map(|(keys, _)| keys));
    let mut places = BTreeMap::<_, Siblings<'_>>::new();
    for value in site.list("route") {
        let mut table = value.table(&keys)?;
        let (path, is_exact) = place(&mut table)?;
        // Enclosing routes are read first, since inner ones inherit from them.
        let siblings = places.entry((path.len(), is_exact, path)).or_default();
        siblings.add(table)?;
    }
    if places.is_empty() {
        return Err(site.whole.error("it has no [[site.route]]"));
    }
    let mut routes = Routes::default();
    for ((_, is_exact, path), siblings) in places {
        siblings.read((path, is_exact), host, &mut routes)?;
    }
    Ok(routes)
}

impl<'a> Siblings<'a> {
    fn add(&mut self, mut table: Table<'a>) -> Result<()> {
        let condition = table.get("when", condition::read)?;
        let (twin, alike) = match &condition {
            None => (self.plain.as_ref(), "path"),
            Some(condition) => {
                let twin = self.conditional.iter().find(|(it, _)| **it == *condition);
                (twin.map(|(_, table)| table), "path and `when`")
            }
        };
        if let Some(line) = twin.map(|twin| twin.whole.line()) {
            let cause = format_args!("the one on line {line} has the same {alike}");
            return Err(table.whole.error(cause));
        }
        match condition {
            None => self.plain = Some(table),
            Some(condition) => self.conditional.push((Arc::new(condition), table)),
        }
        Ok(())
    }

    /// All routes of a place get the same guards, so no condition leads a request round one.
    fn read(mut self, place: Place, host: &str, routes: &mut Routes) -> Result<()> {
        let route_key = (host, &place.0, place.1);
        let around = routes.covering(&place.0).next();
        let mut guards =
            (around.and_then(|outer| outer.guards.as_deref()).cloned()).unwrap_or_default();
        if let Some(table) = &mut self.plain {
            guards = guards::read(table, guards, route_key)?;
        }
        let mut adds_guards = false;
        for (condition, table) in &mut self.conditional {
            let added = guards::read_added(table, (route_key, format!("{condition:?}")))?;
            if added.is_empty() {
                continue;
            }
            guards.conditional.push(ConditionalGuards {
                condition: Arc::clone(condition),
                guards: added,
            });
            adds_guards = true;
        }
        let guards = (!guards.is_empty()).then(|| Box::new(guards));
        // A request that meets no condition must still be checked against those with guards. So the
        // outer routes that could take it are repeated here, with this place's guards.
        if adds_guards && self.plain.is_none() {
            for outer in fallbacks(routes, &place.0).into_iter().rev() {
                routes.add(Route {
                    path: place.0.clone(),
                    is_exact: place.1,
                    guards: guards.clone(),
                    ..outer
                });
            }
        }
        let plain = self.plain.map(|table| (None, table));
        let conditional = self.conditional.into_iter().rev();
        for (condition, table) in plain
            .into_iter()
            .chain(conditional.map(|(it, table)| (Some(it), table)))
        {
            let route = read(table, place.clone(), condition, routes.find(&place.0))?;
            routes.add(Route {
                guards: guards.clone(),
                ..route
            });
        }
        Ok(())
    }
}

/// The routes that are tried for `path`, in order, up to the first without `when`.
fn fallbacks(routes: &Routes, path: &[u8]) -> Vec<Route> {
    let conditional = routes
        .covering(path)
        .take_while(|it| it.condition.is_some());
    conditional.chain(routes.find(path)).cloned().collect()
}

fn place(table: &mut Table<'_>) -> Result<Place> {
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

/// Reads all but the guards. `outer` is the nearest route without `when` that covers the path.
fn read(
    mut table: Table<'_>,
    (path, is_exact): Place,
    condition: Option<Arc<Condition>>,
    outer: Option<&Route>,
) -> Result<Route> {
    let mut files = directory::read(&mut table)?;
    let mut action = action(&mut table, files.as_ref())?;
    index::read(&mut table, &mut files, &mut action)?;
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
    let inherited = outer.filter(|outer| Arc::ptr_eq(&outer.handler, &handler));
    let caching = application::caching(&mut table, &handler, condition.as_deref(), inherited)?;
    let priority = table.get("priority", |value| value.parse(str::parse::<Priority>))?;
    let max_body_bytes = table.get("max-body-size", |value| value.parse(values::size_limit))?;
    table.finish()?;
    Ok(Route {
        max_body_bytes: max_body_bytes.or(outer.and_then(|outer| outer.max_body_bytes)),
        priority: (priority.or(outer.map(|outer| outer.priority))).unwrap_or_default(),
        path,
        is_exact,
        handler,
        condition,
        caching,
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
