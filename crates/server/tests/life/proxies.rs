//! The PROXY protocol and forwarded fields.

use std::process::Command;

use crate::deployed::*;
use crate::harness::*;

const TEXT: &[u8] = b"PROXY TCP4 192.0.2.1 127.0.0.1 5000 80\r\n";
/// From 192.0.2.2, with an extension after the addresses.
const BINARY: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xc0\0\x02\x02\x7f\0\0\x01\x13\x88\0\x50\x04\0\x01x";
const LOGGED: &str = "access-log = \"../log/a\"";

fn behind_balancer(keys: &str) -> Deployed {
    let listen = "listen = [{ address = \"127.0.0.1:0\", proxy-protocol = true }]";
    Deployed::start(&format!("{listen}\n{LOGGED}\n{keys}"))
}

#[track_caller]
fn client_of(it: &Deployed, target: &str) -> String {
    let log = it.logs("log/a", target);
    let line = log.lines().find(|line| line.contains(target)).unwrap();
    line.split(' ').next().unwrap().into()
}

#[test]
fn a_header_names_the_client_however_it_arrives() {
    let it = behind_balancer("trusted-proxy = [\"127.0.0.0/8\"]");
    let forged = "X-Forwarded-For: 192.0.2.9";
    for (index, (header, client)) in [
        (TEXT, "192.0.2.1"),
        (BINARY, "192.0.2.2"),
        // The balancer speaks for itself, and it is trusted.
        (b"PROXY UNKNOWN\r\n", "192.0.2.9"),
    ]
    .into_iter()
    .enumerate()
    {
        let (whole, dripped) = (format!("/whole{index}"), format!("/dripped{index}"));
        let at_once = [header, request("GET", &whole, forged).as_bytes()].concat();
        it.server.connect().send(at_once).reply().is(404);
        let mut slow = it.server.connect();
        header.iter().for_each(|&byte| _ = slow.send([byte]));
        slow.ask("GET", &dripped, forged).is(404);
        assert_eq!(client_of(&it, &whole), client);
        assert_eq!(client_of(&it, &dripped), client);
    }
}

#[test]
fn a_stranger_or_a_missing_header_gets_nothing() {
    for (trusted, header, cause) in [
        ("10.0.0.0/8", TEXT, "not a trusted proxy"),
        ("127.0.0.1", b"", "does not begin with a PROXY header"),
    ] {
        let it = behind_balancer(&format!("trusted-proxy = [\"{trusted}\"]"));
        let mut client = it.server.connect();
        client.send([header, request("GET", "/hello.txt", "").as_bytes()].concat());
        assert_eq!(client.rest_until_cut(), b"");
        eventually("it says why", || it.server.stderr().contains(cause));
    }
}

#[test]
fn the_limit_for_each_client_counts_clients_and_not_the_balancer() {
    let it = behind_balancer("trusted-proxy = [\"127.0.0.1\"]\nmax-conns-per-client = 1");
    let mut clients = [0; 3].map(|_| it.server.connect());
    clients[0].send(TEXT).is_usable();
    clients[1].send(BINARY).is_usable();
    clients[2].send(TEXT).get("/hello.txt").is(429);
}

#[test]
fn tls_and_http2_follow_the_header() {
    let mode = Mode("--proxy-protocol --trusted-proxy 127.0.0.1 --admission off --access-log -");
    for (flags, version) in [
        ("--tls self-signed", "--http1.1"),
        ("--tls self-signed", "--http2"),
        ("", "--http2-prior-knowledge"),
    ] {
        let site = Site::new();
        let server = mode.serve(&site, flags);
        let stderr = server.stderr();
        let url = stderr.split(' ').find(|word| word.contains("://"));
        let mut curl = Command::new("curl");
        curl.args(["-k", "--noproxy", "*", "--haproxy-protocol", version]);
        curl.args(["-H", "X-Forwarded-For: 192.0.2.1"]);
        let output = curl.arg(format!("{}hello.txt", url.unwrap())).output();
        assert_eq!(output.unwrap().stdout, b"hello", "{version}");
        eventually("it is logged", || server.stdout().starts_with("192.0.2.1 "));
    }
}

#[test]
fn a_header_without_anyone_to_trust_is_bad_usage() {
    let mut server = Server::spawn(Mode("--proxy-protocol").command(".".as_ref(), ""));
    assert_eq!(server.wait().code(), Some(2));
    says(server.stderr(), "--trusted-proxy");
}

#[test]
fn a_forwarded_field_is_believed_only_from_a_trusted_address() {
    let it = Deployed::start(&format!("{ANY_PORT}\n{LOGGED}"));
    let fields = "X-Forwarded-For: 192.0.2.9, 192.0.2.1\nForwarded: for=192.0.2.2";
    for (index, (keys, client)) in [
        ("", "127.0.0.1"),
        ("trusted-proxy = [\"10.0.0.1\", \"unix\"]", "127.0.0.1"),
        ("trusted-proxy = [\"127.0.0.1\"]", "192.0.2.1"),
        (
            "trusted-proxy = [\"127.0.0.1\", \"192.0.2.1\"]",
            "192.0.2.9",
        ),
        (
            "trusted-proxy = [\"127.0.0.1\"]\nforwarded-header = \"forwarded\"",
            "192.0.2.2",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let news = it.reload_with(&format!("{ANY_PORT}\n{LOGGED}\n{keys}"), "root");
        says(news, "reloaded");
        // A file is answered at once the second time, and the long way the first.
        for time in 0..2 {
            let target = format!("/hello.txt?{index}-{time}");
            it.server.ask("GET", &target, fields).is(200);
            assert_eq!(client_of(&it, &target), client, "{keys}");
        }
    }
}
