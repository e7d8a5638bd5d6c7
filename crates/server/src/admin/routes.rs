//! What each path answers.

use bytes::Bytes;
use highwater_http::{Method, Refusal, RequestHead, Status};

use super::access::Caller;
use super::{ServerView, metrics, settings, stats};
use crate::config::Text;
use crate::telemetry::status::State;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const NOT_FOUND: Refusal = Refusal::new(
    Status::NOT_FOUND,
    "the admin interface has /, /metrics, /stats, /settings, /purge, /healthz and /readyz",
);
const WRONG_METHOD: Refusal = Refusal::new(
    Status::METHOD_NOT_ALLOWED,
    "this path does not take that method",
);

pub struct Reply {
    pub status: Status,
    pub media_type: &'static str,
    /// The methods for an `Allow` field.
    pub allow: Option<&'static str>,
    pub body: Bytes,
}

enum Route {
    Health,
    Readiness,
    Metrics,
    Stats,
    Settings,
    File(&'static str, &'static str),
}

pub fn answer(view: &ServerView, caller: Caller, request: &RequestHead<'_>, body: &[u8]) -> Reply {
    try_answer(view, caller, request, body).unwrap_or_else(Reply::from)
}

fn try_answer(
    view: &ServerView,
    caller: Caller,
    request: &RequestHead<'_>,
    body: &[u8],
) -> Result<Reply, Refusal> {
    if request.path == b"/purge" {
        return purge(view, caller, request, body);
    }
    let route = Route::of(request.path).ok_or(NOT_FOUND)?;
    match (&route, request.method) {
        // Health probes may use any `Host`, since they reveal almost nothing.
        (Route::Health | Route::Readiness, Method::Get | Method::Head) => {}
        (_, Method::Get | Method::Head) => caller.may_read(request)?,
        (Route::Settings, _) if request.method_name == "POST" => {
            caller.may_tune(request)?;
            if let Err(why) = settings::change(&view.watch, body) {
                return Ok(Reply::new(Status::BAD_REQUEST, TEXT, why + "\n"));
            }
        }
        (Route::Settings, _) => return Ok(Reply::wrong_method("GET, HEAD, POST")),
        _ => return Ok(Reply::wrong_method("GET, HEAD")),
    }
    Ok(route.get(view))
}

/// The body has a URL on each line.
fn purge(
    view: &ServerView,
    caller: Caller,
    request: &RequestHead<'_>,
    body: &[u8],
) -> Result<Reply, Refusal> {
    const NO_URL: Refusal = Refusal::new(
        Status::BAD_REQUEST,
        "give whole URLs, one a line; a final * stands for any rest",
    );
    const FORKED: Refusal = Refusal::new(
        Status::CONFLICT,
        "this model's processes each have their own cache",
    );
    if request.method_name != "POST" {
        return Ok(Reply::wrong_method("POST"));
    }
    caller.may_tune(request)?;
    let text = Text::decode(body).lossy;
    let lines = text.lines().map(|line| line.trim().as_bytes());
    let urls: Vec<&[u8]> = lines.filter(|line| !line.is_empty()).collect();
    if urls.is_empty()
        || !urls
            .iter()
            .all(|url| url.starts_with(b"http") || *url == b"*")
    {
        return Err(NO_URL);
    } else if view.watch.dispatch.model.forks() {
        return Err(FORKED);
    }
    let purged: usize = urls
        .iter()
        .map(|url| view.state.response_cache.purge(url))
        .sum();
    Ok(Reply::new(
        Status::OK,
        JSON,
        format!("{{\"purged\":{purged}}}\n"),
    ))
}

impl Route {
    fn of(path: &[u8]) -> Option<Self> {
        Some(match path {
            b"/healthz" => Self::Health,
            b"/readyz" => Self::Readiness,
            b"/metrics" => Self::Metrics,
            b"/stats" => Self::Stats,
            b"/settings" => Self::Settings,
            b"/" => Self::File("text/html; charset=utf-8", include_str!("page/index.html")),
            b"/status.css" => {
                Self::File("text/css; charset=utf-8", include_str!("page/status.css"))
            }
            b"/status.js" => Self::File(SCRIPT, include_str!("page/status.js")),
            b"/backends.js" => Self::File(SCRIPT, include_str!("page/backends.js")),
            b"/table.js" => Self::File(SCRIPT, include_str!("page/table.js")),
            b"/chart.js" => Self::File(SCRIPT, include_str!("page/chart.js")),
            b"/units.js" => Self::File(SCRIPT, include_str!("page/units.js")),
            _ => return None,
        })
    }

    fn get(self, view: &ServerView) -> Reply {
        let json = |value: serde_json::Value| Reply::new(Status::OK, JSON, format!("{value}\n"));
        match self {
            Self::Health => Reply::new(Status::OK, TEXT, "ok\n"),
            Self::Readiness => match view.watch.state() {
                State::Serving => Reply::new(Status::OK, TEXT, "ready\n"),
                State::Starting => Reply::new(Status::SERVICE_UNAVAILABLE, TEXT, "starting\n"),
                State::Draining => Reply::new(Status::SERVICE_UNAVAILABLE, TEXT, "draining\n"),
            },
            Self::Metrics => Reply::new(Status::OK, PROMETHEUS, metrics::text(view)),
            Self::Stats => json(stats::document(view)),
            Self::Settings => json(settings::in_force(&view.watch).into_iter().collect()),
            Self::File(media_type, text) => Reply::new(Status::OK, media_type, text),
        }
    }
}

impl Reply {
    fn new(status: Status, media_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self {
            status,
            media_type,
            allow: None,
            body: body.into(),
        }
    }

    fn wrong_method(allow: &'static str) -> Self {
        Self {
            allow: Some(allow),
            ..WRONG_METHOD.into()
        }
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.status, TEXT, format!("{}\n", refusal.reason))
    }
}
