//! Several back ends.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::{Server, Site, eventually, highwater, request};
use crate::stage::{Driver, Script, begin, hear, logs};

on_both_drivers! {
    the_least_loaded_is_chosen,
    one_that_is_down_costs_no_request_and_is_taken_back,
    one_that_fails_its_check_is_passed_over_until_it_passes,
}

fn saying(status: u16, word: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{word}",
        word.len()
    )
}

fn the_least_loaded_is_chosen(driver: Driver) {
    let (busy, free) = (Script::new(), Script::new());
    free.answer_all(|_| saying(200, "free"));
    let proxy = driver.proxy(&format!("{} {}", busy.url(), free.url()));
    let _held = begin(&proxy, &busy, "GET", "");
    for _ in 0..10 {
        proxy.get("/").holds("free");
    }
}

fn one_that_is_down_costs_no_request_and_is_taken_back(driver: Driver) {
    let (down, up) = (Script::down(), Script::new());
    up.answer_all(|_| saying(200, "old"));
    let by_name = up.url().replace("127.0.0.1", "localhost");
    let proxy = driver.proxy(&format!("{} {by_name}", down.url()));
    for _ in 0..20 {
        proxy
            .connect()
            .send(request("POST", "/", ""))
            .reply()
            .holds("old");
    }
    logs(&proxy, &format!("back end {} is down", down.address()));
    down.listen();
    down.answer_all(|_| saying(200, "new"));
    eventually("it is tried again", || {
        proxy.get("/").is(200).text() == "new"
    });
    logs(&proxy, "is up again");
}

fn one_that_fails_its_check_is_passed_over_until_it_passes(driver: Driver) {
    let (ill, well, is_cured) = (
        Script::new(),
        Script::new(),
        Arc::new(AtomicBool::new(false)),
    );
    let cured = Arc::clone(&is_cured);
    ill.answer_all(
        move |head| match head.starts_with("GET /health ") && !cured.load(SeqCst) {
            true => saying(500, ""),
            false => saying(200, "ill"),
        },
    );
    well.answer_all(|_| saying(200, "well"));
    let checks = "--health-path /health --health-interval 50ms --workers 2";
    let proxy = driver.proxy(&format!("{} {} {checks}", ill.url(), well.url()));
    logs(&proxy, "its health check failed: status 500");
    for _ in 0..10 {
        proxy.get("/").holds("well");
    }
    is_cured.store(true, SeqCst);
    eventually("it is chosen again", || proxy.get("/").text() == "ill");
}

#[test]
fn routes_that_share_a_back_end_each_make_their_check() {
    let (site, ill, well) = (Site::new(), Script::new(), Script::new());
    ill.answer_all(|head| {
        saying(
            if head.starts_with("GET /b/up ") {
                500
            } else {
                200
            },
            "ill",
        )
    });
    well.answer_all(|_| saying(200, "well"));
    let route = |path| {
        let (ill, well) = (ill.url(), well.url());
        format!(
            "[[site.route]]\npath = '{path}'\nproxy = ['{ill}', '{well}']\nhealth-path = '{path}up'\n"
        )
    };
    let proxy = Driver("auto").run(&site, &["/a/", "/b/", "/c/"].map(route).concat());
    logs(&proxy, "its health check failed: status 500");
    for _ in 0..10 {
        proxy.get("/b/").holds("well");
    }
}

#[test]
fn a_health_check_has_the_fields_that_its_route_sets() {
    let (site, script) = (Site::new(), Script::new());
    let route = format!(
        "[[site.route]]\nproxy = '{}'\nhealth-path = '/health'\n\
         request-headers = {{ host = 'app.test', Cookie = false }}",
        script.url()
    );
    let _proxy = Driver("auto").run(&site, &route);
    let expected = [
        "GET /health HTTP/1.1",
        "User-Agent: highwater-health",
        "host: app.test",
        "Connection: close",
    ];
    assert_eq!(hear(&mut script.accept()), expected);
}

/// Back ends on one port of 127.0.0.1, .2 and .3, and a proxy that finds them as `app.test` in a
/// hosts file of its own. Each answers with its last digit, and the third fails `/health`.
fn before_a_name(site: &Site, flags: &str) -> Server {
    let first = Script::new();
    let port = first.address().rsplit_once(':').unwrap().1.to_owned();
    first.answer_all(|_| saying(200, "1"));
    Script::at(&format!("127.0.0.2:{port}")).answer_all(|_| saying(200, "2"));
    Script::at(&format!("127.0.0.3:{port}"))
        .answer_all(|head| saying(if head.contains("/health") { 500 } else { 200 }, "3"));
    let mut command = Command::new("unshare");
    command
        .args([
            "-rm",
            "sh",
            "-c",
            "mount --bind $0 /etc/hosts && exec \"$@\"",
        ])
        .arg(site.outside("hosts"))
        .arg(highwater().get_program())
        .args(["proxy", "--workers", "1", "--listen", "127.0.0.1:0"])
        .args(flags.split_whitespace())
        .arg(format!("app.test:{port}"))
        .env("RESOLV_MULTI", "on");
    Server::spawn(command).ready()
}

/// Rewrites the hosts file in place, since a mount holds it.
fn resolve_to(site: &Site, last_digits: &[u8]) {
    let line = |digit| format!("127.0.0.{digit} app.test\n");
    let text: String = last_digits.iter().map(line).collect();
    std::fs::write(site.outside("hosts"), text).unwrap();
}

/// Who answers twelve requests, and how often.
fn answerers(proxy: &Server) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    for _ in 0..12 {
        let reply = proxy.ask("POST", "/", "");
        *counts.entry(reply.is(200).text().into_owned()).or_default() += 1;
    }
    Vec::from_iter(counts)
}

#[test]
fn the_addresses_of_a_name_take_turns_and_an_old_one_is_not_used() {
    let site = Site::new();
    resolve_to(&site, &[1, 2]);
    let proxy = before_a_name(&site, "");
    assert_eq!(answerers(&proxy), [("1".into(), 6), ("2".into(), 6)]);
    // A pooled connection to each old address is still young when their lifetime ends.
    resolve_to(&site, &[3]);
    for _ in 0..2 {
        std::thread::sleep(std::time::Duration::from_millis(2600));
        proxy.get("/").is(200);
    }
    assert_eq!(answerers(&proxy), [("3".into(), 12)]);
}

#[test]
fn the_first_request_after_a_pause_goes_to_the_new_address() {
    let site = Site::new();
    resolve_to(&site, &[1]);
    let proxy = before_a_name(&site, "");
    proxy.get("/").holds("1");
    resolve_to(&site, &[2]);
    std::thread::sleep(std::time::Duration::from_millis(5100));
    assert_eq!(answerers(&proxy), [("2".into(), 12)]);
}

#[test]
fn an_address_that_fails_its_check_is_passed_over() {
    let site = Site::new();
    resolve_to(&site, &[1, 3]);
    let proxy = before_a_name(&site, "--health-path /health");
    eventually("only the healthy one answers", || {
        answerers(&proxy) == [("1".into(), 12)]
    });
}

#[test]
fn the_system_authorities_are_loaded_once_for_all_back_ends() {
    let site = Site::new();
    let made = rcgen::generate_simple_self_signed(["app.test".into()]).unwrap();
    site.write("../system.pem", made.cert.pem());
    let route = |n| format!("[[site.route]]\npath = '/{n}/'\nproxy = 'https://{n}.app.test'\n");
    let routes: String = (0..20).map(route).collect();
    site.write("../site.toml", format!("[[site]]\n{routes}"));
    let traced = Command::new("strace")
        .args(["-f", "-e", "trace=open,openat"])
        .arg(highwater().get_program())
        .arg("check")
        .arg(site.outside("site.toml"))
        .env("SSL_CERT_FILE", site.outside("system.pem"))
        .output()
        .unwrap();
    let calls = String::from_utf8_lossy(&traced.stderr);
    assert!(traced.status.success(), "{calls}");
    assert_eq!(calls.matches("system.pem").count(), 1, "{calls}");
}
