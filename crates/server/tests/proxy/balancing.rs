//! Weights, backups and affinity.

use std::collections::BTreeMap;

use crate::harness::{Reply, Server, Site, eventually, highwater, request};
use crate::stage::{Driver, Script, logs};

/// A back end that answers with its name, and lets a cache keep `/shared`.
fn answering(script: &Script, name: &'static str) {
    script.listen();
    script.answer_all(move |head| {
        let age = if head.starts_with("GET /shared ") {
            1000
        } else {
            0
        };
        format!(
            "HTTP/1.1 200 OK\r\nCache-Control: max-age={age}\r\nContent-Length: 1\r\n\r\n{name}"
        )
    });
}

fn named(name: &'static str) -> Script {
    let script = Script::down();
    answering(&script, name);
    script
}

/// `members` are back ends with the other keys of their tables.
fn start(site: &Site, members: &[(&Script, &str)], keys: &str) -> Server {
    let table =
        |(script, keys): &(&Script, &str)| format!("{{ address = '{}'{keys} }},", script.url());
    let members = String::from_iter(members.iter().map(table));
    Driver("auto").run(
        site,
        &format!("[[site.route]]\nproxy = [{members}]\n{keys}"),
    )
}

fn shares(proxy: &Server, requests: usize, fields: &str) -> BTreeMap<String, usize> {
    let (mut counts, mut client) = (BTreeMap::new(), proxy.connect());
    for _ in 0..requests {
        let reply = client.ask("POST", "/", fields);
        *counts.entry(reply.is(200).text().into_owned()).or_default() += 1;
    }
    counts
}

#[track_caller]
fn cookie_of(reply: &Reply) -> String {
    let pair = reply
        .field("set-cookie")
        .unwrap()
        .strip_suffix("; Path=/; HttpOnly");
    format!("Cookie: other=1; {}", pair.unwrap())
}

#[test]
fn weights_share_the_requests() {
    let (site, [a, b, c]) = (Site::new(), ["a", "b", "c"].map(named));
    let members = [(&a, ", weight = 16"), (&b, ", weight = 3"), (&c, "")];
    let counts = shares(&start(&site, &members, ""), 200, "");
    for (name, share) in [("a", 160), ("b", 30), ("c", 10)] {
        assert!(counts[name].abs_diff(share) <= 4, "{counts:?}");
    }
}

#[test]
fn a_full_back_end_leaves_its_share_to_the_others() {
    let (site, heavy, light) = (Site::new(), Script::new(), Script::new());
    let proxy = start(
        &site,
        &[(&heavy, ", weight = 1000"), (&light, "")],
        "max-in-flight = 1",
    );
    let mut held = [(); 2].map(|()| proxy.connect());
    held.iter_mut()
        .for_each(|client| _ = client.send(request("GET", "/", "")));
    for mut back_end in [heavy.accept(), light.accept()] {
        assert_eq!(back_end.line(), "GET / HTTP/1.1");
    }
}

#[test]
fn a_backup_serves_only_while_no_other_can() {
    let (site, main, backup) = (Site::new(), Script::down(), named("b"));
    let proxy = start(
        &site,
        &[(&backup, ", backup = true"), (&main, "")],
        "affinity-cookie = 'at'",
    );
    assert_eq!(shares(&proxy, 10, "")["b"], 10);
    let on_backup = cookie_of(&proxy.get("/"));
    logs(&proxy, "is down");
    answering(&main, "m");
    eventually("it is taken back", || proxy.get("/").is(200).text() == "m");
    for fields in ["", &on_backup] {
        assert_eq!(shares(&proxy, 10, fields)["m"], 10);
    }
}

#[test]
fn a_cookie_keeps_a_client_on_its_back_end_while_that_is_up() {
    let (site, [a, b], dead) = (Site::new(), ["a", "b"].map(named), Script::down());
    let keys = "affinity-cookie = 'at'\ncache = true";
    let proxy = start(&site, &[(&a, ""), (&b, "")], keys);
    let replies = [proxy.get("/"), proxy.ask("GET", "/", "Cookie: at=nonsense")];
    let [on_a, on_b] = replies.each_ref().map(cookie_of);
    assert_eq!(replies.each_ref().map(Reply::text), ["a", "b"]);
    // Another server, with the back ends in another order, reads the same cookies.
    let replica = start(&site, &[(&dead, ""), (&b, ""), (&a, "")], keys);
    for server in [&proxy, &replica] {
        assert_eq!(shares(server, 10, &on_a)["a"], 10);
        server.ask("GET", "/", &on_b).holds("b").lacks("set-cookie");
    }

    cookie_of(&proxy.get("/shared"));
    proxy
        .get("/shared")
        .has("cache-status", "highwater; hit")
        .lacks("set-cookie");

    let route = format!(
        "[[site.route]]\nproxy = ['{}', '{}']\n{keys}",
        dead.url(),
        a.url()
    );
    let moved = Driver("auto").run(&site, &route).ask("GET", "/", &on_b);
    assert_eq!(cookie_of(moved.holds("a")), on_a);
}

#[test]
fn a_client_whose_back_end_has_died_is_moved() {
    let (site, mortal, other) = (Site::new(), Script::new(), named("o"));
    let proxy = start(
        &site,
        &[(&mortal, ""), (&other, "")],
        "affinity-cookie = 'at'",
    );
    let (mut client, mut back_end) = crate::stage::begin(&proxy, &mortal, "GET", "");
    back_end.send("HTTP/1.1 204 X\r\nConnection: close\r\n\r\n");
    let old = cookie_of(&client.reply());
    mortal.stop_listening();
    let new = cookie_of(proxy.ask("POST", "/", &old).holds("o"));
    assert_ne!(old, new);
}

#[test]
fn mistakes_are_named() {
    let site = Site::new();
    for (keys, cause) in [
        ("proxy = [{ address = 'a:1', weight = 0 }, 'b:1']", "1000"),
        (
            "proxy = { address = 'a:1', backup = true }",
            "every back end is a backup",
        ),
        ("proxy = { adress = 'a:1' }", "did you mean `address`"),
        ("proxy = 'a:1'\naffinity-cookie = 'a=b'", "a cookie's name"),
        (
            "proxy = 'a:1'\naffinity-cookie = 'at'\n[[site.route]]\npath = '/b/'\nproxy = 'b:1'\naffinity-cookie = 'at'",
            "give each its own",
        ),
        ("respond = ''\naffinity-cookie = 'at'", "has no meaning"),
        ("proxy = 'a:1'\nhealth-host = 'a'", "has no meaning"),
        (
            "proxy = 'a:1'\nhealth-path = '/'\nhealth-host = \"a\\r\\nB: c\"",
            "give a host",
        ),
    ] {
        site.write("site.toml", format!("[[site]]\n[[site.route]]\n{keys}"));
        let output = highwater()
            .arg("check")
            .arg(site.path("site.toml"))
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            complaint.contains("site.toml:") && complaint.contains(cause),
            "{keys}: {complaint}"
        );
    }
}

#[test]
fn the_affinity_cookie_alone_does_not_make_a_response_personal() {
    let (site, script) = (Site::new(), Script::new());
    script.answer_all(|_| "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".into());
    let proxy = start(
        &site,
        &[(&script, "")],
        "affinity-cookie = 'at'\ncache = true\ncache-lifetime = '1h'",
    );
    proxy.get("/");
    for (cookie, status) in [
        ("at=1", "hit"),
        ("at=1; user=a", "fwd=miss"),
        ("atx=1", "fwd=miss"),
    ] {
        let reply = proxy.ask("GET", "/", &format!("Cookie: {cookie}"));
        reply.has("cache-status", &format!("highwater; {status}"));
    }
}
