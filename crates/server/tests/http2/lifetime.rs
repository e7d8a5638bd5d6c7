//! How a connection and its streams end.

use rustix::process::Signal;

use crate::frames::*;
use crate::harness::*;
use crate::{DEFAULT, DRIVERS};

#[test]
fn every_wait_for_the_client_ends() {
    let site = Site::new();
    let half_a_head = frame(HEADERS, END_HEADERS, 3, &[0; 100])[..20].to_vec();
    for (flags, sent) in [
        ("--head-timeout 200ms --idle-timeout 1h", vec![]),
        (
            "--head-timeout 1h --idle-timeout 200ms",
            get(1, "/hello.txt"),
        ),
        (
            "--head-timeout 200ms --idle-timeout 1h",
            [get(1, "/hello.txt"), half_a_head].concat(),
        ),
    ] {
        let server = DEFAULT.serve(&site, flags);
        let mut peer = Peer::connect(&server, WIDEST);
        // A server that is slow to start may time the preface out, and then sends no GOAWAY.
        assert!(matches!(peer.send(&sent).farewell(), Some(0) | None));
    }
}

#[test]
fn shutdown_says_goaway_and_finishes_what_is_open() {
    let site = Site::new();
    site.write("long.bin", noise(300_000));
    for mode in DRIVERS {
        let mut server = mode.serve(&site, "");
        let (mut idle, mut busy) = (Peer::connect(&server, WIDEST), Peer::connect(&server, 0));
        assert_eq!(idle.send(&get(1, "/hello.txt")).text(1), "hello");
        busy.send(&get(1, "/long.bin")).expect(HEADERS);
        server.signal(Signal::TERM);
        assert_eq!(idle.farewell(), Some(0));
        busy.expect(GOAWAY);
        busy.send(&frame(WINDOW_UPDATE, 0, 1, &WIDEST.to_be_bytes()));
        assert!(busy.content(1) == Some(noise(300_000)));
        busy.farewell();
        drop((idle, busy));
        assert_eq!(server.wait().code(), Some(0));
    }
}

#[test]
fn after_goaway_the_connection_closes_with_its_last_stream() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "--idle-timeout 1h");
    let mut peer = Peer::connect(&server, 0);
    peer.send(&get(1, "/hello.txt")).expect(HEADERS);
    peer.send(&frame(GOAWAY, 0, 0, &[0; 8]));
    peer.send(&frame(WINDOW_UPDATE, 0, 1, &WIDEST.to_be_bytes()));
    assert_eq!(peer.text(1), "hello");
    assert_eq!(peer.farewell(), None);
}

#[test]
fn an_idle_connection_makes_room_for_a_new_one() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "--max-conns 1 --admission off");
    let mut idle = Peer::connect(&server, WIDEST);
    assert_eq!(idle.send(&get(1, "/hello.txt")).text(1), "hello");
    server.get("/hello.txt").is(200);
    assert_eq!(idle.farewell(), Some(0));
}

#[test]
fn a_paused_stream_holds_up_no_other() {
    let site = Site::new();
    site.sparse("long.bin", UNBUFFERABLE);
    let server = DEFAULT.serve(&site, "");
    let mut peer = Peer::connect(&server, 100);
    peer.send(&get(1, "/long.bin")).expect(DATA);
    assert_eq!(peer.send(&get(3, "/hello.txt")).text(3), "hello");
}

#[test]
fn a_file_that_is_overwritten_resets_its_stream() {
    let site = Site::new();
    let server = DEFAULT.serve(site.write("a.bin", [1; 100_000]), "");
    let mut peer = Peer::connect(&server, 100);
    peer.send(&get(1, "/a.bin")).expect(DATA);
    site.write("a.bin", [2; 150_000]);
    peer.send(&frame(WINDOW_UPDATE, 0, 1, &(WIDEST - 100).to_be_bytes()));
    assert_eq!(peer.content(1), None);
}

#[test]
fn a_file_that_shrinks_resets_its_stream() {
    let site = Site::new();
    let file = site.sparse("long.bin", UNBUFFERABLE);
    let server = DEFAULT.serve(&site, "");
    let mut peer = Peer::connect(&server, 100);
    peer.send(&get(1, "/long.bin")).expect(DATA);
    file.set_len(0).unwrap();
    peer.send(&frame(WINDOW_UPDATE, 0, 1, &(WIDEST - 100).to_be_bytes()));
    assert_eq!(peer.content(1), None);
    assert_eq!(peer.send(&get(3, "/hello.txt")).text(3), "hello");
}
