//! What selects a stored response: a URL, and then the request's fields that it varies on.

use std::cell::RefCell;

use highwater_http::hop::is_same_name;
use highwater_http::{FieldLines, RequestHead, list};

use crate::config::Caching;
use crate::message::ClientInfo;

/// A response that varies on any of these is not stored. The server itself sets these fields, to a
/// different value for each client.
const PER_CLIENT_FIELDS: [&str; 4] = ["*", "x-forwarded-for", "x-real-ip", "x-request-id"];

/// The URL. Its target is not normalised, since the application gets it as the client wrote it.
pub struct CacheKey(pub Vec<u8>);

/// What selects one variant of a URL.
pub struct VaryInputs<'a> {
    pub caching: &'a Caching,
    pub request: &'a RequestHead<'a>,
    pub client_info: ClientInfo,
}

/// The names in a response's Vary, in lower case.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Vary(Vec<String>);

/// The route, and a request's values of the fields in a [`Vary`].
#[derive(Clone, PartialEq, Eq)]
pub struct VariantKey {
    route: u64,
    values: Vec<u8>,
}

impl CacheKey {
    pub fn of(request: &RequestHead<'_>, client_info: ClientInfo) -> Self {
        Self(Self::with(request, client_info, <[u8]>::to_vec))
    }

    /// Calls `look` with a request's key, without allocating.
    #[inline]
    pub fn with<T>(
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        look: impl FnOnce(&[u8]) -> T,
    ) -> T {
        thread_local! {
            static SPACE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        SPACE.with_borrow_mut(|key| {
            key.clear();
            key.extend_from_slice(if client_info.is_secure {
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
    pub fn resolve(&self, url: &[u8]) -> Option<Self> {
        let origin = &self.0[..memchr::memchr_iter(b'/', &self.0).nth(2)?];
        let target = url.strip_prefix(origin).unwrap_or(url);
        let target = target.split(|&byte| byte == b'#').next()?;
        target
            .starts_with(b"/")
            .then(|| Self([origin, target].concat()))
    }
}

impl<'a> VaryInputs<'a> {
    pub fn new(
        caching: &'a Caching,
        request: &'a RequestHead<'a>,
        client_info: ClientInfo,
    ) -> Self {
        Self {
            caching,
            request,
            client_info,
        }
    }

    pub fn has_cookie(&self) -> bool {
        self.request.fields.contains("cookie")
    }

    #[inline]
    pub fn variant_key(&self, vary: &Vary) -> VariantKey {
        // A trusted proxy's fields reach the application, which seldom lists them in Vary. The
        // client's address does not split the cache, since then nothing would be shared.
        let forwarded = (self.caching.trusted_headers.iter().map(String::as_str))
            .filter(|name| self.client_info.is_forwarded && !PER_CLIENT_FIELDS.contains(name));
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
        VariantKey {
            route: self.caching.route_id,
            values,
        }
    }
}

impl Vary {
    /// `None` if the response varies on something that differs for each client.
    pub fn of(lines: FieldLines<'_>) -> Option<Self> {
        let names = lines.named("vary").flat_map(list);
        let mut names: Vec<String> = names
            .map(|name| String::from_utf8_lossy(name).to_lowercase())
            .collect();
        names.sort();
        names.dedup();
        let is_per_client = names
            .iter()
            .any(|name| PER_CLIENT_FIELDS.contains(&name.as_str()));
        (!is_per_client).then_some(Self(names))
    }
}

impl VariantKey {
    pub fn len(&self) -> usize {
        self.values.len()
    }
}
