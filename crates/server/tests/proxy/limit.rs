//! The limit on requests in flight. The policy itself is tested in a simulation.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Server, Site, eventually, request};
use crate::stage::{Driver, OK, Script, begin, hear, is_refused, logs, shows, vanish};

on_both_drivers! {
    workers_share_one_limit_and_the_excess_gets_503,
    a_request_keeps_its_place_after_its_client_has_left,
    every_failure_gives_its_place_back,
    files_are_served_while_the_back_end_is_full,
    an_upload_holds_its_place_unless_its_client_is_the_slow_end,
}

const ONE_PLACE: &str = "--admin 127.0.0.1:0 --max-in-flight 1";

fn workers_share_one_limit_and_the_excess_gets_503(driver: Driver) {
    let (proxy, script) =
        driver.before_a_script(&format!("{ONE_PLACE} --workers 2 --queue-timeout 20ms"));
    let _held = begin(&proxy, &script, "GET", "");
    let pauses = BTreeSet::from_iter((0..20).map(|_| is_refused(&proxy.get("/"))));
    assert!(pauses.len() > 1, "Retry-After has no jitter");
    script.has_no_caller(&proxy);
    shows(&proxy, "refusals_total", 20);
}

fn a_request_keeps_its_place_after_its_client_has_left(driver: Driver) {
    let (proxy, script) = driver.before_a_script(ONE_PLACE);
    let (first, mut back_end) = begin(&proxy, &script, "GET", "");
    vanish(first);
    let (mut second, mut third) = (proxy.connect(), proxy.connect());
    second.send(request("GET", "/second", ""));
    shows(&proxy, "waiting", 1);
    third.send(request("GET", "/third", ""));
    shows(&proxy, "waiting", 2);
    vanish(second);
    shows(&proxy, "waiting", 1);
    script.has_no_caller(&proxy);

    back_end.send(OK);
    let mut back_end = script.accept();
    assert_eq!(hear(&mut back_end)[0], "GET /third HTTP/1.1");
    back_end.send(OK);
    third.reply().is(200);
    shows(&proxy, "in_flight", 0);
}

fn every_failure_gives_its_place_back(driver: Driver) {
    let script = Script::down();
    let proxy = driver.proxy(&format!(
        "{} {ONE_PLACE} --response-timeout 200ms --buffer-requests off",
        script.url()
    ));
    proxy.get("/").is(502);
    script.listen();
    let (mut client, back_end) = begin(&proxy, &script, "GET", "");
    drop(back_end);
    client.reply().is(502);
    let (mut client, _silent) = begin(&proxy, &script, "GET", "");
    client.reply().is(504);
    let (client, _silent) = begin(&proxy, &script, "GET", "");
    vanish(client);
    let (client, _waiting) = begin(&proxy, &script, "PUT", "Content-Length: 9000000");
    vanish(client);
    shows(&proxy, "in_flight", 0);
}

fn files_are_served_while_the_back_end_is_full(driver: Driver) {
    let (site, script) = (Site::new(), Script::new());
    let route = format!(
        "[[site.route]]\nfiles = 'root'\nproxy = '{}'\nmax-in-flight = 1",
        script.url()
    );
    let proxy = driver.run(&site, &route);
    let _held = begin(&proxy, &script, "POST", "");
    proxy.get("/hello.txt").holds("hello");
}

fn an_upload_holds_its_place_unless_its_client_is_the_slow_end(driver: Driver) {
    let (proxy, script) = driver.before_a_script(&format!(
        "{ONE_PLACE} --queue-timeout 30s --buffer-requests off"
    ));
    let held = begin(&proxy, &script, "GET", "");
    let upload = request("PUT", "/", "Content-Length: 140000") + &"x".repeat(140_000);
    let mut clients = [proxy.connect(), proxy.connect()];
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| _ = client.send(&upload));
        }
        shows(&proxy, "waiting", 2);
        drop(held);
        for waiting in [1, 0] {
            let mut back_end = script.accept();
            hear(&mut back_end);
            back_end.bytes(140_000);
            shows(&proxy, "waiting", waiting);
        }
    });
    let _stalled = begin(&proxy, &script, "PUT", "Content-Length: 140000");
    let _next = begin(&proxy, &script, "GET", "");
}

#[test]
fn a_route_of_higher_priority_goes_first() {
    let (site, script) = (Site::new(), Script::new());
    let routes = format!(
        "[[site.route]]\nproxy = '{}'\nmax-in-flight = 1\n\
         [[site.route]]\npath = '/low'\npriority = 'low'\n\
         [[site.route]]\npath = '/high'\npriority = 'high'\n\
         [[site.route]]\npath = '/high/inner'",
        script.url()
    );
    let proxy = Driver("auto").run_with(&site, "workers = 2\nadmin = '127.0.0.1:0'", &routes);
    let (_first, mut back_end) = begin(&proxy, &script, "GET", "");
    let (paths, mut clients) = (["/low", "/normal", "/high/inner"], Vec::new());
    for (path, waiting) in paths.into_iter().zip(1..) {
        clients.push(proxy.connect());
        clients.last_mut().unwrap().send(request("GET", path, ""));
        shows(&proxy, "waiting", waiting);
    }
    for path in paths.into_iter().rev() {
        back_end.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
        back_end = script.accept();
        assert_eq!(hear(&mut back_end)[0], format!("GET {path} HTTP/1.1"));
    }
}

#[test]
fn a_refusal_has_the_sites_error_page_and_is_logged_with_its_reason() {
    let (site, script) = (Site::new(), Script::new());
    site.write("busy.html", "<p>Soon");
    let routes = format!(
        "error-pages = {{ 503 = 'root/busy.html' }}\n\
         [[site.route]]\nproxy = '{}'\nmax-in-flight = 1\nqueue-timeout = '20ms'",
        script.url()
    );
    let settings = "workers = 1\naccess-log = '-'\naccess-log-format = 'json'";
    let proxy = Driver("auto").run_with(&site, settings, &routes);
    let _held = begin(&proxy, &script, "GET", "");
    is_refused(proxy.get("/").holds("<p>Soon"));
    eventually("the reason is logged", || {
        proxy.stdout().contains(r#""refused":"queue_timeout""#)
    });
    logs(&proxy, "is overloaded: answering 503, with 1 in flight");
    logs(
        &proxy,
        "is no longer overloaded: in 0.0 s it refused 1 queue_timeout",
    );
}

/// A back end of one worker, which takes requests in their order.
fn serial(service: Duration) -> Script {
    let (script, free_at) = (Script::new(), Arc::new(Mutex::new(Instant::now())));
    script.answer_all(move |_| {
        let mut free_at = free_at.lock().unwrap();
        *free_at = free_at.max(Instant::now()) + service;
        let time = *free_at - Instant::now();
        drop(free_at);
        thread::sleep(time);
        OK.into()
    });
    script
}

#[test]
fn a_page_of_a_hundred_assets_loses_none() {
    let script = serial(Duration::from_millis(5));
    let proxy = Driver("auto").proxy(&script.url());
    let mut clients: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
    for client in &mut clients {
        client.send(request("GET", "/", ""));
    }
    for client in &mut clients {
        client.reply().is(200);
    }
}

#[test]
fn a_saturated_back_end_is_noticed_with_no_setting() {
    let script = serial(Duration::from_millis(5));
    let proxy = Driver("auto").proxy(&format!("{} --admission off", script.url()));
    saturate(&proxy, &script.address());
}

/// Offers more than the back end of this name can serve, until the server says so. Admission must be
/// off, or on a busy machine the server would turn the clients away first.
pub fn saturate(server: &Server, name: &str) {
    let words = format!("{name} is overloaded: answering 503");
    let mut clients = VecDeque::new();
    // Each client gives up once 200 more have come.
    eventually(&words, || {
        for _ in 0..20 {
            clients.push_back(server.connect());
            clients.back_mut().unwrap().send(request("GET", "/", ""));
        }
        let left = clients.len().saturating_sub(200);
        clients.drain(..left).for_each(vanish);
        server.stderr().contains(&words)
    });
}
