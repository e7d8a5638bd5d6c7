//! Loads of each model, against the files that `files` wrote.

use std::collections::HashSet;

use crate::files::write;
use crate::harness::{DRIVERS, OK, Scripted, assert_all_good, command, load};
use crate::nginx::Nginx;

/// Sessions short enough for many to end within a test.
const BRISK: &str = "--surge think-min=0.05,think-max=0.2,gap-scale=0.02,pages=2";

#[test]
fn every_request_of_a_model_finds_its_file() {
    for model in [
        "surge --total-size 3MB --mean-size 4KB --seed 5",
        "specweb99 --total-size 10MB",
        "one-packet",
    ] {
        let nginx = Nginx::start("");
        write(model, nginx.file("set"));
        let (plain, http2) = (nginx.url("/set/"), nginx.http2_url("/set"));
        let mut scheduled = 0;
        for flags in [
            format!("{plain} -R 200"),
            format!("{plain} -R 200 -c 4 -t 2"),
            format!("{plain} -c 2"),
            format!("{http2} -R 200 --http2 --pipeline 4"),
        ] {
            let result = load(&format!("{flags} -d 300ms --workload {model}"));
            assert!(result.scheduled > 0);
            assert_all_good(&result, result.scheduled);
            scheduled += result.scheduled;
        }
        assert_eq!(nginx.into_log().len() as u64, scheduled, "{model}");
    }
}

#[test]
fn threads_and_shards_make_the_same_requests_pages_and_sessions() {
    let run = |parts: &[&str]| {
        let server = Scripted::answering(OK);
        let flags = format!("{} --workload surge {BRISK} -R 300 -d 1s", server.url());
        let results = parts.iter().map(|part| load(&format!("{flags} {part}")));
        let merged = results.reduce(|mut all, part| all.merge(&part).map(|()| all).unwrap());
        let (result, requests) = (merged.unwrap(), server.requests());
        assert_all_good(&result, requests.len() as u64);
        assert_eq!(result.pages.latency.count(), result.pages.started);
        assert_eq!(result.sessions.completed, result.sessions.started);
        assert!(result.connections.established > result.sessions.started);
        let lines = requests.iter().map(|request| request[..21].to_owned());
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        (lines, result.pages.started, result.sessions.started)
    };
    let whole = run(&[""]);
    let (lines, pages, sessions) = &whole;
    assert!(0 < *sessions && sessions < pages && *pages < lines.len() as u64);
    assert!(lines.iter().collect::<HashSet<_>>().len() > 10);
    assert_eq!(run(&["-t 3 --driver epoll"]), whole);
    assert_eq!(run(&["--shard 0/2", "--shard 1/2"]), whole);
}

#[test]
fn a_server_that_never_answers_holds_no_user_back() {
    for driver in DRIVERS {
        let flags = format!("--workload surge {BRISK} -R 100 -d 500ms --driver {driver}");
        let answered = load(&format!("{} {flags}", Scripted::answering(OK).url()));
        let silent = Scripted::start(|client| while client.request().is_some() {});
        let result = load(&format!("{} {flags} --timeout 2s", silent.url()));
        assert_eq!(result.outcomes.timed_out, answered.scheduled);
        assert_eq!(silent.requests().len() as u64, answered.scheduled);
        assert_eq!(result.pages.started, answered.pages.started);
        assert_eq!(result.pages.completed + result.sessions.completed, 0);
    }
}

#[test]
fn a_user_closes_its_connections_when_it_leaves() {
    let server = Scripted::answering(OK);
    let flags = format!("{} --workload surge {BRISK} -R 200 -d 3s", server.url());
    let connections = load(&flags).connections;
    assert!(connections.peak_open < connections.established / 2);
}

#[test]
fn settings_that_would_do_nothing_are_refused() {
    let server = Scripted::answering(OK);
    for (flags, reason) in [
        ("--mean-size 1KB", "surge and one-packet"),
        ("--workload specweb99 --surge zipf=2", "workload surge"),
        ("--workload one-packet --total-size 1MB", "--total-size"),
        ("--workload surge --surge zip=2", "the names are"),
        ("--workload surge --surge pages=NaN", "from 1 to 1000"),
        ("--workload surge --total-size 1KB", "the nearest"),
        ("--workload surge --requests-per-conn 2", "of its own"),
        ("--workload surge -X POST", "cannot be used with"),
    ] {
        let output = command(&format!("{} {flags}", server.url())).output();
        let output = output.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(said.contains(reason), "{said}");
    }
    assert!(server.requests().is_empty());
}
