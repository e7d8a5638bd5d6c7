//! Forward authentication: a service is shown each request's head, and only its 2xx lets the request
//! go on. This is nginx's `auth_request` and Caddy's `forward_auth`.

use std::cell::RefCell;
use std::rc::Rc;

use highwater_http::forwarded::is_forwarding_field;
use highwater_http::hop::{HopByHop, is_one_of};
use highwater_http::{FieldLines, FieldsBuf, Method, Refusal, RequestHead, Status, path};

use super::application::request_info;
use super::local_redirect::NO_LIMITS;
use super::{Service, accel_redirect};
use crate::config::ForwardAuth;
use crate::handler::proxy;
use crate::message::{Body, ClientInfo, RequestContext, Response, Trace, write_uri};
use crate::routing::Matched;

/// These are about the body or the page, or the service would take them for our word.
const DROPPED_FIELDS: [&[u8]; 12] = [
    b"content-encoding",
    b"content-type",
    b"expect",
    b"host",
    b"if-match",
    b"if-modified-since",
    b"if-none-match",
    b"if-range",
    b"if-unmodified-since",
    b"range",
    b"x-original-method",
    b"x-original-uri",
];

const NO_VERDICT: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the authentication service gave no verdict",
);
const SIGN_IN: Refusal = Refusal::new(Status::FOUND, "sign in first");

impl Service {
    /// Notes in the trace what the service has said of the client. The error is the client's answer.
    pub(super) async fn authenticate(
        &self,
        auth: &ForwardAuth,
        ctx: &RequestContext<'_>,
        matched: &Matched<'_>,
    ) -> Result<(), Response> {
        let uri = unambiguous_uri(&ctx.request, matched);
        let url = [
            ctx.client_info.scheme().as_bytes(),
            b"://",
            ctx.request.host,
            &uri,
        ]
        .concat();
        let answer = self.ask_service(auth, ctx, matched, &uri, &url).await;
        let (lines, trace) = (FieldLines(&answer.fields), &mut *ctx.trace.borrow_mut());
        trace.is_turned_away = !(200..300).contains(&answer.status.0);
        match (answer.status.0, &auth.sign_in) {
            (200..=299, _) => {
                note_principal(auth, lines, trace);
                carry_cookies(lines, trace);
                Ok(())
            }
            (401, Some(page)) if can_sign_in(&ctx.request) => {
                carry_cookies(lines, trace);
                Err(sign_in(
                    page,
                    if page.starts_with('/') { &uri } else { &url },
                ))
            }
            (301..=303 | 307 | 308 | 401 | 403 | 429, _) => {
                let mut fields = Vec::new();
                lines.copy_if(&mut fields, |name, _| {
                    !name.eq_ignore_ascii_case(accel_redirect::FIELD.as_bytes())
                });
                Err(Response {
                    fields: fields.into(),
                    ..answer
                })
            }
            // The proxy's own, for a service that is down or overloaded.
            _ if matches!(answer.body, Body::Refusal(_)) => Err(answer),
            (status, _) => {
                let url = &auth.url;
                (self.auth_failures).post(format_args!(
                    "the authentication service {url} answered {status}"
                ));
                Err(Response::refusal(NO_VERDICT))
            }
        }
    }

    async fn ask_service(
        &self,
        auth: &ForwardAuth,
        ctx: &RequestContext<'_>,
        matched: &Matched<'_>,
        uri: &[u8],
        url: &[u8],
    ) -> Response {
        let fields = fields_for(auth, &ctx.request, uri, url);
        let (target, version) = (auth.target.as_bytes(), ctx.request.version);
        let Ok(request) =
            RequestHead::new(b"GET", target, version, fields.fields(), false, &NO_LIMITS)
        else {
            return Response::refusal(NO_VERDICT);
        };
        let request_id = Some(ctx.request_id());
        let trace = RefCell::new(Trace {
            request_id,
            ..ctx.trace.borrow().of_same_client()
        });
        let mut own = RequestContext {
            request,
            // The only forwarding fields left are ours.
            client_info: ClientInfo {
                is_forwarded: true,
                ..ctx.client_info
            },
            body: None,
            sender: ctx.sender,
            trace: &trace,
        };
        let (priority, route) = (matched.priority(), &auth.route);
        let matched = Matched {
            site: matched.site,
            route,
            overrides: 0,
            path: request.path,
            asked_path: request.path,
            raw_path: request.path,
            query: request.query,
        };
        let proxy = route.handler.proxy().expect("a service's route is a proxy");
        let mut info = request_info(&own, &matched);
        info.class.priority = priority;
        let (balancer, spool) = (self.balancers.of(&proxy.backends), &self.shared.state.spool);
        let answer = proxy::respond(proxy, &balancer, spool, &mut own, &matched, &info).await;
        if !(200..300).contains(&answer.status.0) {
            ctx.trace
                .borrow_mut()
                .take_backend_of(&mut trace.borrow_mut());
        }
        answer
    }
}

/// The service may have rules by path, so it must not read another path than we do.
fn unambiguous_uri(request: &RequestHead<'_>, matched: &Matched<'_>) -> Vec<u8> {
    let (mut normal, mut uri) = (Vec::new(), Vec::new());
    match request.path == matched.asked_path {
        true => normal.extend_from_slice(request.path),
        false => path::encode(matched.asked_path, &mut normal),
    }
    write_uri(&normal, request.query, &mut uri);
    uri
}

/// The client's fields, and the request's line as services expect it from Traefik and from nginx.
fn fields_for(auth: &ForwardAuth, request: &RequestHead<'_>, uri: &[u8], url: &[u8]) -> FieldsBuf {
    let hop = HopByHop::of(request.fields.named("connection"));
    let kept = request.fields.iter().filter(|(name, _)| {
        !(hop.contains(name) || is_forwarding_field(name) || is_one_of(name, &DROPPED_FIELDS))
    });
    let method = request.method_name.as_bytes();
    let ours = [
        ("Host", auth.host.as_bytes()),
        ("X-Forwarded-Host", request.host),
        ("X-Forwarded-Method", method),
        ("X-Forwarded-Uri", uri),
        ("X-Original-Method", method),
        ("X-Original-URI", uri),
        ("X-Original-URL", url),
    ];
    let ours = ours.map(|(name, value)| (name.as_bytes(), value));
    ours.into_iter().chain(kept).collect()
}

fn note_principal(auth: &ForwardAuth, answer: FieldLines<'_>, trace: &mut Trace) {
    let principal = Rc::make_mut(trace.principal.get_or_insert_default());
    for name in &auth.copied_fields {
        principal
            .fields
            .retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        principal.fields.push((name.clone(), None));
        let values = answer.named(name).filter(|value| !value.is_empty());
        (principal.fields).extend(values.map(|value| (name.clone(), Some(value.into()))));
    }
    let names_user = |name: &str| {
        let name = name.to_ascii_lowercase();
        name.ends_with("user") || name.ends_with("username")
    };
    let user = principal.values().find(|(name, _)| names_user(name));
    principal.user = user.map(|(_, value)| value.into());
}

/// A service renews or ends a session by a cookie, which has to reach the client.
fn carry_cookies(answer: FieldLines<'_>, trace: &mut Trace) {
    answer.copy_if(&mut trace.carried_fields, |name, _| {
        name.eq_ignore_ascii_case(b"set-cookie")
    });
}

/// A redirect would lose a request's body, and means nothing to a client with a token.
fn can_sign_in(request: &RequestHead<'_>) -> bool {
    matches!(request.method, Method::Get | Method::Head)
        && !request.asks_upgrade
        && !request.fields.contains("authorization")
}

fn sign_in(page: &str, return_to: &[u8]) -> Response {
    let separator = if page.contains('?') { '&' } else { '?' };
    let return_to = String::from_iter(form_urlencoded::byte_serialize(return_to));
    let location = format!("{page}{separator}rd={return_to}");
    Response::refusal(SIGN_IN)
        .with_field("Location", location.as_bytes())
        .with_field("Cache-Control", b"no-store")
}
