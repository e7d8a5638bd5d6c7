//! Persistence, pipelining and closing, RFC 9112 section 9.

use std::io::Write;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::*;

on_every_mode![
    a_connection_outlives_successes_and_errors,
    connection_close_ends_the_conversation,
    http_1_0_closes_unless_asked_to_keep_alive,
    pipelined_requests_are_answered_in_order,
    a_pipeline_longer_than_any_buffer_loses_nothing,
    an_answer_is_not_held_back_by_an_unfinished_request_behind_it,
    requests_may_arrive_a_byte_at_a_time,
    a_half_closed_client_gets_all_its_answers,
    a_request_cut_short_is_never_served,
    the_last_response_survives_unread_request_bytes,
    clients_that_vanish_leave_nothing_behind,
    a_client_that_does_not_read_delays_no_other,
    a_burst_of_connections_is_served_under_any_accept_count,
];

on_the_default_drivers![
    a_first_request_is_acknowledged_by_its_reply,
    a_first_request_in_two_writes_waits_for_no_delayed_acknowledgement,
];

/// On a busy machine the kernel's timer may come first, so one connection that shows it is enough.
fn a_first_request_is_acknowledged_by_its_reply(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.write("a.txt", "a"), "");
    eventually("a reply that is the second packet", || {
        let mut client = server.connect();
        client.get("/a.txt").is(200);
        let own = client.socket().local_addr().unwrap().as_socket().unwrap();
        let filter = format!("src {own} and dst {}", server.address());
        let shown = Command::new("ss").args(["-Hti", &filter]).output().unwrap();
        String::from_utf8_lossy(&shown.stdout).contains(" segs_in:2 ")
    });
}

/// That wait is never under 40 ms, so one quicker exchange is enough.
fn a_first_request_in_two_writes_waits_for_no_delayed_acknowledgement(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.write("a.txt", "a"), "");
    eventually("an exchange without the wait", || {
        let (mut client, began) = (server.connect(), Instant::now());
        client.socket().set_tcp_nodelay(false).unwrap();
        client.send("GET /a.txt HTTP/1.1\r\n");
        client.send("Host: a\r\n\r\n").reply().is(200);
        began.elapsed() < Duration::from_millis(30)
    });
}

fn a_connection_outlives_successes_and_errors(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    for _ in 0..3 {
        client.is_usable();
        client.get("/missing").is(404);
        client.ask("HEAD", "/missing", "").is(404);
        client.ask("DELETE", "/hello.txt", "").is(405);
    }
}

fn connection_close_ends_the_conversation(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    client.send(request("GET", "/hello.txt", "Connection: close") + &request("GET", "/", ""));
    client.reply().has("connection", "close").holds("hello");
    client.is_closed();
}

fn http_1_0_closes_unless_asked_to_keep_alive(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    for _ in 0..2 {
        client.send("GET /hello.txt HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n");
        client
            .reply()
            .has("connection", "keep-alive")
            .holds("hello");
    }
    client.send("GET /hello.txt HTTP/1.0\r\n\r\n");
    client.reply().lacks("transfer-encoding").holds("hello");
    client.is_closed();
}

fn pipelined_requests_are_answered_in_order(mode: Mode) {
    let site = Site::new();
    let sizes = [1, 700_000, 0, 6000, 100_000, 2];
    for len in sizes {
        site.write(len.to_string(), noise(len));
    }
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    let ask = |len| {
        let target = format!("/{len}");
        request("GET", &target, "") + &request("HEAD", &target, "") + &request("GET", "/no", "")
    };
    // The first round finds the cache cold, and the second finds it warm.
    for _ in 0..2 {
        client.send(sizes.map(ask).concat());
        for len in sizes {
            client.reply().is(200).holds(noise(len));
            client.head().has("content-length", &len.to_string());
            client.reply().is(404);
        }
    }
}

fn a_pipeline_longer_than_any_buffer_loses_nothing(mode: Mode) {
    const REQUESTS: usize = 4000;
    let (site, content) = (Site::new(), noise(3000));
    let server = mode.serve(site.write("file", &content), "");
    let mut client = server.connect();
    let mut writer = client.socket().try_clone().unwrap();
    let pipeline = request("GET", "/file", "").repeat(REQUESTS);
    let sender = thread::spawn(move || writer.write_all(pipeline.as_bytes()));
    for _ in 0..REQUESTS {
        client.reply().is(200).holds(&content);
    }
    sender.join().unwrap().unwrap();
}

fn an_answer_is_not_held_back_by_an_unfinished_request_behind_it(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--head-timeout 1h --stall-timeout 1h");
    let get = request("GET", "/hello.txt", "");
    let with_body = request("GET", "/hello.txt", "Content-Length: 4") + "body";
    let mut client = server.connect();
    for next in [&get, &with_body] {
        let (start, end) = next.split_at(next.len() - 2);
        client.send(get.clone() + start).reply().holds("hello");
        client.send(end).reply().holds("hello");
    }
}

fn requests_may_arrive_a_byte_at_a_time(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--head-timeout 1h");
    let (mut client, mut pacer) = (server.connect(), server.connect());
    let chunked = request("GET", "/hello.txt", "Transfer-Encoding: chunked");
    for byte in format!("{chunked}2\r\nab\r\n0\r\n\r\n{}", request("GET", "/no", "")).bytes() {
        client.send([byte]);
        // A round trip on another connection gives the server a turn to read the byte alone.
        pacer.is_usable();
    }
    client.reply().holds("hello");
    client.reply().is(404);
}

fn a_half_closed_client_gets_all_its_answers(mode: Mode) {
    let (site, content) = (Site::new(), noise(3 << 20));
    let server = mode.serve(site.write("large", &content), "");
    let mut client = server.connect();
    client.send(request("GET", "/large", "") + &request("GET", "/hello.txt", ""));
    client.half_close().reply().holds(&content);
    client.reply().holds("hello");
    client.is_closed();
}

fn a_request_cut_short_is_never_served(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    for partial in [
        String::new(),
        "GET /hello.txt HTTP/1.1\r\nHost: localhost\r\n".into(),
        request("GET", "/hello.txt", "Content-Length: 5") + "abc",
        request("GET", "/hello.txt", "Transfer-Encoding: chunked") + "1\r\na\r\n",
    ] {
        let rest = server
            .connect()
            .send(&partial)
            .half_close()
            .rest_until_cut();
        assert!(
            rest.is_empty() || rest.starts_with(b"HTTP/1.1 400"),
            "{partial:?}"
        );
    }
}

fn the_last_response_survives_unread_request_bytes(mode: Mode) {
    let (site, content) = (Site::new(), noise(1 << 20));
    let server = mode.serve(site.write("large", &content), "");
    let surplus = "x".repeat(40_000);

    let mut client = server.connect();
    client.send(request("GET", "/large", "Connection: close") + &surplus);
    client.reply().holds(&content);
    client.is_closed();

    // Here the surplus comes only once the server has begun to answer.
    let mut client = server.connect();
    client
        .send(request("GET", "/large", "Connection: close"))
        .head()
        .is(200);
    assert!(client.send("\r\n").rest() == content);

    let mut client = server.connect();
    client.send(request("POST", "/", "Content-Length: -1") + &surplus.repeat(10));
    client.reply().is(400);
    client.is_closed();
}

fn clients_that_vanish_leave_nothing_behind(mode: Mode) {
    let site = Site::new();
    site.sparse("large", UNBUFFERABLE);
    let server = mode.serve(&site, "--cache off --head-timeout 1h --stall-timeout 1h");
    let mut witness = server.connect();
    witness.is_usable();
    // Each worker of a pool opens the root directory when it first serves.
    let open = || match mode.has_pool() {
        true => server.descriptors().filter(|link| !link.is_dir()).count(),
        false => server.open_descriptors(),
    };
    let before = open();
    for round in 0..12 {
        let mut client = match round % 3 {
            0 => server.begin_download("/large"),
            _ => server.connect(),
        };
        if round % 3 == 1 {
            client.send("GET /hel");
        }
        let reset = (round % 2 == 0).then_some(Duration::ZERO);
        client.socket().set_linger(reset).unwrap();
    }
    server.connect().is_usable();
    // A few may stay for reuse, such as a pipe to splice through.
    eventually("the descriptors are closed", || open() <= before + 2);
    witness.is_usable();
}

fn a_client_that_does_not_read_delays_no_other(mode: Mode) {
    let site = Site::new();
    site.sparse("large", UNBUFFERABLE);
    let server = mode.serve(&site, "");
    let mut slow = server.begin_download("/large");
    server.connect().is_usable();
    slow.bytes(UNBUFFERABLE as usize);
    slow.is_usable();
}

fn a_burst_of_connections_is_served_under_any_accept_count(mode: Mode) {
    let site = Site::new();
    for flags in [
        "--accept-count 1",
        "--accept-count 0",
        "--accept-count 7 --workers 3",
    ] {
        let server = mode.serve(&site, flags);
        let mut clients: Vec<_> = (0..60).map(|_| server.connect()).collect();
        for client in &mut clients {
            client.send(request("GET", "/hello.txt", ""));
        }
        for client in &mut clients {
            client.reply().holds("hello");
        }
    }
}
