//! Where the interface listens, and whom it obeys.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};

use crate::harness::*;
use crate::observed::*;

fn serve(flags: &str) -> std::process::Output {
    Mode("")
        .command(&Site::new().root(), flags)
        .output()
        .unwrap()
}

fn post(fields: &str) -> String {
    format!(
        "POST /settings HTTP/1.1\r\n{fields}\r\nContent-Length: 16\r\n\r\n{{\"order\":\"lifo\"}}"
    )
}

#[test]
fn a_web_page_cannot_tune() {
    for flags in ["", "--admin 0 --admin-open"] {
        let observed = Observed::start(flags);
        let (ours, port) = (observed.address(), observed.address().port());
        for fields in [
            format!("Host: {ours}\r\nOrigin: http://example.com"),
            format!("Host: {ours}\r\nOrigin: null"),
            format!("Host: {ours}\r\nSec-Fetch-Site: cross-site"),
            // After DNS rebinding the origin is the same, and an old browser may not even send it.
            format!("Host: example.com:{port}\r\nOrigin: http://example.com:{port}"),
            format!("Host: example.com:{port}"),
            "Host: 127.0.0.1.example.com".into(),
            "Host: localhost.example.com".into(),
        ] {
            observed
                .send(&post(&fields))
                .is(403)
                .lacks("access-control-allow-origin");
        }
        observed.get("/settings?order=lifo").is(200);
        assert!(observed.settings().contains("order=ready"));
        observed.send(&post(&format!("Host: {ours}"))).is(200);
        assert!(observed.settings().contains("order=lifo"));
    }
}

#[test]
fn a_foreign_name_reads_nothing_unless_the_interface_is_open() {
    for (flags, foreign) in [("", 403), ("--admin 0 --admin-open", 200)] {
        let observed = Observed::start(flags);
        let get =
            |path, host| observed.send(&format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n"));
        for path in ["/", "/stats", "/metrics", "/settings"] {
            get(path, "example.com").is(foreign);
            for host in [
                "localhost",
                "LOCALHOST:9000",
                "127.0.0.1:9000",
                "[::1]:9000",
            ] {
                get(path, host).is(200);
            }
        }
        get("/healthz", "example.com").is(200);
    }
}

#[test]
fn an_address_beyond_loopback_must_be_opened() {
    for address in [":0", "0.0.0.0:0", "[::]:0"] {
        fails(serve(&format!("--admin {address}")), 2, "--admin-open");
    }
    fails(serve("--admin-open"), 2, "--admin");
    fails(serve("--admin unix:a --admin-open"), 2, "no meaning");
    fails(serve("--admin nowhere"), 2, "unix:PATH");
}

#[test]
fn an_address_in_use_is_an_error() {
    let tcp = Observed::start("");
    fails(
        serve(&format!("--admin {}", tcp.address())),
        1,
        "already in use",
    );
    let unix = Observed::start("--admin unix:SOCKET");
    fails(serve(&format!("--admin {}", unix.url)), 1, "already in use");
    assert!(unix.tune("").status.success());

    let file = unix.site.path("small");
    fails(
        serve(&format!("--admin unix:{}", file.display())),
        1,
        "already in use",
    );
    assert_eq!(fs::read(file).unwrap(), b"small");
}

#[test]
fn a_unix_socket_replaces_a_stale_one_and_is_removed_at_exit() {
    let elsewhere = Site::new();
    let path = elsewhere.outside("stale");
    drop(UnixListener::bind(&path).unwrap());
    eventually("no child of this test still has it", || {
        UnixStream::connect(&path).is_err()
    });
    let mut observed = Observed::start(&format!("--admin unix:{}", path.display()));
    Client::new(UnixStream::connect(&path).unwrap())
        .get("/metrics")
        .is(200);
    assert!(observed.tune("accept-count=3").status.success());
    observed.server.stop();
    assert!(!path.exists());
}
