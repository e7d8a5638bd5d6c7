//! A route's `when`.

use crate::guards::{auth_of_a, basic, client_at};
use crate::harness::{Server, Site, request};
use crate::{complaint, run};

/// Routes that no request has, enough to make the site look its routes up in an index.
fn padding(count: usize) -> String {
    String::from_iter((0..count).map(|n| format!("{{ path = '/pad{n}', respond = '' }},")))
}

#[track_caller]
fn expect(server: &Server, status: u16, targets: &str) {
    for target in targets.split_whitespace() {
        assert_eq!(server.get(target).status, status, "{target}");
    }
}

#[test]
fn each_part_of_a_condition_chooses_a_route() {
    for padding in [padding(0), padding(9)] {
        let routes = r#"
            { respond = 'plain' },
            { respond = 'both', when = { method = ['put', 'POST'], query.a = '1' } },
            { respond = 'bot', when.header.User-Agent = ['*spider*', '^(?i)curl/\d'] },
            { respond = 'cookie', when.cookie = { beta = 'a b', old = false } },
            { respond = 'query', when = [{ query.q = 'a b&' }, { query.debug = true }] },
            { respond = 'path', when = { path = '*.css', not.path = '/raw/*' } },
            { respond = 'client', when.client = '127.0.0.8/30' },
            { path = '/api/v1', respond = 'read', when.method = 'GET' },"#;
        let server = run(
            &Site::new(),
            &format!("[[site]]\nroute = [{padding}{routes}]"),
        );
        for (method, target, fields, expected) in [
            ("GET", "/", "", "plain"),
            ("PUT", "/?a=1", "User-Agent: spider", "both"),
            ("PUT", "/?a=11", "", "plain"),
            ("GET", "/?a=1", "", "plain"),
            ("GET", "/", "user-agent: A spider/1", "bot"),
            ("GET", "/", "User-Agent: CURL/8", "bot"),
            ("GET", "/", "User-Agent: Spider", "plain"),
            (
                "GET",
                "/",
                "Cookie: x=1\r\nCookie: y; beta=\"a%20b\"",
                "cookie",
            ),
            ("GET", "/", "Cookie: beta=a b; old=", "plain"),
            ("GET", "/", "Cookie: xbeta=a b", "plain"),
            ("GET", "/?x&%71=a+b%26", "", "query"),
            ("GET", "/?debug", "", "query"),
            ("GET", "/a/%62.css", "", "path"),
            ("GET", "/raw/b.css", "", "plain"),
            ("GET", "/api/v1/x", "User-Agent: spider", "read"),
            ("PUT", "/api/v1/x", "User-Agent: spider", "bot"),
            ("PUT", "/api/v1/x", "", "plain"),
        ] {
            let reply = server.ask(method, target, fields);
            assert_eq!(reply.text(), expected, "{method} {target} {fields}");
        }
        server.ask("HEAD", "/api/v1", "").has("content-length", "4");
        client_at("127.0.0.9", &server).get("/").holds("client");
    }
}

#[test]
fn a_route_without_an_answer_changes_no_answer() {
    let site = Site::new();
    let server = run(
        &site,
        "[[site]]
         route = [
            { when.query.a = true, respond = 'a' },
            { when.query.b = true, headers.X-B = 'yes' },
            { files = 'root', headers.X-All = 'yes' },
            { path = '/hello.txt', exact = true, when.query.c = true, headers.X-C = 'yes' },
         ]",
    );
    let reply = server.get("/hello.txt?b");
    reply.holds("hello").has("x-b", "yes").has("x-all", "yes");
    server
        .get("/hello.txt?a&b&c")
        .holds("a")
        .has("x-b", "yes")
        .has("x-c", "yes");
    server.get("/hello.txt").holds("hello").lacks("x-b");
    let alone = "[[site]]\nroute = { when.method = 'PUT', respond = '' }";
    run(&Site::new(), alone).get("/").is(404);
}

#[test]
fn no_condition_leads_round_a_guard() {
    let site = Site::new();
    site.write("staff/a.txt", "a");
    let auth = auth_of_a(4);
    for padding in [padding(0), padding(9)] {
        let routes = format!(
            "{{ files = 'root' }},
             {{ when.query.first = true, respond = 'first' }},
             {{ when.method = 'POST', {auth} }},
             {{ path = '/api', respond = 'api' }},
             {{ path = '/api/hook', auth = false }},
             {{ path = '/lan', allow = '127.0.0.2', respond = 'lan' }},
             {{ path = '/lan', when.query.x = true, allow = ['127.0.0.1', '127.0.0.2'] }},
             {{ path = '/staff', when.not.client = '127.0.0.2', {auth} }},
             {{ path = '/login', exact = true, when.query.go = true, rate-limit = '1/h' }},"
        );
        let server = run(&site, &format!("[[site]]\nroute = [{padding}{routes}]"));
        for target in ["/?first", "/api/x"] {
            server.get(target).is(200);
            server.ask("POST", target, "").is(401);
            server.ask("post", target, "").is(401);
            server.ask("POST", target, &basic("a:right")).is(200);
        }
        server.ask("POST", "/api/hook", "").is(200);
        expect(&server, 403, "/lan /lan?x /lan?first");
        client_at("127.0.0.2", &server).get("/lan?x").holds("lan");
        expect(&server, 401, "/staff/a.txt /staff/a.txt?first");
        server
            .ask("GET", "/staff/a.txt", &basic("a:right"))
            .holds("a");
        client_at("127.0.0.2", &server)
            .get("/staff/a.txt")
            .holds("a");
        expect(&server, 404, "/login /login /login?go /login");
        expect(&server, 429, "/login?go");
    }
}

#[test]
fn no_spelling_gets_round_a_condition() {
    for restriction in ["allow = []", "respond = '', status = 403"] {
        let server = run(
            &Site::new(),
            &format!(
                "[[site]]
                 route = [
                    {{ respond = 'application' }},
                    {{ when.path = ['*.env', '/admin/*', '^/user/\\d+/edit$'], {restriction} }},
                    {{ when.query.do = 'delete', {restriction} }},
                    {{ when.header.X-Debug = '^on', {restriction} }},
                    {{ path = '/app', when.not = [{{ path = '*.css' }}, {{ query.do = 'view' }}], {restriction} }},
                 ]"
            ),
        );
        let refused = r"/a.env /a.ENV /a.%65nv /a.%2565nv /a.env;x /a.env/ /a.env/x /a.env%20 /admin
            /Admin/x /admin%2Fx /admin\x /admin;v/x //host/admin/x /user/1/edit/ /USER/1/edit
            /user/1;x/edit /?do=delete /?do=view&do=delete /?%64o=%64elete /app/a /app/a;.css
            /app/a.php/b.css /app/a?do=view&do=edit /app/a?do=edit&do=view";
        expect(&server, 403, refused);
        let open =
            "/ /a.envy /administrator /user/x/edit /a//b /?do=view /app/v1.2/a.css /app/a?do=view";
        expect(&server, 200, open);
        server.ask("GET", "/", "X_Debug: on").is(403);
        let request = b"GET / HTTP/1.1\r\nHost: a\r\nX-Debug: on\xff\r\n\r\n";
        server.connect().send(request).reply().is(403);
    }
}

#[test]
fn no_spelling_of_a_host_or_a_field_gets_round_a_guard() {
    let server = run(
        &Site::new(),
        "[[site]]
         route = [
            { respond = 'application' },
            { when.header.Host = 'admin.test', allow = [] },
            { path = '/guests', when.not.header.X-Role = 'guest', allow = [] },
         ]",
    );
    for host in ["admin.test", "ADMIN.test", "admin.test:80", "admin.test."] {
        let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
        server.connect().send(request).reply().is(403);
    }
    server.ask("GET", "/guests", "X-Role: guest").is(200);
    for fields in ["X_Role: guest", "X-Role: guest\nX_Role: admin"] {
        server.ask("GET", "/guests", fields).is(403);
    }
}

#[test]
fn a_file_that_a_condition_guards_has_no_second_name() {
    let site = Site::new();
    site.write("plan.html", "plan")
        .write("plan.html.bak", "plan")
        .write("dir/index.html", "index")
        .write("staff/a.txt", "a")
        .link("link", "plan.html")
        .link("latest", "staff")
        .link("greeting", "hello.txt");
    for restriction in ["allow = []", "respond = '', status = 403"] {
        let server = run(
            &site,
            &format!(
                "[[site]]
                 route = [
                    {{ files = 'root', try-files = '{{path}}.html' }},
                    {{ when.path = ['/plan.html', '*/index.html'], {restriction} }},
                    {{ path = '/staff', when.not.client = '127.0.0.2', {restriction} }},
                 ]"
            ),
        );
        expect(
            &server,
            403,
            "/plan.html /plan.html.bak /plan /dir/ /staff/a.txt",
        );
        expect(&server, 404, "/link /latest/a.txt");
        expect(&server, 200, "/hello.txt /greeting");
        client_at("127.0.0.2", &server)
            .get("/staff/a.txt")
            .holds("a");
    }
}

#[test]
fn a_condition_that_cannot_work_is_an_error() {
    for (keys, expected) in [
        ("when = {}", "when: give one of method, path"),
        ("when.method = []", "method: the list is empty"),
        ("when.method = 'GET|PUT'", "give one method, or a list"),
        ("when.header = 'X-A'", "header: give a table"),
        ("when.heder.A = 'b'", "did you mean `header`?"),
        ("when.not.query.a = '^('", "is not valid"),
        ("when.method = 'PUT', auth = false", "cannot lift a guard"),
        ("when.method = 'GET'", "line 3 has the same path and `when`"),
        ("when.method = 'PUT'", "`when` alone has no effect"),
        (
            "when.method = 'PUT', cache = false",
            "no application's responses are cached",
        ),
        (
            "when.method = 'PUT', browse = true",
            "`browse` has no meaning",
        ),
        (
            "when.header.A = '~*bot'",
            "a regular expression starts with ^",
        ),
        ("when.path = '/a%20b'", "write the character itself"),
        (
            "path = '/a', when.path = '/b/*'",
            "lies outside the route's own",
        ),
    ] {
        let text = format!(
            "[[site]]\nroute = [{{ respond = '' }},\n{{ when.method = 'GET', deny = [] }},\n{{ {keys} }}]"
        );
        let complaint = complaint(&Site::new(), text);
        assert!(
            complaint.starts_with("4: ") && complaint.contains(expected),
            "{complaint}"
        );
    }
}

#[test]
fn a_route_that_only_has_settings_hides_no_answer_and_no_other_setting() {
    for padding in [padding(0), padding(9)] {
        let routes = "
            { respond = 'stable', headers.X-A = 'plain' },
            { when.method = 'POST', rate-limit = '100/s' },
            { when.query.a = true, headers.X-A = 'first', max-body-size = '1B' },
            { when.query.b = true, headers = { X-A = 'second', X-B = 'b' } },
            { when.path = '*.pdf', respond = '', status = 403 },
            { when.query.beta = true, respond = 'beta' },
            { path = '/docs', headers.X-B = 'docs' },
            { path = '/own', respond = 'own' },";
        let server = run(
            &Site::new(),
            &format!("[[site]]\nroute = [{padding}{routes}]"),
        );
        expect(&server, 403, "/a.pdf?a /docs/a.pdf");
        server.ask("POST", "/a.pdf", "").is(403);
        server.ask("POST", "/?beta", "").holds("beta");
        server
            .get("/?b&a")
            .holds("stable")
            .has("x-a", "first")
            .has("x-b", "b");
        server
            .get("/docs?beta&b")
            .holds("beta")
            .has("x-a", "second")
            .has("x-b", "docs");
        server.get("/own?beta&a").holds("own").lacks("x-a");
        for (target, status) in [("/own", 200), ("/own?a", 413)] {
            let head = request("PUT", target, "Content-Length: 2");
            server.connect().send(head + "ab").reply().is(status);
        }
    }
}
