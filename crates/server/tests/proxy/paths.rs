//! Which paths reach a back end, and which files are left to it.

use crate::harness::Site;
use crate::stage::{Driver, OK, Script};

fn run(site: &Site, routes: &str) -> (crate::harness::Server, Script) {
    let script = Script::new();
    script.answer_all(|_| OK.into());
    let routes = routes.replace("APP", &format!("proxy = '{}'", script.url()));
    (
        Driver("auto").run(site, &format!("route = [{routes}]")),
        script,
    )
}

#[test]
fn no_spelling_leads_out_of_a_route() {
    let routes = "{ path = '/api/', APP }, { path = '/bare/', APP, strip-prefix = true }, \
                  { path = '/health', exact = true, APP }";
    let (proxy, _script) = run(&Site::new(), routes);
    for prefix in ["/api", "/bare"] {
        for rest in [
            "..%2finternal",
            "%2e%2e%2Finternal",
            "..%5cinternal",
            "..;/internal",
            "%252e%252e/a",
        ] {
            assert_eq!(proxy.get(&format!("{prefix}/{rest}")).status, 400, "{rest}");
        }
        proxy
            .get(&format!("{prefix}/group%2Fproject/a..b"))
            .holds("ok");
    }
    proxy.get("/internal//../../api/a").is(400);
    proxy.get("/internal/../api/a").is(400);
    proxy.get("/internal/../health").is(400);
    proxy.get("/health").holds("ok");
}

#[test]
fn no_spelling_passes_a_route_that_refuses() {
    let routes = "{ APP }, { path = '/internal/', respond = '', status = 403 }, \
                  { path = '/internal/open/', APP }";
    let (proxy, _script) = run(&Site::new(), routes);
    for (target, status) in [
        ("/internal/s.txt", 403),
        ("/internal%2fs.txt", 403),
        ("/internal%252Fs.txt", 403),
        ("/Internal;a/s.txt", 403),
        ("/internal\\s.txt", 403),
        ("/a/..%2finternal/s.txt", 400),
        ("/internal/open/a%2Fb", 200),
        ("/internals/a%2Fb", 200),
    ] {
        assert_eq!(proxy.get(target).status, status, "{target}");
    }
}

#[test]
fn a_stripped_prefix_is_redirected_to_its_slash() {
    let routes = "{ path = '/app/', APP, strip-prefix = true }, { path = '/whole/', APP }";
    let (proxy, _script) = run(&Site::new(), routes);
    for method in ["GET", "HEAD"] {
        proxy
            .ask(method, "/app?a=1", "")
            .is(301)
            .has("location", "/app/?a=1");
    }
    proxy.ask("POST", "/app", "").holds("ok");
    proxy
        .ask("GET", "/app", "Connection: upgrade\nUpgrade: websocket")
        .holds("ok");
    proxy.get("/whole").holds("ok");
}

#[test]
fn source_beside_an_application_is_left_to_it() {
    let site = Site::new();
    let sources = [
        "wp-config.php",
        "wp-config.php.bak",
        "wp-config.old",
        "a.phtml",
        "settings.py",
        "app.rb~",
    ];
    let others = [
        "terms.pl.txt",
        "mode.php.js",
        "a.phpx",
        "../downloads/tool.py",
    ];
    for name in sources.iter().chain(&others).chain(&["../downloads/a.php"]) {
        site.write(name, "file");
    }
    let routes = "{ files = 'root', APP }, { path = '/downloads/', files = 'downloads' }, \
                  { path = '/whole/', files = 'root', fastcgi = 'unix:none', scripts = false }";
    let (proxy, _script) = run(&site, routes);
    for name in sources {
        proxy.get(&format!("/{name}")).holds("ok");
        proxy.get(&format!("/whole/{name}")).is(502);
    }
    for name in others {
        proxy
            .get(&format!("/{}", name.trim_start_matches("../")))
            .holds("file");
    }
    proxy.get("/downloads/a.php").is(404);
}
