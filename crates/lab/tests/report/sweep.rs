//! Sweeps of the lab's own back end, whose capacity is known.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use highwater_lab::analysis::curve::{self, Kept};
use highwater_lab::results::sweep::SweepResult;
use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Lab, assert_has};

/// Killed when dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts a back end, and gives its URL.
fn backend(lab: &Lab, flags: &str) -> (Running, String) {
    let mut command = lab.command(&format!("backend --listen 127.0.0.1:0 {flags}"));
    let mut running = Running(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut line = String::new();
    BufReader::new(running.0.stderr.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    let port = line.split("127.0.0.1:").nth(1).expect(&line);
    let port = port.split(|c: char| !c.is_ascii_digit()).next().unwrap();
    (running, format!("http://127.0.0.1:{port}/"))
}

fn record(lab: &Lab, name: &str) -> SweepResult {
    SweepResult::from_json(&lab.read(name)).unwrap()
}

#[test]
fn the_search_saturates_a_server_and_goes_on_to_four_times_its_peak() {
    let lab = Lab::new();
    // At most 200 replies a second, however fast the machine is.
    let (_backend, url) = backend(&lab, "--workers 4 --service-time 20ms --queue 8");
    let summary = lab.succeeds(&format!(
        "sweep {url} -d 500ms --warmup 100ms --timeout 60s --settle 0s"
    ));
    assert_has(
        &summary,
        &["Peak goodput Kept at 2x Kept at 4x\n127.0.0.1:"],
    );
    let record = record(&lab, "sweep.json");
    let steps = curve::steps(&record);
    assert!(record.complete);
    assert!(steps.iter().any(|step| !step.kept_up()), "{steps:?}");
    assert!(
        curve::peak(&steps) > 0.0 && curve::peak(&steps) < 400.0,
        "{steps:?}"
    );
    assert!(
        steps.iter().any(|step| step.generator_saturated)
            || curve::kept(&steps, 4.0) != Kept::NotReached,
        "{steps:?}"
    );
    assert_has(
        &lab.read("sweep.html"),
        &["ideal", "status 503", "p99.9", &url],
    );
}

#[test]
fn given_rates_run_in_rounds_and_no_earlier_sweep_is_overwritten() {
    let lab = Lab::new();
    let (_backend, url) = backend(&lab, "--service-time 1ms");
    let flags = "-d 200ms --warmup 0s --timeout 60s --settle 0s";
    lab.succeeds(&format!(
        "sweep {url} {flags} --rates 50,20 --repeats 2 --name first"
    ));
    lab.succeeds(&format!("sweep {url} {flags} --rates 20,50 --name second"));
    let runs = record(&lab, "sweep.json").runs;
    let counts: Vec<_> = runs
        .iter()
        .map(|run| (run.rate, run.load.outcomes.good))
        .collect();
    assert_eq!(counts, [(50.0, 10), (20.0, 4), (50.0, 10), (20.0, 4)]);

    lab.succeeds("report sweep.json sweep-2.json");
    assert_has(&lab.read("report.html"), &["first", "second"]);
    assert_has(
        &lab.succeeds("compare sweep.json sweep-2.json"),
        &["Peak goodput", "Goodput at 20.0/s"],
    );
}

#[test]
fn a_requirement_gives_the_highest_rate_that_meets_it_or_status_1() {
    let lab = Lab::new();
    // It holds 16 requests and takes 100 ms for each, so it cannot refuse any of the first step's
    // 2, and must refuse some of the second step's 200.
    let (_backend, url) = backend(&lab, "--workers 8 --queue 8 --service-time 100ms");
    let sweep = format!("sweep {url} -d 200ms --warmup 0s --timeout 60s --settle 0s");
    let summary = lab.succeeds(&format!("{sweep} --rates 10,1k --require errors=0"));
    assert_has(
        &summary,
        &["The highest rate that meets errors=0 is 10.0/s (at 1,000/s, errors=0 was not met"],
    );
    assert_eq!(record(&lab, "sweep.json").requirements, ["errors=0"]);
    lab.fails(1, &format!("{sweep} --rates 10 --require 'p99<50ms'"));
    assert_has(
        &lab.read("sweep-2.html"),
        &["No rate that was offered meets"],
    );
}

#[test]
fn a_scenario_is_swept_with_a_requirement_on_one_step_and_reported_by_step() {
    let lab = Lab::new();
    let (_backend, url) = backend(&lab, "--service-time 1ms");
    let scenario = r#"
        [[group]]
        name = "<b>shop"
        rate = 1
        step = [{ name = "home", path = "/" }, { name = "pay", path = "/", expect-status = "201" }]
    "#;
    std::fs::write(lab.path("shop.toml"), scenario).unwrap();
    let sweep = format!(
        "sweep {url} --scenario shop.toml --rates 40,80 -d 1s --warmup 0s -T 60s --settle 0s"
    );
    assert_has(
        &lab.fails(2, &format!("{sweep} --require hmoe:errors=0")),
        &["shop/home"],
    );
    let summary = lab.succeeds(&format!("{sweep} --require home:errors=0"));
    assert_has(&summary, &["meets home:errors=0 is 80.0/s"]);
    let page = lab.read("sweep.html");
    assert_has(
        &page,
        &[
            "Groups and steps",
            ">&lt;b&gt;shop/home</th>\n<td>40</td>",
            "shop/pay",
        ],
    );

    lab.succeeds(&format!(
        "load {url} --scenario shop.toml -R 20 -d 1s -T 60s --json a.json"
    ));
    assert_has(
        &lab.succeeds("compare a.json a.json"),
        &["Goodput of <b>shop/home 10.0 10.0"],
    );
}

#[test]
fn ctrl_c_keeps_the_finished_steps() {
    let lab = Lab::new();
    let (_backend, url) = backend(&lab, "--service-time 1ms");
    let line = format!(
        "sweep {url} --rates 50,60 -d 200ms --warmup 0s --timeout 60s --settle 1h -o part.html"
    );
    let mut sweep = Running(
        lab.command(&line)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut progress = BufReader::new(sweep.0.stderr.take().unwrap());
    assert!(
        progress
            .by_ref()
            .lines()
            .any(|line| line.unwrap().trim_start().starts_with("50.0"))
    );
    kill_process(Pid::from_child(&sweep.0), Signal::INT).unwrap();
    assert_eq!(sweep.0.wait().unwrap().code(), Some(1));
    let record = record(&lab, "part.json");
    assert_eq!((record.complete, record.runs.len()), (false, 1));
    assert_has(&lab.read("part.html"), &["ended early"]);
}

#[test]
fn a_sweep_that_could_say_nothing_does_not_begin() {
    let lab = Lab::new();
    let (_backend, url) = backend(&lab, "--service-time 1ms");
    assert_has(
        &lab.fails(1, &format!("sweep {url} --expect-status 204 --timeout 60s")),
        &["no good reply", "status 200"],
    );
    assert_has(
        &lab.fails(2, &format!("sweep {url} -o nowhere/out.html")),
        &["cannot write nowhere/out.html"],
    );
    assert_has(
        &lab.fails(2, &format!("sweep {url} -o out.json")),
        &["both go to"],
    );
    assert_has(
        &lab.fails(2, &format!("sweep {url} --shard 0/2")),
        &["--shard"],
    );
    assert!(!lab.path("sweep.json").exists() && !lab.path("sweep.html").exists());
}

#[test]
fn a_sweep_replaces_neither_an_input_nor_a_file_that_was_not_named() {
    let lab = Lab::new();
    let (_backend, url) = backend(&lab, "--service-time 1ms");
    std::fs::write(lab.path("z.json"), "mine").unwrap();
    for (flags, words) in [
        ("-o z.html", "z.json exists"),
        ("--json z.json --body-file ./z.json", "z.json is an input"),
    ] {
        assert_has(&lab.fails(2, &format!("sweep {url} {flags}")), &[words]);
        assert_eq!(lab.read("z.json"), "mine");
    }
}
