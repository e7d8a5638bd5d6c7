//! The request head, and the one check of its meaning, whichever HTTP version carried it.

use std::ops::Range;

use super::Version;
use super::lines::{MAX_METHOD_BYTES, TARGET_TOO_LONG, TOO_MANY_FIELDS};
use super::summary::Summary;
use super::target::{MALFORMED, Target};
use crate::syntax::{is_token, visible_span};
use crate::{FieldIndex, Fields, Framing, Limits, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    Options,
    Other,
}

/// A validated request head. It borrows its bytes; [`RequestHeadBuf`] owns them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead<'a> {
    pub method: Method,
    pub method_name: &'a str,
    /// As written. It has no spaces or control characters, but need not be UTF-8.
    pub target: &'a [u8],
    /// Still percent-encoded. It starts with `/`, except that it is `*` for `OPTIONS *`.
    pub path: &'a [u8],
    /// What follows the first `?`.
    pub query: Option<&'a [u8]>,
    /// The target's authority or else the Host field, with any port. Empty only on HTTP/1.0.
    pub host: &'a [u8],
    pub version: Version,
    /// The body's length: 0 if there is none, and `None` if only its end will tell.
    pub body_len: Option<u64>,
    /// The client allows another request on this connection.
    pub keep_alive: bool,
    /// The client has a body, and may wait for `100 Continue` before it sends it.
    pub expects_continue: bool,
    /// The client has no body, and would switch to a protocol that its Upgrade field names.
    pub asks_upgrade: bool,
    pub fields: Fields<'a>,
}

/// A copy of a request head, for a request that outlives the buffer that it arrived in.
#[derive(Clone, Debug)]
pub struct RequestHeadBuf {
    /// The fields' bytes, then the parts.
    bytes: Vec<u8>,
    index: FieldIndex,
    /// The method's name, target, path, query and host.
    parts: [Range<usize>; 5],
    has_query: bool,
    method: Method,
    version: Version,
    body_len: Option<u64>,
    keep_alive: bool,
    expects_continue: bool,
    asks_upgrade: bool,
}

impl<'a> RequestHead<'a> {
    /// A head whose parts no HTTP/1 parser has seen. They are held to the same rules, so whatever
    /// passes can be written to an HTTP/1 back end. `may_have_body` says that the protocol itself
    /// frames a body, as HTTP/2 does.
    pub fn new(
        method: &'a [u8],
        target: &'a [u8],
        version: Version,
        fields: Fields<'a>,
        may_have_body: bool,
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        if !is_token(method) || method.len() > MAX_METHOD_BYTES {
            return Err(Refusal::malformed("malformed method"));
        } else if target.len() > limits.target_bytes {
            return Err(TARGET_TOO_LONG);
        } else if visible_span(target) != target.len() {
            return Err(MALFORMED);
        } else if fields.iter().len() > limits.fields {
            return Err(TOO_MANY_FIELDS);
        } else if !fields.are_well_formed() {
            return Err(Refusal::malformed("malformed field"));
        }
        let mut request = Self::interpret(method, target, version, fields, limits)?;
        if may_have_body && !fields.contains("content-length") {
            request.body_len = None;
            request.expects_continue = fields.contains("expect");
        }
        Ok(request)
    }

    /// Judges the meaning of parts whose syntax has been checked.
    #[inline(always)]
    pub(super) fn interpret(
        method: &'a [u8],
        target: &'a [u8],
        version: Version,
        fields: Fields<'a>,
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        let (method, method_name) = match method {
            b"GET" => (Method::Get, "GET"),
            b"HEAD" => (Method::Head, "HEAD"),
            b"OPTIONS" => (Method::Options, "OPTIONS"),
            token => (Method::Other, str::from_utf8(token).unwrap_or_default()),
        };
        let mut summary = Summary::default();
        for (name, value) in fields.iter() {
            summary.note(name, value);
        }
        let parts = Target::parse(method_name, target)?;
        let host = summary.host(version)?;
        let body_len = summary.request_body_len(version, limits)?;
        let has_body = body_len != Some(0);
        Ok(Self {
            method,
            method_name,
            target,
            path: parts.path,
            query: parts.query,
            host: parts.authority.unwrap_or(host),
            version,
            body_len,
            keep_alive: summary.keep_alive(version),
            expects_continue: summary.expects_continue(version)? && has_body,
            asks_upgrade: summary.asks_upgrade(version) && !has_body && fields.contains("upgrade"),
            fields,
        })
    }

    #[inline]
    pub fn has_body(&self) -> bool {
        self.body_len != Some(0)
    }

    /// How HTTP/1 frames the body.
    pub fn framing(&self) -> Framing {
        match self.body_len {
            Some(0) => Framing::None,
            Some(len) => Framing::Length(len),
            None => Framing::Chunked,
        }
    }
}

impl PartialEq for RequestHeadBuf {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl RequestHeadBuf {
    pub fn new(request: &RequestHead<'_>) -> Self {
        let parts = [
            request.method_name.as_bytes(),
            request.target,
            request.path,
            request.query.unwrap_or_default(),
            request.host,
        ];
        let parts_len: usize = parts.iter().map(|part| part.len()).sum();
        let mut bytes = Vec::with_capacity(request.fields.bytes.len() + parts_len);
        bytes.extend_from_slice(request.fields.bytes);
        Self {
            parts: parts.map(|part| {
                bytes.extend_from_slice(part);
                bytes.len() - part.len()..bytes.len()
            }),
            bytes,
            index: request.fields.index.clone(),
            has_query: request.query.is_some(),
            method: request.method,
            version: request.version,
            body_len: request.body_len,
            keep_alive: request.keep_alive,
            expects_continue: request.expects_continue,
            asks_upgrade: request.asks_upgrade,
        }
    }

    pub fn get(&self) -> RequestHead<'_> {
        let [method, target, path, query, host] = self.parts.clone().map(|part| &self.bytes[part]);
        RequestHead {
            method: self.method,
            method_name: str::from_utf8(method).unwrap_or_default(),
            target,
            path,
            query: self.has_query.then_some(query),
            host,
            version: self.version,
            body_len: self.body_len,
            keep_alive: self.keep_alive,
            expects_continue: self.expects_continue,
            asks_upgrade: self.asks_upgrade,
            fields: Fields {
                bytes: &self.bytes[..self.parts[0].start],
                index: &self.index,
            },
        }
    }
}
