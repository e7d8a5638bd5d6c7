//! The access log.

use std::fs;

use rustix::fs::{CWD, FileType, Mode as Permissions, OFlags, mknodat};
use serde_json::Value;

use crate::harness::*;

on_every_mode![
    lines_are_in_the_combined_format_and_appear_while_serving,
    a_client_cannot_break_out_of_its_field,
    json_lines_parse_whatever_was_sent,
    no_line_is_lost_or_torn_across_workers_and_a_shutdown,
    nothing_is_logged_unless_asked,
    a_full_disk_drops_lines_and_serving_goes_on,
    a_log_that_blocks_stops_neither_serving_nor_shutdown,
];

/// A request with a quote, a backslash, a tab, non-UTF-8 and an encoded line end in its fields.
const AWKWARD: &[u8] =
    b"GET /a\"b%0A\xff HTTP/1.1\r\nHost: h\r\nUser-Agent: x\" \\\t\xc2\x9b\xfe\r\n\r\n";

fn lines_are_in_the_combined_format_and_appear_while_serving(mode: Mode) {
    let site = Site::new();
    let log = site.write("../log", "earlier\n").outside("log");
    let server = mode.serve(&site, &format!("--access-log {}", log.display()));
    let mut client = server.connect();
    client.ask(
        "GET",
        "/hello.txt?a=b",
        "Referer: http://localhost/\nUser-Agent: tester/1",
    );
    client.ask("GET", "/hello.txt", "Range: bytes=0-1");
    client.ask("HEAD", "/missing", "");
    client.send("nonsense\r\n").reply().is(400);
    let read = || fs::read_to_string(&log).unwrap();
    eventually("every request is logged", || {
        read().matches('\n').count() == 5
    });

    let text = read();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[0], "earlier");
    let (time, rest) = lines[1]
        .strip_prefix("127.0.0.1 - - [")
        .unwrap()
        .split_once("] ")
        .unwrap();
    let shape = time
        .replace(char::is_numeric, "0")
        .replace(char::is_alphabetic, "a");
    assert_eq!(shape.replace('-', "+"), "00/aaa/0000:00:00:00 +0000");
    assert_eq!(
        rest,
        r#""GET /hello.txt?a=b HTTP/1.1" 200 5 "http://localhost/" "tester/1""#
    );
    assert!(lines[2].ends_with(r#"" 206 2 "-" "-""#), "{text}");
    assert!(
        lines[3]
            .replace(" 404 - ", " 404 0 ")
            .contains(r#""HEAD /missing HTTP/1.1" 404 0 "#),
        "{text}"
    );
    assert!(lines[4].contains("\" 400 "), "{text}");
}

fn a_client_cannot_break_out_of_its_field(mode: Mode) {
    let site = Site::new();
    let mut server = mode.serve(&site, "--access-log -");
    server.connect().send(AWKWARD).reply().is(404);
    server.stop();
    let text = server.stdout();
    let line = text.strip_suffix('\n').unwrap();
    assert!(
        line.bytes().all(|byte| matches!(byte, b' '..=b'~')),
        "{line:?}"
    );
    let unescaped = line.replace("\\\\", "").replace("\\\"", "");
    assert_eq!(unescaped.matches('"').count(), 6, "{line}");
}

fn json_lines_parse_whatever_was_sent(mode: Mode) {
    let site = Site::new();
    let mut server = mode.serve(&site, "--access-log - --access-log-format json");
    let mut client = server.connect();
    client.ask("GET", "/hello.txt", "User-Agent: say \"hi\"");
    client.send(AWKWARD).reply().is(404);
    drop(client);
    server.stop();

    let text = server.stdout();
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
    let lines: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect();
    assert_eq!(
        lines
            .iter()
            .map(|line| line["status"].clone())
            .collect::<Vec<_>>(),
        [200, 404]
    );
    let values: Vec<_> = lines[0].as_object().unwrap().values().collect();
    for expected in [
        Value::from("GET"),
        "/hello.txt".into(),
        "say \"hi\"".into(),
        5.into(),
    ] {
        assert!(values.contains(&&expected), "no {expected} in {text}");
    }
}

fn no_line_is_lost_or_torn_across_workers_and_a_shutdown(mode: Mode) {
    let site = Site::new();
    let mut server = mode.serve(&site, "--access-log - --workers 3");
    let mut clients: Vec<_> = (0..10).map(|_| server.connect()).collect();
    for client in &mut clients {
        client.send(request("GET", "/hello.txt", "").repeat(100));
    }
    for mut client in clients {
        (0..100).for_each(|_| drop(client.reply()));
    }
    server.stop();
    let text = server.stdout();
    let is_whole =
        |line: &str| line.starts_with("127.0.0.1 ") && line.ends_with(r#" 200 5 "-" "-""#);
    assert_eq!(text.lines().count(), 1000);
    assert!(text.lines().all(is_whole));
}

fn nothing_is_logged_unless_asked(mode: Mode) {
    let site = Site::new();
    let mut server = mode.serve(&site, "");
    server.get("/missing").is(404);
    server.stop();
    assert!(server.stdout().is_empty() && !server.stderr().contains("/missing"));
}

fn a_full_disk_drops_lines_and_serving_goes_on(mode: Mode) {
    let site = Site::new();
    let mut server = mode.serve(&site, "--access-log /dev/full");
    eventually("the loss is reported", || {
        server.connect().is_usable();
        server.stderr().contains("dropped")
    });
    server.connect().is_usable();
    server.stop();
}

fn a_log_that_blocks_stops_neither_serving_nor_shutdown(mode: Mode) {
    let site = Site::new();
    let fifo = site.outside("log");
    mknodat(CWD, &fifo, FileType::Fifo, Permissions::RWXU, 0).unwrap();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let _never_read = rustix::fs::open(&fifo, flags, Permissions::empty()).unwrap();
    let flags = format!("--access-log {} --shutdown-timeout 200ms", fifo.display());
    let mut server = mode.serve(&site, &flags);
    let mut client = server.connect();
    let long = format!("/hello.txt?{}", "a".repeat(8000));
    for _ in 0..300 {
        client.get(&long).is(200);
    }
    server.stop();
}
