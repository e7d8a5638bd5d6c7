//! Between `h2`'s heads and ours. A request is spelt as HTTP/1.1, so that one parser judges both
//! protocols and a back end is sent nothing that it could frame differently.

use bytes::Bytes;
use highwater_http::{FieldLines, Refusal, Status};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};

use crate::message::Response;
use crate::proto::encode::Encoder;

pub const MALFORMED: Refusal = Refusal::new(Status::BAD_REQUEST, "malformed request target");
const TWO_HOSTS: Refusal = Refusal::new(Status::BAD_REQUEST, "Host differs from :authority");
/// RFC 9113 section 8.2.1, which `h2` leaves to us.
const PADDED: Refusal = Refusal::new(
    Status::BAD_REQUEST,
    "a field's value starts or ends with white space",
);

/// `h2` has checked that no name or value holds a line break, and refused HTTP/1's framing fields.
pub fn spell(parts: &Parts, has_body: bool, out: &mut Vec<u8>) -> Result<(), Refusal> {
    let authority = parts.uri.authority().map(|it| it.as_str().as_bytes());
    let target = match parts.uri.path_and_query().map(|it| it.as_str().as_bytes()) {
        _ if parts.method == Method::CONNECT => authority.ok_or(MALFORMED)?,
        Some(path @ ([b'/', ..] | b"*")) => path,
        _ => return Err(MALFORMED),
    };
    out.clear();
    for part in [
        parts.method.as_str().as_bytes(),
        b" ",
        target,
        b" HTTP/1.1\r\n",
    ] {
        out.extend_from_slice(part);
    }
    if let Some(authority) = authority {
        write_line("host", authority, out);
    }
    let (mut has_cookies, mut has_length) = (false, false);
    for (name, value) in &parts.headers {
        if let [b' ' | b'\t', ..] | [.., b' ' | b'\t'] = value.as_bytes() {
            return Err(PADDED);
        }
        has_length |= name == header::CONTENT_LENGTH;
        match authority {
            Some(authority) if name == header::HOST => {
                if !authority.eq_ignore_ascii_case(value.as_bytes()) {
                    return Err(TWO_HOSTS);
                }
            }
            _ if name == header::COOKIE => has_cookies = true,
            _ => write_line(name.as_str(), value.as_bytes(), out),
        }
    }
    if has_cookies {
        // RFC 9113 section 8.2.3.
        let crumbs = parts.headers.get_all(header::COOKIE).iter();
        let crumbs: Vec<&[u8]> = crumbs.map(HeaderValue::as_bytes).collect();
        write_line("cookie", &crumbs.join(&b"; "[..]), out);
    }
    if has_body && !has_length {
        write_line("transfer-encoding", b"chunked", out);
    }
    out.extend_from_slice(b"\r\n");
    Ok(())
}

pub fn lines_of(fields: &HeaderMap) -> Bytes {
    let mut lines = Vec::new();
    for (name, value) in fields {
        write_line(name.as_str(), value.as_bytes(), &mut lines);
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

fn write_line(name: &str, value: &[u8], out: &mut Vec<u8>) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}
