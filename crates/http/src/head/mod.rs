//! Request and response heads: the types that every HTTP version fills, and HTTP/1's parser
//! (RFC 9112 sections 2 to 6).
//!
//! Syntax is checked byte by byte, in order, and meaning only once the head is whole. So garbage is
//! refused as soon as it is seen, and the result never depends on how the bytes were split.

mod lines;
mod request;
mod summary;
mod target;

use std::ops::Range;

use crate::{FieldIndex, FieldLines, Fields, Framing, Limits, Refusal, Status};
use lines::{Cursor, LineEnds};
pub use request::{Method, RequestHead, RequestHeadBuf};
use summary::Summary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    /// Also any later HTTP/1.x, as RFC 9110 section 2.5 asks.
    Http11,
    Http2,
}

impl Version {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
        }
    }
}

/// A validated response head, interim or final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseHead<'a> {
    pub status: Status,
    pub version: Version,
    pub framing: Framing,
    pub keep_alive: bool,
    pub fields: FieldLines<'a>,
}

/// Finds the head at the start of a growing buffer.
///
/// After `Ok(None)`, call again with the same bytes and more. The scanner goes on where it stopped,
/// so a head that arrives a byte at a time costs linear time. After any other result it is ready
/// for a new head. It never asks for more once it has been given [`Limits::head_bytes`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HeadScanner(Cursor);

impl HeadScanner {
    /// The request at the start of `input`, and the length of its head. `index` is scratch space.
    #[inline(always)]
    pub fn request<'a>(
        &mut self,
        input: &'a [u8],
        limits: &Limits,
        index: &'a mut FieldIndex,
    ) -> Result<Option<(RequestHead<'a>, usize)>, Refusal> {
        index.clear();
        let start_line = |cursor: &mut Cursor, input| cursor.request_line(input, limits);
        let on_field = |name, value| index.push(input, name, value);
        let Some(head) = self
            .0
            .head(input, limits, LineEnds::Crlf, start_line, on_field)?
        else {
            return Ok(None);
        };
        let (line, bytes) = (head.start_line, &input[..head.len]);
        let fields = Fields { bytes, index };
        let request =
            RequestHead::interpret(line.method, line.target, line.version, fields, limits)?;
        Ok(Some((request, head.len)))
    }

    /// The response at the start of `input`, and the length of its head.
    ///
    /// A request is held to the letter, because a proxy in front may have framed it differently. A
    /// response has no such reader, so whatever has only one meaning is accepted.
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
        let on_field =
            |name: Range<usize>, value: Range<usize>| summary.note(&input[name], &input[value]);
        let head = self.0.head(
            input,
            limits,
            LineEnds::CrlfOrLf,
            Cursor::status_line,
            on_field,
        );
        let Some(head) = head.map_err(bad_gateway)? else {
            return Ok(None);
        };
        let ((version, status), len) = (head.start_line, head.len);
        let framing = if to_head_request || !status.has_body() {
            Framing::None
        } else {
            let declared = summary.response_framing(version).map_err(bad_gateway)?;
            declared.unwrap_or(Framing::UntilClose)
        };
        let head = ResponseHead {
            status,
            version,
            framing,
            keep_alive: summary.keep_alive(version) && framing != Framing::UntilClose,
            fields: FieldLines(head.field_lines),
        };
        Ok(Some((head, len)))
    }
}
