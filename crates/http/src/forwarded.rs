//! Finds the client's address and scheme in the fields that trusted proxies add.
//!
//! Each proxy appends the address that it heard from, and the client can write anything before
//! that. So a list is read from its end, up to the first address that is not a trusted proxy.

use std::iter;
use std::net::IpAddr;

use crate::Fields;
use crate::hop::{is_one_of, is_same_name};
use crate::syntax::split_once;

/// Which field the proxies write. They pass the other one on as the client sent it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Field {
    /// With `X-Forwarded-Proto`.
    #[default]
    XForwardedFor,
    /// RFC 7239.
    Forwarded,
}

/// What the proxies report. `None` where they report nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ForwardedClient {
    pub client: Option<IpAddr>,
    pub is_secure: Option<bool>,
}

/// Whether this is a field in which a proxy describes its client, and which a client could forge.
#[inline]
pub fn is_forwarding_field(name: &[u8]) -> bool {
    const PREFIX: &[u8] = b"x-forwarded-";
    // Frameworks such as Rails, Laminas and PHP's usual snippets believe the unusual ones too.
    const OTHERS: [&[u8]; 10] = [
        b"forwarded",
        b"x-real-ip",
        b"client-ip",
        b"x-client-ip",
        b"x-cluster-client-ip",
        b"x-forwarded",
        b"front-end-https",
        b"x-url-scheme",
        b"x-original-url",
        b"x-rewrite-url",
    ];
    is_one_of(name, &OTHERS)
        || (name.get(..PREFIX.len())).is_some_and(|start| is_same_name(start, PREFIX))
}

/// Reads the fields of a request that has come from a trusted proxy.
pub fn read(
    fields: &Fields<'_>,
    field: Field,
    is_trusted: impl Fn(IpAddr) -> bool,
) -> ForwardedClient {
    let mut found = ForwardedClient::default();
    let name = match field {
        Field::Forwarded => "forwarded",
        Field::XForwardedFor => {
            found.is_secure = last_first(fields, "x-forwarded-proto")
                .next()
                .map(is_secure);
            "x-forwarded-for"
        }
    };
    for element in last_first(fields, name) {
        let node = match field {
            Field::XForwardedFor => Some(element),
            Field::Forwarded => {
                found.is_secure = parameter(element, b"proto")
                    .map(is_secure)
                    .or(found.is_secure);
                parameter(element, b"for")
            }
        };
        let Some(client) = node.and_then(address) else {
            break;
        };
        found.client = Some(client);
        if !is_trusted(client) {
            break;
        }
    }
    found
}

/// The elements of all the lines that have this name.
fn last_first<'a>(fields: &Fields<'a>, name: &str) -> impl Iterator<Item = &'a [u8]> {
    let lines = (0..fields.named(name).count()).rev();
    lines
        .filter_map(move |index| fields.named(name).nth(index))
        .flat_map(|line| split_from_end(line, b','))
}

/// Splits outside quoted strings. From this end, a quote that the client left open hides nothing
/// that a proxy has appended.
fn split_from_end(mut rest: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let parts = iter::from_fn(move || {
        let mut is_quoted = false;
        let at = (0..rest.len()).rev().find(|&at| {
            if rest[at] == b'"' {
                is_quoted = !is_quoted || rest[..at].ends_with(b"\\");
            }
            rest[at] == separator && !is_quoted
        });
        let part = &rest[at.map_or(0, |at| at + 1)..];
        let was_empty = rest.is_empty();
        rest = &rest[..at.unwrap_or(0)];
        (!was_empty).then(|| part.trim_ascii())
    });
    parts.filter(|part| !part.is_empty())
}

fn parameter<'a>(element: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    let mut pairs = split_from_end(element, b';').filter_map(|pair| split_once(pair, b'='));
    let (_, value) = pairs.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
    Some(match value {
        [b'"', inner @ .., b'"'] => inner,
        token => token,
    })
}

/// A port is ignored, since it may be obfuscated (RFC 7239 section 6.3).
fn address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?;
    let address: IpAddr = match node.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?.0.parse().ok()?,
        None => node.parse().ok().or_else(|| {
            let (address, _port) = node.split_once(':')?;
            address.parse().ok()
        })?,
    };
    Some(address.to_canonical())
}

fn is_secure(scheme: &[u8]) -> bool {
    scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss")
}
