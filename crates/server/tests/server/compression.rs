//! Precompressed files, and compression on the fly.

use std::collections::HashSet;
use std::fs;
use std::io::Read;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::harness::*;

on_every_mode![
    the_precompressed_file_is_chosen_by_q_value,
    each_coding_has_its_own_etag_and_always_says_vary,
    an_index_and_a_binary_file_may_be_precompressed_too,
    text_that_is_not_precompressed_is_compressed,
    what_would_not_gain_is_left_alone,
    many_first_requests_for_one_text_all_get_it,
    compressed_copies_follow_the_disk,
];
on_the_default_drivers![a_precompressed_file_is_used_only_if_it_holds_the_same_content];

/// What a build step would store. The server's own compression gives other bytes.
fn precompressed(coding: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    let (content, mut coded) = (content.as_ref(), Vec::new());
    match coding {
        "gzip" => (flate2::GzBuilder::new().comment("built"))
            .read(content, flate2::Compression::none())
            .read_to_end(&mut coded),
        "br" => brotli::CompressorReader::new(content, 4096, 0, 18).read_to_end(&mut coded),
        _ => return compress_to_vec(content, CompressionLevel::Fastest),
    }
    .unwrap();
    coded
}

fn precompressed_site() -> Site {
    let site = Site::new();
    site.write("app.js", prose("plain"));
    for (name, coding) in [
        ("app.js.br", "br"),
        ("app.js.zst", "zstd"),
        ("app.js.gz", "gzip"),
    ] {
        site.write(name, precompressed(coding, prose("plain")));
    }
    site
}

fn decoded(reply: &Reply) -> String {
    let mut decoder: Box<dyn Read> = match reply.is(200).field("content-encoding") {
        Some("gzip") => Box::new(flate2::read::GzDecoder::new(&reply.body[..])),
        Some("br") => Box::new(brotli::Decompressor::new(&reply.body[..], 4096)),
        None => Box::new(&reply.body[..]),
        Some(other) => panic!("unexpected coding {other}"),
    };
    let mut text = String::new();
    decoder.read_to_string(&mut text).unwrap();
    text
}

/// Asks until the answer is compressed, since the server may answer plainly while it compresses.
#[track_caller]
fn compressed(client: &mut Client, target: &str, coding: &str) -> Reply {
    let mut reply = None;
    eventually("the response is compressed", || {
        let latest = client.ask("GET", target, &format!("Accept-Encoding: {coding}"));
        reply.insert(latest).field("content-encoding") == Some(coding)
    });
    reply.unwrap()
}

fn the_precompressed_file_is_chosen_by_q_value(mode: Mode) {
    let site = precompressed_site();
    for flags in ["", "--cache off"] {
        let server = mode.serve(&site, flags);
        for (accepted, coding) in [
            ("gzip, deflate, br, zstd", "br"),
            ("gzip, zstd", "zstd"),
            ("gzip", "gzip"),
            ("br;q=0.5, gzip;q=0.8", "gzip"),
            ("br;q=0, *", "zstd"),
        ] {
            server
                .ask("GET", "/app.js", &format!("Accept-Encoding: {accepted}"))
                .has("content-encoding", coding)
                .has("content-type", "text/javascript; charset=utf-8")
                .holds(precompressed(coding, prose("plain")));
        }
        for accepted in [
            "",
            "identity",
            "deflate",
            "gzip;q=0",
            "gzip;q=0.5, identity",
        ] {
            let reply = server.ask("GET", "/app.js", &format!("Accept-Encoding: {accepted}"));
            reply.lacks("content-encoding").holds(prose("plain"));
        }
        server
            .get("/app.js.gz")
            .lacks("content-encoding")
            .holds(precompressed("gzip", prose("plain")));
    }
}

fn each_coding_has_its_own_etag_and_always_says_vary(mode: Mode) {
    let site = precompressed_site();
    let server = mode.serve(site.write("page.html", prose("page")), "--cache on");
    for coding in ["br", "gzip"] {
        compressed(&mut server.connect(), "/page.html", coding);
    }
    for (target, codings) in [
        ("/app.js", &["identity", "br", "zstd", "gzip"][..]),
        ("/page.html", &["identity", "br", "gzip"]),
    ] {
        let mut etags = HashSet::new();
        for coding in codings {
            let ask = |more: &str| {
                let reply =
                    server.ask("GET", target, &format!("Accept-Encoding: {coding}\n{more}"));
                reply.has("vary", "Accept-Encoding");
                reply
            };
            let whole = ask("");
            let etag = whole.is(200).etag();
            ask(&format!("If-None-Match: {etag}"))
                .is(304)
                .has("etag", &etag);
            for other in &etags {
                ask(&format!("If-None-Match: {other}")).is(200);
            }
            let part = ask(&format!("Range: bytes=1-\nIf-Range: {etag}"));
            part.is(206).has("etag", &etag).holds(&whole.body[1..]);
            assert_eq!(
                part.field("content-encoding"),
                whole.field("content-encoding")
            );
            ask("Range: bytes=0-0,-1").is(206);
            assert!(etags.insert(etag));
        }
    }
}

fn an_index_and_a_binary_file_may_be_precompressed_too(mode: Mode) {
    let site = Site::new();
    site.write("index.html", "plain")
        .write("index.html.gz", precompressed("gzip", "plain"));
    let coded = precompressed("gzip", noise(300_000));
    site.write("a.bin", noise(300_000))
        .write("a.bin.gz", &coded);
    let server = mode.serve(&site, "--cache on");
    server
        .ask("GET", "/", "Accept-Encoding: gzip")
        .holds(precompressed("gzip", "plain"));
    server
        .get("/a.bin")
        .has("vary", "Accept-Encoding")
        .holds(noise(300_000));
    server
        .ask("GET", "/a.bin", "Accept-Encoding: br, gzip")
        .holds(coded);
}

fn text_that_is_not_precompressed_is_compressed(mode: Mode) {
    let (site, text) = (Site::new(), prose("text"));
    let files = [("a.css", 1), ("a.json", 1), ("a.svg", 1), ("large.txt", 50)];
    for (name, repeats) in files {
        site.write(name, text.repeat(repeats));
    }
    let server = mode.serve(&site, "--cache on");
    for (name, repeats) in files {
        let (target, text) = (format!("/{name}"), text.repeat(repeats));
        for coding in ["gzip", "br"] {
            let reply = compressed(&mut server.connect(), &target, coding);
            assert!(reply.body.len() < text.len() / 2 && decoded(&reply) == text);
            let head = server.ask("HEAD", &target, &format!("Accept-Encoding: {coding}"));
            head.has("etag", &reply.etag())
                .has("content-length", &reply.body.len().to_string());
        }
        server.get(&target).lacks("content-encoding").holds(text);
    }
}

fn what_would_not_gain_is_left_alone(mode: Mode) {
    let site = Site::new();
    site.write("a.png", prose("image"))
        .write("page.html", prose("page"));
    site.sparse("huge.txt", (8 << 20) + 1);
    let server = mode.serve(&site, "--cache on");
    for _ in 0..2 {
        for target in ["/hello.txt", "/a.png", "/huge.txt"] {
            server
                .ask("GET", target, "Accept-Encoding: gzip")
                .is(200)
                .lacks("content-encoding");
        }
        compressed(&mut server.connect(), "/page.html", "gzip");
    }
}

fn many_first_requests_for_one_text_all_get_it(mode: Mode) {
    let (site, text) = (Site::new(), prose("text").repeat(20));
    site.write("a.txt", &text);
    for flags in [
        "",
        "--cache off",
        "--disk-helpers 0",
        "--cache on --cache-size 1KiB",
    ] {
        let server = mode.serve(&site, flags);
        let mut clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
        for client in &mut clients {
            client.send(request("GET", "/a.txt", "Accept-Encoding: gzip"));
        }
        assert!(
            clients
                .iter_mut()
                .all(|client| decoded(&client.reply()) == text)
        );
    }
}

fn compressed_copies_follow_the_disk(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.write("a.txt", prose("old")), "--cache on");
    // One connection, since in a pool each worker has a cache of its own.
    let mut client = server.connect();
    let mut get = || compressed(&mut client, "/a.txt", "gzip");
    let old = get();
    site.write("a.txt", prose("new"));
    eventually("the new text is served", || decoded(&get()) == prose("new"));
    assert_ne!(get().etag(), old.etag());

    let built = precompressed("gzip", prose("new"));
    site.write("a.txt.gz", &built);
    eventually("the precompressed file is served", || get().body == built);
    fs::remove_file(site.path("a.txt.gz")).unwrap();
    eventually("the precompressed file is forgotten", || {
        get().body != built
    });
    assert_eq!(decoded(&get()), prose("new"));
}

fn a_precompressed_file_is_used_only_if_it_holds_the_same_content(mode: Mode) {
    let (site, text) = (Site::new(), prose("old"));
    let server = mode.serve(&site, "");
    for (coding, ending) in [("gzip", "gz"), ("br", "br"), ("zstd", "zst")] {
        let right = precompressed(coding, &text);
        for (name, coded, modified) in [
            ("right", right.clone(), 1_000),
            ("newer", precompressed(coding, prose("new")), 3_000),
            ("longer", precompressed(coding, text.clone() + "!"), 3_000),
            ("shorter", precompressed(coding, &text[..100]), 3_000),
            ("cut", right[..right.len() - 9].into(), 3_000),
            ("plain", text.clone().into(), 3_000),
        ] {
            let plain = format!("{name}-{coding}.bin");
            let beside = format!("{plain}.{ending}");
            site.write(&plain, &text).set_modified(&plain, 2_000);
            site.write(&beside, coded).set_modified(&beside, modified);
            let reply = server.ask(
                "GET",
                &format!("/{plain}"),
                &format!("Accept-Encoding: {coding}"),
            );
            match name {
                "right" => reply.has("content-encoding", coding).holds(&right),
                _ => reply.lacks("content-encoding").holds(&text),
            };
        }
    }
    let line = "newer-gzip.bin.gz: it does not decompress to the file beside it";
    eventually("the operator is told", || server.stderr().contains(line));
}
