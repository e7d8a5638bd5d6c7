//! Request and response heads, RFC 9112 sections 2 to 6.
//!
//! Syntax is checked byte by byte, in order, and meaning only once the head is whole. So garbage is
//! refused as soon as it is seen, and the verdict never depends on how the bytes were split.

mod lines;
mod summary;
mod target;

use crate::{Fields, Framing, Limits, Refusal, Status};
use lines::Cursor;
use summary::Summary;
use target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    /// Also any later HTTP/1.x, as RFC 9110 section 2.5 asks.
    Http11,
}

impl Version {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    Options,
    Other,
}

/// A validated request head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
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
    pub framing: Framing,
    pub keep_alive: bool,
    /// The client has a body, and may wait for `100 Continue` before it sends it.
    pub expects_continue: bool,
    /// The client has no body, and would switch to a protocol that its Upgrade field names.
    pub asks_upgrade: bool,
    pub fields: Fields<'a>,
}

/// A validated response head, interim or final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseHead<'a> {
    pub status: Status,
    pub version: Version,
    pub framing: Framing,
    pub keep_alive: bool,
    pub fields: Fields<'a>,
}

/// Finds the head at the start of a growing buffer.
///
/// After `Ok(None)`, call again with the same bytes and more. The scanner goes on where it stopped,
/// so a head that arrives a byte at a time costs linear time. After any other result it is ready
/// for a new head. It never asks for more once it has been given [`Limits::head_bytes`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HeadScanner(Cursor);

impl HeadScanner {
    /// The request at the start of `input`, and the length of its head.
    #[inline(always)]
    pub fn request<'a>(
        &mut self,
        input: &'a [u8],
        limits: &Limits,
    ) -> Result<Option<(Request<'a>, usize)>, Refusal> {
        let start_line = |cursor: &mut Cursor, input| cursor.request_line(input, limits);
        let mut summary = Summary::default();
        let Some((line, len)) = self.0.head(input, limits, start_line, &mut summary)? else {
            return Ok(None);
        };

        let (method, method_name) = match line.method {
            b"GET" => (Method::Get, "GET"),
            b"HEAD" => (Method::Head, "HEAD"),
            b"OPTIONS" => (Method::Options, "OPTIONS"),
            token => (Method::Other, str::from_utf8(token).unwrap_or_default()),
        };
        let target = Target::parse(method_name, line.target)?;
        let host = summary.host(line.version)?;
        let framing = summary.request_framing(line.version, limits)?;
        let request = Request {
            method,
            method_name,
            target: line.target,
            path: target.path,
            query: target.query,
            host: target.authority.unwrap_or(host),
            version: line.version,
            framing,
            keep_alive: summary.keep_alive(line.version),
            expects_continue: summary.expects_continue(line.version)? && framing != Framing::None,
            asks_upgrade: summary.asks_upgrade(line.version) && framing == Framing::None,
            fields: summary.fields,
        };
        Ok(Some((request, len)))
    }

    /// The response at the start of `input`, and the length of its head.
    ///
    /// A refusal has status 502, which is what a gateway would tell its own client.
    pub fn response<'a>(
        &mut self,
        input: &'a [u8],
        to_head_request: bool,
        limits: &Limits,
    ) -> Result<Option<(ResponseHead<'a>, usize)>, Refusal> {
        let bad_gateway = |refusal: Refusal| Refusal::new(Status::BAD_GATEWAY, refusal.reason);
        let mut summary = Summary::default();
        let head = self
            .0
            .head(input, limits, Cursor::status_line, &mut summary);
        let Some(((version, status), len)) = head.map_err(bad_gateway)? else {
            return Ok(None);
        };

        let framing = if to_head_request || !status.has_body() {
            Framing::None
        } else {
            let declared = summary.framing(version).map_err(bad_gateway)?;
            declared.unwrap_or(Framing::UntilClose)
        };
        let head = ResponseHead {
            status,
            version,
            framing,
            keep_alive: summary.keep_alive(version) && framing != Framing::UntilClose,
            fields: summary.fields,
        };
        Ok(Some((head, len)))
    }
}
