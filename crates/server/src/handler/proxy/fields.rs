//! Which fields stop at the proxy.

use highwater_http::{Request, decimal, list};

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

/// What only a proxy may say of a client.
const FORWARDING: [&[u8]; 2] = [b"forwarded", b"x-real-ip"];
const FORWARDING_PREFIX: &[u8] = b"x-forwarded-";

/// The names that a message's Connection field lists, but for the usual ones. Nearly always none.
pub struct Hop<'a>(Vec<&'a [u8]>);

impl<'a> Hop<'a> {
    pub fn of(connection: impl Iterator<Item = &'a [u8]>) -> Self {
        let names = connection.flat_map(list);
        let is_usual =
            |name: &[u8]| name.eq_ignore_ascii_case(b"close") || is_any(name, &HOP_BY_HOP);
        let mut names: Vec<_> = names.filter(|name| !is_usual(name)).collect();
        names.sort_by(|one, other| lower(one).cmp(lower(other)));
        Self(names)
    }

    #[inline]
    pub fn stops(&self, name: &[u8]) -> bool {
        is_any(name, &HOP_BY_HOP)
            || (self
                .0
                .binary_search_by(|listed| lower(listed).cmp(lower(name))))
            .is_ok()
    }
}

/// A head's Connection lines, kept because they name trailers too (RFC 9110, section 7.6.1).
pub fn connection_lines<'a>(connection: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut lines = Vec::new();
    connection.for_each(|value| write(&mut lines, "Connection", value));
    lines
}

#[inline]
pub fn is_forwarding(name: &[u8]) -> bool {
    let start = name.get(..FORWARDING_PREFIX.len());
    is_any(name, &FORWARDING) || start.is_some_and(|start| is_spelling(start, FORWARDING_PREFIX))
}

#[inline]
pub fn is_any(name: &[u8], known: &[&[u8]]) -> bool {
    known.iter().any(|known| is_spelling(name, known))
}

/// Many applications read `_` in a name as `-`, so both count as the same field.
#[inline]
pub fn is_spelling(name: &[u8], known: &[u8]) -> bool {
    let fold = |byte: &u8| match byte {
        b'_' => b'-',
        _ => byte.to_ascii_lowercase(),
    };
    name.len() == known.len() && name.iter().map(fold).eq(known.iter().map(fold))
}

/// The protocols that a request asks to switch to. Never HTTP/2: its later requests would reach
/// the back end without passing the routes.
pub fn upgrade_of<'a>(request: &Request<'a>) -> Option<&'a [u8]> {
    let is_http = |protocol: &[u8]| {
        let name = protocol.split(|&byte| byte == b'/').next();
        name.is_some_and(|name| is_any(name, &[b"h2c", b"h2", b"http", b"tls"]))
    };
    let protocols = request
        .asks_upgrade
        .then(|| request.fields.named("upgrade").next())?;
    protocols.filter(|protocols| !list(protocols).any(is_http))
}

/// How many more proxies may pass on a request, where it limits that (RFC 9110, section 7.6.2).
pub fn max_forwards(request: &Request<'_>) -> Option<u64> {
    match request.method_name {
        "OPTIONS" | "TRACE" => decimal(request.fields.named("max-forwards").next()?),
        _ => None,
    }
}

#[inline]
pub fn write(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.reserve(name.len() + value.len() + 4);
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

fn lower(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().map(u8::to_ascii_lowercase)
}
