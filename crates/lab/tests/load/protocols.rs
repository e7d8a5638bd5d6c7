//! TLS, HTTP/2, other ways to reach a server, and what goes into a request.

use std::collections::BTreeSet;

use crate::harness::{DRIVERS, OK, Scripted, assert_all_good, load};
use crate::nginx::{LARGE_BYTES, Nginx};

const FIVE: &str = "--burst 5 -d 1ms";

#[test]
fn tls_resumes_only_when_asked() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        for (flag, resumed) in [("", 0), ("--tls-resume", 4)] {
            let nginx = Nginx::start(&format!("ssl_protocols {version};"));
            let (url, ca) = (nginx.tls_url("/ok"), nginx.file("ca.pem"));
            let result = load(&format!(
                "{url} --ca {ca} {FIVE} -c 1 --requests-per-conn 1 {flag}"
            ));
            assert_all_good(&result, 5);
            assert_eq!(result.latency.handshake.count(), 5);
            assert_eq!(result.connections.tls_resumed, resumed, "{version}");
            let log = nginx.into_log();
            assert_eq!(
                log.iter().filter(|line| line.resumed).count() as u64,
                resumed
            );
            assert!(
                log.iter()
                    .all(|line| line.server_name == "site.test" && line.host == "site.test")
            );
        }
    }
}

#[test]
fn certificates_are_checked_unless_the_user_says_not_to() {
    let (nginx, stranger) = (Nginx::start(""), Nginx::start(""));
    let (url, ca) = (nginx.tls_url("/ok"), nginx.file("ca.pem"));
    for (flags, reason) in [
        (
            format!("{url} --ca {}", stranger.file("ca.pem")),
            "invalid peer certificate",
        ),
        (
            format!("{} --ca {ca}", url.replace("site.test", "other.test")),
            "not valid for name",
        ),
        (format!("{url} --ca {ca} --http2"), ""),
    ] {
        let result = load(&format!("{flags} {FIVE}"));
        assert_eq!(result.outcomes.tls_failed, 5, "{flags}");
        assert!(
            result.failure_samples[0].contains(reason),
            "{:?}",
            result.failure_samples
        );
    }
    assert_all_good(&load(&format!("{url} --insecure {FIVE}")), 5);
}

#[test]
fn large_bodies_pass_both_ways_in_every_protocol() {
    let nginx = Nginx::start_with_http2("");
    for driver in DRIVERS {
        for (tls, protocol) in [
            (false, ""),
            (false, "--http2"),
            (true, ""),
            (true, "--http2"),
        ] {
            let url = |path| {
                if tls {
                    nginx.tls_url(path) + " -k"
                } else if protocol == "--http2" {
                    nginx.http2_url(path)
                } else {
                    nginx.url(path)
                }
            };
            let flags = format!("--burst 3 -d 1ms -c 1 --pipeline 2 {protocol} --driver {driver}");
            let down = load(&format!("{} {flags} --expect-body xend", url("/large")));
            assert_all_good(&down, 3);
            assert_eq!(down.bytes.received / LARGE_BYTES, 3);
            assert_all_good(&load(&format!("{} {flags} -X HEAD", url("/large"))), 3);
            assert_all_good(
                &load(&format!(
                    "{} {flags} --body-file {}",
                    url("/upload"),
                    nginx.file("large")
                )),
                3,
            );
        }
    }
    let log = nginx.into_log();
    let uploads = log
        .iter()
        .filter(|line| line.uri == "/upload" && line.request_bytes > LARGE_BYTES);
    assert_eq!(uploads.count(), 24);
}

#[test]
fn http2_keeps_within_the_servers_limit_on_one_connection() {
    let nginx = Nginx::start_with_http2("http2_max_concurrent_streams 4;");
    // The first request brings the server's settings.
    let flags = "-k --http2 -c 1 --pipeline 50 --burst 1 --burst 40@1500ms -d 1501ms";
    assert_all_good(&load(&format!("{} {flags}", nginx.tls_url("/ok"))), 41);
    let log = nginx.into_log();
    assert!(
        log.iter()
            .all(|line| line.protocol == "HTTP/2.0" && line.connection == log[0].connection)
    );
}

#[test]
fn a_unix_socket_keeps_the_host() {
    let nginx = Nginx::start("");
    assert_all_good(
        &load(&format!(
            "http://app.test/ok --unix-socket {} {FIVE}",
            nginx.file("socket")
        )),
        5,
    );
    assert!(
        nginx
            .into_log()
            .iter()
            .all(|line| line.host == "app.test" && line.client == "unix:")
    );
}

#[test]
fn wrk2s_command_line_works_and_uses_every_connection() {
    let nginx = Nginx::start("");
    assert_all_good(
        &load(&format!(
            "-t2 -c6 -d1 -R60 -H 'Host: b.test' --latency {}",
            nginx.url("/ok")
        )),
        60,
    );
    let log = nginx.into_log();
    assert_eq!(
        BTreeSet::from_iter(log.iter().map(|line| line.connection)).len(),
        6
    );
    assert!(log.iter().all(|line| line.host == "b.test"));
}

#[test]
fn a_pipeline_sends_before_the_replies_come() {
    let server = Scripted::start(|client| {
        while (0..4).all(|_| client.request().is_some()) {
            client.send(&OK.repeat(4));
        }
    });
    assert_all_good(
        &load(&format!(
            "{} -R 100 -d 120ms -c 1 --pipeline 4",
            server.url()
        )),
        12,
    );
}

#[test]
fn placeholders_vary_the_path_the_headers_and_the_body() {
    let data = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&data, "user,city\r\nu1,São Paulo\r\nu2,Oslo\r\n").unwrap();
    let server = Scripted::answering(OK);
    let request = "'a.test/{{csv:city}}' -X PUT -H 'User: {{csv:user}}' --body 'n={{seq}}'";
    let (address, data) = (server.address, data.path().display());
    load(&format!(
        "{request} --connect-to {address} --data-file {data} --burst 3 -d 1ms -c 1"
    ));
    let expected = [
        ("S%C3%A3o%20Paulo", "u1", 0),
        ("Oslo", "u2", 1),
        ("S%C3%A3o%20Paulo", "u1", 2),
    ];
    let expected = expected.map(|(city, user, number)| {
        format!("PUT /{city} HTTP/1.1\r\nHost: a.test\r\nUser: {user}\r\nContent-Length: 3\r\n\r\nn={number}")
    });
    assert_eq!(server.requests(), expected);
}

#[test]
fn http2_at_a_rate_fills_one_connection_before_it_opens_another() {
    let nginx = Nginx::start("");
    for (more, connections) in [("", 1), ("--pipeline 25", 2)] {
        let url = nginx.http2_url("/ok");
        let result = load(&format!("{url} --http2 --burst 50 -d 1ms {more}"));
        assert_all_good(&result, 50);
        assert_eq!(result.connections.attempted, connections);
    }
}
