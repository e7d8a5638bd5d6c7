//! The conditions of a run, and what is charged to whom.

use std::fs;

use crate::harness::{APP, BRIEF, Study, WITHOUT_NAMESPACES, server};

/// A study whose server runs a script, and then becomes the stand-in application.
fn scripted(settings: &str, script: &str, keys: &str) -> Study {
    let server = server("scripted", "sh {{config}}");
    let study = Study::new(&format!("{settings}\n{server}config = 'start.sh'\n{keys}"));
    let app = APP.replace("highwater-lab", crate::harness::LAB);
    study.write("start.sh", &format!("{script}\nexec {app}\n"));
    study
}

#[test]
fn each_run_has_a_fresh_network_its_files_and_one_core() {
    let script = "echo $(readlink /proc/self/ns/net) $(tail -n +2 /proc/net/tcp | wc -l) $(nproc) \
        $(cat /proc/sys/net/core/somaxconn) $(cat {{root}}/set/* | wc -c) >> seen";
    let files = "files.set = { size = '1KB', count = 3, cold = true }";
    let study = scripted(
        &(BRIEF.to_owned() + files),
        script,
        "sysctl.'net.core.somaxconn' = '77'",
    );
    assert_eq!(study.measure("study.toml --repeats 2").runs.len(), 2);
    let own = fs::read_link("/proc/self/ns/net").unwrap();
    for line in study.read("seen").lines() {
        let (network, rest) = line.split_once(' ').unwrap();
        assert_ne!(network, own.as_os_str());
        assert_eq!(rest, "0 1 77 3000");
    }
}

#[test]
fn without_namespaces_it_runs_on_loopback_and_says_so() {
    let study = Study::new(&(BRIEF.to_owned() + &server("app", APP))).under(WITHOUT_NAMESPACES);
    let record = study.measure("study.toml");
    assert!(
        record
            .notices
            .concat()
            .contains("Namespaces are not available")
    );
    assert!(record.runs[0].good_replies() > 0);
}

/// A child that spends a second of CPU, and is then ended by its limit.
const BURN_A_SECOND: &str = "sh -c 'ulimit -t 1; while :; do :; done'";

#[test]
fn what_a_server_spends_before_the_window_is_not_charged() {
    let study = scripted(BRIEF, BURN_A_SECOND, "");
    let record = study.measure("study.toml");
    let usage = record.runs[0].usage();
    assert!(usage.cpu_s > 0.0 && usage.cpu_s < 0.5, "{usage:?}");
    assert!(usage.peak_memory_bytes > 1 << 20, "{usage:?}");
}

#[test]
fn a_process_that_starts_late_is_charged_for_the_window_alone() {
    let study = scripted(BRIEF, "(sleep 0.05; sh -c 'while :; do :; done') &", "");
    let record = study.measure("study.toml --set warmup=150ms --duration 100ms");
    let usage = record.runs[0].usage();
    assert!(usage.cpu_s < 1.3 * usage.window_s, "on one core: {usage:?}");
}

#[test]
fn a_generator_is_charged_for_the_children_that_it_reaped() {
    let generator = "[[generator]]\nname = 'burner'\ncommand = 'sh burn.sh'\nreplies = 'got {}'";
    let study = Study::new(&format!("{BRIEF}{}{generator}", server("app", APP)));
    study.write(
        "burn.sh",
        &format!("{BURN_A_SECOND}\necho sent 12, got 10\n"),
    );
    let record = study.measure("study.toml");
    let cost_s = record.runs[0].cpu_per_request_s().unwrap();
    assert!((0.08..0.2).contains(&cost_s), "{cost_s}");
}

#[test]
fn cpu_share_slows_every_process_of_the_server() {
    let study = scripted(BRIEF, "while :; do :; done &", "");
    let record = study.measure("study.toml --set cpu_share=10% --duration 1s");
    let measured = &record.runs[0].measured;
    assert!(
        measured.cpu_share.unwrap() < 0.5,
        "{:?}",
        measured.cpu_share
    );
    assert!(measured.server.cpu_s < 0.5, "{:?}", measured.server);
    assert!(
        measured.counters.is_some(),
        "it was left running, to end by itself"
    );
}

#[test]
fn a_load_that_could_run_out_of_descriptors_comes_from_several_processes() {
    let limited = &["sh", "-c", "ulimit -n 1000 && exec \"$@\"", "sh"];
    let study = Study::new(&(BRIEF.to_owned() + &server("app", APP))).under(limited);
    let record = study.measure("study.toml --set rate=100");
    let load = record.runs[0].measured.load.as_ref().unwrap();
    assert_eq!(load.shards, [0, 1, 2]);
    assert_eq!((load.scheduled, load.outcomes.good), (20, 20));
}
