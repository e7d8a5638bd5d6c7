//! A stream through TLS, against a blocking rustls server on a thread.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use highwater_io::{DriverKind, EventLoop, Options, Socket};
use highwater_transport::ClientStream;
use highwater_transport::tls::{Client, ClientOptions, Protocol, Trust};
use rustls::pki_types::PrivateKeyDer;

/// More than the sockets hold, so that both ends have to read while they write.
const ECHOED_BYTES: usize = 2 << 20;

/// A self-signed certificate that is also an authority, as `openssl req -x509` makes them.
fn identity() -> (rcgen::Certificate, rcgen::KeyPair) {
    let mut params = rcgen::CertificateParams::new(["site.test".into()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap(), key)
}

fn serve_echo(certificate: &rcgen::Certificate, key: &rcgen::KeyPair) -> UnixStream {
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    #[allow(deprecated, reason = "the provider does not matter here")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config
        .with_single_cert(vec![certificate.der().clone()], key)
        .unwrap();
    let (near, far) = UnixStream::pair().unwrap();
    std::thread::spawn(move || -> io::Result<()> {
        let mut stream = rustls::StreamOwned::new(
            rustls::ServerConnection::new(Arc::new(config)).unwrap(),
            far,
        );
        let mut piece = [0; 4096];
        for _ in 0..ECHOED_BYTES / piece.len() {
            stream.read_exact(&mut piece)?;
            stream.write_all(&piece)?;
        }
        stream.conn.send_close_notify();
        stream.flush()
    });
    near.set_nonblocking(true).unwrap();
    near
}

fn client(server_name: &str, trust: Trust) -> io::Result<Client> {
    Client::new(ClientOptions {
        server_name,
        trust,
        protocol: Protocol::Http1,
        resume: false,
    })
}

/// Whether what came back, up to the server's close, is what was sent.
fn echoes(driver: DriverKind, client: Client, socket: UnixStream) -> io::Result<bool> {
    let options = Options {
        driver,
        ..Options::default()
    };
    let mut event_loop =
        EventLoop::new(options).or_else(|_| EventLoop::best(options).map(|best| best.0))?;
    event_loop.block_on(async move {
        let sent: Vec<_> = (0..ECHOED_BYTES).map(|index| (index % 251) as u8).collect();
        let mut stream =
            ClientStream::secure(Socket::new(socket.into()), client.session()?).await?;
        stream.output().extend_from_slice(&sent);
        while poll_fn(|cx| stream.poll_fill(cx)).await? {}
        Ok(stream.input() == sent)
    })?
}

#[test]
fn bytes_pass_both_ways_at_once() {
    let (certificate, key) = identity();
    for driver in [DriverKind::Uring, DriverKind::Epoll] {
        let client = client("any.test", Trust::Anyone).unwrap();
        assert!(echoes(driver, client, serve_echo(&certificate, &key)).unwrap());
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_only_for_itself_and_its_name() {
    let (ours, other) = (identity(), identity());
    let pem = ours.0.pem().replace('\n', "\r\n");
    let connect = |name, (certificate, key): &_| {
        let client = client(name, Trust::Pem(&pem)).unwrap();
        echoes(DriverKind::Epoll, client, serve_echo(certificate, key))
            .map_err(|error| error.kind())
    };
    assert_eq!(connect("site.test", &ours), Ok(true));
    assert_eq!(
        connect("other.test", &ours),
        Err(io::ErrorKind::InvalidData)
    );
    assert_eq!(
        connect("site.test", &other),
        Err(io::ErrorKind::InvalidData)
    );
}

#[test]
fn a_file_without_certificates_is_refused() {
    let pem = identity().1.serialize_pem();
    let error = client("site.test", Trust::Pem(&pem)).err().unwrap();
    assert!(error.to_string().contains("no certificate"), "{error}");
}
