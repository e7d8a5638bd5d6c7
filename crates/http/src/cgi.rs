//! The head of a script's response (RFC 3875 section 6), whose lines may end with LF alone.

use std::mem::take;

use crate::syntax::{TOKEN, decimal, split_once, text_span, visible_span};
use crate::{Refusal, Status};

/// The most that a head may have, through its blank line.
pub const HEAD_BYTES: usize = 64 << 10;

const TOO_LARGE: Refusal = bad_gateway("the script's head is larger than 64 KiB");
const NOT_A_FIELD: Refusal = bad_gateway("a line of the script's head is not a field");
const BAD_STATUS: Refusal = bad_gateway("the script's Status is not one number from 200 to 599");
const BAD_LOCATION: Refusal = bad_gateway("the script's Location is empty or repeated");
const BAD_LENGTH: Refusal = bad_gateway("the script's Content-Length is not one number");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Head {
    Document {
        status: Status,
        /// Whole `Name: value\r\n` lines, without Status and Content-Length.
        fields: Vec<u8>,
        len: Option<u64>,
    },
    /// The server is to answer as it would a `GET` of this path and query (section 6.2.2).
    LocalRedirect(Vec<u8>),
}

/// Takes a script's output in pieces, until it has the head or has refused it.
#[derive(Debug, Default)]
pub struct HeadReader {
    /// The line that has not ended yet.
    line: Vec<u8>,
    taken: usize,
    fields: Vec<u8>,
    field_count: usize,
    status: Option<Status>,
    location: Option<Vec<u8>>,
    len: Option<u64>,
}

impl HeadReader {
    /// The head, and how much of this piece belongs to it.
    pub fn read(&mut self, piece: &[u8]) -> Result<Option<(Head, usize)>, Refusal> {
        let mut used = 0;
        for part in piece.split_inclusive(|&byte| byte == b'\n') {
            used += part.len();
            self.taken += part.len();
            if self.taken > HEAD_BYTES {
                return Err(TOO_LARGE);
            }
            self.line.extend_from_slice(part);
            if self.line.pop_if(|last| *last == b'\n').is_some() {
                self.line.pop_if(|last| *last == b'\r');
                if self.line.is_empty() {
                    return Ok(Some((take(self).into_head(), used)));
                }
                let line = take(&mut self.line);
                self.add_line(&line)?;
            }
        }
        Ok(None)
    }

    fn add_line(&mut self, line: &[u8]) -> Result<(), Refusal> {
        let is_field = |(name, value): &(&[u8], &[u8])| {
            !name.is_empty() && TOKEN.span(name) == name.len() && text_span(value) == value.len()
        };
        let (name, value) = split_once(line, b':').filter(is_field).ok_or(NOT_A_FIELD)?;
        let value = value.trim_ascii();
        self.field_count += 1;
        if name.eq_ignore_ascii_case(b"status") {
            let digits = &value[..visible_span(value)];
            let code =
                decimal(digits).filter(|code| digits.len() == 3 && (200..600).contains(code));
            return set_once(&mut self.status, code.map(|code| Status(code as u16)))
                .ok_or(BAD_STATUS);
        }
        if name.eq_ignore_ascii_case(b"content-length") {
            return set_once(&mut self.len, decimal(value).filter(|&len| len < u64::MAX))
                .ok_or(BAD_LENGTH);
        }
        if name.eq_ignore_ascii_case(b"location")
            && (value.is_empty() || self.location.replace(value.to_vec()).is_some())
        {
            return Err(BAD_LOCATION);
        }
        for part in [name, b": ", value, b"\r\n"] {
            self.fields.extend_from_slice(part);
        }
        Ok(())
    }

    fn into_head(self) -> Head {
        // A `Location` with other fields, such as a cookie, or a fragment is meant for the client.
        let is_local = |location: &[u8]| {
            self.field_count == 1
                && location.starts_with(b"/")
                && !location.starts_with(b"//")
                && !location.contains(&b'#')
                && visible_span(location) == location.len()
        };
        let usual = match self.location {
            Some(location) if is_local(&location) => return Head::LocalRedirect(location),
            Some(_) => Status::FOUND,
            None => Status::OK,
        };
        Head::Document {
            status: self.status.unwrap_or(usual),
            fields: self.fields,
            len: self.len,
        }
    }
}

/// Stores `given` in `known`. Fails if there is no value, or an earlier line gave another.
fn set_once<T: Copy + PartialEq>(known: &mut Option<T>, given: Option<T>) -> Option<()> {
    (*known.get_or_insert(given?) == given?).then_some(())
}

const fn bad_gateway(reason: &'static str) -> Refusal {
    Refusal::new(Status::BAD_GATEWAY, reason)
}
