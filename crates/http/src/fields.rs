//! A request's header fields, in a form that belongs to no HTTP version: the bytes of the names and
//! values, and an index that says where each one is.
//!
//! HTTP/1 indexes the bytes where they arrived. HTTP/2 and the server's own requests collect them
//! in a [`FieldsBuf`].

use std::fmt;
use std::ops::Range;

use crate::syntax::{is_name, is_token, text_span};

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

/// Where each field is. Its owner reuses it, so that parsing a head allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct FieldIndex {
    spans: Vec<[Range<u32>; 2]>,
    /// Sets of [`Known`] fields.
    seen: u16,
    repeated: u16,
}

/// Borrowed fields. Names match in any case, and values have no white space around them.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) index: &'a FieldIndex,
}

/// Owned fields.
#[derive(Clone, Debug, Default)]
pub struct FieldsBuf {
    bytes: Vec<u8>,
    index: FieldIndex,
}

impl FieldIndex {
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.spans.clear();
        (self.seen, self.repeated) = (0, 0);
    }

    /// Adds the field whose name and value are these ranges of `bytes`.
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8], name: Range<usize>, value: Range<usize>) {
        let is_it = |known: &Known| is_name(&bytes[name.clone()], known.name().as_bytes());
        if let Some(known) = Known::ALL.into_iter().find(is_it) {
            self.repeated |= self.seen & known.bit();
            self.seen |= known.bit();
        }
        let narrow = |range: Range<usize>| range.start as u32..range.end as u32;
        self.spans.push([narrow(name), narrow(value)]);
    }
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn has(&self, field: Known) -> bool {
        self.index.seen & field.bit() != 0
    }

    /// The field's first value.
    #[inline]
    pub fn get(&self, field: Known) -> Option<&'a [u8]> {
        self.all(field).next()
    }

    /// The value of a field that is not a list, unless it was sent more than once.
    #[inline]
    pub fn only(&self, field: Known) -> Option<&'a [u8]> {
        self.get(field)
            .filter(|_| self.index.repeated & field.bit() == 0)
    }

    /// Each of the field's values, in order.
    #[inline]
    pub fn all(&self, field: Known) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let most = match (self.has(field), self.index.repeated & field.bit()) {
            (false, _) => 0,
            (true, 0) => 1,
            (true, _) => usize::MAX,
        };
        let name = field.name().as_bytes();
        let found = self.iter().filter(move |(other, _)| is_name(other, name));
        found.map(|(_, value)| value).take(most)
    }

    /// The value of each field with this name.
    #[inline]
    pub fn named<'n>(&self, name: &'n str) -> impl Iterator<Item = &'a [u8]> + use<'a, 'n> {
        self.iter()
            .filter(|(other, _)| other.eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value)
    }

    #[inline]
    pub fn contains(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    /// Every name and value, in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let bytes = self.bytes;
        let part = move |span: &Range<u32>| &bytes[span.start as usize..span.end as usize];
        let spans = self.index.spans.iter();
        spans.map(move |[name, value]| (part(name), part(value)))
    }

    /// Whether every name is a token, and no value holds a control character.
    #[inline]
    pub(crate) fn are_well_formed(&self) -> bool {
        self.iter()
            .all(|(name, value)| is_token(name) && text_span(value) == value.len())
    }

    /// Appends the fields that `keep` accepts to an HTTP/1 head.
    pub fn copy_if(&self, out: &mut Vec<u8>, mut keep: impl FnMut(&'a [u8], &'a [u8]) -> bool) {
        out.reserve(self.bytes.len());
        for ((name, value), spans) in self.iter().zip(&self.index.spans) {
            if keep(name, value) {
                out.extend_from_slice(&self.bytes[spans[0].start as usize..spans[1].end as usize]);
                out.extend_from_slice(b"\r\n");
            }
        }
    }
}

impl FieldsBuf {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.index.clear();
    }

    /// Checks nothing: [`RequestHead::new`](crate::RequestHead::new) does.
    pub fn push(&mut self, name: &[u8], value: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name);
        // With the separator in place, `Fields::copy_if` makes one copy a field.
        self.bytes.extend_from_slice(b": ");
        self.bytes.extend_from_slice(value);
        let end = self.bytes.len();
        self.index.push(
            &self.bytes,
            start..start + name.len(),
            end - value.len()..end,
        );
    }

    #[inline]
    pub fn fields(&self) -> Fields<'_> {
        Fields {
            bytes: &self.bytes,
            index: &self.index,
        }
    }
}

impl<'a> FromIterator<(&'a [u8], &'a [u8])> for FieldsBuf {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], &'a [u8])>>(fields: I) -> Self {
        let mut owned = Self::default();
        for (name, value) in fields {
            owned.push(name, value);
        }
        owned
    }
}

impl PartialEq for Fields<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Fields<'_> {}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |bytes| String::from_utf8_lossy(bytes);
        let pairs = self.iter().map(|(name, value)| (text(name), text(value)));
        f.debug_map().entries(pairs).finish()
    }
}
