//! Fills in the placeholders of a configured header. No value can end its line or add a field.

use std::io::Write;

use highwater_http::RequestHead;

use super::{ClientInfo, Trace, request_id};
use crate::config::{FieldTemplate, Placeholder, host_name};

/// The request that placeholders describe.
pub struct Placeholders<'a> {
    pub request: &'a RequestHead<'a>,
    pub client_info: ClientInfo,
    pub trace: &'a mut Trace,
}

impl Placeholders<'_> {
    /// Appends the value to `out`. It is false if the placeholders left nothing to send.
    #[inline]
    pub fn fill(&mut self, template: &FieldTemplate, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        for (text, placeholder) in &template.parts {
            out.extend_from_slice(text.as_bytes());
            self.write(*placeholder, out);
        }
        out.extend_from_slice(template.end.as_bytes());
        if template.parts.is_empty() {
            return true;
        }
        // HTTP/2 forbids white space around a value.
        out.truncate(start + out[start..].trim_ascii_end().len());
        out.drain(start..out.len() - out[start..].trim_ascii_start().len());
        out.len() > start
    }

    /// The head's parser has let no control character into the host or the target.
    fn write(&mut self, placeholder: Placeholder, out: &mut Vec<u8>) {
        let (request, client_info) = (self.request, self.client_info);
        match placeholder {
            Placeholder::Client => {
                if let Some(client) = client_info.client {
                    let _ = write!(out, "{}", client.to_canonical());
                }
            }
            Placeholder::Host => out.extend_from_slice(host_name(request.host)),
            Placeholder::Scheme => out.extend_from_slice(client_info.scheme().as_bytes()),
            Placeholder::Uri => out.extend_from_slice(origin_form(request.target)),
            Placeholder::User => {
                for byte in self.trace.user(request).unwrap_or_default() {
                    match byte.is_ascii_control() {
                        true => drop(write!(out, "%{byte:02X}")),
                        false => out.push(byte),
                    }
                }
            }
            Placeholder::RequestId => {
                let _ = write!(out, "{:032x}", request_id(request, client_info, self.trace));
            }
        }
    }
}

/// A target without any scheme and host. After `X-Accel-Redirect`, only the target is the client's.
fn origin_form(target: &[u8]) -> &[u8] {
    match memchr::memmem::find(target, b"://").filter(|_| !target.starts_with(b"/")) {
        Some(at) => memchr::memchr2(b'/', b'?', &target[at + 3..])
            .map_or(b"/", |len| &target[at + 3 + len..]),
        None => target,
    }
}

pub fn write_uri(path: &[u8], query: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend_from_slice(path);
    if let Some(query) = query {
        out.push(b'?');
        out.extend_from_slice(query);
    }
}
