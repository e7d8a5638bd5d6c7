//! What a server does not spend: memory on a hit or an idle connection, and processor time at rest.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::*;
use crate::load::{start, thread_statuses};

on_both_drivers![
    a_cache_hit_allocates_nothing,
    an_idle_connection_holds_at_most_512_bytes,
    an_idle_server_does_not_wake,
    memory_goes_back_when_a_crowd_has_left
];

fn a_cache_hit_allocates_nothing(mode: &'static str) {
    let site = Site::new();
    site.write("page", noise(6000));
    let server = counting_allocations(&site, Mode(mode).command(&site.root(), "--admission off"));
    let allocations = || server.stdout().len();

    let mut client = server.connect();
    // The cache looks at the disk again as time passes, so time stops once the files are cached.
    let mut get_both = || {
        for target in ["/hello.txt", "/page"] {
            client.get(target).is(200);
        }
    };
    get_both();
    server.signal(Signal::WINCH);
    eventually("the clock has stopped", || server.stdout().contains('!'));
    (0..3).for_each(|_| get_both());
    let before = allocations();
    (0..200).for_each(|_| get_both());
    assert_eq!(allocations(), before);
}

fn an_idle_connection_holds_at_most_512_bytes(mode: &'static str) {
    // Both drivers' connections together would pass a usual limit on descriptors.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    // A server inherits this. With huge pages its memory would grow in steps of 2 MiB.
    rustix::thread::disable_transparent_huge_pages(true).unwrap();

    let observed = start(mode, "--admission off --idle-timeout 1h");
    let server = &observed.server;
    let open = |_| {
        let mut client = server.connect();
        client.is_usable();
        client
    };
    // The first ones touch the loop's receive buffers, and its tables double at 4,096.
    let _first: Vec<_> = (0..4200).map(open).collect();
    let before = server.heap_bytes();
    let idle: Vec<_> = (0..3800).map(open).collect();
    let each = (server.heap_bytes() - before) / idle.len() as u64;
    assert!(each <= 512, "{each} bytes");
}

fn memory_goes_back_when_a_crowd_has_left(mode: &'static str) {
    rustix::thread::disable_transparent_huge_pages(true).unwrap();
    let observed = start(mode, "--admission off --head-timeout 1h");
    let server = &observed.server;
    let (before, unfinished) = (
        server.heap_bytes(),
        format!("GET / HTTP/1.1\r\nA: {:50000}", 0),
    );
    let open = |_| {
        let mut client = server.connect();
        client.is_usable();
        client.send(&unfinished);
        client
    };
    let crowd: Vec<_> = (0..400).map(open).collect();
    eventually("the heads are held", || {
        server.heap_bytes() > before + (16 << 20)
    });
    // Those that stay keep the heap from simply shrinking at its end.
    let _stayers: Vec<_> = crowd.into_iter().skip(19).step_by(20).collect();
    eventually("most of it is back", || {
        server.heap_bytes() < before + (8 << 20)
    });
}

fn an_idle_server_does_not_wake(mode: &'static str) {
    let site = Site::new();
    let server = Mode(mode).serve(&site, "");
    let mut idle = server.connect();
    idle.is_usable();
    let switches = || -> Vec<String> {
        let of_thread = |status: String| status.split_once("ctxt_switches").unwrap().1.to_owned();
        thread_statuses(&server).map(of_thread).collect()
    };
    eventually("no thread runs for well over a second", || {
        let before = switches();
        thread::sleep(Duration::from_millis(1500));
        switches() == before
    });
    idle.is_usable();
}
