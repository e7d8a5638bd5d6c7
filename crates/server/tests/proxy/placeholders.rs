//! Placeholders in headers, and a back end's base path.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::forward_auth::{answer, echo};
use crate::harness::Site;
use crate::stage::{Driver, Script};

#[test]
fn placeholders_are_filled_in_both_directions_and_add_no_line() {
    let (site, hash) = (Site::new(), bcrypt::hash("right", 4).unwrap());
    let headers = r#"{ X-All = '{client} {scheme}://{host}{uri}', X-Id = '{request-id}', X-User = '{user}', X-Text = '{"a":{"b":{{host}}}} /{id}{' }"#;
    let server = Driver("auto").run(
        &site,
        &format!(
            "headers = {headers}
             route = [
                {{ proxy = '{}', request-headers = {headers} }},
                {{ path = '/staff', auth.users = {{ \"a\\r\\nX-Added 1\" = '{hash}' }} }},
                {{ path = '/file', files = 'root' }},
             ]",
            echo("").url()
        ),
    );
    let head = "GET /a%0d%0aX-Added:1?b HTTP/1.1\r\nHost: a.test:8\r\nX-User: root\r\n\r\n";
    let reply = server.connect().send(head).reply();
    let (heard, id) = (reply.lacks("x-user").text(), reply.field("x-id").unwrap());
    for (name, value) in [
        ("X-All", "127.0.0.1 http://a.test/a%0d%0aX-Added:1?b"),
        ("X-Id", id),
        ("X-Text", r#"{"a":{"b":{host}}} /{id}{"#),
    ] {
        reply.has(&name.to_lowercase(), value);
        assert!(
            heard.lines().any(|it| it == format!("{name}: {value}")),
            "{name}: {heard}"
        );
    }
    assert!(
        heard.contains(&format!("X-Request-Id: {id}")) && !heard.contains("X-User"),
        "{heard}"
    );

    let field = format!(
        "Authorization: Basic {}",
        BASE64_STANDARD.encode("a\r\nX-Added 1:right")
    );
    let reply = server.ask("GET", "/staff", &field);
    assert!(
        reply
            .has("x-user", "a%0D%0AX-Added 1")
            .text()
            .contains("X-User: a%0D%0AX-Added 1")
    );
    server.ask("GET", "/", &field).lacks("x-user");
    let ids = [(); 2].map(|()| {
        server
            .get("/file/hello.txt")
            .field("x-id")
            .unwrap()
            .to_owned()
    });
    assert!(ids[0] != ids[1] && ids[0].len() == 32, "{ids:?}");
}

#[test]
fn a_response_that_varies_on_a_clients_placeholder_is_not_stored() {
    let site = Site::new();
    let url = echo("Cache-Control: max-age=600\r\nVary: X-Ip\r\n").url();
    let route =
        format!("route = {{ proxy = '{url}', cache = true, request-headers.X-IP = '{{client}}' }}");
    let server = Driver("auto").run(&site, &route);
    for _ in 0..2 {
        server.get("/").has("cache-status", "highwater; fwd=miss");
    }
}

#[test]
fn paths_follow_a_base_path_and_a_stripped_prefix() {
    let (site, application) = (Site::new(), Script::new());
    application.answer_all(|head| {
        let field = head.lines().find_map(|line| line.strip_prefix("Say: "));
        let fields = field.map_or(String::new(), |field| format!("{field}\r\n"));
        answer(200, &fields, head.split(' ').nth(1).unwrap())
    });
    let url = application.url();
    let server = Driver("auto").run(
        &site,
        &format!(
            "route = [
                {{ proxy = '{url}/base/' }},
                {{ path = '/both', proxy = '{url}/base', strip-prefix = true }},
                {{ path = '/app', proxy = '{url}/', strip-prefix = true }},
                {{ path = '/kept', proxy = '{url}', strip-prefix = true, keep-cookie-path = true }},
             ]"
        ),
    );
    server.get("/a%2Fb?c").holds("/base/a%2Fb?c");
    server.get("/both/").holds("/base/");
    for target in [
        "/a/../b",
        "/..%2fsecret",
        "/%252e%252e/secret",
        "/both/..;/secret",
    ] {
        assert_eq!(server.get(target).status, 400, "{target}");
    }
    for (target, name, given, expected) in [
        ("/", "location", "/base/a?b", "/a?b"),
        ("/", "location", "/base?b", "/?b"),
        ("/", "location", "/baseball", "/baseball"),
        ("/", "location", "/base//evil.test", "/base//evil.test"),
        ("/both/", "location", &format!("{url}/base/a"), "/both/a"),
        (
            "/both/",
            "location",
            "http://localhost/base/both",
            "http://localhost/both/both",
        ),
        (
            "/both/",
            "refresh",
            "5; URL = '/base/a' ",
            "5; URL = '/both/a'",
        ),
        ("/app/", "refresh", "0;url=/a", "0;url=/app/a"),
        ("/app/", "refresh", "0, /a", "0, /app/a"),
        ("/app/", "refresh", "30", "30"),
        ("/both/", "content-location", "/base/a", "/both/a"),
        (
            "/app/",
            "set-cookie",
            "a=1; Path=/; Secure",
            "a=1; Path=/app; Secure",
        ),
        (
            "/app/",
            "set-cookie",
            "path=/; path=/admin/",
            "path=/; path=/app/admin/",
        ),
        ("/app/", "set-cookie", "a=1; Path=/app/", "a=1; Path=/app/"),
        (
            "/app/",
            "set-cookie",
            "__Host-a=1; Path=/",
            "__Host-a=1; Path=/",
        ),
        ("/both/", "set-cookie", "a=1; Path=/", "a=1; Path=/both"),
        ("/", "set-cookie", "a=1; Path=/base/", "a=1; Path=/"),
        ("/kept/", "set-cookie", "a=1; Path=/", "a=1; Path=/"),
    ] {
        server
            .ask("GET", target, &format!("Say: {name}: {given}"))
            .has(name, expected);
    }
}
