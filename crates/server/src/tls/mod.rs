//! Where certificates come from, and which one a client is shown.

pub mod acme;
mod expiry;
mod sources;
mod warnings;

use std::sync::Arc;

use highwater_transport::tls::{Choose, Hello, Identity, Protocol, Server};

use crate::config::{Certificate, Site, Sites};
use crate::tls::acme::shelf;
pub use expiry::{expiries, validity};
pub use sources::{explain, load, self_signed};
pub use warnings::warn;

const PROTOCOLS: &[Protocol] = &[Protocol::Http2, Protocol::Http1];

/// What makes the handshakes for these sites, if any has a certificate.
pub fn server(sites: &Arc<Sites>) -> Option<Server> {
    let chooser = Chooser {
        first: sites.all().iter().position(has_certificate)?,
        sites: Arc::clone(sites),
    };
    expiry::watch(sites);
    Some(Server::new(chooser, PROTOCOLS))
}

pub fn any(sites: &Sites) -> bool {
    sites.all().iter().any(has_certificate)
}

#[derive(Debug)]
struct Chooser {
    sites: Arc<Sites>,
    /// The first site that has a certificate.
    first: usize,
}

impl Choose for Chooser {
    fn choose(&self, hello: Hello<'_>) -> Option<Identity> {
        let default = || certificate_of(self.sites.find(b"")?, "");
        let Some(name) = hello.name else {
            // The client came by address.
            let first = &self.sites.all()[self.first];
            return default().or_else(|| certificate_of(first, &first.hosts[0]));
        };
        let name = name.trim_end_matches('.');
        if hello.is_challenge {
            return shelf::tls_answer(name);
        }
        let site = self.sites.find(name.as_bytes())?;
        match site.https.certificate {
            Certificate::Unsaid => default(),
            _ => certificate_of(site, name),
        }
    }
}

fn has_certificate(site: &Site) -> bool {
    matches!(
        site.https.certificate,
        Certificate::Given(_) | Certificate::Managed
    )
}

fn certificate_of(site: &Site, name: &str) -> Option<Identity> {
    match &site.https.certificate {
        Certificate::Given(identity) => Some(identity.clone()),
        Certificate::Managed => shelf::certificate(name),
        Certificate::Unsaid | Certificate::Off => None,
    }
}
