//! FastCGI in front of a back end whose every record the test writes.

use crate::harness::{Client, Server, Site, eventually, noise, request};
use crate::stage::{Driver, Script, is_refused, logs, shows, vanish};

on_both_drivers! {
    every_failure_is_named_and_gives_its_place_back,
    a_request_keeps_its_place_after_its_client_has_left,
    a_body_that_is_cut_short_never_looks_complete,
    an_event_stream_flows_and_holds_no_place,
    an_answer_may_come_before_the_body_is_read,
    a_kept_connection_is_used_again_and_replaced_if_stale,
}

const STDOUT: u8 = 6;
const STDERR: u8 = 7;

fn start(driver: Driver, script: &Script, keys: &str) -> (Server, Site) {
    let site = Site::new();
    let settings =
        "workers = 1\nadmin = '127.0.0.1:0'\naccess-log = '-'\naccess-log-format = 'json'";
    let route = format!(
        "[[site.route]]\nfastcgi = '{}'\nmax-in-flight = 1\n{keys}",
        script.address()
    );
    (driver.run_with(&site, settings, &route), site)
}

fn record(kind: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let [high, low] = (content.as_ref().len() as u16).to_be_bytes();
    [&[1, kind, 0, 1, high, low, 3, 0], content.as_ref(), b"pad"].concat()
}

fn end(verdict: u8) -> Vec<u8> {
    record(3, [0, 0, 0, 0, verdict, 0, 0, 0])
}

fn whole(output: &str) -> Vec<u8> {
    [record(STDOUT, output), record(STDOUT, ""), end(0)].concat()
}

/// Reads a request to its end, and says whether it asks to keep the connection.
fn hear(back_end: &mut Client) -> bool {
    let mut keeps = false;
    loop {
        let header = back_end.bytes(8);
        let content = back_end.bytes(u16::from_be_bytes([header[4], header[5]]).into());
        match header[1] {
            1 => keeps = content[2] == 1,
            5 if content.is_empty() => return keeps,
            _ => {}
        }
    }
}

fn begin(server: &Server, script: &Script) -> (Client, Client) {
    let mut client = server.connect();
    client.send(request("GET", "/", ""));
    let mut back_end = script.accept();
    assert!(!hear(&mut back_end));
    (client, back_end)
}

fn every_failure_is_named_and_gives_its_place_back(driver: Driver) {
    let script = Script::down();
    let (server, _site) = start(driver, &script, "");
    server.get("/").is(502);
    script.listen();
    for (answer, status, cause) in [
        (vec![], 502, "without a response"),
        (
            b"HTTP/1.1 400 Bad\r\n\r\n".to_vec(),
            502,
            "does not speak FastCGI",
        ),
        (record(11, ""), 502, "no part of the response"),
        (record(STDOUT, "Status: 2"), 502, "before it was complete"),
        (whole("Status: 200\n"), 502, "without a whole head"),
        (whole("hello\n\n"), 502, "not a field"),
        (whole("Status: 101\n\n"), 502, "Status"),
        (
            whole("Content-Length: 9\n\nshort"),
            502,
            "before it was complete",
        ),
        (
            record(STDOUT, "A: b\n".repeat(10_000)).repeat(2),
            502,
            "larger than",
        ),
        (end(2), 503, "overloaded"),
        (end(3), 502, "role"),
    ] {
        let (mut client, mut back_end) = begin(&server, &script);
        back_end.send(answer).half_close();
        assert!(client.reply().is(status).text().contains(cause), "{cause}");
        logs(&server, cause);
    }
    logs(&server, &format!("back end {}: ", script.address()));
    shows(&server, "in_flight", 0);

    let (server, _site) = start(driver, &script, "response-timeout = '50ms'");
    let (mut client, _silent) = begin(&server, &script);
    client.reply().is(504);
    shows(&server, "in_flight", 0);
}

fn a_request_keeps_its_place_after_its_client_has_left(driver: Driver) {
    let script = Script::new();
    let (server, _site) = start(driver, &script, "queue-timeout = '20ms'");
    let (client, mut back_end) = begin(&server, &script);
    vanish(client);
    is_refused(&server.get("/"));
    script.has_no_caller(&server);
    back_end.send(whole("\n"));
    shows(&server, "in_flight", 0);

    let (mut client, mut back_end) = begin(&server, &script);
    back_end.send(whole(
        "Status: 201\nConnection: a\nA: b\nContent-Length: 2\n\nokay",
    ));
    client
        .reply()
        .is(201)
        .lacks("a")
        .lacks("status")
        .holds("ok");
    eventually("it is logged", || {
        server.stdout().contains(r#""backend_status":201"#)
    });
    let log = server.stdout();
    for field in [
        "request_id",
        "queue_wait",
        "backend_time",
        &script.address(),
    ] {
        assert!(
            log.lines().last().unwrap().contains(field),
            "{field} in {log}"
        );
    }
}

fn a_body_that_is_cut_short_never_looks_complete(driver: Driver) {
    let script = Script::new();
    let (server, _site) = start(driver, &script, "");
    let (mut client, mut back_end) = begin(&server, &script);
    back_end.send(record(STDOUT, "\nstart"));
    client.head().is(200).has("transfer-encoding", "chunked");
    back_end.send(record(STDOUT, "")).half_close();
    assert_eq!(client.rest_until_cut(), b"5\r\nstart\r\n");
    logs(&server, "ended before it was complete");
}

fn an_event_stream_flows_and_holds_no_place(driver: Driver) {
    let script = Script::new();
    let (server, _site) = start(driver, &script, "");
    let (mut client, mut back_end) = begin(&server, &script);
    back_end.send(record(STDOUT, "Content-Type: text/event-stream\n\n"));
    client.head().is(200);
    shows(&server, "in_flight", 0);
    back_end.send(record(STDOUT, "event"));
    assert_eq!([client.line(), client.line()], ["5", "event"]);
    vanish(client);
    assert!(back_end.rest_until_cut().is_empty());
}

fn an_answer_may_come_before_the_body_is_read(driver: Driver) {
    let script = Script::new();
    let (server, _site) = start(driver, &script, "");
    let (mut client, megabyte, before) = (server.connect(), noise(1 << 20), server.heap_bytes());
    client.send(request(
        "PUT",
        "/",
        &format!("Content-Length: {}", 48 << 20),
    ));
    for _ in 0..48 {
        script.has_no_caller(&server);
        client.send(&megabyte);
    }
    let mut back_end = script.accept();
    assert!(server.heap_bytes() < before + (12 << 20));
    back_end.send(whole("Status: 413\n\n"));
    client.reply().is(413);
    let is_stored =
        |link| std::fs::read_link(link).is_ok_and(|to| to.to_string_lossy().ends_with("(deleted)"));
    eventually("the body's file is closed", || {
        !server.descriptors().any(is_stored)
    });
}

fn a_kept_connection_is_used_again_and_replaced_if_stale(driver: Driver) {
    let script = Script::new();
    let (server, _site) = start(driver, &script, "keep-alive = true");
    // A connection is kept so briefly that a busy machine may miss it.
    for (method, status) in [("GET", 200), ("POST", 502)] {
        eventually("a connection is used again", || {
            let mut client = server.connect();
            client.send(request("GET", "/", "") + &request(method, "/", ""));
            let mut back_end = script.accept();
            assert!(hear(&mut back_end));
            back_end.send(whole("\nfirst"));
            client.reply().holds("first");
            let is_reused = back_end
                .socket()
                .peek(&mut [std::mem::MaybeUninit::uninit()])
                .unwrap()
                > 0;
            drop(back_end);
            if !is_reused || method == "GET" {
                let mut back_end = script.accept();
                hear(&mut back_end);
                back_end.send(whole("\n")).is_closed();
            }
            client.reply().is(if is_reused { status } else { 200 });
            is_reused
        });
    }
}

#[test]
fn errors_are_logged_as_bounded_text() {
    let script = Script::new();
    let (server, _site) = start(Driver("auto"), &script, "");
    let (mut client, mut back_end) = begin(&server, &script);
    back_end
        .send(record(STDERR, "caf\u{e9} \"a\"\r"))
        .send(record(STDERR, b"\x07\xff\n"));
    back_end
        .send(record(STDERR, "x".repeat(60_000)))
        .send(record(STDERR, "\nagain".repeat(9000)));
    back_end.send(whole("\nok"));
    client.reply().holds("ok");
    logs(&server, "the rest of its errors are left out");
    logs(&server, "script /: caf\u{e9} \"a\"\\r\\u{7}\u{fffd}\n");
    assert!(server.stderr().len() < 5000);
}

#[test]
fn without_buffering_a_body_with_a_length_is_streamed() {
    let script = Script::new();
    let (server, _site) = start(Driver("auto"), &script, "buffer-requests = false");
    let mut client = server.connect();
    client.send(request("POST", "/", "Content-Length: 4") + "ab");
    let mut back_end = script.accept();
    shows(&server, "in_flight", 0);
    client.send("cd");
    hear(&mut back_end);
    back_end.send(whole("\nok"));
    client.reply().holds("ok");
}
