use std::fmt::Write;

use crate::harness::{Site, eventually};
use crate::{get_from, run};

fn site_named(hosts: &str, name: &str) -> String {
    format!("[[site]]\n{hosts}\n[[site.route]]\nrespond = '{name}'\n")
}

#[test]
fn a_host_finds_its_site_however_it_is_spelt() {
    let sites = [
        site_named("", "default"),
        site_named("hosts = ['*.example.com']", "wild"),
        site_named("hosts = ['Example.COM.', 'www.example.com']", "named"),
        site_named("hosts = '*.eu.example.com'", "eu"),
        site_named("hosts = ['127.0.0.1', '::1']", "address"),
    ];
    let server = run(&Site::new(), &sites.concat());
    for (host, name) in [
        ("example.com", "named"),
        ("EXAMPLE.com.:8080", "named"),
        ("example.com:", "named"),
        ("www.example.com", "named"),
        ("a.example.com", "wild"),
        ("a.b.example.com.", "wild"),
        ("eu.example.com", "wild"),
        ("a.EU.example.com:1", "eu"),
        ("badexample.com", "default"),
        ("example.com.other", "default"),
        (&"a".repeat(300), "default"),
        ("127.0.0.1", "address"),
        ("127.0.0.1:80", "address"),
        ("[::1]", "address"),
        ("[::1]:80", "address"),
    ] {
        assert_eq!(get_from(&server, host, "/").text(), name, "{host}");
    }
    get_from(&server, "other", "http://example.com/").holds("named");
    server
        .connect()
        .send("GET / HTTP/1.0\r\n\r\n")
        .reply()
        .holds("default");
}

#[test]
fn without_a_default_site_an_unknown_host_is_refused() {
    let server = run(&Site::new(), &site_named("hosts = 'a.test'", "a"));
    get_from(&server, "b.test", "/").is(421);
}

#[test]
fn ten_thousand_sites_hold_no_descriptor_and_keep_their_files_apart() {
    let (site, mut text) = (Site::new(), String::new());
    for number in 0..10_000 {
        let root = number % 200;
        let _ = write!(
            text,
            "[[site]]\nhosts='s{number}.test'\nroute={{files='root/{root}'}}\n"
        );
    }
    for root in 0..200 {
        site.write(format!("{root}/index.html"), root.to_string());
    }
    let server = run(&site, &text);
    let (before, mut client) = (server.open_descriptors(), server.connect());
    for number in (0..10_000).step_by(23) {
        let request = format!("GET / HTTP/1.1\r\nHost: s{number}.test\r\n\r\n");
        client
            .send(request)
            .reply()
            .holds((number % 200).to_string());
    }
    assert!(server.open_descriptors() <= before + 3);
}

#[test]
fn every_root_is_confined_and_follows_changes() {
    let site = Site::new();
    site.write("../secret", "secret")
        .write("v1/page", "one")
        .write("v2/page", "two");
    site.link("current", "v1")
        .link("v1/inside", "page")
        .link("v1/outside", "../../secret");
    site.link("v2/outside", "../../secret");
    let server = run(
        &site,
        "[[site]]
         route = [
            { path = '/', files = 'root' },
            { path = '/plain', files = 'root/v1' },
            { path = '/linked', files = 'root/current' },
            { path = '/free', files = 'root/v1', follow-symlinks = true },
         ]",
    );
    let mut client = server.connect();
    // The root that is asked for first is held open, and the others are reached by name.
    let mut get = |target| {
        client.get("/hello.txt").is(200);
        client.get(target)
    };
    get("/free/outside").holds("secret");
    for target in ["/plain/outside", "/linked/outside"] {
        get(target).is(404);
    }
    for target in [
        "/plain/page",
        "/plain/inside",
        "/linked/page",
        "/linked/inside",
    ] {
        get(target).holds("one");
    }
    std::fs::remove_file(site.path("current")).unwrap();
    site.link("current", "v2").write("v1/page", "edited");
    eventually("the new release shows", || {
        get("/linked/page").text() == "two"
    });
    eventually("the edit shows", || get("/plain/page").text() == "edited");
}
