//! What a handler returns. It says nothing of the protocol version or the connection.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use highwater_http::{Method, Refusal, Status};

use super::OpenFile;
use crate::message::Stream;

const PLAIN_TEXT: &[u8] = b"Content-Type: text/plain; charset=utf-8\r\n";

pub struct Response {
    pub status: Status,
    /// Whole `Name: value\r\n` lines. The connection adds the date and the framing.
    pub fields: Bytes,
    pub body: Body,
}

pub enum Body {
    Empty,
    Bytes(Bytes),
    /// The server's own page, which a site's error page may replace. Never empty.
    Refusal(Bytes),
    File(Arc<OpenFile>, Range<u64>),
    Parts(Vec<Body>),
    /// Never inside `Parts`. After a 101 it is what the other side sends, with no framing. In a
    /// response to `HEAD` it is not read, and only tells the length.
    Stream(Stream),
    /// A script's request that this target be served in its place. It never leaves the pipeline.
    LocalRedirect(Bytes),
    /// The same by an application's `X-Accel-Redirect`.
    AccelRedirect(Box<AccelRedirect>),
}

pub struct AccelRedirect {
    pub target: String,
    /// The application's lines that go into the response.
    pub fields: Vec<u8>,
}

impl Response {
    /// A short plain-text page that names the status and its cause.
    pub fn refusal(Refusal { status, reason }: Refusal) -> Self {
        let text = format!("{} {}: {reason}\n", status.0, status.reason());
        Self {
            status,
            fields: Bytes::from_static(PLAIN_TEXT),
            body: Body::Refusal(text.into()),
        }
    }

    pub fn text(status: Status, text: Bytes) -> Self {
        Self {
            status,
            fields: Bytes::from_static(PLAIN_TEXT),
            body: Body::Bytes(text),
        }
    }

    /// The answer to a method other than GET or HEAD, where nothing but files is served.
    pub fn allow_only_reads(method: Method) -> Self {
        let response = match method {
            Method::Options => Self {
                status: Status::NO_CONTENT,
                fields: Bytes::new(),
                body: Body::Empty,
            },
            _ => Self::refusal(Refusal::new(
                Status::METHOD_NOT_ALLOWED,
                "files can only be read",
            )),
        };
        response.with_field("Allow", b"GET, HEAD, OPTIONS")
    }

    pub fn is_event_stream(&self) -> bool {
        let mut types = highwater_http::FieldLines(&self.fields).named("content-type");
        types.any(|name| {
            name.get(..17)
                .is_some_and(|name| name.eq_ignore_ascii_case(b"text/event-stream"))
        })
    }

    /// The 503 for expensive work that is shed under overload.
    #[cold]
    pub fn overloaded() -> Self {
        let refusal = Refusal::new(Status::SERVICE_UNAVAILABLE, "the server is overloaded");
        Self::refusal(refusal).with_field("Retry-After", b"1")
    }

    /// `value` must hold no line break.
    pub fn with_field(mut self, name: &str, value: &[u8]) -> Self {
        self.fields = [&self.fields, name.as_bytes(), b": ", value, b"\r\n"]
            .concat()
            .into();
        self
    }
}

impl Body {
    #[inline]
    pub fn len(&self) -> u64 {
        match self {
            Self::Empty | Self::LocalRedirect(_) | Self::AccelRedirect(_) => 0,
            Self::Bytes(bytes) | Self::Refusal(bytes) => bytes.len() as u64,
            Self::File(_, range) => range.end - range.start,
            Self::Parts(parts) => parts.iter().map(Self::len).sum(),
            Self::Stream(stream) => stream.len.unwrap_or(0),
        }
    }

    /// `None` for a stream that does not know its length.
    #[inline]
    pub fn known_len(&self) -> Option<u64> {
        match self {
            Self::Stream(stream) => stream.len,
            whole => Some(whole.len()),
        }
    }

    /// Whether sending it needs no disk.
    #[inline]
    pub fn is_in_memory(&self) -> bool {
        match self {
            Self::Empty | Self::Bytes(_) | Self::Refusal(_) => true,
            Self::File(file, range) => file.is_resident(range),
            Self::Parts(parts) => parts.iter().all(Self::is_in_memory),
            Self::Stream(_) | Self::LocalRedirect(_) | Self::AccelRedirect(_) => false,
        }
    }

    pub fn into_parts(self) -> Vec<Self> {
        match self {
            Self::Parts(parts) => parts,
            whole => vec![whole],
        }
    }
}
