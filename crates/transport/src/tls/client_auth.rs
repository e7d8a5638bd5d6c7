//! Asks clients for certificates. rustls settles that before it reads the ClientHello, and a server
//! settles it by the name in there. So the hello is first read on the side.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{Accepted, Acceptor, WebPkiClientVerifier};

use super::{invalid, pem};

/// The authorities whose clients are accepted. A client without a certificate may still connect.
#[derive(Clone, Debug)]
pub struct ClientVerifier {
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
    /// The same for the same authorities and revocations.
    pub id: u64,
}

/// Reads a ClientHello without consuming it.
#[derive(Default)]
pub(super) struct HelloReader {
    acceptor: Acceptor,
    read: usize,
}

impl ClientVerifier {
    /// Takes the authorities' certificates and any revocation lists, in PEM form.
    pub fn from_pem(authorities: &str, revocations: Option<&str>) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in pem::certificates(authorities).map_err(invalid)? {
            roots.add(certificate).map_err(invalid)?;
        }
        let lists =
            CertificateRevocationListDer::pem_slice_iter(revocations.unwrap_or("").as_bytes());
        let lists = lists.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
        if revocations.is_some() && lists.is_empty() {
            return Err(invalid(
                "there is no revocation list in PEM form (BEGIN X509 CRL)",
            ));
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider);
        let mut id = DefaultHasher::new();
        (authorities, revocations).hash(&mut id);
        Ok(Self {
            verifier: builder
                .with_crls(lists)
                .allow_unauthenticated()
                .build()
                .map_err(invalid)?,
            id: id.finish(),
        })
    }
}

impl HelloReader {
    /// `input` is all that has arrived. `Ok(None)` asks for more.
    pub fn advance(&mut self, input: &[u8]) -> io::Result<Option<Accepted>> {
        while self.read < input.len() {
            self.read += match self.acceptor.read_tls(&mut &input[self.read..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => len,
            };
            if let Some(hello) = self
                .acceptor
                .accept()
                .map_err(|(error, _)| invalid(error))?
            {
                return Ok(Some(hello));
            }
        }
        Ok(None)
    }
}
