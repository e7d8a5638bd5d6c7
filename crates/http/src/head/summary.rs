//! What a head's fields say about its host, its body and its connection.
//!
//! Fields are noted one by one and judged at the end, so their order never changes the result.

use super::{Version, target::is_authority};
use crate::body::BODY_TOO_LARGE;
use crate::syntax::{decimal, is_name, list};
use crate::{Framing, Limits, Refusal, Status};

#[derive(Default)]
pub(super) struct Summary<'a> {
    host: Single<'a>,
    content_length: Single<'a>,
    codings: Codings,
    close: bool,
    keep_alive: bool,
    upgrade: bool,
    expects_continue: bool,
    expects_other: bool,
}

/// A field that may appear only once.
#[derive(Clone, Copy, Default)]
enum Single<'a> {
    #[default]
    Absent,
    Once(&'a [u8]),
    /// With the value, if it was the same each time.
    Repeated(Option<&'a [u8]>),
}

/// The transfer codings so far.
#[derive(Clone, Copy, Default)]
enum Codings {
    #[default]
    None,
    Chunked,
    Others,
    OthersThenChunked,
    Malformed,
}

impl<'a> Summary<'a> {
    #[inline]
    pub(super) fn note(&mut self, name: &[u8], value: &'a [u8]) {
        if is_name(name, b"host") {
            self.host.note(value);
        } else if is_name(name, b"content-length") {
            self.content_length.note(value);
        } else if is_name(name, b"transfer-encoding") {
            self.codings = value
                .split(|&b| b == b',')
                .fold(self.codings, Codings::then);
        } else if is_name(name, b"connection") {
            self.note_connection(value);
        } else if is_name(name, b"expect") {
            self.note_expect(value);
        }
    }

    /// RFC 9112 section 3.2. The field must be sound even where the target overrides it.
    #[inline]
    pub(super) fn host(&self, version: Version) -> Result<&'a [u8], Refusal> {
        match self.host {
            Single::Once(host) if is_authority(host) => Ok(host),
            Single::Absent | Single::Once([]) if version == Version::Http10 => Ok(&[]),
            Single::Absent => Err(Refusal::malformed("Host is missing")),
            Single::Once(_) => Err(Refusal::malformed("malformed Host")),
            Single::Repeated(_) => Err(Refusal::malformed("Host is repeated")),
        }
    }

    #[inline]
    pub(super) fn request_body_len(
        &self,
        version: Version,
        limits: &Limits,
    ) -> Result<Option<u64>, Refusal> {
        match self.framing(version, self.content_length)? {
            Some(Framing::Length(len)) if len > limits.body_bytes => Err(BODY_TOO_LARGE),
            Some(Framing::Length(len)) => Ok(Some(len)),
            Some(Framing::Chunked) => Ok(None),
            _ => Ok(Some(0)),
        }
    }

    /// One length that is given several times counts as given once (RFC 9110 section 8.6).
    pub(super) fn response_framing(&self, version: Version) -> Result<Option<Framing>, Refusal> {
        let length = match self.content_length {
            Single::Once(value) | Single::Repeated(Some(value)) => {
                let first = list(value).next();
                let is_one = list(value).all(|other| Some(other) == first);
                Single::Once(first.filter(|_| is_one).unwrap_or(value))
            }
            other => other,
        };
        self.framing(version, length)
    }

    /// The framing that the head declares, if any (RFC 9112 section 6.3).
    #[inline]
    fn framing(&self, version: Version, length: Single<'_>) -> Result<Option<Framing>, Refusal> {
        let reason = match (self.codings, length) {
            (Codings::None, Single::Absent) => return Ok(None),
            (Codings::None, Single::Once(digits)) => match decimal(digits) {
                Some(0) => return Ok(Some(Framing::None)),
                Some(u64::MAX) => return Err(BODY_TOO_LARGE),
                Some(len) => return Ok(Some(Framing::Length(len))),
                None => "malformed Content-Length",
            },
            (Codings::None, Single::Repeated(_)) => "Content-Length is repeated",
            (_, Single::Once(_) | Single::Repeated(_)) => {
                "both Content-Length and Transfer-Encoding are present"
            }
            _ if version == Version::Http10 => "HTTP/1.0 has no Transfer-Encoding",
            (Codings::Chunked, _) => return Ok(Some(Framing::Chunked)),
            (Codings::OthersThenChunked, _) => {
                let reason = "chunked is the only supported transfer coding";
                return Err(Refusal::new(Status::NOT_IMPLEMENTED, reason));
            }
            (Codings::Others | Codings::Malformed, _) => {
                "Transfer-Encoding must have chunked once, and last"
            }
        };
        Err(Refusal::malformed(reason))
    }

    #[inline]
    pub(super) fn keep_alive(&self, version: Version) -> bool {
        !self.close && (version != Version::Http10 || self.keep_alive)
    }

    /// RFC 9110 section 7.8.
    #[inline]
    pub(super) fn asks_upgrade(&self, version: Version) -> bool {
        self.upgrade && version == Version::Http11
    }

    /// HTTP/1.0 has no interim responses, so its expectations are ignored (RFC 9110 section 10.1.1).
    #[inline]
    pub(super) fn expects_continue(&self, version: Version) -> Result<bool, Refusal> {
        match version {
            Version::Http10 => Ok(false),
            _ if self.expects_other => Err(Refusal::new(
                Status::EXPECTATION_FAILED,
                "100-continue is the only supported expectation",
            )),
            _ => Ok(self.expects_continue),
        }
    }

    fn note_connection(&mut self, value: &[u8]) {
        if value == b"keep-alive" {
            self.keep_alive = true;
            return;
        }
        for option in list(value) {
            self.close |= option.eq_ignore_ascii_case(b"close");
            self.keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
            self.upgrade |= option.eq_ignore_ascii_case(b"upgrade");
        }
    }

    fn note_expect(&mut self, value: &[u8]) {
        for expectation in list(value) {
            let is_continue = expectation.eq_ignore_ascii_case(b"100-continue");
            self.expects_continue |= is_continue;
            self.expects_other |= !is_continue;
        }
    }
}

impl<'a> Single<'a> {
    #[inline]
    fn note(&mut self, value: &'a [u8]) {
        *self = match self {
            Self::Absent => Self::Once(value),
            Self::Once(first) | Self::Repeated(Some(first)) if *first == value => {
                Self::Repeated(Some(value))
            }
            _ => Self::Repeated(None),
        };
    }
}

impl Codings {
    /// Other lists may have empty elements, but parsers disagree on what one means in this list.
    fn then(self, coding: &[u8]) -> Self {
        let coding = coding.trim_ascii();
        match (self, coding.eq_ignore_ascii_case(b"chunked")) {
            _ if coding.is_empty() => Self::Malformed,
            (Self::None, true) => Self::Chunked,
            (Self::Others, true) => Self::OthersThenChunked,
            (Self::None | Self::Others, false) => Self::Others,
            _ => Self::Malformed,
        }
    }
}
