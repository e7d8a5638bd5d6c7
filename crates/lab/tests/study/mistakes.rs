//! A mistake is named before anything is started.

use crate::harness::{APP, BRIEF, Study, server};

#[test]
fn a_mistake_in_the_file_is_named() {
    let app = server("app", APP);
    for (before, after, words) in [
        ("durtion = '1s'", "", "unknown field `durtion`"),
        (
            "duration = 'soon'",
            "",
            "duration: \"soon\" is not a duration",
        ),
        (
            "cpu_share = 0.1",
            "",
            "cpu_share: \"0.1\" is not a percentage",
        ),
        ("rate = '-2x'", "", "is not a rate such as"),
        ("together = 0", "", "is not true, false, auto or a number"),
        (
            "together = true\nrate = '2x'",
            "",
            "no capacity of their own",
        ),
        (
            "together = 2\nfiles.a = { size = 1, cold = true }",
            "",
            "have to take turns",
        ),
        ("budget = 'long'", "", "budget: \"long\" is not a duration"),
        ("rate = []", "", "the list is empty"),
        ("repeats = 0", "", "line 1"),
        (
            "load = '--conections 3'",
            "",
            "load: unexpected argument '--conections'",
        ),
        ("url = 'http://{{adress}}/'", "", "{{adress}} has no value"),
        ("parameters.port = 80", "", "the lab sets {{port}} itself"),
        ("files.'../out'.size = 1", "", "inside the servers' root"),
        ("", "config = 'absent.conf'", "absent.conf"),
        ("", "like = 'other'", "`like` names other"),
        ("", "cases = ['other']", "`cases` names other"),
        (
            "",
            "sysctl.'kernel.panic' = '1'",
            "not one of the network's",
        ),
        ("", &app, "two contenders are called app"),
        ("", "[[server]]\nname = 'b'", "in b: `command` is missing"),
        (
            "",
            "[[generator]]\nname = 'g'\ncommand = 'true'",
            "`replies` must show",
        ),
        (
            "load = '-c 1'",
            "[[generator]]\nname = 'g'\ncommand = 'true'\nreplies = '{}'",
            "which no generator would get",
        ),
    ] {
        let study = Study::new(&format!("{before}\n{app}{after}"));
        study.run("study.toml").expect(2, words);
        assert!(!study.path("study-results").exists());
    }
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    let study = Study::new(&server("app", APP));
    for (arguments, words) in [
        ("pears", "neither a file nor a built-in study (peers, "),
        (
            "study.toml --only ap",
            "no contender called ap (it has: app)",
        ),
        ("study.toml --case x", "no case called x"),
        ("study.toml --set rat=1", "no parameter called rat"),
        (
            "traffic --case visits --set workers=4",
            "with --case visits",
        ),
        ("study.toml --duration 0", "must be above zero"),
    ] {
        study.run(arguments).expect(2, words);
    }
}

#[test]
fn a_file_that_is_not_this_studys_result_is_left_alone() {
    let study = Study::new(&server("app", APP));
    study.write("results.json", "{\"mine\": 1}");
    study
        .run("study.toml --output . --redo")
        .expect(2, "was not written by");
    assert_eq!(study.read("results.json"), "{\"mine\": 1}");
}

#[test]
fn a_dry_run_finds_reserved_flags_and_missing_inputs() {
    let app = server("app", APP);
    for (before, after, words) in [
        (
            "load = '--require p99<1us'",
            "",
            "does not take --require: use",
        ),
        ("load = '--rate 5'", "", "use the key `rate`"),
        ("load = '-d5s'", "", "use the key `duration`"),
        (
            "load = '--emit kubernetes --shards 2 --image x'",
            "",
            "load: a study does not take --emit",
        ),
        ("load = '--start-at=2000000000'", "", "not take --start-at"),
        ("load = '--csv runs.csv'", "", "not take --csv"),
        (
            "[[case]]\nname = 'a'\nalongside = '-R 5 --require p99<1us'",
            "",
            "alongside: a study does not take --require",
        ),
        ("load = '--body-file nope'", "", "nope: No such file"),
        (
            "",
            "sysctl.'net.core.somaxcon' = 5",
            "no sysctl net.core.somaxcon",
        ),
    ] {
        let study = Study::new(&format!("{before}\n{app}{after}"));
        study.run("study.toml --dry-run").expect(2, words);
    }
    for body in ["study.toml", "{{root}}/body"] {
        let settings = format!("load = '--body-file {body}'\nfiles.body.size = 1");
        let study = Study::new(&format!("{settings}\n{app}sysctl.'net.core.somaxconn' = 5"));
        study.run("study.toml --dry-run").expect(0, "");
    }
}

#[test]
fn a_run_with_only_error_statuses_fails_and_is_not_saved() {
    let app = server("app", APP);
    let study = Study::new(&format!(
        "{BRIEF}rate = 50\nload = '--expect-status 204'\n{app}"
    ));
    study.run("study.toml").expect(1, "only status 200");
    assert!(study.record().runs.is_empty());
}
