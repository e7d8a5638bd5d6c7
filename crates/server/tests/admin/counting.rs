//! The counters say what the clients did.

use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::harness::*;
use crate::observed::*;

#[test]
fn every_model_counts_its_connections_and_responses() {
    for flags in [
        "--workers 2",
        "--workers 2 --driver epoll",
        "--model thread-pool --workers 3",
        "--model thread-per-conn",
        "--model prefork --workers 3",
        "--model fork",
    ] {
        let observed = Observed::start(flags);
        for _ in 0..10 {
            let mut client = observed.server.connect();
            client.get("/small").is(200);
            client.get("/small").is(200);
            client.get("/missing").is(404);
        }
        observed.shows("/total/connections/closed", 10);
        observed.shows("/total/accept/connections", 10);
        let stats = observed.shows("/total/latency/count", 30);
        let total = &stats["total"];
        assert_eq!(
            total["responses"],
            json!({ "200": 20, "404": 10 }),
            "{flags}"
        );
        assert_eq!(total["connections"]["open"], 0, "{flags}");
        for figure in [
            "/turns",
            "/events",
            "/reads/count",
            "/writes/count",
            "/latency/sum_s",
            "/phase_time_s/get_events",
            "/phase_time_s/work",
            "/connections/mean_lifetime_s",
        ] {
            assert!(number(total, figure) > 0.0, "{flags}: {figure}");
        }
        let workers = stats["workers"].as_array().unwrap();
        let accepted: f64 = workers
            .iter()
            .map(|one| number(one, "/accept/connections"))
            .sum();
        assert_eq!(
            accepted,
            if flags.contains("--workers") {
                10.0
            } else {
                0.0
            },
            "{flags}"
        );
    }
}

#[test]
fn the_cache_misses_once_and_then_hits() {
    let observed = Observed::start("--workers 1");
    let mut client = observed.server.connect();
    client.send(request("GET", "/small", "").repeat(50));
    for _ in 0..50 {
        client.reply().is(200);
    }
    let stats = observed.shows("/total/responses/200", 50);
    let [hits, misses] =
        ["hits", "misses"].map(|key| number(&stats["total"]["file_cache"], &format!("/{key}")));
    assert_eq!(hits + misses, 50.0);
    assert!(
        misses >= 1.0 && hits > misses,
        "{hits} hits, {misses} misses"
    );
}

#[test]
fn open_connections_add_to_the_mean_while_the_server_sleeps() {
    let observed = Observed::start("--workers 1");
    let mut clients: Vec<Client> = (0..5).map(|_| observed.server.connect()).collect();
    for client in &mut clients {
        client.get("/small").is(200);
    }
    let open_time =
        |stats: &Value| number(stats, "/total/connections/mean") * number(stats, "/uptime_s");
    // A document's clock is read just after its counters. So the time between two readings of the
    // counters lies between these documents' inner and outer spans, however slow the machine is.
    let outer_start = number(&observed.shows("/total/connections/open", 5), "/uptime_s");
    let before = observed.stats();
    let mut inner_end = 0.0;
    eventually("some time has passed", || {
        inner_end = number(&observed.stats(), "/uptime_s");
        inner_end > number(&before, "/uptime_s") + 0.2
    });
    let after = observed.stats();
    let each = (open_time(&after) - open_time(&before)) / 5.0;
    let span = inner_end - number(&before, "/uptime_s")..number(&after, "/uptime_s") - outer_start;
    assert!(span.contains(&each), "{each} is not in {span:?}");

    clients.truncate(1);
    let stats = observed.shows("/total/connections/closed", 4);
    let connections = &stats["total"]["connections"];
    assert_eq!(
        (&connections["open"], &connections["peak"]),
        (&json!(1), &json!(5))
    );
    assert!(number(connections, "/mean_lifetime_s") > 0.1);
}

#[test]
fn a_full_listen_queue_shows_its_length_and_its_drops() {
    let observed = Observed::start("--model thread-pool --workers 1 --listenq 3");
    let _holder = observed.server.begin_download("/large");
    let _queued: Vec<Client> = (1..=4)
        .map(|length| {
            let mut client = observed.server.connect();
            client.send(request("GET", "/small", ""));
            observed.shows("/listen_queue/length", length);
            client
        })
        .collect();
    let before = observed.shows("/listen_queue/size", 3);

    let dropped = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let address = observed.server.address().into();
    dropped
        .connect_timeout(&address, Duration::from_millis(50))
        .unwrap_err();
    eventually("the drop is counted", || {
        number(&observed.stats(), "/listen_queue/drops") > number(&before, "/listen_queue/drops")
    });
    observed.get("/readyz").is(200);
}

#[test]
fn a_handshake_is_not_a_drop() {
    // The kernel counts drops for a whole network namespace, so the test runs again in its own.
    const INSIDE: &str = "HIGHWATER_TEST_OWN_NETWORK";
    if std::env::var_os(INSIDE).is_none() {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["-Urn", "sh", "-c", "ip link set lo up && exec \"$@\"", "-"]);
        unshare
            .arg(std::env::current_exe().unwrap())
            .env(INSIDE, "1");
        let output = unshare.arg("a_handshake_is_not_a_drop").output().unwrap();
        let passed = String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed");
        return assert!(passed, "{output:?}");
    }
    let observed = Observed::start("--workers 1 --admission off");
    for _ in 0..20 {
        observed.server.get("/small").is(200);
    }
    assert_eq!(observed.stats()["listen_queue"]["drops"], 0);
}

#[test]
fn connections_closed_for_room_are_counted() {
    let observed = Observed::start("--workers 1 --max-conns 1");
    let mut idle = observed.server.connect();
    idle.get("/small").is(200);
    let _stalled = observed.server.begin_download("/large");
    observed.shows("/total/evicted/idle", 1);
    observed.server.get("/small").is(200);
    observed.shows("/total/evicted/stalled", 1);
}

#[test]
fn log_lines_that_are_lost_are_counted() {
    let observed = Observed::start("--workers 1 --access-log /dev/full");
    for _ in 0..3 {
        observed.server.get("/small").is(200);
    }
    observed.shows("/access_log/dropped_lines", 3);
}

#[test]
fn stats_prints_the_same_document_at_exit() {
    let mut observed = Observed::start("--workers 2 --stats --access-log -");
    observed.server.get("/small").is(200);
    let live = observed.stats();
    observed.server.stop();
    let stdout = observed.server.stdout();
    let [_log_line, document] = stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{stdout}")
    };
    let last: Value = serde_json::from_str(document).unwrap();
    assert_eq!(last["total"]["responses"], json!({ "200": 1 }));
    assert_eq!(last["started_at_s"], live["started_at_s"]);
    let keys = |stats: &Value| {
        stats
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };
    assert_eq!(keys(&last), keys(&live));
    TcpStream::connect(observed.address()).unwrap_err();
}

#[test]
fn stats_needs_no_admin_interface() {
    let site = Site::new();
    let mut server = Mode("").serve(&site, "--stats");
    server.get("/missing").is(404);
    server.stop();
    let stats: Value = serde_json::from_str(&server.stdout()).unwrap();
    assert_eq!(stats["total"]["responses"], json!({ "404": 1 }));
    assert!(!server.stderr().contains("admin"));
}
