//! Servers that fail, and flags that cannot be served.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use socket2::{Domain, Socket, Type};

use crate::run::{Bench, assert_has, report};
use crate::server::Server;

#[test]
fn each_failure_is_counted_in_its_class() {
    let (bench, server) = (Bench::new(), Server::start());
    for (flags, expected) in [
        ("--uri /silent --timeout 0.05", "total 2 client-timo 2"),
        ("--uri /stall --timeout 0.05", "total 2 client-timo 2"),
        ("--uri /cut", "connreset 2"),
        ("--uri /close --num-calls 2", "connreset 2"),
        ("--uri /garbage", "other 2"),
    ] {
        assert_has(
            &report(bench.ours(server.port, &format!("--num-conns 2 {flags}"))),
            &[expected],
        );
    }
}

#[test]
fn a_port_with_no_listener_refuses_every_session() {
    let reserved = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    reserved
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let port = reserved.local_addr().unwrap().as_socket().unwrap().port();
    let text = report(Bench::new().ours(port, "--wsess 3,2,0 --rate 100 --hog"));
    assert_has(
        &text,
        &[
            "connections 3 requests 0 replies 0",
            "connrefused 3",
            "(0/3)",
            "histogram: 3\n",
        ],
    );
}

#[test]
fn a_session_goes_on_when_the_server_closes_its_connections() {
    let (bench, server) = (Bench::new(), Server::start());
    for path in ["/close", "/then-close"] {
        let text = report(bench.ours(
            server.port,
            &format!("--wsess 1,6,0 --burst-length 3 --uri {path}"),
        ));
        assert_has(
            &text,
            &[
                "Total: connections 6 ",
                "replies 6",
                "Errors: total 0",
                "(1/1)",
            ],
        );
    }
}

#[test]
fn a_log_that_does_not_wrap_ends_the_run() {
    let (bench, server) = (Bench::new(), Server::start());
    let text = report(bench.ours(server.port, "--wlog n,uris --num-conns 9 --num-calls 2"));
    assert_has(
        &text,
        &["connections 2 requests 3 replies 3", "2xx=2 3xx=0 4xx=1"],
    );
}

#[test]
fn a_silent_server_does_not_hold_up_the_schedule_and_ctrl_c_reports() {
    let (bench, server) = (Bench::new(), Server::start());
    let mut child = bench
        .ours(server.port, "--uri /silent --rate 200 --num-conns 20")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut text = String::new();
    output.read_line(&mut text).unwrap();
    let mut asked = 0;
    while asked < 20 {
        assert_eq!(child.try_wait().unwrap(), None);
        asked += server.requests().len();
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    output.read_to_string(&mut text).unwrap();
    assert!(child.wait().unwrap().success());
    assert_has(
        &text,
        &["connections 20 requests 20 replies 0", "<=20 concurrent"],
    );
}

#[test]
fn bad_flags_are_refused_by_name_before_any_request() {
    let (bench, server) = (Bench::new(), Server::start());
    bench.write("typo", "/a\n/b thnk=1\n");
    for (flags, reason) in [
        ("--print-reply", "--print-reply is not supported"),
        ("--num-c 1", "--num-calls or --num-conns"),
        ("--rate fast", "--rate: `fast`"),
        ("--port 70000", "--port: `70000`"),
        ("--client 3/3", "--client"),
        ("--wsess 1,2", "--wsess: write it as"),
        ("--wsesslog 1,0,typo", "typo: line 2"),
        ("--wlog y,nowhere", "cannot read nowhere"),
        ("--session-cookie", "needs --wsess"),
        ("--uri '/a b'", "%20"),
    ] {
        let output = bench.ours(server.port, flags).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert_has(&String::from_utf8_lossy(&output.stderr), &[reason]);
    }
    assert!(server.requests().is_empty());
}
