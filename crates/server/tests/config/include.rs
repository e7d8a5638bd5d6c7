//! `include`, and what a site can have of its own.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Site, eventually, request};
use crate::{SITE, command, get_from, run, run_with};

fn site_for(host: &str) -> String {
    format!("[[site]]\nhosts = '{host}'\nroute.respond = '{host}'\n")
}

#[test]
fn included_sites_are_served_and_a_reload_finds_new_ones() {
    let site = Site::new();
    site.write(
        "../sites/a.toml",
        "\u{feff}[[site]]\r\nhosts = 'a'\r\nroute.files = '../root'\r\n",
    )
    .write("../sites/empty.toml", "# nothing yet")
    .write("../sites/.#a.toml", "not TOML")
    .write("../sites/a.toml.bak", "not TOML")
    .write("../none/readme", "")
    .write("b.toml", site_for("b"));
    let settings = "workers = 1\nsandbox = true
        include = ['sites/*', 'none/*.toml', 'root/b.toml', 'sites/a.toml', '*.toml']";
    let server = run_with(&site, settings, &site_for("main"));
    get_from(&server, "a", "/hello.txt").holds("hello");
    get_from(&server, "a", "/b.toml").is(404);
    get_from(&server, "b", "/").holds("b");
    get_from(&server, "main", "/").holds("main");

    site.write(
        "../sites/c.toml",
        "[[site]]\nhosts = 'c'\nroute.respnd = ''",
    );
    server.signal(Signal::HUP);
    eventually("the reload is refused", || {
        server.stderr().contains("c.toml:3: unknown key")
    });
    site.write("../sites/c.toml", site_for("c"));
    server.signal(Signal::HUP);
    eventually("the new site is served", || {
        get_from(&server, "c", "/").status == 200
    });
}

#[test]
fn an_error_names_the_included_file_and_its_line() {
    let site = Site::new();
    let main = site.outside("site.toml").display().to_string();
    for (include, text, expected) in [
        ("a.toml", "\n[[site", "a.toml:2: "),
        (
            "a.toml",
            "[[site]]\nhosts = 'a'\nroute.files = 'no'",
            "a.toml:3: files: cannot serve",
        ),
        (
            "a.toml",
            "\nworkers = 2",
            "a.toml:2: `workers` belongs in the main file",
        ),
        (
            "a.toml",
            "include = 'b'",
            "a.toml:1: `include` belongs in the main file",
        ),
        (
            "a.toml",
            SITE,
            &format!("a.toml:1: site: line 2 of {main} already"),
        ),
        (
            "a.toml",
            "\n[[site.route]]\nrespond = ''",
            "a.toml:2: site: an included file holds whole sites",
        ),
        ("b.toml", "", "site.toml:1: include: cannot read"),
        ("no/*.toml", "", "site.toml:1: include: cannot read"),
        ("*/a.toml", "", "site.toml:1: include: only the file's name"),
    ] {
        site.write("../a.toml", text);
        let mut check = command("check", &site, format!("include = '{include}'\n{SITE}"));
        let output = check.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && said.contains(expected),
            "{said}"
        );
    }
}

#[test]
fn a_site_has_its_own_log_or_the_servers_or_none() {
    for model in ["workers = 2", "model = 'prefork'\nworkers = 2"] {
        let site = Site::new();
        let mut server = run_with(
            &site,
            &format!("{model}\naccess-log = 'all.log'"),
            "site = [
                { hosts = 'plain', route.files = 'root' },
                { hosts = 'a', access-log = 'root/a.log', route.files = 'root' },
                { hosts = 'b', access-log = 'b.log', access-log-format = 'json', route.respond = '' },
                { hosts = 'quiet', access-log = false, route.respond = '' },
             ]",
        );
        for host in ["plain", "a", "b", "quiet", "unknown"] {
            get_from(&server, host, &format!("/to-{host}"));
        }
        get_from(&server, "a", "/a.log").is(404);
        let read = |name| fs::read_to_string(site.outside(name)).unwrap_or_default();
        eventually("the line is written", || !read("b.log").is_empty());
        fs::rename(site.outside("b.log"), site.outside("b.log.1")).unwrap();
        server.signal(Signal::USR1);
        eventually("the log is reopened", || site.outside("b.log").exists());
        server.stop();
        let hosts = |name| {
            let text = read(name);
            let mut all = Vec::from_iter(text.split("/to-").skip(1).map(|it| it[..1].to_owned()));
            all.sort();
            all.concat()
        };
        assert_eq!(
            ["all.log", "root/a.log", "b.log.1"].map(hosts),
            ["pu", "a", "b"]
        );
        assert!(read("b.log.1").starts_with('{') && !read("root/a.log").starts_with('{'));
    }
}

#[test]
fn a_body_has_the_limit_of_its_route_or_its_site_or_the_server() {
    let site = Site::new();
    let server = run_with(
        &site,
        "workers = 1\nmax-body-size = '20B'",
        "[[site]]
         hosts = 'plain'
         route.respond = ''
         [[site]]
         max-body-size = '10B'
         error-pages.413 = 'root/hello.txt'
         route = [
            { respond = '' },
            { path = '/upload', max-body-size = '30B' },
            { path = '/upload/inner', respond = '' },
            { path = '/any', max-body-size = 0 },
         ]",
    );
    for (host, path, limit) in [
        ("plain", "/", 20),
        ("a", "/", 10),
        ("a", "/upload/inner", 30),
    ] {
        for (len, status) in [(limit, 200), (limit + 1, 413)] {
            let (head, body) = (
                format!("POST {path} HTTP/1.1\r\nHost: {host}"),
                "x".repeat(len),
            );
            for rest in [
                format!("Content-Length: {len}\r\n\r\n{body}"),
                format!("Transfer-Encoding: chunked\r\n\r\n{len:x}\r\n{body}\r\n0\r\n\r\n"),
            ] {
                server
                    .connect()
                    .send(format!("{head}\r\n{rest}"))
                    .reply()
                    .is(status);
            }
        }
    }
    let mut client = server.connect();
    client.send(request("POST", "/any", "Content-Length: 100000"));
    client.send([b'x'; 100_000]).reply().is(200);
    // The refusal does not wait for a body that another route would allow.
    let mut client = server.connect();
    client.send(request("POST", "/", "Content-Length: 999999999999"));
    client
        .reply()
        .is(413)
        .holds("hello")
        .has("connection", "close");
}

#[test]
fn index_names_the_files_that_stand_for_a_directory() {
    let site = Site::new();
    site.write("index.html", "unused")
        .write("default.htm", "second")
        .write("a/home.html", "first")
        .write("a/default.htm", "second")
        .write("b/index.html", "unused");
    let server = run(
        &site,
        "[[site]]
         route = [
            { files = 'root', index = ['home.html', 'default.htm'] },
            { path = '/app', files = 'root', index = 'default.htm', spa = true },
            { path = '/list', files = 'root', index = [], browse = true },
         ]",
    );
    server.get("/").holds("second");
    server.get("/a/").holds("first");
    server.get("/b/").is(404);
    server.get("/app/users/7").holds("second");
    assert!(server.get("/list/b/").is(200).text().contains("index.html"));
}

#[test]
fn unless_file_rewrites_only_what_the_route_has_no_file_for() {
    let site = Site::new();
    site.write("page.txt", "page")
        .write("about.html", "about")
        .write("docs/index.html", "docs")
        .write("bare/a.txt", "a")
        .write(".hidden", "hidden");
    let server = run(
        &site,
        "[[site]]
         rewrite = [
            { from = '/*', to = '/page.txt', unless-file = true },
            { from = '/bare/a.txt', to = '/hello.txt' },
         ]
         route = [
            { files = 'root', try-files = '{path}.html', rate-limit = '1/h', burst = 20 },
            { path = '/api', respond = 'api' },
         ]",
    );
    // The second round finds the files in memory. Each request is charged once.
    for _ in 0..2 {
        for (target, expected) in [
            ("/hello.txt", "hello"),
            ("/about", "about"),
            ("/docs/", "docs"),
            ("/api/x", "api"),
            ("/bare/a.txt", "hello"),
            ("/absent", "page"),
            ("/bare/", "page"),
            ("/.hidden", "page"),
            ("/hello.txt/x", "page"),
        ] {
            assert_eq!(server.get(target).text(), expected, "{target}");
        }
        server.get("/docs").is(301);
    }
    server.get("/absent").is(429);
}
