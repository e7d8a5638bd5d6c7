//! TLS over the event loop's sockets.
//!
//! A client's [`ClientStream`] and a server's [`ServerStream`] are each a socket with or without TLS, so that the
//! protocol above need not care which.
//!
//! Internal to Highwater: no stable interface.

mod client_stream;
mod server_stream;
pub mod tls;

pub use client_stream::ClientStream;
pub use server_stream::ServerStream;
