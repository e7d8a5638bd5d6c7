//! When connections are accepted, and how many.

use std::net::{SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use crate::every_driver;
use crate::harness::*;
use crate::watch::Watched;

const CLOSE: &str = "Connection: close";

#[test]
fn a_phase_accepts_up_to_the_count_and_never_more() {
    for driver in every_driver() {
        for (count, most) in [(1, 1), (7, 7), (0, 40)] {
            let server = Watched::start(&format!("--driver {driver} --accept-count {count}"));
            server.crowd(40, "");
            let stats = server.stats();
            assert_eq!(stats.total("accept/connections"), 40);
            assert_eq!(stats.total("accept/most_in_phase"), most);
        }
    }
}

#[test]
fn accept_on_close_makes_an_accept_phase_of_each_close() {
    for driver in every_driver() {
        let phases = |when| {
            let server = Watched::start(&format!(
                "--preset eager --driver {driver} --accept-on-close={when}"
            ));
            for mut client in server.crowd(20, "") {
                client.half_close().is_closed();
            }
            server.stats().total("accept/phases")
        };
        assert!(phases("on") >= phases("off") + 15);
    }
}

#[test]
fn accept_on_close_does_not_wait_for_the_next_turn() {
    for (when, start) in [("off", "arw.arw.arw"), ("on", "arwa.")] {
        let server = Watched::traced(&format!(
            "--driver epoll --accept-count 1 --accept-on-close={when}"
        ));
        server.crowd(3, CLOSE);
        let outline = server.calls().outline();
        assert!(outline.starts_with(start), "{outline}");
    }
}

#[test]
fn connections_past_the_most_wait_and_are_then_served() {
    for driver in every_driver() {
        let server = Watched::start(&format!("--driver {driver} --max-conns 3"));
        server.crowd(20, CLOSE);
        assert_eq!(server.stats().total("connections/peak"), 3);
    }
}

#[test]
fn the_most_connections_is_for_all_workers_together() {
    let server = Watched::start("--workers 2 --max-conns 4");
    server.crowd(40, CLOSE);
    let stats = server.stats();
    let workers = stats.0["workers"].as_array().unwrap().iter();
    let peaks = workers.map(|worker| worker["connections"]["peak"].as_u64().unwrap());
    assert!(peaks.sum::<u64>() <= 4, "{}", stats.0);
}

#[test]
fn one_client_cannot_take_more_than_its_share() {
    let server = Watched::start("--max-conns-per-client 2");
    let mut held = server.regulars(2);
    let is_served = || {
        let mut client = server.connect();
        let answer = client
            .send(request("GET", "/hello.txt", CLOSE))
            .rest_until_cut();
        answer.ends_with(b"hello")
    };
    assert!(!is_served());

    let other = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    other
        .bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into())
        .unwrap();
    other.connect(&server.address().into()).unwrap();
    Client::new(TcpStream::from(other)).is_usable();

    held.pop();
    eventually("a closed connection has made room", is_served);
    held[0].is_usable();
}

#[test]
fn the_listen_queue_has_the_length_that_was_asked_for() {
    for (flags, size) in [
        ("--listen 127.0.0.1:0 --listenq 17", 17),
        ("--preset accept1", 128),
    ] {
        let calls = Watched::traced(flags).calls();
        assert_eq!(calls.count("listen", &format!(", {size})")), 1);
    }
}
