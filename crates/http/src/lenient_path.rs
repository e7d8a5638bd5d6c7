//! Lenient normalisation: the most that any application might read into a path.
//!
//! A back end gets a path as the client wrote it, and back ends differ. Some decode twice, take `\`
//! or `%2F` for a slash, drop `;parameters`, or leave `..` alone. A guard in front of one has to
//! allow for all of that.

use crate::syntax::hex_digit;

/// How much of a path all applications agree on, once it is normalised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Whole,
    /// A `;parameter` holds an encoded separator, so anything may follow the normalised part.
    Prefix,
    /// The path has a `..` segment in some encoding, so it may name anything.
    Traversal,
}

/// Replaces the contents of `out` with the names in `raw`, each after one slash. The root is empty.
pub fn normalise(raw: &[u8], out: &mut Vec<u8>) -> Reading {
    out.clear();
    let mut known_len = None;
    for segment in raw.split(|&byte| byte == b'/') {
        // The segment is decoded at the end of `out`, and its names are then compacted in place.
        let mut len = out.len();
        out.push(b'/');
        let mut start = out.len();
        unescape_fully(segment, out);
        while start <= out.len() {
            let rest = &out[start..];
            let piece = &rest[..memchr::memchr2(b'/', b'\\', rest).unwrap_or(rest.len())];
            let bare = &piece[..memchr::memchr(b';', piece).unwrap_or(piece.len())];
            let hides_separator = bare.len() < piece.len() && piece.len() < rest.len();
            let (name, next) = (bare.trim_ascii(), start + piece.len() + 1);
            match name {
                b".." => return Reading::Traversal,
                b"" | b"." => {}
                _ => {
                    let from = start + bare.len() - bare.trim_ascii_start().len();
                    let name = from..from + name.len();
                    out[len] = b'/';
                    out.copy_within(name.clone(), len + 1);
                    len += 1 + name.len();
                }
            }
            if hides_separator {
                known_len.get_or_insert(len);
            }
            start = next;
        }
        out.truncate(len);
    }
    known_len.map_or(Reading::Whole, |len| {
        out.truncate(len);
        Reading::Prefix
    })
}

/// Decodes until no escape is left, in one pass. `out` ends in a slash.
fn unescape_fully(segment: &[u8], out: &mut Vec<u8>) {
    for &byte in segment {
        out.push(byte);
        while let [.., b'%', high, low] = out[..]
            && let (Some(high), Some(low)) = (hex_digit(high), hex_digit(low))
        {
            out.truncate(out.len() - 3);
            out.push(high << 4 | low);
        }
    }
}
