//! Whether reads and writes try first or wait first.

use crate::watch::Watched;
use crate::{READINESS_DRIVERS, every_driver};

/// What the server does for two connections that arrive together.
#[track_caller]
fn expect(driver: &str, flags: &str, start: &str) {
    let server = Watched::traced(&format!("--driver {driver} --accept-count 2 {flags}"));
    let _open = server.crowd(2, "");
    let outline = server.calls().outline();
    assert!(outline.starts_with(start), "{outline} is not {start}");
}

#[test]
fn an_eager_read_is_made_inside_the_accept_phase() {
    for driver in every_driver() {
        expect(driver, "--eager-read --eager-write", "arwarw.");
    }
}

#[test]
fn by_default_a_readiness_driver_tries_first_in_the_work_phase() {
    for driver in READINESS_DRIVERS {
        expect(driver, "", "aarwrw.");
    }
}

#[test]
fn a_read_that_is_not_eager_waits_for_an_event() {
    for driver in READINESS_DRIVERS {
        expect(driver, "--eager-read=off", "aa.rwrw.");
    }
}

#[test]
fn a_write_that_is_not_eager_waits_for_an_event() {
    for driver in every_driver() {
        expect(driver, "--eager-read --eager-write=off", "arar.ww.");
    }
}

#[test]
fn uring_makes_only_the_calls_that_are_eager() {
    expect("uring", "--eager-write", "aa.ww.");
    expect("uring", "--eager-read", "arar.");
    let server = Watched::traced("--driver uring");
    server.crowd(2, "");
    assert!(!server.calls().outline().contains(['r', 'w']));
}

#[test]
fn a_full_read_goes_on_until_a_read_would_block() {
    const REQUESTS: u64 = 50;
    for driver in every_driver() {
        let blocked = |when| {
            let server = Watched::start(&format!("--driver {driver} --full-read={when}"));
            let mut client = server.connect();
            (0..REQUESTS).for_each(|_| client.is_usable());
            server.stats().total("reads/would_block")
        };
        assert!(blocked("on") >= REQUESTS);
        assert!(blocked("off") < REQUESTS / 2);
    }
}
