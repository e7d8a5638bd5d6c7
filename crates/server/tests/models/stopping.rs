//! Shutting down a server that is many threads or processes.

use std::net::TcpListener;

use rustix::process::{Signal, kill_process};

use crate::harness::*;
use crate::staff::*;

on_models! {
    ctrl_c_reaches_every_process_and_cuts_no_response: prefork fork;
    the_port_is_given_up_while_responses_finish: thread_pool thread_per_conn prefork fork;
    a_second_signal_does_not_wait: event thread_pool thread_per_conn prefork fork;
    a_frozen_worker_cannot_hold_the_server: prefork fork;
}

fn downloading(site: &Site, model: &str, flags: &str) -> (Server, Client) {
    site.sparse("large", UNBUFFERABLE);
    let flags = format!("{} --stall-timeout 1h {flags}", sized(model, 3));
    let server = serve(site, model, &flags);
    let client = server.begin_download("/large");
    (server, client)
}

fn ctrl_c_reaches_every_process_and_cuts_no_response(model: &str) {
    let site = Site::new();
    let (mut server, mut client) = downloading(&site, model, "--shutdown-timeout 1h");
    let processes = server.processes();
    // Children first, so that none has been reaped before its turn.
    for &process in processes.iter().rev() {
        kill_process(process, Signal::INT).unwrap();
    }
    assert_eq!(client.rest().len() as u64, UNBUFFERABLE);
    drop(client);
    assert_eq!(server.wait().code(), Some(0));
    assert!(processes.into_iter().all(|id| state_of(id).is_none()));
    assert_eq!(server.stderr().lines().count(), 1);
}

fn the_port_is_given_up_while_responses_finish(model: &str) {
    let site = Site::new();
    let (mut server, mut client) = downloading(&site, model, "--shutdown-timeout 1h");
    server.signal(Signal::TERM);
    eventually("a successor can listen", || {
        TcpListener::bind(server.address()).is_ok()
    });
    assert_eq!(client.rest().len() as u64, UNBUFFERABLE);
    drop(client);
    assert_eq!(server.wait().code(), Some(0));
}

fn a_second_signal_does_not_wait(model: &str) {
    let site = Site::new();
    let (mut server, mut client) = downloading(&site, model, "--shutdown-timeout 1h");
    let mut idle = idle_client(&server);
    server.signal(Signal::TERM);
    idle.is_closed();
    let processes = server.processes();
    server.stop();
    await_end_of(&processes);
    assert!((client.rest_until_cut().len() as u64) < UNBUFFERABLE);
}

fn a_frozen_worker_cannot_hold_the_server(model: &str) {
    let site = Site::new();
    let (mut server, _client) = downloading(&site, model, "--shutdown-timeout 100ms");
    let frozen = workers(&server)[0];
    kill_process(frozen, Signal::STOP).unwrap();
    server.stop();
    assert_eq!(state_of(frozen), None);
}
