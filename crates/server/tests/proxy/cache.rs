//! The cache in front of an application.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::harness::{Client, Reply, Server, Site, eventually, request};
use crate::stage::{Driver, Script, begin, hear};

on_both_drivers! {
    only_what_may_be_shared_is_stored,
    a_stored_response_answers_conditions_ranges_and_head,
    a_stale_response_is_validated,
    stale_responses_serve_while_validating_and_on_errors,
    unsafe_requests_and_purges_invalidate,
    many_misses_make_one_request,
    an_uncacheable_url_is_not_serialised,
    the_cache_is_bounded,
}

pub const FRESH: &str = "Cache-Control: max-age=1000";

pub fn caching(driver: Driver, top: &str, keys: &str) -> (Server, Script, Site) {
    let (site, script) = (Site::new(), Script::new());
    let top = format!("admin = '127.0.0.1:0'\nworkers = 2\n{top}");
    let route = format!(
        "[[site.route]]\nproxy = '{}'\ncache = true\n{keys}",
        script.url()
    );
    (driver.run_with(&site, &top, &route), script, site)
}

/// The back end numbers its responses, and gives each the fields that `Give` asks for.
fn counting(driver: Driver, top: &str, keys: &str) -> (Server, Script, Site) {
    let (staged, count) = (caching(driver, top, keys), Arc::new(AtomicUsize::new(0)));
    staged.1.answer_all(move |head| {
        let given = head.lines().filter_map(|line| line.strip_prefix("Give: "));
        let fields: String = given.map(|line| format!("{line}\r\n")).collect();
        let width = head
            .lines()
            .find_map(|line| line.strip_prefix("Width: ")?.parse().ok())
            .unwrap_or(6);
        let body = format!("{:0width$}", count.fetch_add(1, SeqCst));
        let content = if head.starts_with("HEAD") { "" } else { &body };
        format!("HTTP/1.1 200 OK\r\n{fields}Content-Length: {width}\r\n\r\n{content}")
    });
    staged
}

pub fn answer(back_end: &mut Client, status: u16, fields: &str, body: &str) {
    let fields = fields.replace('\n', "\r\n");
    back_end.send(format!(
        "HTTP/1.1 {status} X\r\n{fields}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ));
}

fn admin(server: &Server) -> Client {
    Client::new(TcpStream::connect(server.addresses().last().unwrap()).unwrap())
}

fn metric(server: &Server, name: &str) -> u64 {
    let reply = admin(server).get("/metrics");
    let prefix = format!("highwater_{name} ");
    reply
        .text()
        .lines()
        .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
        .unwrap()
}

pub fn is_hit(reply: &Reply) -> bool {
    reply.field("cache-status") == Some("highwater; hit")
}

fn only_what_may_be_shared_is_stored(driver: Driver) {
    let (proxy, _script, _site) = counting(driver, "", "cache-lifetime = '1h'");
    let fresh = format!("Give: {FRESH}");
    let public = "Give: Cache-Control: public, max-age=1000";
    let varying = format!("{fresh}\nGive: Vary: Accept-Language, X-A\nAccept-Language: en");
    let cases = [
        (&*fresh, "", true),
        (&fresh, "Cookie: a", true),
        (&fresh, "Cache-Control: no-cache", true),
        (&fresh, "Authorization: a", false),
        (&fresh, "If-Match: \"old\"\nRange: bytes=1-", false),
        (
            &fresh,
            "If-Unmodified-Since: Sun, 06 Nov 1994 08:49:37 GMT",
            false,
        ),
        ("", "", true),
        ("", "Cookie: a", false),
        ("Cookie: a", "", false),
        ("Cookie: a", "Cookie: a", false),
        (
            "Authorization: a\nGive: Cache-Control: public, max-age=1000",
            "",
            true,
        ),
        (
            &format!("Authorization: a\n{public}"),
            "Authorization: b",
            true,
        ),
        (&format!("Authorization: a\n{fresh}"), "", false),
        (
            &format!("Authorization: a\n{fresh}"),
            "Authorization: a",
            false,
        ),
        ("Authorization: a\nGive: Cache-Control: public", "", false),
        (&format!("Authorization: a\n{public}, private"), "", false),
        (
            &format!("Authorization: a\n{public}\nGive: Vary: Authorization"),
            "Authorization: b",
            false,
        ),
        (public, "Authorization: a", false),
        (
            &format!("{varying}, de;q=0.5"),
            "Accept-Language: en ,de; q=0.5",
            true,
        ),
        (
            &format!("{varying}\nX-A: 1,2"),
            "Accept-Language: en\nX-A: 1 ,\t2",
            true,
        ),
        (
            &format!("{varying}\nX-A: 12"),
            "Accept-Language: en\nX-A: 1 2",
            false,
        ),
        (
            &format!("{varying}\nX-A: \"1,2\""),
            "Accept-Language: en\nX-A: \"1, 2\"",
            false,
        ),
        (
            &format!("{fresh}\nGive: Vary: Cookie\nCookie: a=1,2"),
            "Cookie: a=1, 2",
            false,
        ),
        ("Give: Cache-Control: private, max-age=1000", "", false),
        ("Give: Cache-Control: no-store", "", false),
        (
            &format!("{fresh}\nGive: CDN-Cache-Control: private"),
            "",
            false,
        ),
        (&format!("{fresh}\nGive: X-Accel-Expires: 0"), "", false),
        (
            "Give: Cache-Control: no-cache\nGive: CDN-Cache-Control: max-age=1000",
            "",
            true,
        ),
        (&format!("{fresh}\nGive: Set-Cookie: a=1"), "", false),
        (&format!("{fresh}\nGive: Age: 1000"), "", false),
        (&format!("{fresh}\nGive: Vary: *"), "", false),
        (&format!("{fresh}\nGive: Vary: X-Forwarded-For"), "", false),
        (&format!("{fresh}\nCache-Control: no-store"), "", false),
        (&varying, "accept-language: en", true),
        (&varying, "Accept-Language: de", false),
        (&varying, "", false),
        (&format!("{varying}\nX_A: 1"), "Accept-Language: en", false),
        (
            &format!("{varying}\nConnection: Accept-Language"),
            "Accept-Language: en",
            false,
        ),
    ];
    for (index, (first, second, is_shared)) in cases.into_iter().enumerate() {
        let [one, other] =
            [first, second].map(|fields| proxy.ask("GET", &format!("/{index}"), fields));
        assert_eq!(
            (one.body == other.body, is_hit(&other)),
            (is_shared, is_shared),
            "{first:?} then {second:?}"
        );
    }
    assert!(!is_hit(&proxy.get("/0?query")));
    assert!(!is_hit(
        &proxy
            .connect()
            .send("GET /0 HTTP/1.1\r\nHost: other\r\n\r\n")
            .reply()
    ));
}

fn a_stored_response_answers_conditions_ranges_and_head(driver: Driver) {
    let (proxy, _script, _site) = counting(driver, "", "");
    let fields = format!("Give: {FRESH}\nGive: ETag: \"a\"\nGive: Age: 100");
    proxy
        .ask("GET", "/", &fields)
        .has("cache-status", "highwater; fwd=miss; stored");
    let age: u64 = proxy
        .get("/")
        .holds("000000")
        .field("age")
        .unwrap()
        .parse()
        .unwrap();
    assert!(age >= 100);
    proxy.ask("GET", "/", "If-None-Match: W/\"a\"").is(304);
    proxy
        .ask("GET", "/", "Range: bytes=1-2")
        .is(206)
        .holds("00")
        .has("content-range", "bytes 1-2/6");
    proxy
        .ask("GET", "/", "Range: bytes=1-2\nIf-Range: \"b\"")
        .is(200);
    assert!(is_hit(
        proxy.ask("HEAD", "/", "").has("content-length", "6")
    ));
    assert_eq!(metric(&proxy, "response_cache_misses_total"), 1);
}

fn a_stale_response_is_validated(driver: Driver) {
    let (proxy, script, _site) = caching(driver, "", "");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    answer(
        &mut back_end,
        200,
        "Cache-Control: no-cache\nETag: \"a\"\nOld: 1",
        "first",
    );
    client.reply().holds("first");
    for (news, cookie) in [
        (format!("{FRESH}\nSet-Cookie: mine"), true),
        (FRESH.into(), false),
    ] {
        client.send(request("GET", "/", "If-None-Match: \"other\""));
        let mut back_end = script.accept();
        let head = hear(&mut back_end);
        if cookie {
            assert!(head.contains(&"If-None-Match: \"a\"".into()), "{head:?}");
            answer(&mut back_end, 304, &news, "");
            client
                .reply()
                .is(200)
                .holds("first")
                .has("old", "1")
                .has("set-cookie", "mine");
        } else {
            answer(
                &mut back_end,
                200,
                &format!("{news}\nAge: 1000\nETag: \"b\""),
                "second",
            );
            client.reply().holds("second").lacks("set-cookie");
        }
    }
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    answer(&mut back_end, 304, "New: 1", "");
    client.reply().is(200).holds("second").has("new", "1");
    assert!(is_hit(proxy.get("/").holds("second")));
}

fn stale_responses_serve_while_validating_and_on_errors(driver: Driver) {
    let (proxy, script, _site) = caching(driver, "", "");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    answer(
        &mut back_end,
        200,
        "Cache-Control: max-age=0, stale-while-revalidate=1000",
        "old",
    );
    client.reply().holds("old");
    for _ in 0..5 {
        proxy
            .get("/")
            .holds("old")
            .has("cache-status", "highwater; hit; detail=stale");
    }
    let mut back_end = script.accept();
    hear(&mut back_end);
    script.has_no_caller(&proxy);
    let before = metric(&proxy, "response_cache_bytes");
    answer(
        &mut back_end,
        200,
        "Cache-Control: max-age=0, stale-if-error=1000",
        "new",
    );
    eventually("it is replaced", || {
        metric(&proxy, "response_cache_bytes") != before
    });

    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    answer(&mut back_end, 500, FRESH, "broken");
    client.reply().is(200).holds("new");
    let (mut client, back_end) = begin(&proxy, &script, "GET", "");
    drop(back_end);
    client
        .reply()
        .holds("new")
        .has("cache-status", "highwater; fwd=stale; fwd-status=502");
}

fn unsafe_requests_and_purges_invalidate(driver: Driver) {
    let (proxy, _script, _site) = counting(driver, "", "cache-lifetime = '1h'");
    let hits = || ["/a", "/b/1", "/b/2"].map(|target| is_hit(&proxy.get(target)));
    let purge = |urls: &str, fields: &str| {
        let fields = format!("Content-Length: {}\n{fields}", urls.len());
        admin(&proxy)
            .send(request("POST", "/purge", &fields) + urls)
            .reply()
    };
    assert_eq!(hits(), [false; 3]);
    proxy.ask(
        "POST",
        "/a",
        "Give: Location: http://localhost/b/1\nGive: Content-Location: http://other/b/2",
    );
    assert_eq!(hits(), [false, false, true]);
    purge("http://localhost/b/*\r\n", "").holds("{\"purged\":2}\n");
    assert_eq!(hits(), [true, false, false]);
    purge("/a", "").is(400);
    purge("*", "Origin: http://page.test").is(403);
    purge("http://localhost/a", "").holds("{\"purged\":1}\n");
    assert_eq!(hits(), [false, true, true]);
}

fn crowd(proxy: &Server, count: usize) -> Vec<Client> {
    let ask = |_| {
        let mut client = proxy.connect();
        client.send(request("GET", "/", ""));
        client
    };
    let before = metric(proxy, "connections_accepted_total");
    let clients = (0..count).map(ask).collect();
    eventually("all are in", || {
        metric(proxy, "connections_accepted_total") >= before + count as u64
    });
    clients
}

fn many_misses_make_one_request(driver: Driver) {
    highwater_io::process::raise_descriptor_limit().unwrap();
    let (proxy, script, _site) = caching(driver, "admission = 'off'", "");
    let mut clients = crowd(&proxy, 1000);
    let mut back_end = script.accept();
    hear(&mut back_end);
    answer(&mut back_end, 200, FRESH, "once");
    for client in &mut clients {
        client.reply().holds("once");
    }
    script.has_no_caller(&proxy);
}

fn an_uncacheable_url_is_not_serialised(driver: Driver) {
    let (proxy, script, _site) = caching(driver, "", "");
    let (mut first, mut back_end) = begin(&proxy, &script, "GET", "");
    let mut clients = crowd(&proxy, 5);
    answer(&mut back_end, 200, "Cache-Control: private", "mine");
    first.reply().holds("mine");
    clients.extend(crowd(&proxy, 5));
    let all_at_once: Vec<_> = clients.iter().map(|_| script.accept()).collect();
    for mut back_end in all_at_once {
        hear(&mut back_end);
        answer(&mut back_end, 200, "Cache-Control: private", "yours");
    }
    for client in &mut clients {
        client.reply().holds("yours");
    }
}

fn the_cache_is_bounded(driver: Driver) {
    let (proxy, _script, _site) = counting(
        driver,
        "response-cache-size = '1MiB'",
        "cache-lifetime = '1h'",
    );
    let mut client = proxy.connect();
    client.get("/favourite");
    for index in 0..300 {
        client.ask("GET", &format!("/{index}"), "Width: 10000");
        assert!(is_hit(&client.get("/favourite")));
    }
    assert!((500_000..=1 << 20).contains(&metric(&proxy, "response_cache_bytes")));
    for _ in 0..2 {
        let reply = client.ask("GET", "/large", "Width: 40000");
        assert!(reply.body.len() == 40_000 && !is_hit(&reply));
    }
}

#[test]
fn a_304_for_another_tag_renews_nothing() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    answer(
        &mut back_end,
        200,
        "Cache-Control: no-cache\nETag: \"a\"",
        "old",
    );
    client.reply().holds("old");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    let news = format!("{FRESH}\nETag: \"b\"");
    answer(&mut back_end, 304, &news, "");
    let mut back_end = script.accept();
    let head = hear(&mut back_end);
    assert!(!head.iter().any(|line| line.starts_with("If-")), "{head:?}");
    answer(&mut back_end, 200, &news, "new");
    client.reply().holds("new");
    assert!(is_hit(proxy.get("/").holds("new")));
}

#[test]
fn a_response_that_is_not_stored_still_answers_a_tag() {
    let (proxy, _script, _site) = counting(Driver("auto"), "", "");
    let date = "Sun, 06 Nov 1994 08:49:37 GMT";
    let page =
        format!("Give: Cache-Control: private\nGive: ETag: \"a\"\nGive: Last-Modified: {date}");
    for (condition, status) in [
        ("If-None-Match: W/\"a\"", 304),
        ("If-None-Match: \"b\"", 200),
        (&format!("If-Modified-Since: {date}"), 200),
    ] {
        proxy
            .ask("GET", "/", &format!("{page}\n{condition}"))
            .is(status);
    }
}

#[test]
fn a_stored_response_matches_only_validators_that_it_has() {
    let (proxy, _script, _site) = counting(Driver("auto"), "", "");
    let [early, late] = [37, 38].map(|second| format!("Sun, 06 Nov 1994 08:49:{second} GMT"));
    for (target, dates, status) in [
        (
            "/strong",
            format!("Date: {late}\nGive: Last-Modified: {early}"),
            206,
        ),
        (
            "/weak",
            format!("Date: {early}\nGive: Last-Modified: {early}"),
            200,
        ),
        ("/none", format!("Date: {early}"), 200),
    ] {
        let given = format!("Give: {FRESH}\nGive: Proxy-Authentication-Info: a\nGive: {dates}");
        proxy.ask("GET", target, &given);
        let reply = proxy.ask(
            "GET",
            target,
            &format!("Range: bytes=1-\nIf-Range: {early}"),
        );
        assert!(is_hit(reply.is(status).lacks("proxy-authentication-info")));
    }
    proxy
        .ask("GET", "/none", "If-None-Match: \"a\",,\"b\"")
        .is(200);
}

#[test]
fn a_page_for_a_cookie_is_not_validated_for_the_next_user() {
    let (proxy, _script, _site) = counting(Driver("auto"), "", "");
    let page = "Give: Cache-Control: no-cache\nGive: Last-Modified: Sun, 06 Nov 1994 08:49:37 GMT";
    for user in ["ann", "bob"] {
        let reply = proxy.ask("GET", "/", &format!("{page}\nCookie: user={user}"));
        reply.has("cache-status", "highwater; fwd=miss");
    }
}

#[test]
fn neither_a_cookie_nor_clients_that_leave_set_off_a_stampede() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "cache-lifetime = '1h'");
    let (mut member, mut back_end) = begin(&proxy, &script, "GET", "Cookie: a=b");
    answer(&mut back_end, 200, "A: b", "mine");
    member.reply().holds("mine");

    let mut clients: Vec<_> = (0..12).map(|_| Some(proxy.connect())).collect();
    for (number, client) in clients.iter_mut().flatten().enumerate() {
        client.send(request("GET", "/", &format!("Number: {number}")));
    }
    let mut abandoned = Vec::new();
    for _ in 0..4 {
        let mut back_end = script.accept();
        let head = hear(&mut back_end);
        let number = head.iter().find_map(|line| line.strip_prefix("Number: "));
        let number: usize = number.unwrap().parse().unwrap();
        crate::stage::vanish(clients[number].take().unwrap());
        abandoned.push(back_end);
    }
    let mut back_end = script.accept();
    hear(&mut back_end);
    answer(&mut back_end, 200, "A: b", "ours");
    for client in clients.iter_mut().flatten() {
        client.reply().holds("ours");
    }
    script.has_no_caller(&proxy);
}

#[test]
fn bodies_that_stalled_clients_keep_alive_count_against_the_cache() {
    let (proxy, script, _site) = caching(Driver("auto"), "response-cache-size = '32MiB'", "");
    let reply = format!("HTTP/1.1 200 OK\r\n{FRESH}\r\nContent-Length: 1000000\r\n\r\n");
    script.answer_all(move |_| reply.clone() + &"a".repeat(1_000_000));
    // Over HTTP/2 with a closed window, no part of a body can leave for the kernel's buffers.
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0";
    let (mut stalled, mut stored) = (Vec::new(), 0);
    for index in 100..190 {
        let target = format!("/{index}");
        let reply = proxy.get(&target);
        if reply.field("cache-status").unwrap().contains("stored") {
            let hits = metric(&proxy, "response_cache_hits_total");
            let misses = metric(&proxy, "response_cache_misses_total");
            let mut client = proxy.connect();
            client
                .send(preface)
                .send(b"\0\0\x13\x01\x05\0\0\0\x01\x82\x86\x01\x09localhost\x04\x04");
            client.send(&target);
            eventually("it is answered", || {
                metric(&proxy, "response_cache_hits_total") > hits
                    || metric(&proxy, "response_cache_misses_total") > misses
            });
            stalled.push(client);
            stored += 1;
        }
    }
    assert!((9..=45).contains(&stored), "{stored}");
    assert!(proxy.heap_bytes() < 64 << 20, "{}", proxy.heap_bytes());
    drop(stalled);
    eventually("bodies are stored again", || is_hit(&proxy.get("/later")));
}

#[test]
fn other_clients_get_a_body_as_it_arrives_even_if_the_first_has_left() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let (mut first, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(format!(
        "HTTP/1.1 200 OK\r\n{FRESH}\r\nContent-Length: 4\r\n\r\nab"
    ));
    first.head().is(200);
    crate::stage::vanish(first);
    let mut others = crowd(&proxy, 3);
    for client in &mut others {
        client
            .head()
            .has("cache-status", "highwater; fwd=miss; collapsed");
        assert_eq!(client.bytes(2), b"ab");
    }
    back_end.send("cd");
    for client in &mut others {
        assert_eq!(client.bytes(2), b"cd");
    }
    proxy.get("/").holds("abcd");
    script.has_no_caller(&proxy);
}

#[test]
fn an_arriving_body_is_shared_only_with_its_variant_and_never_completed_if_truncated() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let (mut first, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(format!(
        "HTTP/1.1 200 OK\r\n{FRESH}\r\nVary: X\r\nContent-Length: 4\r\n\r\nab"
    ));
    first.head().is(200);
    let mut other = proxy.connect();
    other.send(request("GET", "/", "X: other"));
    let same = proxy.begin_download("/");
    drop(back_end);
    for mut client in [first, same] {
        assert_eq!(client.rest_until_cut(), b"ab");
    }
    let mut back_end = script.accept();
    hear(&mut back_end);
    answer(&mut back_end, 200, FRESH, "its own");
    other.reply().holds("its own");
}

#[test]
fn a_stream_that_never_ends_keeps_no_other_client_waiting() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let open = [(); 2].map(|()| {
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
        back_end.send(format!("HTTP/1.1 200 OK\r\n{FRESH}\r\n\r\nstart"));
        client.head().is(200);
        assert_eq!([client.line(), client.line()], ["5", "start"]);
        (client, back_end)
    });
    drop(open);
}

#[test]
fn a_body_of_unknown_length_that_outgrows_the_cache_arrives_whole() {
    let (proxy, script, _site) = caching(Driver("auto"), "response-cache-size = '16MiB'", "");
    let body = crate::harness::noise(2_000_000);
    for _ in 0..2 {
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
        back_end
            .send(format!("HTTP/1.1 200 OK\r\n{FRESH}\r\n\r\n"))
            .send(&body)
            .half_close();
        client.reply().holds(&body);
    }
}
