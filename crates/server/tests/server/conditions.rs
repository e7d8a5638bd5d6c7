//! Validators and preconditions, RFC 9110 sections 8.8 and 13.

use std::fs;
use std::time::SystemTime;

use crate::harness::*;

on_every_mode![
    preconditions_apply_in_the_rfcs_order,
    an_unchanged_file_keeps_its_etag_across_servers,
    a_changed_file_never_matches_its_old_etag,
    last_modified_is_never_in_the_future,
    a_file_from_before_1970_is_served,
];
on_the_default_drivers![
    copies_on_two_servers_have_the_same_etags,
    no_date_validates_a_rollback_or_a_builds_fixed_time,
];

const MODIFIED: u64 = 784_111_777;

fn preconditions_apply_in_the_rfcs_order(mode: Mode) {
    let site = Site::new();
    site.write("large", noise(600_000));
    site.set_modified("hello.txt", MODIFIED)
        .set_modified("large", MODIFIED);
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    for target in ["/hello.txt", "/large"] {
        let etag = client.get(target).etag();
        assert!(etag.starts_with('"') && etag.ends_with('"'), "{etag}");
        for (fields, status) in [
            ("If-None-Match: TAG", 304),
            ("If-None-Match: \"a\", W/TAG", 304),
            ("If-None-Match: *", 304),
            ("If-None-Match: \"a\"", 200),
            ("If-Modified-Since: THEN", 304),
            ("If-Modified-Since: BEFORE", 200),
            ("If-Modified-Since: yesterday", 200),
            ("If-None-Match: \"a\"\nIf-Modified-Since: THEN", 200),
            ("If-Match: TAG", 200),
            ("If-Match: W/TAG", 412),
            ("If-Unmodified-Since: THEN", 200),
            ("If-Unmodified-Since: BEFORE", 412),
            ("If-Match: TAG\nIf-Unmodified-Since: BEFORE", 200),
            ("If-Match: \"a\"\nIf-None-Match: TAG", 412),
            ("If-None-Match: TAG\nRange: bytes=9999999-", 304),
            ("If-Match: \"a\"\nRange: bytes=0-1", 412),
        ] {
            let fields = fields
                .replace("THEN", "Sun, 06 Nov 1994 08:49:37 GMT")
                .replace("BEFORE", "Sun, 06 Nov 1994 08:49:36 GMT")
                .replace("TAG", &etag);
            for method in ["GET", "HEAD"] {
                let reply = client.ask(method, target, &fields);
                if reply.is(status).status == 304 {
                    assert!(reply.has("etag", &etag).field("date").is_some());
                }
            }
        }
    }
    client.is_usable();
}

fn an_unchanged_file_keeps_its_etag_across_servers(mode: Mode) {
    let site = Site::new();
    let etag = mode.serve(&site, "").get("/hello.txt").etag();
    mode.serve(&site, "--cache off")
        .get("/hello.txt")
        .has("etag", &etag);
}

fn copies_on_two_servers_have_the_same_etags(mode: Mode) {
    let tags = |modified, flags| {
        let site = Site::new();
        site.write("small.css", prose("a"))
            .write("medium", noise(100_000))
            .write("large", noise(3 << 20));
        let server = mode.serve(&site, flags);
        ["small.css", "medium", "large"].map(|name| {
            site.set_modified(name, modified);
            server.get(&format!("/{name}")).etag()
        })
    };
    assert_eq!(tags(MODIFIED, ""), tags(MODIFIED + 60, "--send sendfile"));
}

fn a_changed_file_never_matches_its_old_etag(mode: Mode) {
    for (flags, len) in [("", 5), ("", 600_000), ("--cache off", 5)] {
        let site = Site::new();
        let write = |name, byte| {
            site.write(name, vec![byte; len])
                .set_modified(name, MODIFIED)
        };
        let server = mode.serve(write("file", b'a'), flags);
        // One connection, since in a pool each worker has a cache of its own.
        let mut client = server.connect();
        let mut seen = vec![client.get("/file").etag()];
        // Size and modification time stay the same, in place and then through a rename.
        for (name, byte) in [("file", b'b'), ("new", b'c'), ("file", b'd')] {
            fs::rename(write(name, byte).path(name), site.path("file")).unwrap();
            let old = format!("If-None-Match: {}", seen.join(", "));
            eventually("the old tags stop matching", || {
                client.ask("GET", "/file", &old).status == 200
            });
            seen.push(
                client
                    .ask("GET", "/file", &old)
                    .holds(vec![byte; len])
                    .etag(),
            );
        }
    }
}

fn no_date_validates_a_rollback_or_a_builds_fixed_time(mode: Mode) {
    let site = Site::new();
    site.write("old", "old").set_modified("old", MODIFIED);
    site.write("built", "built").set_modified("built", 1);
    let server = mode.serve(&site, "");
    for (target, field, date, status) in [
        (
            "/old",
            "If-Modified-Since",
            "Sat, 01 Jan 2000 00:00:00",
            200,
        ),
        (
            "/old",
            "If-Modified-Since",
            "Fri, 01 Jan 2100 00:00:00",
            304,
        ),
        (
            "/built",
            "If-Modified-Since",
            "Thu, 01 Jan 1970 00:00:01",
            200,
        ),
        (
            "/built",
            "Range: bytes=1-\nIf-Range",
            "Thu, 01 Jan 1970 00:00:01",
            200,
        ),
    ] {
        server
            .ask("GET", target, &format!("{field}: {date} GMT"))
            .is(status);
    }
}

fn last_modified_is_never_in_the_future(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.set_modified("hello.txt", 4_000_000_000), "");
    let reply = server.get("/hello.txt");
    let modified = httpdate::parse_http_date(reply.field("last-modified").unwrap()).unwrap();
    assert!(modified <= SystemTime::now(), "{reply}");
}

fn a_file_from_before_1970_is_served(mode: Mode) {
    let site = Site::new();
    let file = fs::File::open(site.path("hello.txt")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH - PATIENCE)
        .unwrap();
    mode.serve(&site, "").connect().is_usable();
}
