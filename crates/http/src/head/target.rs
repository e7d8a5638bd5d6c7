//! The four forms of a request target, RFC 9112 section 3.2.

use std::net::Ipv6Addr;

use crate::Refusal;
use crate::syntax::{Class, decimal, split_once, strip_prefix_ignoring_case};

/// `reg-name` without escapes, which no resolver takes, or commas, which look like two Hosts joined.
static HOST_NAME: Class = Class::alphanumeric_and(b"-._~!$&'()*+;=");

pub(super) const MALFORMED: Refusal = Refusal::malformed("malformed request target");

pub(super) struct Target<'a> {
    pub authority: Option<&'a [u8]>,
    pub path: &'a [u8],
    pub query: Option<&'a [u8]>,
}

impl<'a> Target<'a> {
    #[inline]
    pub(super) fn parse(method: &str, target: &'a [u8]) -> Result<Self, Refusal> {
        let (authority, rest) = match (method, target) {
            ("CONNECT", _) => (Some(target), &[][..]),
            (_, [b'/', ..]) | ("OPTIONS", b"*") => (None, target),
            _ => absolute(target).ok_or(MALFORMED)?,
        };
        if authority.is_some_and(|authority| !is_authority(authority)) {
            return Err(MALFORMED);
        }

        // A fragment is never sent, and parsers disagree on whether a stray one is part of the path.
        let (path, query) = match memchr::memchr2(b'?', b'#', rest) {
            None => (rest, None),
            Some(at) if rest[at..].contains(&b'#') => return Err(MALFORMED),
            Some(at) => (&rest[..at], Some(&rest[at + 1..])),
        };
        Ok(Self {
            authority,
            path: if path.is_empty() { b"/" } else { path },
            query,
        })
    }
}

/// The authority of an `http` or `https` URI, and what follows it.
fn absolute(target: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let rest = strip_prefix_ignoring_case(target, b"http://")
        .or_else(|| strip_prefix_ignoring_case(target, b"https://"))?;
    let end = memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len());
    Some((Some(&rest[..end]), &rest[end..]))
}

/// Whether `text` is a host with an optional port, and no user name.
#[inline]
pub(super) fn is_authority(text: &[u8]) -> bool {
    let after_host = match text {
        [b'[', rest @ ..] => match split_once(rest, b']') {
            Some((address, after)) if is_ipv6(address) => after,
            _ => return false,
        },
        _ => match HOST_NAME.span(text) {
            0 => return false,
            len => &text[len..],
        },
    };
    match after_host {
        [] | [b':'] => true,
        [b':', port @ ..] => decimal(port).is_some_and(|port| port <= u16::MAX.into()),
        _ => false,
    }
}

fn is_ipv6(address: &[u8]) -> bool {
    str::from_utf8(address).is_ok_and(|text| text.parse::<Ipv6Addr>().is_ok())
}
