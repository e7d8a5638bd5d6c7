//! Methods, types, names and sizes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use crate::harness::*;

on_every_mode![
    files_of_every_size_arrive_intact_however_they_are_read,
    head_describes_the_file_as_get_does,
    the_date_of_a_cached_response_advances,
    other_methods_are_told_what_is_allowed,
    the_type_follows_the_extension,
    any_name_can_be_asked_for,
    what_cannot_name_a_file_is_not_found,
    the_sites_own_page_explains_a_404,
    an_error_page_never_echoes_markup,
    a_single_page_app_gets_its_index_for_unknown_routes,
];

fn files_of_every_size_arrive_intact_however_they_are_read(mode: Mode) {
    let site = Site::new();
    let edges = (12..=20)
        .step_by(2)
        .flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let files: Vec<_> = edges.chain([0, 1, 5_000_000]).map(noise).collect();
    for content in &files {
        site.write(content.len().to_string(), content);
    }
    for flags in [
        "",
        "--cache off",
        "--disk-helpers 0",
        "--cache on --cache-size 64KiB",
    ] {
        let server = mode.serve(&site, flags);
        let mut client = server.connect();
        for content in files.iter().chain(&files) {
            client
                .get(&format!("/{}", content.len()))
                .is(200)
                .holds(content);
        }
    }
}

fn head_describes_the_file_as_get_does(mode: Mode) {
    let site = Site::new();
    site.write("large.png", noise(1 << 20));
    site.set_modified("hello.txt", 784_111_777);
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    for target in ["/hello.txt", "/large.png", "/missing"] {
        let (mut head, mut get) = (client.ask("HEAD", target, ""), client.get(target));
        for reply in [&mut head, &mut get] {
            let date = httpdate::parse_http_date(reply.field("date").expect("a Date")).unwrap();
            assert!(SystemTime::now().duration_since(date).unwrap_or_default() < PATIENCE);
            reply.fields.retain(|(name, _)| name != "date");
        }
        assert_eq!((head.status, head.fields), (get.status, get.fields));
    }
    client
        .get("/hello.txt")
        .has("content-length", "5")
        .has("accept-ranges", "bytes")
        .has("last-modified", "Sun, 06 Nov 1994 08:49:37 GMT");
}

fn the_date_of_a_cached_response_advances(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    let first = client.get("/hello.txt");
    eventually("the Date changes", || {
        client.get("/hello.txt").field("date") != first.field("date")
    });
}

fn other_methods_are_told_what_is_allowed(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    for target in ["/hello.txt", "*"] {
        let reply = server.ask("OPTIONS", target, "");
        assert!(matches!(reply.status, 200 | 204), "{reply}");
        reply.has("allow", "GET, HEAD, OPTIONS").holds("");
    }
    for method in ["POST", "PUT", "DELETE", "PATCH", "TRACE", "PROPFIND", "get"] {
        server
            .ask(method, "/hello.txt", "")
            .is(405)
            .has("allow", "GET, HEAD, OPTIONS");
    }
    server
        .ask("CONNECT", &server.address().to_string(), "")
        .is(405);
}

fn the_type_follows_the_extension(mode: Mode) {
    let types = [
        ("a.html", "text/html; charset=utf-8"),
        ("B.HTML", "text/html; charset=utf-8"),
        ("a.css", "text/css; charset=utf-8"),
        ("a.min.js", "text/javascript; charset=utf-8"),
        ("a.mjs", "text/javascript; charset=utf-8"),
        ("a.txt", "text/plain; charset=utf-8"),
        ("a.png", "image/png"),
        ("a.avif", "image/avif"),
        ("a.wasm", "application/wasm"),
        ("a.woff2", "font/woff2"),
        ("a.mp4", "video/mp4"),
        ("a.pdf", "application/pdf"),
        ("a.tar.gz", "application/gzip"),
        ("a.rpm", "application/x-rpm"),
        ("a.deb", "application/vnd.debian.binary-package"),
        ("a.ts", "video/mp2t"),
        ("a.m3u8", "application/vnd.apple.mpegurl"),
        ("a.M4A", "audio/mp4"),
        ("a.yaml", "application/yaml"),
        ("go.mod", "application/octet-stream"),
        ("a.unheard-of", "application/octet-stream"),
        ("a.html.d/bare", "application/octet-stream"),
    ];
    let site = Site::new();
    for (name, _) in types {
        site.write(name, "x");
    }
    let server = mode.serve(&site, "");
    for (name, kind) in types {
        server
            .get(&format!("/{name}"))
            .has("content-type", kind)
            .lacks("content-encoding");
    }
    site.write("a.svgz", prose("stored"));
    server
        .ask("GET", "/a.svgz", "Accept-Encoding: br, gzip")
        .has("content-type", "image/svg+xml")
        .has("content-encoding", "gzip")
        .holds(prose("stored"));
}

fn any_name_can_be_asked_for(mode: Mode) {
    let names: [(&[u8], &[u8]); 12] = [
        (b"a b", b"a%20b"),
        (b"a+b", b"a+b"),
        (b"100%", b"100%25"),
        (b"%41", b"%2541"),
        (b"a#b", b"a%23b"),
        (b"a?b", b"a%3Fb?query"),
        (b"a\\b", b"a%5cb"),
        (b"a\nb", b"a%0Ab"),
        (b"a..b", b"x/.././/a..b"),
        ("é/日本".as_bytes(), b"%C3%A9/%e6%97%a5%e6%9c%ac"),
        (b"latin\xe9", b"latin%E9"),
        (b"raw\xff", b"raw\xff"),
    ];
    let site = Site::new();
    for (name, _) in names {
        site.write(OsStr::from_bytes(name), name);
    }
    let server = mode.serve(&site, "");
    for (name, target) in names {
        let head = [b"GET /", target, b" HTTP/1.0\r\n\r\n"].concat();
        server.connect().send(head).reply().is(200).holds(name);
    }
}

fn what_cannot_name_a_file_is_not_found(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.link("loop", "loop").link("dangling", "gone"), "");
    let (long_name, long_path) = (format!("/{}", "a".repeat(300)), "/a".repeat(3000));
    for target in [
        "/HELLO.TXT",
        "/hello.txt/",
        "/hello.txt/a",
        "/loop",
        "/dangling",
        &long_name,
        &long_path,
    ] {
        server.get(target).is(404);
    }
}

fn the_sites_own_page_explains_a_404(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(
        site.write("404.html", "<p>Lost?").write(".env", "secret"),
        "",
    );
    for target in ["/missing", "/deep/er/", "/.env"] {
        for fields in [
            "",
            "Range: bytes=0-1",
            "If-None-Match: *",
            "If-Match: \"a\"",
        ] {
            let reply = server.ask("GET", target, fields);
            reply
                .is(404)
                .holds("<p>Lost?")
                .has("content-type", "text/html; charset=utf-8");
        }
    }
    server.get("/404.html").is(200);
}

fn an_error_page_never_echoes_markup(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    for target in ["/<script>", "/%3Cscript%3E", "/<script>%"] {
        assert!(!server.get(target).text().contains("<script>"));
    }
}

fn a_single_page_app_gets_its_index_for_unknown_routes(mode: Mode) {
    let site = Site::new();
    site.write("index.html", "app")
        .write("404.html", "lost")
        .write(".env", "secret");
    let server = mode.serve(&site, "--spa");
    for route in ["/", "/users/7", "/users/7/?tab=a"] {
        let reply = server.ask("GET", route, "Accept: text/html");
        reply
            .is(200)
            .holds("app")
            .has("content-type", "text/html; charset=utf-8");
    }
    server.get("/hello.txt").holds("hello");
    assert_ne!(server.get("/.env").text(), "secret");
    mode.serve(&site, "").get("/users/7").is(404);
}
