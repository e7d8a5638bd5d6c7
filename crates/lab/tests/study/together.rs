//! Contenders that run at the same time, dilated, for as many repeats as a question needs.

use highwater_lab::results::study::Run;

use crate::harness::{APP, BRIEF, LAB, Study, server};

#[test]
fn contenders_run_at_once_each_in_its_own_network_and_a_failure_spares_the_rest() {
    // Neither listens until both have started.
    let script =
        "readlink /proc/self/ns/net > {{own}}\nuntil [ -e {{other}} ]; do sleep 0.01; done";
    let of = |own: &str, other: &str| {
        let keys =
            format!("config = 'start.sh'\nparameters = {{ own = '{own}', other = '{other}' }}\n");
        server(own, "sh {{config}}") + &keys
    };
    let servers = [of("a", "b"), server("broken", "false"), of("b", "a")].concat();
    let study = Study::new(&format!("{BRIEF}rate = 50\ntogether = true\n{servers}"));
    study.write(
        "start.sh",
        &format!("{script}\nexec {}", APP.replace("highwater-lab", LAB)),
    );
    study
        .run("study.toml")
        .expect(1, "broken: failed in default");
    let runs = study.record().runs;
    assert_eq!(Vec::from_iter(runs.iter().map(Run::good_replies)), [10, 10]);
    assert_ne!(study.read("a"), study.read("b"));
}

#[test]
fn as_many_run_at_once_as_their_shares_and_loads_allow() {
    let servers = format!("{}parameters.copy = [1, 2, 3, 4]", server("app", APP));
    for (settings, seconds) in [
        ("", 40),
        ("together = true", 10),
        ("together = 3", 20),
        ("cpu_share = '5%'\nrate = '2x'", 10),
        ("cpu_share = '5%'\nrate = '10x'", 40),
        ("cpu_share = '5%'\ntogether = false", 40),
        ("cpu_share = '30%'\ntogether = true", 20),
        ("cpu_share = '5%'\nfiles.a = { size = 1, cold = true }", 40),
    ] {
        let study = Study::new(&format!(
            "repeats = 1\nwarmup = 0\nduration = 10\n{settings}\n{servers}"
        ));
        let said = study.run("study.toml --dry-run").stdout;
        assert!(
            said.contains(&format!("4, in {seconds}s or")),
            "{settings}: {said}"
        );
    }
}

#[test]
fn every_driver_and_peer_is_held_to_its_share() {
    let held = |arguments: &str, count| {
        let brief =
            "--case 6kb --repeats 1 -d 1s --set warmup=0 --set timeout=60s --set cpu_share=2%";
        let record = Study::new("").measure(&format!("peers {arguments} {brief}"));
        assert_eq!(record.runs.len(), count, "{:?}", record.notices);
        for Run {
            contender,
            measured,
            ..
        } in &record.runs
        {
            // A busy machine can only give it less.
            assert!(
                measured.server.cpu_s < 0.1,
                "{contender}: {:?}",
                measured.server
            );
            assert!(measured.dilation.unwrap().slice_s > 0.0, "{contender}");
        }
    };
    held("--only highwater,nginx,lighttpd,h2o,caddy", 5);
    let drivers = ["uring", "epoll", "poll", "select", "rtsig"].map(|it| format!("--driver={it}"));
    held(
        &format!(
            "--only highwater --set highwater_flags={},--sqpoll",
            drivers.join(",")
        ),
        6,
    );
}

#[test]
fn only_undecided_rules_get_more_repeats_and_only_within_the_budget() {
    // The seed rises with each repeat, so its mean stays near the bound. Failures are always 0.
    let text = format!(
        "repeats = 3\nbudget = '1h'\nwarmup = 0\nduration = '20ms'\ntimeout = '20s'\nrate = 100\n\
         figures.seed = {{ title = 'Seed', is = 'load.seed' }}\n{}{}\
         [[finding]]\nid = 'a'\nclaim = 'A'\nrules = [\
         {{ name = 'Open', test = 'seed[open] < 12' }}, {{ name = 'Sure', test = 'errors[sure] < 1%' }}]",
        server("open", APP),
        server("sure", APP),
    );
    let study = Study::new(&text);
    let counts = |flags: &str| {
        let runs = study.measure(&format!("study.toml {flags}")).runs;
        ["open", "sure"].map(|name| runs.iter().filter(|run| run.contender == name).count())
    };
    assert_eq!(counts("--budget 1ms"), [3, 3]);
    assert_eq!(counts("--repeats 3"), [3, 3]);
    // The 99.9% interval of 1, 2, 3 and 4 is the first that ends under 12.
    assert_eq!(counts(""), [4, 3]);
    assert_eq!(counts(""), [4, 3]);
}

#[test]
fn an_undecided_rule_that_cannot_change_its_finding_gets_no_more_repeats() {
    let study = Study::new(&format!(
        "repeats = 3\nbudget = '1h'\nwarmup = 0\nduration = '20ms'\ntimeout = '20s'\nrate = 100\n\
         figures.seed = {{ title = 'Seed', is = 'load.seed' }}\n{}\
         [[finding]]\nid = 'a'\nclaim = 'A'\nrules = [\
         {{ name = 'Open', test = 'seed < 12', side = true }}, {{ name = 'Sure', test = 'errors > 1%' }}]",
        server("app", APP),
    ));
    assert_eq!(study.measure("study.toml").runs.len(), 3);
}

#[test]
fn a_limited_run_enters_no_verdict() {
    let rule = "[[finding]]\nid = 'a'\nclaim = 'A'\nrules = [{ name = 'R', test = 'errors < 1%' }]";
    let study = Study::new(&format!("{BRIEF}rate = 10\n{}{rule}", server("app", APP)));
    let mut record = study.measure("study.toml --repeats 3");
    let verdict = || study.run("study.toml --repeats 3").stdout;
    assert!(verdict().contains("a: holds"));
    let generator = &mut record.runs[0].measured.load.as_mut().unwrap().generator;
    generator.warn(highwater_lab::results::Limit::Late, String::new());
    record
        .write(&study.path("study-results/results.json"))
        .unwrap();
    let text = verdict();
    assert!(text.contains("a: undecided") && text.contains("n=2 (too few repeats)"));
}

#[test]
fn a_baseline_is_the_subject_with_another_executable() {
    let study = Study::new(&format!("{BRIEF}{}role = 'subject'", server("app", APP)));
    study.write(
        "old",
        &format!("#!/bin/sh\ntouch used\nexec '{LAB}' \"$@\""),
    );
    study
        .run("study.toml --baseline old")
        .expect(2, "cannot run old");
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(study.path("old"), mode).unwrap();
    let ended = study.run("study.toml --only app --baseline old");
    assert!(
        ended.stdout.contains("CPU-second of baseline, n=1"),
        "{}",
        ended.stdout
    );
    assert!(study.path("used").exists());
}
