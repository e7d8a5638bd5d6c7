//! Which runs a study makes, in what order, and what a second start adds.

use highwater_lab::results::study::StudyResult;

use crate::harness::{APP, BRIEF, Study, server};

fn labels(record: &StudyResult) -> Vec<String> {
    let runs = record.runs.iter();
    runs.map(|run| format!("{}: {} #{}", run.case, run.contender, run.repeat))
        .collect()
}

fn two_servers() -> String {
    let sized = format!("{APP} --body-size {{{{size}}}}");
    let (a, b) = (server("a", &sized), server("b", &sized));
    format!("{BRIEF}parameters.size = [10, 5000]\n{a}role = 'subject'\n{b}")
}

#[test]
fn repeats_are_interleaved_and_reported() {
    let study = Study::new(&two_servers());
    let ended = study.run("study.toml --repeats 2 --set size=5000");
    ended.expect(0, "[4/4] default size=5000, a, repeat 2");
    let record = study.record();
    let order = ["a #0", "b #0", "b #1", "a #1"];
    assert_eq!(
        labels(&record),
        order.map(|run| format!("default size=5000: {run}"))
    );
    for run in &record.runs {
        let load = run.measured.load.as_ref().unwrap();
        assert!(load.bytes.received > load.outcomes.good * 5000);
        let admitted = &run.measured.counters.as_ref().unwrap()["admitted"];
        assert_eq!(admitted.as_u64(), Some(load.outcomes.good));
    }
    assert!(
        ended.stdout.contains("of the best peer, b"),
        "{}",
        ended.stdout
    );
    assert!(study.read("study-results/report.html").contains("<svg"));
}

#[test]
fn a_second_start_adds_only_what_is_missing() {
    let study = Study::new(&two_servers());
    let first = study.measure("study.toml --only b --set size=10");
    assert_eq!(labels(&first), ["default size=10: b #0"]);
    study.run("study.toml --dry-run").expect(0, "");
    let second = study.measure("study.toml");
    assert_eq!(second.runs.len(), 4);
    assert_eq!(second.runs[0].measured.load, first.runs[0].measured.load);
    assert_eq!(second.contenders[0].name, "a");
}

#[test]
fn runs_with_other_settings_are_never_mixed_in() {
    let study = Study::new(&two_servers());
    let before = study.measure("study.toml --set size=10");
    let changed = "study.toml --set size=10 --only a --duration 100ms";
    study
        .run(changed)
        .expect(2, "have changed since it was measured");
    assert_eq!(labels(&study.record()), labels(&before));

    let after = study.measure(&format!("{changed} --redo"));
    let windows = after
        .runs
        .iter()
        .map(|run| (&*run.contender, run.usage().window_s));
    assert_eq!(windows.collect::<Vec<_>>(), [("b", 0.2), ("a", 0.1)]);
}

#[test]
fn every_contender_gets_the_same_multiple_of_the_subjects_capacity() {
    let app = "highwater-lab backend --listen {{address}} --service-time 10ms --workers";
    let (fast, slow) = (
        server("fast", &format!("{app} 50")),
        server("slow", &format!("{app} 2")),
    );
    let study = Study::new(&format!(
        "{BRIEF}rate = '2x'\nload = '--arrivals even'\n{fast}{slow}role = 'subject'"
    ));
    study.measure("study.toml --only fast -d 1s");
    let record = study.measure("study.toml -d 1s");
    let [capacity] = &record.capacities[..] else {
        panic!("{:?}", record.capacities);
    };
    assert!((1.0..=210.0).contains(&capacity.goodput), "{capacity:?}");
    for run in &record.runs {
        let offered = run.measured.load.as_ref().unwrap().target_rate.unwrap();
        assert_eq!(offered, (2.0 * capacity.goodput).ceil());
    }
}

#[test]
fn a_missing_or_broken_server_costs_only_its_own_runs() {
    let servers = [
        server("absent", "no-such-server") + "install = 'apt install it'\n",
        server("broken", "sh -c 'echo bad setting >&2' {{port}}"),
        server("sound", APP),
    ];
    let study = Study::new(&(BRIEF.to_owned() + &servers.concat()));
    let ended = study.run("study.toml");
    ended.expect(
        1,
        "no-such-server is not installed (to install it: apt install it)",
    );
    ended.expect(
        1,
        "broken: failed in default: the server ended before it listened",
    );
    ended.expect(1, "| bad setting");
    assert_eq!(labels(&study.record()), ["default: sound #0"]);
}

#[test]
fn a_servers_own_parameters_reach_every_setting_of_the_case() {
    let settings = "repeats = 1\nwarmup = 0\nrate = 50\ntimeout = '20s'\nduration = '{{time}}'\n\
        cpu_share = '{{share}}'\nurl = 'http://{{address}}/{{path}}'\nload = '--method {{method}}'\n\
        parameters = { time = '100ms', share = '100%', path = 'a', method = 'GET' }\n";
    let own = "parameters = { time = '200ms', share = '50%', path = 'b', method = 'HEAD' }";
    let (plain, other) = (server("plain", APP), server("other", APP));
    let record = Study::new(&format!("{settings}{plain}{other}{own}")).measure("study.toml");
    for (run, expected) in record
        .runs
        .iter()
        .zip([(0.1, false, "/a GET"), (0.2, true, "/b HEAD")])
    {
        let load = run.measured.load.as_ref().unwrap();
        assert_eq!(load.duration_s, expected.0);
        assert_eq!(run.measured.cpu_share.is_some(), expected.1);
        let command = load.command.join(" ").replace(" --method", "");
        assert!(command.contains(expected.2), "{command}");
    }
}

#[test]
fn a_failure_stays_in_the_report_when_another_case_is_added() {
    let cases = "[[case]]\nname = 'bad'\nload = '--expect-status 204'\n[[case]]\nname = 'good'\n";
    let study = Study::new(&format!("{BRIEF}rate = 50\n{cases}{}", server("app", APP)));
    study.run("study.toml --case bad").expect(1, "app: failed");
    let notices = study.measure("study.toml --case good").notices;
    assert!(
        notices.concat().contains("app: failed in bad"),
        "{notices:?}"
    );
}
