//! A route's `redirect`, and `[[site.rewrite]]`.

use highwater_http::Status;

use super::{Result, Table, Value};
use crate::config::{Action, Pattern, Redirect, Rewrite, Scope, Template};

const REWRITE_KEYS: &[&str] = &["from", "to", "status", "unless-file"];

pub fn action(value: Value<'_>, route: &mut Table<'_>) -> Result<Action> {
    Ok(Action::Redirect(Box::new(Redirect {
        to: value.parse(|text| Template::parse(text, Scope::Route))?,
        status: route.get("status", status)?.unwrap_or(Status::FOUND),
    })))
}

pub fn rewrite(value: &Value<'_>) -> Result<Rewrite> {
    let mut table = value.table(&[REWRITE_KEYS])?;
    let from = table.require("from")?.parse(Pattern::parse)?;
    let (given, scope) = (table.require("to")?, Scope::Captures(from.capture_count()));
    let to = given.parse(|text| Template::parse(text, scope))?;
    let status = table.get("status", status)?;
    if status.is_none() && !to.is_local() {
        return Err(given.error("only a redirect can have a host or a # (add `status = 301`)"));
    }
    let unless_file = table.flag("unless-file")?;
    Ok(Rewrite {
        from,
        to,
        status,
        unless_file,
    })
}

fn status(value: &Value<'_>) -> Result<Status> {
    value.parse(|text| match text.parse() {
        Ok(code @ (301..=303 | 307 | 308)) => Ok(Status(code)),
        _ => Err("a redirect's status is 301, 302, 303, 307 or 308"),
    })
}
