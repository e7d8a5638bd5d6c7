//! Compresses an application's text as it passes. What has arrived is never held back for more.

use std::cell::Cell;
use std::io::Write;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use highwater_http::caching::Directives;
use highwater_http::coding::{Accepted, Coding};
use highwater_http::hop::is_one_of;
use highwater_http::{FieldLines, Known, RequestHead, Status};
use memchr::memmem;

use crate::message::buffered::BufferList;
use crate::message::media_type::is_compressible;
use crate::message::{Body, Frame, Next, Response, Source, Stream};

/// A shorter body fits a packet as it is.
const MIN_BODY_BYTES: u64 = 256;
/// An encoder holds about 300 KiB. Past this many on a worker, responses go uncompressed.
const MAX_ENCODERS: usize = 256;
/// Compression runs on the event loop, so the level is a fast one.
const LEVEL: u32 = 2;
/// An encoder yields to other tasks after this much input, which takes about a millisecond.
const BYTES_PER_TURN: usize = 64 * 1024;

/// These fields describe the uncompressed bytes, so they are wrong for a compressed body.
const UNCOMPRESSED_ONLY_FIELDS: [&[u8]; 6] = [
    b"etag",
    b"accept-ranges",
    b"content-digest",
    b"content-md5",
    b"digest",
    b"repr-digest",
];

thread_local! {
    /// How many responses this worker is compressing.
    static ENCODERS: Cell<usize> = const { Cell::new(0) };
}

struct Gzip {
    plain: Stream,
    /// Taken from `plain` and not yet compressed.
    input: Bytes,
    /// `None` once the gzip trailer has been written.
    encoder: Option<GzEncoder<Vec<u8>>>,
    is_flushed: bool,
    trailers: Option<Bytes>,
    /// Input compressed since the last yield.
    bytes_this_turn: usize,
}

pub fn compress(mut response: Response, request: &RequestHead<'_>) -> Response {
    let is_accepted = || {
        let accepted = Accepted::of(&request.fields);
        accepted.choose(|coding| coding == Coding::Gzip).is_some()
    };
    if confirms_compressed_copy(&response, request) && is_accepted() {
        response.fields = fields_of_compressed(FieldLines(&response.fields));
    } else if !should_compress(&response) {
        return response;
    } else if is_accepted() && ENCODERS.get() < MAX_ENCODERS {
        let plain = match response.body {
            Body::Stream(stream) => stream,
            Body::Bytes(bytes) => Stream::new(None, BufferList::from(bytes)),
            _ => return response,
        };
        response.body = Body::Stream(Stream::new(None, Gzip::new(plain)));
        response.fields = fields_of_compressed(FieldLines(&response.fields));
        response = response.with_field("Content-Encoding", b"gzip");
    }
    response.with_field("Vary", b"Accept-Encoding")
}

/// Whether `response` is a 304 for an ETag that compression had made weak. Such a 304 must carry the
/// weak tag and the Vary of the compressed response (RFC 9110, section 15.4.5).
fn confirms_compressed_copy(response: &Response, request: &RequestHead<'_>) -> bool {
    let was_weakened = |tag: &[u8]| {
        let weak = [b"W/", tag].concat();
        let mut lists = request.fields.all(Known::IfNoneMatch);
        lists.any(|list| memmem::find(list, &weak).is_some())
    };
    response.status == Status::NOT_MODIFIED
        && FieldLines(&response.fields).named("etag").any(was_weakened)
}

/// Whether this `Content-Type` is worth compressing.
pub fn is_text(value: &[u8]) -> bool {
    let value = String::from_utf8_lossy(value).to_lowercase();
    is_compressible(value.split(';').next().unwrap_or_default().trim())
}

fn should_compress(response: &Response) -> bool {
    let lines = FieldLines(&response.fields);
    response.status.has_body()
        && response.status != Status::PARTIAL_CONTENT
        && response
            .body
            .known_len()
            .is_none_or(|len| len >= MIN_BODY_BYTES)
        && lines.named("content-type").any(is_text)
        && !(response.is_event_stream()
            || lines.has("content-encoding")
            || Directives::of(lines.named("cache-control")).no_transform)
}

fn fields_of_compressed(lines: FieldLines<'_>) -> Bytes {
    let mut fields = Vec::with_capacity(lines.0.len() + 2);
    lines.copy_if(&mut fields, |name, _| {
        !is_one_of(name, &UNCOMPRESSED_ONLY_FIELDS)
    });
    if let Some(tag) = lines.named("etag").next() {
        fields.extend([b"ETag: W/", tag.strip_prefix(b"W/").unwrap_or(tag), b"\r\n"].concat());
    }
    fields.into()
}

impl Gzip {
    fn new(plain: Stream) -> Self {
        ENCODERS.set(ENCODERS.get() + 1);
        Self {
            plain,
            input: Bytes::new(),
            encoder: Some(GzEncoder::new(Vec::new(), Compression::new(LEVEL))),
            is_flushed: true,
            trailers: None,
            bytes_this_turn: 0,
        }
    }
}

impl Source for Gzip {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        const INFALLIBLE: &str = "a vector takes any write";
        let data = |bytes: Vec<u8>| Poll::Ready(Ok(Some(Frame::Data(bytes.into()))));
        while let Some(encoder) = &mut self.encoder {
            if self.bytes_this_turn >= BYTES_PER_TURN {
                if !encoder.get_ref().is_empty() {
                    return data(std::mem::take(encoder.get_mut()));
                }
                self.bytes_this_turn = 0;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if !self.input.is_empty() {
                let piece = self.input.split_to(BYTES_PER_TURN.min(self.input.len()));
                encoder.write_all(&piece).expect(INFALLIBLE);
                (self.bytes_this_turn, self.is_flushed) =
                    (self.bytes_this_turn + piece.len(), false);
                continue;
            }
            match self.plain.poll_frame(cx)? {
                Poll::Ready(Some(Frame::Data(bytes))) => self.input = bytes,
                Poll::Ready(Some(Frame::Trailers(lines))) => self.trailers = Some(lines),
                Poll::Ready(None) => {
                    let encoder = self.encoder.take().expect("it was just seen");
                    return data(encoder.finish().expect(INFALLIBLE));
                }
                Poll::Pending if self.is_flushed => return Poll::Pending,
                Poll::Pending => {
                    self.is_flushed = true;
                    encoder.flush().expect(INFALLIBLE);
                    return data(std::mem::take(encoder.get_mut()));
                }
            }
        }
        Poll::Ready(Ok(self.trailers.take().map(Frame::Trailers)))
    }
}

impl Drop for Gzip {
    fn drop(&mut self) {
        ENCODERS.set(ENCODERS.get() - 1);
    }
}
