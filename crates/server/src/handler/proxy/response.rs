//! Rewrites a back end's response fields for the client: drops hop-by-hop fields, and corrects the
//! paths in `Location`, `Refresh` and `Set-Cookie`.

use highwater_http::hop::HopByHop;
use highwater_http::{FieldLines, Status, path};

use super::fields;
use super::request::BackendRequest;
use crate::config::BackendConfig;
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
    /// The back end's base path.
    base: &'a [u8],
    moves_cookies: bool,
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
    pub fn new(request: &'a BackendRequest<'_>, backend: &'a BackendConfig) -> Self {
        // A client is never shown an internal route's path.
        let (prefix, base) = match request.matched.route.is_internal() {
            true => (&b""[..], &b""[..]),
            false => (request.stripped_prefix(), backend.base_path.as_bytes()),
        };
        Self {
            host: request.request.host,
            authority: backend.authority(),
            prefix,
            base,
            moves_cookies: !(request.proxy.keeps_cookie_path
                || prefix.is_empty() && base.is_empty()),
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
            if let Some((name, value)) = self.correct(name, value) {
                fields::write(&mut corrected, name, &value);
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

    /// `None` for a field that passes as it is.
    #[inline]
    fn correct(&self, name: &[u8], value: &[u8]) -> Option<(&'static str, Vec<u8>)> {
        if name.eq_ignore_ascii_case(b"location") {
            Some(("Location", self.location(value)?))
        } else if name.eq_ignore_ascii_case(b"content-location") {
            Some(("Content-Location", self.location(value)?))
        } else if name.eq_ignore_ascii_case(b"refresh") {
            Some(("Refresh", self.refresh(value)?))
        } else if self.moves_cookies && name.eq_ignore_ascii_case(b"set-cookie") {
            // All of them are written again, which keeps their order.
            Some(("Set-Cookie", self.cookie(value)))
        } else {
            None
        }
    }

    /// A delay and then a URL, as in `5; url='/a'`.
    fn refresh(&self, given: &[u8]) -> Option<Vec<u8>> {
        let mut url = given[memchr::memchr2(b';', b',', given)? + 1..].trim_ascii_start();
        if let Some((word, rest)) = url.split_at_checked(3)
            && word.eq_ignore_ascii_case(b"url")
        {
            url = rest
                .trim_ascii_start()
                .strip_prefix(b"=")?
                .trim_ascii_start();
        }
        let (before, url, after) = match url {
            [quote @ (b'\'' | b'"'), rest @ ..] => {
                let (url, after) =
                    rest.split_at(memchr::memchr(*quote, rest).unwrap_or(rest.len()));
                (given.len() - rest.len(), url, after)
            }
            _ => (given.len() - url.len(), url, &[][..]),
        };
        Some([&given[..before], &self.location(url)?, after].concat())
    }

    fn cookie(&self, given: &[u8]) -> Vec<u8> {
        // A browser refuses such a cookie with any path but `/`.
        if (given.get(..7)).is_some_and(|start| start.eq_ignore_ascii_case(b"__Host-")) {
            return given.into();
        }
        let parts = given.split(|&byte| byte == b';').enumerate();
        let parts = parts.map(|(index, part)| {
            let (name, value) = part.split_at(memchr::memchr(b'=', part).map_or(0, |at| at + 1));
            let (is_path, value) = (
                name.trim_ascii().eq_ignore_ascii_case(b"path="),
                value.trim_ascii(),
            );
            match index > 0 && is_path && value.starts_with(b"/") {
                true => [name, &self.cookie_path(value)].concat(),
                false => part.into(),
            }
        });
        Vec::from_iter(parts).join(&b';')
    }

    fn cookie_path(&self, given: &[u8]) -> Vec<u8> {
        let directory = given.strip_suffix(b"/").unwrap_or(given);
        if after_segments(self.base, directory).is_none() {
            return self.path(given).unwrap_or_else(|| given.into());
        }
        // It covers all of the application, so it covers the route's own path too.
        let mut whole = Vec::new();
        path::encode(
            if self.prefix.is_empty() {
                b"/"
            } else {
                self.prefix
            },
            &mut whole,
        );
        whole
    }

    /// The client's form of what follows a URL's host. `None` if no client can ask for that.
    fn path(&self, given: &[u8]) -> Option<Vec<u8>> {
        let (rest, mut path) = (after_segments(given, self.base)?, Vec::new());
        path::encode(self.prefix, &mut path);
        if self.is_prefix_sent && self.base.is_empty() && after_segments(rest, &path).is_some() {
            path.clear();
        }
        if !rest.starts_with(b"/") {
            path.push(b'/');
        }
        path.extend_from_slice(rest);
        // Two slashes would begin another host's name.
        (!matches!(path[..], [b'/', b'/' | b'\\', ..])).then_some(path)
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
        let location = [origin, self.path(rest).as_deref().unwrap_or(rest)].concat();
        (location != given && !location.is_empty()).then_some(location)
    }
}

/// What follows `start` in a target that begins with its segments.
fn after_segments<'a>(target: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    let rest = target.strip_prefix(start)?;
    matches!(rest, [] | [b'/' | b'?' | b'#', ..]).then_some(rest)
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
