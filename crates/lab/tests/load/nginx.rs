//! An nginx of the test's own, and its access log.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::harness::wait_until;

pub const LARGE_BYTES: u64 = 3_000_000;

pub struct Nginx {
    process: Child,
    directory: TempDir,
    pub plain_port: u16,
    pub tls_port: u16,
    http2_port: u16,
}

/// A line of the access log.
pub struct Logged {
    pub status: u16,
    pub uri: String,
    pub connection: u64,
    pub protocol: String,
    pub resumed: bool,
    pub server_name: String,
    pub host: String,
    pub client: String,
    pub request_bytes: u64,
}

impl Nginx {
    /// Its certificate is for `site.test`, from the authority in `ca.pem`.
    pub fn start(settings: &str) -> Self {
        Self::start_offering("", settings)
    }

    /// Offers HTTP/2 over TLS too, in the words that both old and new versions know.
    pub fn start_with_http2(settings: &str) -> Self {
        Self::start_offering("http2", settings)
    }

    fn start_offering(alpn: &str, settings: &str) -> Self {
        // Another process can take a free port before nginx does.
        (0..5)
            .find_map(|_| Self::try_start(alpn, settings))
            .expect("nginx does not start")
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.plain_port)
    }

    /// Where it speaks HTTP/2 without TLS.
    pub fn http2_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.http2_port)
    }

    /// The URL and the flag that reach it over TLS.
    pub fn tls_url(&self, path: &str) -> String {
        format!(
            "https://site.test{path} --connect-to 127.0.0.1:{}",
            self.tls_port
        )
    }

    pub fn file(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Stops it in good order, so that the log is complete.
    pub fn into_log(mut self) -> Vec<Logged> {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.process.wait().unwrap();
        fs::read_to_string(self.file("access.log"))
            .unwrap()
            .lines()
            .map(Logged::parse)
            .collect()
    }

    fn try_start(alpn: &str, settings: &str) -> Option<Self> {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text: String| fs::write(directory.path().join(name), text).unwrap();
        let [plain_port, tls_port, http2_port] = [(); 3]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().port());
        let config = include_str!("nginx.conf")
            .replace("@PLAIN@", &plain_port.to_string())
            .replace("@TLS@", &tls_port.to_string())
            .replace("@HTTP2@", &http2_port.to_string())
            .replace("@ALPN@", alpn)
            .replace("@DIRECTORY@", directory.path().to_str().unwrap())
            .replace("@SETTINGS@", settings);
        write("nginx.conf", config);
        write("large", "x".repeat(LARGE_BYTES as usize - 3) + "end");

        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let new_key = || rcgen::KeyPair::generate().unwrap();
        let authority = rcgen::CertifiedIssuer::self_signed(authority, new_key()).unwrap();
        let (site, key) = (
            rcgen::CertificateParams::new(["site.test".into()]).unwrap(),
            new_key(),
        );
        write("ca.pem", authority.pem());
        write("cert.pem", site.signed_by(&key, &authority).unwrap().pem());
        write("key.pem", key.serialize_pem());

        let process = Command::new("nginx")
            .args(["-c", "nginx.conf", "-e", "stderr", "-p"])
            .arg(directory.path())
            .stdin(Stdio::null())
            .spawn()
            .expect("these tests need nginx on PATH");
        let mut nginx = Self {
            process,
            directory,
            plain_port,
            tls_port,
            http2_port,
        };
        // It writes this file once it listens.
        let pid_file = nginx.file("nginx.pid");
        let listens = || fs::exists(&pid_file).unwrap();
        wait_until(|| listens() || nginx.process.try_wait().unwrap().is_some());
        listens().then_some(nginx)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Logged {
    fn parse(line: &str) -> Self {
        let mut fields = line.split(' ');
        let mut next = || fields.next().unwrap().to_owned();
        Self {
            status: next().parse().unwrap(),
            uri: next(),
            connection: next().parse().unwrap(),
            protocol: next(),
            resumed: next() == "r",
            server_name: next(),
            host: next(),
            client: next(),
            request_bytes: next().parse().unwrap(),
        }
    }
}
