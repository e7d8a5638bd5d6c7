//! What a handler is given: a request, its body, and what is known of its sender.
//!
//! The connection drops a handler's future, or its response's stream, when the client has gone.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use highwater_http::{RequestHead, Status};

use crate::message::{Stream, Trace};

pub struct RequestContext<'a> {
    pub request: RequestHead<'a>,
    pub client_info: ClientInfo,
    /// `None` if the request has none. It can still be read while the response goes out, and the
    /// first read sends any `100 Continue`. For a request that asks to upgrade, it is what the
    /// client sends after a 101, and must not be read before one is returned.
    pub body: Option<Stream>,
    pub sender: &'a dyn Sender,
    pub trace: &'a RefCell<Trace>,
}

impl RequestContext<'_> {
    pub fn request_id(&self) -> u128 {
        request_id(
            &self.request,
            self.client_info,
            &mut self.trace.borrow_mut(),
        )
    }
}

/// The id that the log gives a request: a trusted proxy's, if it has our form, or a new one.
pub fn request_id(request: &RequestHead<'_>, client_info: ClientInfo, trace: &mut Trace) -> u128 {
    thread_local! {
        static LAST: Cell<u128> = Cell::new(RandomState::new().hash_one(std::process::id()).into());
    }
    let given = || {
        let text = request.fields.named("x-request-id").last()?;
        let is_ours = text.len() == 32 && text.iter().all(u8::is_ascii_hexdigit);
        u128::from_str_radix(str::from_utf8(text).ok().filter(|_| is_ours)?, 16).ok()
    };
    // Each thread has a random lower half, and counts in the upper.
    let next = || LAST.with(|last| last.replace(last.get().wrapping_add(1 << 64)));
    let given = || client_info.is_forwarded.then(given).flatten();
    *(trace.request_id).get_or_insert_with(|| given().unwrap_or_else(next))
}

/// Where a request comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClientInfo {
    /// `None` on a Unix socket. Behind a trusted proxy it is the address that the proxy forwards.
    pub client: Option<IpAddr>,
    pub is_secure: bool,
    /// Whether the connection comes from a trusted proxy.
    pub is_forwarded: bool,
}

impl ClientInfo {
    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    /// Whether this is a forwarding field that the client may have written. A trusted proxy passes
    /// on those that it does not set, so only the route's `trusted-headers` are believed.
    #[inline]
    pub fn may_be_forged(&self, name: &[u8], trusted: &[String]) -> bool {
        let is_listed = || (trusted.iter()).any(|it| it.as_bytes().eq_ignore_ascii_case(name));
        highwater_http::forwarded::is_forwarding_field(name) && !(self.is_forwarded && is_listed())
    }
}

/// The connection, as far as a handler may know it.
pub trait Sender {
    /// Sends a 1xx head, where the client can take one. `fields` are whole lines.
    fn send_interim(&self, status: Status, fields: Bytes);

    /// The client's end and ours. It may cost system calls.
    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)>;
}
