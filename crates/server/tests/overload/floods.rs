//! More clients than the server can serve.

use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use crate::harness::*;
use crate::load::*;
use crate::observed::*;

on_both_drivers![@workers
    a_flood_is_turned_away_and_reported_until_it_ends,
    stale_clients_that_have_closed_are_not_served,
    with_admission_off_a_flood_only_waits,
    a_share_of_new_clients_is_dropped_until_they_are_few,
];

/// Short enough for a flood to stand in the queue of an optimised build too.
const TARGET: &str = "--target-delay 5ms";

/// Waits for a figure to pass a test, and expects the server to be healthy all the while.
#[track_caller]
fn watch(observed: &Observed, pointer: &str, is_reached: impl Fn(f64) -> bool) {
    eventually(&format!("{pointer} shows the flood"), || {
        observed.get("/healthz").is(200);
        is_reached(number(&observed.stats(), pointer))
    });
}

/// Pauses the server now and then, so that whoever is queued goes stale, until one is reset.
#[track_caller]
fn watch_for_refusal(observed: &Observed, reason: &str) {
    watch(observed, "/total/overload/episodes", |count| count > 0.0);
    watch(observed, &format!("/total/refused/{reason}"), |count| {
        if count == 0.0 {
            frozen(&observed.server, || {
                thread::sleep(Duration::from_millis(100))
            });
        }
        count > 0.0
    });
}

/// The log's lines about overload, from that word on.
fn overload_lines(server: &Server) -> Vec<String> {
    let rest = |line: &str| Some(line.split_once("highwater: overload ")?.1.to_owned());
    server.stderr().lines().filter_map(rest).collect()
}

/// The sum of the numbers that stand before `label`.
fn sum_before(label: &str, lines: &[String]) -> f64 {
    let figure = |line: &String| {
        let before = line.split_once(label)?.0;
        Some(before.split_whitespace().last()?.parse::<f64>().unwrap())
    };
    lines.iter().filter_map(figure).sum()
}

fn a_flood_is_turned_away_and_reported_until_it_ends(mode: &str) {
    let mut observed = start(mode, TARGET);
    let full_size = number(&observed.stats(), "/listen_queue/size");
    under(flood(&observed.server, |_| {}), || {
        watch(&observed, "/total/overload/listen_queue_delay_s", |delay| {
            delay > 0.0
        });
        watch(&observed, "/total/overload/episodes", |count| count > 0.0);
        watch(&observed, "/listen_queue/size", |size| size < full_size);
        watch(&observed, "/listen_queue/drops", |drops| drops > 0.0);
    });

    let mut stats = observed.stats();
    eventually("the overload ends and the queue is restored", || {
        observed.get("/healthz").is(200);
        stats = observed.stats();
        stats["total"]["overload"]["active"] == false
            && number(&stats, "/listen_queue/size") == full_size
            && number(&stats, "/listen_queue/length") == 0.0
            && overload_lines(&observed.server)
                .last()
                .is_some_and(|line| line.starts_with("ended"))
    });
    observed.server.connect().is_usable();
    observed.server.stop();

    // A flood that was itself kept from running makes more than one episode.
    let lines = overload_lines(&observed.server);
    for episode in lines.chunks(2) {
        assert!(
            matches!(episode, [began, ended]
                if began.starts_with("began: ") && ended.starts_with("ended after ")),
            "{lines:?}"
        );
    }
    assert!((lines.len() / 2) as f64 <= number(&stats, "/total/overload/episodes"));
    assert!(lines[1].contains(" accepted, "), "{lines:?}");
    assert!(sum_before("accepted", &lines) <= number(&stats, "/total/accept/connections"));
    assert_eq!(
        sum_before("refused", &lines),
        number(&stats, "/total/refused/waited_too_long"),
        "{lines:?}"
    );
}

fn a_share_of_new_clients_is_dropped_until_they_are_few(mode: &str) {
    let observed = start(mode, TARGET);
    let listeners = || {
        let sockets = kernel_sockets(&observed.server);
        sockets.iter().filter(|socket| socket.is_listening).count()
    };
    let workers = observed.stats()["workers"].as_array().unwrap().len();
    under(stampede(&observed.server), || {
        watch(&observed, "/total/overload/syn_drop_ratio", |share| {
            share > 0.0 && listeners() > workers
        });
        watch(&observed, "/listen_queue/drops", |drops| drops > 0.0);
    });
    // The ratio can be 0 while the queue that the load left behind is still being cut.
    eventually("the overload has ended and no SYN is dropped", || {
        let stats = observed.stats();
        stats["total"]["overload"]["active"] == false
            && number(&stats, "/total/overload/syn_drop_ratio") == 0.0
            && number(&stats, "/listen_queue/length") == 0.0
            && listeners() == workers
    });
    observed.server.connect().is_usable();
}

fn stale_clients_that_have_closed_are_not_served(mode: &str) {
    // Without helpers no request waits after its accept, where a client could leave as well.
    let mut observed = start(mode, &format!("{TARGET} --disk-helpers 0"));
    let closing = flood(&observed.server, |client| {
        let _ = client.shutdown(Shutdown::Write);
    });
    under(closing, || watch_for_refusal(&observed, "client_left"));
    observed.server.stop();
    let lines = overload_lines(&observed.server);
    assert!(sum_before("had left", &lines) > 0.0, "{lines:?}");
}

fn with_admission_off_a_flood_only_waits(mode: &str) {
    let mut off = start(mode, "--admission off --disk-helpers 0");
    let full_size = number(&off.stats(), "/listen_queue/size");
    // The same flood on a server with admission shows when it has lasted long enough.
    let control = start(mode, TARGET);
    let stats = under(flood(&off.server, |_| {}), || {
        watch(&off, "/total/overload/listen_queue_delay_s", |delay| {
            delay > 0.0
        });
        under(flood(&control.server, |_| {}), || {
            watch(&control, "/total/overload/episodes", |count| count > 0.0);
            watch(&off, "/total/accept/connections", |count| count > 1000.0);
            off.stats()
        })
    });
    assert_eq!(number(&stats, "/listen_queue/size"), full_size);
    for figure in [
        "/total/overload/episodes",
        "/total/refused/waited_too_long",
        "/total/refused/client_left",
    ] {
        assert_eq!(number(&stats, figure), 0.0, "{figure}");
    }
    off.server.stop();
    assert_eq!(overload_lines(&off.server), [""; 0]);
}
