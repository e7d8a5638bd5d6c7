//! The built-in studies, against the real peers and generators.

use highwater_lab::analysis::finding::{Figures, samples};
use highwater_lab::results::study::StudyResult;

use crate::harness::Study;

const BRIEFLY: &str = "--repeats 1 --set warmup=0";

#[track_caller]
fn expect_good_replies(record: &StudyResult, runs: usize) {
    assert_eq!(record.runs.len(), runs, "{:?}", record.notices);
    for run in &record.runs {
        assert!(run.cpu_per_request_s() > Some(0.0), "{}", run.contender);
    }
}

#[test]
fn each_is_listed_and_all_of_its_points_are_valid() {
    let study = Study::new("");
    let listed = study.run("--list");
    assert_eq!((listed.status, &*listed.stderr), (Some(0), ""));
    let list = listed.stdout;
    let names: Vec<&str> = list.lines().filter_map(|l| l.split(' ').next()).collect();
    for name in ["peers", "overload", "generators", "wan-peers", "papers"] {
        assert!(names.contains(&name), "{list}");
    }
    assert_eq!(study.run("papers --quick --dry-run").status, Some(0));
    for name in names {
        let ended = study.run(&format!("{name} --dry-run"));
        assert_eq!((ended.status, &*ended.stderr), (Some(0), ""));
    }
}

#[test]
fn every_contender_of_peers_serves_the_same_file() {
    let record = Study::new("").measure(&format!("peers --case 6kb -d 500ms {BRIEFLY}"));
    expect_good_replies(&record, 9);
    assert!(record.runs[0].measured.counters.is_some());
    for run in &record.runs {
        let load = run.measured.load.as_ref().unwrap();
        let reply_bytes = load.bytes.received / load.outcomes.replies();
        assert!((6000..6500).contains(&reply_bytes), "{}", run.contender);
        assert!(load.outcomes.status.is_empty(), "{}", run.contender);
    }
}

#[test]
fn every_contender_of_overload_serves() {
    let part = "--case 1b --set rate=100 --set timeout=20s --set cpu_share=50% \
        --set listen_queue=16 --set accept_count=1";
    let record = Study::new("").measure(&format!("overload {part} -d 100ms {BRIEFLY}"));
    expect_good_replies(&record, 12);
}

#[test]
fn every_proxy_reaches_the_back_end_at_a_share_of_its_stated_capacity() {
    let part = "--case app-8x20ms --set rate=0.1x --set timeout=20s --set law=constant";
    let record = Study::new("").measure(&format!("overload {part} -d 200ms {BRIEFLY}"));
    expect_good_replies(&record, 7);
    for run in &record.runs {
        assert_eq!(run.rate.unwrap().per_second, 40.0);
        let admitted = run.measured.backend_counters.as_ref().unwrap()["admitted"].as_u64();
        assert!(admitted >= Some(run.good_replies()), "{}", run.contender);
    }
}

#[test]
fn every_contender_of_traffic_serves_over_both_protocols() {
    let part = "--case tails --set pages=100 --set timeout=20s --set queue_timeout=20s";
    let record = Study::new("").measure(&format!("traffic {part} -d 300ms {BRIEFLY}"));
    expect_good_replies(&record, 6);
}

#[test]
fn every_contender_of_wan_peers_serves_surge_behind_the_link() {
    let part = "--case 4g --set rate=40 --set timeout=60s --set total_size=5MB --set sendfile=on";
    let record = Study::new("").measure(&format!("wan-peers {part} -d 500ms {BRIEFLY}"));
    expect_good_replies(&record, 6);
    for run in &record.runs {
        let load = run.measured.load.as_ref().unwrap();
        assert_eq!(load.outcomes.failed(), 0, "{}", run.contender);
        assert!(load.link.as_ref().unwrap().counters.receive_s().is_some());
    }
}

#[test]
fn every_generator_is_counted() {
    let study = Study::new("");
    let part = format!("--only highwater-lab,wrk,httperf -d 1s {BRIEFLY}");
    study.measure(&format!("generators --case keep-alive {part}"));
    let record = study.measure(&format!(
        "generators --case connections --set rate=50 {part}"
    ));
    expect_good_replies(&record, 4);
    assert!(record.runs[2..].iter().all(|run| run.good_replies() <= 50));
}

#[test]
fn the_smoke_form_of_papers_serves_in_every_case_and_has_a_row_for_every_finding() {
    let study = Study::new("");
    let ended = study.run("papers --smoke");
    ended.expect(0, "Wrote papers-smoke-results/report.html");
    let table = study.read("papers-smoke-results/findings.md");
    for (paper, name, last) in [
        (1, "select-servers", 'g'),
        (2, "accept-limit", 'd'),
        (3, "idle-connections", 'd'),
        (4, "wan", 'h'),
        (5, "scalability", 'e'),
    ] {
        for letter in 'a'..=last {
            assert!(table.contains(&format!("| {paper}{letter} |")), "{table}");
        }
        let path = study.path(&format!("papers-smoke-results/{name}/results.json"));
        let record = StudyResult::read(&path).unwrap();
        assert!(
            !ended.stderr.contains("left out, since"),
            "{}",
            ended.stderr
        );
        for run in &record.runs {
            assert!(run.good_replies() > 0, "{} in {}", run.contender, run.case);
        }
        let figures = Figures::with(&record.figures).unwrap();
        let samples = samples(&record);
        for figure in record.figures.keys() {
            let mut values = samples.iter().flat_map(|one| one.spread(&figures, figure));
            assert!(values.next().is_some(), "no run of {name} has {figure}");
        }
    }
    for (id, verdict) in [("1g", "not measurable"), ("5b", "undecided")] {
        let mut rows = table.lines();
        let row = rows.find(|row| row.starts_with(&format!("| {id} |")));
        assert!(row.unwrap().ends_with(&format!("**{verdict}** |")), "{id}");
    }
    assert!(table.contains("n=1 (too few repeats)"), "{table}");
    assert!(
        study
            .read("papers-smoke-results/charts/5a.svg")
            .contains("fork/static")
    );
    study
        .run("papers --smoke")
        .expect(0, "scalability: Runs to make: 0,");
}
