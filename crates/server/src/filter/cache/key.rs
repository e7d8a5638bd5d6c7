//! What selects a stored response: a URL, and then the request's fields that it varies on.

use std::cell::RefCell;

use highwater_http::hop::is_same_name;
use highwater_http::{FieldLines, Request, list};

use crate::config::Caching;
use crate::message::Origin;

/// These differ for each client, and the request as it came does not show how.
const UNKNOWABLE: [&str; 4] = ["*", "x-forwarded-for", "x-real-ip", "x-request-id"];

/// The URL, with the target as it was written, since the application gets it so.
pub struct Key(pub Vec<u8>);

/// A request, as far as it chooses among a URL's responses.
pub struct Asker<'a> {
    pub caching: &'a Caching,
    pub request: &'a Request<'a>,
    pub origin: Origin,
}

/// The names in a response's Vary, in lower case.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Vary(Vec<String>);

/// Equal for requests that a response with a given [`Vary`] suits alike.
#[derive(Clone, PartialEq, Eq)]
pub struct Selector {
    route: u64,
    values: Vec<u8>,
}

impl Key {
    pub fn of(request: &Request<'_>, origin: Origin) -> Self {
        Self(Self::with(request, origin, <[u8]>::to_vec))
    }

    /// Shows a request's key to `look`, without allocating.
    #[inline]
    pub fn with<T>(request: &Request<'_>, origin: Origin, look: impl FnOnce(&[u8]) -> T) -> T {
        thread_local! {
            static SPACE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        SPACE.with_borrow_mut(|key| {
            key.clear();
            key.extend_from_slice(if origin.is_secure {
                b"https://"
            } else {
                b"http://"
            });
            key.extend(request.host.iter().map(u8::to_ascii_lowercase));
            key.extend_from_slice(request.path);
            if let Some(query) = request.query {
                key.push(b'?');
                key.extend_from_slice(query);
            }
            look(key)
        })
    }

    /// The key of a path or URL in a response, unless that has another origin.
    pub fn beside(&self, url: &[u8]) -> Option<Self> {
        let origin = &self.0[..memchr::memchr_iter(b'/', &self.0).nth(2)?];
        let target = url.strip_prefix(origin).unwrap_or(url);
        let target = target.split(|&byte| byte == b'#').next()?;
        target
            .starts_with(b"/")
            .then(|| Self([origin, target].concat()))
    }
}

impl<'a> Asker<'a> {
    pub fn new(caching: &'a Caching, request: &'a Request<'a>, origin: Origin) -> Self {
        Self {
            caching,
            request,
            origin,
        }
    }

    pub fn has_cookie(&self) -> bool {
        self.request.fields.contains("cookie")
    }

    #[inline]
    pub fn selector(&self, vary: &Vary) -> Selector {
        // A trusted proxy's fields reach the application, which seldom lists them in Vary. The
        // client's address does not split the cache, since then nothing would be shared.
        let forwarded = (self.caching.trusted_headers.iter().map(String::as_str))
            .filter(|name| self.origin.is_forwarded && !UNKNOWABLE.contains(name));
        let mut values = Vec::new();
        for name in vary.0.iter().map(String::as_str).chain(forwarded) {
            // Many applications read `_` in a name as `-`.
            let is_alike = |other: &[u8]| is_same_name(other, name.as_bytes());
            for (name, value) in self
                .request
                .fields
                .iter()
                .filter(|(other, _)| is_alike(other))
            {
                values.extend(name.iter().map(u8::to_ascii_lowercase));
                values.push(b':');
                values.extend_from_slice(value);
                values.push(b'\n');
            }
        }
        Selector {
            route: self.caching.route_id,
            values,
        }
    }
}

impl Vary {
    /// `None` if no two requests can be known to be alike.
    pub fn of(lines: FieldLines<'_>) -> Option<Self> {
        let names = lines.named("vary").flat_map(list);
        let mut names: Vec<String> = names
            .map(|name| String::from_utf8_lossy(name).to_lowercase())
            .collect();
        names.sort();
        names.dedup();
        let is_unknowable = names.iter().any(|name| UNKNOWABLE.contains(&name.as_str()));
        (!is_unknowable).then_some(Self(names))
    }
}

impl Selector {
    pub fn len(&self) -> usize {
        self.values.len()
    }
}
