use crate::harness::{Site, highwater};
use crate::{SITE, complaint};

/// Each case is `text => the start of the complaint`, with `|` for a line break.
#[track_caller]
fn expect(before: &str, after: &str, cases: &str) {
    let site = Site::new();
    site.write("../users", "# one\na:plain\n");
    for case in cases.trim().lines() {
        let (text, expected) = case.trim().split_once(" => ").unwrap();
        let found = complaint(
            &site,
            [before, &text.replace('|', "\n"), "\n", after].concat(),
        );
        let found = found.replace(site.outside("").to_str().unwrap(), "");
        assert!(
            found.starts_with(expected),
            "{text}\n   found {found}\nexpected {expected}"
        );
    }
}

#[test]
fn a_bad_setting_is_named_with_its_line() {
    let cases = r#"
        |head_timeout = '1s' => 2: unknown key `head_timeout` at the top level (did you mean `head-timeout`?)
        wrokers = 1 => 1: unknown key `wrokers` at the top level (did you mean `workers`?)
        print-config = true => 1: unknown key
        workers = 1|idle-timeout = 5 => 2: idle-timeout: "5" is not valid: give a time
        access-log = '$Host.log' => 1: access-log: $Host is a variable of nginx
        access-log = '$host.log' => 1: access-log: $host is a variable of nginx
        workers = 0 => 1: workers: "0" is not valid: 0 is not in 1..=4096
        workers = [1] => 1: workers: give a string in quotes or a whole number, not a list
        driver = 'kqueue' => 1: driver: "kqueue" is not valid: give one of auto, uring
        stats = 1 => 1: stats: give true or false
        workers = 1|access-log-format = 'json' => 2: access-log-format: it needs `access-log` too
        model = 'fork'|order = 'lifo' => 2: `order` has no meaning with `model` fork
        workers = 1|workers = 2 => 2: duplicate key
        |head-timeout = 10s => 2: 
        workers = '${HIGHWATER_UNSET}' => 1: workers: the environment variable HIGHWATER_UNSET is not set
        workers = '${A' => 1: workers: a `${` has no `}`
        [[listen]]|address = 'nowhere' => 2: address: "nowhere" is not valid: give IP:PORT
        |[[listen]] => 2: listen: `address` is missing
        [[listen]]|adress = ':80' => 2: unknown key `adress` in `listen` (did you mean `address`?)
        listen = [81,|'127.0.0.1:81'] => 2: listen: 127.0.0.1:81 is given twice
        [[site]]|route.respond = '' => 3: site: line 1 already gives the default site
    "#;
    expect("", SITE, cases);
}

#[test]
fn a_bad_site_is_named_with_its_line() {
    let cases = r#"
        host = 'a' => 2: unknown key `host` in `site` (did you mean `hosts`?)
        hosts = ['a',|'A.'] => 3: hosts: a is already on line 2
        hosts = 'https://a' => 2: hosts: "https://a" is not valid: give the name alone
        hosts = 'a.*.b' => 2: hosts: "a.*.b" is not valid
        hosts = 'bücher.test' => 2: hosts: "bücher.test" is not valid: give an international name
        hosts = ['_'] => 2: hosts: "_" is not valid: that is nginx's name for the default site: write "*"
        tls = 'self-signed'|hsts = '6M' => 3: hsts: "6M" is not valid: `M` could mean
        headers.X-Client = '$remote_addr' => 2: X-Client: $remote_addr is a variable of nginx: a back end gets X-Forwarded-For
        hosts = [] => 2: hosts: the list is empty
        headers.Content-Length = 1 => 2: Content-Length: only the server sets
        headers.'a b' = 'c' => 2: a b: this is not a header's name
        headers.A = "b\r\nC: d" => 2: A: a header's value cannot hold a line break
        header = { match = 'css', set = {} } => 2: match: "css" is not valid: a pattern starts
        error-pages.200 = 'users' => 2: 200: give a status from 400
        error-pages.404 = 'none' => 2: 404: cannot read none: No such file
        rewrite = { from = '^(', to = '/' } => 2: from: "^(" is not valid
        rewrite = { from = '/*', to = '/{2}' } => 2: to: "/{2}" is not valid: {2} is not
        rewrite = { from = '/*', to = '/$1' } => 2: to: "/$1" is not valid: write {1}
        rewrite = { from = '/*', to = 'https://a/' } => 2: to: only a redirect
        rewrite = { from = '/*', to = 'https://a{1}', status = 301 } => 2: to: "https://a{1}" is not valid: give a host
    "#;
    expect("[[site]]\n", "[[site.route]]\nfiles = 'root'", cases);
}

#[test]
fn a_bad_route_is_named_with_its_line() {
    let cases = r#"
        path = '/' => 4: route: the one on line 2 has the same path
        path = 'a' => 5: path: "a" is not valid: the path does not start with a slash
        path = '/a/*' => 5: path: "/a/*" is not valid: a route's path is a plain prefix
        path = '/a'|files = 'none' => 6: files: cannot serve none: No such file
        path = '/a'|fiels = 'root' => 6: unknown key `fiels` in `route` (did you mean `files`?)
        path = '/a'|workers = 1 => 6: `workers` belongs at the top of the file
        path = '/a'|browse = true => 6: `browse` has no meaning
        path = '/a'|burst = 1 => 6: `burst` has no meaning
        path = '/a'|redirect = '/'|respond = '' => 7: a route cannot have both
        path = '/a'|redirect = 'b.test' => 6: redirect: "b.test" is not valid: give a path
        path = '/a'|redirect = '/'|status = 200 => 7: status: "200" is not valid
        path = '/a'|respond = 'a'|status = 204 => 6: respond: a 204 has no body
        path = '/a'|files = 'root'|try-files = '/../a' => 7: try-files: "/../a" is not valid
        path = '/a'|allow = ['10.0.0.0/8',|'10.0.0/8'] => 7: allow: "10.0.0/8" is not valid
        path = '/a'|rate-limit = 10 => 6: rate-limit: "10" is not valid: give a rate
        path = '/a'|rate-limit = '1/0s' => 6: rate-limit: give at most
        path = '/a'|proxy = 'a:1'|cache = true|cache-lifetime = '1M' => 8: cache-lifetime: "1M" is not valid: `M` could mean
        path = '/a'|redirect = 'https://example.com$request_uri' => 6: redirect: $request_uri is a variable of nginx: write {path}
        path = '/a'|respond = 'from $http_x_real_ip' => 6: respond: $http_x_real_ip is a variable of nginx
        path = '/a'|proxy = 'a:1'|request-headers.Host = '$http_host' => 7: Host: $http_host is a variable of nginx
        path = '/a'|fastcgi = 'a:1'|env.A = '$document_root$fastcgi_script_name' => 7: A: $document_root is a variable of nginx
        path = '/a'|proxy = 'a:1'|request-headers.A = '{remote_host}' => 7: A: a header's placeholders are {client}, {host}
        path = '/a'|allow = []|[[site.rewrite]]|from = '/a/*'|to = '/b/{1}' => 9: to: clients can ask for /b/ themselves
        path = '/a'|allow = []|[[site.rewrite]]|from = '^/a/(.+)'|to = '/b/{1}' => 9: to: clients can ask
        when.header.remote_user = 'a'|auth = { forward = 'http://a/', copy-headers = 'Remote-User' } => 1: site: a `when` would believe the remote_user
        when.not.header.X-Forwarded-Client-Subject = 'a'|allow = [] => 1: site: a `when` would believe
        path = '/a'|auth.forward = 'a:1' => 6: forward: "a:1" is not valid: give a URL
        path = '/a'|auth.forward = 'http://a/'|auth.realm = 'b' => 7: `realm` has no meaning
        path = '/a'|auth.forward = 'http://a/'|auth.copy-headers = 'Host' => 7: copy-headers: the server sets Host itself
        path = '/a'|auth.forward = 'http://a/'|auth.sign-in = '/a/in' => 1: site: nobody can reach the sign-in page /a/in
        path = '/a'|proxy = 'http://a/b/../c' => 6: proxy: "http://a/b/../c" is not valid: give a plain
        path = '/a'|files = 'root'|index = 'a.html b.html' => 7: index: "a.html b.html" is not valid
        path = '/a'|auth = {} => 6: auth: it has no user
        path = '/a'|auth.users.a = 'plain' => 6: a: give a bcrypt or argon2 hash
        path = '/a'|auth.users.a = '$2y$10$short' => 6: a: this bcrypt hash is malformed
        path = '/a'|auth.file = 'users' => 6: file: users:2: give a bcrypt or argon2 hash
    "#;
    expect(&format!("{SITE}[[site.route]]\n"), "", cases);
}

#[test]
fn a_bad_route_to_scripts_is_named_with_its_line() {
    let cases = r#"
        fastcgi = 'http://a:1' => 3: fastcgi: "http://a:1" is not valid: give HOST:PORT
        fastcgi = 'a:1'|scripts = 'none' => 4: scripts: cannot serve none: No such file
        fastcgi = 'a:1'|script-suffix = '.php' => 4: `script-suffix` has no meaning
        fastcgi = 'a:1'|health-path = '/' => 4: `health-path` has no meaning
        fastcgi = 'a:1'|max-processes = 1 => 4: `max-processes` has no meaning
        fastcgi = 'a:1'|files = 'root'|script-suffix = 'php' => 5: script-suffix: "php" is not valid: give a dot
        fastcgi = 'a:1'|files = 'root'|front-controller = 'hello.txt' => 5: front-controller: "hello.txt" is not valid: give the path
        fastcgi = 'a:1'|files = 'root'|front-controller = 'a.php' => 5: front-controller: "a.php" is not valid: root has no such file
        fastcgi = 'a:1'|files = 'root'|backend-root = 'a' => 5: backend-root: "a" is not valid: give an absolute path
        cgi = 'users' => 3: cgi: cannot run users: Permission denied
        cgi = 'none' => 3: cgi: cannot run none: No such file
        cgi = 'root'|files = 'root' => 3: cgi: it holds the route's `files`
        cgi = 'root'|connect-timeout = '1s' => 4: connect-timeout: there is no connection
        cgi = 'root'|keep-alive = true => 4: `keep-alive` has no meaning
        cgi = 'root'|env.'A=B' = 'c' => 4: A=B: this is not a variable's name
        cgi = 'root'|env.CONTENT_LENGTH = 1 => 4: CONTENT_LENGTH: the server sets
    "#;
    expect("[[site]]\n[[site.route]]\n", "", cases);
}

#[test]
fn a_file_that_cannot_serve_is_refused() {
    let cases = r#"
        workers = 1 => 1: there is no [[site]]
        [[site]] => 1: site: it has no [[site.route]]
        [[site]]|[[site.route]] => 2: route: nothing answers it
        model = 'inetd'|[[site]]|route = { respond = '', rate-limit = '1/s' } => 1: `rate-limit` has no meaning
    "#;
    expect("", "", cases);
    assert!(complaint(&Site::new(), b"#\n# \xe9").starts_with("2: this is not UTF-8"));
    let output = highwater().args(["run", "/no/such.toml"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        output
            .stderr
            .starts_with(b"highwater: cannot read /no/such.toml: No such file")
    );
}
