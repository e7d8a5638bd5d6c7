//! Forward authentication, against a service whose every word the test writes.

use std::fs;
use std::sync::{Arc, Mutex};

use crate::harness::{Server, Site, request};
use crate::stage::{Driver, Script, logs};

pub fn answer(status: u16, fields: &str, body: &str) -> String {
    let len = body.len();
    format!("HTTP/1.1 {status} X\r\n{fields}Content-Length: {len}\r\n\r\n{body}")
}

/// Answers with the head that it was sent, and these fields.
pub fn echo(fields: &'static str) -> Script {
    let script = Script::new();
    script.answer_all(move |head| answer(200, fields, head));
    script
}

struct Stage {
    server: Server,
    /// The heads that the service has had.
    asked: Arc<Mutex<Vec<String>>>,
    site: Site,
}

/// The service knows a client by `Cookie: user=NAME`, and answers `Cookie: status=N` with that.
fn stage(auth_keys: &str, more_routes: &str) -> Stage {
    let (site, service, asked) = (Site::new(), Script::new(), Arc::<Mutex<Vec<_>>>::default());
    let heads = Arc::clone(&asked);
    service.answer_all(move |head| {
        heads.lock().unwrap().push(head.to_owned());
        let cookie = head
            .lines()
            .find_map(|line| line.strip_prefix("Cookie: ")?.split_once('='));
        match cookie {
            Some(("user", name)) => {
                let fields =
                    format!("Remote-User: {name}\r\nX-Other: 1\r\nSet-Cookie: renewed=1\r\n");
                answer(202, &fields, "")
            }
            Some(("status", code)) => answer(
                code.parse().unwrap(),
                "Location: https://sso.test/\r\n",
                "theirs",
            ),
            _ => answer(401, "WWW-Authenticate: Bearer\r\n", "who?"),
        }
    });
    let (service, application) = (service.url(), echo("Cache-Control: max-age=600\r\n").url());
    let server = Driver("auto").run_with(
        &site,
        "workers = 1\naccess-log = 'log'",
        &format!(
            "[[site.route]]
             files = 'root'
             proxy = '{application}'
             cache = true
             headers.Cache-Control = 'max-age=600'
             request-headers.X-Name = 'name {{user}}'
             auth = {{ forward = '{service}/check/?a', copy-headers = ['Remote-User', 'X-Forwarded-Email', 'Authorization'] {auth_keys} }}
             [[site.route]]
             path = '/open'
             auth = false
             {more_routes}"
        ),
    );
    Stage {
        server,
        asked,
        site,
    }
}

#[test]
fn the_service_sees_the_request_and_the_application_sees_the_user() {
    let Stage {
        mut server,
        asked,
        site,
    } = stage("", "");
    let fields = "Cookie: user=ann\nContent-Length: 0\nIf-None-Match: \"a\"\nX-Original-URL: /open
X-Forwarded-Uri: /open\nRemote-User: root\nremote_user: root\nX-Forwarded-Email: root
Authorization: root\nConnection: Remote-User";
    let reply = server.ask("POST", "/a//%62?c=d", fields);
    let heard = reply.is(200).has("set-cookie", "renewed=1").text();
    assert!(heard.starts_with("POST /a//%62?c=d "), "{heard}");
    assert!(
        heard.contains("\nRemote-User: ann") && heard.contains("\nX-Name: name ann"),
        "{heard}"
    );
    assert!(
        !heard.contains("root") && !heard.contains("X-Other"),
        "{heard}"
    );

    let head = asked.lock().unwrap().concat();
    for line in [
        "GET /check/?a HTTP/1.1",
        "X-Forwarded-Method: POST",
        "X-Forwarded-Host: localhost",
        "X-Forwarded-Uri: /a/b?c=d",
        "X-Forwarded-For: 127.0.0.1",
        "X-Original-URL: http://localhost/a/b?c=d",
        "Authorization: root",
    ] {
        assert!(head.lines().any(|it| it == line), "{line}: {head}");
    }
    assert!(
        !head.contains("/open") && !head.contains("Content-Length") && !head.contains("If-"),
        "{head}"
    );

    let open = server.ask("GET", "/open", "Remote-User: root\nAuthorization: Bearer t");
    assert!(
        !open.text().contains("root") && open.text().contains("Bearer t"),
        "{open}"
    );
    server
        .ask("GET", "/hello.txt", "Cookie: user=ann")
        .holds("hello")
        .has("set-cookie", "renewed=1");
    server.stop();
    let log = fs::read_to_string(site.outside("log")).unwrap();
    assert!(log.starts_with("127.0.0.1 - ann ["), "{log}");
}

#[test]
fn only_a_success_lets_a_request_go_on() {
    let Stage {
        server,
        site: _site,
        ..
    } = stage("", "");
    for target in ["/", "/hello.txt", "/Open", "/open/../hello.txt"] {
        assert!(matches!(server.get(target).status, 400 | 401), "{target}");
    }
    server
        .get("/")
        .holds("who?")
        .has("www-authenticate", "Bearer");
    let with = |status: u16| server.ask("GET", "/hello.txt", &format!("Cookie: status={status}"));
    with(302).is(302).has("location", "https://sso.test/");
    with(403).is(403).holds("theirs");
    for status in [400, 404, 500] {
        with(status).is(502);
    }
    logs(&server, "/check/?a answered 400");

    let (site, down, silent) = (Site::new(), Script::down(), Script::new());
    for (service, status) in [(&down, 502), (&silent, 504)] {
        let auth = format!(
            "auth = {{ forward = '{}', response-timeout = '50ms' }}",
            service.url()
        );
        let server = Driver("auto").run(&site, &format!("[[site.route]]\nfiles = 'root'\n{auth}"));
        server.get("/hello.txt").is(status);
    }
}

#[test]
fn a_browser_is_sent_to_sign_in_and_told_the_way_back() {
    for (page, location) in [
        ("/open/in", "/open/in?rd=%2Fa%3Fb%3D1%26c"),
        (
            "https://sso.test/?x",
            "https://sso.test/?x&rd=http%3A%2F%2Flocalhost%2Fa%3Fb%3D1%26c",
        ),
    ] {
        let Stage {
            server,
            site: _site,
            ..
        } = stage(&format!(", sign-in = '{page}'"), "");
        server
            .get("/a?b=1&c")
            .is(302)
            .has("location", location)
            .has("cache-control", "no-store");
        server.ask("DELETE", "/a", "").is(401);
        server.ask("GET", "/a", "Authorization: Bearer old").is(401);
    }
}

#[test]
fn each_user_has_cached_responses_of_their_own() {
    let Stage {
        server,
        site: _site,
        ..
    } = stage("", "");
    for status in ["fwd=miss; stored", "hit"] {
        for user in ["ann", "bob"] {
            let reply = server.ask("GET", "/page", &format!("Cookie: user={user}"));
            reply.has("cache-status", &format!("highwater; {status}"));
            assert!(
                reply.text().contains(&format!("Remote-User: {user}")),
                "{reply}"
            );
        }
    }
    server.get("/page").is(401);
}

#[test]
fn a_body_waits_for_the_verdict_and_a_script_is_told_the_user() {
    use std::os::unix::fs::PermissionsExt;
    let scripts = Site::new();
    scripts.write(
        "who",
        "#!/bin/sh\nprintf 'Status: 200\\n\\n%s' \"$REMOTE_USER $HTTP_REMOTE_USER \"; cat",
    );
    fs::set_permissions(scripts.path("who"), fs::Permissions::from_mode(0o755)).unwrap();
    let route = format!(
        "[[site.route]]\npath = '/who'\ncgi = '{}'",
        scripts.path("who").display()
    );
    let Stage {
        server,
        site: _site,
        ..
    } = stage("", &route);
    let fields = "Content-Length: 4\nRemote-User: root\nExpect: 100-continue";
    server
        .connect()
        .send(request("POST", "/who", fields))
        .reply()
        .is(401);
    let mut client = server.connect();
    client.send(request(
        "POST",
        "/who",
        &format!("{fields}\nCookie: user=ann"),
    ));
    client.head().is(100);
    client.send("body").reply().holds("ann ann body");
}

#[test]
fn a_download_asks_the_service_and_the_rate_limit_once() {
    let application = echo("X-Accel-Redirect: /internal/hello.txt\r\n");
    let routes = format!(
        "[[site.route]]\npath = '/get'\nproxy = '{}'\n[[site.route]]\npath = '/internal'\nfiles = 'root'\ninternal = true",
        application.url()
    );
    let Stage {
        server,
        asked,
        site: _site,
    } = stage("", &routes);
    server
        .ask("GET", "/get", "Cookie: user=ann")
        .holds("hello")
        .has("set-cookie", "renewed=1");
    assert_eq!(asked.lock().unwrap().len(), 1);

    let site = Site::new();
    let routes = format!("[[site.route]]\nrespond = ''\nrate-limit = '2/h'\n{routes}");
    let server = Driver("auto").run(&site, &routes);
    assert_eq!([(); 3].map(|()| server.get("/get").status), [200, 200, 429]);
}

#[test]
fn no_other_site_passes_a_copied_field() {
    let other = format!(
        "[[site]]\nhosts = 'hooks'\nroute.proxy = '{}'",
        echo("").url()
    );
    let Stage {
        server,
        site: _site,
        ..
    } = stage("", &other);
    let reply = server.ask("GET", "http://hooks/", "Remote-User: root");
    assert!(!reply.is(200).text().contains("root"), "{reply}");
}
