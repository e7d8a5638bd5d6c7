//! One recorded request, and what of it may be sent.

use std::fs;
use std::path::PathBuf;

use http::Method;
use http::header::{HeaderName, HeaderValue};

use super::timestamp::Timestamp;
use super::{Parsed, Selection};
use crate::results::Skip;
use crate::workload::Call;
use crate::workload::template::encode_target;

/// The header fields that belong to one connection or frame a message. They are never copied.
pub const CONNECTION_FIELDS: [&str; 11] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// A header whose name holds one of these is taken for a credential.
const SECRET: [&str; 12] = [
    "auth",
    "cookie",
    "credential",
    "csrf",
    "jwt",
    "key",
    "passw",
    "secret",
    "session",
    "signature",
    "token",
    "xsrf",
];
const MAX_BODY_BYTES: u64 = 16 << 20;

/// A line of a log, a target of a list, or an entry of a HAR file.
#[derive(Clone)]
pub struct Item {
    /// The number of its line or entry, from 1.
    pub at: u64,
    /// What to show if it is left out.
    pub text: Vec<u8>,
    pub entry: Parsed,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub call: Call,
    pub time: Option<Timestamp>,
    pub status: Option<u16>,
    pub reply_bytes: Option<u64>,
    pub(super) host: Option<String>,
    pub(super) body_file: Option<PathBuf>,
    /// The request had a body, and the file does not hold all of it.
    pub(super) lacks_body: bool,
    /// A list's path and query as written, if they have a placeholder.
    pub(super) target_template: Option<String>,
}

impl Entry {
    /// From a method and a path or an HTTP URL, of which only the path and query are ever sent.
    pub(super) fn new(method: &[u8], url: &[u8]) -> Parsed {
        let method = Some(method).filter(|name| name.iter().all(u8::is_ascii_uppercase));
        let method = method.and_then(|name| Method::from_bytes(name).ok());
        let method = method.ok_or(Skip::BadRequest)?;
        let url = url.split(|&byte| byte == b'#').next().unwrap_or(url);
        let (authority, path) = match after_scheme(url) {
            _ if method == Method::CONNECT => return Err(Skip::BadRequest),
            Some(rest) => {
                let end = rest.iter().position(|byte| b"/?".contains(byte));
                rest.split_at(end.unwrap_or(rest.len()))
            }
            None if url.starts_with(b"/") => (&[][..], url),
            None => return Err(Skip::BadRequest),
        };
        let mut target = Vec::from(if path.starts_with(b"/") { "" } else { "/" });
        encode_target(path, &mut target);
        let target = String::from_utf8(target).map_err(|_| Skip::BadRequest)?;
        let has_placeholder = memchr::memmem::find(path, b"{{").is_some();
        let slash = if path.starts_with(b"/") { "" } else { "/" };
        Ok(Self {
            target_template: has_placeholder
                .then(|| format!("{slash}{}", String::from_utf8_lossy(path))),
            call: Call {
                method,
                ..Call::get(target)
            },
            host: (!authority.is_empty()).then(|| host_of(&String::from_utf8_lossy(authority))),
            ..Self::default()
        })
    }

    /// Says whether it is a valid field. One that is never sent is dropped.
    pub(super) fn add_header(&mut self, name: &[u8], value: &[u8]) -> bool {
        let (Ok(name), Ok(value)) = (
            HeaderName::from_bytes(name),
            HeaderValue::from_bytes(value.trim_ascii()),
        ) else {
            return false;
        };
        if !CONNECTION_FIELDS.contains(&name.as_str()) {
            self.call.headers.push((name, value));
        }
        true
    }

    /// Gives the body this media type, unless a header states one.
    pub(super) fn default_content_type(&mut self, media_type: &[u8]) {
        if self.content_type().is_none() && !media_type.is_empty() {
            self.add_header(b"content-type", media_type);
        }
    }

    pub(super) fn content_type(&self) -> Option<&str> {
        let mut headers = self.call.headers.iter();
        headers
            .find(|(name, _)| name == http::header::CONTENT_TYPE)?
            .1
            .to_str()
            .ok()
    }

    /// Applies the flags: leaves the entry out, or removes what may not be sent.
    pub(super) fn select(mut self, selection: &Selection) -> Parsed {
        if let (Some(wanted), Some(host)) = (&selection.only_host, &self.host)
            && host_of(wanted) != *host
        {
            return Err(Skip::OtherHost);
        }
        if !selection.all_methods && !matches!(self.call.method, Method::GET | Method::HEAD) {
            return Err(Skip::OtherMethod);
        }
        if !selection.keep_credentials {
            let headers = &mut self.call.headers;
            headers.retain(|(name, _)| !is_credential(name.as_str()));
        }
        if !selection.all_methods {
            self.call.body = None;
        } else if self.lacks_body {
            return Err(Skip::NoBody);
        } else if let Some(path) = self.body_file.take() {
            let fits = |file: fs::Metadata| file.is_file() && file.len() <= MAX_BODY_BYTES;
            let body = path.metadata().is_ok_and(fits).then(|| fs::read(path).ok());
            self.call.body = Some(body.flatten().ok_or(Skip::NoBody)?.into());
        }
        Ok(self)
    }
}

/// `name` is a header's, in lower case.
pub fn is_credential(name: &str) -> bool {
    SECRET.iter().any(|part| name.contains(part))
}

pub fn after_scheme(url: &[u8]) -> Option<&[u8]> {
    [&b"http://"[..], b"https://"].iter().find_map(|scheme| {
        let (start, rest) = url.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    })
}

/// Without the user and the port.
pub fn host_of(authority: &str) -> String {
    let parsed = authority.parse::<http::uri::Authority>();
    (parsed.as_ref().map_or(authority, |parsed| parsed.host())).to_ascii_lowercase()
}
