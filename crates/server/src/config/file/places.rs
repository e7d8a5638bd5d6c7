//! Puts a site's routes together. A place is a path with all the routes that are written for it.
//!
//! All routes of a place get the same guards, so no condition leads a request round one. A place
//! without an answer of its own repeats the answers around it, so it hides none of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::route::{self, Place};
use super::{Result, Table, condition, guards};
use crate::config::{Condition, ConditionalGuards, Guards, Override, Route, Routes};

/// The routes of one place, whose other keys have not been read.
#[derive(Default)]
struct Siblings<'a> {
    plain: Option<Table<'a>>,
    /// In the order written.
    conditional: Vec<(Arc<Condition>, Table<'a>)>,
}

/// Takes a site's routes.
pub fn routes(site: &mut Table<'_>, host: &str) -> Result<Routes> {
    let (keys, mut places) = (route::keys(), BTreeMap::<_, Siblings<'_>>::new());
    for value in site.list("route") {
        let mut table = value.table(&keys)?;
        let (path, is_exact) = route::place(&mut table)?;
        let condition = table.get("when", |value| condition::read_under(value, &path))?;
        // Enclosing routes are read first, since inner ones inherit from them.
        let siblings = places.entry((path.len(), is_exact, path)).or_default();
        siblings.add(condition, table)?;
    }
    if places.is_empty() {
        return Err(site.whole.error("it has no [[site.route]]"));
    }
    let mut routes = Routes::default();
    for ((_, is_exact, path), siblings) in places {
        for route in siblings.read(&(path, is_exact), host, &routes)? {
            routes.add(route);
        }
    }
    Ok(routes)
}

impl<'a> Siblings<'a> {
    fn add(&mut self, condition: Option<Condition>, table: Table<'a>) -> Result<()> {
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
        if condition.is_some() && table.is_empty() {
            return Err(table.whole.error(
                "`when` alone has no effect (to leave requests out of another route, give that one `not`)",
            ));
        }
        match condition {
            None => self.plain = Some(table),
            Some(condition) => self.conditional.push((Arc::new(condition), table)),
        }
        Ok(())
    }

    /// The route to try first comes last. `around` has the routes of all shorter paths.
    fn read(mut self, place: &Place, host: &str, around: &Routes) -> Result<Vec<Route>> {
        let guards = self.take_guards(place, host, around)?;
        let outer = around.covering(&place.0).next();
        let changes_guards = outer.and_then(|it| it.guards.as_deref()) != guards.as_deref();
        let first = self.conditional.first().map(|(_, table)| table.whole);
        let (answers, others): (Vec<_>, Vec<_>) =
            (self.conditional.into_iter()).partition(|(_, table)| route::has_answer(table));
        let mut overrides = Vec::new();
        for (condition, table) in &others {
            overrides.push(route::read_override(table.clone(), condition)?);
        }

        let mut routes = Vec::new();
        let is_implied =
            (changes_guards || !others.is_empty()) && (outer.is_some() || answers.is_empty());
        if let Some(table) = self
            .plain
            .or(first.filter(|_| is_implied).map(Table::empty))
        {
            routes = unconditional(table, place, &overrides, around)?;
        }
        for (condition, mut table) in answers.into_iter().rev() {
            let plain = routes
                .first()
                .filter(|it| it.condition.is_none())
                .or(around.find(&place.0));
            let route = route::read(&mut table, place, Some(condition), &overrides, plain)?;
            table.finish()?;
            routes.push(route);
        }

        let is_cached = routes.iter().any(|route| route.caching.is_some());
        let mut given = overrides.iter().zip(&others);
        if let Some((_, (_, table))) = given.find(|(it, _)| it.concerns_cache() && !is_cached) {
            return Err(table
                .whole
                .error("no application's responses are cached at this path"));
        }
        routes
            .iter_mut()
            .for_each(|route| route.guards.clone_from(&guards));
        Ok(routes)
    }

    fn take_guards(
        &mut self,
        place: &Place,
        host: &str,
        around: &Routes,
    ) -> Result<Option<Box<Guards>>> {
        let route_key = (host, &place.0, place.1);
        let outer = around.covering(&place.0).next();
        let mut guards = (outer.and_then(|it| it.guards.as_deref()).cloned()).unwrap_or_default();
        if let Some(table) = &mut self.plain {
            guards = guards::read(table, guards, route_key)?;
        }
        for (condition, table) in &mut self.conditional {
            let added = guards::read_added(table, (route_key, format!("{condition:?}")))?;
            if !added.is_empty() {
                guards.conditional.push(ConditionalGuards {
                    condition: Arc::clone(condition),
                    guards: added,
                });
            }
        }
        Ok((!guards.is_empty()).then(|| Box::new(guards)))
    }
}

/// What a route without `when` becomes: itself if it has an answer, and otherwise one route for each
/// of those that would have been tried in its place.
fn unconditional(
    mut table: Table<'_>,
    place: &Place,
    overrides: &[Override],
    around: &Routes,
) -> Result<Vec<Route>> {
    let conditional = around
        .covering(&place.0)
        .take_while(|it| it.condition.is_some());
    let tried = Vec::from_iter(conditional.chain(around.find(&place.0)));
    if route::has_answer(&table) || tried.is_empty() {
        let route = route::read(&mut table, place, None, overrides, around.find(&place.0))?;
        return table.finish().and(Ok(vec![route]));
    }
    let (mut routes, mut is_used_up) = (Vec::new(), Ok(()));
    for outer in tried.into_iter().rev() {
        let mut table = table.clone();
        let route = route::read(
            &mut table,
            place,
            outer.condition.clone(),
            overrides,
            Some(outer),
        )?;
        // A key such as `cache` need not have a meaning for each of them.
        if routes.is_empty() || is_used_up.is_err() {
            is_used_up = table.finish();
        }
        routes.push(route);
    }
    is_used_up.and(Ok(routes))
}
