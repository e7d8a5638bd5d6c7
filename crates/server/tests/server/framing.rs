//! Where a request ends, and what happens when that is in doubt.

use crate::harness::*;

on_every_mode![
    bodies_are_skipped_and_never_taken_for_requests,
    a_client_is_told_to_continue_only_if_it_will_be_served,
    a_target_may_be_an_absolute_uri,
    ambiguous_heads_are_refused_with_a_close,
    ambiguous_chunks_are_refused_with_a_close,
    good_requests_ahead_of_a_bad_one_are_answered,
    a_tls_hello_is_refused_without_waiting_for_a_line,
];

fn bodies_are_skipped_and_never_taken_for_requests(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    let decoy = request("GET", "/missing", "");
    for body in [decoy.clone(), decoy.repeat(20_000)] {
        let len = body.len();
        let chunks = format!("{len:x};a=\"b\"\r\n{body}\r\n01\r\nx\r\n0\r\nSum: 1\r\n\r\n");
        for (method, status) in [("GET", 200), ("POST", 405)] {
            client.send(request(method, "/hello.txt", &format!("Content-Length: {len}")) + &body);
            client.reply().is(status);
            client.send(request(method, "/hello.txt", "Transfer-Encoding: chunked") + &chunks);
            client.reply().is(status);
        }
    }
    client.send("\r\n").is_usable();
}

fn a_client_is_told_to_continue_only_if_it_will_be_served(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--max-body-size 1KiB");
    let expecting = |len| format!("Expect: 100-continue\nContent-Length: {len}");

    let mut client = server.connect();
    client.ask("GET", "/hello.txt", &expecting(4)).is(100);
    client.send("body").reply().is(200).holds("hello");
    client.is_usable();

    for (method, target, len, status) in [
        ("POST", "/hello.txt", 4, 405),
        ("GET", "/missing", 4, 404),
        ("GET", "/hello.txt", 2000, 413),
    ] {
        let mut client = server.connect();
        client
            .ask(method, target, &expecting(len))
            .is(status)
            .has("connection", "close");
        client.is_closed();
    }

    let old = "GET /hello.txt HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\nx";
    server.connect().send(old).reply().is(200);
}

#[test]
fn an_https_target_needs_tls_or_a_trusted_proxy() {
    let site = Site::new();
    for (flags, status) in [("", 421), ("--trusted-proxy 127.0.0.1", 200)] {
        let server = Mode("").serve(&site, flags);
        server.get("HTTPS://localhost/hello.txt").is(status);
    }
}

#[test]
fn a_head_request_that_is_refused_gets_no_content() {
    let site = Site::new();
    let server = Mode("").serve(&site, "");
    let mut client = server.connect();
    client.send("HEAD / HTTP/1.1\r\n\r\n").head().is(400);
    assert_eq!(client.rest(), b"");
}

fn a_target_may_be_an_absolute_uri(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.write("index.html", "home"), "");
    server.get("http://localhost/hello.txt?a=b").holds("hello");
    server.get("HTTP://localhost:80").holds("home");
}

/// Sends a request with a good one behind it, which must go unanswered.
#[track_caller]
fn refused(server: &Server, bad: &str, status: u16) {
    let mut client = server.connect();
    client.send(bad.to_owned() + &request("GET", "/hello.txt", ""));
    client.reply().is(status).has("connection", "close");
    client.is_closed();
}

fn ambiguous_heads_are_refused_with_a_close(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    for (fields, status) in [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked", 400),
        ("Content-Length: 5\r\nContent-Length: 6", 400),
        ("Content-Length: 5, 6", 400),
        ("Content-Length: +5", 400),
        ("Content-Length: -5", 400),
        ("Content-Length : 5", 400),
        ("Transfer-Encoding: chunked, gzip", 400),
        ("Transfer-Encoding: chunked, chunked", 400),
        ("Transfer-Encoding: gzip, chunked", 501),
        ("Transfer-Encoding:\r\n chunked", 400),
        ("A: b\rContent-Length: 5", 400),
        ("A: b\nContent-Length: 5", 400),
        ("A: \0", 400),
        ("Host: localhost", 400),
        ("Expect: magic", 417),
    ] {
        let head = format!("GET /hello.txt HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n\r\n");
        refused(&server, &(head + "0\r\n\r\n"), status);
    }
    for (head, status) in [
        ("GET /hello.txt HTTP/1.1\r\n\r\n", 400),
        ("GET /hello.txt HTTP/1.1\r\nHost: a/b\r\n\r\n", 400),
        (
            "GET /hello.txt HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            400,
        ),
        ("GET /hello .txt HTTP/1.0\r\n\r\n", 400),
        ("GET hello.txt HTTP/1.0\r\n\r\n", 400),
        ("GET /hello.txt\r\n", 400),
        ("GET / HTTP/2.0\r\nHost: h\r\n\r\n", 505),
    ] {
        refused(&server, head, status);
    }
}

fn ambiguous_chunks_are_refused_with_a_close(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    for chunk in [
        "g\r\na\r\n",
        "+1\r\na\r\n",
        "0x1\r\na\r\n",
        "10000000000000001\r\na\r\n",
        "1\na\r\n",
        "1;x\ny\r\na\r\n",
        "1\r\nab\r\n",
    ] {
        for method in ["GET", "POST"] {
            let head = request(method, "/hello.txt", "Transfer-Encoding: chunked");
            refused(&server, &format!("{head}{chunk}0\r\n\r\n"), 400);
        }
    }
}

fn good_requests_ahead_of_a_bad_one_are_answered(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    client.send(request("GET", "/hello.txt", "").repeat(2) + "nonsense\r\n\r\n");
    client.reply().holds("hello");
    client.reply().holds("hello");
    client.reply().is(400);
    client.is_closed();
}

fn a_tls_hello_is_refused_without_waiting_for_a_line(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--head-timeout 1h");
    server
        .connect()
        .send(b"\x16\x03\x01\x02\x00\x01")
        .reply()
        .is(400);
}
