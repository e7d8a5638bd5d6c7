//! Two runs of one study in one report.

use std::fs;

use highwater_lab::results::study::StudyResult;

use crate::lab::{Lab, assert_has};
use crate::made_up;

/// Saves a run of the study `name` in which a reply costs `cpu_us`. Each claim is an id and its rules.
fn save(lab: &Lab, dir: &str, name: &str, cpu_us: f64, claims: &[(&str, &str)]) {
    fs::create_dir_all(lab.path(dir)).unwrap();
    let path = lab.path(dir).join("results.json");
    made_up::study(&path, cpu_us);
    let mut record = StudyResult::read(&path).unwrap();
    record.name = name.into();
    record.runs.retain(|run| run.contender == "ours");
    for (id, rules) in claims {
        let text = format!("id = '{id}'\nclaim = 'So.'\nwhere = 'case=cost'\nrules = [{rules}]");
        record.findings.push(toml::from_str(&text).unwrap());
    }
    record.write(&path).unwrap();
}

fn verdicts(lab: &Lab, results: &str) -> Vec<String> {
    lab.succeeds(&format!("report {results} --markdown findings.md"));
    let table = lab.read("findings.md");
    let rows = table.lines().filter(|row| row.contains("**"));
    rows.map(|row| row.replace("| So. |  |", "").replace(['|', '*'], ""))
        .map(|row| Vec::from_iter(row.split_whitespace()).join(" "))
        .collect()
}

#[test]
fn a_verdict_stands_only_where_both_runs_agree() {
    let lab = Lab::new();
    let claims = [
        ("alike", "{ name = 'a', test = 'cpu < 1ms' }"),
        ("unlike", "{ name = 'a', test = 'cpu < 15us' }"),
        (
            "side",
            "{ name = 'a', test = 'cpu < 1ms' }, { name = 'b', test = 'cpu > 1ms', side = true }",
        ),
        (
            "swapped",
            "{ name = 'a', test = 'cpu < 15us' }, { name = 'b', test = 'cpu > 15us' }",
        ),
    ];
    save(&lab, "first", "cost", 10.0, &claims);
    save(&lab, "second", "cost", 20.0, &claims);
    let alone = ["unlike holds", "side partly holds", "swapped partly holds"];
    assert_eq!(verdicts(&lab, "first")[1..], alone);
    assert_eq!(
        verdicts(&lab, "first second"),
        [
            "alike holds",
            "unlike undecided",
            "side partly holds",
            "swapped undecided"
        ]
    );
    let words = ["n=5<br>20", "cost was run more than once"];
    assert_has(&lab.read("findings.md"), &words);
}

#[test]
fn a_directory_of_studies_is_joined_with_a_second_run_of_some() {
    let (lab, rule) = (Lab::new(), "{ name = 'a', test = 'cpu < 15us' }");
    save(&lab, "first/once", "once", 10.0, &[("2a", rule)]);
    save(&lab, "first/twice", "twice", 10.0, &[("1a", rule)]);
    save(&lab, "second/twice", "twice", 20.0, &[("1a", rule)]);
    assert_eq!(verdicts(&lab, "first"), ["1a holds", "2a holds"]);
    assert_eq!(verdicts(&lab, "first second"), ["1a undecided", "2a holds"]);
}

#[test]
fn runs_that_were_judged_by_different_rules_are_not_joined() {
    let lab = Lab::new();
    for (dir, bound) in [("first", "1ms"), ("second", "2ms")] {
        let rule = format!("{{ name = 'a', test = 'cpu < {bound}' }}");
        save(&lab, dir, "cost", 10.0, &[("a", &rule)]);
    }
    assert_eq!(verdicts(&lab, "first second"), ["a holds", "a holds"]);
    assert_has(&lab.read("findings.md"), &["it has no joint verdict"]);
}
