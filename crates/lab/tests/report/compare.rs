use std::fs;

use highwater_lab::results::Limit;

use crate::lab::{Lab, assert_has};
use crate::made_up;

/// Writes a directory of repeats at 2,000 requests a second.
fn repeats(lab: &Lab, name: &str, goodputs: &[u64], latency_ms: u64) {
    fs::create_dir(lab.path(name)).unwrap();
    for &goodput in goodputs {
        let path = lab.path(&format!("{name}/{goodput}.json"));
        made_up::load(2000, goodput, latency_ms)
            .write(&path)
            .unwrap();
    }
}

#[test]
fn single_runs_get_ratios_but_no_verdict_and_cannot_pass_a_ci_job() {
    let lab = Lab::new();
    repeats(&lab, "a", &[1000], 5);
    repeats(&lab, "b", &[500], 5);
    assert_has(
        &lab.succeeds("compare a b"),
        &[
            "Goodput 1,000 500 0.50× too few repeats to tell",
            "No verdict on B against A: that needs 3",
        ],
    );
    assert_has(
        &lab.fails(2, "compare a b --max-regression 5%"),
        &["no figure could be judged"],
    );
}

#[test]
fn directories_are_judged_by_their_repeats() {
    let lab = Lab::new();
    repeats(&lab, "a", &[900, 950, 1000, 1050], 10);
    repeats(&lab, "b", &[940, 980, 1020, 1100], 5);
    assert_has(
        &lab.succeeds("compare a b -o both.html"),
        &[
            "Goodput 973 1,008 1.04× (0.92 to 1.16) within the noise\n",
            "p99 30.0 ms 15.0 ms 0.50× better\n",
            "B is better than A in mean latency, 0.50×; p50",
        ],
    );
    assert_has(
        &lab.read("both.html"),
        &["<title>Goodput: 1.04× (0.92 to 1.16)", "B is better than A"],
    );
}

#[test]
fn a_sure_regression_beyond_the_allowance_fails_a_ci_job() {
    let lab = Lab::new();
    repeats(&lab, "a", &[990, 1000, 1010], 10);
    repeats(&lab, "b", &[790, 800, 810], 10);
    assert_has(
        &lab.fails(1, "compare a b --max-regression 5%"),
        &["more than 5.00% worse than A in goodput, 0.80× (0.78 to 0.82); errors"],
    );
    for flags in [
        "a b",
        "b a --max-regression 0%",
        "a b --max-regression 25%",
        "a b --max-regression 5% --only P99,mean",
    ] {
        lab.succeeds(&format!("compare {flags}"));
    }
    assert_has(
        &lab.fails(2, "compare a b --only p42"),
        &["no p42", "goodput, errors"],
    );
}

#[test]
fn runs_that_the_generator_limited_enter_no_verdict() {
    let lab = Lab::new();
    repeats(&lab, "a", &[990, 1000, 1010], 10);
    repeats(&lab, "b", &[990, 1000], 10);
    let mut limited = made_up::load(2000, 100, 10);
    limited.generator.warn(Limit::Cpu, "Out of CPU.".into());
    limited.write(&lab.path("b/limited.json")).unwrap();
    assert_has(
        &lab.succeeds("compare a b"),
        &["unknown (the generator was at its limit)", "Out of CPU."],
    );
    made_up::load(2000, 1010, 10)
        .write(&lab.path("b/1010.json"))
        .unwrap();
    assert_has(
        &lab.succeeds("compare a b"),
        &["Goodput 1,000 1,000 1.00× (0.98 to 1.02) within"],
    );
}

#[test]
fn a_figure_that_looks_worse_and_cannot_be_judged_does_not_pass_a_ci_job() {
    let lab = Lab::new();
    made_up::repeated_sweep(&lab.path("a.json"), &[400, 1000], 1000, &[]);
    made_up::repeated_sweep(&lab.path("b.json"), &[400, 700, 760], 700, &[]);
    assert_has(
        &lab.fails(2, "compare a.json b.json --max-regression 5%"),
        &["could not be judged: peak goodput"],
    );
}

#[test]
fn an_erratic_b_does_not_pass_a_ci_job_and_shards_are_no_repeats() {
    let lab = Lab::new();
    repeats(&lab, "a", &[999, 1000, 1001], 10);
    repeats(&lab, "b", &[1000, 100, 200], 10);
    assert_has(
        &lab.fails(2, "compare a b --max-regression 5%"),
        &["could not be judged: goodput"],
    );
    let mut shard = made_up::load(100, 100, 5);
    (shard.shards, shard.shard_count) = (vec![0], 3);
    shard.write(&lab.path("b/shard.json")).unwrap();
    assert_has(&lab.fails(2, "compare a b"), &["shard.json", "`merge`"]);
}

#[test]
fn two_searches_of_one_server_do_not_differ_by_the_rates_that_they_chose() {
    let lab = Lab::new();
    made_up::repeated_sweep(&lab.path("a.json"), &[400, 1000, 1080, 2000], 1000, &[]);
    made_up::repeated_sweep(&lab.path("b.json"), &[400, 940, 1020, 1880], 1000, &[]);
    made_up::repeated_sweep(&lab.path("c.json"), &[400, 700, 760, 1400], 700, &[]);
    let text = lab.succeeds("compare a.json b.json --max-regression 10%");
    assert_has(
        &text,
        &[
            "Peak goodput 1,000 940 0.94× (0.87 to 1.02) within",
            "No figure shows",
        ],
    );
    assert_has(
        &lab.fails(1, "compare a.json c.json --max-regression 10%"),
        &["peak goodput, 0.70×"],
    );
}

#[test]
fn one_multiple_of_two_capacities_is_two_loads() {
    let lab = Lab::new();
    made_up::study(&lab.path("a.json"), 10.0);
    let other = lab
        .read("a.json")
        .replace(r#""per_second":4000.0"#, r#""per_second":4400.0"#);
    fs::write(lab.path("b.json"), other).unwrap();
    let text = lab.succeeds("compare a.json b.json");
    assert_has(
        &text,
        &[
            "Goodput at 2x",
            "loads of overload at 4x differ: 4,000/s in A, 4,400/s in B",
        ],
    );
    assert!(!text.contains("Goodput at 4x"), "{text}");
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
            "Kept at 4x 0% 90.0% from zero too few",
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
            "CPU per reply 9.97 µs 19.9 µs 2.00× (1.78 to 2.25) worse",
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
    let command = "lab sweep http://a/ --repeats 3 -o b.html --arrivals poisson";
    other.command = command.split(' ').map(String::from).collect();
    other.write(&lab.path("b.json")).unwrap();
    assert_has(
        &lab.succeeds("compare a.json b.json"),
        &[
            "loads differ: 100/s in A, 200/s in B",
            "timeouts differ",
            "flags differ: none in A, --arrivals=poisson in B",
            "Goodput 100 200 unknown (the loads differ)",
        ],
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
