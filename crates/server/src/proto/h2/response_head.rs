//! Encodes a response's head.
//!
//! Encoded fields are valid on any connection, so a worker caches them by their text. A file, a
//! configured header or a back end's usual head is then encoded once.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use highwater_http::h2::hpack::{self, Name};
use highwater_http::h2::is_connection_specific;
use highwater_http::{FieldLines, Status};

use crate::proto::Context;

/// With the limit below, the cache takes at most 4 MiB.
const ENTRIES: usize = 1024;
const MAX_CACHED_BYTES: usize = 2048;

/// A direct-mapped cache, allocated at its first use.
#[derive(Default)]
pub struct HeadCache {
    entries: Vec<Entry>,
    hasher: RandomState,
}

#[derive(Clone, Default)]
struct Entry {
    /// The lines, and then their encoding.
    bytes: Vec<u8>,
    lines_len: usize,
    has_date: bool,
}

/// `len` is the content's length, if it is known.
#[inline]
pub fn encode(
    status: Status,
    lines: &[u8],
    len: Option<u64>,
    context: &Context,
    out: &mut Vec<u8>,
) {
    hpack::encode_status(status.0, out);
    if !context.h2.heads.borrow_mut().encode(lines, out) {
        let line = context.encoder.date_line();
        hpack::encode_plain(Name::Date, line["Date:".len()..].trim_ascii(), out);
    }
    if let Some(len) = len.filter(|_| status.has_body()) {
        hpack::encode_plain(
            Name::ContentLength,
            itoa::Buffer::new().format(len).as_bytes(),
            out,
        );
    }
}

/// Leaves out the fields that belong to HTTP/1.
pub fn encode_lines(lines: &[u8], out: &mut Vec<u8>) {
    for (name, value) in FieldLines(lines).iter() {
        if !is_connection_specific(name) && !name.eq_ignore_ascii_case(b"sec-websocket-accept") {
            hpack::encode(name, value, out);
        }
    }
}

impl HeadCache {
    /// Returns whether the lines have a Date.
    #[inline]
    fn encode(&mut self, lines: &[u8], out: &mut Vec<u8>) -> bool {
        if lines.len() > MAX_CACHED_BYTES {
            encode_lines(lines, out);
            return FieldLines(lines).has("date");
        }
        self.entries.resize_with(ENTRIES, Entry::default);
        let entry = &mut self.entries[self.hasher.hash_one(lines) as usize % ENTRIES];
        if entry.bytes[..entry.lines_len] != *lines {
            lines.clone_into(&mut entry.bytes);
            (entry.lines_len, entry.has_date) = (lines.len(), FieldLines(lines).has("date"));
            encode_lines(lines, &mut entry.bytes);
        }
        out.extend_from_slice(&entry.bytes[entry.lines_len..]);
        entry.has_date
    }
}
