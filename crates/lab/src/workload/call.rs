//! A request that a model or a recording supplies, and its two forms on the wire.
//!
//! It names no server: the origin and `Host` are always those of the command line.

use bytes::Bytes;
use http::Method;
use http::header::{self, HeaderName, HeaderValue};

use super::{FIRST_HEADER_SLOT, Then, Workload, is};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    pub method: Method,
    /// A path and query. It starts with a slash, and holds only visible ASCII.
    pub target: String,
    /// None of them frames the message or belongs to one connection.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Option<Bytes>,
}

impl Call {
    pub fn get(target: String) -> Self {
        Self {
            target,
            ..Self::default()
        }
    }
}

impl Workload {
    /// Appends a call in HTTP/1.1's form, with the command line's headers.
    pub fn write_call(&self, number: u64, call: &Call, then: Then, out: &mut Vec<u8>) {
        for part in [call.method.as_str(), " ", &self.directory, &call.target] {
            out.extend_from_slice(part.as_bytes());
        }
        out.extend_from_slice(b" HTTP/1.1\r\n");
        self.write_fields(number, &call.method, call.body.as_deref(), out);
        for (name, value) in self.not_overridden(call) {
            for part in [name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"] {
                out.extend_from_slice(part);
            }
        }
        self.end_request(call.body.as_deref(), then, out);
    }

    /// A call in HTTP/2's form.
    pub fn call_to_http2(&self, number: u64, call: &Call) -> http::Result<http::Request<Bytes>> {
        let path = format!("{}{}", self.directory, call.target);
        let mut request = self.http2(number, &call.method, path.as_bytes(), call.body.clone())?;
        for (name, value) in self.not_overridden(call) {
            request.headers_mut().append(name, value.clone());
        }
        Ok(request)
    }

    pub(super) fn http2(
        &self,
        number: u64,
        method: &Method,
        path: &[u8],
        body: Option<Bytes>,
    ) -> http::Result<http::Request<Bytes>> {
        let values = |slot| self.values(number, slot);
        let uri = http::Uri::builder()
            .scheme(if self.origin.tls {
                http::uri::Scheme::HTTPS
            } else {
                http::uri::Scheme::HTTP
            })
            .authority(&self.headers[0].1.render(values(FIRST_HEADER_SLOT))[..])
            .path_and_query(path);
        let mut request = http::Request::builder().method(method).uri(uri.build()?);
        for (slot, (name, value)) in (FIRST_HEADER_SLOT..).zip(&self.headers).skip(1) {
            let value = HeaderValue::from_maybe_shared(value.render(values(slot)))?;
            request = request.header(name, value);
        }
        if let Some(body) = &body {
            request = request.header(header::CONTENT_LENGTH, body.len());
        }
        request.body(body.unwrap_or_default())
    }

    fn not_overridden<'a>(
        &self,
        call: &'a Call,
    ) -> impl Iterator<Item = &'a (HeaderName, HeaderValue)> {
        let recorded = call.headers.iter();
        recorded.filter(|(name, _)| !self.headers.iter().any(|(given, _)| is(given, name)))
    }
}
