//! `micro`, and `report` and `compare` on its results.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use highwater_lab::micro::trend;
use highwater_lab::results::micro::{MicroResult, Trend};
use tempfile::TempDir;

use crate::harness::{LAB, OK, Scripted, lab, text_of, wait_until};
use crate::nginx::Nginx;

/// `/tmp` may be in memory, where no read is cold.
fn on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn record_of(output: &Output) -> MicroResult {
    let record = MicroResult::from_json(&String::from_utf8_lossy(&output.stdout));
    record.unwrap_or_else(|_| panic!("{}", text_of(output)))
}

fn entries(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}

#[test]
fn every_benchmark_gives_a_series_and_a_plot() {
    let (nginx, scratch, saved) = (Nginx::start(""), on_disk(), on_disk());
    let (url, dir) = (nginx.url("/ok"), scratch.path().display());
    let flags = format!("micro --smoke --url {url} --dir {dir} --json - --output one.html");
    // Nothing on the PATH: no compiler is needed.
    let output = lab(&flags).current_dir(&saved).env("PATH", "").output();
    let output = output.unwrap();
    let record = record_of(&output);
    assert_eq!(entries(scratch.path()), 0);
    assert_eq!(nginx.into_log().len(), 65);

    let names = "http fork/static fork/dynamic fork/bind-now memory/static memory/thread \
        end/dynamic end/thread thread exec/fork-static exec/vfork-dynamic exec/spawn-static \
        socket/ipv4 bind/ipv4 connect/ipv4 mmap touch event/epoll event/epoll-level event/poll \
        event/select event/rtsig event/hybrid create open list";
    let report = fs::read_to_string(saved.path().join("one.html")).unwrap();
    for name in names.split(' ') {
        let series = record.get(name);
        let series = series.unwrap_or_else(|| panic!("{name}: {:?}", record.notices));
        assert!(series.points.len() >= 6 && series.points.iter().all(|at| at.value > 0.0));
        assert!(report.contains(&format!(r#"data-series="{name}: {}""#, series.verdict)));
    }
    // A container may lack these, and must then say so.
    for name in [
        "connect/ipv6",
        "event/uring",
        "read/alone",
        "read/competing",
    ] {
        let excused = record.notices.iter().any(|text| text.starts_with(name));
        assert!(record.get(name).is_some() || excused, "{name}");
    }
    let bytes = |name| record.get(name).unwrap().median;
    assert!(bytes("memory/static") < bytes("memory/dynamic"));

    // Another kernel, on which everything takes twice as long.
    for (file, factor, kernel) in [("a.json", 1.0, "Linux A"), ("b.json", 2.0, "Linux <b>")] {
        let mut other = record.clone();
        other.machine.kernel = kernel.into();
        for series in &mut other.series {
            series.median = 1.02 * factor;
            series.repeats = [1.0, 1.01, 1.02, 1.03, 1.04].map(|x| x * factor).into();
        }
        let json = serde_json::to_string(&other).unwrap();
        fs::write(saved.path().join(file), json).unwrap();
    }
    let run = |words| text_of(&lab(words).current_dir(&saved).output().unwrap());
    let compared = run("compare a.json b.json");
    let row = compared.lines().find(|line| line.starts_with("mmap"));
    assert!(row.is_some_and(|row| row.contains("2.00×") && row.contains("worse")));
    assert!(compared.contains("Linux A") && compared.contains("Linux <b>"));
    run("report a.json b.json --svg charts");
    let chart = fs::read_to_string(saved.path().join("charts/mappings-mmap.svg")).unwrap();
    assert!(chart.contains("mmap (a)") && chart.contains("mmap (b)"));
}

#[test]
fn a_limit_cuts_a_benchmark_short_and_is_named() {
    for (limit, benchmark, series, most, cause) in [
        ("--nofile=100", "socket", "connect/ipv4", 25, "descriptors"),
        ("--fsize=1000000", "mmap", "touch", 122, "a file's size"),
    ] {
        let words = [limit, LAB, "micro", benchmark, "--smoke", "--json=-"];
        let output = Command::new("prlimit").args(words).output().unwrap();
        let record = record_of(&output);
        let series = record.get(series).unwrap();
        assert!(series.largest_n() <= most && series.cut_short.as_ref().unwrap().contains(cause));
        assert!(output.status.success() && text_of(&output).contains("was cut short at"));
    }
}

#[test]
fn a_server_that_drops_idle_connections_cuts_http_short() {
    let server = Scripted::start(|client| {
        client.request();
        client.send(OK);
    });
    let flags = format!("micro http --smoke --json - --url {}", server.url());
    let record = record_of(&lab(&flags).output().unwrap());
    assert!(
        record.notices[0].contains("the server closed"),
        "{record:?}"
    );
}

#[test]
fn a_killed_run_leaves_no_files() {
    let scratch = on_disk();
    let dir = scratch.path().display();
    let mut run = lab(&format!("micro directory -q --dir {dir}"))
        .spawn()
        .unwrap();
    wait_until(|| {
        let mut made = fs::read_dir(&scratch).unwrap().flatten();
        made.any(|entry| entry.path().join("highwater-scratch/00000010.jpg").exists())
    });
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until(|| entries(scratch.path()) == 0);
}

#[test]
fn a_later_run_removes_an_abandoned_directory_and_no_other() {
    let scratch = on_disk();
    for path in [
        "highwater-micro-x/highwater-scratch/1",
        "highwater-micro-mine/1",
    ] {
        fs::create_dir_all(scratch.path().join(path)).unwrap();
    }
    let flags = format!("micro directory --smoke --dir {}", scratch.path().display());
    assert!(lab(&flags).output().unwrap().status.success());
    assert_eq!(entries(scratch.path()), 1);
    assert!(scratch.path().join("highwater-micro-mine/1").exists());
}

#[test]
fn a_killed_run_leaves_no_processes() {
    use std::os::unix::process::CommandExt;
    let mut command = lab("micro fork -q");
    let mut run = command
        .process_group(0)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let group = run.id().to_string();
    let alive = || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let stats =
            processes.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
        let is_ours = |stat: &String| {
            let fields: Vec<_> = stat.rsplit(") ").next().unwrap().split(' ').collect();
            fields[0] != "Z" && fields[2] == group
        };
        stats.filter(is_ours).count()
    };
    wait_until(|| alive() > 20);
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until(|| alive() == 0);
}

#[test]
fn a_verdict_follows_the_shape_and_not_the_noise() {
    type Shape = fn(f64) -> f64;
    let shapes: [(Shape, _); 8] = [
        (|_| 5.0, Trend::Flat),
        (|n| 5.0 + (n * 2.0).sin() * 0.4, Trend::Flat),
        (|n| n, Trend::Linear),
        (|n| 3.0 + n + (n * 2.0).sin(), Trend::Linear),
        (|n| 5.0 + n / 4.0, Trend::Unclear),
        (|n| 5.0 + (n * 2.0).sin() * 4.0, Trend::Unclear),
        (|n| if n > 14.0 { 50.0 } else { 5.0 }, Trend::Unclear),
        (|n| 20.0 - n, Trend::Unclear),
    ];
    for (shape, verdict) in shapes {
        let points: Vec<_> = (1..=16).map(f64::from).map(|n| (n, shape(n))).collect();
        assert_eq!(trend::judge(&points).0, verdict, "{points:?}");
        assert_eq!(trend::judge(&points[..5]).0, Trend::Unclear);
    }
}
