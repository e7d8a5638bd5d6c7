//! The same flags to both programs: the same requests, and the same report but for its times.

use crate::run::{Bench, assert_has, report};
use crate::server::Server;

/// The lines whose figures do not depend on time.
const EXACT: [&str; 9] = [
    "httperf",
    "Total",
    "Connection length",
    "Request size",
    "Reply size",
    "Reply status",
    "Errors",
    "Session: avg",
    "Session length",
];

/// Blanks each figure that depends on time, and keeps its number of decimals.
fn timeless(report: &str) -> String {
    let blank = |text: &str| {
        let (mut out, mut decimals) = (String::new(), false);
        for c in text.chars() {
            if !c.is_ascii_digit() {
                decimals = c == '.';
                out.push(c);
            } else if decimals || !out.ends_with('#') {
                out.push('#');
            }
        }
        out
    };
    let lines = report
        .lines()
        .map(|line| match line.split_once("test-duration") {
            Some((counts, time)) => counts.to_owned() + &blank(time),
            None if EXACT.iter().any(|start| line.starts_with(start)) => line.into(),
            None => blank(line),
        });
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn requests_and_reports_match_debians() {
    let (bench, server) = (Bench::new(), Server::start());
    for flags in [
        "--num-conn 3 --num-call 2 --ra=50 --timeout 60 --think-timeout=1.5 --uri /x",
        "--num-conns 2 --num-calls 6 --burst-length 3 --period d0.01",
        "--num-conns 3 --period u0.01,0.02 --http-version 1.0 --close-with-reset --server-name example.com",
        r"--period e0.01 --method HEAD --add-header 'A: b\nC: \144\n' --send-buffer 8192 --recv-buffer 8192",
        "--uri /until-close --num-conns 2",
        "--wlog y,uris --num-conns 4 --num-calls 2",
        "--wset 120,0.5 --uri /set --client 1/3 --num-calls 90",
        "--wset 10,1 --num-calls 12",
        "--wsess 2,6,0.01 --burst-length 3 --session-cookie",
        "--wsess 2,3,0 --uri /missing --failure-status 404 --max-connections 1 --max-piped-calls 2",
        "--wsesslog 3,0.01,sessions",
    ] {
        let [ours, debians] = [
            bench.ours(server.port, flags),
            bench.debians(server.port, flags),
        ]
        .map(|command| {
            let report = timeless(&report(command));
            (report, server.requests())
        });
        assert_eq!(ours.1, debians.1, "{flags}");
        assert!(
            ours.0 == debians.0,
            "{flags}\n{}\n\nagainst\n\n{}",
            ours.0,
            debians.0
        );
    }
}

/// Debian's hangs on a last burst that is short, and ends a head without Host twice.
#[test]
fn what_debians_gets_wrong_works() {
    let (bench, server) = (Bench::new(), Server::start());
    let text = report(bench.ours(
        server.port,
        "--no-host-hdr --uri /chunked --num-calls 5 --burst-length 3",
    ));
    assert_has(
        &text,
        &[
            "connections 1 requests 5 replies 5",
            "content 5.0 footer 10.0",
        ],
    );
    assert_eq!(
        server.requests(),
        [["GET /chunked HTTP/1.1\r\nUser-Agent: httperf/0.9.0\r\n\r\n"; 5]]
    );
}
