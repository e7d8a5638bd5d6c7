//! CGI, with shell scripts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::harness::{Server, Site, cgi_user, eventually, highwater, noise, request};
use crate::limit::saturate;
use crate::stage::{Driver, is_refused, logs, post_in_chunks, shows, vanish};

on_both_drivers! {
    bodies_pass_both_ways,
    a_script_that_fails_is_named_and_gives_its_place_back,
    a_script_that_overstays_is_killed_with_its_group,
    processes_are_limited_even_when_they_hold_no_place,
}

const AUTO: Driver = Driver("auto");
const ROUTE: &str = "[[site.route]]\ncgi = 'root'\n";
const ADMIN: &str = "workers = 1\nadmin = '127.0.0.1:0'";

/// A program writes each: a file that this process had open for writing could be busy in a child
/// that another test is starting.
pub fn site_with(scripts: &[(&str, &str)]) -> Site {
    let site = Site::new();
    for (name, text) in scripts {
        let interpreter = if text.starts_with("#!") {
            ""
        } else {
            "#!/bin/sh\n"
        };
        site.write("../draft", format!("{interpreter}{text}\n"));
        let mut install = Command::new("install");
        install
            .arg("-D")
            .arg(site.outside("draft"))
            .arg(site.path(name));
        assert!(install.status().unwrap().success());
    }
    site
}

/// Runs the server with these settings and routes, as the last argument of `wrapper`.
fn run_under(wrapper: &str, site: &Site, settings: &str, routes: &str) -> Server {
    let text = format!("workers = 1\nlisten = '127.0.0.1:0'\n{settings}\n[[site]]\n{routes}");
    site.write("../site.toml", [cgi_user(), &text].concat());
    let mut words = wrapper.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(highwater().get_program());
    command.arg("run").arg(site.outside("site.toml"));
    Server::spawn(command).ready()
}

/// Zombies too.
fn exists(pid: &str) -> bool {
    Path::new("/proc").join(pid.trim()).exists()
}

/// An orphan is for another process to reap.
fn runs(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The line that a script writes to a file, once it is there.
fn written(site: &Site, name: &str) -> String {
    let read = || fs::read_to_string(site.path(name)).unwrap_or_default();
    eventually("the script has begun", || read().ends_with('\n'));
    read().trim().into()
}

#[test]
fn a_script_is_told_of_its_request_and_nothing_forged() {
    let site = site_with(&[("sub/env", "echo; tr '\\0' '\\n' </proc/$$/environ; pwd")]);
    let hash = bcrypt::hash("word", 4).unwrap();
    let routes = format!(
        "[[site.route]]\npath = '/run/'\ncgi = 'root'\nenv = {{ MODE = 1 }}\n\
         [[site.route]]\npath = '/run/sub/env/private/'\nauth.users.ann = '{hash}'"
    );
    let server = AUTO.run(&site, &routes);
    let mut client = server.connect();
    client.send(
        "POST /run/sub/env/a%20b/?c=%20 HTTP/1.1\r\nHost: example.com:81\r\nContent-Length: 1\r\n\
         Content-Type: a/b\r\nProxy: evil\r\nX-User: 1\r\nX_User: evil\r\nX.User: evil\r\nx-user: 2\r\n\
         X-Forwarded-For: evil\r\nX-Request-Id: evil\r\nCookie: a\r\nCookie: b\r\nConnection: hop\r\n\
         Hop: evil\r\nAuthorization: Bearer t\r\n\r\n.",
    );
    let (reply, root) = (client.reply(), site.root().display().to_string());
    let port = client
        .socket()
        .local_addr()
        .unwrap()
        .as_socket()
        .unwrap()
        .port();
    let text = reply.text();
    let id = text
        .split("HTTP_X_REQUEST_ID=")
        .nth(1)
        .map(|rest| &rest[..32])
        .unwrap();
    let expected = format!(
        "CONTENT_LENGTH=1\nCONTENT_TYPE=a/b\nDOCUMENT_ROOT={root}\nGATEWAY_INTERFACE=CGI/1.1\n\
         HTTP_AUTHORIZATION=Bearer t\nHTTP_COOKIE=a; b\nHTTP_HOST=example.com:81\n\
         HTTP_X_REQUEST_ID={id}\nHTTP_X_USER=1, 2\nMODE=1\nPATH=/usr/local/bin:/usr/bin:/bin\n\
         PATH_INFO=/a b/\nPATH_TRANSLATED={root}/a b/\nQUERY_STRING=c=%20\nREDIRECT_STATUS=200\n\
         REMOTE_ADDR=127.0.0.1\nREMOTE_PORT={port}\nREQUEST_METHOD=POST\nREQUEST_SCHEME=http\n\
         REQUEST_URI=/run/sub/env/a%20b/?c=%20\nSCRIPT_FILENAME={root}/sub/env\n\
         SCRIPT_NAME=/run/sub/env\nSERVER_ADDR=127.0.0.1\nSERVER_NAME=example.com\nSERVER_PORT=81\n\
         SERVER_PROTOCOL=HTTP/1.1\nSERVER_SOFTWARE=highwater/{}\n{root}/sub\n",
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(text, expected);

    let password = "Authorization: Basic YW5uOndvcmQ=";
    let reply = server.ask("GET", "/run/sub/env/private/", password);
    assert!(reply.text().contains("REMOTE_USER=ann\n") && !reply.text().contains("AUTHORIZATION"));
    assert!(
        !server
            .ask("GET", "/run/sub/env", password)
            .text()
            .contains("REMOTE_USER")
    );
}

#[test]
fn a_script_inherits_no_descriptor_and_no_state_of_signals() {
    let site = site_with(&[
        ("fds", "echo; exec ls /proc/self/fd"),
        // A shell would clear its own mask.
        (
            "signals",
            "#!/usr/bin/awk -f\nBEGIN { print; while ((getline <\"/proc/self/status\") > 0) if (/^Sig(Blk|Ign)/) print $2 }",
        ),
    ]);
    // These drivers block signals, and all wait for a process's end in their own way.
    for driver in ["rtsig", "hybrid", "select", "poll", "epoll-level", "uring"] {
        site.write(
            "../site.toml",
            format!(
                "{}driver = '{driver}'\nworkers = 1\nlisten = '127.0.0.1:0'\n[[site]]\n{ROUTE}",
                cgi_user()
            ),
        );
        let mut command = Command::new("sh");
        command.args(["-c", "trap '' QUIT; exec \"$0\" run \"$1\" 7</dev/null"]);
        command
            .arg(highwater().get_program())
            .arg(site.outside("site.toml"));
        let server = Server::spawn(command).ready();
        // The last is the listing's own.
        server.get("/fds").holds("0\n1\n2\n3\n");
        server.get("/signals").holds("0000000000000000\n".repeat(2));
    }
}

#[test]
fn only_executable_files_run_and_none_is_served() {
    let site = site_with(&[
        ("bin/a", "echo; echo ran"),
        ("bin/.hidden", "echo"),
        ("b.cgi", "echo; echo b"),
        ("c.sh", "echo"),
        ("one", "echo; echo $SCRIPT_NAME $PATH_INFO"),
    ]);
    site.write("bin/plain", "#!/bin/sh\necho")
        .link("bin/out", "../c.sh");
    let routes = "[[site.route]]\nfiles = 'root'\ncgi = 'root'\nscript-suffix = '.cgi'\n\
                  [[site.route]]\npath = '/run/'\ncgi = 'root/bin'\n\
                  [[site.route]]\npath = '/program/'\ncgi = 'root/one'";
    let server = AUTO.run(&site, routes);
    server.get("/run/a").holds("ran\n");
    server.get("/b.cgi/x").holds("b\n");
    server.get("/c.sh").holds("#!/bin/sh\necho\n");
    server.get("/program/x/y").holds("/program /x/y\n");
    for target in [
        "/run",
        "/run/",
        "/run/b",
        "/run/plain",
        "/run/.hidden",
        "/run/out",
        "/bin/a",
        "/bin/plain",
        "/one",
        "/c.sh/x.cgi",
    ] {
        server.get(target).is(404);
    }
    fs::set_permissions(site.path("b.cgi"), Permissions::from_mode(0o644)).unwrap();
    server.get("/b.cgi").is(404);
}

fn bodies_pass_both_ways(driver: Driver) {
    let site = site_with(&[
        ("echo", "echo Length: $CONTENT_LENGTH; echo; cat /dev/stdin"),
        ("sized", "echo Content-Length: 2; echo; echo okay"),
        ("none", "echo Status: 204; echo; yes"),
    ]);
    let server = driver.run(&site, ROUTE);
    for len in [0, 100_000, 3_000_000] {
        let body = noise(len);
        post_in_chunks(&server, "/echo", &body)
            .has("length", &len.to_string())
            .holds(&body);
    }
    let mut client = server.connect();
    client
        .ask("HEAD", "/sized", "")
        .is(200)
        .has("content-length", "2");
    client.get("/none").is(204);
    client.get("/sized").holds("ok");
}

#[test]
fn a_local_redirect_passes_the_guards_and_is_not_cached() {
    let site = site_with(&[
        ("bin/to", "echo Location: $QUERY_STRING; echo"),
        ("bin/loop", "echo Location: /run/loop; echo"),
        (
            "bin/show",
            "echo; echo $REQUEST_METHOD $CONTENT_LENGTH $QUERY_STRING",
        ),
    ]);
    site.write("private/a", "secret");
    let routes = format!(
        "headers = {{ Link = 'once' }}\n[[site.route]]\nfiles = 'root'\n\
         [[site.route]]\npath = '/private/'\nauth.users.ann = '{}'\n\
         [[site.route]]\npath = '/run/'\ncgi = 'root/bin'\ncache = true\ncache-lifetime = '1h'",
        bcrypt::hash("word", 4).unwrap()
    );
    let server = AUTO.run(&site, &routes);
    server
        .get("/run/to?/hello.txt")
        .is(200)
        .has("link", "once")
        .lacks("cache-status")
        .holds("hello");
    server
        .ask(
            "GET",
            "/run/to?/private/a",
            "Authorization: Basic YW5uOndvcmQ=",
        )
        .holds("secret");
    server.get("/run/to?/private/a").is(401);
    post_in_chunks(&server, "/run/to?/run/show?a", b"body").holds("GET a\n");
    server
        .get("/run/to?http://example.com/")
        .is(302)
        .has("location", "http://example.com/");
    server.get("/run/loop").is(502);
}

fn a_script_that_fails_is_named_and_gives_its_place_back(driver: Driver) {
    let cases = [
        (
            "mute",
            "echo oops >/dev/stderr; exit 3",
            "mute: ended with status 3",
        ),
        ("headless", "echo hello", "not a field"),
        ("endless", "yes A: b", "larger than"),
        ("crash", "kill -KILL $$", "crash: ended by signal 9"),
        (
            "lost",
            "#!/no/such/interpreter",
            "lost: it, or the interpreter",
        ),
    ];
    let mut scripts = Vec::from(cases.map(|(name, text, _)| (name, text)));
    scripts.push(("late", "echo; printf start; echo $$ >pid; exec sleep 600"));
    scripts.push(("short", "printf 'Content-Length: 9\\n\\nab'"));
    let site = site_with(&scripts);
    let server = driver.run_with(
        &site,
        ADMIN,
        &format!("{ROUTE}max-in-flight = 1\nmax-processes = 1"),
    );
    for (name, _, cause) in cases {
        server.get(&format!("/{name}")).is(502);
        logs(&server, cause);
    }
    logs(&server, "mute: oops\n");
    let mut client = server.connect();
    let status = client.send(request("GET", "/short", "")).head().status;
    assert!(status == 502 || client.rest_until_cut() == b"ab");
    logs(&server, "before it was complete");

    let mut client = server.begin_download("/late");
    assert_eq!([client.line(), client.line()], ["5", "start"]);
    let pid = rustix::process::Pid::from_raw(written(&site, "pid").parse().unwrap()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    assert!(client.rest_until_cut().is_empty());
    shows(&server, "in_flight", 0);
}

fn a_script_that_overstays_is_killed_with_its_group(driver: Driver) {
    let family = "sleep 600 & echo $$ $! >$QUERY_STRING";
    let site = site_with(&[
        ("silent", &format!("{family}; wait")),
        ("parent", family),
        ("answered", &format!("echo; exec >&-; {family}; wait")),
        (
            "events",
            &format!("{family}; echo Content-Type: text/event-stream; echo; wait"),
        ),
    ]);
    let server = driver.run(
        &site,
        &format!("{ROUTE}response-timeout = '1s'\nrun-timeout = '2s'"),
    );
    let cases = [
        ("silent", 504),
        ("parent", 504),
        ("answered", 200),
        ("events", 200),
    ];
    let clients = cases.map(|(name, _)| {
        let mut client = server.connect();
        client.send(request("GET", &format!("/{name}?{name}.pids"), ""));
        client
    });
    for ((name, status), mut client) in cases.into_iter().zip(clients) {
        client.head().is(status);
        let pids = written(&site, &format!("{name}.pids"));
        let (script, child) = pids.split_once(' ').unwrap();
        eventually(name, || !exists(script) && !runs(child));
        if name == "events" {
            assert!(client.rest_until_cut().is_empty());
        }
    }
    logs(&server, "longer than the run timeout");
}

fn processes_are_limited_even_when_they_hold_no_place(driver: Driver) {
    let site = site_with(&[
        (
            "stream",
            "echo $$ >pid; echo; while echo more; do sleep 0.02; done",
        ),
        ("quick", "echo"),
    ]);
    let server = driver.run_with(
        &site,
        ADMIN,
        &format!("{ROUTE}max-processes = 1\nqueue-timeout = '20ms'"),
    );
    let client = server.begin_download("/stream");
    is_refused(&server.get("/quick"));
    vanish(client);
    let pid = written(&site, "pid");
    eventually("it is reaped", || !exists(&pid));
    server.get("/quick").is(200);
}

#[test]
fn a_script_keeps_its_place_after_its_client_has_left_and_ends_with_the_server() {
    let site = site_with(&[("slow", "echo $$ >pid; exec sleep 600")]);
    let settings = "workers = 1\naccess-log = '-'\naccess-log-format = 'json'";
    let mut server = AUTO.run_with(
        &site,
        settings,
        &format!("{ROUTE}max-in-flight = 1\nqueue-timeout = '20ms'"),
    );
    let mut client = server.connect();
    client.send(request("GET", "/slow", ""));
    let pid = written(&site, "pid");
    vanish(client);
    is_refused(&server.get("/slow"));
    server.stop();
    assert!(!exists(&pid));
    let log = server.stdout();
    assert!(
        log.contains(&format!(r#""backend":"cgi:{}""#, site.root().display()))
            && log.contains("queue_wait"),
        "{log}"
    );
}

#[test]
fn a_body_that_cannot_be_stored_gets_503() {
    let site = site_with(&[("a", "echo; wc -c")]);
    site.write(
        "../site.toml",
        format!("{}listen = '127.0.0.1:0'\n[[site]]\n{ROUTE}", cgi_user()),
    );
    let mut command = highwater();
    command
        .arg("run")
        .arg(site.outside("site.toml"))
        .env("TMPDIR", site.outside("none"));
    let server = Server::spawn(command).ready();
    post_in_chunks(&server, "/a", &noise(100_000)).holds("100000\n");
    post_in_chunks(&server, "/a", &noise(140_000))
        .is(503)
        .has("retry-after", "1");
    logs(&server, "none: No such file");
}

#[test]
fn a_body_past_the_limit_on_a_files_size_gets_503() {
    let site = site_with(&[("a", "echo; wc -c")]);
    for model in ["model = 'event'", "model = 'prefork'"] {
        let server = run_under("prlimit --fsize=100000", &site, model, ROUTE);
        post_in_chunks(&server, "/a", &noise(140_000)).is(503);
        logs(&server, "File too large");
    }
}

#[test]
fn signals_that_the_server_was_started_without_are_restored() {
    let site = site_with(&[("crash", "kill -KILL $$")]);
    let mut server = run_under("env --ignore-signal=CHLD --block-signal", &site, "", ROUTE);
    server.get("/crash").is(502);
    logs(&server, "crash: ended by signal 9");
    server.stop();
}

#[test]
fn descriptors_are_set_aside_for_bodies_and_scripts() {
    let site = Site::new();
    let fastcgi = "[[site.route]]\nfastcgi = 'unix:absent'\nscripts = 'root'";
    let inherited = format!("{ROUTE}[[site.route]]\npath = '/a/'\nheaders = {{ A = 'b' }}");
    let proxy = "[[site.route]]\nproxy = 'unix:absent'";
    let cases = [
        (ROUTE, 2, 64 * 4),
        (&inherited, 2, 64 * 4),
        (fastcgi, 3, 0),
        (proxy, 3, 0),
    ];
    for (route, for_connection, for_scripts) in cases {
        let server = run_under("prlimit --nofile=1000", &site, "max-conns = 900", route);
        let said = server.stderr();
        let allowed = said.split("allows only ").nth(1).unwrap().split(' ').next();
        let needed = allowed.unwrap().parse::<usize>().unwrap() * for_connection + for_scripts;
        assert!((800..1000).contains(&needed), "{said}");
    }
}

#[test]
fn an_http2_client_is_served() {
    let site = site_with(&[(
        "a",
        "echo; echo $SERVER_PROTOCOL $CONTENT_LENGTH $HTTP_COOKIE; cat",
    )]);
    let (server, body) = (AUTO.run(&site, ROUTE), noise(500_000));
    site.write("../body", &body);
    let output = Command::new("nghttp")
        .args("--no-content-length -H cookie:a=1 -H cookie:b=2 -d".split(' '))
        .arg(site.outside("body"))
        .arg(format!("http://{}/a", server.address()))
        .output();
    assert!(output.unwrap().stdout == [b"HTTP/2.0 500000 a=1; b=2\n", &body[..]].concat());
}

#[test]
fn saturation_is_noticed_with_no_limit_set() {
    let site = site_with(&[("a", "sleep 0.005; echo")]);
    let route = "[[site.route]]\ncgi = 'root/a'\nmax-processes = 2";
    let server = AUTO.run_with(&site, "workers = 1\nadmission = false", route);
    // Either its learnt limit or its number of processes may be reached first.
    saturate(&server, &site.path("a").display().to_string());
}

#[test]
fn a_burst_is_served_in_every_model() {
    let site = site_with(&[("a", "echo; echo $QUERY_STRING")]);
    for model in ["event", "thread-pool", "thread-per-conn", "prefork", "fork"] {
        let server = AUTO.run_with(
            &site,
            &format!("model = '{model}'"),
            &format!("{ROUTE}max-processes = 4"),
        );
        let mut clients = Vec::from_iter((0..12).map(|_| server.connect()));
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(request("GET", &format!("/a?{index}"), "Connection: close"));
        }
        for (index, mut client) in clients.into_iter().enumerate() {
            client.reply().holds(format!("{index}\n"));
        }
    }
}

#[test]
fn scripts_run_inside_the_sandbox() {
    let site = site_with(&[(
        "a",
        "echo; wc -c; echo >/dev/null && ls /var 2>&1 | grep -c denied",
    )]);
    let server = AUTO.run_with(&site, "sandbox = true\nworkers = 1", ROUTE);
    let reply = post_in_chunks(&server, "/a", &noise(500_000));
    reply.holds(match server.stderr().contains("no Landlock") {
        true => "500000\n0\n",
        false => "500000\n1\n",
    });
}

#[test]
fn a_local_redirect_stays_on_the_site_that_the_target_named() {
    let site = site_with(&[
        ("bin/to", "echo Location: /run/show; echo"),
        ("bin/show", "echo; echo -n $HTTP_HOST"),
    ]);
    let routes = "[[site.route]]\npath = '/run/'\ncgi = 'root/bin'\ncache = true";
    let server = AUTO.run(&site, routes);
    server.get("http://named/run/to").is(200).holds("named");
}

#[test]
fn a_script_has_ended_before_its_slow_client_has_read() {
    let site = site_with(&[("a", "echo $$ >pid; echo; head -c 30000000 /dev/zero")]);
    let server = AUTO.run(&site, ROUTE);
    let mut client = server.connect();
    client.send(request("GET", "/a", ""));
    let pid = written(&site, "pid");
    eventually("it has ended", || !exists(&pid));
    client.reply().holds(vec![0; 30_000_000]);
}

#[test]
fn scripts_run_as_root_only_if_the_configuration_says_so() {
    let site = site_with(&[("a", "echo; id -u")]);
    let start = |settings: &str, routes: &str| {
        let text = format!("listen = '127.0.0.1:0'\nworkers = 1\n{settings}\n[[site]]\n{routes}");
        site.write("../site.toml", text);
        let mut command = Command::new("unshare");
        command.arg("-r").arg(highwater().get_program());
        command.arg("run").arg(site.outside("site.toml"));
        Server::spawn(command)
    };
    start("user = 'root'", ROUTE).ready().get("/a").holds("0\n");
    let without_scripts = start("", "[[site.route]]\nrespond = 'fixed'").ready();

    let mut refused = start("", ROUTE);
    assert!(!refused.wait().success());
    logs(&refused, "would run as root (set `user`");

    without_scripts.signal(rustix::process::Signal::HUP);
    logs(&without_scripts, "would run as root");
    without_scripts.get("/a").holds("fixed");
}
