//! What a client offers, and the sessions that it starts.

use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, crypto};

use super::verifier::Verifier;
use super::{Protocol, Session, Trust, invalid};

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
    resume: bool,
}

impl Client {
    pub fn new(options: ClientOptions) -> io::Result<Self> {
        let server_name = parse_name(options.server_name)?;
        let mut config = client_config(options.trust)?;
        config.alpn_protocols = vec![options.protocol.alpn().to_vec()];
        if !options.resume {
            config.resumption = Resumption::disabled();
        }
        Ok(Self {
            config: Arc::new(config),
            server_name,
            resume: options.resume,
        })
    }

    /// A client of another server, with the same options. It shares the trusted certificates,
    /// which take 8 ms to load from the system, and resumes its own sessions.
    pub fn for_server(&self, server_name: &str) -> io::Result<Self> {
        let mut config = ClientConfig::clone(&self.config);
        if self.resume {
            config.resumption = Resumption::default();
        }
        Ok(Self {
            config: Arc::new(config),
            server_name: parse_name(server_name)?,
            resume: self.resume,
        })
    }

    pub fn session(&self) -> io::Result<Box<Session>> {
        let connection = ClientConnection::new(Arc::clone(&self.config), self.server_name.clone());
        Ok(Session::new(connection.map_err(invalid)?.into()))
    }

    /// A session that offers these protocols, in place of the one in the options.
    pub fn session_offering(&self, protocols: &[Protocol]) -> io::Result<Box<Session>> {
        let names = protocols.iter().map(|it| it.alpn().to_vec()).collect();
        let (config, server_name) = (Arc::clone(&self.config), self.server_name.clone());
        let connection = ClientConnection::new_with_alpn(config, server_name, names);
        Ok(Session::new(connection.map_err(invalid)?.into()))
    }
}

/// The bare configuration, for an HTTP client that drives rustls itself.
pub fn client_config(trust: Trust<'_>) -> io::Result<ClientConfig> {
    let provider = Arc::new(provider());
    let verifier = Verifier::new(trust, &provider)?;
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

fn parse_name(name: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned())
        .map_err(|_| invalid(format!("{name:?} is not a valid name for TLS")))
}

/// Asks first for AES-128-GCM and X25519. Every server has both, so servers that the lab compares
/// negotiate the same algorithms.
fn provider() -> crypto::CryptoProvider {
    use crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
    let mut provider = default_provider();
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    (provider.cipher_suites).sort_by_key(|suite| *suite != cipher_suite::TLS13_AES_128_GCM_SHA256);
    provider
}
