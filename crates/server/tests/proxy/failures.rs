//! Back ends that are down, slow or talk nonsense, and what may be tried again.

use socket2::{Domain, SockAddr, Socket, Type};

use crate::harness::{Client, PATIENCE, Site, highwater, request};
use crate::stage::{Driver, OK, Script, begin, hear, logs, shows};

on_both_drivers! {
    a_back_end_that_is_down_or_silent_is_named,
    a_unix_socket_whose_queue_is_full_is_waited_for,
    nonsense_is_a_bad_gateway,
    a_body_cut_short_is_never_passed_on_as_complete,
    only_a_safe_request_is_repeated_after_a_pooled_connection_closes,
    bytes_past_a_response_never_become_the_next_one,
}

fn a_back_end_that_is_down_or_silent_is_named(driver: Driver) {
    let script = Script::down();
    let proxy = driver.proxy(&format!("{} --response-timeout 100ms", script.url()));
    assert!(!proxy.get("/").is(502).text().contains(&script.address()));
    logs(
        &proxy,
        &format!(
            "back end {}: cannot connect to the back end: Connection refused",
            script.address()
        ),
    );
    script.listen();
    proxy.get("/").is(504);
    logs(&proxy, "response timeout");
}

fn a_unix_socket_whose_queue_is_full_is_waited_for(driver: Driver) {
    let site = Site::new();
    let path = site.outside("app.sock");
    let address = SockAddr::unix(&path).unwrap();
    let [listener, filler] =
        [(); 2].map(|()| Socket::new(Domain::UNIX, Type::STREAM, None).unwrap());
    listener.bind(&address).unwrap();
    listener.set_read_timeout(Some(PATIENCE)).unwrap();
    // Such a queue holds one.
    listener.listen(0).unwrap();
    filler.connect(&address).unwrap();
    let proxy = |flags| driver.proxy(&format!("unix:{} {flags}", path.display()));
    proxy("--connect-timeout 50ms").get("/").is(504);

    let proxy = proxy("--connect-timeout 60s --admin 127.0.0.1:0");
    let mut client = proxy.connect();
    client.send(request("GET", "/", ""));
    shows(&proxy, "in_flight", 1);
    listener.accept().unwrap();
    let mut back_end = Client::new(listener.accept().unwrap().0);
    hear(&mut back_end);
    back_end.send(OK);
    client.reply().is(200);
}

fn nonsense_is_a_bad_gateway(driver: Driver) {
    let (proxy, script) = driver.before_a_script("");
    for nonsense in [
        "",
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 200 OK\r\nContent-Le",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nBad Name: 1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
        &"HTTP/1.1 100 Continue\r\n\r\n".repeat(100),
        &format!("HTTP/1.1 200 OK\r\nLong: {}\r\n\r\n", "a".repeat(66_000)),
    ] {
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
        back_end.send(nonsense);
        drop(back_end);
        client.reply().is(502);
    }
    logs(&proxy, "closed the connection without a response");
    script.has_no_caller(&proxy);
}

fn a_body_cut_short_is_never_passed_on_as_complete(driver: Driver) {
    let (proxy, script) = driver.before_a_script("--buffer-requests off");
    for (start, passed) in [
        ("Content-Length: 10\r\n\r\nshort", "short"),
        ("Content-Length: 1000000\r\n\r\nsome", "some"),
        (
            "Transfer-Encoding: chunked\r\n\r\n4\r\nsome\r\n",
            "4\r\nsome\r\n",
        ),
    ] {
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
        back_end.send(format!("HTTP/1.1 200 OK\r\n{start}"));
        client.head().is(200);
        assert_eq!(client.bytes(passed.len()), passed.as_bytes());
        drop(back_end);
        assert_eq!(client.rest_until_cut(), b"");
    }
    logs(&proxy, "ended before it was complete");

    let (mut client, mut back_end) = begin(&proxy, &script, "POST", "Content-Length: 1000000");
    client.send("some");
    assert_eq!(back_end.bytes(4), b"some");
    drop(client);
    assert_eq!(back_end.rest_until_cut(), b"");
}

fn only_a_safe_request_is_repeated_after_a_pooled_connection_closes(driver: Driver) {
    let (proxy, script) = driver.before_a_script("");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(OK);
    client.reply().is(200);

    client.send(request("PUT", "/", "Content-Length: 3") + "abc");
    hear(&mut back_end);
    drop(back_end);
    let mut back_end = script.accept();
    assert_eq!(hear(&mut back_end)[0], "PUT / HTTP/1.1");
    assert_eq!(back_end.bytes(3), b"abc");
    back_end.send(OK);
    client.reply().is(200);

    client.send(request("POST", "/", ""));
    hear(&mut back_end);
    drop(back_end);
    client.reply().is(502);
    script.has_no_caller(&proxy);
}

fn bytes_past_a_response_never_become_the_next_one(driver: Driver) {
    let (proxy, script) = driver.before_a_script("");
    for _ in 0..2 {
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
        back_end.send(OK.repeat(2));
        client.reply().holds("ok");
        back_end.is_closed();
    }
}

#[test]
fn an_idle_connection_is_closed() {
    let (proxy, script) = Driver("auto").before_a_script("");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(OK);
    client.reply().is(200);
    back_end.is_closed();
}

#[test]
fn a_bad_address_is_refused_with_its_cause() {
    for (arguments, cause) in [
        ("ftp://a", "http, https or h2c"),
        ("http://a/path?query", "only a scheme"),
        ("a", "HOST:PORT"),
        ("a:0", "HOST:PORT"),
        ("a:1 --backend-insecure", "no meaning"),
        ("127.0.0.1:1 --cache on", "--cache is for files"),
        ("127.0.0.1:1 --cache-size 1GiB", "--cache-size is for files"),
        ("localhost:8080", "where this proxy listens"),
        ("http://127.0.0.1:8080", "where this proxy listens"),
        (
            "https://a --backend-ca /nonexistent",
            "cannot read /nonexistent",
        ),
    ] {
        let output = highwater()
            .arg("proxy")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && said.contains(cause),
            "{arguments}: {said}"
        );
    }
}

#[test]
fn a_lack_of_descriptors_is_not_blamed_on_the_back_end() {
    use rustix::process::{Resource, Rlimit, prlimit};
    let (proxy, script) = Driver("auto").before_a_script("--admin 127.0.0.1:0");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(OK.replace("OK", "OK\r\nConnection: close"));
    client.reply().is(200);
    let none = Rlimit {
        current: Some(0),
        ..rustix::process::getrlimit(Resource::Nofile)
    };
    let before = prlimit(Some(proxy.pid()), Resource::Nofile, none).unwrap();
    for _ in 0..5 {
        client.get("/").is(503);
    }
    prlimit(Some(proxy.pid()), Resource::Nofile, before).unwrap();
    logs(&proxy, "Too many open files");
    shows(&proxy, "up", 1);
    shows(&proxy, "failures_total", 0);
}
