//! Several back ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::{Site, eventually, request};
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
