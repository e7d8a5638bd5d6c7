//! Routes with `when` in front of an application.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::forward_auth::echo;
use crate::harness::Site;
use crate::stage::{Driver, Script};

/// Numbers its responses, from 1.
fn counting() -> Script {
    let (script, count) = (Script::new(), Arc::new(AtomicU32::new(1)));
    script.answer_all(move |_| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        format!(
            "HTTP/1.1 200 OK\r\nCache-Control: max-age=600\r\nContent-Length: 1\r\n\r\n{number}"
        )
    });
    script
}

#[test]
fn the_cache_never_mixes_the_responses_of_two_routes() {
    let (site, script) = (Site::new(), counting());
    let url = script.url();
    let server = Driver("epoll").run(
        &site,
        &format!(
            "route = [
                {{ proxy = '{url}', cache = true }},
                {{ when.cookie.own = true, proxy = '{url}', cache = true }},
                {{ when.cookie.shared = true, priority = 'high' }},
                {{ path = '/account', headers.X-A = '1' }},
                {{ when.cookie.session = true, cache = false }},
             ]"
        ),
    );
    for _ in 0..2 {
        for (cookie, expected) in [("a", "1"), ("own", "2"), ("shared", "3")] {
            let field = format!("Cookie: {cookie}=1");
            server.ask("GET", "/", &field).holds(expected);
        }
    }
    for expected in ["4", "5"] {
        server.ask("GET", "/", "Cookie: session=1").holds(expected);
    }
    for expected in ["6", "7"] {
        server
            .ask("GET", "/account/me", "Cookie: shared=1; session=1")
            .holds(expected);
    }
}

#[test]
fn a_condition_excuses_from_a_refusal_only_in_every_reading() {
    let (site, script) = (Site::new(), counting());
    let url = script.url();
    let server = Driver("epoll").run(
        &site,
        &format!(
            "route = [
                {{ proxy = '{url}' }},
                {{ path = '/admin', when.path = '*.css', proxy = '{url}' }},
                {{ path = '/admin', respond = '', status = 403 }},
                {{ path = '/api', when.query.key = 'k', proxy = '{url}' }},
                {{ path = '/api', when.method = 'GET', respond = '', status = 403 }},
             ]"
        ),
    );
    for target in ["/admin/a.css", "/api/x?key=k"] {
        server.get(target).is(200);
    }
    server.ask("PUT", "/API/x", "").is(200);
    for target in [
        "/admin/users;.css",
        "/admin/a.php/b.css",
        "/API/x",
        "/api/x?key=k&key=j",
    ] {
        assert_eq!(server.get(target).status, 403, "{target}");
    }
}

#[test]
fn a_guard_holds_on_every_path_to_the_same_page_of_a_back_end() {
    let (site, one, other) = (Site::new(), echo("").url(), echo("").url());
    let server = Driver("epoll").run(
        &site,
        &format!(
            "route = [
                {{ proxy = '{one}' }},
                {{ when.path = '/*.sql', allow = [] }},
                {{ when.path = '/user/*/edit', respond = '', status = 403 }},
                {{ path = '/admin', allow = [] }},
                {{ path = '/admin/login', allow = false }},
                {{ path = '/v1/metrics', respond = '', status = 403 }},
                {{ path = '/staff', proxy = '{one}/intern', strip-prefix = true, allow = [] }},
                {{ path = '/api', proxy = '{one}', strip-prefix = true }},
                {{ path = '/old', proxy = '{one}/v1', strip-prefix = true }},
                {{ path = '/logo', proxy = '{one}/admin/logo', strip-prefix = true }},
                {{ path = '/other', proxy = '{other}', strip-prefix = true }},
             ]"
        ),
    );
    let refused = "/api/admin /api/Admin;x/a /api//host/admin /api/admin/%6cogin /api/v1/metrics
        /old/metrics /intern/a /api/intern/a /api/user/1/edit /api/a.sql";
    let open =
        "/api/users /api/admin/login /api/staff /old/admin /logo/a /other/admin /admin/login";
    for (targets, status) in [(refused, 403), (open, 200)] {
        for target in targets.split_whitespace() {
            assert_eq!(server.get(target).status, status, "{target}");
        }
    }
}

#[test]
fn a_guard_on_an_inner_path_hides_no_outer_condition() {
    let (site, script) = (Site::new(), counting());
    let url = script.url();
    let server = Driver("epoll").run(
        &site,
        &format!(
            "route = [
                {{ proxy = '{url}', cache = true }},
                {{ when.header.User-Agent = 'bot', respond = '', status = 403 }},
                {{ when.cookie.session = true, cache = false }},
                {{ path = '/api/', when.query.do = 'delete', allow = [] }},
             ]"
        ),
    );
    for (fields, expected) in [
        ("Cookie: session=a", "1"),
        ("", "2"),
        ("Cookie: session=b", "3"),
        ("", "2"),
    ] {
        server.ask("GET", "/api/me", fields).holds(expected);
    }
    server.ask("GET", "/api/me", "User-Agent: bot").is(403);
    server
        .ask("GET", "/api/me?do=view&do=delete", "Cookie: session=a")
        .is(403);
}
