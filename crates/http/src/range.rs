//! Range requests, RFC 9110 section 14.
//!
//! The selected ranges are never empty, lie within the representation and share no byte, so a
//! response never holds more content than the whole would.

use std::ops::Range;

use crate::condition::{Validators, allows_range};
use crate::syntax::{decimal, list, split_once, strip_prefix_ignoring_case};
use crate::{Known, Method, RequestHead};

/// The part of a representation to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// Answer 200.
    Whole,
    /// Answer 416.
    Unsatisfiable,
    /// Answer 206.
    One(Range<u64>),
    /// Answer 206 with `multipart/byteranges`. The order is the client's unless some overlapped.
    Many(Vec<Range<u64>>),
}

/// Applies Range and If-Range to a representation of `len` bytes.
///
/// A Range that is malformed, in another unit or has more than `max_ranges` members is ignored.
#[inline]
pub fn select(
    request: &RequestHead,
    current: &Validators,
    len: u64,
    max_ranges: usize,
) -> Selection {
    match request.fields.only(Known::Range) {
        Some(value) if request.method == Method::Get && allows_range(&request.fields, current) => {
            parse(value, len, max_ranges).unwrap_or(Selection::Whole)
        }
        _ => Selection::Whole,
    }
}

fn parse(value: &[u8], len: u64, max_ranges: usize) -> Option<Selection> {
    let specs = strip_prefix_ignoring_case(value, b"bytes=")?;
    let count = list(specs).count();
    if count == 0 || count > max_ranges {
        return None;
    }

    let mut ranges = Vec::new();
    for spec in list(specs) {
        match resolve(spec, len)? {
            range if range.is_empty() => {}
            range if count == 1 => return Some(Selection::One(range)),
            range => ranges.push(range),
        }
    }
    let ranges = without_overlap(ranges);
    Some(match &ranges[..] {
        [] => Selection::Unsatisfiable,
        [range] => Selection::One(range.clone()),
        _ => Selection::Many(ranges),
    })
}

/// The bytes that `spec` names: none if it is unsatisfiable. `None` means ignore the whole field.
fn resolve(spec: &[u8], len: u64) -> Option<Range<u64>> {
    match split_once(spec, b'-')? {
        ([], suffix) => match decimal(suffix)? {
            // This is satisfiable (section 14.1.2), yet no Content-Range can describe it.
            1.. if len == 0 => None,
            suffix => Some(len.saturating_sub(suffix)..len),
        },
        (first, []) => Some(decimal(first)?..len),
        (first, last) => {
            let (first, last) = (decimal(first)?, decimal(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(len))
        }
    }
}

fn without_overlap(ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    let mut merged = ranges.clone();
    merged.sort_unstable_by_key(|range| range.start);
    merged.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    if merged.len() < ranges.len() {
        merged
    } else {
        ranges
    }
}
