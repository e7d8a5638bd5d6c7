//! Which fields stop at an intermediary, and how an intermediary must compare their names.

use crate::list;

/// RFC 9110, section 7.6.1, with a proxy's credentials and the length, which each hop writes itself.
const HOP_BY_HOP: [&[u8]; 9] = [
    b"connection",
    b"content-length",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"transfer-encoding",
    b"upgrade",
];

/// One message's hop-by-hop fields. It holds the unusual names that the message's Connection field
/// lists, in order, and there are nearly always none.
pub struct HopByHop<'a>(Vec<&'a [u8]>);

impl<'a> HopByHop<'a> {
    /// Takes the values of the message's Connection lines.
    pub fn of(connection: impl Iterator<Item = &'a [u8]>) -> Self {
        let names = connection.flat_map(list);
        let is_usual =
            |name: &[u8]| name.eq_ignore_ascii_case(b"close") || is_one_of(name, &HOP_BY_HOP);
        let mut names: Vec<_> = names.filter(|name| !is_usual(name)).collect();
        names.sort_by(|one, other| lowercase(one).cmp(lowercase(other)));
        Self(names)
    }

    #[inline]
    pub fn contains(&self, name: &[u8]) -> bool {
        let compare = |listed: &&[u8]| lowercase(listed).cmp(lowercase(name));
        is_one_of(name, &HOP_BY_HOP) || self.0.binary_search_by(compare).is_ok()
    }
}

/// Whether `name` is any of `known`, by [`is_same_name`].
#[inline]
pub fn is_one_of(name: &[u8], known: &[&[u8]]) -> bool {
    known.iter().any(|known| is_same_name(name, known))
}

/// Compares field names as many applications do: without case, and with `_` and `.` equal to `-`.
#[inline]
pub fn is_same_name(name: &[u8], known: &[u8]) -> bool {
    let fold = |byte: &u8| match byte {
        b'_' | b'.' => b'-',
        _ => byte.to_ascii_lowercase(),
    };
    name.len() == known.len() && name.iter().map(fold).eq(known.iter().map(fold))
}

fn lowercase(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().map(u8::to_ascii_lowercase)
}
