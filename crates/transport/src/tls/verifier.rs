//! How a client judges a server's certificate.

use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{invalid, pem};

/// Which server certificates a client trusts.
#[derive(Clone, Copy, Debug)]
pub enum Trust<'a> {
    /// Those that the system's authorities vouch for.
    System,
    /// Those that a certificate in this PEM text vouches for, or is.
    Pem(&'a str),
    Anyone,
}

/// The usual checks, with the two exceptions that [`Trust`] allows.
#[derive(Debug)]
pub struct Verifier {
    /// Absent for [`Trust::Anyone`].
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// `openssl req -x509` marks a self-signed certificate as an authority, which the usual checks
    /// refuse from a server. Such a certificate from [`Trust::Pem`] has only its name checked.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(trust: Trust, provider: &Arc<crypto::CryptoProvider>) -> io::Result<Self> {
        let algorithms = provider.signature_verification_algorithms;
        let mut roots = RootCertStore::empty();
        let (pinned, if_empty) = match trust {
            Trust::Anyone => {
                return Ok(Self {
                    chains: None,
                    pinned: Vec::new(),
                    algorithms,
                });
            }
            Trust::System => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                (Vec::new(), "this system has no certificate authorities")
            }
            Trust::Pem(text) => {
                let certificates = pem::certificates(text).map_err(invalid)?;
                roots.add_parsable_certificates(certificates.iter().cloned());
                (certificates, "it holds no certificate that can be trusted")
            }
        };
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let chains = Some(chains.build().map_err(|_| invalid(if_empty))?);
        Ok(Self {
            chains,
            pinned,
            algorithms,
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chains) = &self.chains else {
            return Ok(ServerCertVerified::assertion());
        };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.pinned.contains(certificate) =>
            {
                rustls::client::verify_server_name(&certificate.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.chains {
            Some(_) => {
                crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.chains {
            Some(_) => {
                crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
