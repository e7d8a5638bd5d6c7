//! An application's text, compressed as it passes.

use std::io::{Read, Write};

use flate2::{read, write};

use crate::harness::{Server, Site, prose};
use crate::stage::{Driver, Script, begin};

on_both_drivers! {
    only_text_is_compressed_and_only_for_those_who_ask,
    what_has_arrived_is_not_held_back,
    a_304_has_the_tag_of_the_copy_that_it_confirms,
}

const GZIP: &str = "Accept-Encoding: gzip";

fn compressing(driver: Driver) -> (Server, Script, Site) {
    let (site, script) = (Site::new(), Script::new());
    let route = format!(
        "[[site.route]]\nproxy = '{}'\ncompress = true",
        script.url()
    );
    (driver.run(&site, &route), script, site)
}

fn only_text_is_compressed_and_only_for_those_who_ask(driver: Driver) {
    let (proxy, script, _site) = compressing(driver);
    let text = prose("word").repeat(20).into_bytes();
    for (asked, fields, is_compressed) in [
        (GZIP, "Content-Type: Text/HTML; charset=utf-8", true),
        ("", "Content-Type: text/html", false),
        (GZIP, "Content-Type: image/png", false),
        (GZIP, "Content-Type: text/event-stream", false),
        (
            GZIP,
            "Content-Type: text/html\r\nCache-Control: no-transform",
            false,
        ),
    ] {
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", asked);
        let len = text.len();
        back_end.send(format!("HTTP/1.1 200 OK\r\n{fields}\r\nETag: \"a\"\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n"));
        back_end.send(&text);
        let reply = client.reply();
        if is_compressed {
            reply
                .has("content-encoding", "gzip")
                .has("etag", "W/\"a\"")
                .has("vary", "Accept-Encoding");
            let mut plain = Vec::new();
            read::GzDecoder::new(&reply.body[..])
                .read_to_end(&mut plain)
                .unwrap();
            assert!(plain == text && reply.body.len() < len / 2);
        } else {
            reply
                .holds(&text)
                .lacks("content-encoding")
                .has("etag", "\"a\"");
        }
    }
}

fn a_304_has_the_tag_of_the_copy_that_it_confirms(driver: Driver) {
    let (proxy, script, _site) = compressing(driver);
    script.answer_all(|_| "HTTP/1.1 304 Not Modified\r\nETag: \"a\"\r\n\r\n".into());
    for (held, vary) in [("W/\"a\"", Some("Accept-Encoding")), ("\"a\"", None)] {
        let reply = proxy.ask("GET", "/", &format!("{GZIP}\nIf-None-Match: {held}"));
        reply.is(304).has("etag", held).lacks("content-encoding");
        assert_eq!(reply.field("vary"), vary);
    }
}

fn what_has_arrived_is_not_held_back(driver: Driver) {
    let (proxy, script, _site) = compressing(driver);
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", GZIP);
    back_end.send("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nearly\r\n");
    client.head().has("content-encoding", "gzip");
    let len = usize::from_str_radix(&client.line(), 16).unwrap();
    let mut decoder = write::GzDecoder::new(Vec::new());
    decoder
        .write_all(&client.bytes(len))
        .and_then(|()| decoder.flush())
        .unwrap();
    assert_eq!(decoder.get_ref(), b"early");
    drop(back_end);
    assert_eq!(client.rest_until_cut(), b"\r\n");
}
