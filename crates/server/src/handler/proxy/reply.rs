//! From a back end's head to the client's.

use bytes::Bytes;
use highwater_http::{ResponseHead, Status, path};

use super::fields::{self, Hop};

/// How the back end's view of the site differs from the client's.
pub struct Translation<'a> {
    pub host: &'a [u8],
    pub authority: &'a str,
    /// Decoded. The back end's paths lack it.
    pub prefix: &'a [u8],
}

impl Translation<'_> {
    pub fn fields(&self, head: &ResponseHead<'_>) -> Bytes {
        let lines = head.fields.lines();
        let (hop, mut out) = (Hop::of(lines), Vec::with_capacity(lines.0.len()));
        let mut corrected = Vec::new();
        lines.copy_if(&mut out, |name, value| {
            if name.eq_ignore_ascii_case(b"location")
                && let Some(location) = self.location(value)
            {
                fields::write(&mut corrected, "Location", &location);
                return false;
            }
            let is_switch = head.status == Status::SWITCHING_PROTOCOLS;
            !hop.stops(name) || (is_switch && name.eq_ignore_ascii_case(b"upgrade"))
        });
        out.append(&mut corrected);
        out.into()
    }

    /// Where the client must go to get what the back end means, if that is not `given`.
    fn location(&self, given: &[u8]) -> Option<Vec<u8>> {
        let (start, rest) = match split_origin(given) {
            None if given.starts_with(b"/") => (&b""[..], given),
            Some((start, host, rest)) if host.eq_ignore_ascii_case(self.host) => (start, rest),
            // Without its origin, a path that starts with two slashes would name another host.
            Some((_, host, rest))
                if host.eq_ignore_ascii_case(self.authority.as_bytes())
                    && !rest.starts_with(b"//")
                    && !rest.starts_with(b"/\\") =>
            {
                (&b""[..], rest)
            }
            _ => return None,
        };
        let mut location = start.to_vec();
        path::encode(self.prefix, &mut location);
        if !rest.starts_with(b"/") {
            location.push(b'/');
        }
        location.extend_from_slice(rest);
        (location.len() != given.len() || location != given).then_some(location)
    }
}

/// A URL's part up to the end of its host, that host, and what follows.
fn split_origin(url: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let schemes: [&[u8]; 3] = [b"http://", b"https://", b"//"];
    let after = schemes
        .iter()
        .find_map(|scheme| url.strip_prefix(*scheme))?;
    let len = memchr::memchr3(b'/', b'?', b'#', after).unwrap_or(after.len());
    let (start, rest) = url.split_at(url.len() - after.len() + len);
    Some((start, &after[..len], rest))
}
