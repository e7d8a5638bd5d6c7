//! The server's TLS record layer agrees with rustls.
//!
//! One script is played by a rustls client against both a `ServerStream` and a rustls server. It
//! begins with honest steps in both directions, and ends with records that are crafted under the
//! client's keys. We may refuse more than rustls does, but never deliver what it would not.
#![no_main]

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use highwater_io::{Buffer, DriverKind, EventLoop, Options, Outgoing, Socket};
use highwater_transport::ServerStream;
use highwater_transport::tls::{CertificateResolver, Hello, Identity, Protocol, Server};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use rustls::crypto::aws_lc_rs::{cipher_suite::*, default_provider, kx_group};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, ConnectionTrafficSecrets as Secrets};
use rustls::{ProtocolVersion, RootCertStore, ServerConfig, ServerConnection};

/// Few enough that a script's bytes fit the socket's buffer.
const MAX_STEPS: usize = 4;
const MAX_CRAFTED_RECORDS: usize = 40;

#[derive(Debug)]
struct Only(Identity);

impl CertificateResolver for Only {
    fn resolve(&self, _: Hello<'_>) -> Option<Identity> {
        Some(self.0.clone())
    }
}

struct Setup {
    ours: Server,
    reference: Arc<ServerConfig>,
    /// One for each cipher suite.
    clients: [Arc<ClientConfig>; 6],
}

static SETUP: LazyLock<Setup> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let identity = Identity::from_pem(&made.cert.pem(), &made.signing_key.serialize_pem());
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let reference = ServerConfig::builder().with_no_client_auth();
    let reference = reference.with_single_cert(vec![made.cert.der().clone()], key);
    let client = |suite| {
        let (mut provider, mut roots) = (default_provider(), RootCertStore::empty());
        provider.cipher_suites = vec![suite];
        provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
        roots.add(made.cert.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(provider.into());
        let config = config.with_protocol_versions(&[suite.version()]).unwrap();
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        config.enable_secret_extraction = true;
        Arc::new(config)
    };
    Setup {
        ours: Server::new(Only(identity.unwrap()), &[Protocol::Http1], Arc::default()),
        reference: reference.unwrap().into(),
        clients: [
            TLS13_AES_128_GCM_SHA256,
            TLS13_AES_256_GCM_SHA384,
            TLS13_CHACHA20_POLY1305_SHA256,
            TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
            TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
            TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        ]
        .map(client),
    }
});

struct Script {
    suite: usize,
    /// The client's bytes arrive in this many parts.
    parts: usize,
    steps: Vec<Step>,
    crafted: Vec<Crafted>,
}

#[derive(Clone, Copy)]
enum Step {
    ClientSends(usize),
    ServerSends(usize),
    KeyUpdate,
}

struct Crafted {
    kind: u8,
    content: Vec<u8>,
    /// Only TLS 1.3 has any.
    padding: usize,
    /// Which bit of the sealed record is flipped.
    damage: Option<usize>,
}

/// What a server made of its input.
#[derive(Default, PartialEq, Debug)]
struct Received {
    data: Vec<u8>,
    is_closed: bool,
    has_failed: bool,
}

impl Script {
    fn parse(input: &mut Unstructured<'_>) -> Result<Self> {
        let (suite, parts) = (input.int_in_range(0..=5)?, input.int_in_range(1..=9)?);
        let (mut steps, mut crafted) = (Vec::new(), Vec::new());
        for _ in 0..input.int_in_range(0..=MAX_STEPS)? {
            let len = input.int_in_range(0..=40_000)?;
            let choices = [
                Step::ClientSends(len),
                Step::ServerSends(len),
                Step::KeyUpdate,
            ];
            steps.push(*input.choose(&choices)?);
        }
        while !input.is_empty() && crafted.len() < MAX_CRAFTED_RECORDS {
            let (kind, len) = (input.int_in_range(19..=24)?, input.int_in_range(0..=8)?);
            let mut content = input.bytes(len.min(input.len()))?.to_vec();
            let (mut padding, mut damage) = (0, None);
            match input.int_in_range(0..=15)? {
                1 => padding = input.int_in_range(0..=300)?,
                2 => damage = Some(input.arbitrary::<u16>()?.into()),
                // Around the largest record that is allowed.
                3 if crafted.is_empty() => content.resize(input.int_in_range(16_380..=16_388)?, 1),
                _ => {}
            }
            crafted.push(Crafted {
                kind,
                content,
                padding,
                damage,
            });
        }
        Ok(Self {
            suite,
            parts,
            steps,
            crafted,
        })
    }

    fn client(&self) -> ClientConnection {
        let config = Arc::clone(&SETUP.clients[self.suite]);
        let mut client = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        client.set_buffer_limit(None);
        client
    }

    /// Seals the crafted records as RFC 8446, section 5.2, and RFC 5246, section 6.2.3.3, say.
    fn craft(&self, client: ClientConnection) -> Vec<u8> {
        let is_tls13 = client.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let (first, secrets) = client.dangerous_extract_secrets().unwrap().tx;
        let (cipher, key, iv, explicit) = match secrets {
            Secrets::Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv, 8),
            Secrets::Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv, 8),
            Secrets::Chacha20Poly1305 { key, iv } => (&aead::CHACHA20_POLY1305, key, iv, 0),
            _ => unreachable!("no other suite is offered"),
        };
        let key = LessSafeKey::new(UnboundKey::new(cipher, key.as_ref()).unwrap());
        let header = |kind, len: usize| vec![kind, 3, 3, (len >> 8) as u8, len as u8];
        let mut all = Vec::new();
        for (crafted, sequence) in self.crafted.iter().zip(first..) {
            let nonce = rustls::crypto::cipher::Nonce::new(&iv, sequence).0;
            let mut text = crafted.content.clone();
            let (mut record, associated) = if is_tls13 {
                text.push(crafted.kind);
                text.resize(text.len() + crafted.padding, 0);
                (header(23, text.len() + 16), header(23, text.len() + 16))
            } else {
                let outer = header(crafted.kind, explicit + text.len() + 16);
                let inner = header(crafted.kind, text.len());
                let associated = [&sequence.to_be_bytes()[..], &inner].concat();
                ([&outer, &nonce[12 - explicit..]].concat(), associated)
            };
            let nonce = Nonce::assume_unique_for_key(nonce);
            (key.seal_in_place_append_tag(nonce, Aad::from(associated), &mut text)).unwrap();
            record.extend(text);
            // The header is left alone, since rustls does not authenticate its version.
            if let Some(bit) = crafted.damage {
                let at = 5 + bit / 8 % (record.len() - 5);
                record[at] ^= 1 << (bit % 8);
            }
            all.extend(record);
        }
        all
    }
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

/// Takes the client's part in a step, and returns all that it has to send.
fn client_output(client: &mut ClientConnection, step: Option<Step>) -> Vec<u8> {
    match step {
        Some(Step::ClientSends(len)) => client.writer().write_all(&pattern(len)).unwrap(),
        // TLS 1.2 has no key updates.
        Some(Step::KeyUpdate) => drop(client.refresh_traffic_keys()),
        _ => {}
    }
    let mut bytes = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut bytes).unwrap();
    }
    bytes
}

/// Feeds either end of a rustls connection.
fn feed<T>(connection: &mut rustls::ConnectionCommon<T>, mut bytes: &[u8], into: &mut Received) {
    while !bytes.is_empty() && !into.is_closed && !into.has_failed {
        connection.read_tls(&mut bytes).unwrap();
        into.has_failed = connection.process_new_packets().is_err();
        into.is_closed = connection.reader().read_to_end(&mut into.data).is_ok();
    }
}

fn against_rustls(script: &Script) -> Received {
    let (mut client, mut received) = (script.client(), Received::default());
    let mut server = ServerConnection::new(Arc::clone(&SETUP.reference)).unwrap();
    while client.is_handshaking() || server.is_handshaking() {
        feed(
            &mut server,
            &client_output(&mut client, None),
            &mut received,
        );
        let mut reply = Vec::new();
        server.write_tls(&mut reply).unwrap();
        feed(&mut client, &reply, &mut Received::default());
    }
    for &step in &script.steps {
        feed(
            &mut server,
            &client_output(&mut client, Some(step)),
            &mut received,
        );
    }
    feed(&mut server, &script.craft(client), &mut received);
    received
}

async fn against_ours(script: &Script) -> Received {
    let (mut client, mut handshake) = (script.client(), SETUP.ours.handshake().unwrap());
    let (mut input, mut is_complete) = (Buffer::default(), false);
    while !is_complete {
        input.append(client_output(&mut client, None)[..].into());
        let mut reply = Vec::new();
        is_complete = handshake.advance(&mut input, &mut reply).unwrap();
        feed(&mut client, &reply, &mut Received::default());
    }
    let (near, mut far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    far.set_nonblocking(true).unwrap();
    let mut stream = ServerStream::new(Socket::new(near.into()));
    stream.secure(handshake.finish().unwrap(), Outgoing::new(), input);

    let mut received = Received::default();
    for &step in &script.steps {
        let bytes = client_output(&mut client, Some(step));
        deliver(&bytes, script.parts, &far, &stream, &mut received).await;
        assert!(
            !received.has_failed && !received.is_closed,
            "an honest client was cut off"
        );
        if let Step::ServerSends(len) = step {
            stream.start_send(Outgoing::from(&pattern(len)[..]));
            std::future::poll_fn(|cx| stream.poll_flush(cx))
                .await
                .unwrap();
            let (mut sealed, mut opened) = (Vec::new(), Received::default());
            let end = far.read_to_end(&mut sealed).unwrap_err();
            assert_eq!(end.kind(), ErrorKind::WouldBlock);
            feed(&mut client, &sealed, &mut opened);
            assert!(opened.data == pattern(len) && !opened.has_failed && !opened.is_closed);
        }
    }
    deliver(
        &script.craft(client),
        script.parts,
        &far,
        &stream,
        &mut received,
    )
    .await;
    received
}

/// Writes `bytes` in parts, and has the stream take each before the next is written.
async fn deliver(
    bytes: &[u8],
    parts: usize,
    mut far: &UnixStream,
    stream: &ServerStream,
    into: &mut Received,
) {
    for part in bytes.chunks(bytes.len() / parts + 1) {
        far.write_all(part).unwrap();
        // The loop learns of input only between turns, and reads a bounded amount in each.
        let mut idle_turns = 0;
        while idle_turns < 3 && !into.is_closed && !into.has_failed {
            match std::future::poll_fn(|cx| Poll::Ready(stream.poll_recv(cx))).await {
                Poll::Ready(Ok(Some(data))) => {
                    into.data.extend_from_slice(&data);
                    idle_turns = 0;
                }
                Poll::Ready(Ok(None)) => into.is_closed = true,
                Poll::Ready(Err(_)) => into.has_failed = true,
                Poll::Pending => {
                    idle_turns += 1;
                    highwater_io::task::yield_now().await;
                }
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(script) = Script::parse(&mut Unstructured::new(bytes)) else {
        return;
    };
    let reference = against_rustls(&script);
    let options = Options {
        driver: DriverKind::Epoll,
        receive_size: 64 << 10,
        ..Options::default()
    };
    let mut event_loop = EventLoop::new(options).unwrap();
    let ours = (event_loop.block_on(async move { against_ours(&script).await })).unwrap();
    match ours.has_failed {
        true => assert!(reference.data.starts_with(&ours.data)),
        false => assert_eq!(ours, reference),
    }
});
