use std::fs;

use crate::lab::{Lab, assert_has};
use crate::made_up;

#[test]
fn single_loads_are_judged_by_their_intervals() {
    let lab = Lab::new();
    for (name, goodput) in [("a.json", 1000), ("near.json", 1020), ("far.json", 500)] {
        made_up::load(2000, goodput, 5)
            .write(&lab.path(name))
            .unwrap();
    }
    let near = lab.succeeds("compare a.json near.json");
    assert_has(
        &near,
        &[
            "Goodput 1,000 1,020 1.02× (0.92 to 1.13) within the noise *",
            "1.00× too few repeats to tell",
            "* Judged by",
        ],
    );
    let far = lab.succeeds("compare a.json far.json");
    assert_has(&far, &["Goodput 1,000 500 0.50× (0.45 to 0.55) worse *"]);
}

#[test]
fn directories_are_judged_by_their_repeats() {
    let lab = Lab::new();
    for (side, goodputs, latency_ms) in [
        ("a", [900, 950, 1000, 1050], 10),
        ("b", [940, 980, 1020, 1100], 5),
    ] {
        fs::create_dir(lab.path(side)).unwrap();
        for goodput in goodputs {
            made_up::load(2000, goodput, latency_ms)
                .write(&lab.path(&format!("{side}/{goodput}.json")))
                .unwrap();
        }
    }
    let text = lab.succeeds("compare a b");
    assert_has(
        &text,
        &[
            "Goodput 975 1,000 1.03× (0.90 to 1.22) within the noise\n",
            "p99 30.0 ms 15.0 ms 0.50× better\n",
        ],
    );
    assert!(!text.contains('*'), "{text}");
}

#[test]
fn sweeps_are_compared_by_their_peaks_and_what_they_kept() {
    let lab = Lab::new();
    made_up::sweep(&lab.path("a.json"), "old", 1000, [50, 0]);
    made_up::sweep(&lab.path("b.json"), "new", 1500, [100, 90]);
    let text = lab.succeeds("compare a.json b.json");
    assert_has(
        &text,
        &[
            "Peak goodput 1,000 1,500 1.50×",
            "Kept at 2x 50.0% 100% 2.00×",
            "Kept at 4x 0% 90.0% from zero better",
        ],
    );
}

#[test]
fn of_two_steps_near_a_multiple_of_the_peak_the_nearer_counts() {
    let lab = Lab::new();
    fs::create_dir(lab.path("a")).unwrap();
    for (rate, goodput) in [(1000, 1000), (1920, 800), (2000, 500)] {
        let path = lab.path(&format!("a/{rate}.json"));
        made_up::load(rate, goodput, 5).write(&path).unwrap();
    }
    assert_has(&lab.succeeds("compare a a"), &["Kept at 2x 50.0% 50.0%"]);
}

#[test]
fn studies_are_compared_by_case_and_contender() {
    let lab = Lab::new();
    made_up::study(&lab.path("a.json"), 10.0);
    made_up::study(&lab.path("b.json"), 20.0);
    let text = lab.succeeds("compare a.json b.json");
    assert_has(
        &text,
        &[
            "cost: ours A B",
            "CPU per reply 10.0 µs 20.0 µs 2.00× (1.73 to 2.32) worse",
            "Goodput at 10x",
        ],
    );

    made_up::sweep(&lab.path("sweep.json"), "other", 1000, [0, 0]);
    assert_has(&lab.fails(2, "compare a.json sweep.json"), &["in common"]);
}

#[test]
fn different_conditions_are_pointed_out() {
    let lab = Lab::new();
    made_up::load(100, 100, 5)
        .write(&lab.path("a.json"))
        .unwrap();
    let mut other = made_up::load(200, 200, 5);
    other.timeout_s = 1.0;
    other.write(&lab.path("b.json")).unwrap();
    assert_has(
        &lab.succeeds("compare a.json b.json"),
        &["loads differ: 100/s in A, 200/s in B", "timeouts differ"],
    );
}

#[test]
fn a_peak_that_was_never_reached_gets_no_verdict() {
    let lab = Lab::new();
    made_up::sweep(&lab.path("a.json"), "old", 100, [50, 0]);
    made_up::sweep(&lab.path("b.json"), "new", 100, [200, 400]);
    assert_has(
        &lab.succeeds("compare a.json b.json"),
        &["Peak goodput 100 400 unknown (in B, never saturated"],
    );
}
