use crate::harness::{Site, noise};
use crate::run;

#[test]
fn fixed_responses_have_their_status_and_type() {
    let server = run(
        &Site::new(),
        "[[site]]
         route = [
            { path = '/ok', respond = 'ok' },
            { path = '/none', respond = '', status = 204 },
            { path = '/down', respond = '{}', status = 503, headers.Content-Type = 'application/json' },
         ]",
    );
    let mut client = server.connect();
    client
        .get("/ok")
        .is(200)
        .has("content-type", "text/plain; charset=utf-8")
        .holds("ok");
    client.ask("HEAD", "/ok", "").has("content-length", "2");
    client.get("/none").is(204).lacks("content-type");
    client
        .get("/down")
        .is(503)
        .has("content-type", "application/json")
        .holds("{}");
    client.get("/other").is(404);
}

#[test]
fn later_headers_override_earlier_ones_and_an_error_is_not_cached() {
    let site = Site::new();
    site.write("assets/a.css", "a")
        .write("assets/b.js", "b")
        .sparse("large", 1 << 20);
    let server = run(
        &site,
        r"[[site]]
          headers = { X-Frame-Options = 'DENY', Cache-Control = 'no-cache' }
          route = [
            { files = 'root' },
            { path = '/assets', headers = { cache-control = 'max-age=60', Vary = 'Origin', ETag = false } },
          ]
          header = [
            { match = ['*.css', '^/large$'], set = { Cache-Control = 'immutable' } },
            { match = '/hello*', set = { Content-Type = 'text/x-greeting' } },
          ]",
    );
    let mut client = server.connect();
    let hello = client.get("/hello.txt");
    hello
        .has("cache-control", "no-cache")
        .has("content-type", "text/x-greeting");
    client
        .ask(
            "GET",
            "/hello.txt",
            &format!("If-None-Match: {}", hello.etag()),
        )
        .is(304)
        .has("cache-control", "no-cache");
    let parts = client.ask("GET", "/hello.txt", "Range: bytes=0-0,4-4");
    assert!(
        parts
            .field("content-type")
            .unwrap()
            .starts_with("multipart/")
    );
    client.get("/large").has("cache-control", "immutable");
    client
        .get("/assets/a%2Ecss")
        .has("cache-control", "immutable");
    let script = client.get("/assets/b.js");
    script
        .has("cache-control", "max-age=60")
        .has("x-frame-options", "DENY")
        .lacks("etag");
    let varies = script
        .fields
        .iter()
        .filter(|(name, _)| name.eq_ignore_ascii_case("vary"));
    assert_eq!(
        varies.map(|(_, value)| value).collect::<Vec<_>>(),
        ["Accept-Encoding", "Origin"]
    );
    for target in ["/assets/none.css", "/%zz"] {
        client
            .get(target)
            .has("x-frame-options", "DENY")
            .lacks("cache-control");
    }
}

#[test]
fn error_pages_replace_the_servers_own_and_keep_their_fields() {
    let site = Site::new();
    site.write("../lost.html", "lost")
        .write("../other.json", "{}")
        .write("404.html", "unused");
    let server = run(
        &site,
        "[[site]]
         error-pages = { 4xx = 'other.json', 404 = 'lost.html', 5xx = 'other.json' }
         route = [
            { files = 'root' },
            { path = '/closed', respond = '', status = 503 },
            { path = '/own', respond = '404 Not Found: own words', status = 404 },
         ]",
    );
    let mut client = server.connect();
    client
        .get("/none")
        .is(404)
        .has("content-type", "text/html; charset=utf-8")
        .holds("lost");
    client
        .ask("HEAD", "/none", "")
        .is(404)
        .has("content-length", "4");
    client
        .ask("DELETE", "/", "")
        .is(405)
        .has("allow", "GET, HEAD, OPTIONS")
        .holds("{}");
    client.get("/closed").is(503).holds("{}");
    client.get("/own").is(404).holds("404 Not Found: own words");
    client.get("/hello.txt").holds("hello");
}

#[test]
fn a_back_ends_body_passes_through_headers_and_error_pages() {
    let site = Site::new();
    site.write("../sorry.html", "sorry")
        .write("404.html", noise(300_000));
    let application = run(
        &site,
        "[[site]]
         route = [
            { files = 'root' },
            { path = '/echo', redirect = '{path}' },
            { path = '/gone', respond = '', status = 410 },
         ]",
    );
    let server = run(
        &site,
        &format!(
            "[[site]]
             headers.X-Front = 'yes'
             error-pages = {{ 4xx = 'sorry.html', 5xx = 'sorry.html' }}
             rewrite = {{ from = '/short/*', to = '/echo/{{1}}?via=short' }}
             route = [
                {{ proxy = 'http://{}', deny = '192.0.2.1' }},
                {{ path = '/down', proxy = 'unix:none' }},
             ]",
            application.address()
        ),
    );
    server
        .get("/none")
        .is(404)
        .has("x-front", "yes")
        .holds(noise(300_000));
    // It is the application's page, though it reads just like one of ours.
    let gone = server.get("/gone");
    gone.is(410).holds(application.get("/gone").body);
    server.get("/echo/a%2Fb").has("location", "/echo/a%2Fb");
    server
        .get("/short/a%2Fb?x")
        .has("location", "/echo/a%2Fb?via=short&x");
    server
        .get("/down")
        .is(502)
        .has("x-front", "yes")
        .holds("sorry");
}
