//! TLS, without I/O. This is the only module that knows rustls.
//!
//! A client leaves everything to rustls. A server uses rustls for the handshake and the keys, and
//! then encrypts and decrypts its own [`Records`] in place, so a connection keeps no buffer.

mod client;
mod client_auth;
mod identity;
mod pem;
mod record_key;
mod records;
mod server;
mod session;
mod tickets;
mod verifier;

use std::io;

pub use client::{Client, ClientOptions, client_config};
pub use client_auth::ClientVerifier;
pub use identity::{Identity, PemError};
pub(crate) use records::{MAX_PLAINTEXT, Opened, Records};
pub use server::{CertificateResolver, Established, Handshake, Hello, Server};
pub use session::Session;
pub use tickets::Tickets;
pub use verifier::Trust;

/// What is spoken inside TLS, as agreed by ALPN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    fn alpn(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }

    /// Without ALPN, the protocol is HTTP/1.
    fn agreed(alpn: Option<&[u8]>) -> Self {
        match alpn == Some(Self::Http2.alpn()) {
            true => Self::Http2,
            false => Self::Http1,
        }
    }
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
