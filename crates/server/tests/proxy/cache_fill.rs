//! The cache fills from `Range` and `HEAD` misses.

use crate::cache::{FRESH, answer, caching, is_hit};
use crate::harness::{Site, eventually, noise, request};
use crate::stage::{Driver, begin, hear};

#[test]
fn a_range_that_covers_everything_is_stored_and_ranges_are_served_as_it_arrives() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let (mut first, mut back_end) = begin(&proxy, &script, "GET", "Range: bytes=0-");
    back_end.send(format!(
        "HTTP/1.1 206 X\r\n{FRESH}\r\nContent-Range: bytes 0-5/6\r\nContent-Length: 6\r\n\r\nabc"
    ));
    first.head().is(206).has("content-range", "bytes 0-5/6");
    proxy.ask("GET", "/", "Range: bytes=1-1").is(206).holds("b");
    proxy
        .ask("HEAD", "/", "")
        .is(200)
        .has("content-length", "6");
    let mut tail = proxy.connect();
    tail.send(request("GET", "/", "Range: bytes=-2"));
    tail.head().has("content-range", "bytes 4-5/6");
    back_end.send("def");
    assert_eq!([first.bytes(6), tail.bytes(2)].concat(), b"abcdefef");
    proxy
        .get("/")
        .is(200)
        .holds("abcdef")
        .lacks("content-range");
    script.has_no_caller(&proxy);
}

#[test]
fn a_part_is_passed_on_and_the_whole_is_fetched_once_behind_it() {
    let part = format!("{FRESH}\nContent-Range: bytes 1-2/6");
    for (method, fields, status, given, body) in [
        ("HEAD", "", 200, FRESH, ""),
        ("GET", "Range: bytes=1-2", 206, &part, "bc"),
        ("GET", "Range: nonsense", 400, FRESH, "bad range"),
    ] {
        let (proxy, script, _site) = caching(Driver("auto"), "", "");
        let (mut client, mut back_end) = begin(&proxy, &script, method, fields);
        answer(&mut back_end, status, given, body);
        client.head().is(status);
        assert_eq!(client.bytes(body.len()), body.as_bytes());
        let mut back_end = script.accept();
        let head = hear(&mut back_end).join("\n");
        assert!(
            head.starts_with("GET / ") && !head.contains("Range"),
            "{head}"
        );
        let mut waiting = proxy.connect();
        waiting.send(request("GET", "/", "Range: bytes=3-"));
        answer(&mut back_end, 200, FRESH, "abcdef");
        waiting.reply().is(206).holds("def");
        proxy.get("/").is(200).holds("abcdef");
        script.has_no_caller(&proxy);
    }
}

#[test]
fn what_cannot_be_stored_is_never_fetched_whole() {
    for (fields, total) in [("Cache-Control: private", 6), (FRESH, 1u64 << 40)] {
        let (proxy, script, _site) = caching(Driver("auto"), "", "");
        for _ in 0..2 {
            let mut client = proxy.connect();
            client.send(request("GET", "/", "Range: bytes=1-2"));
            let mut back_end = script.accept();
            assert!(hear(&mut back_end).contains(&"Range: bytes=1-2".into()));
            let fields = format!("{fields}\nContent-Range: bytes 1-2/{total}");
            answer(&mut back_end, 206, &fields, "bc");
            client.reply().is(206).holds("bc");
        }
        script.has_no_caller(&proxy);
    }
}

#[test]
fn a_range_validates_a_stale_response() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    answer(
        &mut back_end,
        200,
        "Cache-Control: no-cache\nETag: \"a\"",
        "abcdef",
    );
    client.reply().holds("abcdef");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "Range: bytes=4-");
    answer(&mut back_end, 304, FRESH, "");
    client.reply().is(206).holds("ef");
}

#[test]
fn a_video_from_a_real_file_server_ends_up_in_the_cache_however_it_is_asked_for() {
    let (site, video) = (Site::new(), noise(3_000_000));
    let asks = [
        ("GET", "Range: bytes=0-"),
        ("GET", "Range: bytes=0-1"),
        ("HEAD", ""),
    ];
    for index in 0..asks.len() {
        site.write(format!("{index}.mp4"), &video);
    }
    let files = "[[site.route]]\nfiles = 'root'\nheaders.Cache-Control = 'max-age=1000'";
    let origin = Driver("auto").run(&site, files);
    let route = format!(
        "[[site.route]]\nproxy = '{}'\ncache = true",
        origin.address()
    );
    let proxy = Driver("auto").run(&site, &route);
    for (index, (method, fields)) in asks.into_iter().enumerate() {
        let target = format!("/{index}.mp4");
        proxy.ask(method, &target, fields);
        // `no-store` reads the cache, and does not fill it.
        let seek = "Range: bytes=2000000-\nCache-Control: no-store";
        eventually("it is stored", || {
            is_hit(proxy.ask("GET", &target, seek).holds(&video[2_000_000..]))
        });
    }
}

#[test]
fn a_part_that_nobody_asked_for_is_not_stored_as_the_whole() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "Authorization: a");
    let fields = "Cache-Control: public, max-age=1000\nContent-Range: bytes 1-2/6";
    answer(&mut back_end, 206, fields, "bc");
    client
        .reply()
        .is(206)
        .has("cache-status", "highwater; fwd=miss");
}

#[test]
fn a_seek_far_ahead_does_not_wait_for_the_download() {
    let (proxy, script, _site) = caching(Driver("auto"), "", "");
    let (mut first, mut slow) = begin(&proxy, &script, "GET", "");
    slow.send(format!(
        "HTTP/1.1 200 OK\r\n{FRESH}\r\nContent-Length: 5000000\r\n\r\nabc"
    ));
    first.head().is(200);
    let (mut seeker, mut back_end) = begin(&proxy, &script, "GET", "Range: bytes=-2");
    answer(
        &mut back_end,
        206,
        "Content-Range: bytes 4999998-4999999/5000000",
        "yz",
    );
    seeker.reply().is(206).holds("yz");
}
