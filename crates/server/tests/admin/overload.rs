//! An overloaded server says so, and is still alive and ready.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use crate::harness::*;
use crate::observed::*;

/// Keeps 200 clients waiting. Each costs the server far more than it costs us.
fn flood(address: SocketAddr, is_enough: impl Fn() -> bool) {
    let requests = request("GET", "/small", "").repeat(60);
    let mut clients = VecDeque::new();
    while !is_enough() {
        // Any step may be refused.
        if let Ok(mut client) = TcpStream::connect_timeout(&address, Duration::from_millis(5)) {
            client.set_read_timeout(Some(PATIENCE)).unwrap();
            let _ = client.write_all(requests.as_bytes());
            clients.push_back(client);
        }
        if clients.len() > 200 {
            let _ = clients.pop_front().unwrap().read(&mut [0]);
        }
    }
}

#[test]
fn overload_shows_while_it_lasts_and_fails_no_probe() {
    let observed = Observed::start("--workers 1 --target-delay 1ms");
    let full_size = number(&observed.stats(), "/listen_queue/size");
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            eventually("the metrics show overload", || {
                observed.get("/healthz").is(200);
                observed.get("/readyz").is(200);
                observed
                    .get("/metrics")
                    .text()
                    .contains("\nhighwater_overloaded 1\n")
            });
            eventually("the listen queue is shortened", || {
                number(&observed.stats(), "/listen_queue/size") < full_size
            });
        });
        flood(observed.server.address(), || watcher.is_finished());
    });
    eventually("the overload ends", || {
        observed.stats()["total"]["overload"]["active"] == false
    });
    assert!(number(&observed.stats(), "/total/overload/episodes") >= 1.0);
}

#[test]
fn a_client_at_its_limit_is_counted() {
    let observed = Observed::start("--workers 1 --max-conns-per-client 1");
    let mut first = observed.server.connect();
    first.get("/small").is(200);
    observed.server.get("/small").is(429);
    observed.shows("/total/refused/per_client_limit", 1);
}
