//! A user's own traffic: what is read from each format, what is sent, and what is left out.

use std::fs;
use std::io::Write;
use std::sync::Arc;

use flate2::write::GzEncoder;
use highwater_lab::results::{Reading, Skip};
use highwater_lab::workload::{InTimeOrder, Recording, Selection, SharedReading};
use proptest::prelude::*;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::files::{files, write};
use crate::harness::{OK, Scripted, assert_all_good, command, load};
use crate::nginx::Nginx;

const COMBINED: &str = include_str!("recordings/combined.log");
const JSON: &str = include_str!("recordings/json.log");
const TARGETS: &str = include_str!("recordings/targets.txt");
const HAR: &str = include_str!("recordings/page.har");

fn saved(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn open(bytes: impl AsRef<[u8]>) -> anyhow::Result<Arc<Recording>> {
    Recording::open(saved(bytes).path(), &Selection::default())
}

/// Each request as `MILLISECONDS METHOD TARGET`, in the order of sending.
fn read(bytes: impl AsRef<[u8]>) -> (Vec<String>, Reading) {
    let shared = SharedReading::default();
    let calls = InTimeOrder::new(&open(bytes).unwrap(), &shared);
    let lines =
        calls.map(|(at, call)| format!("{} {} {}", at.as_millis(), call.method, call.target));
    (lines.collect(), shared.take())
}

fn line(second: u32, request: &str, reply: &str) -> String {
    let (minute, second) = (second / 60, second % 60);
    format!("::1 - - [09/Mar/2026:14:{minute:02}:{second:02} +0000] \"{request}\" {reply}\n")
}

fn flags(url: &str, file: &NamedTempFile, more: &str) -> String {
    format!("{url} --workload {} {more}", file.path().display())
}

/// Answers HEAD as a real server does: with a length, and without the body.
fn server() -> Scripted {
    Scripted::start(|client| {
        while let Some(request) = client.request() {
            let is_head = request.starts_with("HEAD");
            client.send(OK.trim_end_matches(if is_head { "ok" } else { "" }));
        }
    })
}

#[test]
fn a_log_is_put_in_order_and_spread_over_its_seconds() {
    let (calls, reading) = read(COMBINED);
    let expected = [
        "0 GET /",
        "500 GET /a.css?v=2",
        "1000 HEAD /caf%C3%A9%20%22x%22",
        "2000 GET /proxied",
        "2500 GET /old",
    ];
    assert_eq!(calls, expected);
    assert_eq!((reading.read, reading.to_the_end), (11, true));
    let skipped = [
        (Skip::Unreadable, 1),
        (Skip::BadRequest, 4),
        (Skip::OtherMethod, 1),
    ];
    assert_eq!(reading.skipped, skipped.into());
    let shown = reading.to_string();
    assert!(shown.contains("\n    1: ozilla/5.0"), "{shown}");
    assert!(shown.contains("/login?...") && !shown.contains("hunter2"));
}

#[test]
fn the_other_formats_are_read() {
    for (text, expected, read_count) in [
        (JSON, &["0 GET /", "282 GET /a.css?v=2"][..], 4),
        (TARGETS, &["0 GET /", "0 GET /me?a=1", "0 HEAD /b%20c"], 5),
        (HAR, &["0 GET /", "150 GET /lib.js"], 4),
    ] {
        let (calls, reading) = read(text);
        assert_eq!(calls, expected);
        assert_eq!(reading.read, read_count);
        assert_eq!(reading.skipped.values().sum::<u64>(), 2);
    }
}

#[test]
fn each_format_reads_the_same_however_it_was_saved() {
    for text in [COMBINED, JSON, TARGETS, HAR] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let (start, end) = text.split_at(text.find('\n').unwrap());
        let (calls, reading) = read(text);
        for bytes in [
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.replace('\n', "\r").into_bytes(),
            format!("\n\n{}", text.replace('\n', " \n\t\n")).into_bytes(),
            text.trim_end().into(),
            gzipped(&marked),
            [gzipped(start), gzipped(end)].concat(),
        ] {
            let (found, found_reading) = read(bytes);
            assert_eq!(found, calls);
            assert_eq!(found_reading.skipped, reading.skipped);
        }
        assert_eq!(read(marked).1.samples, reading.samples);
    }
}

#[test]
fn an_endless_line_and_a_cut_archive_are_counted() {
    let good = line(0, "GET / HTTP/1.1", "200 1");
    let archive = gzipped(&format!("{good}{}\n{good}", "x".repeat(1 << 20)));
    let (calls, reading) = read(&archive[..archive.len() - 4]);
    assert_eq!(calls.len(), 2);
    assert_eq!(reading.skipped, [(Skip::Unreadable, 2)].into());
    assert!(reading.samples[1].text.contains("cannot be read from here"));
}

#[test]
fn a_long_log_is_read_only_a_little_ahead() {
    let request = format!("GET /{} HTTP/1.1", "x".repeat(30_000));
    let seconds = (1..=1500).chain([0]);
    let log: String = seconds.map(|at| line(at, &request, "200 1")).collect();
    let shared = SharedReading::default();
    let mut calls = InTimeOrder::new(&open(log).unwrap(), &shared);
    calls.next();
    assert!(shared.borrow().read < 1200);
    assert_eq!(calls.count(), 1500);
    assert_eq!(shared.borrow().too_late, 1);
}

proptest! {
    #[test]
    fn no_damage_panics_or_breaks_a_request_line(
        text in prop::sample::select(vec![COMBINED, JSON, TARGETS, HAR]),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..20),
    ) {
        let mut bytes = text.as_bytes().to_vec();
        for (at, byte) in damage {
            bytes[at.index(text.len())] = byte;
        }
        if let Ok(recording) = open(bytes) {
            let shared = SharedReading::default();
            let calls: Vec<_> = InTimeOrder::new(&recording, &shared).collect();
            for (_, call) in &calls {
                prop_assert!(call.target.starts_with('/'));
                prop_assert!(call.target.bytes().all(|byte| byte.is_ascii_graphic()));
            }
            let reading = shared.take();
            prop_assert_eq!(reading.read, calls.len() as u64 + reading.skipped.values().sum::<u64>());
        }
    }
}

#[test]
fn a_replay_keeps_its_pace_and_ends_with_the_log() {
    let (server, log) = (server(), saved(COMBINED));
    for more in ["-c 1 --pipeline 4", "-t 3", "--requests-per-conn 1"] {
        let result = load(&(flags(&server.url(), &log, "--speed 10 -d 1h ") + more));
        assert_all_good(&result, 5);
        assert_eq!((result.duration_s, result.interrupted), (0.251, false));
        assert!(!result.recording.unwrap().outlasts_run);
    }
    let cut = load(&flags(&server.url(), &log, "--speed 10 -d 150ms"));
    assert_all_good(&cut, 3);
    assert!(cut.recording.unwrap().outlasts_run);
}

#[test]
fn at_a_rate_or_in_a_closed_loop_a_list_starts_again() {
    let (server, list) = (server(), saved("/a\n/b\n/c\n"));
    let result = load(&flags(&server.url(), &list, "-R 100 -d 300ms -t 2"));
    assert_all_good(&result, 30);
    assert_eq!(result.recording.unwrap().read, 3);
    let for_b = server
        .requests()
        .into_iter()
        .filter(|r| r.starts_with("GET /b "));
    assert_eq!(for_b.count(), 10);
    let closed = load(&flags(&server.url(), &list, "-c 2 -d 300ms"));
    assert!(closed.target_rate.is_none() && closed.outcomes.good > 0);
    assert_all_good(&closed, closed.scheduled);
}

#[test]
fn requests_go_only_to_the_target_and_secrets_only_when_asked() {
    let bystander = server();
    let har = saved(HAR.replace(
        "https://site.test",
        &format!("http://{}", bystander.address),
    ));
    let sent = |more: &str| {
        let target = server();
        load(&(flags(&target.url(), &har, "--speed 100 -c 1 -H 'Accept: mine' ") + more));
        let requests = target.requests().concat();
        requests.replace(&target.address.to_string(), "TARGET")
    };
    let page = "GET / HTTP/1.1\r\nHost: TARGET\r\nAccept: mine\r\nuser-agent: browser\r\n\r\n";
    let script = "GET /lib.js HTTP/1.1\r\nHost: TARGET\r\nAccept: mine\r\n\r\n";
    assert_eq!(sent(""), [page, script].concat());
    assert_eq!(sent("--only-host CDN.test"), script);
    let all = sent("--all-methods --keep-credentials");
    for part in ["cookie: id=1", "x-api-key: k", "POST /form", "\r\n\r\na=1"] {
        assert!(all.contains(part), "{all}");
    }
    assert!(bystander.requests().is_empty());
}

#[test]
fn a_form_that_a_har_file_gives_as_params_is_encoded() {
    let params = r#""mimeType": "application/x-www-form-urlencoded",
        "params": [{ "name": "q", "value": "a&b" }, { "name": "empty" }]"#;
    let (server, har) = (server(), saved(HAR.replace(r#""text": "a=1""#, params)));
    load(&flags(&server.url(), &har, "--speed 100 --all-methods"));
    let all = server.requests().concat();
    assert!(
        all.contains("Content-Length: 14\r\n") && all.contains("urlencoded\r\n\r\nq=a%26b&empty="),
        "{all}"
    );
}

#[test]
fn a_target_takes_its_body_from_a_file() {
    let (server, body) = (server(), saved("hello"));
    let path = body.path().display();
    let list = saved(format!("PUT /a\n@{path}.absent\n\nPUT /b\nX: y\n@{path}\n"));
    let result = load(&flags(
        &server.url(),
        &list,
        "--all-methods --burst 1 -d 1ms",
    ));
    assert_eq!(
        result.recording.unwrap().skipped,
        [(Skip::NoBody, 1)].into()
    );
    assert!(server.requests()[0].ends_with("Content-Length: 5\r\nx: y\r\n\r\nhello"));
}

#[test]
fn stand_ins_answer_the_log_with_its_sizes() {
    let nginx = Nginx::start("");
    let log = saved(
        [
            line(0, "GET / HTTP/1.1", "200 700"),
            line(0, "GET /a%20b/c.css?v=1 HTTP/1.1", "200 20"),
            line(0, "GET /a%20b/c.css?v=2 HTTP/1.1", "304 -"),
            line(0, "HEAD /a%20b/c.css HTTP/1.1", "200 0"),
        ]
        .concat(),
    );
    write(
        &format!("--from {}", log.path().display()),
        nginx.file("set"),
    );
    let size = |name| fs::metadata(nginx.file(name)).unwrap().len();
    assert_eq!((size("set/index.html"), size("set/a b/c.css")), (700, 20));
    assert_all_good(&load(&flags(&nginx.url("/set"), &log, "--speed 50")), 4);
    let http2 = flags(&nginx.http2_url("/set"), &log, "--speed 50 --http2");
    assert_all_good(&load(&http2), 4);
}

#[test]
fn a_json_log_may_write_its_numbers_as_text_or_with_a_point() {
    let root = tempfile::tempdir().unwrap();
    let start = r#"{"time":"2026-03-09T14:02:11Z","method":"GET","target""#;
    let log = saved(format!(
        "{start}:\"/a\",\"status\":\"200\",\"bytes\":\"70\"}}\n\
         {start}:\"/b\",\"status\":200.0,\"bytes\":9.0}}\n"
    ));
    write(&format!("--from {}", log.path().display()), &root);
    let size = |name| fs::metadata(root.path().join(name)).unwrap().len();
    assert_eq!((size("a"), size("b")), (70, 9));
}

#[test]
fn stand_ins_stay_inside_their_directory() {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("root");
    let long = format!("/{}", "x".repeat(300));
    let paths = ["/../up", "/%2e%2e/up", "/a%2f..%2f..%2fup", "/%00", &long];
    let paths = paths.into_iter().chain(["//d", "/d-e", "/d/e"]);
    let lines = paths.map(|path| line(0, &format!("GET {path} HTTP/1.1"), "200 9"));
    let log = saved(lines.collect::<String>() + &line(0, "GET /no HTTP/1.1", "404 9"));
    let said = write(&format!("--from {}", log.path().display()), &root);
    assert_eq!(fs::read_dir(&outer).unwrap().count(), 1);
    assert!(root.join("d/e").is_file() && !root.join("no").exists());
    for part in ["status was not 2xx", "no file can have", "directories of"] {
        assert!(said.contains(part), "{said}");
    }
    let huge = saved(line(0, "GET /big HTTP/1.1", "200 9000000000000000000"));
    let output = files(&format!("--from {}", huge.path().display()), &root);
    assert!(String::from_utf8_lossy(&output.stderr).contains("the files need"));
}

#[test]
fn a_file_that_cannot_be_replayed_is_refused_with_the_reason() {
    let server = server();
    for (text, more, reason) in [
        ("\n", "", "it is empty"),
        ("a,b\n1,2\n", "", "1: a,b"),
        ("7zXZ\0\0\x04\n/q\x7f\n\x01\0!\n/k\n\0YZ", "", "not text"),
        ("POST /a\n", "", "--all-methods"),
        ("{\"a\": 1}", "", "neither a HAR file"),
        ("/a\n", "--speed 2", "with times"),
        ("/a,1\n/b,2\n", "", "a heading such as url,count"),
        (
            "/a\n/{{csv:id}}\n",
            "",
            "line 2: {{csv:id}} needs --data-file",
        ),
        ("/a\n", "--only-host a.test", "name no host"),
        (JSON, "--keep-credentials", "does not apply"),
        (JSON, "--requests-per-conn 1 --pipeline 2", "does not apply"),
        (JSON, "--speed 2 -R 5", "cannot be used with"),
        (JSON, "--requests-per-conn 2", "on one each"),
    ] {
        let file = saved(text);
        let output = command(&flags(&server.url(), &file, more))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{said}");
        assert!(said.contains(reason), "{said}");
    }
    assert!(server.requests().is_empty());
}

/// All that a server gets from the first `count` requests of a file, without `Host`.
fn sent(file: &str, count: u32, more: &str) -> (String, Reading) {
    let (server, file) = (server(), saved(file));
    let more = format!("--all-methods --burst {count} -c 1 -d 1ms {more}");
    let result = load(&flags(&server.url(), &file, &more));
    let host = format!(" HTTP/1.1\r\nHost: {}", server.address);
    (
        server.requests().concat().replace(&host, ""),
        result.recording.unwrap(),
    )
}

#[test]
fn comments_and_other_columns_of_a_list_are_no_part_of_its_paths() {
    for (list, unclear) in [
        ("// old\n/a // new\n//\nhttp://x/b#top # c\n", 0),
        ("/a\t5\tHome page\nGET /b\tnote\n", 0),
        ("/a 200 1.5\n/b  404\n", 0),
        ("URL,hits\n/a,5\n,\n\"http://x/b\",\"1,200\"\n", 0),
        ("hits;method;path\n5;get;/a\n7;;/b\n", 0),
        ("\"url\"\r\n\"/a\"\r\n\"/b\"\r\n", 0),
        ("/c,home\n/d?e=1,list\nGET /a\nGET /b\n", 2),
        ("/a\u{a0}\n/${HOST}/c\n\u{feff}/b\u{200b}\n", 1),
        ("/a\n/c d\n/chapter 1\n//old\n/b\n", 3),
    ] {
        let (calls, reading) = read(list);
        assert_eq!(calls, ["0 GET /a", "0 GET /b"], "{list:?}");
        assert_eq!(reading.read - 2, unclear, "{list:?}");
        assert!(reading.skipped.keys().all(|why| *why == Skip::Ambiguous));
    }
    assert_eq!(
        read("/a,1\n/b\nGET //c\n").0,
        ["0 GET /a,1", "0 GET /b", "0 GET //c"]
    );
}

#[test]
fn a_table_s_body_is_sent_whole_or_not_at_all() {
    let table = "url,method,body\n/a,PUT,\"[1,\n2]\"\n/b,,\"[1,2]\"\n";
    let (requests, reading) = sent(table, 1, "");
    let head = "POST /b\r\nContent-Length: 5\r\ncontent-type: application/json";
    assert_eq!(requests, format!("{head}\r\n\r\n[1,2]"));
    assert_eq!(reading.skipped[&Skip::NoBody], 1);
}

#[test]
fn siege_s_lines_are_posts() {
    let body = saved("k=v");
    let list = format!(
        "http://x/a POST n=1 #2\n/b PUT {{\"n\": 1}}\n/c POST -T text/plain; <{}\n/d\n",
        body.path().display()
    );
    assert_eq!(read(&list).0, ["0 GET /d"]);
    let expected = [
        "POST /a\r\nContent-Length: 6\r\ncontent-type: application/x-www-form-urlencoded\r\n\r\nn=1 #2",
        "PUT /b\r\nContent-Length: 8\r\ncontent-type: application/json\r\n\r\n{\"n\": 1}",
        "POST /c\r\nContent-Length: 3\r\ncontent-type: text/plain\r\n\r\nk=v",
    ];
    assert_eq!(sent(&list, 3, "").0, expected.concat());
}

#[test]
fn a_list_s_placeholders_are_filled_in() {
    let (table, body) = (
        saved("id\na b\n\"c\"\"\"\n"),
        saved("\u{feff}[\"{{csv:id}}\"]"),
    );
    let list = format!(
        "/u/{{{{csv:id}}}}\nPUT /{{{{seq}}}}\nContent-Type: text/json\nX: {{{{csv:id}}}}\n@{}\n",
        body.path().display()
    );
    let (requests, _) = sent(&list, 2, &format!("--data-file {}", table.path().display()));
    let put = "PUT /1\r\nContent-Length: 7\r\ncontent-type: text/json\r\nx: c\"\r\n\r\n[\"c\\\"\"]";
    assert_eq!(requests, format!("GET /u/a%20b\r\n\r\n{put}"));
    assert_eq!(
        read(line(0, "GET /{{seq}} HTTP/1.1", "200 1")).0,
        ["0 GET /%7B%7Bseq%7D%7D"]
    );
}

#[test]
fn a_har_file_s_body_is_rebuilt_or_its_request_is_left_out() {
    let multipart = "multipart/form-data; boundary=B";
    let entries = [
        json!({ "bodySize": 900 }),
        json!({ "postData": { "mimeType": multipart, "text": "--B\r\n; filename=\"a\"\r\n\r\n\r\n--B--" } }),
        json!({ "bodySize": 0, "headers": [{ "name": "Content-Length", "value": "900" }] }),
        json!({ "bodySize": 900, "postData": { "mimeType": multipart, "text": "--B--" } }),
        json!({ "postData": { "mimeType": "multipart/form-data", "params": [{ "name": "a" }] } }),
        json!({ "postData": { "mimeType": multipart, "params": [{ "name": "f", "fileName": "a.png" }] } }),
        json!({ "postData": { "mimeType": multipart, "text": "", "params": [
            { "name": "a\"", "value": "1" },
            { "name": "f", "fileName": "a.txt", "contentType": "text/plain", "value": "hi" },
        ] } }),
        json!({ "postData": { "text": "aGk=", "encoding": "base64" } }),
    ];
    let entries = entries.map(|mut request| {
        (request["method"], request["url"]) = ("POST".into(), "http://x/".into());
        json!({ "startedDateTime": "2026-03-09T14:02:11Z", "request": request })
    });
    let (requests, reading) = sent(&json!({ "log": { "entries": entries } }).to_string(), 3, "");
    assert_eq!(reading.skipped, [(Skip::NoBody, 5)].into());
    let (_, added) = requests.split_once("boundary=").unwrap();
    let (boundary, body) = added.split_once("\r\n\r\n").unwrap();
    assert!(body.starts_with(&format!("--{boundary}\r\n")), "{body}");
    let form = "--B\r\nContent-Disposition: form-data; name=\"a%22\"\r\n\r\n1\r\n\
        --B\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a.txt\"\r\n\
        Content-Type: text/plain\r\n\r\nhi\r\n--B--\r\n";
    let rest = "POST /\r\nContent-Length: 2\r\n\r\nhi";
    assert!(
        requests.ends_with(&format!("{multipart}\r\n\r\n{form}{rest}")),
        "{requests}"
    );
}

#[test]
fn the_logs_of_other_servers_and_of_load_balancers_are_read() {
    let selection = Selection {
        only_host: Some("site.test".into()),
        ..Selection::default()
    };
    for line in include_str!("recordings/other-servers.log").lines() {
        let file = saved(format!(
            "{}\n{line}\n",
            line.replace("site.test", "other.test")
        ));
        let recording = Recording::open(file.path(), &selection).expect(line);
        let entries: Vec<_> = recording.entries(&SharedReading::default()).collect();
        let [entry] = &entries[..] else {
            panic!("{line}")
        };
        let time = entry.time.unwrap().since_epoch.as_secs();
        let found = (&*entry.call.target, time, entry.status, entry.reply_bytes);
        assert_eq!(
            found,
            ("/a%20b?c=1", 1_773_064_931, Some(200), Some(512)),
            "{line}"
        );
    }
}
