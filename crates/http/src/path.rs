//! Between the path in a URI and the path that it names (RFC 3986 sections 2 and 5.2.4).
//!
//! A decoded path starts with `/` and has no NUL and no empty, `.` or `..` segment, except that it
//! may end with `/`. Its bytes need not be UTF-8.

use crate::Refusal;
use crate::syntax::{Class, hex_digit};

static UNESCAPED: Class = Class::alphanumeric_and(b"/-._~");

/// What [`decode_keeping_slashes`] makes of `%2F`. A decoded path holds this byte for no other reason.
pub const ENCODED_SLASH: u8 = 0;
pub const HAS_ENCODED_SLASH: Refusal = Refusal::malformed("the path holds an encoded slash");

/// Replaces the contents of `out` with the decoded, normalised form of `raw`.
///
/// Escapes are decoded once. An encoded slash is refused, since it is neither a separator nor
/// something that a file's name can hold.
#[inline]
pub fn decode(raw: &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
    decode_with(raw, Err(HAS_ENCODED_SLASH), out)
}

/// As [`decode`], except that an encoded slash stays in its segment as [`ENCODED_SLASH`].
#[inline]
pub fn decode_keeping_slashes(raw: &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
    decode_with(raw, Ok(ENCODED_SLASH), out)
}

/// What becomes of an encoded slash.
type Slash = Result<u8, Refusal>;

#[inline]
fn decode_with(raw: &[u8], slash: Slash, out: &mut Vec<u8>) -> Result<(), Refusal> {
    out.clear();
    let Some(segments) = raw.strip_prefix(b"/") else {
        return Err(Refusal::malformed("the path does not start with a slash"));
    };
    let needs_work = |pair: &[u8]| matches!(pair, [_, b'%' | 0] | [b'/', b'/' | b'.']);
    if raw.windows(2).any(needs_work) {
        return normalise(segments, slash, out);
    }
    out.extend_from_slice(raw);
    Ok(())
}

/// Appends `decoded` to `out`, with everything but slashes and unreserved characters escaped.
///
/// The result is safe as it stands in a field value and in an HTML attribute.
pub fn encode(decoded: &[u8], out: &mut Vec<u8>) {
    let hex = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    for &byte in decoded {
        if UNESCAPED.contains(byte) {
            out.push(byte);
        } else if byte == ENCODED_SLASH {
            out.extend_from_slice(b"%2F");
        } else {
            out.extend_from_slice(&[b'%', hex(byte >> 4), hex(byte & 0xf)]);
        }
    }
}

/// Whether any segment starts with a dot, other than a leading `.well-known` (RFC 8615).
#[inline]
pub fn is_hidden(decoded: &[u8]) -> bool {
    let path = decoded.strip_prefix(b"/").unwrap_or(decoded);
    let rest = match path.strip_prefix(b".well-known") {
        Some(rest @ ([] | [b'/', ..])) => rest,
        _ => path,
    };
    rest.starts_with(b".") || rest.windows(2).any(|pair| pair == b"/.")
}

fn normalise(segments: &[u8], slash: Slash, out: &mut Vec<u8>) -> Result<(), Refusal> {
    out.push(b'/');
    for segment in segments.split(|&byte| byte == b'/') {
        if !out.ends_with(b"/") {
            out.push(b'/');
        }
        let start = out.len();
        unescape(segment, slash, out)?;
        match &out[start..] {
            b"." => out.truncate(start),
            b".." => {
                let parent = memchr::memrchr(b'/', &out[..start - 1])
                    .ok_or(Refusal::malformed("the path climbs above the root"))?;
                out.truncate(parent + 1);
            }
            _ => {}
        }
    }
    Ok(())
}

fn unescape(segment: &[u8], slash: Slash, out: &mut Vec<u8>) -> Result<(), Refusal> {
    let mut bytes = segment.iter().copied();
    while let Some(mut byte) = bytes.next() {
        if byte == b'%' {
            let mut digit = || bytes.next().and_then(hex_digit);
            let (Some(high), Some(low)) = (digit(), digit()) else {
                return Err(Refusal::malformed("malformed percent escape in the path"));
            };
            byte = high << 4 | low;
        }
        match byte {
            0 => return Err(Refusal::malformed("the path holds a NUL")),
            b'/' => out.push(slash?),
            _ => out.push(byte),
        }
    }
    Ok(())
}
