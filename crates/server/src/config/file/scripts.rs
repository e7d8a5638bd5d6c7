//! A route's `fastcgi` or `cgi`, and the keys that go with them.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use highwater_http::path;
use rustix::fs::{Access, access};

use super::{Result, Table, Value, proxy};
use crate::config::values::duration;
use crate::config::{
    Action, BackendConfig, BackendLimits, Backends, Cgi, Directory, Gateway, KeepAlive, Protocol,
    RequestBuffering, Root, Scripts,
};

pub const FASTCGI_KEYS: &[&str] = &[
    "fastcgi",
    "scripts",
    "script-suffix",
    "front-controller",
    "backend-root",
    "keep-alive",
    "env",
];
pub const CGI_KEYS: &[&str] = &["cgi", "max-processes", "run-timeout"];

const PHP_SUFFIX: &str = ".php";
const MAX_PROCESSES: u32 = 64;
const RUN_TIMEOUT: Duration = Duration::from_secs(3600);

pub fn fastcgi(
    value: Value<'_>,
    route: &mut Table<'_>,
    files: Option<&Directory>,
) -> Result<Action> {
    let base = value.document.resolve("");
    let members = proxy::members(value, |address| BackendConfig::at(address, &base))?;
    let root = match route.take("scripts") {
        Some(given) if given.as_bool() == Some(false) => None,
        Some(given) => Some(root(&given, route, files)?),
        None => files.map(|files| Arc::clone(&files.root)),
    };
    let mut scripts = root
        .map(|root| scripts(root, &[PHP_SUFFIX], route))
        .transpose()?;
    if let Some(scripts) = &mut scripts
        && let Some(seen_as) = route.get("backend-root", |value| value.parse(absolute))?
    {
        scripts.backend_root = Some(Path::new(&seen_as).components().collect());
    }
    let limits = BackendLimits {
        keep_alive: KeepAlive::FASTCGI,
        ..proxy::limits(route)?
    };
    Ok(Action::Gateway(Box::new(Gateway {
        backends: Backends {
            members,
            limits,
            health_check: None,
        },
        buffering: match proxy::buffers_requests(route)?.unwrap_or(true) {
            true => RequestBuffering::UnlessFull,
            false => RequestBuffering::UnlessSized,
        },
        scripts,
        variables: variables(route)?,
        protocol: Protocol::FastCgi {
            keep_alive: route.flag("keep-alive")?,
        },
    })))
}

pub fn cgi(value: Value<'_>, route: &mut Table<'_>, files: Option<&Directory>) -> Result<Action> {
    let path = value.path()?;
    let scripts = if path.is_dir() {
        Some(scripts(root(&value, route, files)?, &[], route)?)
    } else {
        access(&path, Access::EXEC_OK)
            .map_err(|error| value.error(format_args!("cannot run {}: {error}", path.display())))?;
        None
    };
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    if let (Some(scripts), Some(files)) = (&scripts, files)
        && scripts.suffixes.is_empty()
        && real(&files.root.path).starts_with(real(&path))
    {
        return Err(
            value.error("it holds the route's `files`, so `script-suffix` must tell them apart")
        );
    }
    if let Some(given) = route.take("connect-timeout") {
        return Err(given.error("there is no connection to a CGI script"));
    }
    if let Some(given) = route.take("buffer-requests") {
        return Err(
            given.error("a CGI script reads its body from a file, so it is always buffered")
        );
    }
    let limits = proxy::limits(route)?;
    let most = route.get("max-processes", |value| value.number(1..=100_000))?;
    let one = |kind, max_in_flight| Backends {
        members: vec![BackendConfig::program(kind, &path)],
        limits: BackendLimits {
            max_in_flight,
            ..limits
        },
        health_check: None,
    };
    let run_timeout = route.get("run-timeout", |value| value.parse(duration))?;
    Ok(Action::Gateway(Box::new(Gateway {
        backends: one("cgi", limits.max_in_flight),
        buffering: RequestBuffering::Always,
        scripts,
        variables: variables(route)?,
        protocol: Protocol::Cgi(Box::new(Cgi {
            processes: one(
                "cgi-processes",
                NonZeroUsize::new(most.unwrap_or(MAX_PROCESSES) as usize),
            ),
            run_timeout: run_timeout.unwrap_or(RUN_TIMEOUT),
            path,
        })),
    })))
}

fn root(value: &Value<'_>, route: &mut Table<'_>, files: Option<&Directory>) -> Result<Arc<Root>> {
    let follow_symlinks = match files {
        Some(files) => files.root.follow_symlinks,
        None => route.flag("follow-symlinks")?,
    };
    let root = Root::new(value.path()?, follow_symlinks);
    root.check()
        .map_err(|error| value.error(format_args!("{error:#}")))?;
    Ok(root)
}

/// Where suffixes are usual, so is a front controller.
fn scripts(root: Arc<Root>, default_suffixes: &[&str], route: &mut Table<'_>) -> Result<Scripts> {
    let suffixes: Vec<String> = match route.take("script-suffix") {
        Some(given) if given.list().is_empty() => return Err(given.error("the list is empty")),
        Some(given) => given
            .list()
            .iter()
            .map(|one| one.parse(suffix))
            .collect::<Result<_>>()?,
        None => default_suffixes
            .iter()
            .map(|&suffix| suffix.into())
            .collect(),
    };
    let mut scripts = Scripts {
        backend_root: None,
        index: Vec::from_iter(
            suffixes
                .iter()
                .map(|it| format!("index{it}").into_bytes().into()),
        ),
        root,
        suffixes,
        front_controller: None,
    };
    scripts.front_controller = match route.take("front-controller") {
        Some(given) if given.as_bool() == Some(false) => None,
        Some(given) => Some(given.parse(|name| front_controller(name, &scripts))?),
        None => {
            (!default_suffixes.is_empty()).then(|| format!("/index{}", scripts.suffixes[0]).into())
        }
    };
    Ok(scripts)
}

fn suffix(text: &str) -> std::result::Result<String, &'static str> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_suffix = text.strip_prefix('.').is_some_and(is_name);
    is_suffix
        .then(|| text.into())
        .ok_or("give a dot and then letters or digits, such as \".php\"")
}

fn front_controller(name: &str, scripts: &Scripts) -> std::result::Result<Vec<u8>, String> {
    let path = format!("/{}", name.trim_start_matches('/')).into_bytes();
    if name.contains("//")
        || name.contains('\0')
        || path::is_hidden(&path)
        || !scripts.may_be_named(&path)
    {
        return Err("give the path of a script within its directory, with its suffix".into());
    }
    if !scripts
        .root
        .path
        .join(name.trim_start_matches('/'))
        .is_file()
    {
        return Err(format!("{} has no such file", scripts.root.path.display()));
    }
    Ok(path)
}

fn absolute(text: &str) -> std::result::Result<String, &'static str> {
    let is_absolute = text.starts_with('/') && !text.contains('\0');
    is_absolute
        .then(|| text.into())
        .ok_or("give an absolute path")
}

fn variables(route: &mut Table<'_>) -> Result<Vec<(String, String)>> {
    let variable = |entry: &Value<'_>| {
        let is_allowed = |byte: u8| byte.is_ascii_graphic() && byte != b'=';
        if entry.key.is_empty() || !entry.key.bytes().all(is_allowed) {
            return Err(entry.error("this is not a variable's name"));
        }
        if entry.key == "CONTENT_LENGTH" {
            return Err(entry.error("the server sets this variable itself"));
        }
        match entry.literal()? {
            text if text.contains('\0') => Err(entry.error("a variable cannot hold a NUL")),
            text => Ok((entry.key.into(), text)),
        }
    };
    route
        .get("env", Value::entries)?
        .iter()
        .flatten()
        .map(variable)
        .collect()
}
