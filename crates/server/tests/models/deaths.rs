//! A worker's death costs its own connections and no more, and no process outlives the server.

use std::process::Command;

use rustix::process::{Signal, kill_process};

use crate::harness::*;
use crate::staff::*;

on_models! {
    killed_workers_are_replaced: prefork fork;
    a_worker_that_is_told_to_stop_finishes_its_response: prefork fork;
    a_thread_whose_loop_fails_is_replaced: event thread_pool thread_per_conn;
    no_process_outlives_a_killed_server: prefork fork;
    the_server_fails_if_its_manager_is_killed: prefork fork;
}

fn killed_workers_are_replaced(model: &str) {
    let site = Site::new();
    let server = serve(&site, model, &format!("{} --stats", sized(model, 2)));
    for _ in 0..3 {
        let clients = [(); 2].map(|()| idle_client(&server));
        for worker in workers(&server) {
            kill_process(worker, Signal::KILL).unwrap();
        }
        for mut client in clients {
            assert_eq!(client.rest_until_cut(), b"");
        }
    }
    visit(&server);
    eventually("the death is reported", || {
        server.stderr().contains("died: killed by signal 9")
    });
    assert_eq!(totals_at_exit(server)["connections"]["open"], 0);
}

fn a_worker_that_is_told_to_stop_finishes_its_response(model: &str) {
    let site = Site::new();
    site.sparse("large", UNBUFFERABLE);
    let server = serve(&site, model, &sized(model, 1));
    let mut client = server.begin_download("/large");
    kill_process(workers(&server)[0], Signal::TERM).unwrap();
    assert_eq!(client.rest().len() as u64, UNBUFFERABLE);
    drop(client);
    visit(&server);
}

/// A server in which each thread's calls of `select` fail when strace's `when` says so.
fn with_failing_select(site: &Site, model: &str, when: &str) -> Server {
    let server = command(site, model, &format!("--driver select {}", sized(model, 1)));
    let mut strace = Command::new("strace");
    strace.args(["-D", "-f", "-o", "/dev/null", "-e", "trace=/select", "-e"]);
    strace.arg(format!("inject=/select:error=EINVAL:when={when}"));
    strace.arg(server.get_program()).args(server.get_args());
    Server::spawn(strace)
}

fn a_thread_whose_loop_fails_is_replaced(model: &str) {
    let site = Site::new();
    let mut server = with_failing_select(&site, model, "50").ready();
    let mut client = idle_client(&server);
    let first = workers(&server);
    // Each byte of a head that never ends takes a turn.
    client.send("GET / HTTP/1.1\r\nX: ");
    eventually("the loop fails", || client.socket().send(b"a").is_err());
    let _served = idle_client(&server);
    assert_ne!(workers(&server), first);
    eventually("the death is reported", || {
        server.stderr().contains("a worker died")
    });
    server.stop();
}

#[test]
fn an_event_worker_that_keeps_dying_ends_the_server() {
    let site = Site::new();
    let mut server = with_failing_select(&site, "event", "1");
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.stderr().contains("keeps dying"));
}

fn no_process_outlives_a_killed_server(model: &str) {
    let site = Site::new();
    let server = serve(&site, model, &sized(model, 3));
    let _held = [(); 2].map(|()| idle_client(&server));
    let processes = server.processes();
    assert!(processes.len() >= 4);
    server.signal(Signal::KILL);
    await_end_of(&processes);
}

fn the_server_fails_if_its_manager_is_killed(model: &str) {
    let site = Site::new();
    let mut server = serve(&site, model, &sized(model, 3));
    let _held = idle_client(&server);
    let processes = server.processes();
    kill_process(processes[1], Signal::KILL).unwrap();
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.stderr().contains("forks the workers has died"));
    await_end_of(&processes);
}
