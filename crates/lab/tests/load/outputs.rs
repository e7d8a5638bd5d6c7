//! What the command prints and writes, and its exit status.

use std::fs;
use std::process::Stdio;

use highwater_lab::results::RunResult;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{OK, Scripted, command, result_of, wait_until};

#[test]
fn a_run_writes_its_files_and_its_summary() {
    let (server, directory) = (Scripted::answering(OK), tempfile::tempdir().unwrap());
    let files = "--json r.json --csv r.csv --hgrm r.hgrm -H 'Authorization: Bearer hunter2' \
        -HX-Password:hunter2 --header X-Session-Id:hunter2 --header=X-Auth:hunter2";
    let flags = format!(
        "{} -R 100 -d 500ms --interval 200ms -T 30s --seed 9 {files}",
        server.url()
    );
    let output = command(&flags).current_dir(&directory).output().unwrap();
    assert!(output.status.success());
    let summary = String::from_utf8(output.stdout).unwrap();
    assert!(
        summary.contains("Open loop") && summary.contains("Goodput      100/s"),
        "{summary}"
    );

    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    let result = RunResult::from_json(&read("r.json")).unwrap();
    assert_eq!(
        (result.seed, result.bytes.received),
        (9, 50 * OK.len() as u64)
    );
    assert_eq!(result.bytes.sent, server.requests().concat().len() as u64);
    assert!(result.command.contains(&"--interval".into()) && !read("r.json").contains("hunter2"));
    assert!(result.machine.cpus > 0 && result.generator.cpu_s > 0.0);

    let csv = read("r.csv");
    let starts = [
        "start_s,length_s,due,good,",
        "0.000,0.200,20,20,0,",
        "0.200,0.200,20,",
        "0.400,0.100,10,",
    ];
    assert_eq!(csv.lines().count(), starts.len());
    assert!(
        csv.lines()
            .zip(starts)
            .all(|(line, start)| line.starts_with(start)),
        "{csv}"
    );
    assert!(
        read("r.hgrm").contains(" 1.000000000000         50\n#[Mean"),
        "{}",
        read("r.hgrm")
    );
}

#[test]
fn a_closed_loop_says_what_it_is() {
    let output = command(&format!(
        "{} -d 100ms -T 30s",
        Scripted::answering(OK).url()
    ))
    .output()
    .unwrap();
    assert!(
        String::from_utf8(output.stdout)
            .unwrap()
            .starts_with("Closed loop")
    );
}

#[test]
fn requirements_set_the_exit_status() {
    let (good, busy) = (
        Scripted::answering(OK),
        Scripted::answering("HTTP/1.1 503 \r\nContent-Length: 0\r\n\r\n"),
    );
    for (server, flags, status, line) in [
        (
            &good,
            "--require 'p99<30s' --require errors=0",
            0,
            "errors=0 met: 0",
        ),
        (
            &good,
            "--require 'p99<30s' --require 'goodput>1k'",
            1,
            "goodput>1k NOT met: 100/s",
        ),
        (&busy, "--require 'p99<30s'", 1, "NOT met: no good reply"),
        (&busy, "--require 'errors<1%'", 1, "NOT met: 100%"),
        (&busy, "", 0, "status 503"),
    ] {
        let output = command(&format!("{} -R 100 -d 100ms -T 30s {flags}", server.url()))
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(status), "{flags}");
        assert!(
            String::from_utf8(output.stdout).unwrap().contains(line),
            "{flags}"
        );
    }
}

#[test]
fn an_interrupt_gives_the_result_so_far() {
    for load in ["-R 200 -t 2", "-c 2", "-R 200 --requests-per-conn 3"] {
        let server = Scripted::answering(OK);
        let flags = format!("{} {load} -d 1h -T 1h -q --json -", server.url());
        let lab = command(&flags).stdout(Stdio::piped()).spawn().unwrap();
        wait_until(|| server.requests().len() > 20);
        kill_process(Pid::from_child(&lab), Signal::INT).unwrap();
        let result = result_of(&lab.wait_with_output().unwrap());
        assert!(result.interrupted && result.duration_s < 120.0);
        assert!(
            result.outcomes.good >= 10 && result.outcomes.failed() == 0,
            "{:?}",
            result.outcomes
        );
    }
}

#[test]
fn bad_usage_is_named_before_anything_is_sent_or_overwritten() {
    let (server, directory) = (Scripted::answering(OK), tempfile::tempdir().unwrap());
    fs::write(directory.path().join("old.json"), "kept").unwrap();
    for (flags, reason) in [
        ("-R 0", "not a rate above zero"),
        ("-d soon", "not a duration"),
        ("-c 0", "at least 1"),
        ("-c 2 -t 4", "--connections 4 or more"),
        ("--shard 4/4", "from 0 to N-1"),
        ("--ramp-to 5", "--rate"),
        ("--arrivals poisson", "needs a --rate"),
        ("--burst 5@20s", "outside a --duration"),
        ("--insecure", "need an https URL"),
        ("--http2 -H 'Connection: close'", "HTTP/2 forbids"),
        ("--start-at 5", "already over"),
        ("--source ::1", "not both IPv4"),
        ("--body-file missing", "cannot read missing"),
        ("--csv no/such.csv", "cannot write no/such.csv"),
        ("--csv old.json", "two outputs"),
        ("--require 'p99<50'", "a unit"),
    ] {
        let mut lab = command(&format!("{} --json old.json {flags}", server.url()));
        let output = lab.current_dir(&directory).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{flags}: {error}");
        assert!(error.contains(reason), "{flags}: {error}");
    }
    assert_eq!(
        fs::read_to_string(directory.path().join("old.json")).unwrap(),
        "kept"
    );
    assert!(server.requests().is_empty());
}

#[test]
fn an_output_never_overwrites_an_input() {
    let (server, directory) = (Scripted::answering(OK), tempfile::tempdir().unwrap());
    fs::write(directory.path().join("in"), "/a\n/b\n").unwrap();
    for input in [
        "--workload in",
        "--body-file in",
        "--data-file in -H 'A: {{csv:/a}}'",
    ] {
        let mut lab = command(&format!("{} {input} -d 1ms --csv ./in", server.url()));
        let output = lab.current_dir(&directory).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("is an input"));
    }
    assert_eq!(fs::read(directory.path().join("in")).unwrap(), b"/a\n/b\n");
}

#[test]
fn an_interrupted_run_passes_no_requirement() {
    let server = Scripted::answering(OK);
    let flags = format!("{} -R 200 -d 1h -T 1h --require errors=0", server.url());
    let lab = command(&flags).stdout(Stdio::piped()).spawn().unwrap();
    wait_until(|| server.requests().len() > 2);
    kill_process(Pid::from_child(&lab), Signal::INT).unwrap();
    assert_eq!(lab.wait_with_output().unwrap().status.code(), Some(1));
}

#[test]
fn a_queue_that_drains_after_the_window_meets_no_goodput() {
    let server = Scripted::start(|client| {
        while client.request().is_some() {
            std::thread::sleep(std::time::Duration::from_millis(20));
            client.send(OK);
        }
    });
    let flags = "-c 1 -R 200 -d 200ms -T 30s --require 'goodput>100'";
    let output = command(&format!("{} {flags}", server.url()))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("but replies came at only"));
}
