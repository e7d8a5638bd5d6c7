//! In front of real programs, over Unix sockets and TLS.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, iter};

use rustix::process::Signal;

use crate::harness::{Server, Site, eventually, highwater, noise, request};
use crate::stage::{Driver, logs, post_in_chunks};

on_both_drivers! {
    nginx_is_reached,
    gunicorn_is_reached,
    a_websocket_outlives_a_reload,
    a_tls_back_end_is_verified,
}

pub const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proxy");
/// Debian's, which has its packages.
pub const PYTHON: &str = "/usr/bin/python3";

/// Ends the program's children too.
pub struct Program(Server);

impl Program {
    pub fn listening(socket: &Path, words: &[&str]) -> Self {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(HERE)
            .env("PYTHONDONTWRITEBYTECODE", "1");
        let program = Self(Server::spawn(command));
        eventually("the program listens", || {
            UnixStream::connect(socket).is_ok()
        });
        program
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        for pid in self.0.processes() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

fn nginx_is_reached(driver: Driver) {
    let site = Site::new();
    let (socket, file, body) = (
        site.outside("app"),
        site.outside("nginx.conf"),
        noise(3_000_000),
    );
    site.write("large", &body)
        .write("directory/index.html", "a".repeat(9000));
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = kinds.map(|kind| format!("{kind}_temp_path tmp;")).concat();
    let text = format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{}}
         http {{ {temporary} access_log off; gzip on; keepalive_requests 3; server {{ listen unix:{}; root root; }} }}",
        socket.display()
    );
    fs::write(&file, text).unwrap();
    let prefix = site.outside("");
    let words = [
        "nginx",
        "-e",
        "stderr",
        "-p",
        prefix.to_str().unwrap(),
        "-c",
        file.to_str().unwrap(),
    ];
    let _nginx = Program::listening(&socket, &words);
    let proxy = driver.proxy(&format!("unix:{}", socket.display()));
    let mut client = proxy.connect();
    for _ in 0..3 {
        let tag = client.get("/large").is(200).holds(&body).etag();
        client
            .ask("GET", "/large", &format!("If-None-Match: {tag}"))
            .is(304);
        client
            .ask("GET", "/large", "Range: bytes=5-9")
            .is(206)
            .holds(&body[5..10]);
        client
            .ask("HEAD", "/large", "")
            .has("content-length", "3000000");
        client.get("/directory").is(301);
        // nginx compresses nothing for a request that has a Via field.
        client
            .ask("GET", "/directory/", "Accept-Encoding: gzip")
            .has("content-encoding", "gzip");
    }
}

fn gunicorn_is_reached(driver: Driver) {
    let site = Site::new();
    let socket = site.outside("app");
    let address = format!("unix:{}", socket.display());
    let _gunicorn = Program::listening(
        &socket,
        &[PYTHON, "-m", "gunicorn", "-b", &address, "application"],
    );
    let proxy = driver.proxy(&address);
    let mut client = proxy.connect();
    client.send(
        request("POST", "/a%2Fb?c", "Transfer-Encoding: chunked\nCookie: d")
            + "3\r\nabc\r\n0\r\n\r\n",
    );
    client.reply().holds("POST /a%2Fb?c ba7816bf 127.0.0.1 d");
    client
        .send(request("PUT", "/", "Content-Length: 1000000"))
        .send(Vec::from_iter(iter::repeat_n(b'a', 1_000_000)));
    client.reply().holds("PUT / cdc76e5c 127.0.0.1 None");
}

fn a_websocket_outlives_a_reload(driver: Driver) {
    let site = Site::new();
    let socket = site.outside("app");
    let _echo = Program::listening(
        &socket,
        &[PYTHON, "websocket.py", "serve", socket.to_str().unwrap()],
    );
    let proxy = driver.run(&site, "[[site.route]]\nproxy = 'unix:app'");
    let mut asker = Command::new(PYTHON)
        .args(["websocket.py", "ask", &format!("ws://{}/", proxy.address())])
        .current_dir(HERE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut echoes = BufReader::new(asker.stdout.take().unwrap()).lines();
    let mut say = |word| {
        writeln!(asker.stdin.as_ref().unwrap(), "{word}").unwrap();
        assert_eq!(echoes.next().unwrap().unwrap(), word);
    };
    say("before");
    proxy.signal(Signal::HUP);
    logs(&proxy, "reloaded");
    say("after");
    assert!(asker.wait().unwrap().success());
}

fn a_tls_back_end_is_verified(driver: Driver) {
    let (site, body) = (Site::new(), noise(600_000));
    site.write("large", &body);
    let (cert, key) = (site.outside("cert.pem"), site.outside("key.pem"));
    let mut trusted = Vec::new();
    for _ in 0..2 {
        let made = rcgen::generate_simple_self_signed(["app.test".into()]).unwrap();
        fs::write(&cert, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        trusted.push(site.outside(&format!("{}.pem", trusted.len())));
        fs::copy(&cert, trusted.last().unwrap()).unwrap();
    }
    let mut command = highwater();
    command
        .args(["serve", "--listen", "127.0.0.1:0", "--workers", "1"])
        .arg(site.root());
    command
        .arg("--tls-cert")
        .arg(&cert)
        .arg("--tls-key")
        .arg(&key);
    let back_end = Server::spawn(command).ready();
    let said = back_end.stderr();
    let url = said
        .split_whitespace()
        .find(|word| word.starts_with("https://"))
        .unwrap();
    let [stranger, own] = [0, 1].map(|index| format!("--backend-ca {}", trusted[index].display()));
    for flags in [
        "--backend-name app.test",
        &own,
        &format!("{stranger} --backend-name app.test"),
    ] {
        let proxy = driver.proxy(&format!("{url} {flags}"));
        proxy.get("/large").is(502);
        logs(&proxy, "certificate");
    }
    for flags in [
        "--backend-insecure",
        &format!("{own} --backend-name app.test"),
    ] {
        let proxy = driver.proxy(&format!("{url} {flags}"));
        proxy.get("/large").holds(&body);
        proxy.get("/hello.txt").holds("hello");
    }
    let proxy = driver.proxy(&format!("{url} {own} --backend-name app.test --sandbox"));
    proxy.signal(Signal::HUP);
    logs(&proxy, "reloaded");
}

/// One synchronous worker, so that any request which occupies it stops the site.
fn before_django(site: &Site) -> (Server, Program) {
    let socket = site.outside("app");
    let address = format!("unix:{}", socket.display());
    let words = [PYTHON, "-m", "gunicorn", "-b", &address, "django_site"];
    let gunicorn = Program::listening(&socket, &words);
    (Driver("auto").proxy(&address), gunicorn)
}

#[test]
fn django_gets_every_body_that_came_without_a_length() {
    let site = Site::new();
    let (proxy, _gunicorn) = before_django(&site);
    let million = vec![b'a'; 1_000_000];
    post_in_chunks(&proxy, "/", &million).holds("1000000 cdc76e5c");

    let mut client = proxy.connect();
    client.send(request("POST", "/", "Transfer-Encoding: chunked") + "1\r\na\r\n");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    client.send("2\r\nbc\r\n0\r\nSum: 1\r\n\r\n");
    client.reply().holds("3 ba7816bf");

    site.write("../body", &million);
    let over_http2 = Command::new("nghttp")
        .args(["--no-content-length", "-d"])
        .arg(site.outside("body"))
        .arg(format!("http://{}/", proxy.address()))
        .output();
    assert_eq!(over_http2.unwrap().stdout, b"1000000 cdc76e5c");
}

#[test]
fn slow_clients_occupy_no_gunicorn_worker() {
    let site = Site::new();
    let (proxy, _gunicorn) = before_django(&site);
    let half = vec![b'a'; 500_000];
    let mut uploads = [(); 2].map(|()| proxy.connect());
    for client in &mut uploads {
        client
            .send(request("POST", "/", "Content-Length: 1000000"))
            .send(&half);
    }
    let mut downloads = [(); 2].map(|()| proxy.begin_download("/large"));
    proxy.get("/").holds("0 e3b0c442");
    for client in &mut uploads {
        client.send(&half).reply().holds("1000000 cdc76e5c");
    }
    assert!(downloads[0].bytes(20_000_000) == vec![b'x'; 20_000_000]);
}

#[test]
fn django_passes_a_health_check_that_has_its_host() {
    let site = Site::new();
    let (socket, log) = (site.outside("app"), site.outside("log"));
    let address = format!("unix:{}", socket.display());
    let words = format!(
        "{PYTHON} -m gunicorn -b {address} -e ALLOWED_HOST=shop.test --access-logfile {} django_site",
        log.display()
    );
    let _gunicorn = Program::listening(&socket, &Vec::from_iter(words.split(' ')));
    let route = |name| format!("[[site.route]]\nproxy = '{address}'\nhealth-path = '/?{name}'\n");
    let routes = [
        route("unnamed"),
        "[[site]]\nhosts = ['*.shop.test', 'shop.test']\n".into(),
        route("named").replace("proxy =", "max-in-flight = 5\nproxy ="),
        "[[site]]\nhosts = ['other.test']\n".into(),
        route("given") + "max-in-flight = 6\nhealth-host = 'shop.test'\nrequest-headers.Host = 'x'",
    ];
    let _proxy = Driver("auto").run(&site, &routes.concat());
    let _flags = Driver("auto").proxy(&format!(
        "{address} --health-path /?flag --health-host shop.test:443"
    ));
    for (name, status) in [
        ("unnamed", 400),
        ("named", 200),
        ("given", 200),
        ("flag", 200),
    ] {
        let line = format!("GET /?{name} HTTP/1.1\" {status} ");
        eventually(&line, || fs::read_to_string(&log).unwrap().contains(&line));
    }
}
