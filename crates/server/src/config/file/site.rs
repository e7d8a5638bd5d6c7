//! `[[site]]`.

use std::collections::HashMap;
use std::net::Ipv6Addr;

use clap::ValueEnum;
use highwater_http::hop::is_same_name;

use super::{Result, Table, Value, forward_auth, https, places, redirects, responses};
use crate::config::{
    LogFormat, MAX_HOST_BYTES, Route, SUBJECT_FIELD, Site, SiteLog, Sites, values,
};

const KEYS: &[&str] = &[
    "hosts",
    "route",
    "rewrite",
    "headers",
    "header",
    "error-pages",
    "max-body-size",
    "access-log",
    "access-log-format",
];

pub fn sites(given: &[Value<'_>]) -> Result<Sites> {
    let (mut sites, mut claimed) = (Sites::default(), HashMap::new());
    let mut identities = https::Loaded::new();
    for value in given {
        let mut table = value.table(&[KEYS, https::KEYS])?;
        let hosts = hosts(&mut table, &mut claimed)?;
        let https = https::read(&mut table, &mut identities)?;
        sites.add(Site {
            https,
            ..site(table, hosts)?
        });
    }
    sites.reserve_copied_fields();
    for (site, value) in sites.all().iter().zip(given) {
        if let Some(name) = forgeable_condition(site) {
            return Err(value.error(format_args!(
                "a `when` would believe the {name} that a client sends, \
                 since the real one is added only for the application"
            )));
        }
    }
    Ok(sites)
}

fn forgeable_condition(site: &Site) -> Option<&str> {
    let is_vouched =
        |name: &[u8]| site.is_copied_field(name) || is_same_name(name, SUBJECT_FIELD.as_bytes());
    let mut conditions = site.routes.iter().flat_map(Route::conditions);
    conditions.find_map(|condition| condition.find_header(&is_vouched))
}

fn site(mut table: Table<'_>, hosts: Vec<String>) -> Result<Site> {
    let routes = places::routes(&mut table, &hosts[0])?;
    if let Some(page) = forward_auth::guarded_sign_in(&routes) {
        return Err(table.whole.error(format_args!(
            "nobody can reach the sign-in page {page} (give it a route with `auth = false`)"
        )));
    }
    let is_guarded = routes.iter().any(|route| route.guards.is_some());
    let site = Site {
        hosts,
        is_guarded,
        rewrites: table.each("rewrite", |rule| redirects::rewrite(rule, &routes))?,
        routes,
        headers: table
            .get("headers", responses::headers)?
            .unwrap_or_default(),
        header_rules: table.each("header", responses::header_rule)?,
        error_pages: table
            .get("error-pages", responses::error_pages)?
            .unwrap_or_default(),
        max_body_bytes: table.get("max-body-size", |value| value.parse(values::size_limit))?,
        access_log: access_log(&mut table)?,
        ..Site::default()
    };
    if let Some(name) = crate::config::Affinity::clash(site.handlers()) {
        return Err(table.whole.error(format_args!(
            "routes with different back ends have the `affinity-cookie` {name:?} (give each its own)"
        )));
    }
    table.finish()?;
    Ok(site)
}

fn access_log(site: &mut Table<'_>) -> Result<SiteLog> {
    let path = match site.take("access-log") {
        None => return Ok(SiteLog::OfServer),
        Some(given) if given.as_bool() == Some(false) => return Ok(SiteLog::Off),
        Some(given) => match &*given.string()? {
            "-" => "-".into(),
            "off" => return Ok(SiteLog::Off),
            _ => given.path()?,
        },
    };
    let format =
        |text: &str| LogFormat::from_str(text, false).or(Err("give one of combined, json"));
    Ok(SiteLog::Own(
        path,
        site.get("access-log-format", |value| value.parse(format))?,
    ))
}

fn hosts<'a>(
    site: &mut Table<'a>,
    claimed: &mut HashMap<String, Value<'a>>,
) -> Result<Vec<String>> {
    let mut claim = |host: String, value: Value<'a>| match claimed.insert(host.clone(), value) {
        None => Ok(host),
        Some(first) if host == "*" => Err(value.error(format_args!(
            "{} already gives the default site (name this one's `hosts`)",
            first.place_from(&value)
        ))),
        Some(first) => Err(value.error(format_args!(
            "{host} is already on {}",
            first.place_from(&value)
        ))),
    };
    let Some(given) = site.take("hosts") else {
        return Ok(vec![claim("*".into(), site.whole)?]);
    };
    let list = given.list();
    if list.is_empty() {
        return Err(given.error("the list is empty (leave it out for the default site)"));
    }
    list.into_iter()
        .map(|value| claim(value.parse(host)?, value))
        .collect()
}

pub fn host(text: &str) -> std::result::Result<String, &'static str> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    if let Ok(address) = bare.unwrap_or(text).parse::<Ipv6Addr>() {
        return Ok(format!("[{address}]"));
    }
    let host = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        !label.is_empty() && label.chars().all(is_allowed)
    };
    let name = host.strip_prefix("*.").unwrap_or(&host);
    if host == "_" {
        Err("that is nginx's name for the default site: write \"*\"")
    } else if host == "*" || (name.split('.').all(is_label) && host.len() <= MAX_HOST_BYTES) {
        Ok(host)
    } else if !host.is_ascii() {
        Err("give an international name in its xn-- form, as browsers send it")
    } else if host.contains([':', '/']) {
        Err("give the name alone, with no scheme, port or path")
    } else {
        Err("give a name such as example.com or *.example.com, or * for the default site")
    }
}
