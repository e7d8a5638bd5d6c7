//! A route's `redirect`, and `[[site.rewrite]]`.

use highwater_http::{Status, path};

use super::{Result, Table, Value};
use crate::config::{Action, Pattern, Redirect, Rewrite, Routes, Scope, Template};

const REWRITE_KEYS: &[&str] = &["from", "to", "status", "unless-file"];

pub fn action(value: Value<'_>, route: &mut Table<'_>) -> Result<Action> {
    Ok(Action::Redirect(Box::new(Redirect {
        to: value.parse(|text| Template::parse(text, Scope::Route))?,
        status: route.get("status", status)?.unwrap_or(Status::FOUND),
    })))
}

pub fn rewrite(value: &Value<'_>, routes: &Routes) -> Result<Rewrite> {
    let mut table = value.table(&[REWRITE_KEYS])?;
    let from = table.require("from")?.parse(Pattern::parse)?;
    let (given, scope) = (table.require("to")?, Scope::Captures(from.capture_count()));
    let to = given.parse(|text| Template::parse(text, scope))?;
    let status = table.get("status", status)?;
    if status.is_none() && !to.is_local() {
        return Err(given.error("only a redirect can have a host or a # (add `status = 301`)"));
    }
    if let Some(open) = unguarded_target(&from, &to, routes).filter(|_| status.is_none()) {
        return Err(given.error(format_args!(
            "clients can ask for {open} themselves, without the guard on `from` \
             (give {open} a route with the same guards)"
        )));
    }
    let unless_file = table.flag("unless-file")?;
    Ok(Rewrite {
        from,
        to,
        status,
        unless_file,
    })
}

/// Where a rule moves a directory that has a guard of its own to one that lacks it.
fn unguarded_target(from: &Pattern, to: &Template, routes: &Routes) -> Option<String> {
    let (source, target) = (from.fixed_start().strip_suffix(b"/")?, to.before_capture()?);
    let guarded = routes
        .find(source)
        .filter(|it| *it.path == *source && !source.is_empty())?;
    let mut decoded = Vec::new();
    path::decode(target, &mut decoded)
        .ok()
        .filter(|()| target.len() > 1)?;
    let passed = routes
        .find(&decoded)?
        .guards
        .as_deref()
        .cloned()
        .unwrap_or_default();
    (!guarded.guards.as_ref()?.admits_all_of(&passed))
        .then(|| String::from_utf8_lossy(target).into())
}

fn status(value: &Value<'_>) -> Result<Status> {
    value.parse(|text| match text.parse() {
        Ok(code @ (301..=303 | 307 | 308)) => Ok(Status(code)),
        _ => Err("a redirect's status is 301, 302, 303, 307 or 308"),
    })
}
