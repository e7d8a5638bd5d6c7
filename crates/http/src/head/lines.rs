//! The syntax of a head: a start line, field lines and a blank line, each ended by CRLF. In a
//! response a bare LF ends a line too (RFC 9112 section 2.2).
//!
//! A scan that runs out of input leaves the cursor where it stopped. The next one looks again at no
//! more than the few bytes of a method and a version.

use std::mem;
use std::ops::Range;

use super::Version;
use crate::syntax::{TOKEN, decimal, text_span, visible_span};
use crate::{Limits, Refusal, Status};

/// Old clients send a spare CRLF after a body (RFC 9112 section 2.2).
const MAX_LEADING_BLANK_LINES: usize = 4;
/// The longest registered method has 17 letters.
pub(super) const MAX_METHOD_BYTES: usize = 32;

pub(super) const TARGET_TOO_LONG: Refusal = Refusal::new(
    Status::URI_TOO_LONG,
    "the request target is longer than the target size limit",
);
pub(super) const TOO_MANY_FIELDS: Refusal = Refusal::new(
    Status::FIELDS_TOO_LARGE,
    "the head has more fields than the field limit",
);
const NOT_A_REQUEST: Refusal = Refusal::malformed("malformed request line");
const NOT_A_RESPONSE: Refusal = Refusal::malformed("malformed status line");

/// How far a head has been checked.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    at: u32,
    fields: u16,
    state: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    StartLine,
    BetweenLines,
    Name,
    Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LineEnds {
    Crlf,
    CrlfOrLf,
}

pub(super) struct Scanned<'a, T> {
    pub start_line: T,
    pub field_lines: &'a [u8],
    /// With the blank line.
    pub len: usize,
}

pub(super) struct RequestLine<'a> {
    pub method: &'a [u8],
    pub target: &'a [u8],
    pub version: Version,
}

/// Why a scan ended before the head did.
pub(super) enum Stop {
    Incomplete,
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Cursor {
    /// Scans a head. If it is whole, `on_field` has been told once where each name and value is.
    #[inline]
    pub(super) fn head<'a, T>(
        &mut self,
        input: &'a [u8],
        limits: &Limits,
        ends: LineEnds,
        start_line: impl Fn(&mut Self, &'a [u8]) -> Result<T, Stop>,
        mut on_field: impl FnMut(Range<usize>, Range<usize>),
    ) -> Result<Option<Scanned<'a, T>>, Refusal> {
        let max_len = limits.head_bytes.min(u32::MAX as usize);
        let input = &input[..input.len().min(max_len)];
        let mut cursor = mem::take(self);
        let mut scan = || {
            if cursor.at != 0 && cursor.at as usize <= input.len() {
                // Earlier lines were checked but not kept: find the end, then read it all once.
                if cursor.state == State::StartLine {
                    start_line(&mut cursor, input)?;
                }
                cursor.field_lines(input, limits, ends, |_, _| ())?;
            }
            cursor = Self::default();
            let line = start_line(&mut cursor, input)?;
            let first = cursor.at as usize;
            let blank = cursor.field_lines(input, limits, ends, &mut on_field)?;
            Ok(Scanned {
                start_line: line,
                field_lines: &input[first..blank],
                len: line_end(input, blank, ends)?,
            })
        };
        match scan() {
            Ok(head) => Ok(Some(head)),
            Err(Stop::Refused(refusal)) => Err(refusal),
            Err(Stop::Incomplete) if input.len() == max_len => Err(Refusal::new(
                Status::FIELDS_TOO_LARGE,
                "the head is larger than the head size limit",
            )),
            Err(Stop::Incomplete) => {
                *self = cursor;
                Ok(None)
            }
        }
    }

    #[inline]
    pub(super) fn request_line<'a>(
        &mut self,
        input: &'a [u8],
        limits: &Limits,
    ) -> Result<RequestLine<'a>, Stop> {
        let (method, start) = method(input)?;

        let from = start.max(self.at as usize);
        let end = from + visible_span(&input[from..]);
        self.at = end as u32;
        if end - start > limits.target_bytes {
            return Err(TARGET_TOO_LONG.into());
        }

        let version = match input[end..].first_chunk() {
            Some(b" HTTP/1.1\r\n") => Version::Http11,
            _ => {
                let text = shaped(&input[end..], b" HTTP/#.#\r\n", NOT_A_REQUEST)?;
                version(text[6], text[8])?
            }
        };
        self.pause(State::BetweenLines, end + b" HTTP/1.1\r\n".len());
        Ok(RequestLine {
            method,
            target: &input[start..end],
            version,
        })
    }

    #[inline]
    pub(super) fn status_line(&mut self, input: &[u8]) -> Result<(Version, Status), Stop> {
        let text = shaped(input, b"HTTP/#.# ###", NOT_A_RESPONSE)?;
        let version = version(text[5], text[7])?;
        let code = decimal(&text[9..]).filter(|&code| code >= 100);
        let status = Status(code.ok_or(NOT_A_RESPONSE)? as u16);
        // Some servers leave out the space along with the reason phrase.
        if !matches!(byte(input, text.len())?, b' ' | b'\r' | b'\n') {
            return Err(NOT_A_RESPONSE.into());
        }

        let from = text.len().max(self.at as usize);
        let end = from + text_span(&input[from..]);
        self.at = end as u32;
        self.pause(
            State::BetweenLines,
            line_end(input, end, LineEnds::CrlfOrLf)?,
        );
        Ok((version, status))
    }

    /// Tells `note` where each name and trimmed value is, and returns where the blank line starts.
    /// Of a line that an earlier scan began, `note` gets only the rest.
    #[inline]
    fn field_lines(
        &mut self,
        input: &[u8],
        limits: &Limits,
        ends: LineEnds,
        mut note: impl FnMut(Range<usize>, Range<usize>),
    ) -> Result<usize, Stop> {
        let max_fields = u16::try_from(limits.fields).unwrap_or(u16::MAX);
        let mut at = self.at as usize;
        loop {
            if self.state == State::BetweenLines {
                let first = byte(input, at)?;
                if !TOKEN.contains(first) {
                    return blank_line(input, at, first, ends).map(|_| at);
                }
                if self.fields == max_fields {
                    return Err(TOO_MANY_FIELDS.into());
                }
                self.fields += 1;
                self.state = State::Name;
            }

            let mut name = at..at;
            if self.state == State::Name {
                at += TOKEN.span(&input[at..]);
                name.end = at;
                self.pause(State::Name, at);
                colon(byte(input, at)?)?;
                at += 1;
            }

            let value = &input[at..at + text_span(&input[at..])];
            at += value.len();
            self.pause(State::Value, at);
            let start = at - value.trim_ascii_start().len();
            at = line_end(input, at, ends)?;
            self.pause(State::BetweenLines, at);
            note(name, start..start + value.trim_ascii().len());
        }
    }

    #[inline]
    fn pause(&mut self, state: State, at: usize) {
        self.state = state;
        self.at = at as u32;
    }
}

/// The method, and where the target starts.
#[inline]
fn method(input: &[u8]) -> Result<(&[u8], usize), Stop> {
    if input.starts_with(b"GET ") {
        return Ok((&input[..3], 4));
    }
    let mut start = 0;
    while start < 2 * MAX_LEADING_BLANK_LINES && byte(input, start)? == b'\r' {
        start = line_end(input, start, LineEnds::Crlf)?;
    }
    let end = start + TOKEN.span(&input[start..]);
    if end - start > MAX_METHOD_BYTES {
        return Err(Refusal::malformed("the method is too long").into());
    }
    match byte(input, end)? {
        b' ' if end > start => Ok((&input[start..end], end + 1)),
        0x16 if end == 0 => Err(Refusal::malformed("TLS was sent to a plain HTTP port").into()),
        _ => Err(NOT_A_REQUEST.into()),
    }
}

fn version(major: u8, minor: u8) -> Result<Version, Refusal> {
    match (major, minor) {
        (b'1', b'0') => Ok(Version::Http10),
        (b'1', _) => Ok(Version::Http11),
        _ => Err(Refusal::new(
            Status::VERSION_NOT_SUPPORTED,
            "the version is neither HTTP/1.0 nor HTTP/1.1",
        )),
    }
}

/// The start of `input` if it looks like `shape`, in which `#` stands for any digit.
#[inline]
fn shaped<'a>(input: &'a [u8], shape: &[u8], otherwise: Refusal) -> Result<&'a [u8], Stop> {
    let fits = |(&byte, &wanted): (&u8, &u8)| match wanted {
        b'#' => byte.is_ascii_digit(),
        _ => byte == wanted,
    };
    if !input.iter().zip(shape).all(fits) {
        return Err(otherwise.into());
    }
    input.get(..shape.len()).ok_or(Stop::Incomplete)
}

#[inline]
fn blank_line(input: &[u8], at: usize, first: u8, ends: LineEnds) -> Result<usize, Stop> {
    match first {
        b'\r' | b'\n' => line_end(input, at, ends),
        b' ' | b'\t' => Err(Refusal::malformed("a field line is folded or indented").into()),
        _ => Err(Refusal::malformed("malformed field name").into()),
    }
}

#[inline]
fn colon(after_name: u8) -> Result<(), Refusal> {
    match after_name {
        b':' => Ok(()),
        b' ' | b'\t' => Err(Refusal::malformed("white space follows a field name")),
        _ => Err(Refusal::malformed("malformed field name")),
    }
}

/// Where the next line starts.
#[inline]
fn line_end(input: &[u8], at: usize, ends: LineEnds) -> Result<usize, Stop> {
    let reason = match byte(input, at)? {
        b'\r' if byte(input, at + 1)? == b'\n' => return Ok(at + 2),
        b'\n' if ends == LineEnds::CrlfOrLf => return Ok(at + 1),
        b'\r' => "a CR is not followed by LF",
        b'\n' => "a line ends with LF instead of CRLF",
        _ => "the head holds a control character",
    };
    Err(Refusal::malformed(reason).into())
}

#[inline]
fn byte(input: &[u8], at: usize) -> Result<u8, Stop> {
    input.get(at).copied().ok_or(Stop::Incomplete)
}
