//! The interface answers whatever state the server is in, and costs nothing when nobody asks.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;

use crate::harness::*;
use crate::observed::*;

#[test]
fn a_draining_server_is_healthy_and_not_ready() {
    let mut observed = Observed::start("--workers 2");
    observed.get("/readyz").is(200).holds("ready\n");
    let download = observed.server.begin_download("/large");
    observed.server.signal(Signal::TERM);
    eventually("the listener is really closed", || {
        TcpStream::connect(observed.server.address()).is_err()
    });
    observed.get("/readyz").is(503).holds("draining\n");
    observed.get("/healthz").is(200).holds("ok\n");
    assert_eq!(observed.stats()["state"], "draining");
    drop(download);
    assert!(observed.server.wait().success());
}

#[test]
fn it_answers_when_clients_hold_every_descriptor() {
    let site = Site::new();
    let mut command = std::process::Command::new("prlimit");
    let server = Mode("").command(&site.root(), "--admin 0");
    command
        .arg("--nofile=80:80")
        .arg(server.get_program())
        .args(server.get_args());
    let server = Server::spawn(command).ready();
    eventually("the admin interface is announced", || {
        server.stderr().ends_with("/\n")
    });
    let observed = Observed {
        server,
        site,
        url: String::new(),
    };
    let mut clients: Vec<Client> = (0..100).map(|_| observed.server.connect()).collect();
    for client in &mut clients {
        client.send("GET /");
    }
    eventually("the worker is full", || {
        observed.server.stderr().contains("at its limit")
    });
    let mut probes: Vec<Client> = (0..20).map(|_| observed.connect()).collect();
    for probe in &mut probes {
        probe.get("/readyz").is(200);
    }
}

#[test]
fn silent_connections_are_bounded_and_lock_nobody_out() {
    let observed = Observed::start("--workers 1");
    let before = observed.server.open_descriptors();
    let mut silent: Vec<Client> = (0..100).map(|_| observed.connect()).collect();
    observed.get("/healthz").is(200);
    assert!(observed.server.open_descriptors() <= before + 32);
    silent[0].is_closed();
}

#[test]
fn an_idle_interface_never_wakes() {
    let observed = Observed::start("--workers 1");
    let descriptors = observed.server.open_descriptors();
    observed.get("/metrics").is(200);
    eventually("the connection is closed", || {
        observed.server.open_descriptors() == descriptors
    });
    let threads = fs::read_dir(format!(
        "/proc/{}/task",
        observed.server.pid().as_raw_nonzero()
    ))
    .unwrap();
    let mut threads = threads.map(|thread| thread.unwrap().path());
    let admin = threads
        .find(|path| fs::read_to_string(path.join("comm")).unwrap() == "admin\n")
        .unwrap();
    let switches = || {
        let status = fs::read_to_string(admin.join("status")).unwrap();
        status
            .split_once("voluntary_ctxt_switches")
            .unwrap()
            .1
            .to_owned()
    };
    let (mut last, mut quiet_since) = (switches(), std::time::Instant::now());
    eventually("the thread has slept for two seconds on end", || {
        if std::mem::replace(&mut last, switches()) != last {
            quiet_since = std::time::Instant::now();
        }
        quiet_since.elapsed().as_secs() >= 2
    });
}

#[test]
fn bad_requests_are_refused_by_name() {
    let observed = Observed::start("--workers 1");
    let post = "POST /settings HTTP/1.1\r\nHost: localhost\r\n";
    for (request, status) in [
        ("nonsense\r\n\r\n".to_owned(), 400),
        (request("GET", "/small", ""), 404),
        (request("DELETE", "/stats", ""), 405),
        (request("OPTIONS", "/settings", ""), 405),
        (request("GET", &"/a".repeat(2000), ""), 414),
        (format!("{post}Cookie: {}\r\n\r\n", "a".repeat(40_000)), 431),
        (format!("{post}Content-Length: 5000\r\n\r\n"), 413),
        (
            format!(
                "{post}Transfer-Encoding: chunked\r\n\r\n2000\r\n{}",
                "a".repeat(0x2000)
            ),
            413,
        ),
        (format!("{post}Content-Length: 2\r\n\r\n[]"), 400),
    ] {
        let reply = observed.send(&request);
        assert!(!reply.is(status).body.is_empty());
    }
    observed
        .send(&request("PUT", "/settings", ""))
        .has("allow", "GET, HEAD, POST");
    observed.connect().send(post).half_close().reply().is(400);
}

#[test]
fn a_request_may_arrive_in_pieces() {
    let observed = Observed::start("--workers 1");
    let mut client = observed.connect();
    client.socket().set_tcp_nodelay(true).unwrap();
    client.send("POST /settings HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n");
    client
        .send("Transfer-Encoding: chunked\r\n\r\n")
        .head()
        .is(100);
    for byte in b"5\r\n{\"acc\r\ne\r\nept-count\": 9}\r\n0\r\n\r\n" {
        client.socket().write_all(&[*byte]).unwrap();
    }
    client.reply().is(200);
    assert!(observed.settings().starts_with("accept-count=9 "));

    let mut client = observed.connect();
    client
        .send(request("HEAD", "/healthz", ""))
        .head()
        .is(200)
        .has("content-length", "3");
    client.is_closed();
}
