//! A server with its admin interface on, and a site of one small and one endless file.

use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Output};

use serde_json::Value;

use crate::harness::*;

pub struct Observed {
    pub server: Server,
    pub site: Site,
    /// As the start-up line gives it.
    pub url: String,
}

impl Observed {
    /// `SOCKET` in the flags stands for a path in the site's directory.
    pub fn start(flags: &str) -> Self {
        let site = Site::new();
        site.write("small", "small").sparse("large", UNBUFFERABLE);
        let flags = flags.replace("SOCKET", site.outside("admin").to_str().unwrap());
        let mut command = highwater();
        command
            .arg("serve")
            .arg(site.root())
            .args(flags.split_whitespace());
        Self::of(command, site)
    }

    pub fn of(mut command: Command, site: Site) -> Self {
        command.args(["--listen", "127.0.0.1:0"]);
        if !command.get_args().any(|word| word == "--admin") {
            command.args(["--admin", "0"]);
        }
        Self::spawn(command, site)
    }

    /// The command must have one listener, and the admin interface.
    pub fn spawn(command: Command, site: Site) -> Self {
        let server = Server::spawn(command).ready();
        let mut url = None;
        eventually("the admin interface is announced", || {
            let stderr = server.stderr();
            let line = stderr.split_once("\nhighwater: admin on ");
            url = line.and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            url.is_some()
        });
        Self {
            server,
            site,
            url: url.unwrap(),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.addresses()[1]
    }

    pub fn connect(&self) -> Client {
        Client::new(TcpStream::connect(self.address()).unwrap())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send(&format!(
            "GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n",
            self.address()
        ))
    }

    #[track_caller]
    pub fn send(&self, request: &str) -> Reply {
        self.connect().send(request).reply()
    }

    #[track_caller]
    pub fn stats(&self) -> Value {
        serde_json::from_slice(&self.get("/stats").is(200).body).unwrap()
    }

    /// Waits for a figure, since a worker may count just after its client has seen the effect.
    #[track_caller]
    pub fn shows(&self, pointer: &str, expected: u64) -> Value {
        let mut stats = Value::Null;
        eventually(&format!("{pointer} is {expected}"), || {
            stats = self.stats();
            stats.pointer(pointer) == Some(&expected.into())
        });
        stats
    }

    pub fn tune(&self, settings: &str) -> Output {
        let mut command = highwater();
        command
            .args(["tune", "--admin", &self.url])
            .args(settings.split_whitespace());
        command.output().unwrap()
    }

    /// The settings in force, on one line.
    #[track_caller]
    pub fn settings(&self) -> String {
        let output = self.tune("");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout)
            .unwrap()
            .trim_end()
            .replace('\n', " ")
    }
}

#[track_caller]
pub fn number(stats: &Value, pointer: &str) -> f64 {
    let found = stats.pointer(pointer).and_then(Value::as_f64);
    found.unwrap_or_else(|| panic!("no number at {pointer} in {stats}"))
}

/// Expects a failure with this exit status, whose message has these words.
#[track_caller]
pub fn fails(output: Output, status: i32, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert!(stderr.contains(words), "{words:?} is not in {stderr:?}");
    assert!(output.stdout.is_empty());
}
