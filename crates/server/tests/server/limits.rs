//! Sizes, timeouts and descriptors.

use std::io::Write;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::harness::*;

on_every_mode![
    the_default_sizes_hold,
    sizes_can_be_lowered_and_raised,
    a_body_past_the_limit_is_refused_however_it_is_framed,
    an_unfinished_head_times_out,
    trickling_bytes_does_not_extend_the_head_timeout,
    only_the_idle_timeout_closes_an_idle_connection,
    a_client_that_stalls_in_its_body_is_closed,
    a_client_that_stops_reading_is_closed,
    @listening
    the_longest_idle_connection_makes_way_for_a_new_one,
    the_soft_descriptor_limit_is_raised,
    running_out_of_descriptors_causes_no_spin_and_no_exit,
];

/// Expects requests at each limit to be served, and those just past it to be refused.
fn check_sizes(server: &Server, head_bytes: usize, fields: usize, target_bytes: usize) {
    let padded = |len: usize| {
        let bare = request("GET", "/hello.txt", "X: ").len();
        request(
            "GET",
            "/hello.txt",
            &format!("X: {}", "a".repeat(len - bare)),
        )
    };
    let crowded = |count: usize| request("GET", "/hello.txt", &"X: a\n".repeat(count - 1));
    let long = |len: usize| request("GET", &format!("{:a<len$}", "/hello.txt?"), "");
    for (at, past, status, limit) in [
        (padded(head_bytes), padded(head_bytes + 1), 431, "head"),
        (crowded(fields), crowded(fields + 1), 431, "field"),
        (long(target_bytes), long(target_bytes + 1), 414, "target"),
    ] {
        let mut client = server.connect();
        client.send(at).reply().is(200);
        let refusal = client.send(past).reply();
        assert!(refusal.is(status).text().contains(limit), "{refusal}");
        client.is_closed();
    }
}

fn the_default_sizes_hold(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "").capped();
    check_sizes(&server, 64 << 10, 200, 16 << 10);
    let body = |len: u64| format!("Expect: 100-continue\nContent-Length: {len}");
    server.ask("GET", "/hello.txt", &body(1 << 30)).is(100);
    server
        .ask("GET", "/hello.txt", &body((1 << 30) + 1))
        .is(413);
}

fn sizes_can_be_lowered_and_raised(mode: Mode) {
    let site = Site::new();
    let flags = "--max-head-size 1KiB --max-fields 5 --max-target-size 100B";
    check_sizes(&mode.serve(&site, flags).capped(), 1 << 10, 5, 100);
    let flags = "--max-head-size 256KiB --max-fields 1000 --max-target-size 32KiB";
    check_sizes(
        &mode.serve(&site, flags).capped(),
        256 << 10,
        1000,
        32 << 10,
    );
}

fn a_body_past_the_limit_is_refused_however_it_is_framed(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--max-body-size 1KiB").capped();
    for (len, status) in [(1024, 200), (1025, 413)] {
        let sized = format!("Content-Length: {len}");
        let chunked = request("GET", "/hello.txt", "Transfer-Encoding: chunked");
        for message in [
            request("GET", "/hello.txt", &sized) + &"a".repeat(len),
            chunked + &"1\r\na\r\n".repeat(len) + "0\r\n\r\n",
        ] {
            server.connect().send(message).reply().is(status);
        }
    }
}

fn an_unfinished_head_times_out(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--head-timeout 300ms");
    let (mut silent, mut stuck) = (server.connect(), server.connect());
    stuck.send(request("GET", "/hello.txt", "") + "GET /hel");
    stuck.reply().is(200);
    stuck.reply().is(408);
    stuck.is_closed();
    let rest = silent.rest_until_cut();
    assert!(rest.is_empty() || rest.starts_with(b"HTTP/1.1 408"));
}

fn trickling_bytes_does_not_extend_the_head_timeout(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--head-timeout 300ms");
    let mut client = server.connect();
    client.send("GET /hello.txt HTTP/1.1\r\nX: ");
    eventually("the server answers", || {
        let flags = rustix::net::RecvFlags::PEEK | rustix::net::RecvFlags::DONTWAIT;
        let _ = client.socket().write(b"a");
        rustix::net::recv(client.socket(), &mut [0], flags).is_ok()
    });
    client.reply().is(408);
}

fn only_the_idle_timeout_closes_an_idle_connection(mode: Mode) {
    let site = Site::new();
    let patient = mode.serve(&site, "--head-timeout 500ms --stall-timeout 500ms");
    let hasty = mode.serve(&site, "--idle-timeout 1s");
    let mut kept = patient.connect();
    kept.is_usable();
    let mut closed = hasty.connect();
    closed.is_usable();
    closed.is_closed();
    kept.is_usable();
}

fn a_client_that_stalls_in_its_body_is_closed(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--stall-timeout 200ms --head-timeout 1h");
    let mut client = server.connect();
    client.send(request("GET", "/hello.txt", "Content-Length: 9") + "abc");
    let rest = client.rest_until_cut();
    assert!(rest.is_empty() || rest.starts_with(b"HTTP/1.1 408"));
}

fn a_client_that_stops_reading_is_closed(mode: Mode) {
    let site = Site::new();
    site.sparse("large", UNBUFFERABLE);
    let server = mode.serve(&site, "--stall-timeout 200ms --head-timeout 1h");
    let client = server.begin_download("/large");
    // Reading would be progress, so the close is noticed by writing.
    eventually("the server lets go", || {
        client.socket().write(b"a").is_err()
    });
}

/// Connections that have each been served once, oldest first.
fn idle_clients(server: &Server, count: usize) -> Vec<Client> {
    let served = |_| {
        let mut client = server.connect();
        client.is_usable();
        client
    };
    (0..count).map(served).collect()
}

fn the_longest_idle_connection_makes_way_for_a_new_one(mode: Mode) {
    let site = Site::new();
    let server = mode.serve_with_descriptors(site.write("cold", "cold"), "64:64");
    let mut clients = idle_clients(&server, 101);
    assert_eq!(clients[0].rest_until_cut(), b"");
    clients[100].get("/cold").is(200).holds("cold");
}

fn the_soft_descriptor_limit_is_raised(mode: Mode) {
    let site = Site::new();
    let server = mode.serve_with_descriptors(&site, "64:1024");
    idle_clients(&server, 100)
        .iter_mut()
        .for_each(Client::is_usable);
}

fn running_out_of_descriptors_causes_no_spin_and_no_exit(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let maximum = getrlimit(Resource::Nofile).maximum;
    let set_limit = |current| {
        for pid in server.processes() {
            // A worker may have ended since it was listed.
            let _ = prlimit(Some(pid), Resource::Nofile, Rlimit { current, maximum });
        }
    };
    set_limit(Some(server.fewest_descriptors() as u64));
    let mut waiting: Vec<_> = (0..20).map(|_| server.connect()).collect();
    for client in &mut waiting {
        client.send(request("GET", "/hello.txt", ""));
    }

    // A busy machine can only lower the share of this window that the server uses.
    let before = server.cpu_ticks();
    thread::sleep(Duration::from_millis(600));
    assert!(
        server.cpu_ticks().saturating_sub(before) < 15,
        "the server spins"
    );
    assert!(
        server.stderr().lines().count() < 10,
        "the server floods its log"
    );

    set_limit(maximum);
    eventually("files are served again", || {
        server.get("/hello.txt").status == 200
    });
}
