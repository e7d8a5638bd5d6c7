//! One request of a soak, and the check of its reply.

use std::io::{Read, Write};
use std::time::Instant;

use bytes::Bytes;
use flate2::read::GzDecoder;
use highwater_http::ResponseHead;
use rand::Rng;

use super::content;
use super::files::{self, Files, SIZES};
use crate::client::Observer;
use crate::results::Outcome;

/// Statuses that are correct when a back end has died, or the server or its client is too slow.
const ALLOWED_ERRORS: [u16; 4] = [408, 502, 503, 504];
/// Longer than any correct body, so the rest of a longer one need not be kept.
const MAX_BYTES: usize = 4 << 20;
/// One in this many uncached replies of the application is of `LARGE_BYTES`.
const LARGE_ODDS: u32 = 200;
const LARGE_BYTES: usize = 1_500_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    File,
    Range,
    Gzip,
    Proxy,
    Chunked,
    Cached,
    Upload,
}

pub struct Request {
    pub route: Route,
    /// The file's index in [`SIZES`].
    file: usize,
    /// With `length`, names the body that the back end is asked for.
    seed: u64,
    length: usize,
    /// The reply's status and whether it is gzipped, once its head has arrived.
    head: Option<(u16, bool)>,
    body: Vec<u8>,
}

impl Route {
    pub const ALL: [(Self, &str); 7] = [
        (Self::File, "file"),
        (Self::Range, "file, a range"),
        (Self::Gzip, "file, gzip"),
        (Self::Proxy, "proxy"),
        (Self::Chunked, "proxy, chunked"),
        (Self::Cached, "proxy, cached"),
        (Self::Upload, "proxy, upload"),
    ];
}

impl Request {
    pub fn new(route: Route, random: &mut impl Rng) -> Self {
        let file = random.random_range(0..SIZES.len());
        let (seed, length) = match route {
            Route::Cached => (file as u64, SIZES[file]),
            _ if random.random_ratio(1, LARGE_ODDS) => (random.random(), LARGE_BYTES),
            _ => (random.random(), SIZES[file]),
        };
        Self {
            route,
            file,
            seed,
            length,
            head: None,
            body: Vec::new(),
        }
    }

    pub fn path(&self) -> String {
        let Self { seed, length, .. } = self;
        match self.route {
            Route::File | Route::Range | Route::Gzip => {
                format!("/files/{}", files::name(self.file))
            }
            Route::Proxy => format!("/app/whole/{seed}/{length}"),
            Route::Chunked => format!("/app/chunked/{seed}/{length}"),
            Route::Cached => format!("/cached/whole/{seed}/{length}"),
            Route::Upload => "/app/echo".into(),
        }
    }

    /// Builds the request, and forgets any earlier reply.
    pub fn begin(&mut self, scheme: &str) -> http::Request<Bytes> {
        (self.head, self.body) = (None, Vec::new());
        let request = http::Request::get(format!("{scheme}://localhost{}", self.path()));
        let (mut body, range) = (Bytes::new(), content::middle(SIZES[self.file]));
        let request = match self.route {
            Route::File | Route::Proxy | Route::Chunked => request,
            Route::Range => {
                request.header("range", format!("bytes={}-{}", range.start, range.end - 1))
            }
            Route::Gzip | Route::Cached => request.header("accept-encoding", "gzip"),
            Route::Upload => {
                body = Bytes::from_static(content::text(self.seed, self.length));
                request.method("POST").header("content-length", body.len())
            }
        };
        request.body(body).expect("the request is valid")
    }

    /// As [`Self::begin`], in the form of HTTP/1.1.
    pub fn begin_http1(&mut self, out: &mut Vec<u8>) {
        let request = self.begin("http");
        let (method, path) = (request.method(), request.uri().path());
        let _ = write!(out, "{method} {path} HTTP/1.1\r\nHost: localhost\r\n");
        for (name, value) in request.headers() {
            out.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        out.extend_from_slice(b"\r\n");
        out.extend_from_slice(request.body());
    }

    /// Checks and drops the part of the reply that has arrived. An error says what is wrong.
    pub fn judge(
        &mut self,
        is_whole: bool,
        files: &Files,
        asked: Instant,
    ) -> Result<Outcome, (Outcome, String)> {
        let mut body = std::mem::take(&mut self.body);
        let Some((status, is_gzip)) = self.head.take() else {
            return Ok(Outcome::Reset);
        };
        if ALLOWED_ERRORS.contains(&status) {
            return Ok(Outcome::Status(status));
        }
        if status != if self.route == Route::Range { 206 } else { 200 } {
            return Err((Outcome::Status(status), format!("status {status}")));
        }
        if is_gzip {
            let packed = std::mem::take(&mut body);
            let mut decoder = GzDecoder::new(&packed[..]).take(MAX_BYTES as u64);
            if let (Err(error), true) = (decoder.read_to_end(&mut body), is_whole) {
                return Err((Outcome::WrongBody, format!("gzip: {error}")));
            }
        }
        let mut allowed = match self.route {
            Route::File | Route::Range | Route::Gzip => files.versions(self.file, asked),
            _ => vec![content::text(self.seed, self.length)],
        };
        for whole in allowed.iter_mut().filter(|_| self.route == Route::Range) {
            *whole = &whole[content::middle(SIZES[self.file])];
        }
        match content::fault(&body, is_whole, &allowed) {
            Some(fault) => Err((Outcome::WrongBody, fault)),
            None => Ok(Outcome::Good),
        }
    }

    pub fn bytes_received(&self) -> u64 {
        self.body.len() as u64
    }
}

impl Observer for Request {
    fn head(&mut self, head: &ResponseHead<'_>) {
        let coding = head.fields.named("content-encoding").next();
        self.head = Some((head.status.0, coding == Some(b"gzip")));
    }

    fn http2_head(&mut self, status: u16, fields: &http::HeaderMap) {
        let coding = fields.get("content-encoding");
        self.head = Some((status, coding.is_some_and(|coding| coding == "gzip")));
    }

    fn content(&mut self, content: &[u8]) {
        if self.body.len() < MAX_BYTES {
            self.body.extend_from_slice(content);
        }
    }
}
