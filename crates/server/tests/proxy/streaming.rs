//! Bodies in both directions.

use std::io::{self, Read};
use std::thread;

use crate::harness::{Site, eventually, noise, request};
use crate::stage::{Driver, OK, Script, begin, hear, shows};

on_both_drivers! {
    large_bodies_pass_both_ways_at_once_in_little_memory,
    events_and_their_head_arrive_at_once_and_hold_no_place,
    trailers_pass_both_ways,
    a_slow_client_does_not_hold_the_back_end,
    a_reply_may_come_before_the_upload_ends,
    a_reply_may_end_at_close,
    a_tunnel_carries_each_half_to_its_end,
}

const STREAMED: &str = "--buffer-requests off";
const ADMIN: &str = "--admin 127.0.0.1:0 --max-in-flight 1";

fn large_bodies_pass_both_ways_at_once_in_little_memory(driver: Driver) {
    const BLOCKS: usize = 96;
    let (proxy, script) = driver.before_a_script(STREAMED);
    let block = noise(1 << 20);
    let length = format!("Content-Length: {}", BLOCKS << 20);
    let before = proxy.heap_bytes();
    let (mut client, mut back_end) = begin(&proxy, &script, "PUT", &length);
    back_end.send(format!("HTTP/1.1 200 OK\r\n{length}\r\n\r\n"));
    client.head().is(200);
    let mut sender = crate::harness::Client::new(client.socket().try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| (0..BLOCKS).for_each(|_| _ = sender.send(&block)));
        scope.spawn(|| {
            let socket = back_end.socket();
            io::copy(&mut socket.take((BLOCKS as u64) << 20), &mut &*socket).unwrap()
        });
        for _ in 0..BLOCKS {
            assert!(client.bytes(block.len()) == block);
            assert!(proxy.heap_bytes() < before + (16 << 20));
        }
    });
}

fn events_and_their_head_arrive_at_once_and_hold_no_place(driver: Driver) {
    let (proxy, script) = driver.before_a_script(ADMIN);
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
    );
    client.head().is(200);
    shows(&proxy, "in_flight", 0);
    for event in ["9\r\ndata: 1\n\n\r\n", "9\r\ndata: 2\n\n\r\n"] {
        back_end.send(event);
        assert_eq!(client.bytes(event.len()), event.as_bytes());
    }
    drop(client);
    back_end.is_closed();
}

fn trailers_pass_both_ways(driver: Driver) {
    let (proxy, script) = driver.before_a_script(STREAMED);
    let mut client = proxy.connect();
    client.send(request(
        "POST",
        "/",
        "Transfer-Encoding: chunked\nTE: trailers",
    ));
    client.send("2\r\nab\r\n0\r\nSum: 1\r\nX-Forwarded-For: 1.2.3.4\r\n\r\n");
    let mut back_end = script.accept();
    assert!(hear(&mut back_end).contains(&"TE: trailers".into()));
    assert_eq!(hear(&mut back_end), ["2", "ab", "0", "Sum: 1"]);
    back_end
        .send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nc\r\n0\r\nSum: 2\r\n\r\n");
    client.head().is(200);
    assert_eq!(hear(&mut client), ["1", "c", "0", "Sum: 2"]);
}

#[test]
fn trailers_that_connection_names_stop_at_the_proxy() {
    let (proxy, script) = Driver("auto").before_a_script(STREAMED);
    let mut client = proxy.connect();
    client.send(request(
        "POST",
        "/",
        "Transfer-Encoding: chunked\nConnection: up",
    ));
    client.send("0\r\nUp: 1\r\nDown: 1\r\n\r\n");
    let mut back_end = script.accept();
    hear(&mut back_end);
    assert_eq!(hear(&mut back_end), ["0", "Down: 1"]);
    back_end.send("HTTP/1.1 200 OK\r\nConnection: down\r\nTransfer-Encoding: chunked\r\n\r\n");
    back_end.send("0\r\nUp: 2\r\nDown: 2\r\n\r\n");
    client.head().is(200);
    assert_eq!(hear(&mut client), ["0", "Up: 2"]);
}

#[test]
fn a_426_says_what_to_upgrade_to() {
    let (proxy, script) = Driver("auto").before_a_script("");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(
        "HTTP/1.1 426 No\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nContent-Length: 0\r\n\r\n",
    );
    client
        .reply()
        .is(426)
        .has("upgrade", "websocket")
        .has("connection", "upgrade");
}

#[test]
fn neither_a_trailer_nor_connect_gets_round_a_route() {
    let (site, script) = (Site::new(), Script::new());
    let route = format!(
        "[[site.route]]\nproxy = '{}'\nrequest-headers.X-Tenant = 'shop'\nbuffer-requests = false",
        script.url()
    );
    let proxy = Driver("auto").run(&site, &route);
    proxy.ask("CONNECT", "example.com:80", "").is(501);
    let mut client = proxy.connect();
    client.send(request("POST", "/", "Transfer-Encoding: chunked"));
    client.send("0\r\nx_tenant: other\r\nSum: 1\r\n\r\n");
    let mut back_end = script.accept();
    hear(&mut back_end);
    assert_eq!(hear(&mut back_end), ["0", "Sum: 1"]);
}

#[test]
fn no_action_answers_connect_as_if_it_opened_a_tunnel() {
    let site = Site::new();
    for action in ["respond = 'ok'", "cgi = '/bin/true'"] {
        let server = Driver("auto").run(&site, &format!("[[site.route]]\n{action}"));
        server.ask("CONNECT", "localhost:80", "").is(501);
    }
}

#[test]
fn max_forwards_counts_down_to_the_proxy_itself() {
    let (proxy, script) = Driver("auto").before_a_script("");
    proxy.ask("OPTIONS", "/", "Max-Forwards: 0").is(204);
    proxy.ask("TRACE", "/", "Max-Forwards: 0").is(501);
    script.has_no_caller(&proxy);
    for (method, given, passed) in [("OPTIONS", 1, 0), ("TRACE", 10, 9), ("GET", 0, 0)] {
        let mut client = proxy.connect();
        client.send(request(method, "/", &format!("Max-Forwards: {given}")));
        let mut back_end = script.accept();
        let mut head = hear(&mut back_end);
        head.retain(|line| line.starts_with("Max-Forwards"));
        assert_eq!(head, [format!("Max-Forwards: {passed}")]);
        back_end.send("HTTP/1.1 422 \r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        assert_eq!(client.line(), "HTTP/1.1 422 Unprocessable Content");
    }
}

fn a_slow_client_does_not_hold_the_back_end(driver: Driver) {
    let (proxy, script) = driver.before_a_script(ADMIN);
    let mut slow = proxy.connect();
    slow.send(request(
        "POST",
        "/slow",
        "Content-Length: 4\nExpect: 100-continue",
    ));
    slow.reply().is(100);
    slow.send("ab");

    let mut deaf = proxy.connect();
    deaf.socket().set_recv_buffer_size(4096).unwrap();
    deaf.send(request("GET", "/deaf", ""));
    let mut back_end = script.accept();
    assert_eq!(hear(&mut back_end)[0], "GET /deaf HTTP/1.1");
    let body = noise(250_000);
    back_end
        .send("HTTP/1.1 200 OK\r\nContent-Length: 250000\r\n\r\n")
        .send(&body);
    deaf.head().is(200);

    slow.send("cd");
    assert!(hear(&mut back_end).contains(&"Content-Length: 4".into()));
    assert_eq!(back_end.bytes(4), b"abcd");
    back_end.send(OK);
    slow.reply().holds("ok");
    deaf.socket().set_recv_buffer_size(1 << 20).unwrap();
    assert!(deaf.bytes(body.len()) == body);
}

fn a_reply_may_come_before_the_upload_ends(driver: Driver) {
    let (proxy, script) = driver.before_a_script(&format!("{ADMIN} {STREAMED}"));
    let (mut client, mut back_end) = begin(&proxy, &script, "POST", "Content-Length: 100000000");
    shows(&proxy, "in_flight", 0);
    client.send("some");
    assert_eq!(back_end.bytes(4), b"some");
    back_end.send("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno");
    client.reply().is(413).holds("no");
    assert_eq!(back_end.rest_until_cut(), b"");
}

fn a_reply_may_end_at_close(driver: Driver) {
    let (proxy, script) = driver.before_a_script("");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send("HTTP/1.0 200 OK\r\n\r\nall of it");
    drop(back_end);
    client
        .reply()
        .is(200)
        .holds("all of it")
        .lacks("connection");
}

fn a_tunnel_carries_each_half_to_its_end(driver: Driver) {
    let (proxy, script) = driver.before_a_script(ADMIN);
    shows(&proxy, "in_flight", 0);
    let idle = proxy.open_descriptors();
    for client_closes_first in [true, false] {
        let (mut client, mut back_end) =
            begin(&proxy, &script, "GET", "Connection: Upgrade\nUpgrade: echo");
        back_end.send("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\nhi");
        client.head().is(101).has("upgrade", "echo");
        assert_eq!(client.bytes(2), b"hi");
        shows(&proxy, "in_flight", 0);
        let (mut first, mut second) = match client_closes_first {
            true => (client, back_end),
            false => (back_end, client),
        };
        first.send("one").half_close();
        assert_eq!(second.rest(), b"one");
        second.send("two").half_close();
        assert_eq!(first.rest(), b"two");
    }
    eventually("all is closed", || proxy.open_descriptors() <= idle);
}

#[test]
fn a_prefix_is_added_once_however_the_site_is_spelt() {
    let (site, script) = (Site::new(), Script::new());
    script.answer_all(|head| {
        let to = head.lines().find_map(|line| line.strip_prefix("To: "));
        format!(
            "HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 0\r\n\r\n",
            to.unwrap()
        )
    });
    let routes = format!(
        "[[site.route]]\npath = '/told/'\nproxy = '{0}'\nstrip-prefix = true\n\
         [[site.route]]\npath = '/untold/'\nproxy = '{0}'\nstrip-prefix = true\n\
         request-headers.X-Forwarded-Prefix = false",
        script.url()
    );
    let proxy = Driver("auto").run(&site, &routes);
    #[rustfmt::skip]
    let cases = [
        ("/told/", "/told/a", "/told/a"),
        ("/told/", "/told?a", "/told?a"),
        ("/told/", "http://localhost/told", "http://localhost/told"),
        ("/told/", &format!("{}/told/a", script.url()), "/told/a"),
        ("/told/", "/toldo", "/told/toldo"),
        ("/untold/", "/untold/a", "/untold/untold/a"),
        ("/told/", "HTTP://LocalHost/a", "HTTP://LocalHost/told/a"),
        ("/told/", "http://localhost:80/a", "http://localhost:80/told/a"),
        ("/told/", "https://localhost:443?a", "https://localhost:443/told/?a"),
        ("/told/", "https://localhost:80/a", "https://localhost:80/a"),
        ("/told/", "a//b", "a//b"),
    ];
    for (target, given, corrected) in cases {
        let reply = proxy.ask("GET", target, &format!("To: {given}"));
        reply.has("location", corrected);
    }
}
