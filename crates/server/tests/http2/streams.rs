//! Bodies in both directions, between an HTTP/2 client and a back end that the test plays.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use rustix::process::Signal;

use crate::clients::{curl, run, text, url};
use crate::frames::*;
use crate::harness::*;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

fn proxy(flags: &str) -> (Server, TcpListener) {
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    backend.set_nonblocking(true).unwrap();
    let mut command = highwater();
    command
        .args(["proxy", "--listen", "127.0.0.1:0", "--workers", "1"])
        .args(flags.split_whitespace())
        .arg(format!("http://{}", backend.local_addr().unwrap()));
    (Server::spawn(command).ready(), backend)
}

/// A proxy that passes a request's body on as it comes.
fn streaming_proxy(site: &Site, driver: &str, is_tls: bool) -> (Server, TcpListener) {
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    backend.set_nonblocking(true).unwrap();
    let certificate = if is_tls { "tls = 'self-signed'" } else { "" };
    let config = format!(
        "workers = 1\ndriver = '{driver}'\n[[listen]]\naddress = '127.0.0.1:0'\ntls = {is_tls}\n\
         [[site]]\n{certificate}\n[[site.route]]\nproxy = 'http://{}'\nbuffer-requests = false",
        backend.local_addr().unwrap()
    );
    site.write("../site.toml", config);
    let mut command = highwater();
    command.arg("run").arg(site.outside("site.toml"));
    (Server::spawn(command).ready(), backend)
}

/// The back end's side of one connection.
struct Backend(BufReader<TcpStream>);

impl Backend {
    fn accept(listener: &TcpListener) -> Self {
        let mut accepted = None;
        eventually("the proxy connects", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        let (stream, _) = accepted.unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Whole lines, in lower case, up to one that ends in `end`.
    #[track_caller]
    fn through(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            assert_ne!(self.0.read_line(&mut text).unwrap(), 0, "only {text:?}");
        }
        text.to_ascii_lowercase()
    }

    fn head(&mut self) -> String {
        self.through("\r\n\r\n")
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }
}

#[test]
fn a_long_upload_is_echoed_while_it_arrives() {
    let (site, content) = (Site::new(), noise(6_000_000));
    site.write("upload", &content);
    for (driver, is_tls) in [("uring", true), ("epoll", false)] {
        let (server, listener) = streaming_proxy(&site, driver, is_tls);
        let echo = thread::spawn(move || {
            let mut backend = Backend::accept(&listener);
            assert!(backend.head().contains("content-length: 6000000\r\n"));
            backend.send("HTTP/1.1 200 OK\r\nContent-Length: 6000000\r\n\r\n");
            let mut back = backend.0.get_ref().try_clone().unwrap();
            std::io::copy(&mut backend.0.take(6_000_000), &mut back).unwrap();
        });
        let upload = site.path("upload");
        let got = run(&format!("nghttp -d {} {}/", upload.display(), url(&server)));
        assert!(got == content, "{driver}");
        echo.join().unwrap();
    }
}

#[test]
fn cookies_are_joined_and_trailers_and_interim_heads_pass() {
    let site = Site::new();
    let (server, listener) = streaming_proxy(&site, "auto", false);
    let backend = thread::spawn(move || {
        let mut backend = Backend::accept(&listener);
        let request = backend.head() + &backend.head();
        backend.send("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n");
        backend.send(format!("{CHUNKED}2\r\nhi\r\n0\r\nX-Down: 2\r\n\r\n"));
        request
    });
    let frames = text(&format!(
        "nghttp -v --no-content-length --expect-continue -H cookie:a=1 -H cookie:b=2 \
         --trailer x-up:1 -d {} {}/",
        site.path("hello.txt").display(),
        url(&server)
    ));
    for part in [":status: 100", ":status: 103", "link: </a>", "x-down: 2"] {
        assert!(frames.contains(part), "{part} in {frames}");
    }
    let request = backend.join().unwrap();
    assert!(request.contains("\r\ncookie: a=1; b=2\r\n"), "{request}");
    assert!(
        request.ends_with("hello\r\n0\r\nx-up: 1\r\n\r\n"),
        "{request}"
    );
}

#[test]
fn events_arrive_at_once_until_the_client_leaves() {
    let (server, listener) = proxy("");
    for resets in [true, false] {
        let mut peer = Peer::connect(&server, WIDEST);
        peer.send(&get(1, "/"));
        let mut backend = Backend::accept(&listener);
        backend.head();
        backend.send(CHUNKED);
        peer.expect(HEADERS);
        backend.send("1\r\na\r\n");
        assert_eq!(peer.expect(DATA).payload, b"a");
        match resets {
            true => drop(peer.send(&frame(RST_STREAM, 0, 1, &CANCEL))),
            false => drop(peer),
        }
        eventually("the proxy lets the back end go", || {
            backend.0.get_mut().write_all(b"1\r\nb\r\n").is_err()
        });
    }
}

#[test]
fn a_response_that_is_cut_short_or_stays_quiet_is_reset() {
    for (flags, closes) in [("", true), ("--quiet-timeout 200ms", false)] {
        let (server, listener) = proxy(flags);
        let mut peer = Peer::connect(&server, WIDEST);
        peer.send(&get(1, "/"));
        let mut backend = Backend::accept(&listener);
        backend.head();
        backend.send(format!("{CHUNKED}1\r\na\r\n"));
        peer.expect(HEADERS);
        let _open = (!closes).then_some(backend);
        assert_eq!(peer.content(1), None);
    }
}

#[test]
fn a_body_that_stalls_or_passes_the_limit_is_refused() {
    for (flags, status) in [
        ("--stall-timeout 500ms", "408"),
        ("--max-body-size 4B", "413"),
    ] {
        let (server, _listener) = proxy(flags);
        let mut peer = Peer::connect(&server, WIDEST);
        let request = [
            head(1, END_HEADERS, "POST", "/", &[]),
            frame(DATA, 0, 1, b"hello"),
        ];
        assert!(peer.send(&request.concat()).text(1).starts_with(status));
    }
}

#[test]
fn a_value_with_white_space_at_an_end_is_malformed() {
    let (server, _listener) = proxy("");
    let mut peer = Peer::connect(&server, WIDEST);
    for (stream, value) in [(1, " a"), (3, "a\t")] {
        let request = head(
            stream,
            END_HEADERS | END_STREAM,
            "GET",
            "/",
            &[("x", value)],
        );
        let text = peer.send(&request).text(stream);
        assert!(
            text.starts_with("400") && text.contains("white space"),
            "{text}"
        );
    }
}

#[test]
fn a_head_request_tells_the_back_ends_length() {
    let (server, listener) = proxy("");
    let backend = thread::spawn(move || {
        let mut backend = Backend::accept(&listener);
        backend.head();
        backend.send("HTTP/1.1 200 OK\r\nContent-Length: 7\r\nDate: then\r\n\r\n");
    });
    let head = text(&format!("{}/ -I", curl(&server)));
    assert!(head.contains("content-length: 7\r\n") && head.contains("date: then\r\n"));
    assert_eq!(head.matches("date: ").count(), 1, "{head}");
    backend.join().unwrap();
}

#[test]
fn a_reload_says_goaway_and_cuts_no_stream() {
    let (server, listener) = proxy("");
    let mut peer = Peer::connect(&server, WIDEST);
    peer.send(&get(1, "/"));
    let mut backend = Backend::accept(&listener);
    backend.head();
    backend.send(CHUNKED);
    peer.expect(HEADERS);
    server.signal(Signal::HUP);
    eventually("the connection is retired", || {
        backend.send("1\r\na\r\n");
        peer.next().unwrap().kind == GOAWAY
    });
    backend.send("1\r\nz\r\n0\r\n\r\n");
    assert!(peer.text(1).ends_with('z'));
    peer.farewell();
}

/// HTTP/1 keeps the same promises by other means.
mod http1 {
    use super::*;

    #[test]
    fn a_body_is_asked_for_when_the_handler_reads_it() {
        let (server, listener) = proxy("");
        let mut client = server.connect();
        let fields = "Expect: 100-continue\nContent-Length: 3";
        client.send(request("PUT", "/", fields)).head().is(100);
        client.send("hi\n");
        let mut backend = Backend::accept(&listener);
        backend.through("hi\n");
        backend.send("HTTP/1.1 204 No Content\r\n\r\n");
        client.reply().is(204).lacks("connection");
    }

    #[test]
    fn a_body_that_ends_at_close_is_reset_if_it_is_cut_short() {
        for is_whole in [true, false] {
            let (server, listener) = proxy("");
            let mut client = server.connect();
            client.send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
            let mut backend = Backend::accept(&listener);
            backend.head();
            backend.send(format!("{CHUNKED}1\r\na\r\n"));
            let head = client.head();
            head.has("connection", "close").lacks("transfer-encoding");
            assert_eq!(client.bytes(1), b"a");
            if is_whole {
                backend.send("0\r\n\r\n");
            }
            drop(backend);
            assert_eq!(client.socket().read(&mut [0]).ok(), is_whole.then_some(0));
        }
    }

    #[test]
    fn a_quiet_tunnel_or_stream_is_closed() {
        let (server, listener) = proxy("--quiet-timeout 200ms");
        let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n";
        let switch = format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n");
        for (fields, head, status) in [(upgrade, &switch[..], 101), ("", CHUNKED, 200)] {
            let mut client = server.connect();
            client.send(request("GET", "/", fields));
            let mut backend = Backend::accept(&listener);
            backend.head();
            backend.send(head);
            client.head().is(status);
            assert_eq!(client.rest_until_cut(), b"");
        }
    }
}
