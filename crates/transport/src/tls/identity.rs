//! A certificate chain with its private key.

use std::fmt;
use std::sync::Arc;

use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use super::pem;

/// Its clones share one key.
#[derive(Clone, Debug)]
pub struct Identity(pub(super) Arc<CertifiedKey>);

/// Why a chain and a key make no identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PemError {
    NoCertificate,
    BadCertificate,
    Pkcs7,
    NoKey,
    EncryptedKey,
    UnsupportedKey,
    Mismatch,
}

impl Identity {
    /// The server's own certificate comes first. One text may hold both the chain and the key.
    pub fn from_pem(chain: &str, key: &str) -> Result<Self, PemError> {
        let identity = Self::from_pem_unmatched(chain, key)?;
        match identity.0.keys_match() {
            Ok(()) => Ok(identity),
            Err(rustls::Error::InconsistentKeys(_)) => Err(PemError::Mismatch),
            Err(_) => Err(PemError::BadCertificate),
        }
    }

    /// For a certificate that we made, with an extension that rustls would refuse to parse.
    pub fn from_pem_unmatched(chain: &str, key: &str) -> Result<Self, PemError> {
        let (chain, key) = (pem::certificates(chain)?, pem::private_key(key)?);
        let key = any_supported_type(&key).map_err(|_| PemError::UnsupportedKey)?;
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }

    /// Whether its certificate has this name or address, as a client would judge.
    pub fn is_for(&self, name: &str) -> bool {
        let certificate = ParsedCertificate::try_from(&self.0.cert[0]);
        (certificate.ok().zip(ServerName::try_from(name).ok()))
            .is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }

    /// The server's own certificate, in DER.
    pub fn certificate(&self) -> &[u8] {
        &self.0.cert[0]
    }
}

impl PemError {
    pub fn concerns_key(self) -> bool {
        !matches!(
            self,
            Self::NoCertificate | Self::BadCertificate | Self::Pkcs7
        )
    }
}

impl fmt::Display for PemError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoCertificate => "there is no certificate in PEM form (BEGIN CERTIFICATE)",
            Self::BadCertificate => "a certificate is damaged or cut short, or is not X.509 version 3",
            Self::Pkcs7 => "a part is a PKCS #7 bundle (`openssl pkcs7 -print_certs` converts it)",
            Self::NoKey => "there is no private key in PEM form (BEGIN PRIVATE KEY)",
            Self::EncryptedKey => "the key has a passphrase (`openssl pkey` removes it)",
            Self::UnsupportedKey => {
                "the key is not RSA of 2048 to 8192 bits, ECDSA P-256, P-384 or P-521, or Ed25519"
            }
            Self::Mismatch => {
                "the key does not match the certificate (the server's own must come first in a chain)"
            }
        })
    }
}

impl std::error::Error for PemError {}
