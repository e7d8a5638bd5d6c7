//! Writes the request head that a back end gets.

use std::io::Write;

use highwater_http::forwarded::is_forwarding_field;
use highwater_http::hop::{HopByHop, is_one_of, is_same_name};
use highwater_http::{FieldLines, RequestHead, list, path};

use super::fields;
use crate::config::Proxy;
use crate::handler::exchange::Encoding;
use crate::message::ClientInfo;
use crate::routing::Matched;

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
    pub id: u128,
    pub upgrade: Option<&'a [u8]>,
    /// Replaces the client's `Max-Forwards`.
    pub max_forwards: Option<u64>,
    /// `None` is no body, and `Some(None)` is a chunked body.
    pub body_len: Option<Option<u64>>,
}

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

    /// `authority` is sent as the Host if the client gave none.
    pub fn write(&self, authority: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(self.request.method_name.as_bytes());
        out.push(b' ');
        self.write_target(out);
        out.extend_from_slice(b" HTTP/1.1\r\n");
        let host = match self.request.host {
            b"" => authority.as_bytes(),
            host => host,
        };
        self.write_unless_set(out, "Host", host);
        let lines = self.request.fields;
        let hop = HopByHop::of(lines.named("connection"));
        lines.copy_if(out, |name, _| {
            let is_forged = self.may_be_forged(name);
            let is_replaced = is_one_of(name, &REPLACED)
                || (self.max_forwards.is_some() && name.eq_ignore_ascii_case(b"max-forwards"));
            !(hop.contains(name) || is_replaced || is_forged || self.is_set_by_route(name))
        });
        if let Some(hops) = self.max_forwards {
            self.write_unless_set(out, "Max-Forwards", hops.to_string().as_bytes());
        }
        self.write_forwarding(host, out);
        for (name, value) in &self.proxy.request_fields {
            if let Some(value) = value {
                fields::write(out, name, value.as_bytes());
            }
        }
        self.write_hop_by_hop(out);
        out.extend_from_slice(b"\r\n");
    }

    /// An application may merge trailers into the head's fields, so a trailer passes only if the
    /// same field would.
    pub fn body_encoding(&self) -> Encoding {
        if self.body_len != Some(None) {
            return Encoding::Identity;
        }
        let connection_lines = fields::connection_lines(self.request.fields.named("connection"));
        let set_by_route = self.proxy.request_fields.clone();
        Encoding::Chunked(Box::new(move |trailers, out| {
            let hop = HopByHop::of(FieldLines(&connection_lines).named("connection"));
            FieldLines(trailers).copy_if(out, |name, _| {
                let is_set_by_route =
                    (set_by_route.iter()).any(|(set, _)| is_same_name(name, set.as_bytes()));
                !(is_set_by_route
                    || is_forwarding_field(name)
                    || is_one_of(name, &REPLACED)
                    || hop.contains(name))
            });
        }))
    }

    fn write_target(&self, out: &mut Vec<u8>) {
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

    /// `X-Forwarded-For` is one address, so an application may read either end of the list.
    fn write_forwarding(&self, host: &[u8], out: &mut Vec<u8>) {
        if let Some(client) = self
            .client_info
            .client
            .filter(|_| !self.is_set_by_route(b"x-forwarded-for"))
        {
            let _ = write!(out, "X-Forwarded-For: {}\r\n", client.to_canonical());
        }
        let scheme = if self.client_info.is_secure {
            "https"
        } else {
            "http"
        };
        self.write_unless_set(out, "X-Forwarded-Proto", scheme.as_bytes());
        let first_host = (!self.may_be_forged(b"x-forwarded-host"))
            .then(|| self.request.fields.named("x-forwarded-host").last());
        self.write_unless_set(
            out,
            "X-Forwarded-Host",
            first_host.flatten().unwrap_or(host),
        );
        if self.sends_prefix() {
            let mut encoded = Vec::new();
            path::encode(self.stripped_prefix(), &mut encoded);
            fields::write(out, "X-Forwarded-Prefix", &encoded);
        }
        let digit = |at: usize| b"0123456789abcdef"[(self.id >> (124 - 4 * at)) as usize & 15];
        self.write_unless_set(out, "X-Request-Id", &std::array::from_fn::<_, 32, _>(digit));
    }

    /// The fields that belong to the connection to the back end.
    fn write_hop_by_hop(&self, out: &mut Vec<u8>) {
        let request = self.request;
        match self.body_len {
            Some(Some(len)) => {
                fields::write(
                    out,
                    "Content-Length",
                    itoa::Buffer::new().format(len).as_bytes(),
                );
            }
            Some(None) => fields::write(out, "Transfer-Encoding", b"chunked"),
            // RFC 9110, section 8.6: where a body is usual, an empty one says so.
            None if matches!(request.method_name, "POST" | "PUT" | "PATCH") => {
                fields::write(out, "Content-Length", b"0");
            }
            None => {}
        }
        let mut codings = request.fields.named("te").flat_map(list);
        if let Some(protocols) = self.upgrade {
            fields::write(out, "Connection", b"upgrade");
            fields::write(out, "Upgrade", protocols);
        } else if codings.any(|coding| coding.eq_ignore_ascii_case(b"trailers")) {
            out.extend_from_slice(b"Connection: te\r\nTE: trailers\r\n");
        }
    }

    #[inline]
    fn write_unless_set(&self, out: &mut Vec<u8>, name: &str, value: &[u8]) {
        if !self.is_set_by_route(name.as_bytes()) {
            fields::write(out, name, value);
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
