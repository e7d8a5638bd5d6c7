//! What a site does about HTTPS before any route is looked at, and after.

use bytes::Bytes;
use highwater_http::{Method, Refusal, RequestHead, Status};

use crate::config::{Certificate, ClientAuth, Https, host_name};
use crate::message::{ClientInfo, Response, Trace};
use crate::tls::CertificateStore;

const CHALLENGES: &[u8] = b"/.well-known/acme-challenge/";
const NO_HOST: Refusal = Refusal::new(
    Status::BAD_REQUEST,
    "this site is served over HTTPS, and the request names no host to redirect to",
);
/// RFC 9110, section 7.4. HTTP/2's `:scheme` is not held to that: a balancer that ends TLS and
/// passes the bytes on leaves it `https`, and cannot be trusted with forwarded fields.
const NOT_SECURE: Refusal = Refusal::new(
    Status::MISDIRECTED_REQUEST,
    "the target is an https URL, and the connection is not secure",
);
const NO_CERTIFICATE: Refusal =
    Refusal::new(Status::FORBIDDEN, "this site needs a client certificate");
/// A browser that has reused another site's connection then opens a new one.
const OTHER_HANDSHAKE: Refusal = Refusal::new(
    Status::MISDIRECTED_REQUEST,
    "this site asks for client certificates, and the connection was made for another",
);

/// The answer to an ACME challenge, a redirect, or a refusal.
#[inline]
pub fn intercept(
    https: &Https,
    certificates: &CertificateStore,
    request: &RequestHead<'_>,
    client_info: ClientInfo,
) -> Option<Response> {
    if !request.target.starts_with(b"/") && is_misdirected(request.target, client_info) {
        return Some(Response::refusal(NOT_SECURE));
    }
    if matches!(https.certificate, Certificate::Managed)
        && let Some(text) = (request.path.strip_prefix(CHALLENGES))
            .and_then(|token| certificates.http_answer(token))
    {
        return Some(Response::text(Status::OK, text.into()));
    }
    let port = https.redirect.filter(|_| !client_info.is_secure)?;
    Some(redirect(request, port))
}

/// Accepts the connection's certificate as the request's principal, if the site asks for one.
pub fn check_certificate(
    auth: &ClientAuth,
    client_info: ClientInfo,
    trace: &mut Trace,
) -> Result<(), Refusal> {
    match &trace.certificate {
        Some(it) if it.verifier_id == auth.verifier.id => trace.principal = it.principal.clone(),
        None if !client_info.is_secure || client_info.is_forwarded => {}
        _ => return Err(OTHER_HANDSHAKE),
    }
    (auth.is_optional || trace.principal.is_some())
        .then_some(())
        .ok_or(NO_CERTIFICATE)
}

/// The field is for secure responses only (RFC 6797, section 7.2).
#[inline]
pub fn finish(https: &Https, client_info: ClientInfo, response: Response) -> Response {
    match &https.hsts {
        Some(value) if client_info.is_secure => {
            response.with_field("Strict-Transport-Security", value.as_bytes())
        }
        _ => response,
    }
}

#[cold]
fn is_misdirected(target: &[u8], client_info: ClientInfo) -> bool {
    let is_https = |start: &[u8]| start.eq_ignore_ascii_case(b"https://");
    target.get(..8).is_some_and(is_https) && !client_info.is_secure && !client_info.is_forwarded
}

fn redirect(request: &RequestHead<'_>, port: u16) -> Response {
    let mut location = [b"https://", host_name(request.host)].concat();
    if location.ends_with(b"/") {
        return Response::refusal(NO_HOST);
    } else if port != 443 {
        location.extend(format!(":{port}").bytes());
    }
    if request.path.starts_with(b"/") {
        location.extend(request.path);
    }
    if let Some(query) = request.query {
        location.extend([b"?", query].concat());
    }
    // After a 301 a client may turn any method into GET.
    let status = match request.method {
        Method::Get | Method::Head => Status::MOVED_PERMANENTLY,
        _ => Status::PERMANENT_REDIRECT,
    };
    Response::text(status, Bytes::new()).with_field("Location", &location)
}
