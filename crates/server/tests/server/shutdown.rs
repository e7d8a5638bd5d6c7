//! Stopping, and starting again.

use rustix::process::Signal;

use crate::harness::*;

on_every_mode![
    a_signal_finishes_responses_in_flight_and_closes_the_rest,
    a_request_whose_body_is_on_its_way_is_answered,
    a_stuck_client_cannot_hold_the_server_past_the_deadline,
    @listening
    the_port_is_free_the_moment_the_process_has_gone,
    a_unix_socket_is_reusable_after_a_crash_and_removed_after_a_stop,
];

fn a_signal_finishes_responses_in_flight_and_closes_the_rest(mode: Mode) {
    for signal in [Signal::TERM, Signal::INT] {
        let site = Site::new();
        site.sparse("large", UNBUFFERABLE);
        let mut server = mode.serve(&site, "--workers 2 --shutdown-timeout 1h");
        let mut idle = server.connect();
        idle.is_usable();
        let mut busy = server.begin_download("/large");

        server.signal(signal);
        idle.is_closed();
        assert_eq!(busy.rest().len() as u64, UNBUFFERABLE);
        drop(busy);
        assert_eq!(server.wait().code(), Some(0));
    }
}

fn a_request_whose_body_is_on_its_way_is_answered(mode: Mode) {
    let site = Site::new();
    let mut server = mode.serve(&site, "--shutdown-timeout 1h");
    let (mut idle, mut busy) = (server.connect(), server.connect());
    idle.is_usable();
    busy.ask(
        "GET",
        "/hello.txt",
        "Expect: 100-continue\nContent-Length: 1",
    )
    .is(100);
    server.signal(Signal::TERM);
    idle.is_closed();
    busy.send("x").reply().holds("hello");
    busy.is_closed();
    drop(busy);
    assert_eq!(server.wait().code(), Some(0));
}

fn a_stuck_client_cannot_hold_the_server_past_the_deadline(mode: Mode) {
    let site = Site::new();
    site.sparse("large", UNBUFFERABLE);
    let mut server = mode.serve(&site, "--shutdown-timeout 200ms --stall-timeout 1h");
    let mut stuck = server.begin_download("/large");
    server.stop();
    assert!((stuck.rest_until_cut().len() as u64) < UNBUFFERABLE);
}

fn the_port_is_free_the_moment_the_process_has_gone(mode: Mode) {
    let site = Site::new();
    // No other test uses this address, so none can take the port between two servers.
    let mut address = "127.0.0.2:0".to_owned();
    for signal in [
        Signal::TERM,
        Signal::KILL,
        Signal::TERM,
        Signal::KILL,
        Signal::TERM,
    ] {
        let mut server = mode.serve(&site, &format!("--workers 2 --listen {address}"));
        address = server.address().to_string();
        server.ask("GET", "/hello.txt", "Connection: close").is(200);
        let mut open = server.connect();
        open.is_usable();
        server.signal(signal);
        server.wait();
    }
}

fn a_unix_socket_is_reusable_after_a_crash_and_removed_after_a_stop(mode: Mode) {
    let site = Site::new();
    let socket = site.outside("socket");
    let flags = format!("--listen unix:{}", socket.display());
    drop(mode.serve(&site, &flags));
    mode.serve(&site, &flags).stop();
    assert!(!socket.exists());
}
