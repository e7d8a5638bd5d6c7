//! The flags, study files and results of every release still work.

use std::collections::BTreeMap;
use std::fs;

use highwater_lab::results::RunResult;
use highwater_lab::results::{micro, study, sweep};
use serde_json::Value;

use crate::lab::{Lab, assert_has};
use crate::promised;

const PROGRAM: &str = env!("CARGO_BIN_EXE_highwater-lab");

/// For each kind of table in a study file, its name and what opens one.
const TABLES: &[(&str, &str)] = &[
    ("", ""),
    ("case.", "[[case]]"),
    ("files.NAME.", "[files.name]"),
    ("server.", "[[server]]"),
    ("generator.", "[[generator]]"),
    ("figures.NAME.", "[figures.name]"),
    ("finding.", "[[finding]]"),
    ("finding.rules.", "[[finding]]\n[[finding.rules]]"),
    ("finding.charts.", "[[finding]]\n[[finding.charts]]"),
];

#[test]
fn the_flags_are_those_promised() {
    promised::names("highwater-lab", promised::flags(PROGRAM));
}

#[test]
fn the_manuals_cover_the_flags() {
    // `--stage` is hidden.
    promised::check_manuals(PROGRAM, "study --s", "--smoke --set");
}

#[test]
fn the_keys_of_a_study_are_those_promised() {
    let (lab, mut names) = (Lab::new(), Vec::new());
    for (table, opening) in TABLES {
        fs::write(lab.path("study.toml"), format!("{opening}\nzzz = 1")).unwrap();
        let complaint = lab.fails(2, "study study.toml --dry-run");
        let (_, keys) = complaint.split_once("expected").expect(&complaint);
        let keys = keys.split('`').skip(1).step_by(2);
        names.extend(keys.map(|key| format!("{table}{key}")));
    }
    promised::names("study", names);
}

#[test]
fn the_kept_studies_are_valid() {
    for path in promised::files("plan") {
        for form in ["", "--quick", "--smoke"] {
            Lab::new().succeeds(&format!("study '{}' --dry-run {form}", path.display()));
        }
    }
}

#[test]
fn the_kept_results_open_whole() {
    for path in promised::files("result") {
        let (lab, text) = (Lab::new(), fs::read_to_string(&path).unwrap());
        let kept: Value = serde_json::from_str(&text).unwrap();
        let copy = lab.path("copy.json");
        match kept["format"].as_str().unwrap() {
            "highwater-lab/load" => RunResult::from_json(&text).and_then(|it| it.write(&copy)),
            "highwater-lab/sweep" => sweep::SweepResult::from_json(&text)
                .and_then(|it| Ok(fs::write(&copy, it.to_json()?)?)),
            "highwater-lab/study" => {
                study::StudyResult::from_json(&text).and_then(|it| it.write(&copy))
            }
            _ => micro::MicroResult::from_json(&text)
                .and_then(|it| Ok(fs::write(&copy, serde_json::to_string(&it)?)?)),
        }
        .unwrap();
        let copied = serde_json::from_str(&lab.read("copy.json")).unwrap();
        let copied = BTreeMap::from_iter(promised::leaves(&copied));
        for (field, was) in promised::leaves(&kept) {
            let now = copied.get(&field).copied();
            // Parsing may change a number's last bit.
            let is_same = match (was.as_f64(), now.and_then(Value::as_f64)) {
                (Some(was), Some(now)) => (was - now).abs() <= was.abs() * 1e-12,
                _ => now == Some(was),
            };
            assert!(is_same, "{field} of {path:?} was {was}, and is {now:?}");
        }
        lab.succeeds(&format!("report '{}'", path.display()));
        assert_has(&lab.read("report.html"), &["<table"]);
        lab.succeeds(&format!("compare '{}' copy.json", path.display()));
    }
}
