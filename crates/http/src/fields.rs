//! A head's field lines, left where they arrived and searched on demand.

use std::fmt;

use crate::FieldLines;
use crate::syntax::is_name;

/// Fields whose presence is noted while the head is parsed, so that an absent one needs no search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    AcceptEncoding,
    IfMatch,
    IfNoneMatch,
    IfModifiedSince,
    IfUnmodifiedSince,
    IfRange,
    Range,
    Referer,
    UserAgent,
}

impl Known {
    pub const ALL: [Self; 9] = [
        Self::AcceptEncoding,
        Self::IfMatch,
        Self::IfNoneMatch,
        Self::IfModifiedSince,
        Self::IfUnmodifiedSince,
        Self::IfRange,
        Self::Range,
        Self::Referer,
        Self::UserAgent,
    ];

    /// The field's name, in lower case.
    #[inline]
    pub const fn name(self) -> &'static str {
        match self {
            Self::AcceptEncoding => "accept-encoding",
            Self::IfMatch => "if-match",
            Self::IfNoneMatch => "if-none-match",
            Self::IfModifiedSince => "if-modified-since",
            Self::IfUnmodifiedSince => "if-unmodified-since",
            Self::IfRange => "if-range",
            Self::Range => "range",
            Self::Referer => "referer",
            Self::UserAgent => "user-agent",
        }
    }

    #[inline]
    const fn bit(self) -> u16 {
        1 << self as u16
    }
}

/// The field lines of a validated head. Values come without the white space around them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Fields<'a> {
    /// Whole lines, each with its CRLF.
    lines: &'a [u8],
    /// The first Accept-Encoding, which nearly every request has and nearly every response needs.
    accept_encoding: &'a [u8],
    seen: u16,
    repeated: u16,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn has(&self, field: Known) -> bool {
        self.seen & field.bit() != 0
    }

    /// The value of the field's first line.
    #[inline]
    pub fn get(&self, field: Known) -> Option<&'a [u8]> {
        match field {
            _ if !self.has(field) => None,
            Known::AcceptEncoding => Some(self.accept_encoding),
            _ => self.named(field.name()).next(),
        }
    }

    /// The value of a field that is not a list, unless it was sent more than once.
    #[inline]
    pub fn only(&self, field: Known) -> Option<&'a [u8]> {
        self.get(field).filter(|_| !self.is_repeated(field))
    }

    /// The value of each of the field's lines, in order.
    #[inline]
    pub fn all(&self, field: Known) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let searched = if self.is_repeated(field) {
            *self
        } else {
            Self::default()
        };
        let only = self.only(field);
        only.into_iter().chain(searched.named(field.name()))
    }

    /// The value of each line with this name, in any case.
    pub fn named<'n>(&self, name: &'n str) -> impl Iterator<Item = &'a [u8]> + use<'a, 'n> {
        self.lines().named(name)
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.lines().iter()
    }

    #[inline]
    pub fn lines(&self) -> FieldLines<'a> {
        FieldLines(self.lines)
    }

    /// Records one line of the head that is being parsed.
    #[inline]
    pub(crate) fn note(&mut self, name: &[u8], value: &'a [u8]) {
        for field in Known::ALL {
            if is_name(name, field.name().as_bytes()) {
                if field == Known::AcceptEncoding && !self.has(field) {
                    self.accept_encoding = value.trim_ascii();
                }
                self.repeated |= self.seen & field.bit();
                self.seen |= field.bit();
                return;
            }
        }
    }

    /// Attaches the lines that were noted.
    pub(crate) fn over(self, lines: &'a [u8]) -> Self {
        Self { lines, ..self }
    }

    #[inline]
    fn is_repeated(&self, field: Known) -> bool {
        self.repeated & field.bit() != 0
    }
}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.lines.escape_ascii())
    }
}
