use crate::harness::Site;
use crate::{get_from, run};

#[test]
fn the_longest_prefix_of_whole_segments_wins() {
    let server = run(
        &Site::new(),
        "[[site]]
         route = [
            { path = '/api/', respond = 'api' },
            { path = '/', respond = 'top' },
            { path = '/api/v2', respond = 'v2' },
            { path = '/api/v2', exact = true, respond = 'exact' },
            { path = '/', exact = true, respond = 'home' },
            { path = '/café', respond = 'café' },
         ]",
    );
    for (target, name) in [
        ("/", "home"),
        ("/?a=/api", "home"),
        ("/apix", "top"),
        ("/API", "top"),
        ("/api", "api"),
        ("/api/v22", "api"),
        ("/api/v2%2Fx", "api"),
        ("/api/v2", "exact"),
        ("/api/v2/", "v2"),
        ("//%61pi/x/../v2/x", "v2"),
        ("/caf%C3%A9/x", "café"),
    ] {
        assert_eq!(server.get(target).text(), name, "{target}");
    }
    server.get("/../x").is(400);
}

#[test]
fn a_directory_appears_at_its_routes_path() {
    let site = Site::new();
    site.write("sub/a.txt", "a").write("icon.svg", "icon");
    let server = run(
        &site,
        "[[site]]
         route = [
            { path = '/static/', files = 'root', browse = true },
            { path = '/static/sub/', headers = { X-Sub = 'yes' } },
            { path = '/icon.svg', exact = true, files = 'root' },
         ]",
    );
    server
        .get("/static/hello.txt")
        .is(200)
        .holds("hello")
        .lacks("x-sub");
    server
        .get("/static/sub/a.txt")
        .holds("a")
        .has("x-sub", "yes");
    server.get("/icon.svg").holds("icon");
    server
        .get("/static?q")
        .is(301)
        .has("location", "/static/?q");
    server
        .get("/static/sub")
        .is(301)
        .has("location", "/static/sub/");
    assert!(server.get("/static/sub/").text().contains("/static/sub/"));
    server.get("/static/sub%2Fa.txt").is(400);
    server.get("/hello.txt").is(404);
    server.get("/static/../hello.txt").is(404);
}

#[test]
fn try_files_gives_clean_urls() {
    let site = Site::new();
    for name in [
        "about.html",
        "docs.html",
        "docs/a.html",
        "blog/index.html",
        "app.html",
        ".x.html",
    ] {
        site.write(name, name);
    }
    let server = run(
        &site,
        "[[site]]
         route = [
            { path = '/', files = 'root', try-files = ['{path}', '{path}.html'] },
            { path = '/b', files = 'root', try-files = ['{path}/', '/none.html', '/app.html'] },
         ]",
    );
    server
        .get("/about")
        .holds("about.html")
        .has("content-type", "text/html; charset=utf-8");
    server.get("/docs").holds("docs.html");
    server.get("/hello.txt").holds("hello");
    server.get("/blog").is(301);
    for target in ["/nothing", "/.x", "/about/"] {
        server.get(target).is(404);
    }
    server.get("/b/blog").holds("blog/index.html");
    server.get("/b/any/thing").is(200).holds("app.html");
}

#[test]
fn an_action_takes_what_the_files_lack() {
    let site = Site::new();
    site.write("bare/a", "a")
        .write("paged/index.html", "paged")
        .write(".env", "secret");
    site.write("404.html", "lost");
    let server = run(
        &site,
        "[[site]]\nroute = { files = 'root', respond = 'action' }",
    );
    server.get("/hello.txt").holds("hello");
    server.get("/paged").is(301);
    for target in ["/", "/none", "/bare", "/bare/", "/.env", "/bare%2Fa"] {
        server.get(target).is(200).holds("action");
    }
    let post = "POST /hello.txt HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi";
    server.connect().send(post).reply().holds("action");
}

#[test]
fn redirects_keep_the_rest_and_the_query_as_text() {
    let server = run(
        &Site::new(),
        "[[site]]
         route = [
            { path = '/', redirect = 'https://www.{host}{path}', status = 308 },
            { path = '/old/', redirect = '/{rest}' },
            { path = '/find', redirect = '/search?q={rest}#top' },
            { path = '/bare', redirect = '/né?' },
         ]",
    );
    get_from(&server, "a.test:80", "/@me/a%20b?x=1")
        .is(308)
        .has("location", "https://www.a.test/@me/a%20b?x=1");
    for (target, location) in [
        ("/old", "/"),
        ("/old/a/b/?x", "/a/b/?x"),
        ("/old//other.test", "/other.test"),
        ("/old/\\other.test", "/%5Cother.test"),
        ("/old/%2Fother.test", "/%2Fother.test"),
        ("/old/%0d%0aX:%20y%3f", "/%0D%0AX:%20y%3F"),
        ("/find/a&b=c?page=2", "/search?q=a%26b%3Dc&page=2#top"),
        ("/bare?x=1", "/n%C3%A9"),
    ] {
        server.get(target).is(302).has("location", location);
    }
}

#[test]
fn the_first_rewrite_that_matches_applies_once() {
    let site = Site::new();
    site.write("img/a.png", "image");
    let server = run(
        &site,
        r"[[site]]
          route = [{ files = 'root' }, { path = '/show', redirect = '{path}' }]
          rewrite = [
            { from = '/hi', to = '/hello.txt' },
            { from = '/hello.txt', to = '/nothing' },
            { from = '/pic*', to = '/img/{1}' },
            { from = '^/post/(\d+)(-.*)?$', to = '/show/post?id={1}&slug={2}' },
            { from = '/*/v/*.js', to = '/{2}/{1}', status = 301 },
            { from = '/go*', to = '/{1}', status = 302 },
          ]",
    );
    server.get("/hi").holds("hello");
    server.get("/hello.txt").is(404);
    server.get("/pic/a.png").holds("image");
    server.get("/pic../hello.txt").is(400);
    server
        .get("/post/12?x")
        .has("location", "/show/post?id=12&slug=&x");
    server.get("/post/x").is(404);
    server.get("/a/b/v/c.js").is(301).has("location", "/c/a/b");
    server.get("/go/other.test").has("location", "/other.test");
}
