//! What a back end is told, and what a client is told of its answer.

use crate::harness::{Server, Site, eventually, request};
use crate::stage::{Driver, OK, Script, begin, hear};

on_both_drivers! {
    hop_by_hop_fields_stop_and_forwarding_cannot_be_forged,
    a_response_keeps_its_own_fields,
    responses_without_a_body_leave_the_connection_in_step,
    a_stripped_prefix_is_put_back_into_locations,
    files_fall_back_to_the_proxy,
    the_log_says_what_the_back_end_did,
}

fn passed_on(proxy: &Server, script: &Script, target: &str, fields: &str) -> Vec<String> {
    let mut client = proxy.connect();
    client.send(request("GET", target, fields));
    let mut back_end = script.accept();
    let head = hear(&mut back_end);
    back_end.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    client.reply().is(204);
    head
}

fn hop_by_hop_fields_stop_and_forwarding_cannot_be_forged(driver: Driver) {
    let (proxy, script) = driver.before_a_script("");
    let target = "/a/..//%41%2Fb;c?x=%20&y";
    let mut head = passed_on(
        &proxy,
        &script,
        target,
        "Connection: Secret, X-Forwarded-For, host, upgrade\nSecret: 1\nKeep-Alive: 5\nProxy: evil\n\
         Proxy-Authorization: a\nUpgrade: h2c\nHTTP2-Settings: AA\nX-Forwarded-For: 1.2.3.4\n\
         X_Forwarded_For: 1.2.3.4\nx-forwarded-port: 1\nForwarded: for=1.2.3.4\nX-Real-IP: 1.2.3.4\n\
         X-Forwarded-Proto: https\nX-Request-Id: mine\nCookie: a=1\nAccept:  */*",
    );
    assert_eq!(
        head.pop()
            .unwrap()
            .strip_prefix("X-Request-Id: ")
            .unwrap()
            .len(),
        32
    );
    let expected = [
        &format!("GET {target} HTTP/1.1"),
        "Host: localhost",
        "Cookie: a=1",
        "Accept: */*",
        "X-Forwarded-For: 127.0.0.1",
        "X-Forwarded-Proto: http",
        "X-Forwarded-Host: localhost",
    ];
    assert_eq!(head, expected);
}

fn a_response_keeps_its_own_fields(driver: Driver) {
    let (proxy, script) = driver.before_a_script("");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(
        "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 418 Tea\r\nSet-Cookie: a=1\r\n\
         Connection: private\r\nPrivate: 1\r\nKeep-Alive: timeout=5\r\nSet-Cookie: b=2\r\n\
         Date: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Length: 3\r\n\r\ntea",
    );
    client.reply().is(103).has("link", "</a.css>");
    let reply = client.reply();
    reply
        .is(418)
        .holds("tea")
        .lacks("private")
        .lacks("keep-alive");
    reply.has("date", "Thu, 01 Jan 1970 00:00:00 GMT");
    assert!(
        reply
            .to_string()
            .contains(r#"("set-cookie", "a=1"), ("set-cookie", "b=2")"#)
    );
}

fn responses_without_a_body_leave_the_connection_in_step(driver: Driver) {
    let (proxy, script) = driver.before_a_script("");
    let (mut client, mut back_end) = begin(&proxy, &script, "HEAD", "");
    back_end.send("HTTP/1.1 200 OK\r\nContent-Length: 5000\r\n\r\n");
    client.head().is(200).has("content-length", "5000");
    for (method, head, status) in [
        ("HEAD", "200 OK\r\nTransfer-Encoding: chunked", 200),
        ("GET", "204 No Content", 204),
        ("GET", "304 Not Modified\r\nContent-Length: 10", 304),
        ("POST", "201 Created\r\nContent-Length: 0", 201),
    ] {
        client.send(request(method, "/", ""));
        hear(&mut back_end);
        back_end.send(format!("HTTP/1.1 {head}\r\n\r\n"));
        client.head().is(status);
    }
    client.send(request("GET", "/", ""));
    hear(&mut back_end);
    back_end.send(OK);
    client.reply().holds("ok");
    script.has_no_caller(&proxy);
}

fn a_stripped_prefix_is_put_back_into_locations(driver: Driver) {
    let (site, script) = (Site::new(), Script::new());
    let route = format!(
        "[[site.route]]\npath = '/app/'\nproxy = '{}'\nstrip-prefix = true\n\
         request-headers = {{ X-Tenant = 'a', Cookie = false }}",
        script.url()
    );
    let proxy = driver.run(&site, &route);
    for (asked, sent) in [
        ("/app/%41//b?q", "/%41//b?q"),
        ("/app/", "/"),
        ("/x/../%61pp/a%2Fb", "/a%2Fb"),
        ("/app/../app/c", "/c"),
    ] {
        let head = passed_on(&proxy, &script, asked, "X_Tenant: b\nCookie: c");
        assert_eq!(head[0], format!("GET {sent} HTTP/1.1"));
        let has = |line: &str| head.iter().any(|other| other.starts_with(line));
        assert!(
            has("X-Tenant: a") && has("X-Forwarded-Prefix: /app"),
            "{head:?}"
        );
        assert!(!has("X_Tenant") && !has("Cookie"), "{head:?}");
    }
    script.answer_all(|head| {
        let to = head
            .lines()
            .find_map(|line| line.strip_prefix("To: "))
            .unwrap();
        format!("HTTP/1.1 302 Found\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n")
    });
    for (given, corrected) in [
        ("/login?a", "/app/login?a"),
        ("https://localhost/x", "https://localhost/app/x"),
        (&format!("{}/y", script.url()), "/app/y"),
        ("//other.test/z", "//other.test/z"),
        ("next", "next"),
    ] {
        proxy
            .ask("GET", "/app/", &format!("To: {given}"))
            .has("location", corrected);
    }
}

fn files_fall_back_to_the_proxy(driver: Driver) {
    let (site, script) = (Site::new(), Script::new());
    script.answer_all(|_| OK.into());
    let route = format!("[[site.route]]\nfiles = 'root'\nproxy = '{}'", script.url());
    let proxy = driver.run(&site, &route);
    proxy.get("/hello.txt").holds("hello");
    proxy.get("/other").holds("ok");
    proxy.ask("DELETE", "/hello.txt", "").holds("ok");
}

fn the_log_says_what_the_back_end_did(driver: Driver) {
    let (proxy, script) = driver.before_a_script("--access-log - --access-log-format json");
    let head = passed_on(&proxy, &script, "/", "");
    eventually("the line is written", || proxy.stdout().ends_with('\n'));
    let line: serde_json::Value = serde_json::from_str(&proxy.stdout()).unwrap();
    assert!(head.contains(&format!(
        "X-Request-Id: {}",
        line["request_id"].as_str().unwrap()
    )));
    assert_eq!(line["backend"], script.address());
    assert_eq!(line["backend_status"], 204);
    assert!(
        line["queue_wait_s"].is_number() && line["backend_time_s"].is_number(),
        "{line}"
    );
}

#[test]
fn a_first_segment_that_reads_as_a_host_or_a_front_controller_hides_no_guard() {
    let (site, script) = (Site::new(), Script::new());
    script.answer_all(|_| OK.into());
    site.write("index.php", "");
    let guarded = |path| format!("[[site.route]]\npath = '{path}admin/'\ndeny = ['0.0.0.0/0']\n");
    let routes = format!(
        "[[site.route]]\nproxy = '{0}'\n\
         [[site.route]]\npath = '/api/'\nproxy = '{0}'\nstrip-prefix = true\n\
         [[site.route]]\npath = '/php/'\nfiles = 'root'\nfastcgi = '{1}'\n{2}",
        script.url(),
        script.address(),
        ["/", "/api/", "/php/"].map(guarded).concat()
    );
    let proxy = Driver("auto").run(&site, &routes);
    for target in [
        "//x/admin/a",
        "/\\x/admin/a",
        "///x\\admin",
        "/api//x/admin/a",
        "/api/\\x/admin/a",
        "/php/index.php/admin/a",
        "/php/index%2Ephp/admin",
    ] {
        assert_eq!(proxy.get(target).status, 403, "{target}");
    }
    proxy.get("//x/other").is(200);
}

const TRUSTING: &str = "workers = 1\ntrusted-proxy = ['127.0.0.1']";
const FORWARDED: &str = "X-Forwarded-For: 192.0.2.9, 192.0.2.1\nX-Forwarded-Proto: https\n\
    X-Forwarded-Host: other.test\nX-Real-IP: 192.0.2.9\nForwarded: for=192.0.2.9\n\
    X-Forwarded-User: ann\nX_Forwarded_User: root\nX.Forwarded.Host: a\nClient-IP: 192.0.2.9";

#[test]
fn only_the_forwarding_fields_that_a_trusted_proxy_is_known_to_set_pass() {
    let listed = "trusted-headers = ['X-Forwarded-Host', 'x-forwarded-user']";
    for (settings, keys, expected) in [
        (
            TRUSTING,
            "",
            "For: 192.0.2.1, Proto: https, Host: localhost",
        ),
        (
            TRUSTING,
            listed,
            "User: ann, For: 192.0.2.1, Proto: https, Host: other.test",
        ),
        ("", listed, "For: 127.0.0.1, Proto: http, Host: localhost"),
    ] {
        let (site, script) = (Site::new(), Script::new());
        let route = format!("[[site.route]]\nproxy = '{}'\n{keys}", script.url());
        let proxy = Driver("auto").run_with(&site, settings, &route);
        let head = passed_on(&proxy, &script, "/", FORWARDED);
        let passed = head[2..head.len() - 1].join(", ");
        assert_eq!(passed.replace("X-Forwarded-", ""), expected);
    }
}

#[test]
fn a_script_gets_no_forged_field_and_the_cache_keeps_trusted_ones_apart() {
    let site = crate::cgi::site_with(&[(
        "a",
        "echo Cache-Control: max-age=99; echo; echo $REMOTE_ADDR $HTTPS; env | grep -E 'FORWARDED|REAL'",
    )]);
    let route = "[[site.route]]\ncgi = 'root'\ncache = true\ntrusted-headers = 'X-Forwarded-User'";
    let server = Driver("auto").run_with(&site, TRUSTING, route);
    for user in ["ann", "bob"] {
        let reply = server.ask("GET", "/a", &FORWARDED.replace("ann", user));
        reply.holds(format!("192.0.2.1 on\nHTTP_X_FORWARDED_USER={user}\n"));
    }
}
