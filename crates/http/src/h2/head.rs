//! A decoded field block: a request's head, a response's, or trailers (RFC 9113 section 8).

use std::ops::Range;

use super::Priority;
use super::hpack::ENTRY_OVERHEAD;
use crate::{Fields, FieldsBuf, Limits, Refusal, RequestHead, Status, Version, decimal};

const TOO_LARGE: Refusal = Refusal::new(
    Status::FIELDS_TOO_LARGE,
    "the head is larger than the head size limit",
);
const BAD_TARGET: Refusal = Refusal::malformed("malformed request target");
const TWO_HOSTS: Refusal = Refusal::malformed("Host differs from :authority");
const PADDED: Refusal = Refusal::malformed("a field's value starts or ends with white space");

/// The fields are decoded straight into it. Its owner reuses it for every block.
#[derive(Default)]
pub struct Head {
    fields: FieldsBuf,
    pseudo_bytes: Vec<u8>,
    pseudo: [Option<Range<u32>>; 6],
    /// The Cookie fields, joined (section 8.2.3).
    cookies: Vec<u8>,
    /// How much more the head size limit allows.
    room: usize,
    has_regular_field: bool,
    /// Whether it breaks a rule for which the stream is reset.
    is_malformed: bool,
    /// A fault that is answered with a status.
    refusal: Option<Refusal>,
    pub(super) content_length: Option<u64>,
    pub(super) priority: Option<Priority>,
}

#[derive(Clone, Copy)]
enum Pseudo {
    Method,
    Scheme,
    Authority,
    Path,
    /// RFC 8441 section 4.
    Protocol,
    Status,
}

/// What a field block is expected to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Request,
    Response,
    Trailers,
}

/// Whether HTTP/2 forbids a field of this name, in any case (section 8.2.2).
#[inline]
pub fn is_connection_specific(name: &[u8]) -> bool {
    let names: [&[u8]; 6] = [
        b"connection",
        b"keep-alive",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    ];
    names.iter().any(|known| name.eq_ignore_ascii_case(known))
}

impl Head {
    /// `has_body` says that the stream is still open.
    #[inline]
    pub fn request(&self, has_body: bool, limits: &Limits) -> Result<RequestHead<'_>, Refusal> {
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        let target = match self.get(Pseudo::Path) {
            Some(path @ ([b'/', ..] | b"*")) => path,
            Some(_) => return Err(BAD_TARGET),
            None => self.get(Pseudo::Authority).unwrap_or_default(),
        };
        // An extended CONNECT means what a GET with Upgrade means in HTTP/1.1.
        let is_upgrade = self.protocol().is_some();
        let method = if is_upgrade { b"GET" } else { self.method() };
        let mut request = RequestHead::new(
            method,
            target,
            Version::Http2,
            self.fields(),
            has_body && !is_upgrade,
            limits,
        )?;
        if is_upgrade && request.has_body() {
            return Err(Refusal::malformed("a CONNECT has no content"));
        }
        request.asks_upgrade = is_upgrade;
        Ok(request)
    }

    pub fn method(&self) -> &[u8] {
        self.get(Pseudo::Method).unwrap_or_default()
    }

    /// The protocol that an extended CONNECT asks for.
    #[inline]
    pub fn protocol(&self) -> Option<&[u8]> {
        self.get(Pseudo::Protocol)
    }

    /// Of a response.
    pub fn status(&self) -> Option<Status> {
        let digits = self
            .get(Pseudo::Status)
            .filter(|digits| digits.len() == 3)?;
        Some(Status(decimal(digits).filter(|&code| code >= 100)? as u16))
    }

    #[inline]
    pub fn fields(&self) -> Fields<'_> {
        self.fields.fields()
    }

    pub fn add_field(&mut self, name: &[u8], value: &[u8]) {
        self.fields.push(name, value);
    }

    #[inline]
    pub(super) fn begin(&mut self, max_bytes: usize) {
        self.fields.clear();
        self.pseudo_bytes.clear();
        self.cookies.clear();
        self.pseudo = Default::default();
        (self.room, self.refusal) = (max_bytes, None);
        (self.has_regular_field, self.is_malformed) = (false, false);
        (self.content_length, self.priority) = (None, None);
    }

    #[inline]
    pub(super) fn push(&mut self, name: &[u8], value: &[u8]) {
        // Past the limit a field costs no copy, however large an entry one byte refers to.
        let Some(room) = self
            .room
            .checked_sub(name.len() + value.len() + ENTRY_OVERHEAD)
        else {
            (self.room, self.refusal) = (0, Some(TOO_LARGE));
            return;
        };
        self.room = room;
        if let [b' ' | b'\t', ..] | [.., b' ' | b'\t'] = value {
            self.refusal = Some(PADDED);
        }
        match name {
            [b':', name @ ..] => self.push_pseudo(name, value),
            _ => self.push_regular(name, value),
        }
    }

    /// Returns whether the block is a well-formed one of this kind.
    #[inline]
    pub(super) fn finish(&mut self, kind: Kind) -> bool {
        if !self.cookies.is_empty() {
            self.fields.push(b"cookie", &self.cookies);
        }
        let has = |pseudo: Pseudo| self.pseudo[pseudo as usize].is_some();
        let count = self.pseudo.iter().flatten().count();
        // A request's fields are checked when it is made, so that the client is told of the fault.
        let is_sound = || self.refusal.is_none() && self.fields().are_well_formed();
        let is_complete = match kind {
            Kind::Trailers => count == 0 && is_sound(),
            Kind::Response => count == 1 && self.status().is_some() && is_sound(),
            Kind::Request if self.refusal == Some(TOO_LARGE) => true,
            Kind::Request if self.method() == b"CONNECT" && !has(Pseudo::Protocol) => {
                count == 2 && has(Pseudo::Authority)
            }
            Kind::Request => {
                has(Pseudo::Method)
                    && has(Pseudo::Scheme)
                    && self.get(Pseudo::Path).is_some_and(|path| !path.is_empty())
                    && !has(Pseudo::Status)
                    && (!has(Pseudo::Protocol) || self.method() == b"CONNECT")
            }
        };
        is_complete && !self.is_malformed
    }

    #[inline]
    fn push_pseudo(&mut self, name: &[u8], value: &[u8]) {
        let pseudo = match name {
            b"method" => Pseudo::Method,
            b"scheme" => Pseudo::Scheme,
            b"path" => Pseudo::Path,
            b"protocol" => Pseudo::Protocol,
            b"status" => Pseudo::Status,
            b"authority" => {
                self.fields.push(b"host", value);
                Pseudo::Authority
            }
            _ => return self.is_malformed = true,
        };
        let start = self.pseudo_bytes.len() as u32;
        self.pseudo_bytes.extend_from_slice(value);
        let earlier = self.pseudo[pseudo as usize].replace(start..start + value.len() as u32);
        self.is_malformed |= earlier.is_some() || self.has_regular_field;
    }

    #[inline]
    fn push_regular(&mut self, name: &[u8], value: &[u8]) {
        self.has_regular_field = true;
        match name {
            b"cookie" => {
                if !self.cookies.is_empty() {
                    self.cookies.extend_from_slice(b"; ");
                }
                return self.cookies.extend_from_slice(value);
            }
            b"host" => match self.get(Pseudo::Authority) {
                Some(authority) if authority.eq_ignore_ascii_case(value) => return,
                Some(_) => self.refusal = Some(TWO_HOSTS),
                None => {}
            },
            b"content-length" => self.content_length = decimal(value),
            b"priority" => self.priority = Some(Priority::parse(value)),
            b"te" if value.eq_ignore_ascii_case(b"trailers") => {}
            _ => {
                let has_capital =
                    (name.iter()).fold(false, |any, byte| any | byte.is_ascii_uppercase());
                self.is_malformed |= has_capital || is_connection_specific(name);
            }
        }
        self.fields.push(name, value);
    }

    #[inline]
    fn get(&self, pseudo: Pseudo) -> Option<&[u8]> {
        let span = self.pseudo[pseudo as usize].as_ref()?;
        Some(&self.pseudo_bytes[span.start as usize..span.end as usize])
    }
}
