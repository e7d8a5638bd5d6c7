//! Files, as curl, nghttp, h2load and Chromium fetch them.

use std::process::{Command, Stdio};

use crate::frames::*;
use crate::harness::*;
use crate::{DEFAULT, DRIVERS};

const TLS: &str = "--tls self-signed";

/// What a client that succeeds prints. `line` is split at spaces.
#[track_caller]
pub fn run(line: &str) -> Vec<u8> {
    let output = Command::new("timeout")
        .arg("240")
        .args(line.split_whitespace())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{line}: {errors}");
    output.stdout
}

#[track_caller]
pub fn text(line: &str) -> String {
    String::from_utf8_lossy(&run(line)).into_owned()
}

/// The origin in the start-up line.
pub fn url(server: &Server) -> String {
    let stderr = server.stderr();
    let word = stderr.split_whitespace().find(|word| word.contains("://"));
    word.unwrap().trim_end_matches('/').to_owned()
}

pub fn curl(server: &Server) -> String {
    let choice = match url(server).starts_with("https") {
        true => "--http2 --insecure",
        false => "--http2-prior-knowledge",
    };
    format!("curl -sS --noproxy * {choice} {}", url(server))
}

#[test]
fn curl_gets_files_of_every_size_with_and_without_tls() {
    let site = Site::new();
    let sizes = [0, 1, 6144, 32 << 10, 100_000, 3_000_001];
    for len in sizes {
        site.write(format!("{len}.bin"), noise(len));
    }
    for (mode, flags) in DRIVERS
        .into_iter()
        .flat_map(|mode| [(mode, ""), (mode, TLS)])
    {
        let server = mode.serve(&site, &format!("{flags} --admission off"));
        for len in sizes {
            let got = run(&format!("{}/{len}.bin -w %{{http_version}}", curl(&server)));
            assert!(got == [&noise(len)[..], b"2"].concat(), "{len} {flags}");
        }
    }
}

#[test]
fn every_model_speaks_it() {
    let site = Site::new();
    site.write("long.bin", noise(500_000));
    for mode in [
        "--model thread-per-conn",
        "--model fork",
        "--driver poll",
        "--driver rtsig",
    ] {
        let server = Mode(mode).serve(&site, "");
        let got = run(&format!("{}/long.bin", curl(&server)));
        assert!(got == noise(500_000), "{mode}");
    }
}

#[test]
fn heads_ranges_codings_and_refusals_are_those_of_http1() {
    let site = Site::new();
    site.write("a.txt", prose("a"))
        .write("long.bin", noise(400_000));
    let server = DEFAULT.serve(&site, "--max-body-size 500kB --max-target-size 100B");
    let upload = |len| {
        site.write(format!("../{len}"), noise(len));
        let path = site.outside(&len.to_string());
        format!("/a.txt --data-binary @{}", path.display())
    };
    let cases = [
        ("/long.bin -I".into(), "200", "content-length: 400000"),
        ("/hello.txt -r 1-3".into(), "206", "\r\n\r\nell"),
        ("/long.bin -r 0-9,300000-".into(), "206", "300000-399999/"),
        ("/a.txt --compressed".into(), "200", "a on line 399"),
        ("/hello.txt -H If-None-Match:*".into(), "304", "etag: "),
        ("/missing".into(), "404", "no such file"),
        (format!("/{}", "a".repeat(100)), "414", "target"),
        (upload(400_000), "405", "only be read"),
        (upload(600_000), "413", "body size limit"),
    ];
    for (request, status, part) in cases {
        let reply = text(&format!("{}{request} -i", curl(&server)));
        let head: String = reply.chars().take(400).collect();
        assert!(reply.starts_with(&format!("HTTP/2 {status}")), "{head}");
        assert!(reply.contains(part) && reply.contains("date: "), "{head}");
    }
}

#[test]
fn nghttp_gets_a_long_file_through_small_windows() {
    let site = Site::new();
    site.write("long.bin", noise(2_000_000));
    let server = DEFAULT.serve(&site, "");
    let got = run(&format!("nghttp -w 10 -W 10 {}/long.bin", url(&server)));
    assert!(got == noise(2_000_000));
}

#[test]
fn h2load_is_served_in_full_and_each_request_is_logged() {
    let site = Site::new();
    site.write("short.bin", noise(6144))
        .write("long.bin", noise(70_000));
    for (mode, flags) in DRIVERS.into_iter().zip(["", TLS]) {
        let flags = format!("{flags} --admission off --access-log - --stats");
        let mut server = mode.serve(&site, &flags);
        let url = url(&server);
        let report = text(&format!(
            "h2load -n 600 -c 3 -m 100 {url}/short.bin {url}/long.bin"
        ));
        assert!(report.contains("600 succeeded"), "{report}");
        server.stop();
        let output = server.stdout();
        for line in [
            "short.bin HTTP/2.0\" 200 6144 ",
            "long.bin HTTP/2.0\" 200 70000 ",
        ] {
            assert_eq!(output.matches(line).count(), 300);
        }
        assert!(output.contains(r#""http2":{"connections":3,"floods":0}"#));
    }
}

#[test]
fn chromium_loads_a_page_and_more_assets_than_it_has_streams() {
    let site = Site::new();
    site.write("index.html", include_str!("page.html"))
        .write("asset.js", "total += 1;\n".repeat(4000));
    let server = DEFAULT.serve(&site, &format!("{TLS} --admission off"));
    let page = chromium(&site, &url(&server));
    assert!(page.contains("<p>h2 600000</p>"), "{page}");
}

#[test]
fn go_s_client_gets_files_on_many_streams() {
    let site = Site::new();
    site.write("long.bin", noise(500_000));
    let server = DEFAULT.serve(&site, &format!("{TLS} --admission off"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/http2/client.go");
    let lines = text(&format!("go run {source} {}/long.bin", url(&server)));
    assert_eq!(lines, "HTTP/2.0 500000 <nil>\n".repeat(20));
}

#[test]
fn a_malformed_request_costs_only_its_stream() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "");
    let mut peer = Peer::connect(&server, WIDEST);
    let whole = END_HEADERS | END_STREAM;
    let cases: [(&str, &[(&str, &str)]); 6] = [
        ("/hello.txt", &[("host", "other")]),
        ("/hello.txt", &[("transfer-encoding", "chunked")]),
        ("/hello.txt", &[("connection", "close")]),
        ("/hello.txt", &[("content-length", "5")]),
        ("/hello.txt HTTP/1.1", &[]),
        ("http://other/hello.txt", &[]),
    ];
    for ((path, fields), stream) in cases.into_iter().zip((1..).step_by(4)) {
        peer.send(&head(stream, whole, "GET", path, fields));
        let content = peer.content(stream);
        assert!(
            content.is_none_or(|it| it.starts_with(b"400")),
            "{fields:?}"
        );
        peer.send(&get(stream + 2, "/hello.txt"));
        assert_eq!(peer.text(stream + 2), "hello");
    }
}

#[test]
fn the_preface_counts_only_at_the_start_of_a_connection() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "");
    let mut client = server.connect();
    client.is_usable();
    let preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    client.send(preface).reply().is(505);
}
