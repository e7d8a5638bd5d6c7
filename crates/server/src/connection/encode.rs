//! Writes a response as HTTP/1 bytes.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use highwater_http::{Method, Request, Status, Version};
use highwater_io::Outgoing;

use crate::response::{Body, Response};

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
pub struct Form {
    pub keep_alive: bool,
    version: Version,
    head_only: bool,
}

impl Form {
    /// For a request that could not be understood.
    pub const CLOSING: Self = Self {
        keep_alive: false,
        version: Version::Http11,
        head_only: false,
    };

    #[inline]
    pub fn of(request: &Request<'_>) -> Self {
        Self {
            keep_alive: request.keep_alive,
            version: request.version,
            head_only: request.method == Method::Head,
        }
    }

    /// The body that goes on the wire, which for `HEAD` is none.
    #[inline]
    pub fn body_of(self, response: Response) -> Body {
        if self.head_only {
            Body::Empty
        } else {
            response.body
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
    pub fn head(&self, response: &Response, form: Form, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        if response.status == Status::OK {
            out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
        } else {
            for part in [
                "HTTP/1.1 ",
                digits.format(response.status.0),
                " ",
                response.status.reason(),
                "\r\n",
            ] {
                out.extend_from_slice(part.as_bytes());
            }
        }
        out.extend_from_slice(&self.date.line());
        out.extend_from_slice(&response.fields);
        if response.status.has_body() {
            out.extend_from_slice(b"Content-Length: ");
            out.extend_from_slice(digits.format(response.body.len()).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
        match (form.keep_alive, form.version) {
            (true, Version::Http11) => out.extend_from_slice(b"\r\n"),
            (true, Version::Http10) => out.extend_from_slice(b"Connection: keep-alive\r\n\r\n"),
            (false, _) => out.extend_from_slice(b"Connection: close\r\n\r\n"),
        }
    }

    /// Adds a body whose file ranges, if any, are in the page cache.
    #[inline]
    pub fn body(&self, body: Body, out: &mut Outgoing) {
        match body {
            Body::Empty => {}
            Body::Bytes(bytes) if bytes.len() <= self.copied_body => {
                out.bytes().extend_from_slice(&bytes)
            }
            Body::Bytes(bytes) => out.push_shared(bytes),
            Body::File(file, range) => out.push_file(file.handle(), range),
            Body::Parts(parts) => parts.into_iter().for_each(|part| self.body(part, out)),
            Body::Stream(_) => unreachable!("a stream is not in memory"),
        }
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
