//! The manual's fixed limits, each at its very value and one past it.

use std::net::TcpStream;
use std::process::Command;

use crate::harness::{Client, Server, Site, cgi_user, highwater, request};
use crate::stage::{Driver, Script, logs, post_in_chunks};

const AUTO: Driver = Driver("auto");

/// Expects something to hold at a limit, and no longer just past it.
#[track_caller]
fn edge(limit: usize, mut holds: impl FnMut(usize) -> bool) {
    assert_eq!([holds(limit), holds(limit + 1)], [true, false]);
}

/// One script takes every request, and has its query in `$n`. Long bodies have nowhere to go.
fn serve_script(site: &Site, text: &str) -> Server {
    site.write("../draft", format!("#!/bin/sh\nn=$QUERY_STRING\n{text}\n"));
    let mut install = Command::new("install");
    install.args([site.outside("draft"), site.outside("script")]);
    assert!(install.status().unwrap().success());
    let file = "listen = '127.0.0.1:0'\nworkers = 1\n[[site]]\n[[site.route]]\ncgi = 'script'";
    site.write("../site.toml", [cgi_user(), file].concat());
    let mut command = highwater();
    command.arg("run").arg(site.outside("site.toml"));
    command.env("TMPDIR", site.outside("missing"));
    Server::spawn(command).ready().capped()
}

/// Answers `/N` with N bytes of text, which may be cached for each value of the field `X`.
fn before_text(site: &Site, settings: &str, keys: &str) -> Server {
    let script = Script::new();
    script.answer_all(|head| {
        let len = head.split(['/', ' ']).nth(2).unwrap().parse().unwrap();
        let fields = "Content-Type: text/plain\r\nCache-Control: max-age=600\r\nVary: X";
        let body = "a".repeat(len);
        format!("HTTP/1.1 200 OK\r\n{fields}\r\nContent-Length: {len}\r\n\r\n{body}")
    });
    let route = format!("[[site.route]]\nproxy = '{}'\n{keys}", script.url());
    AUTO.run_with(site, &format!("workers = 1\n{settings}"), &route)
        .capped()
}

#[test]
fn of_the_configuration() {
    let site = Site::new();
    let passes = |keys: String| {
        site.write("../site.toml", format!("[[site]]\n{keys}"));
        let mut check = highwater();
        let status = check.arg("check").arg(site.outside("site.toml")).output();
        let status = status.unwrap().status.code();
        assert!(matches!(status, Some(0 | 2)));
        status == Some(0)
    };
    let route = "[[site.route]]\nrespond = 'a'";
    for key in ["proxy", "fastcgi"] {
        edge(64, |count| {
            let all = Vec::from_iter((1..=count).map(|port| format!("127.0.0.1:{port}")));
            passes(format!("[[site.route]]\n{key} = {all:?}"))
        });
    }
    edge(100_000, |rate| {
        passes(format!("{route}\nrate-limit = '{rate}/s'"))
    });
    edge(255, |len| {
        passes(format!("hosts = '{}'\n{route}", "a".repeat(len)))
    });
    edge(64 << 20, |len| {
        site.sparse("page", len as u64);
        passes(format!("error-pages.404 = 'root/page'\n{route}"))
    });
}

#[test]
fn of_scripts() {
    let site = Site::new();
    let server = serve_script(
        &site,
        r#"case $PATH_INFO in
            /head) printf "X: %0$((n - 5))d\n\n" 0 ;;
            /redirects) [ $n = 0 ] || echo "Location: /redirects?$((n - 1))"; echo ;;
            /lines) seq -f "$n:%g." $n >&2; echo ;;
            /line) printf "%0${n}d\n" 7 >&2; echo ;;
            *) echo ;;
        esac"#,
    );
    let is_served = |path: &str, n| server.get(&format!("{path}?{n}")).status == 200;
    edge(64 << 10, |len| is_served("/head", len));
    edge(10, |count| is_served("/redirects", count));
    edge(128 << 10, |len| {
        post_in_chunks(&server, "/", &vec![0; len]).status == 200
    });
    edge(2 << 10, |len| {
        let before = server.stderr().len();
        assert!(is_served("/line", len) && is_served("/lines", len % 2 + 1));
        logs(&server, &format!("{}:1.", len % 2 + 1));
        server.stderr()[before..].contains(&format!("{:0len$}", 7))
    });
    assert!(is_served("/lines", 50) && is_served("/lines", 51));
    logs(&server, "50:50.");
    logs(&server, "are left out");
    let log = server.stderr();
    assert!(log.contains("51:50.") && !log.contains("51:51."));
    assert_eq!(log.matches("are left out").count(), 1);
}

#[test]
fn of_the_response_cache() {
    let site = Site::new();
    let server = before_text(&site, "response-cache-size = '32MiB'", "cache = true");
    let is_hit = |len: usize, variant: usize| {
        let reply = server.ask("GET", &format!("/{len}"), &format!("X: {variant}"));
        assert_eq!(reply.is(200).body.len(), len);
        reply.field("cache-status").unwrap().contains("hit")
    };
    edge(1 << 20, |len| !is_hit(len, 0) && is_hit(len, 0));
    edge(32, |count| {
        assert!((0..count).all(|variant| !is_hit(count, variant)));
        (0..count).all(|variant| is_hit(count, variant))
    });
}

#[test]
fn of_what_is_too_short_to_compress() {
    let site = Site::new();
    let files = "compress = true\n[[site.route]]\npath = '/files/'\nfiles = 'root'";
    let server = before_text(&site, "", files);
    let is_plain = |target: String| {
        let reply = server.ask("GET", &target, "Accept-Encoding: gzip");
        reply.is(200).field("content-encoding").is_none()
    };
    edge(255, |len| is_plain(format!("/{len}")));
    edge(255, |len| {
        site.write(format!("{len}.txt"), "a".repeat(len));
        // A request that has waited too long for the compression gets the plain file.
        (0..10).all(|_| is_plain(format!("/files/{len}.txt")))
    });
}

#[test]
fn of_the_admin_interface() {
    let (server, _script) = AUTO.before_a_script("--admin 127.0.0.1:0");
    let server = server.capped();
    logs(&server, "admin on");
    let is_served = |message: String| {
        let admin = TcpStream::connect(server.addresses().last().unwrap()).unwrap();
        Client::new(admin).send(message).reply().status == 200
    };
    let tune = |body: String| {
        let length = format!("Content-Length: {}", body.len());
        is_served(request("POST", "/settings", &length) + &body)
    };
    edge(32 << 10, |len| {
        let padding = "a".repeat(len - request("GET", "/healthz", "X: ").len());
        is_served(request("GET", "/healthz", &format!("X: {padding}")))
    });
    edge(4 << 10, |len| {
        tune(format!("{:len$}", r#"{"order": "fifo"}"#))
    });
    edge(60_000, |ms| {
        tune(format!(r#"{{"target-delay": "{ms}ms"}}"#))
    });
    edge(999, |us| !tune(format!(r#"{{"target-delay": "{us}us"}}"#)));
}
