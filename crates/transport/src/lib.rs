//! TLS and HTTP/2 over the event loop's sockets.
//!
//! A [`Stream`] is a socket with or without TLS, so that the protocol above need not care which.
//!
//! Internal to Highwater: no stable interface.

pub mod http2;
mod stream;
pub mod tls;

pub use stream::Stream;
