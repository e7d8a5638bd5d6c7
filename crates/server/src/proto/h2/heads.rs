//! Converts between the `h2` crate's heads and ours.

use bytes::Bytes;
use highwater_http::{FieldLines, FieldsBuf, Limits, Refusal, Request, Status, Version};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};

use crate::message::Response;
use crate::proto::encode::Encoder;

const MALFORMED: Refusal = Refusal::new(Status::BAD_REQUEST, "malformed request target");
const TWO_HOSTS: Refusal = Refusal::new(Status::BAD_REQUEST, "Host differs from :authority");
/// RFC 9113 section 8.2.1, which `h2` leaves to us.
const PADDED: Refusal = Refusal::new(
    Status::BAD_REQUEST,
    "a field's value starts or ends with white space",
);

/// `h2` has refused HTTP/1's framing fields. `fields` is scratch space.
pub fn request<'a>(
    parts: &'a Parts,
    has_body: bool,
    fields: &'a mut FieldsBuf,
    limits: &Limits,
) -> Result<Request<'a>, Refusal> {
    let authority = parts.uri.authority().map(|it| it.as_str().as_bytes());
    let target = match parts.uri.path_and_query().map(|it| it.as_str().as_bytes()) {
        _ if parts.method == Method::CONNECT => authority.ok_or(MALFORMED)?,
        Some(path @ ([b'/', ..] | b"*")) => path,
        _ => return Err(MALFORMED),
    };
    fields.clear();
    if let Some(authority) = authority {
        fields.push(b"host", authority);
    }
    let mut has_cookies = false;
    for (name, value) in &parts.headers {
        if let [b' ' | b'\t', ..] | [.., b' ' | b'\t'] = value.as_bytes() {
            return Err(PADDED);
        }
        match authority {
            Some(authority) if name == header::HOST => {
                if !authority.eq_ignore_ascii_case(value.as_bytes()) {
                    return Err(TWO_HOSTS);
                }
            }
            _ if name == header::COOKIE => has_cookies = true,
            _ => fields.push(name.as_ref(), value.as_bytes()),
        }
    }
    if has_cookies {
        // RFC 9113 section 8.2.3.
        let crumbs = parts.headers.get_all(header::COOKIE).iter();
        let crumbs: Vec<&[u8]> = crumbs.map(HeaderValue::as_bytes).collect();
        fields.push(b"cookie", &crumbs.join(&b"; "[..]));
    }
    let method = parts.method.as_str().as_bytes();
    Request::new(
        method,
        target,
        Version::Http2,
        fields.fields(),
        has_body,
        limits,
    )
}

pub fn lines_of(fields: &HeaderMap) -> Bytes {
    let mut lines = Vec::new();
    for (name, value) in fields {
        lines.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    lines.into()
}

/// The head for content of length `len`, if that is known.
pub fn response(response: &Response, len: Option<u64>, encoder: &Encoder) -> http::Response<()> {
    let mut head = interim(response.status, &response.fields);
    let fields = head.headers_mut();
    if let Ok(header::Entry::Vacant(entry)) = fields.try_entry(header::DATE) {
        let _ = entry.try_insert(encoder.date_value());
    }
    if let Some(len) = len.filter(|_| response.status.has_body()) {
        let _ = fields.try_insert(header::CONTENT_LENGTH, len.into());
    }
    head
}

pub fn interim(status: Status, lines: &Bytes) -> http::Response<()> {
    let mut head = http::Response::new(());
    *head.status_mut() = StatusCode::from_u16(status.0).unwrap_or(StatusCode::BAD_GATEWAY);
    *head.headers_mut() = map_of(lines);
    head
}

/// Leaves out what HTTP/2 forbids (RFC 9113 section 8.2.2).
pub fn map_of(lines: &Bytes) -> HeaderMap {
    const FOR_HTTP1: [&str; 6] = [
        "connection",
        "keep-alive",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    let mut fields = HeaderMap::with_capacity(12);
    for (name, value) in FieldLines(lines).iter() {
        if let Ok(name) = HeaderName::from_bytes(name)
            && !FOR_HTTP1.contains(&name.as_str())
            && let Ok(value) = HeaderValue::from_maybe_shared(lines.slice_ref(value))
        {
            let _ = fields.try_append(name, value);
        }
    }
    fields
}
