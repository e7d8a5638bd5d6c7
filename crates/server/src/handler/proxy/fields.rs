//! Fields that the proxy itself reads or writes.

use highwater_http::hop::is_one_of;
use highwater_http::{RequestHead, decimal, list};

/// A head's Connection lines, kept because they name trailers too (RFC 9110, section 7.6.1).
pub fn connection_lines<'a>(connection: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut lines = Vec::new();
    connection.for_each(|value| write(&mut lines, "Connection", value));
    lines
}

/// The protocols that a request asks to switch to. Never HTTP/2: its later requests would reach
/// the back end without passing the routes.
pub fn upgrade_of<'a>(request: &RequestHead<'a>) -> Option<&'a [u8]> {
    let is_http = |protocol: &[u8]| {
        let name = protocol.split(|&byte| byte == b'/').next();
        name.is_some_and(|name| is_one_of(name, &[b"h2c", b"h2", b"http", b"tls"]))
    };
    let protocols = request
        .asks_upgrade
        .then(|| request.fields.named("upgrade").next())?;
    protocols.filter(|protocols| !list(protocols).any(is_http))
}

/// How many more proxies may pass on a request, where it limits that (RFC 9110, section 7.6.2).
pub fn max_forwards(request: &RequestHead<'_>) -> Option<u64> {
    match request.method_name {
        "OPTIONS" | "TRACE" => decimal(request.fields.named("max-forwards").next()?),
        _ => None,
    }
}

#[inline]
pub fn write(out: &mut Vec<u8>, name: impl AsRef<[u8]>, value: &[u8]) {
    let name = name.as_ref();
    out.reserve(name.len() + value.len() + 4);
    for part in [name, b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}
