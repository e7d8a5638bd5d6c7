//! Frames that ask for nothing cost their sender its connection, and nobody else anything.

use crate::frames::*;
use crate::harness::*;
use crate::{DEFAULT, DRIVERS};

const ENHANCE_YOUR_CALM: u8 = 11;

fn cancelled(stream: u32) -> Vec<u8> {
    [
        get(stream, "/hello.txt"),
        frame(RST_STREAM, 0, stream, &CANCEL),
    ]
    .concat()
}

#[test]
fn each_flood_ends_its_own_connection() {
    let times = |frame: Vec<u8>| frame.repeat(20_000);
    let opened = |flags| head(1, flags, "POST", "/hello.txt", &[]);
    let floods = [
        (
            "resets",
            (1..10_000).step_by(2).flat_map(cancelled).collect(),
        ),
        ("pings", times(frame(PING, 0, 0, &[0; 8]))),
        ("settings", times(frame(SETTINGS, 0, 0, &[]))),
        ("priorities", times(frame(PRIORITY, 0, 1, &[0; 5]))),
        ("windows", times(frame(WINDOW_UPDATE, 0, 1, &[0, 0, 0, 1]))),
        ("unknown frames", times(frame(0xee, 0, 0, &[]))),
        (
            "continuations",
            [opened(0), times(frame(CONTINUATION, 0, 1, &[]))].concat(),
        ),
        (
            "empty data",
            [opened(END_HEADERS), times(frame(DATA, 0, 1, &[]))].concat(),
        ),
    ];
    let site = Site::new();
    for mode in DRIVERS {
        let mut server = mode.serve(&site, "--stats --head-timeout 1h --stall-timeout 1h");
        let mut bystander = Peer::connect(&server, WIDEST);
        for ((name, flood), stream) in floods.iter().zip((1..).step_by(2)) {
            let mut peer = Peer::connect(&server, 65_535);
            if *name == "windows" {
                peer.send(&opened(END_HEADERS));
            }
            let code = peer.offer(flood).farewell();
            assert!(
                matches!(code, None | Some(ENHANCE_YOUR_CALM)),
                "{name}: {code:?}"
            );
            bystander.send(&get(stream, "/hello.txt"));
            assert_eq!(bystander.text(stream), "hello");
        }
        drop(bystander);
        server.stop();
        assert!(
            server.stdout().contains(r#""floods":8"#),
            "{}",
            server.stdout()
        );
    }
}

#[test]
fn a_browser_may_cancel_a_whole_page_at_once() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "");
    let mut peer = Peer::connect(&server, WIDEST);
    peer.send(&(1..200).step_by(2).flat_map(cancelled).collect::<Vec<_>>());
    peer.send(&get(201, "/hello.txt"));
    assert_eq!(peer.text(201), "hello");
}

#[test]
fn windows_that_never_open_cost_the_connection() {
    let site = Site::new();
    site.sparse("long.bin", UNBUFFERABLE);
    let server = DEFAULT.serve(&site, "--stall-timeout 200ms --idle-timeout 1h");
    for path in ["/hello.txt", "/long.bin"] {
        let mut peer = Peer::connect(&server, 0);
        peer.send(&get(1, path)).expect(HEADERS);
        assert_eq!(peer.farewell(), Some(0));
    }
}

#[test]
fn a_hundred_unread_downloads_hold_little_memory() {
    let site = Site::new();
    site.sparse("long.bin", UNBUFFERABLE);
    site.sparse("short.bin", 100_000);
    for (path, window) in [("/long.bin", 0), ("/long.bin", WIDEST), ("/short.bin", 0)] {
        let server = DEFAULT.serve(&site, "--admission off");
        server.begin_download(path);
        let before = server.heap_bytes();
        let mut peer = Peer::connect(&server, window);
        for stream in (1..200).step_by(2) {
            peer.send(&get(stream, path));
        }
        while peer.expect(HEADERS).stream != 199 {}
        // Each of these takes a turn, in which the downloads could run further ahead.
        let mut other = server.connect();
        (0..200).for_each(|_| other.is_usable());
        let grown = server.heap_bytes().saturating_sub(before);
        assert!(
            grown < 6 << 20,
            "{grown} bytes for {path} with a window of {window}"
        );
    }
}

#[test]
fn a_stream_past_the_limit_is_refused() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "--admission off");
    let mut peer = Peer::connect(&server, 0);
    for stream in (1..202).step_by(2) {
        peer.send(&get(stream, "/hello.txt"));
    }
    let reset = peer.expect(RST_STREAM);
    assert_eq!((reset.stream, &reset.payload[..]), (201, &[0, 0, 0, 7][..]));
}
