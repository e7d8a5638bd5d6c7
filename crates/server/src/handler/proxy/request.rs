//! The target and the fields that a back end gets, in either version of HTTP.

use std::cell::RefCell;
use std::io::{Cursor, Write};
use std::rc::Rc;
use std::time::Instant;

use highwater_http::forwarded::is_forwarding_field;
use highwater_http::hop::{HopByHop, is_one_of, is_same_name};
use highwater_http::{FieldLines, RequestHead, Status, list, path};

use super::fields;
use crate::config::{BackendConfig, Proxy};
use crate::message::spool::RequestBody;
use crate::message::{ClientInfo, Placeholders, Principal, Response, Sender, Trace};
use crate::routing::Matched;

/// An IPv6 address as text.
const MAX_ADDRESS_BYTES: usize = 45;
/// The proxy writes or answers these itself. `Proxy` would become an application's `HTTP_PROXY`.
const REPLACED: [&[u8]; 8] = [
    b"host",
    b"expect",
    b"proxy",
    b"http2-settings",
    b"x-request-id",
    b"x-forwarded-for",
    b"x-forwarded-proto",
    b"x-forwarded-host",
];

pub struct BackendRequest<'a> {
    pub proxy: &'a Proxy,
    pub request: &'a RequestHead<'a>,
    pub matched: &'a Matched<'a>,
    pub client_info: ClientInfo,
    pub sender: &'a dyn Sender,
    pub trace: &'a RefCell<Trace>,
    pub principal: Option<Rc<Principal>>,
    pub id: u128,
    /// When the wait for a back end began.
    pub arrived: Instant,
    pub upgrade: Option<&'a [u8]>,
    /// Replaces the client's `Max-Forwards`.
    pub max_forwards: Option<u64>,
}

/// Says whether a client's trailer of this name may reach the back end.
pub type TrailerFilter = Box<dyn Fn(&[u8]) -> bool>;

impl BackendRequest<'_> {
    /// The decoded prefix that the back end does not see.
    pub fn stripped_prefix(&self) -> &[u8] {
        match self.proxy.strips_prefix {
            true => &self.matched.route.handler.prefix,
            false => b"",
        }
    }

    /// Whether the stripped prefix is sent in `X-Forwarded-Prefix`.
    pub fn sends_prefix(&self) -> bool {
        !self.stripped_prefix().is_empty() && !self.is_set_by_route(b"x-forwarded-prefix")
    }

    /// Gives `put` each field that is not hop-by-hop, beginning with Host. That is `authority` if
    /// the client gave none.
    #[inline]
    pub fn for_each_field(
        &self,
        authority: &str,
        body: Option<&RequestBody>,
        put: &mut impl FnMut(&[u8], &[u8]),
    ) {
        let host = match self.request.host {
            b"" => authority.as_bytes(),
            host => host,
        };
        if !self.put_routes_fields(put, |name| name.eq_ignore_ascii_case("host")) {
            put(b"Host", host);
        }
        let hop = HopByHop::of(self.request.fields.named("connection"));
        for (name, value) in self.request.fields.iter() {
            let is_replaced = is_one_of(name, &REPLACED)
                || (self.max_forwards.is_some() && name.eq_ignore_ascii_case(b"max-forwards"));
            if !(hop.contains(name)
                || is_replaced
                || self.may_be_forged(name)
                || self.matched.site.is_copied_field(name)
                || self.principal.as_ref().is_some_and(|it| it.sets(name))
                || self.is_set_by_route(name))
            {
                put(name, value);
            }
        }
        if let Some(hops) = self.max_forwards {
            self.put_unless_set(put, "Max-Forwards", hops.to_string().as_bytes());
        }
        self.put_forwarding(host, put);
        for (name, value) in self.principal.iter().flat_map(|it| it.values()) {
            self.put_unless_set(put, name, value);
        }
        self.put_routes_fields(put, |name| !name.eq_ignore_ascii_case("host"));
        // RFC 9110, section 8.6: where a body is usual, an empty one says so.
        let is_usual = || matches!(self.request.method_name, "POST" | "PUT" | "PATCH");
        if let Some(len) = body.map_or_else(|| is_usual().then_some(0), |body| body.len) {
            put(
                b"Content-Length",
                itoa::Buffer::new().format(len).as_bytes(),
            );
        }
    }

    /// An application may merge trailers into the head's fields, so a trailer passes only if the
    /// same field would.
    pub fn trailer_filter(&self) -> TrailerFilter {
        let connection_lines = fields::connection_lines(self.request.fields.named("connection"));
        let of_route = self.proxy.request_fields.iter().map(|(name, _)| name);
        let of_principal =
            (self.principal.iter()).flat_map(|it| it.fields.iter().map(|(name, _)| name));
        let names = of_route
            .chain(of_principal)
            .chain(&*self.matched.site.copied_fields);
        let set_by_route = Vec::from_iter(names.cloned());
        Box::new(move |name| {
            let hop = HopByHop::of(FieldLines(&connection_lines).named("connection"));
            let is_set_by_route =
                (set_by_route.iter()).any(|set| is_same_name(name, set.as_bytes()));
            !(is_set_by_route
                || is_forwarding_field(name)
                || is_one_of(name, &REPLACED)
                || hop.contains(name))
        })
    }

    pub fn accepts_trailers(&self) -> bool {
        let mut codings = self.request.fields.named("te").flat_map(list);
        codings.any(|coding| coding.eq_ignore_ascii_case(b"trailers"))
    }

    /// The client's connection sends its own 100.
    pub fn pass_on_if_interim(&self, response: &Response) {
        let status = response.status;
        if status.is_interim() && !matches!(status, Status::CONTINUE | Status::SWITCHING_PROTOCOLS)
        {
            self.sender.send_interim(status, response.fields.clone());
        }
    }

    pub fn write_target(&self, backend: &BackendConfig, out: &mut Vec<u8>) {
        out.extend_from_slice(backend.base_path.as_bytes());
        let (prefix, matched) = (self.stripped_prefix(), self.matched);
        let means_the_rest = |raw: &&[u8]| {
            let mut decoded = Vec::new();
            path::decode_keeping_slashes(raw, &mut decoded).is_ok() && decoded == matched.rest()
        };
        if prefix.is_empty() {
            out.extend_from_slice(matched.raw_path);
        } else if let Some(raw) = matched.raw_path.strip_prefix(prefix).filter(means_the_rest) {
            out.extend_from_slice(raw);
        } else if matched.rest().is_empty() {
            out.push(b'/');
        } else {
            path::encode(matched.rest(), out);
        }
        if let Some(query) = matched.query {
            out.push(b'?');
            out.extend_from_slice(query);
        }
    }

    /// Returns whether it has put any.
    fn put_routes_fields(
        &self,
        put: &mut impl FnMut(&[u8], &[u8]),
        is_wanted: fn(&str) -> bool,
    ) -> bool {
        let (mut has_put, mut value) = (false, Vec::new());
        for (name, template) in &self.proxy.request_fields {
            let Some(template) = template.as_ref().filter(|_| is_wanted(name)) else {
                continue;
            };
            let mut placeholders = Placeholders {
                request: self.request,
                client_info: self.client_info,
                trace: &mut self.trace.borrow_mut(),
            };
            value.clear();
            match template.as_text() {
                Some(text) => put(name.as_bytes(), text.as_bytes()),
                None if placeholders.fill(template, &mut value) => put(name.as_bytes(), &value),
                None => continue,
            }
            has_put = true;
        }
        has_put
    }

    /// `X-Forwarded-For` is one address, so an application may read either end of the list.
    fn put_forwarding(&self, host: &[u8], put: &mut impl FnMut(&[u8], &[u8])) {
        if let Some(client) = self.client_info.client {
            let mut text = Cursor::new([0; MAX_ADDRESS_BYTES]);
            let _ = write!(text, "{}", client.to_canonical());
            self.put_unless_set(
                put,
                "X-Forwarded-For",
                &text.get_ref()[..text.position() as usize],
            );
        }
        let scheme = self.client_info.scheme();
        self.put_unless_set(put, "X-Forwarded-Proto", scheme.as_bytes());
        let first_host = (!self.may_be_forged(b"x-forwarded-host"))
            .then(|| self.request.fields.named("x-forwarded-host").last());
        self.put_unless_set(
            put,
            "X-Forwarded-Host",
            first_host.flatten().unwrap_or(host),
        );
        if self.sends_prefix() {
            let mut encoded = Vec::new();
            path::encode(self.stripped_prefix(), &mut encoded);
            put(b"X-Forwarded-Prefix", &encoded);
        }
        let digit = |at: usize| b"0123456789abcdef"[(self.id >> (124 - 4 * at)) as usize & 15];
        self.put_unless_set(put, "X-Request-Id", &std::array::from_fn::<_, 32, _>(digit));
    }

    #[inline]
    fn put_unless_set(&self, put: &mut impl FnMut(&[u8], &[u8]), name: &str, value: &[u8]) {
        if !self.is_set_by_route(name.as_bytes()) {
            put(name.as_bytes(), value);
        }
    }

    #[inline]
    fn may_be_forged(&self, name: &[u8]) -> bool {
        let trusted = &self.matched.route.handler.trusted_headers;
        self.client_info.may_be_forged(name, trusted)
    }

    /// Whether the route's `request-headers` set or remove this field.
    #[inline]
    fn is_set_by_route(&self, name: &[u8]) -> bool {
        let mut given = self.proxy.request_fields.iter();
        given.any(|(other, _)| is_same_name(name, other.as_bytes()))
    }
}
