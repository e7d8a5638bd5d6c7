//! Index pages, the redirect that adds a slash, and listings.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::harness::*;

on_every_mode![
    a_directory_is_its_index_or_nothing,
    the_redirect_adds_a_slash_keeps_the_query_and_stays_on_this_host,
    a_listing_links_to_every_visible_entry,
    names_in_a_listing_stay_text,
    a_listing_follows_the_directory,
];
on_the_default_drivers![a_listing_of_50_000_entries_is_complete_and_sorted];

fn a_directory_is_its_index_or_nothing(mode: Mode) {
    let site = Site::new();
    site.write("index.html", "home")
        .write("docs/index.html", "docs");
    site.write("bare/file", "").write("odd/index.html/file", "");
    let server = mode.serve(&site, "");
    server
        .get("/")
        .holds("home")
        .has("content-type", "text/html; charset=utf-8");
    server.get("/docs/?page=2").holds("docs");
    server.get("/docs/index.html").holds("docs");
    server.get("/bare/").is(404);
    server.get("/odd/").is(404);
    mode.serve(&site, "--browse").get("/docs/").holds("docs");
}

fn the_redirect_adds_a_slash_keeps_the_query_and_stays_on_this_host(mode: Mode) {
    let site = Site::new();
    for name in [
        "docs",
        "a b?",
        "other.test",
        "\\other.test",
        "\tx",
        "a\r\nX: y",
    ] {
        site.write(format!("{name}/index.html"), "index");
    }
    let server = mode.serve(&site, "");
    for (target, location) in [
        ("/docs", "/docs/"),
        ("/docs?a=%2F&b=/c?", "/docs/?a=%2F&b=/c?"),
        ("/docs?other", "/docs/?other"),
        ("/a%20b%3F", "/a%20b%3F/"),
        ("//other.test", "/other.test/"),
        ("/.//other.test", "/other.test/"),
        ("//other.test/../docs", "/docs/"),
        ("/\\other.test", "/%5Cother.test/"),
        ("/%09x", "/%09x/"),
        ("/a%0D%0AX:%20y", "/a%0D%0AX%3A%20y/"),
        ("http://other.test//other.test", "/other.test/"),
    ] {
        server.get(target).is(301).has("location", location);
        server.get(location).is(200).holds("index");
    }
}

/// Where each link in a listing of `directory` leads, apart from those that lead up.
fn links(directory: &str, page: &str) -> Vec<String> {
    let hrefs = page
        .split("<a ")
        .skip(1)
        .filter_map(|tag| tag.split_once("href=\"")?.1.split('"').next());
    let resolve = |href: &str| match href.starts_with('/') {
        true => href.to_owned(),
        false => format!("{directory}{}", href.trim_start_matches("./")),
    };
    let leads_down = |link: &String| link.len() > directory.len() && !link.contains("..");
    hrefs.map(resolve).filter(leads_down).collect()
}

fn a_listing_links_to_every_visible_entry(mode: Mode) {
    let mut names = [
        &b"plain.txt"[..],
        b"a b#c?d%e&f",
        b"javascript:x",
        b"\"'><img>",
        b"latin\xe9",
    ];
    let site = Site::new();
    for name in names {
        site.write(OsStr::from_bytes(&[b"list/", name].concat()), name);
    }
    site.write("list/sub/index.html", "sub")
        .write("list/.secret", "");
    let server = mode.serve(&site, "--browse");
    let listing = server.get("/list/");
    let page = listing
        .is(200)
        .has("content-type", "text/html; charset=utf-8")
        .text();
    assert!(
        page.contains("viewport") && !page.contains(".secret"),
        "{page}"
    );
    assert!(!page.contains("href=\"javascript:"), "{page}");

    let follow = |link: &String| server.get(link).is(200).body.clone();
    let mut found: Vec<_> = links("/list/", &page).iter().map(follow).collect();
    found.sort();
    names.sort();
    assert_eq!(found, [&names[..], &[b"sub"]].concat());

    let mut client = server.connect();
    client.ask("HEAD", "/list/", "").is(200);
    client.is_usable();
}

fn names_in_a_listing_stay_text(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(site.write("<marquee>/<blink>&amp;", ""), "--browse");
    let listing = server.get("/%3Cmarquee%3E/");
    let page = listing.is(200).text();
    assert!(page.contains("&lt;blink&gt;&amp;amp;"), "{page}");
    assert!(
        !page.contains("<marquee") && !page.contains("<blink"),
        "{page}"
    );
}

fn a_listing_follows_the_directory(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--browse");
    assert_eq!(links("/", &server.get("/").text()), ["/hello.txt"]);
    fs::rename(site.path("hello.txt"), site.path("renamed.txt")).unwrap();
    eventually("the listing changes", || {
        links("/", &server.get("/").text()) == ["/renamed.txt"]
    });
}

fn a_listing_of_50_000_entries_is_complete_and_sorted(mode: Mode) {
    let site = Site::new();
    let names: Vec<_> = (0..50_000).map(|i| format!("/many/{i:05}")).collect();
    // Hard links are far quicker to make than files.
    for group in names.chunks(1000) {
        let first = site.write(&group[0][1..], "").path(&group[0][1..]);
        for name in &group[1..] {
            fs::hard_link(&first, site.path(&name[1..])).unwrap();
        }
    }
    let server = mode.serve(&site, "--browse");
    assert!(links("/many/", &server.get("/many/").is(200).text()) == names);
}
