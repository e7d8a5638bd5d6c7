//! What selects a stored response: a URL, and then the request's fields that it varies on.

use std::cell::RefCell;

use highwater_http::hop::{is_one_of, is_same_name};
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
        let Some(ours) = &self.caching.affinity_cookie else {
            return self.request.fields.contains("cookie");
        };
        let is_ours = |pair: &[u8]| {
            let rest = pair.trim_ascii().strip_prefix(ours.as_bytes());
            rest.is_some_and(|rest| rest.starts_with(b"="))
        };
        let mut lines = self.request.fields.named("cookie");
        lines.any(|line| !line.split(|&byte| byte == b';').all(is_ours))
    }

    #[inline]
    pub fn is_authorised(&self) -> bool {
        self.request.fields.contains("authorization")
    }

    /// Requests are collapsed only with those that carry the same kinds of credentials. Below 4.
    pub fn credentials_index(&self) -> usize {
        usize::from(self.has_cookie()) + 2 * usize::from(self.is_authorised())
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
                push_normalised(name, value, &mut values);
                values.push(b'\n');
            }
        }
        VariantKey {
            route: self.caching.route_id,
            values,
        }
    }
}

/// Appends a field's value without the optional white space of its list (RFC 9111, section 4.1):
/// that around commas, and in the `Accept` fields around semicolons too. Credentials are no lists.
fn push_normalised(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    let separators: &[u8] = match name.get(..6) {
        _ if is_one_of(name, &[b"cookie", b"authorization"]) => b"",
        Some(start) if start.eq_ignore_ascii_case(b"accept") => b",;",
        _ => b",",
    };
    // Quoted text is left as it is, and so is all that follows it.
    let (list, quoted) = value.split_at(memchr::memchr(b'"', value).unwrap_or(value.len()));
    for item in list.split_inclusive(|byte| separators.contains(byte)) {
        match item.trim_ascii_start().split_last() {
            Some((last, text)) if separators.contains(last) => {
                out.extend_from_slice(text.trim_ascii_end());
                out.push(*last);
            }
            _ => out.extend_from_slice(item.trim_ascii_start()),
        }
    }
    out.extend_from_slice(quoted);
}

impl Vary {
    /// `None` if the response varies on something that differs for each client.
    pub fn of(lines: FieldLines<'_>, caching: &Caching) -> Option<Self> {
        let names = lines.named("vary").flat_map(list);
        let mut names: Vec<String> = names
            .map(|name| String::from_utf8_lossy(name).to_lowercase())
            .collect();
        names.sort();
        names.dedup();
        let is_per_client = names.iter().any(|name| {
            PER_CLIENT_FIELDS.contains(&name.as_str()) || caching.per_client_fields.contains(name)
        });
        (!is_per_client).then_some(Self(names))
    }
}

impl VariantKey {
    pub fn len(&self) -> usize {
        self.values.len()
    }
}
