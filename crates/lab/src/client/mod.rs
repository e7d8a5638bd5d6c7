//! The client's side of a connection: opening it, sending requests and reading replies.
//!
//! Nothing here has a deadline or keeps a count. Wrap a call in `highwater_io::timeout_at`, and
//! drop the connection to abandon it. Times are those of the loop's turn.

mod connector;
pub mod expect;
mod failure;
mod h2_transport;
pub mod http1;
pub mod http2;

use std::time::Instant;

pub use connector::{Connector, Target};
pub use failure::Failure;

/// A complete reply. It ended in the present turn.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub status: u16,
    pub first_byte_at: Instant,
    /// With any interim heads. For HTTP/2, the names and values before compression.
    pub head_bytes: u64,
    pub body_bytes: u64,
    /// Chunk sizes and trailers.
    pub framing_bytes: u64,
    /// Whether the server will take another request on this connection.
    pub keep_alive: bool,
}

impl Reply {
    pub fn bytes(&self) -> u64 {
        self.head_bytes + self.body_bytes + self.framing_bytes
    }

    fn begun() -> Self {
        Self {
            status: 0,
            first_byte_at: highwater_io::now(),
            head_bytes: 0,
            body_bytes: 0,
            framing_bytes: 0,
            keep_alive: true,
        }
    }
}

/// Sees the parts of a reply as they pass. `()` looks at nothing.
pub trait Observer {
    /// The final head of an HTTP/1 reply.
    fn head(&mut self, _head: &highwater_http::ResponseHead<'_>) {}

    /// The final head of an HTTP/2 reply.
    fn http2_head(&mut self, _status: u16, _fields: &http::HeaderMap) {}

    /// The next piece of the body.
    fn content(&mut self, _content: &[u8]) {}
}

impl Observer for () {}
