//! Runs the snippets of one section of the guide, each in the server that it is written for.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use socket2::{Domain, Socket, Type};

use crate::harness::{Client, Reply, Server, Site, eventually, highwater, request};
use crate::tls_client::free_address;

const GUIDE: &str = include_str!("../../../../../docs/server/migrating.md");
/// A snippet's paths beneath these are moved into the test's own directory.
const DIRECTORIES: [&str; 4] = ["/etc/", "/run/", "/srv/", "/var/"];

type Start = fn(&Section, &str, Front) -> Command;

/// By the language of a snippet's fence.
const SERVERS: [(&str, Start); 3] = [("nginx", nginx), ("caddyfile", caddy), ("toml", ours)];

pub struct Section {
    text: String,
    /// Stands for the root of the file system.
    pub machine: Site,
}

/// Where a running server has what its snippet calls ports 80 and 443.
#[derive(Clone, Copy)]
pub struct Front {
    pub plain: SocketAddr,
    pub secure: SocketAddr,
}

/// The title and the text of each section that has snippets.
pub fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    let sections = GUIDE.split("\n## ").filter(|text| text.contains("```"));
    sections.map(|text| text.split_once('\n').unwrap())
}

impl Section {
    pub fn titled(title: &str) -> Self {
        let (_, text) = all().find(|(other, _)| *other == title).expect(title);
        let (mut text, machine) = (text.to_owned(), Site::new());
        for directory in DIRECTORIES {
            let moved = machine.path(&directory[1..]);
            for before in [' ', '"', ':'] {
                let moved = format!("{before}{}", moved.display());
                text = text.replace(&format!("{before}{directory}"), &moved);
            }
        }
        Self { text, machine }
    }

    /// Makes a file at a path such as the snippets name.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.machine.write(&path[1..], content);
        self
    }

    /// Puts something of the test's, such as a back end's address, in place of the guide's.
    #[track_caller]
    pub fn with(mut self, written: &str, real: impl AsRef<str>) -> Self {
        assert!(self.text.contains(written), "no snippet has {written}");
        self.text = self.text.replace(written, real.as_ref());
        self
    }

    /// Starts each server in turn. Only Caddy may be left out, and the section must say why.
    pub fn check(&self, expectations: impl Fn(Front)) {
        for (language, start) in SERVERS {
            let Some((_, rest)) = self.text.split_once(&format!("```{language}\n")) else {
                let reasons = ["Caddy needs a plug-in", "There is no Caddyfile"];
                assert!(language == "caddyfile" && reasons.iter().any(|it| self.text.contains(it)));
                continue;
            };
            eprintln!("running the {language} snippet");
            let snippet = rest.split("```").next().unwrap();
            let front = Front {
                plain: free_address(),
                secure: free_address(),
            };
            let _server = Server::spawn(start(self, snippet, front));
            let listens = |address| TcpStream::connect(address).is_ok();
            eventually("the server listens", || {
                listens(front.plain) && (!self.text.contains("listen 443") || listens(front.secure))
            });
            expectations(front);
        }
    }

    fn command(&self, mut command: Command, words: &str, name: &str, text: &str) -> Command {
        let path = self.machine.outside(name);
        fs::write(&path, text).unwrap();
        command.args(words.split(' ')).arg(path);
        command
    }
}

fn nginx(section: &Section, snippet: &str, front: Front) -> Command {
    let snippet = snippet
        .replace("listen 80", &format!("listen {}", front.plain))
        .replace("listen 443", &format!("listen {}", front.secure));
    let text = include_str!("nginx.conf").replace("SNIPPET", &snippet);
    let words = "-e stderr -c";
    let mut command = section.command(Command::new("nginx"), words, "nginx.conf", &text);
    command.arg("-p").arg(section.machine.outside(""));
    command
}

fn caddy(section: &Section, snippet: &str, front: Front) -> Command {
    let text = [include_str!("Caddyfile"), snippet].concat();
    let words = "run --adapter caddyfile --config";
    let mut command = section.command(Command::new("caddy"), words, "Caddyfile", &text);
    let home = section.machine.outside("caddy");
    command
        .envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, &home)))
        .env("ADDRESS", front.plain.ip().to_string())
        .env("PLAIN_PORT", front.plain.port().to_string())
        .env("SECURE_PORT", front.secure.port().to_string());
    command
}

fn ours(section: &Section, snippet: &str, front: Front) -> Command {
    assert!(snippet.contains("\":80\""), "it must listen on \":80\"");
    let text = snippet
        .replace("\":80\"", &format!("\"{}\"", front.plain))
        .replace("\":443\"", &format!("\"{}\"", front.secure));
    section.command(highwater(), "run", "site.toml", &text)
}

impl Front {
    #[track_caller]
    pub fn get(self, url: &str) -> Reply {
        self.ask(url, "")
    }

    #[track_caller]
    pub fn ask(self, url: &str, fields: &str) -> Reply {
        self.begin(Ipv4Addr::LOCALHOST, url, fields).reply()
    }

    #[track_caller]
    pub fn post(self, path: &str, fields: &str, body: &str) -> Reply {
        let fields = format!("Content-Length: {}\n{fields}", body.len());
        let head = request("POST", path, &fields).replacen("localhost", "example.com", 1);
        let mut client = Client::new(TcpStream::connect(self.plain).unwrap());
        client.send(head + body).reply()
    }

    /// Sends a GET from this address of loopback. `url` is a path of example.com, or a host and a path.
    pub fn begin(self, from: Ipv4Addr, url: &str, fields: &str) -> Client {
        let (host, target) = url.split_at(url.find('/').unwrap());
        let host = if host.is_empty() { "example.com" } else { host };
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((from, 0)).into()).unwrap();
        socket.connect(&self.plain.into()).unwrap();
        let mut client = Client::new(socket);
        client.send(request("GET", target, fields).replacen("localhost", host, 1));
        client
    }
}
