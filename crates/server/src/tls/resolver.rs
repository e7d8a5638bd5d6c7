//! Picks the certificate for a handshake, by the name that the client sent (SNI).

use std::sync::Arc;

use highwater_transport::tls::{CertificateResolver, ClientVerifier, Hello, Identity};

use super::CertificateStore;
use crate::config::{Certificate, Sites};

#[derive(Debug)]
pub struct Resolver {
    sites: Arc<Sites>,
    store: Arc<CertificateStore>,
    /// The index of the first site that has a certificate.
    first: usize,
}

impl Resolver {
    /// `None` if no site has a certificate.
    pub fn new(sites: Arc<Sites>, store: Arc<CertificateStore>) -> Option<Self> {
        let first = sites.first_with_certificate()?;
        Some(Self {
            sites,
            store,
            first,
        })
    }
}

impl CertificateResolver for Resolver {
    fn verifies_clients(&self) -> bool {
        (self.sites.all().iter()).any(|site| site.https.client_auth.is_some())
    }

    fn client_verifier(&self, hello: Hello<'_>) -> Option<&ClientVerifier> {
        let site = match hello.name {
            _ if hello.is_challenge => return None,
            Some(name) => self.sites.find(name.as_bytes())?,
            None => self
                .sites
                .find(b"")
                .unwrap_or(&self.sites.all()[self.first]),
        };
        Some(&site.https.client_auth.as_ref()?.verifier)
    }

    fn resolve(&self, hello: Hello<'_>) -> Option<Identity> {
        let of_default_site = || self.store.certificate(self.sites.find(b"")?, "");
        let Some(name) = hello.name else {
            // A client that connects to an IP address sends no name.
            let first = &self.sites.all()[self.first];
            return of_default_site().or_else(|| self.store.certificate(first, &first.hosts[0]));
        };
        let name = name.trim_end_matches('.');
        if hello.is_challenge {
            return self.store.tls_answer(name);
        }
        let site = self.sites.find(name.as_bytes())?;
        match site.https.certificate {
            Certificate::Unspecified => of_default_site(),
            _ => self.store.certificate(site, name),
        }
    }
}
