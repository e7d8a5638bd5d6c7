//! What a server does not spend: memory on a cache hit, and processor time at rest.

use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::harness::*;
use crate::load::thread_statuses;

on_both_drivers![a_cache_hit_allocates_nothing, an_idle_server_does_not_wake];

fn a_cache_hit_allocates_nothing(mode: &'static str) {
    let site = Site::new();
    site.write("page", noise(6000));
    let (source, counter) = (site.outside("counter.c"), site.outside("counter.so"));
    std::fs::write(&source, include_str!("count_allocations.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]);
    assert!(
        compiler
            .args([&counter, &source])
            .status()
            .unwrap()
            .success()
    );
    let mut command = Mode(mode).command(&site.root(), "");
    command.env("LD_PRELOAD", counter);
    let server = Server::spawn(command).ready();
    let allocations = || server.stdout().len();
    assert!(allocations() > 0, "the counter is not at work");

    let mut client = server.connect();
    for target in ["/hello.txt", "/page"] {
        // Now and then a request looks at the disk again, and that is no plain hit.
        eventually("a run of hits allocates nothing", || {
            let before = allocations();
            for _ in 0..20 {
                client.get(target).is(200);
            }
            allocations() == before
        });
    }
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
