//! What the access log says of requests for an application.

use std::fs;

use crate::harness::{Site, eventually};
use crate::stage::{Driver, OK, Script, begin, hear, vanish};

on_both_drivers![
    a_request_whose_client_leaves_is_logged_as_499,
    the_user_is_logged_once_the_password_is_verified,
];

fn lines(site: &Site, count: usize) -> Vec<String> {
    let read = || fs::read_to_string(site.outside("log")).unwrap_or_default();
    eventually("the lines are logged", || {
        read().matches('\n').count() == count
    });
    read().lines().map(String::from).collect()
}

fn a_request_whose_client_leaves_is_logged_as_499(driver: Driver) {
    let (site, script) = (Site::new(), Script::new());
    let route = format!(
        "[[site.route]]\nproxy = '{}'\nmax-in-flight = 4",
        script.url()
    );
    let proxy = driver.run_with(&site, "workers = 1\naccess-log = 'log'", &route);
    let (client, _back_end) = begin(&proxy, &script, "GET", "");
    vanish(client);
    let line = lines(&site, 1).remove(0);
    assert!(line.contains("\"GET / HTTP/1.1\" 499 0 "), "{line}");
    assert!(line.contains(&script.address()), "{line}");

    // The preface, SETTINGS, and HEADERS for `GET /` on the host `h`. Then RST_STREAM.
    let mut client = proxy.connect();
    client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
    client.send(b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01h");
    let mut back_end = script.accept();
    hear(&mut back_end);
    client.send(b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x08");
    let line = lines(&site, 2).remove(1);
    assert!(line.contains("\"GET / HTTP/2.0\" 499 0 "), "{line}");
}

fn the_user_is_logged_once_the_password_is_verified(driver: Driver) {
    use base64::Engine;
    let (site, script) = (Site::new(), Script::new());
    script.answer_all(|_| OK.into());
    let (url, hash) = (script.url(), bcrypt::hash("pw", 4).unwrap());
    let routes = format!(
        "[[site.route]]\nproxy = '{url}'\n[[site.route]]\npath = '/in'\nauth.users = {{ 'a \"b' = '{hash}' }}"
    );
    let proxy = driver.run_with(&site, "workers = 1\naccess-log = 'log'", &routes);
    let cases = [
        ("/in", "a \"b:pw", r"a\x20\x22b"),
        ("/in", "a \"b:pw", r"a\x20\x22b"),
        ("/in", "a \"b:wrong", "-"),
        ("/out", "secret-token:", "-"),
    ];
    let mut client = proxy.connect();
    for (path, pair, _) in cases {
        let token = base64::engine::general_purpose::STANDARD.encode(pair);
        client.ask("GET", path, &format!("Authorization: Basic {token}"));
    }
    for (line, (_, _, user)) in lines(&site, cases.len()).iter().zip(cases) {
        assert!(line.starts_with(&format!("127.0.0.1 - {user} [")), "{line}");
    }
}
