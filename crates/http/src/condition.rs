//! Conditional requests, RFC 9110 section 13.

use std::iter;
use std::time::UNIX_EPOCH;

use crate::{Fields, Known, Method, RequestHead};

/// What identifies the current version of a representation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validators<'a> {
    /// A strong entity tag, with its quotes.
    pub etag: &'a [u8],
    /// Last-Modified, in seconds since the Unix epoch.
    pub modified: u64,
    /// Since when it is known to have had this content. That is after `modified` where an old file
    /// has been put back, and a date between the two is that of the version it replaced.
    pub current_since: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Proceed,
    /// Answer 304.
    NotModified,
    /// Answer 412.
    Failed,
}

/// Evaluates the preconditions on a representation that exists, in the order of section 13.2.2.
#[inline]
pub fn evaluate(request: &RequestHead, current: &Validators) -> Outcome {
    let fields = &request.fields;
    // OPTIONS selects no representation (section 13.2.1).
    if request.method == Method::Options {
        return Outcome::Proceed;
    }

    let changed = if fields.has(Known::IfMatch) {
        !lists(fields, Known::IfMatch, |tag| tag == current.etag)
    } else {
        let since = fields.only(Known::IfUnmodifiedSince).and_then(date);
        since.is_some_and(|since| current.modified > since)
    };
    if changed {
        return Outcome::Failed;
    }

    let reads = matches!(request.method, Method::Get | Method::Head);
    let client_has_it = if fields.has(Known::IfNoneMatch) {
        lists(fields, Known::IfNoneMatch, |tag| {
            tag.strip_prefix(b"W/").unwrap_or(tag) == current.etag
        })
    } else {
        let since = fields.only(Known::IfModifiedSince).and_then(date);
        reads
            && since
                .is_some_and(|since| since == current.modified || since >= current.current_since)
    };
    match (client_has_it, reads) {
        (false, _) => Outcome::Proceed,
        (true, true) => Outcome::NotModified,
        (true, false) => Outcome::Failed,
    }
}

/// Whether If-Range is absent, or names exactly the current version (section 13.1.5).
pub(crate) fn allows_range(fields: &Fields, current: &Validators) -> bool {
    !fields.has(Known::IfRange)
        || fields
            .only(Known::IfRange)
            .is_some_and(|value| value == current.etag || date(value) == Some(current.modified))
}

/// Whether the field is `*` or has an entity tag that `matches`.
fn lists(fields: &Fields, field: Known, matches: impl Fn(&[u8]) -> bool) -> bool {
    let is_listed = |tag: &[u8]| !tag.is_empty() && matches(tag);
    fields
        .all(field)
        .any(|value| value == b"*" || entity_tags(value).any(is_listed))
}

/// Splits a list at the commas that are outside quotes. An entity tag has no escapes.
fn entity_tags(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let mut quoted = false;
        let comma = rest.iter().position(|&byte| {
            quoted ^= byte == b'"';
            byte == b',' && !quoted
        });
        let (tag, after) = rest.split_at(comma.unwrap_or(rest.len()));
        rest = after.get(1..).unwrap_or_default();
        Some(tag.trim_ascii())
    })
}

/// In seconds since the Unix epoch.
fn date(value: &[u8]) -> Option<u64> {
    Some(
        crate::date(value)?
            .duration_since(UNIX_EPOCH)
            .ok()?
            .as_secs(),
    )
}
