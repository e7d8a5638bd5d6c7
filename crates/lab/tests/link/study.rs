//! Studies behind a link, where the server's own TCP faces it.

use std::fs;

use highwater_lab::results::study::StudyResult;

use crate::harness::{Ended, as_ordinary_user, shell};

const FLOOR: &str = r#"
repeats = 1
warmup = 0
timeout = "60s"
load = "--requests-per-conn 1 --connections 32"
[[server]]
name = "floor"
role = "subject"
command = "highwater-lab floor --listen {{address}} --driver epoll --body-size 20KB --close"
"#;

fn study(flags: &str) -> (Ended, Option<StudyResult>) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("floor.toml"), FLOOR).unwrap();
    let run = as_ordinary_user(&format!("$LAB study --output out {flags}"));
    let ended = shell(&format!(
        "cd '{}' && chmod 777 . && {run}",
        dir.path().display()
    ));
    (
        ended,
        StudyResult::read(&dir.path().join("out/results.json")).ok(),
    )
}

#[test]
fn the_server_s_own_tcp_is_behind_the_link() {
    let links = r#"--link "rtt=40ms mtu=536" --link "rtt=40ms" --offload off"#;
    let (ended, record) = study(&format!("floor.toml --set rate=50 -d 2s {links}"));
    assert!(
        ended
            .success()
            .contains("behind rtt=40ms mtu=536 offload=off")
    );
    let runs = record.unwrap().runs;
    let [small, large] = [&runs[0], &runs[1]].map(|run| run.breakdown().unwrap());
    assert!(small.count("packets out").unwrap() > 2.0 * large.count("packets out").unwrap());
    assert!(small.parts[3].basis.starts_with("measured"));
    assert!((small.total_s() / runs[0].cpu_per_request_s().unwrap() - 1.0).abs() < 1e-6);
    // The floor closes as soon as it has written, so its data is acknowledged in FIN_WAIT_1.
    let [opening, _, fin_wait, _] = small.by_state.unwrap();
    assert!(
        opening.0 >= 1.5 && fin_wait.0 > opening.0 && fin_wait.1 > 0.0,
        "{small:?}"
    );
}

#[test]
fn overload_is_shown_with_the_unloaded_latency_subtracted() {
    let flags = "floor.toml --set rate=0.1x --set link=rtt=20ms --set warmup=200ms -d 1s";
    let (ended, record) = study(flags);
    assert!(ended.success().contains("p99 added"));
    let unloaded = record.unwrap().capacities.remove(0).unloaded.unwrap();
    assert!(unloaded.percentile(50.0).unwrap().as_millis() >= 40);
}

#[test]
fn mistakes_are_found_before_anything_starts() {
    study("floor.toml --link 5g").0.expect(2, "no profile");
    study("floor.toml --coalesce 1ms")
        .0
        .expect(2, "--coalesce needs a link");
    study("generators --link 4g")
        .0
        .expect(2, "cannot be behind a link");
}
