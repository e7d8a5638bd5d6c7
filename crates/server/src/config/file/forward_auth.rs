//! A route's `auth`, where it names a service.

use std::sync::Arc;

use highwater_http::hop::HopByHop;
use highwater_http::path;

use super::{Result, Table, Value, proxy};
use crate::config::{
    Action, BackendConfig, BackendTls, Backends, ForwardAuth, Handler, Proxy, Route, Routes,
};

pub const KEYS: &[&str] = &[
    "forward",
    "copy-headers",
    "sign-in",
    "backend-ca",
    "response-timeout",
];

/// The forwarding fields that the server writes for the service.
const TRUSTED: [&str; 4] = [
    "x-forwarded-host",
    "x-forwarded-method",
    "x-forwarded-uri",
    "x-original-url",
];

pub fn read(url: Value<'_>, auth: &mut Table<'_>) -> Result<Arc<ForwardAuth>> {
    let (origin, target) = url.parse(split_url)?;
    let mut authorities = None;
    if origin.to_ascii_lowercase().starts_with("https:") {
        authorities = auth.get("backend-ca", |file| file.contents().and(file.path()))?;
    }
    let tls = BackendTls {
        ca: authorities.as_deref(),
        is_insecure: false,
        name: None,
        trust_stores: &url.document.shared.trust_stores,
    };
    let service =
        url.parse(|_| BackendConfig::from_url(&origin, &url.document.resolve(""), tls))?;
    let host = match origin.split_once("://") {
        Some((_, host)) if !host.starts_with("unix:") => host.into(),
        _ => service.authority().into(),
    };
    let backends = Backends {
        members: vec![service],
        limits: proxy::limits(auth)?,
        health_check: None,
    };
    let handler = Handler {
        action: Some(Action::Proxy(Proxy::new(backends))),
        trusted_headers: TRUSTED.map(String::from).into(),
        ..Handler::default()
    };
    Ok(Arc::new(ForwardAuth {
        url: url.string()?,
        route: Route {
            handler: Arc::new(handler),
            ..Route::default()
        },
        host,
        target,
        copied_fields: auth.each("copy-headers", field_name)?,
        sign_in: auth.get("sign-in", |value| value.parse(sign_in))?,
    }))
}

/// The sign-in page of a service, if the same service keeps clients away from it.
pub fn guarded_sign_in(routes: &Routes) -> Option<&str> {
    routes
        .iter()
        .flat_map(Route::auth_services)
        .find_map(|auth| {
            let (page, mut decoded) = (auth.sign_in.as_deref()?, Vec::new());
            path::decode(page.split('?').next()?.as_bytes(), &mut decoded).ok()?;
            let guard = routes
                .covering(&decoded)
                .next()?
                .guards
                .as_ref()?
                .forward_auth
                .as_ref();
            (guard == Some(auth)).then_some(page)
        })
}

/// The back end, and the target to ask of it. A socket's path ends at `:/`, as in nginx.
fn split_url(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (origin, target) = match (text.split_once("unix:"), text.split_once("://")) {
        (Some(("" | "h2c://", socket)), _) => match socket.find(":/") {
            Some(at) => (&text[..text.len() - socket.len() + at], &socket[at + 1..]),
            None => (text, ""),
        },
        (_, Some((_, rest))) => {
            text.split_at(text.len() - rest.len() + rest.find('/').unwrap_or(rest.len()))
        }
        _ => return Err("give a URL such as http://127.0.0.1:4180/oauth2/auth"),
    };
    match target {
        "" => Ok((origin.into(), "/".into())),
        _ if is_url_text(target) => Ok((origin.into(), target.into())),
        _ => Err("a URL has no space and no #"),
    }
}

fn sign_in(text: &str) -> std::result::Result<String, &'static str> {
    let is_whole = text.starts_with("https://") || text.starts_with("http://");
    let is_path = text.starts_with('/') && !text.starts_with("//");
    match (is_whole || is_path) && is_url_text(text) && !text.contains('{') {
        true => Ok(text.into()),
        false => {
            Err("give a path or a whole URL (`rd=` and the page that was asked for are added)")
        }
    }
}

fn is_url_text(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'#')
}

fn field_name(value: &Value<'_>) -> Result<String> {
    let name = value.string()?;
    let Ok(lower) = http::HeaderName::try_from(&name) else {
        return Err(value.error(format_args!("{name:?} is not a header's name")));
    };
    let is_ours = [
        "host",
        "expect",
        "x-request-id",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-forwarded-proto",
    ];
    if is_ours.contains(&lower.as_str())
        || HopByHop::of(std::iter::empty()).contains(name.as_bytes())
    {
        return Err(value.error(format_args!("the server sets {name} itself")));
    }
    Ok(name)
}
