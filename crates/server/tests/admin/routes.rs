//! Metrics, `/stats` and the JSON log, by site and route.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::observed::{Observed, number};

fn configure(site: &Site, top: &str, routes: &str) {
    let text = format!(
        "listen = '127.0.0.1:0'\nadmin = '127.0.0.1:0'\nworkers = 2\n{top}
        [[site]]\nhosts = ['localhost', 'alias']\nroute = [{routes}]
        [[site]]\nhosts = ['other']\nroute = [{{ path = '/a/', respond = '' }}]"
    );
    site.write("../site.toml", text);
}

fn start(top: &str, routes: &str) -> Observed {
    let (site, mut command) = (Site::new(), highwater());
    configure(&site, top, routes);
    command.arg("run").arg(site.outside("site.toml"));
    let server = Server::spawn(command).ready();
    let url = String::new();
    Observed { server, site, url }
}

#[track_caller]
fn has_sample(observed: &Observed, sample: &str) {
    let line = format!("\nhighwater_route_{sample}\n");
    eventually(sample, || observed.get("/metrics").text().contains(&line));
}

#[test]
fn each_request_counts_under_its_site_and_route_in_every_model() {
    let routes =
        r#"{ path = '/a/', files = 'root' }, { path = '/"q', respond = '', status = 503 }"#;
    for model in ["event", "thread-pool", "prefork"] {
        let observed = start(&format!("model = '{model}'"), routes);
        for index in 0..3 {
            observed.server.get("/a/hello.txt").is(200);
            observed.server.get(&format!("/a/{index}")).is(404);
            observed.server.get(&format!("/{index}")).is(404);
        }
        observed.server.get("/%22q").is(503);
        let ask = |host| format!("GET /a/x HTTP/1.1\r\nHost: {host}\r\n\r\n");
        for (host, status) in [("alias", 404), ("other", 200), ("unknown", 421)] {
            observed.server.connect().send(ask(host)).reply().is(status);
        }
        for sample in [
            r#"responses_total{site="localhost",route="/a/",class="2xx"} 3"#,
            r#"responses_total{site="localhost",route="/a/",class="4xx"} 4"#,
            r#"responses_total{site="localhost",route="none",class="4xx"} 3"#,
            r#"responses_total{site="localhost",route="/\"q/",class="5xx"} 1"#,
            r#"responses_total{site="other",route="/a/",class="2xx"} 1"#,
            r#"response_duration_seconds_bucket{site="localhost",route="/a/",le="+Inf"} 7"#,
            r#"response_duration_seconds_count{site="other",route="/a/"} 1"#,
        ] {
            has_sample(&observed, sample);
        }
        assert_eq!(observed.stats()["routes"].as_array().unwrap().len(), 4);
    }
}

#[test]
fn a_reload_keeps_the_counts_of_the_routes_that_stay() {
    let route = |path| format!("{{ path = '/{path}/', respond = '' }},");
    let observed = start("", &(route("kept") + &route("gone")));
    observed.server.get("/kept/").is(200);
    observed.server.get("/gone/").is(200);
    configure(
        &observed.site,
        "",
        &(route("n") + &route("longer") + &route("kept")),
    );
    observed.server.signal(Signal::HUP);
    observed.shows("/reloads/taken", 1);
    observed.server.get("/kept/").is(200);
    has_sample(
        &observed,
        r#"responses_total{site="localhost",route="/kept/",class="2xx"} 2"#,
    );
    assert!(!observed.get("/metrics").text().contains("/gone/"));
}

#[test]
fn the_slow_route_comes_first_even_if_its_clients_leave_and_the_log_has_the_whole_duration() {
    const PAUSE: Duration = Duration::from_millis(150);
    let back_end = TcpListener::bind("127.0.0.1:0").unwrap();
    let routes = format!(
        "{{ respond = '' }}, {{ path = '/slow/', proxy = '{}' }}",
        back_end.local_addr().unwrap()
    );
    let observed = start("access-log = '-'\naccess-log-format = 'json'", &routes);
    let begin = || -> (Client, TcpStream) {
        let mut client = observed.server.connect();
        client.send(request("GET", "/slow/", ""));
        (client, back_end.accept().unwrap().0)
    };
    observed.server.get("/").is(200);
    let (client, _unanswered) = begin();
    std::thread::sleep(PAUSE);
    drop(client);
    observed.shows("/total/responses/499", 1);
    let mut stats = Value::Null;
    eventually("the slow route has taken the pause", || {
        stats = observed.stats();
        let mut routes = stats["routes"].as_array().unwrap().iter();
        routes.any(|it| {
            it["route"] == "/slow/" && number(it, "/latency/sum_s") >= PAUSE.as_secs_f64()
        })
    });
    assert!(number(&stats, "/routes/0/latency/sum_s") >= number(&stats, "/routes/1/latency/sum_s"));

    let (mut client, mut answer) = begin();
    answer
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na")
        .unwrap();
    client.head().is(200);
    std::thread::sleep(PAUSE);
    answer.write_all(b"b").unwrap();
    eventually("all are logged", || {
        observed.server.stdout().matches("}\n").count() == 3
    });
    let log = observed.server.stdout();
    let mut lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let line = lines.find(|line| line["bytes"] == 2).unwrap();
    assert_eq!(
        json!([line["site"], line["route"]]),
        json!(["localhost", "/slow/"])
    );
    assert!(number(&line, "/duration_s") - number(&line, "/backend_time_s") >= PAUSE.as_secs_f64());
}
