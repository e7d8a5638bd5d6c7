//! The client's side of a connection.

use std::io::{self, BufRead, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, HandshakeKind, RootCertStore,
    SignatureScheme,
};

use super::{Protocol, invalid};

/// Which servers a client believes.
#[derive(Clone, Copy, Debug)]
pub enum Trust<'a> {
    /// Those that the system's authorities vouch for.
    System,
    /// Those that a certificate in this PEM file vouches for, or is.
    File(&'a Path),
    Anyone,
}

#[derive(Clone, Copy, Debug)]
pub struct ClientOptions<'a> {
    /// The name or address that the certificate must be for. A name is also sent as SNI.
    pub server_name: &'a str,
    pub trust: Trust<'a>,
    pub protocol: Protocol,
    /// Whether to resume earlier sessions, in place of a full handshake each time.
    pub resume: bool,
}

/// Starts sessions with one server. Its clones share what they can resume.
#[derive(Clone)]
pub struct Client {
    config: Arc<ClientConfig>,
    server_name: ServerName<'static>,
}

impl Client {
    pub fn new(options: ClientOptions) -> io::Result<Self> {
        let server_name = ServerName::try_from(options.server_name.to_owned()).map_err(|_| {
            invalid(format!(
                "{:?} is not a valid name for TLS",
                options.server_name
            ))
        })?;
        let provider = Arc::new(provider());
        let verifier = Verifier::new(options.trust, &provider)?;
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![options.protocol.alpn().to_vec()];
        if !options.resume {
            config.resumption = Resumption::disabled();
        }
        Ok(Self {
            config: Arc::new(config),
            server_name,
        })
    }

    pub fn session(&self) -> io::Result<Box<Session>> {
        let connection = ClientConnection::new(Arc::clone(&self.config), self.server_name.clone());
        Ok(Session::new(connection.map_err(invalid)?.into()))
    }
}

/// Asks first for AES-128-GCM and X25519. Every server has these, so all that are compared agree
/// on the same.
fn provider() -> crypto::CryptoProvider {
    use crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
    let mut provider = default_provider();
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    (provider.cipher_suites).sort_by_key(|suite| *suite != cipher_suite::TLS13_AES_128_GCM_SHA256);
    provider
}

/// One connection, with its plaintext in each direction.
pub struct Session {
    connection: rustls::Connection,
    input: Vec<u8>,
    consumed: usize,
    output: Vec<u8>,
    peer_has_closed: bool,
}

impl Session {
    /// What ALPN agreed on. Without it, the protocol is HTTP/1.
    pub fn protocol(&self) -> Protocol {
        Protocol::agreed(self.connection.alpn_protocol())
    }

    pub fn was_resumed(&self) -> bool {
        self.connection.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    fn new(mut connection: rustls::Connection) -> Box<Self> {
        // The stream applies back-pressure, before anything gets here.
        connection.set_buffer_limit(None);
        let (input, output) = Default::default();
        Box::new(Self {
            connection,
            input,
            consumed: 0,
            output,
            peer_has_closed: false,
        })
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    pub(crate) fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    pub(crate) fn input(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    pub(crate) fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.output.is_empty() || self.connection.wants_write()
    }

    pub(crate) fn decrypt(&mut self, mut records: &[u8]) -> io::Result<()> {
        self.input.drain(..std::mem::take(&mut self.consumed));
        while !records.is_empty() && !self.peer_has_closed {
            self.connection.read_tls(&mut records)?;
            let state = self.connection.process_new_packets().map_err(invalid)?;
            self.peer_has_closed = state.peer_has_closed();
            let mut reader = self.connection.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                self.input.extend_from_slice(plaintext);
                let count = plaintext.len();
                reader.consume(count);
            }
        }
        Ok(())
    }

    pub(crate) fn encrypt(&mut self, records: &mut Vec<u8>) -> io::Result<()> {
        self.seal_output()?;
        while self.connection.wants_write() {
            self.connection.write_tls(records)?;
        }
        Ok(())
    }

    /// Queues `close_notify` after the output, once.
    pub(crate) fn close(&mut self) -> io::Result<()> {
        self.seal_output()?;
        self.connection.send_close_notify();
        Ok(())
    }

    fn seal_output(&mut self) -> io::Result<()> {
        self.connection.writer().write_all(&self.output)?;
        self.output.clear();
        Ok(())
    }
}

/// The usual checks, with the two exceptions that [`Trust`] allows.
#[derive(Debug)]
struct Verifier {
    /// Absent for [`Trust::Anyone`].
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// `openssl req -x509` marks a self-signed certificate as an authority, which the usual
    /// checks refuse from a server. One that the user named is taken on its name alone.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(trust: Trust, provider: &Arc<crypto::CryptoProvider>) -> io::Result<Self> {
        let algorithms = provider.signature_verification_algorithms;
        let mut roots = RootCertStore::empty();
        let (pinned, lacking) = match trust {
            Trust::Anyone => {
                return Ok(Self {
                    chains: None,
                    pinned: Vec::new(),
                    algorithms,
                });
            }
            Trust::System => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                (
                    Vec::new(),
                    "this system has no certificate authorities".to_owned(),
                )
            }
            Trust::File(path) => {
                let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
                let certificates: Vec<_> = read
                    .map_err(|error| invalid(format!("cannot read {}: {error}", path.display())))?;
                roots.add_parsable_certificates(certificates.iter().cloned());
                (
                    certificates,
                    format!("{} holds no certificate in PEM form", path.display()),
                )
            }
        };
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let chains = Some(chains.build().map_err(|_| invalid(lacking))?);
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
