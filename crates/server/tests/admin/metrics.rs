//! `/metrics` as Prometheus reads it, and the manual's account of every name.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::observed::*;

const MANUAL: &str = include_str!("../../../../docs/server/observing.md");

#[test]
fn promtool_finds_no_fault() {
    for flags in ["--workers 2", "--model fork"] {
        let observed = Observed::start(flags);
        observed.server.get("/small").is(200);
        let mut promtool = Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("promtool is installed");
        promtool
            .stdin
            .take()
            .unwrap()
            .write_all(&observed.get("/metrics").is(200).body)
            .unwrap();
        let output = promtool.wait_with_output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[test]
fn the_samples_say_what_happened() {
    let observed = Observed::start("--workers 1 --target-delay 20ms --accept-count 7");
    let mut client = observed.server.connect();
    client.get("/small").is(200);
    client.get("/small").is(200);
    observed.server.get("/missing").is(404);
    observed.shows("/total/connections/closed", 1);
    observed.shows("/total/latency/count", 3);
    let reply = observed.get("/metrics");
    reply.has("content-type", "text/plain; version=0.0.4; charset=utf-8");
    let text = reply.text();
    for sample in [
        r#"responses_total{code="200"} 2"#,
        r#"responses_total{code="404"} 1"#,
        r#"response_duration_seconds_bucket{le="+Inf"} 3"#,
        r#"worker_responses_total{worker="0"} 3"#,
        r#"refusals_total{reason="waited_too_long"} 0"#,
        "connections_accepted_total 2",
        "connections_open 1",
        "connection_duration_seconds_count 1",
        "accept_limit 7",
        "target_delay_seconds 0.02",
        "ready 1",
    ] {
        assert!(
            text.contains(&format!("\nhighwater_{sample}\n")),
            "{sample} is not in\n{text}"
        );
    }
}

#[test]
fn the_manual_lists_every_metric_and_no_other() {
    let reply = Observed::start("--workers 1").get("/metrics");
    let text = reply.text();
    let names = |text: &str, prefix: &str| {
        let rest = text.lines().filter_map(|line| line.strip_prefix(prefix));
        let mut names: Vec<String> = rest
            .map(|rest| rest.split([' ', '`', '{']).next().unwrap().into())
            .collect();
        names.sort();
        names
    };
    assert_eq!(
        names(&text, "# TYPE highwater_"),
        names(MANUAL, "| `highwater_")
    );
}

#[test]
fn the_manual_lists_every_key() {
    let mut stats = Observed::start("--workers 1").stats();
    let total = stats["total"].take();
    for key in [paths(&stats), paths(&total)].concat() {
        assert!(
            MANUAL.contains(&format!("`{key}`")),
            "{key} is not in the manual"
        );
    }
}

fn paths(object: &Value) -> Vec<String> {
    let within = |(key, value): (&String, &Value)| match value {
        Value::Object(_) if key != "settings" && key != "responses" => paths(value)
            .iter()
            .map(|path| format!("{key}.{path}"))
            .collect(),
        _ => vec![key.clone()],
    };
    object
        .as_object()
        .unwrap()
        .iter()
        .flat_map(within)
        .collect()
}
