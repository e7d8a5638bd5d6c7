//! Certificates for a test, and clients that check them.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, default_provider};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedCipherSuite};

use crate::harness::{Client, Mode, PATIENCE, Server, Site, highwater, request};

pub const DRIVERS: [Mode; 2] = [Mode("--driver auto"), Mode("--driver epoll")];

pub type Secure = StreamOwned<ClientConnection, TcpStream>;

/// A file with a self-signed certificate and its key.
pub struct Pem(pub PathBuf);

impl Pem {
    pub fn new(site: &Site, name: &str) -> Self {
        Self::with_key(site, name, &KeyPair::generate().unwrap())
    }

    pub fn with_key(site: &Site, name: &str, key: &KeyPair) -> Self {
        let params = CertificateParams::new([name.into(), "127.0.0.1".into()]).unwrap();
        let path = site.outside(&format!("{}.pem", name.replace('*', "any")));
        let pem = params.self_signed(key).unwrap().pem() + &key.serialize_pem();
        fs::write(&path, pem).unwrap();
        Self(path)
    }

    pub fn serve(&self, mode: Mode, site: &Site, flags: &str) -> Server {
        mode.serve(site, &format!("--tls-cert {} {flags}", self.0.display()))
    }

    /// A client that believes this certificate alone.
    pub fn trust(&self) -> Trust {
        self.trust_with(ALL_CIPHER_SUITES)
    }

    pub fn trust_with(&self, suites: &[SupportedCipherSuite]) -> Trust {
        let (mut provider, mut roots) = (default_provider(), RootCertStore::empty());
        provider.cipher_suites = suites.into();
        let root = CertificateDer::from_pem_file(&self.0).unwrap();
        roots.add(root).unwrap();
        let versions: Vec<_> = suites.iter().map(SupportedCipherSuite::version).collect();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&versions)
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Trust(config.into())
    }
}

pub struct Trust(Arc<ClientConfig>);

impl Trust {
    pub fn offering(mut self, alpn: Option<&str>) -> Self {
        Arc::make_mut(&mut self.0).alpn_protocols = alpn.map(Vec::from).into_iter().collect();
        self
    }

    pub fn session(&self, name: &str) -> ClientConnection {
        ClientConnection::new(Arc::clone(&self.0), name.to_owned().try_into().unwrap()).unwrap()
    }

    /// The handshake begins with the first use.
    pub fn connect(&self, server: &Server) -> Secure {
        StreamOwned::new(self.session("localhost"), dial(server.address()))
    }

    pub fn accepts(&self, address: SocketAddr, name: &str) -> bool {
        self.session(name).complete_io(&mut dial(address)).is_ok()
    }
}

pub fn dial(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// What the admin interface gives as the expiry of a host's certificate.
#[track_caller]
pub fn expiry(server: &Server, host: &str) -> u64 {
    let reply = Client::new(dial(*server.addresses().last().unwrap())).get("/metrics");
    let (text, name) = (reply.text(), "highwater_certificate_expiry_time_seconds");
    let series = format!("{name}{{host=\"{host}\"}} ");
    let value = text.lines().find_map(|line| line.strip_prefix(&series));
    value.expect("the host has a series").parse().unwrap()
}

/// The records that a session has ready to send.
pub fn flight(session: &mut ClientConnection) -> Vec<u8> {
    let mut records = Vec::new();
    while session.wants_write() {
        session.write_tls(&mut records).unwrap();
    }
    records
}

#[track_caller]
pub fn get(stream: &mut Secure, target: &str) -> Vec<u8> {
    let request = request("GET", target, "");
    stream.write_all(request.as_bytes()).unwrap();
    body(stream)
}

/// The length of the body of the next response, which must be a success.
#[track_caller]
pub fn head(stream: &mut Secure) -> usize {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    assert!(head.starts_with("HTTP/1.1 20"), "{head}");
    let mut lines = head.lines();
    let len = lines.find_map(|line| line.strip_prefix("Content-Length: "));
    len.unwrap().parse().unwrap()
}

#[track_caller]
pub fn body(stream: &mut Secure) -> Vec<u8> {
    let mut body = vec![0; head(stream)];
    stream.read_exact(&mut body).unwrap();
    body
}

/// `words` are separated by spaces.
pub fn run(program: &str, dir: &Path, words: &str) -> Output {
    let mut command = Command::new(program);
    command.current_dir(dir).args(words.split_whitespace());
    (command.output()).unwrap_or_else(|error| panic!("cannot run {program}: {error}"))
}

/// What curl prints, with its complaint if it has one. Every name leads to `address`.
pub fn curl(site: &Site, address: SocketAddr, words: &str) -> String {
    let words = format!("-sS -m 20 --noproxy * --connect-to ::{address} {words}");
    let output = run("curl", &site.outside(""), &words);
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// Writes a configuration beside the site's root, and gives it to `verb`.
pub fn configured(site: &Site, verb: &str, text: &str) -> Server {
    let (path, mut command) = (site.outside("site.toml"), highwater());
    fs::write(&path, text).unwrap();
    command.arg(verb).arg(path);
    Server::spawn(command)
}

/// For a program that cannot be given port 0. The address is one that no other test uses, so the
/// port stays free.
pub fn free_address() -> SocketAddr {
    let [low, high, ..] = std::process::id().to_le_bytes();
    let listener = TcpListener::bind(SocketAddr::from(([127, 99, high, low | 1], 0)));
    listener.unwrap().local_addr().unwrap()
}
