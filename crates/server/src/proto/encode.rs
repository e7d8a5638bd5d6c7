//! Writes a response as HTTP/1 bytes.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use highwater_http::{FieldLines, Framing, Method, RequestHead, Status, Version};
use highwater_io::Outgoing;

use crate::message::{Body, Response};

/// A body up to this size is copied behind its head. That costs less than the kernel's reading of
/// a vector.
const COPIED_BODY: usize = 2048;

/// One worker's encoder.
pub struct Encoder {
    copied_body: usize,
    date: DateField,
}

/// What a request decides about the form of its response.
#[derive(Clone, Copy)]
pub struct ResponseStyle {
    pub keep_alive: bool,
    version: Version,
    head_only: bool,
}

impl ResponseStyle {
    /// For a request that could not be understood.
    pub const CLOSING: Self = Self {
        keep_alive: false,
        version: Version::Http11,
        head_only: false,
    };

    #[inline]
    pub fn of(request: &RequestHead<'_>) -> Self {
        Self {
            keep_alive: request.keep_alive,
            version: request.version,
            head_only: request.method == Method::Head,
        }
    }

    #[inline]
    pub fn has_content(self, status: Status) -> bool {
        !self.head_only && status.has_body()
    }

    /// The framing for content of this length: Content-Length, chunks or a close.
    #[inline]
    pub fn framing(self, len: Option<u64>) -> Framing {
        match (len, self.version) {
            (Some(len), _) => Framing::Length(len),
            (None, Version::Http10) => Framing::UntilClose,
            (None, _) => Framing::Chunked,
        }
    }

    /// The body that is sent, which for `HEAD` is none.
    #[inline]
    pub fn body_of(self, response: Response) -> Body {
        if self.has_content(response.status) {
            response.body
        } else {
            Body::Empty
        }
    }
}

impl Encoder {
    pub fn new(copies_small_bodies: bool) -> Self {
        Self {
            copied_body: if copies_small_bodies { COPIED_BODY } else { 0 },
            date: DateField::default(),
        }
    }

    #[inline]
    pub fn head(&self, response: &Response, style: ResponseStyle, out: &mut Vec<u8>) {
        self.head_for(response, Some(response.body.len()), style, out);
    }

    /// The head for content of length `len`, if that is known, whatever the response's own body.
    #[inline]
    pub fn head_for(
        &self,
        response: &Response,
        len: Option<u64>,
        style: ResponseStyle,
        out: &mut Vec<u8>,
    ) {
        let fields = FieldLines(&response.fields);
        status_line(response.status, out);
        if !fields.has("date") {
            out.extend_from_slice(&self.date.line());
        }
        out.extend_from_slice(&response.fields);
        match style.framing(len) {
            _ if response.status == Status::SWITCHING_PROTOCOLS => {
                if !fields.has("connection") {
                    out.extend_from_slice(b"Connection: upgrade\r\n");
                }
                return out.extend_from_slice(b"\r\n");
            }
            Framing::Length(len) if response.status.has_body() => {
                out.extend_from_slice(b"Content-Length: ");
                out.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
                out.extend_from_slice(b"\r\n");
            }
            Framing::Chunked if style.has_content(response.status) => {
                out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
            }
            _ => {}
        }
        match (style.keep_alive, style.version) {
            (true, Version::Http10) => out.extend_from_slice(b"Connection: keep-alive\r\n\r\n"),
            (true, _) => out.extend_from_slice(b"\r\n"),
            (false, _) => out.extend_from_slice(b"Connection: close\r\n\r\n"),
        }
    }

    /// Adds a body whose file ranges, if any, are in the page cache.
    #[inline]
    pub fn body(&self, body: Body, out: &mut Outgoing) {
        match body {
            Body::Empty => {}
            Body::Bytes(bytes) | Body::Refusal(bytes) if bytes.len() <= self.copied_body => {
                out.bytes().extend_from_slice(&bytes)
            }
            Body::Bytes(bytes) | Body::Refusal(bytes) => out.push_shared(bytes),
            Body::File(file, range) => out.push_file(file, range),
            Body::Parts(parts) => parts.into_iter().for_each(|part| self.body(part, out)),
            Body::Stream(_) | Body::LocalRedirect(_) | Body::AccelRedirect(_) => {
                unreachable!("the body is not in memory")
            }
        }
    }

    pub fn chunk(&self, data: Bytes, out: &mut Outgoing) {
        // An empty chunk would end the body.
        if !data.is_empty() {
            let _ = write!(out.bytes(), "{:x}\r\n", data.len());
            self.body(Body::Bytes(data), out);
            out.bytes().extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    pub fn date_line(&self) -> DateLine {
        self.date.line()
    }
}

pub fn last_chunk(trailers: &[u8], out: &mut Vec<u8>) {
    for part in [b"0\r\n", trailers, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

pub fn interim(status: Status, fields: &[u8], out: &mut Vec<u8>) {
    status_line(status, out);
    out.extend_from_slice(fields);
    out.extend_from_slice(b"\r\n");
}

#[inline]
fn status_line(status: Status, out: &mut Vec<u8>) {
    if status == Status::OK {
        return out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    }
    let mut digits = itoa::Buffer::new();
    let code = digits.format(status.0);
    for part in ["HTTP/1.1 ", code, " ", status.reason(), "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

type DateLine = [u8; "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n".len()];

/// The `Date` line, formatted once a second.
#[derive(Default)]
struct DateField(Cell<Option<(Instant, DateLine)>>);

impl DateField {
    #[inline]
    fn line(&self) -> DateLine {
        match self.0.get() {
            Some((stale_at, line)) if highwater_io::now() < stale_at => line,
            _ => self.refresh(),
        }
    }

    #[cold]
    fn refresh(&self) -> DateLine {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let date = httpdate::HttpDate::from(SystemTime::UNIX_EPOCH + since_epoch);
        let mut line = [0; size_of::<DateLine>()];
        write!(&mut line[..], "Date: {date}\r\n").expect("dates have one length");
        let rest_of_second = Duration::from_secs(1) - Duration::new(0, since_epoch.subsec_nanos());
        self.0
            .set(Some((highwater_io::now() + rest_of_second, line)));
        line
    }
}
