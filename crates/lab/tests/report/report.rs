use std::fs;

use highwater_lab::results::Limit;

use crate::lab::{Lab, assert_has};
use crate::made_up;

/// The page's text, with a space wherever there was markup.
fn words(html: &str) -> String {
    let text = html
        .split('<')
        .filter_map(|piece| Some(piece.split_once('>')?.1));
    text.flat_map(str::split_whitespace)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn sweeps_are_overlaid_with_their_peaks_and_what_they_kept() {
    let lab = Lab::new();
    made_up::sweep(&lab.path("a.json"), "steady", 4000, [99, 98]);
    made_up::sweep(&lab.path("b.json"), "brittle", 2000, [40, 0]);
    lab.succeeds("report a.json b.json --svg charts");
    assert_has(
        &words(&lab.read("report.html")),
        &[
            "steady 4,000/s 99.0% 98.0%",
            "brittle 2,000/s 40.0% 0%",
            "timed out: 80000",
        ],
    );
    assert_has(
        &words(&lab.read("charts/goodput.svg")),
        &["ideal", "steady: 3,920 at 16,000", "brittle: 800 at 4,000"],
    );
    for chart in ["errors", "p50", "p99"] {
        assert_has(
            &lab.read(&format!("charts/{chart}.svg")),
            &["steady", "brittle"],
        );
    }
}

#[test]
fn a_sweep_opens_with_the_highest_rate_that_meets_its_requirements() {
    let lab = Lab::new();
    // The p99 is 27 to 33 ms at 1,000 a second, and grows with the rate.
    for (requirements, conclusion) in [
        (
            &["p99<20ms"][..],
            "The highest rate that meets p99&lt;20ms is 400/s (at 700/s, p99&lt;20ms was not met: 21.0ms). Goodput peaks at 1,000/s, and is 50.1% of that at 2 times the load.",
        ),
        (
            &["p10<1s"],
            "is 1,000/s (at 2,000/s, goodput was only 25.0% of the load)",
        ),
        (
            &["p50<3s", "errors<80%"],
            "is 2,000/s, the highest that was offered",
        ),
        (&["p99<1ms"], "No rate that was offered meets"),
    ] {
        made_up::repeated_sweep(
            &lab.path("a.json"),
            &[400, 700, 1000, 2000],
            1000,
            requirements,
        );
        lab.succeeds("report a.json");
        assert_has(&words(&lab.read("report.html")), &[conclusion]);
    }
}

#[test]
fn two_results_of_one_name_stay_apart() {
    let lab = Lab::new();
    made_up::sweep(&lab.path("before.json"), "app", 1000, [0, 0]);
    made_up::sweep(&lab.path("after.json"), "app", 2000, [0, 0]);
    lab.succeeds("report before.json after.json");
    assert_has(
        &words(&lab.read("report.html")),
        &["app (before) 1,000/s", "app (after) 2,000/s"],
    );
}

#[test]
fn a_version_in_a_name_is_not_taken_for_an_extension() {
    let lab = Lab::new();
    made_up::sweep(&lab.path("v1.24"), "app", 1000, [0, 0]);
    made_up::sweep(&lab.path("v1.25"), "app", 2000, [0, 0]);
    lab.succeeds("report v1.24 v1.25");
    assert_has(
        &words(&lab.read("report.html")),
        &["app (v1.24) 1,000/s", "app (v1.25) 2,000/s"],
    );
}

#[test]
fn replies_that_came_after_the_run_do_not_raise_the_peak() {
    let lab = Lab::new();
    fs::create_dir(lab.path("app")).unwrap();
    made_up::load(500, 500, 1)
        .write(&lab.path("app/1.json"))
        .unwrap();
    let mut filling = made_up::load(1200, 1200, 900);
    filling
        .intervals
        .rows
        .iter_mut()
        .for_each(|row| row.replies = 1000);
    filling.write(&lab.path("app/2.json")).unwrap();
    lab.succeeds("report app");
    assert_has(
        &words(&lab.read("report.html")),
        &["app 1,000/s not reached"],
    );
}

#[test]
fn a_study_gets_ratios_for_one_load_and_curves_for_several() {
    let lab = Lab::new();
    made_up::study(&lab.path("study.json"), 10.0);
    lab.succeeds("report study.json -o out.html --svg .");
    assert_has(
        &words(&lab.read("out.html")),
        &[
            "peer listen_queue=8 30.0 µs",
            "peer listen_queue=8 3.00× (3.00 to 3.00), more",
            "“ours” is better in 2 of 2 cases",
            "At 1x, ours has 2.00× (2.00 to 2.00) the replies per CPU-second of the best peer, peer listen_queue=4, n=5: more.",
            "at 1x at 2x at 4x at 10x ours 100% 100% 100% 100%",
        ],
    );
    assert_has(&words(&lab.read("cost-cpu.svg")), &["30.0 µs · 3.00×"]);
    assert_eq!(
        lab.read("overload-goodput.svg")
            .matches(r#"class="series""#)
            .count(),
        12
    );
}

#[test]
fn a_load_is_drawn_over_time_with_its_generators_warning() {
    let lab = Lab::new();
    let mut load = made_up::load(100, 80, 5);
    load.generator
        .warn(Limit::Cpu, "The generator ran out of CPU.".into());
    load.write(&lab.path("run.json")).unwrap();
    lab.succeeds("report run.json");
    assert_has(
        &words(&lab.read("report.html")),
        &[
            "At an offered load of 100/s, goodput was 80.0/s with a p99 of 15.0 ms, and 20.0% of the requests failed (timed out).",
            "Errors by kind Requests timed out run 1,000 200 (20.0%)",
            "Goodput over time",
            "run: 84.0 at 0.50",
            "run: 15.0 ms at 99%",
            "ran out of CPU",
        ],
    );
}

#[test]
fn a_run_with_no_reply_still_draws() {
    let lab = Lab::new();
    made_up::load(100, 0, 0)
        .write(&lab.path("run.json"))
        .unwrap();
    lab.succeeds("report run.json");
    let html = lab.read("report.html");
    assert_has(&words(&html), &["timed out: 1000"]);
    assert!(!html.contains("NaN") && !html.contains("inf"));
}

#[test]
fn a_bad_file_is_named_and_nothing_is_written() {
    let lab = Lab::new();
    made_up::sweep(&lab.path("good.json"), "good", 1000, [0, 0]);
    let good = lab.read("good.json");
    for (text, reason) in [
        ("<html>", "it is a report, and not a JSON result"),
        (&good[..good.len() / 2], "not a JSON result"),
        ("{}", "not written by"),
        (
            &good.replace(r#""version": 1"#, r#""version": 7"#),
            "version 7",
        ),
    ] {
        fs::write(lab.path("bad.json"), text).unwrap();
        assert_has(
            &lab.fails(2, "report good.json bad.json"),
            &["bad.json", reason],
        );
    }
    assert_has(
        &lab.fails(2, "report missing.json"),
        &["missing.json", "No such file"],
    );
    for flag in ["-o", "--markdown"] {
        let refusal = lab.fails(2, &format!("report good.json {flag} good.json"));
        assert_has(&refusal, &["named like a result"]);
    }
    assert_eq!(lab.read("good.json"), good);
    assert!(!lab.path("report.html").exists());
}
