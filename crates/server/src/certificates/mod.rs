//! Where certificates come from, and which one a client is shown.

mod sources;

use highwater_transport::tls::{Choose, Hello, Identity, Protocol, Server};

pub use sources::{load, self_signed};

const PROTOCOLS: &[Protocol] = &[Protocol::Http2, Protocol::Http1];

#[derive(Debug)]
pub struct Certificates(pub Identity);

impl Certificates {
    pub fn into_server(self) -> Server {
        Server::new(self, PROTOCOLS)
    }
}

impl Choose for Certificates {
    fn choose(&self, hello: Hello<'_>) -> Option<Identity> {
        (!hello.is_challenge).then(|| self.0.clone())
    }
}
