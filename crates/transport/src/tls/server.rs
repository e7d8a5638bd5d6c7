//! The server's side of a handshake.

use std::sync::Arc;
use std::{fmt, io};

use highwater_io::Buffer;
use rustls::crypto::aws_lc_rs::kx_group;
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, UnbufferedServerConnection,
};
use rustls::sign::CertifiedKey;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData};
use rustls::{HandshakeKind, ServerConfig, crypto};

use super::client_auth::HelloReader;
use super::{ClientVerifier, Identity, Protocol, Records, Tickets, invalid};

/// The protocol of an authority that checks a challenge (RFC 8737).
const ACME_ALPN: &[u8] = b"acme-tls/1";
/// The most that the fragments of one handshake message may take.
const MAX_HELD_BYTES: usize = 80 * 1024;

/// What a ClientHello asks for.
#[derive(Clone, Copy, Debug)]
pub struct Hello<'a> {
    /// By SNI, in lower case.
    pub name: Option<&'a str>,
    /// Whether it wants the answer to an ACME challenge, in place of the site's certificate.
    pub is_challenge: bool,
}

/// Chooses the certificate for a handshake.
pub trait CertificateResolver: fmt::Debug + Send + Sync + 'static {
    /// `None` refuses the handshake.
    fn resolve(&self, hello: Hello<'_>) -> Option<Identity>;

    /// Whether [`Self::client_verifier`] ever gives one.
    fn verifies_clients(&self) -> bool {
        false
    }

    /// `None` asks the client for no certificate.
    fn client_verifier(&self, _: Hello<'_>) -> Option<&ClientVerifier> {
        None
    }
}

/// Starts handshakes.
#[derive(Clone, Debug)]
pub struct Server {
    config: Arc<ServerConfig>,
    /// Present if it may ask for client certificates.
    verifiers: Option<Arc<dyn CertificateResolver>>,
}

pub struct Handshake {
    connection: UnbufferedServerConnection,
    /// The bytes at the front of the input that rustls has seen and still needs.
    held: usize,
    flights: u8,
    /// Until the ClientHello has told whether to ask for a certificate.
    undecided: Option<Box<(HelloReader, Server)>>,
    verifier_id: Option<u64>,
}

/// The keys and the protocol that a handshake agreed on.
pub struct Established {
    pub(crate) records: Records,
    pub(crate) alpn: Option<Protocol>,
}

impl Server {
    /// `protocols` are in order of preference.
    pub fn new(
        resolver: impl CertificateResolver,
        protocols: &[Protocol],
        tickets: Arc<Tickets>,
    ) -> Self {
        let resolver = Arc::new(resolver);
        let mut provider = crypto::aws_lc_rs::default_provider();
        // Given P-384, rustls prefers it to the X25519 that a client has already sent. That costs
        // a round trip, and doubles the CPU of a handshake.
        provider.kx_groups = vec![
            kx_group::X25519MLKEM768,
            kx_group::X25519,
            kx_group::SECP256R1,
        ];
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .expect("the provider has both versions")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(Resolver(Arc::clone(&resolver))));
        let names = protocols.iter().map(|protocol| protocol.alpn());
        // rustls refuses a client that offers none of these ALPN names.
        let names = names.chain([&b"http/1.0"[..], ACME_ALPN]);
        config.alpn_protocols = names.map(<[u8]>::to_vec).collect();
        config.ticketer = tickets;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 1;
        config.enable_secret_extraction = true;
        Self {
            config: Arc::new(config),
            verifiers: resolver.verifies_clients().then_some(resolver),
        }
    }

    /// No session is resumed under it, since its certificate would not be checked again.
    fn config_with(&self, client: &ClientVerifier) -> Arc<ServerConfig> {
        let mut config =
            ServerConfig::builder_with_provider(Arc::clone(self.config.crypto_provider()))
                .with_safe_default_protocol_versions()
                .expect("the provider has both versions")
                .with_client_cert_verifier(Arc::clone(&client.verifier))
                .with_cert_resolver(Arc::clone(&self.config.cert_resolver));
        config
            .alpn_protocols
            .clone_from(&self.config.alpn_protocols);
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.enable_secret_extraction = true;
        Arc::new(config)
    }

    pub fn handshake(&self) -> io::Result<Handshake> {
        Ok(Handshake {
            connection: UnbufferedServerConnection::new(Arc::clone(&self.config))
                .map_err(invalid)?,
            held: 0,
            flights: 0,
            undecided: (self.verifiers.is_some())
                .then(|| Box::new((HelloReader::default(), self.clone()))),
            verifier_id: None,
        })
    }
}

impl Handshake {
    /// Whether the next message is a ClientHello, whose answer may need an expensive signature.
    pub fn awaits_hello(&self) -> bool {
        let has_retried =
            self.connection.handshake_kind() == Some(HandshakeKind::FullWithHelloRetryRequest);
        self.flights <= u8::from(has_retried)
    }

    pub fn was_resumed(&self) -> bool {
        self.connection.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    pub fn is_challenge(&self) -> bool {
        self.connection.alpn_protocol() == Some(ACME_ALPN)
    }

    /// The [`ClientVerifier::id`], if the client was asked for a certificate.
    pub fn verifier_id(&self) -> Option<u64> {
        self.verifier_id
    }

    /// The client's own certificate in DER. Once the handshake is complete, it has been verified.
    pub fn client_certificate(&self) -> Option<&[u8]> {
        Some(self.connection.peer_certificates()?.first()?)
    }

    /// Consumes the handshake's records and no others, and says whether it is complete. What it
    /// adds to `reply` is to be sent even after an error.
    pub fn advance(&mut self, input: &mut Buffer, reply: &mut Vec<u8>) -> io::Result<bool> {
        if !self.choose_verifier(input)? {
            return Ok(false);
        }
        while self.connection.is_handshaking() {
            let Some(len) = Records::first_len(&input[self.held..])? else {
                return Ok(false);
            };
            self.held += len;
            if self.held > MAX_HELD_BYTES {
                return Err(invalid("a handshake message is too long"));
            }
            let before = reply.len();
            self.process(input, reply)?;
            self.flights = self.flights.saturating_add((reply.len() > before).into());
        }
        Ok(true)
    }

    pub fn finish(self) -> io::Result<Established> {
        let alpn = self
            .connection
            .alpn_protocol()
            .map(|name| Protocol::agreed(Some(name)));
        let kept = self.connection.dangerous_into_kernel_connection();
        let (secrets, key_schedule) = kept.map_err(invalid)?;
        Ok(Established {
            records: Records::new(secrets, key_schedule)?,
            alpn,
        })
    }

    /// False while the ClientHello is incomplete. A faulty one is left for the connection to refuse.
    fn choose_verifier(&mut self, input: &[u8]) -> io::Result<bool> {
        let Some(mut undecided) = self.undecided.take() else {
            return Ok(true);
        };
        let (reader, server) = &mut *undecided;
        match reader.advance(input) {
            Ok(None) if input.len() <= MAX_HELD_BYTES => self.undecided = Some(undecided),
            Ok(Some(accepted)) => {
                let hello = accepted.client_hello();
                let verifiers = server.verifiers.as_ref();
                if let Some(client) = verifiers.and_then(|it| it.client_verifier(Hello::of(&hello)))
                {
                    let config = server.config_with(client);
                    self.connection = UnbufferedServerConnection::new(config).map_err(invalid)?;
                    self.verifier_id = Some(client.id);
                }
            }
            _ => {}
        }
        Ok(self.undecided.is_none())
    }

    fn process(&mut self, input: &mut Buffer, reply: &mut Vec<u8>) -> io::Result<()> {
        let mut outcome = Ok(());
        loop {
            let status = self.connection.process_tls_records(&mut input[..self.held]);
            let discarded = status.discard.min(self.held);
            let goes_on = match status.state {
                Ok(ConnectionState::EncodeTlsData(mut data)) => encode(&mut data, reply),
                Ok(ConnectionState::TransmitTlsData(data)) => {
                    data.done();
                    true
                }
                Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => false,
                Ok(_) => return Err(invalid("the client ended the handshake")),
                Err(error) => std::mem::replace(&mut outcome, Err(invalid(error))).is_ok(),
            };
            input.consume(discarded);
            self.held -= discarded;
            // After an error, only its alert is still to be fetched.
            if !goes_on || (outcome.is_err() && !self.connection.wants_write()) {
                return outcome;
            }
        }
    }
}

fn encode<T>(data: &mut EncodeTlsData<'_, T>, reply: &mut Vec<u8>) -> bool {
    let start = reply.len();
    if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
        reply.resize(start + size.required_size, 0);
    }
    data.encode(&mut reply[start..]).is_ok()
}

#[derive(Debug)]
struct Resolver<C>(Arc<C>);

impl<C: CertificateResolver> ResolvesServerCert for Resolver<C> {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let identity = self.0.resolve(Hello::of(&hello))?;
        Some(identity.0)
    }
}

impl<'a> Hello<'a> {
    fn of(hello: &'a ClientHello<'_>) -> Self {
        Self {
            name: hello.server_name(),
            is_challenge: hello.alpn().is_some_and(|names| names.eq([ACME_ALPN])),
        }
    }
}
