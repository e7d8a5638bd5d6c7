//! TLS and HTTP/2 over the event loop's sockets.
//!
//! A client's [`Stream`] and a server's [`Link`] are each a socket with or without TLS, so that the
//! protocol above need not care which.
//!
//! Internal to Highwater: no stable interface.

pub mod http2;
mod link;
mod stream;
pub mod tls;

pub use link::Link;
pub use stream::Stream;
