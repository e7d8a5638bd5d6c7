//! Range requests, RFC 9110 section 14.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::harness::*;

on_every_mode![
    one_range_gets_just_those_bytes,
    several_ranges_come_as_parts_in_the_order_asked,
    a_range_past_the_end_is_not_satisfiable,
    a_range_that_cannot_apply_is_ignored,
    ranges_cannot_multiply_a_response,
    if_range_resumes_only_the_same_version,
    offsets_past_4_gib_work,
];

/// One size that is kept in memory, and one that is sent from its descriptor.
const SIZES: [usize; 2] = [1000, 2_000_000];

fn content_range(range: &Range<usize>, len: usize) -> String {
    format!("bytes {}-{}/{len}", range.start, range.end - 1)
}

/// The head, in lower case, and the content of each part.
fn parts(reply: &Reply) -> Vec<(String, &[u8])> {
    let kind = reply
        .is(206)
        .lacks("content-range")
        .field("content-type")
        .unwrap();
    let boundary = kind
        .strip_prefix("multipart/byteranges; boundary=")
        .expect(kind);
    let delimiter = format!("--{}", boundary.trim_matches('"'));
    let starts: Vec<_> = memchr::memmem::find_iter(&reply.body, &delimiter).collect();
    let epilogue = &reply.body[starts.last().unwrap() + delimiter.len()..];
    assert_eq!(epilogue.trim_ascii_end(), b"--");
    let part = |pair: &[usize]| {
        let part = reply.body[pair[0] + delimiter.len()..pair[1]]
            .strip_suffix(b"\r\n")
            .unwrap();
        let (head, content) = part.split_at(memchr::memmem::find(part, b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8_lossy(head).to_ascii_lowercase(), content)
    };
    starts.windows(2).map(part).collect()
}

fn one_range_gets_just_those_bytes(mode: Mode) {
    for len in SIZES {
        let (site, content) = (Site::new(), noise(len));
        let server = mode.serve(site.write("a.png", &content), "");
        let mut client = server.connect();
        let etag = client.get("/a.png").etag();
        for (spec, range) in [
            ("0-0", 0..1),
            ("10-19", 10..20),
            ("7-", 7..len),
            ("-7", len - 7..len),
            ("990-99999999999999999999999", 990..len),
            ("-99999999", 0..len),
            ("1-2,99999999-", 1..3),
        ] {
            client
                .ask("GET", "/a.png", &format!("Range: bytes={spec}"))
                .is(206)
                .has("content-range", &content_range(&range, len))
                .has("content-type", "image/png")
                .has("etag", &etag)
                .holds(&content[range]);
        }
    }
}

fn several_ranges_come_as_parts_in_the_order_asked(mode: Mode) {
    for len in SIZES {
        let (site, content) = (Site::new(), noise(len));
        let server = mode.serve(site.write("a.png", &content), "");
        let mut client = server.connect();
        let reply = client.ask("GET", "/a.png", "Range: bytes=500-, 0-0,200-299");
        let parts = parts(&reply);
        assert_eq!(parts.len(), 3);
        for ((head, bytes), range) in parts.into_iter().zip([500..len, 0..1, 200..300]) {
            assert!(head.contains("\r\ncontent-type: image/png\r\n"), "{head}");
            assert!(head.contains(&format!(
                "\r\ncontent-range: {}\r\n",
                content_range(&range, len)
            )));
            assert!(bytes == &content[range]);
        }
        client.is_usable();
    }
}

fn a_range_past_the_end_is_not_satisfiable(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.write("empty", ""), "");
    let mut client = server.connect();
    for (target, spec, len) in [
        ("/hello.txt", "5-", 5),
        ("/hello.txt", "-0,9-9", 5),
        ("/empty", "0-", 0),
    ] {
        let reply = client.ask("GET", target, &format!("Range: bytes={spec}"));
        reply
            .is(416)
            .has("content-range", &format!("bytes */{len}"));
    }
}

fn a_range_that_cannot_apply_is_ignored(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    for value in ["bytes=3-1", "bytes=a-b", "bytes=", "lines=0-1"] {
        server
            .ask("GET", "/hello.txt", &format!("Range: {value}"))
            .is(200)
            .holds("hello");
    }
    server
        .ask("HEAD", "/hello.txt", "Range: bytes=0-1")
        .is(200)
        .has("content-length", "5");
}

fn ranges_cannot_multiply_a_response(mode: Mode) {
    let (site, content) = (Site::new(), noise(10_000));
    site.write("file", &content);
    for (flags, limit) in [("", 16), ("--max-ranges 2", 2)] {
        let server = mode.serve(&site, flags);
        let ask = |count, spec: fn(usize) -> String| {
            let specs: Vec<_> = (0..count).map(spec).collect();
            server.ask("GET", "/file", &format!("Range: bytes={}", specs.join(",")))
        };
        let apart = |i| format!("{0}-{0}", i * 500);
        assert_eq!(parts(&ask(limit, apart)).len(), limit);
        ask(limit + 1, apart).is(200).holds(&content);
        ask(limit, |i| format!("{i}-")).holds(&content);
    }
}

fn if_range_resumes_only_the_same_version(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.set_modified("hello.txt", 784_111_777), "");
    let etag = server.get("/hello.txt").etag();
    for (validator, status, body) in [
        (etag.as_str(), 206, "llo"),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 206, "llo"),
        ("Sun, 06 Nov 1994 08:49:38 GMT", 200, "hello"),
        (&format!("W/{etag}"), 200, "hello"),
        ("\"other\"", 200, "hello"),
    ] {
        let fields = format!("Range: bytes=2-\nIf-Range: {validator}");
        server
            .ask("GET", "/hello.txt", &fields)
            .is(status)
            .holds(body);
    }
}

fn offsets_past_4_gib_work(mode: Mode) {
    let site = Site::new();
    let file = site.sparse("huge", 5 << 30);
    file.write_all_at(b"across", (4 << 30) - 3).unwrap();
    file.write_all_at(b"end", (5 << 30) - 3).unwrap();
    let server = mode.serve(&site, "");
    server
        .ask("HEAD", "/huge", "")
        .has("content-length", "5368709120");
    server
        .ask("GET", "/huge", "Range: bytes=-3")
        .has("content-range", "bytes 5368709117-5368709119/5368709120")
        .holds("end");
    let reply = server.ask("GET", "/huge", "Range: bytes=4294967293-4294967298,-3");
    assert!(
        parts(&reply)
            .iter()
            .map(|part| part.1)
            .eq([&b"across"[..], b"end"])
    );
    server.begin_download("/huge").bytes(1 << 20);
}
