//! Rewrites a back end's response fields for the client: drops hop-by-hop fields, and corrects
//! `Location`.

use highwater_http::hop::HopByHop;
use highwater_http::{FieldLines, Status, path};

use super::fields;
use super::request::BackendRequest;
use crate::message::{Body, Response};

/// How the back end's URLs differ from the client's.
pub struct ResponseRewriter<'a> {
    /// The Host that the client asked for.
    host: &'a [u8],
    /// The back end's own host and port.
    authority: &'a str,
    /// The decoded path prefix that `strip-prefix` has removed.
    prefix: &'a [u8],
    /// Whether `X-Forwarded-Prefix` was sent, so that the back end may have added the prefix itself.
    is_prefix_sent: bool,
}

/// A URL that names its host.
struct Url<'a> {
    /// Up to the end of the host and port.
    origin: &'a [u8],
    authority: &'a [u8],
    /// Such as `:80`. Empty for a URL without a scheme.
    default_port: &'static [u8],
    rest: &'a [u8],
}

impl<'a> ResponseRewriter<'a> {
    pub fn new(request: &'a BackendRequest<'_>, authority: &'a str) -> Self {
        Self {
            host: request.request.host,
            authority,
            prefix: request.stripped_prefix(),
            is_prefix_sent: request.sends_prefix(),
        }
    }

    /// The client's form of a head, as yet without a body.
    pub fn response(&self, status: Status, lines: FieldLines<'_>) -> Response {
        let (hop, mut out) = (
            HopByHop::of(lines.named("connection")),
            Vec::with_capacity(lines.0.len()),
        );
        let mut corrected = Vec::new();
        // RFC 9110, section 7.8.
        let names_protocols = matches!(
            status,
            Status::SWITCHING_PROTOCOLS | Status::UPGRADE_REQUIRED
        );
        lines.copy_if(&mut out, |name, value| {
            if name.eq_ignore_ascii_case(b"location")
                && let Some(location) = self.location(value)
            {
                fields::write(&mut corrected, "Location", &location);
                return false;
            }
            !hop.contains(name) || (names_protocols && name.eq_ignore_ascii_case(b"upgrade"))
        });
        out.append(&mut corrected);
        if status == Status::UPGRADE_REQUIRED && lines.has("upgrade") {
            fields::write(&mut out, "Connection", b"upgrade");
        }
        Response {
            status,
            fields: out.into(),
            body: Body::Empty,
        }
    }

    /// The client's form of the back end's `Location`. `None` if `given` needs no change.
    fn location(&self, given: &[u8]) -> Option<Vec<u8>> {
        let (origin, rest) = match Url::parse(given) {
            None if given.starts_with(b"/") => (&b""[..], given),
            Some(url) if url.is_at(self.host) => (url.origin, url.rest),
            // Without its origin, a path that starts with two slashes would name another host.
            Some(url)
                if url.is_at(self.authority.as_bytes())
                    && !matches!(url.rest, [b'/', b'/' | b'\\', ..]) =>
            {
                (&b""[..], url.rest)
            }
            _ => return None,
        };
        let mut location = origin.to_vec();
        path::encode(self.prefix, &mut location);
        let after_prefix = rest.strip_prefix(&location[origin.len()..]);
        if self.is_prefix_sent && matches!(after_prefix, Some([] | [b'/' | b'?' | b'#', ..])) {
            location.truncate(origin.len());
        }
        if !rest.starts_with(b"/") {
            location.push(b'/');
        }
        location.extend_from_slice(rest);
        (location != given).then_some(location)
    }
}

impl<'a> Url<'a> {
    fn parse(url: &'a [u8]) -> Option<Self> {
        let (scheme, after) = url.split_at(memchr::memchr(b'/', url)?);
        let default_port: &[u8] = match &scheme.to_ascii_lowercase()[..] {
            b"http:" => b":80",
            b"https:" => b":443",
            b"" => b"",
            _ => return None,
        };
        let after = after.strip_prefix(b"//")?;
        let len = memchr::memchr3(b'/', b'?', b'#', after).unwrap_or(after.len());
        let (origin, rest) = url.split_at(url.len() - after.len() + len);
        Some(Self {
            origin,
            authority: &after[..len],
            default_port,
            rest,
        })
    }

    /// The scheme's default port is equal to no port (RFC 9110, section 4.2.3).
    fn is_at(&self, authority: &[u8]) -> bool {
        let [own, other] = [self.authority, authority].map(|authority| {
            authority
                .strip_suffix(self.default_port)
                .unwrap_or(authority)
        });
        own.eq_ignore_ascii_case(other)
    }
}
