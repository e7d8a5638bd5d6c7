//! The figures agree with what the server saw, and the schedule holds whatever it does.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use highwater_lab::results::Limit;

use crate::harness::{DRIVERS, OK, Scripted, assert_all_good, command, load, result_of};
use crate::nginx::Nginx;

fn unix_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[test]
fn counts_equal_the_access_log() {
    let loads = [
        "-R 900",
        "-R 900 -c 3 -t 3 --arrivals poisson",
        "-R 900 --requests-per-conn 1 --close-with-reset",
        "-R 900 --requests-per-conn 9 --pipeline 4",
        "-R 900 -c 2 --http2 --pipeline 16",
        "-c 80",
        "-c 4 -t 2 --pipeline 16",
        "-c 4 --requests-per-conn 3",
        "-c 2 --http2 --pipeline 4",
    ];
    for (flags, driver) in loads
        .iter()
        .flat_map(|flags| DRIVERS.map(|driver| (flags, driver)))
    {
        // Closing connections often, with requests behind the last one that it answers.
        let nginx = Nginx::start("keepalive_requests 50; lingering_close always;");
        let url = |path| {
            if flags.contains("--http2") {
                nginx.http2_url(path)
            } else {
                nginx.url(path)
            }
        };
        let paths = ["/ok", "/busy", "/missing"];
        let urls = paths.map(url).join(" ");
        let result = load(&format!("{urls} -d 300ms {flags} --driver {driver}"));
        let log = nginx.into_log();

        let case = format!("{flags} on {driver}: {:?}", result.failure_samples);
        assert_eq!(result.scheduled, log.len() as u64, "{case}");
        assert_eq!(result.outcomes.replies(), result.scheduled, "{case}");
        assert!(!flags.contains("-R") || result.scheduled == 270, "{case}");
        let logged = |status| log.iter().filter(|line| line.status == status).count() as u64;
        let counted = |status| result.outcomes.status.get(&status).copied().unwrap_or(0);
        assert_eq!(
            [result.outcomes.good, counted(503), counted(404)],
            [200, 503, 404].map(logged),
            "{case}"
        );
        for (url, path) in result.urls.iter().zip(paths) {
            let logged = log.iter().filter(|line| line.uri == path).count() as u64;
            assert_eq!(url.outcomes.total(), logged, "{case}");
        }
    }
}

/// The server notes when it let each reply go, so the expected latencies owe nothing to the
/// generator, and hold on a machine of any speed.
#[test]
fn percentiles_under_a_stall_match_the_computed_ones() {
    let answered = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&answered);
    let server = Scripted::start(move |client| {
        while let Some(request) = client.request() {
            if request.starts_with("GET /50 ") {
                thread::sleep(Duration::from_secs(2));
            }
            noted.lock().unwrap().push(unix_now());
            client.send(OK);
        }
    });
    // On one connection, a closed loop would see one slow request. Here 200 fall due in the stall.
    let result = load(&format!("{}{{{{seq}}}} -R 100 -d 3s -c 1", server.url()));
    assert_all_good(&result, 300);

    let answered = answered.lock().unwrap();
    let due = (0..).map(|number| result.started_at_s + f64::from(number) / 100.0);
    let mut computed: Vec<_> = answered.iter().zip(due).map(|(at, due)| at - due).collect();
    computed.sort_by(f64::total_cmp);
    // A reply is read before the next request goes out, so this bounds its way back.
    let gaps = answered
        .windows(2)
        .enumerate()
        .filter(|(index, _)| *index != 49);
    let slack = gaps.map(|(_, pair)| pair[1] - pair[0]).fold(0.0, f64::max) + 0.005;
    for (percentile, least) in [(50, 0.5), (75, 1.25), (90, 1.7), (99, 1.97)] {
        let reported = result
            .latency
            .whole
            .percentile(percentile as f64)
            .unwrap()
            .as_secs_f64();
        let computed = computed[percentile * 3 - 1];
        assert!(reported >= least - 0.005, "p{percentile}: {reported}");
        assert!(
            (reported - computed).abs() <= slack,
            "p{percentile}: {reported} against {computed}"
        );
    }
}

#[test]
fn the_offered_rate_is_the_target_whatever_the_server_does() {
    let silent = Scripted::start(|client| while client.request().is_some() {});
    let prompt = Nginx::start("keepalive_requests 1000000;");
    for (url, flags, count) in [
        (prompt.url("/ok"), "-R 1", 1),
        (prompt.url("/ok"), "-R 50k -c 4 --pipeline 256", 50_000),
        (
            prompt.url("/ok"),
            "-R 333 --arrivals poisson --warmup 300ms -t 2",
            333,
        ),
        (
            prompt.url("/ok"),
            "-R 100 --ramp-to 300 --burst 50@500ms",
            250,
        ),
        (prompt.url("/ok"), "-R 100 --spike 1k@200ms+100ms", 190),
        (silent.url(), "-R 100 --burst 400 --timeout 4s", 500),
    ] {
        let result = load(&format!("{url} -d 1s {flags}"));
        assert_eq!(
            (result.scheduled, result.outcomes.not_sent),
            (count, 0),
            "{flags}"
        );
        assert!(
            (result.target_rate.unwrap() - count as f64).abs() < 1e-6,
            "{flags}"
        );
    }
    assert_eq!(silent.requests().len(), 500);
}

#[test]
fn requests_in_flight_at_the_end_get_their_full_timeout() {
    let server = Scripted::start(|client| {
        while client.request().is_some() {
            thread::sleep(Duration::from_millis(600));
            client.send(OK);
        }
    });
    let result = load(&format!("{} -R 100 -d 100ms", server.url()));
    assert_all_good(&result, 10);
    assert!(result.latency.whole.min().unwrap() >= Duration::from_millis(599));
}

#[test]
fn the_warm_up_is_sent_and_not_counted() {
    let server = Scripted::answering(OK);
    let result = load(&format!(
        "{} -R 100 --warmup 200ms -d 300ms --requests-per-conn 2",
        server.url()
    ));
    assert_all_good(&result, 30);
    assert_eq!(server.requests().len(), 50);
    assert_eq!(
        (result.sessions.started, result.sessions.completed),
        (15, 15)
    );
    assert_eq!(
        (result.connections.established, result.connections.served),
        (15, 15)
    );
}

#[test]
fn the_seed_decides_the_requests() {
    let requests = |flags: &str| {
        let server = Scripted::answering(OK);
        let target = format!("site.test/{{{{random}}}} --connect-to {}", server.address);
        assert_all_good(
            &load(&format!(
                "{target} -R 200 -d 200ms --arrivals poisson {flags}"
            )),
            40,
        );
        BTreeSet::from_iter(server.requests())
    };
    let first = requests("--seed 5");
    assert_eq!(first.len(), 40);
    assert_eq!(first, requests("--seed 5 -t 3"));
    assert!(first.is_disjoint(&requests("--seed 6")));
}

#[test]
fn shards_together_are_one_run() {
    let nginx = Nginx::start("");
    let (url, start) = (nginx.url("/ok?{{seq}}"), unix_now() + 0.5);
    let shards = [0, 1, 2].map(|shard| {
        let flags =
            format!("{url} -R 100 -d 2s -T 30s --shard {shard}/3 --start-at {start} -q --json -");
        command(&flags).stdout(Stdio::piped()).spawn().unwrap()
    });
    let [mut merged, second, third] =
        shards.map(|shard| result_of(&shard.wait_with_output().unwrap()));
    merged
        .merge(&second)
        .and_then(|()| merged.merge(&third))
        .unwrap();
    assert_all_good(&merged, 200);
    assert!((merged.started_at_s - start).abs() < 1e-5);
    let uris: BTreeSet<_> = nginx.into_log().into_iter().map(|line| line.uri).collect();
    assert_eq!(
        uris,
        (0..200).map(|number| format!("/ok?{number}")).collect()
    );
}

#[test]
fn many_connections_come_from_many_loopback_addresses() {
    let nginx = Nginx::start("");
    let flags = "-R 100k -d 100ms --requests-per-conn 1 --shard 3/100";
    assert_all_good(&load(&format!("{} {flags}", nginx.url("/ok"))), 100);
    assert_all_good(
        &load(&format!(
            "{} --burst 4 -d 1ms --source 127.0.0.8,127.0.0.9",
            nginx.url("/ok")
        )),
        4,
    );
    let clients: BTreeSet<_> = nginx
        .into_log()
        .into_iter()
        .map(|line| line.client)
        .collect();
    assert!(clients.len() > 50, "{clients:?}");
    assert!(
        ["127.0.0.1", "127.0.0.8", "127.0.0.9"]
            .iter()
            .all(|client| clients.contains(*client))
    );
}

#[test]
fn a_generator_at_its_limit_says_so() {
    let limits = |result: highwater_lab::results::RunResult| -> Vec<_> {
        result
            .generator
            .warnings
            .iter()
            .map(|warning| warning.limit)
            .collect()
    };
    let server = Scripted::start(|client| while client.request().is_some() {});
    let hopeless = load(&format!(
        "{} -R 100M -d 500ms -c 2 --timeout 200ms",
        server.url()
    ));
    assert_eq!(hopeless.scheduled, 50_000_000);
    assert!(hopeless.outcomes.not_sent > 0);
    assert!(limits(hopeless).contains(&Limit::Late));

    let late = load(&format!(
        "{} -R 1 -d 21s --timeout 1s --start-at {}",
        server.url(),
        unix_now() - 19.0
    ));
    assert!(limits(late).contains(&Limit::LateStart));

    let lab = command(&format!(
        "{} --burst 100 -d 1ms --timeout 3s --json -",
        server.url()
    ));
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"ulimit -n 40 && exec "$0" "$@""#])
        .arg(lab.get_program());
    let output = limited.args(lab.get_args()).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("ran out of file descriptors (the limit is 40)")
    );
    assert!(limits(result_of(&output)).contains(&Limit::Descriptors));
}

#[test]
fn a_full_pool_gets_replies_that_take_over_half_of_the_timeout() {
    let server = Scripted::start(|client| {
        while client.request().is_some() {
            thread::sleep(Duration::from_millis(550));
            client.send(OK);
        }
    });
    let flags = format!(
        "{} -R 100 -c 2 -T 1 --warmup 1500ms -d 1s --json -",
        server.url()
    );
    let result = result_of(&command(&flags).output().unwrap());
    assert!(result.outcomes.good > 0, "{:?}", result.outcomes);
}

#[test]
fn a_full_pool_still_gets_replies_and_reports_its_wait_apart() {
    let server = Scripted::start(|client| {
        while client.request().is_some() {
            thread::sleep(Duration::from_millis(50));
            client.send(OK);
        }
    });
    // Ten times what two connections can carry, so the queue is full before the window opens.
    let flags = format!(
        "{} -R 400 -c 2 -T 1 --warmup 1s -d 1s --json -",
        server.url()
    );
    let output = command(&flags).output().unwrap();
    let result = result_of(&output);
    assert!(result.outcomes.good > 0, "{:?}", result.outcomes);
    let unsent = result.connections.wait_timeouts + result.outcomes.not_sent;
    assert!(unsent > 300 && result.connection_wait_dominates());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.contains("waiting for a connection of the fixed pool"),
        "{said}"
    );
}
