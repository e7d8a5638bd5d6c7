//! `--link` and `--probe` on `load` and `sweep`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use highwater_lab::probe::Stacks;
use highwater_lab::results::{Breakdown, RunResult};

use crate::harness::{LAB, shell, web_server};

fn load(flags: &str) -> RunResult {
    let json = shell(&format!("$LAB load --json - -q --timeout 60s {flags}")).success();
    RunResult::from_json(&json).unwrap()
}

#[test]
fn a_mixed_population_has_both_latencies() {
    let server = web_server("127.0.0.1");
    let result = load(&format!(
        "http://{server}/100 -R 100 -d 1s --requests-per-conn 1 --link '50% rtt=10ms, 50% rtt=400ms'"
    ));
    assert_eq!(result.outcomes.good, 100);
    let latency = |percent| result.latency.whole.percentile(percent).unwrap();
    assert!(latency(1.0) >= Duration::from_millis(20));
    assert!(latency(70.0) >= Duration::from_millis(799));
    let link = result.link.unwrap();
    assert!(
        link.relayed && link.counters.client_packets > 0 && link.counters.receive_s().is_none()
    );
}

#[test]
fn the_load_s_many_source_addresses_work_behind_a_link() {
    let server = web_server("127.0.0.1");
    // A shard leaves the usual address after its share of 4,096 connections.
    let result = load(&format!(
        "http://{server}/1 -R 6400 -d 1s --shard 63/64 --requests-per-conn 1 --link rtt=2ms"
    ));
    assert_eq!((result.outcomes.good, result.scheduled), (100, 100));
}

#[test]
fn a_probe_tells_how_each_part_is_known() {
    let (server, pid) = (web_server("127.0.0.1"), std::process::id());
    for (link, receiving) in [
        ("", "not available"),
        ("--link dsl --coalesce 1ms", "estimated"),
    ] {
        let result = load(&format!(
            "http://{server}/5000 -R 100 -d 1s --probe {pid} {link}"
        ));
        let usage = result.server.as_ref().unwrap();
        assert!(usage.cpu_s > 0.0 && usage.peak_memory_bytes > 0);
        let breakdown = Breakdown::of(usage, &result).unwrap();
        assert!(breakdown.parts[3].basis.starts_with(receiving));
        assert!(breakdown.total_s() * 100.0 >= usage.cpu_s * 0.999);
    }
    let text = shell(&format!(
        "$LAB load http://{server}/1 -R 20 -d 1s -T 60s --probe {pid}"
    ));
    assert!(text.success().contains("Server CPU per good reply"));
}

#[test]
fn socket_writes_are_told_apart_where_the_kernel_allows() {
    let mut floor = Command::new(LAB);
    floor.args(["floor", "--listen", "127.0.0.1:0", "--body-size", "1MB"]);
    let mut floor = floor.stderr(Stdio::piped()).spawn().unwrap();
    let greeting = BufReader::new(floor.stderr.take().unwrap()).lines().next();
    let greeting = greeting.unwrap().unwrap();
    let address = greeting.split(' ').find(|word| word.contains("127.0.0.1"));
    let address = address.unwrap().trim_start_matches("http://");
    let result = load(&format!(
        "http://{address} -c 4 -d 1s --probe {}",
        floor.id()
    ));
    floor.kill().unwrap();
    floor.wait().unwrap();

    let usage = result.server.as_ref().unwrap();
    assert_eq!(usage.samples.is_some(), Stacks::on([0]).is_some());
    let breakdown = Breakdown::of(usage, &result).unwrap();
    let total_s = breakdown.total_s() * result.outcomes.good as f64;
    assert!((total_s / usage.cpu_s - 1.0).abs() < 1e-6);
    if let Some(samples) = usage.samples.filter(|it| it.shares().is_some()) {
        assert!(samples.socket_writes > samples.user, "{samples:?}");
    }
    let writes = &breakdown.parts[2];
    assert_eq!(writes.seconds.is_some(), writes.basis.starts_with("estim"));
}

#[test]
fn a_sweep_s_report_draws_the_parts() {
    let (server, pid) = (web_server("127.0.0.1"), std::process::id());
    let dir = tempfile::tempdir().unwrap();
    let steps = shell(&format!(
        "cd '{}' && $LAB sweep http://{server}/1 --rates 20,40 -d 500ms --warmup 0 --settle 0 \
         -T 60s --link dsl --probe {pid} 2>&1",
        dir.path().display()
    ))
    .success();
    let first = steps.lines().find(|line| line.trim().starts_with("20.0"));
    assert!(steps.contains("p99  CPU/reply\n"), "{steps}");
    let times = first
        .unwrap()
        .split(' ')
        .filter(|word| ["ns", "µs", "ms", "s"].contains(word));
    assert_eq!(times.count(), 3, "{steps}");
    let mut files = fs::read_dir(&dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let page = files.find(|path| path.extension().is_some_and(|end| end == "html"));
    let page = fs::read_to_string(page.unwrap()).unwrap();
    for words in [
        r#"data-series="network receive (estimated)""#,
        "by TCP state",
        "not available",
    ] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn mistakes_are_refused_before_any_load() {
    let url = format!("http://{}/1", web_server("::1"));
    for (flags, words) in [
        ("--link 5g", "no profile \"5g\""),
        ("--coalesce 1ms", "--link"),
        ("--link 4g --coalesce soon", "coalesce:"),
        ("--link 4g", "--connect-to"),
        ("--probe 2147483647", "no process"),
    ] {
        shell(&format!("$LAB load '{url}' {flags}")).expect(2, words);
    }
    let result = load(&format!(
        "'{url}' -R 10 -d 200ms --link 4g --connect-to '[fd77::1]'"
    ));
    assert_eq!(result.outcomes.good, 2);
}
