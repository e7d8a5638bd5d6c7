//! Who serves a connection, and how many are served at once.

use rustix::process::Signal;

use crate::harness::*;
use crate::staff::*;

on_models! {
    a_pool_keeps_the_same_workers: thread_pool prefork;
    each_connection_has_a_worker_that_is_reaped_after_it: thread_per_conn fork;
    workers_are_processes_only_in_the_forking_models: thread_pool thread_per_conn prefork fork;
    past_max_conns_the_longest_idle_makes_way: event thread_pool thread_per_conn prefork fork;
    a_crowd_is_served_within_max_conns: thread_pool thread_per_conn prefork fork;
    a_connection_wakes_one_member_of_a_pool: thread_pool prefork;
    a_timeout_runs_from_the_accept_however_long_the_worker_slept: thread_pool prefork;
}

fn a_pool_keeps_the_same_workers(model: &str) {
    let site = Site::new();
    let server = serve(&site, model, "--workers 3");
    let pool = workers(&server);
    assert_eq!(pool.len(), 3);
    (0..20).for_each(|_| visit(&server));
    let _held = [(); 3].map(|()| idle_client(&server));
    assert_eq!(workers(&server), pool);
}

fn each_connection_has_a_worker_that_is_reaped_after_it(model: &str) {
    let site = Site::new();
    let server = serve(&site, model, "");
    assert_eq!(workers(&server), []);
    let held = [(); 5].map(|()| idle_client(&server));
    assert_eq!(workers(&server).len(), 5);
    (0..50).for_each(|_| visit(&server));
    eventually("the visitors' workers are gone", || {
        workers(&server).len() == 5
    });
    drop(held);
    eventually("all are gone", || workers(&server).is_empty());
}

fn workers_are_processes_only_in_the_forking_models(model: &str) {
    let site = Site::new();
    let flags = format!("{} --admin 127.0.0.1:0 --access-log -", sized(model, 2));
    let server = serve(&site, model, &flags);
    let _held = [(); 2].map(|()| idle_client(&server));
    match server.processes()[..] {
        [_] => assert!(model.starts_with("thread")),
        [_, manager, one, other] if model.ends_with("fork") => {
            assert_eq!(threads_of(manager), [manager]);
            assert!([one, other].iter().all(|id| workers(&server).contains(id)));
        }
        ref tree => panic!("unexpected processes: {tree:?}"),
    }
}

fn past_max_conns_the_longest_idle_makes_way(model: &str) {
    let site = Site::new();
    let one_loop = if model == "event" { "--workers 1" } else { "" };
    let server = serve(&site, model, &format!("--max-conns 2 {one_loop}"));
    let (mut oldest, _newer) = (idle_client(&server), idle_client(&server));
    let _newcomer = idle_client(&server);
    assert_eq!(oldest.rest_until_cut(), b"");
    eventually("the operator is told", || {
        server.stderr().contains("new ones wait")
    });
}

fn a_crowd_is_served_within_max_conns(model: &str) {
    let site = Site::new();
    let server = serve(&site, model, "--max-conns 3 --stats");
    let clients = [(); 40].map(|()| {
        let mut client = server.connect();
        client.send(request("GET", "/hello.txt", "Connection: close"));
        client
    });
    for mut client in clients {
        // A thread can still be listed for a moment after it has given up its seat.
        assert!(model == "thread-per-conn" || workers(&server).len() <= 3);
        client.reply().holds("hello");
    }
    let totals = totals_at_exit(server);
    assert_eq!(totals["accept"]["connections"], 40);
    assert!(totals["connections"]["peak"].as_u64().unwrap() <= 3);
}

fn a_connection_wakes_one_member_of_a_pool(model: &str) {
    let site = Site::new();
    let server = serve(&site, model, "--workers 30 --stats");
    (0..100).for_each(|_| visit(&server));
    let accept = &totals_at_exit(server)["accept"];
    // One may come back just as another is woken, and each looks once more as it stops.
    assert!(accept["would_block"].as_u64().unwrap() <= 100 + 30);
}

fn a_timeout_runs_from_the_accept_however_long_the_worker_slept(model: &str) {
    let site = Site::new();
    let flags = "--workers 1 --head-timeout 2s";
    let (sleeper, clock) = (serve(&site, model, flags), serve(&site, model, flags));
    clock.connect().send("G").reply().is(408);
    let mut client = sleeper.connect();
    client.send("GET /hello.txt HTTP/1.1\r\n");
    visit(&clock);
    client.send("Host: localhost\r\n\r\n").reply().is(200);
}

/// Has `count` requests wait in the listen queue, and then lets the server see them all at once.
fn queue_up(server: &Server, count: usize) -> Vec<Client> {
    server.signal(Signal::STOP);
    eventually("the server stands still", || {
        let threads = threads_of(server.pid());
        threads.into_iter().all(|id| state_of(id) == Some('T'))
    });
    let ask = |_| {
        let mut client = server.connect();
        client.send(request("GET", "/hello.txt", ""));
        client
    };
    let clients = (0..count).map(ask).collect();
    server.signal(Signal::CONT);
    clients
}

#[test]
fn a_pool_thread_accepts_a_batch_and_serves_it_to_the_end() {
    let site = Site::new();
    let flags = "--workers 1 --accept-count 3 --stats";
    let server = serve(&site, "thread-pool", flags);
    let mut clients = queue_up(&server, 4);
    for client in &mut clients {
        client.reply().is(200);
    }
    // The fourth was accepted only once the first three had been closed to make room.
    for client in &mut clients[..3] {
        assert_eq!(client.rest_until_cut(), b"");
    }
    assert_eq!(totals_at_exit(server)["accept"]["most_in_phase"], 3);
}

#[test]
fn max_conns_bounds_a_pool_threads_batch() {
    let site = Site::new();
    let flags = "--workers 1 --accept-count 0 --max-conns 5 --stats";
    let server = serve(&site, "thread-pool", flags);
    for mut client in queue_up(&server, 12) {
        client.reply().is(200);
    }
    assert_eq!(totals_at_exit(server)["accept"]["most_in_phase"], 5);
}
