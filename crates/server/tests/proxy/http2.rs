//! Back ends that speak HTTP/2: grpcio, nginx, and one whose frames the test writes.

use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::frames::*;
use crate::harness::{Client, Server, Site, eventually, highwater, noise, request};
use crate::programs::{HERE, PYTHON, Program};
use crate::stage::{Driver, Script, hear, logs, post_in_chunks, vanish};

on_both_drivers! {
    all_four_kinds_of_grpc_call_pass,
    nginx_is_reached_while_it_closes_its_connections,
    a_refused_stream_is_repeated_with_its_body,
    a_refused_stream_is_repeated_however_much_of_its_body_had_arrived,
    a_client_that_leaves_cancels_its_stream,
    a_broken_response_never_looks_complete,
    an_unread_response_holds_back_no_other,
    a_back_end_without_http2_is_named,
    a_tls_back_end_without_http2_gets_a_length,
    health_is_checked_over_http2,
    a_frozen_back_end_is_ejected_though_every_client_leaves,
    a_failed_upgrade_ejects_no_http2_back_end,
}

const STATUS_200: u8 = 0x88;

/// Writes a key and a certificate for `app.test`, and returns their paths.
fn certify(site: &Site) -> [String; 2] {
    let made = rcgen::generate_simple_self_signed(["app.test".into()]).unwrap();
    [
        ("key", made.signing_key.serialize_pem()),
        ("cert", made.cert.pem()),
    ]
    .map(|(name, text)| {
        fs::write(site.outside(name), text).unwrap();
        site.outside(name).display().to_string()
    })
}

/// For a program that cannot say which port it was given.
fn free_address() -> String {
    TcpListener::bind("127.0.0.3:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

fn all_four_kinds_of_grpc_call_pass(driver: Driver) {
    let site = Site::new();
    let ([key, cert], ready) = (certify(&site), site.outside("ready"));
    let (socket, address) = (
        format!("unix:{}", site.outside("app").display()),
        free_address(),
    );
    let (arguments, route) = match driver.0 {
        "uring" => (vec![&*socket], format!("proxy = 'h2c://{socket}'")),
        _ => (
            vec![&*address, &key, &cert],
            format!("proxy = 'https://{address}'\nbackend-ca = 'cert'\nbackend-name = 'app.test'"),
        ),
    };
    let variable = format!("READY=unix:{}", ready.display());
    let words = [
        vec!["env", &variable, PYTHON, "grpc_peer.py", "serve"],
        arguments,
    ]
    .concat();
    let _server = Program::listening(&ready, &words);
    let routes = format!(
        "[[site.route]]\n{route}\nmax-body-size = '4MB'\n[[site.route]]\npath = '/limited/'\nrespond = ''\nstatus = 503"
    );
    let proxy = driver.run(&site, &routes);
    let mut client = Command::new("timeout");
    client.args([
        "120",
        PYTHON,
        "-B",
        "grpc_peer.py",
        "call",
        &proxy.address().to_string(),
    ]);
    let output = client.current_dir(HERE).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn nginx_is_reached_while_it_closes_its_connections(driver: Driver) {
    let (site, body) = (Site::new(), noise(3_000_000));
    site.write("large", &body).write("directory/index.html", "");
    let socket = site.outside("app");
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = kinds.map(|kind| format!("{kind}_temp_path tmp;")).concat();
    let text = format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{}}
         http {{ {temporary} access_log off; keepalive_requests 5; client_max_body_size 0;
             server {{ listen unix:{} http2; root root; absolute_redirect off; dav_methods PUT; }} }}",
        socket.display()
    );
    fs::write(site.outside("nginx.conf"), text).unwrap();
    let prefix = site.outside("");
    let words = [
        "nginx",
        "-e",
        "stderr",
        "-p",
        prefix.to_str().unwrap(),
        "-c",
        "nginx.conf",
    ];
    let _nginx = Program::listening(&socket, &words);
    let proxy = driver.proxy(&format!("h2c://unix:{}", socket.display()));
    thread::scope(|scope| {
        for name in ["/a", "/b", "/c"] {
            let (proxy, body) = (&proxy, &body);
            scope.spawn(move || {
                let mut client = proxy.connect();
                let tag = client.get("/large").is(200).holds(body).etag();
                client
                    .ask("GET", "/large", &format!("If-None-Match: {tag}"))
                    .is(304);
                client
                    .ask("HEAD", "/large", "")
                    .has("content-length", "3000000");
                client
                    .get("/directory")
                    .is(301)
                    .has("location", "/directory/");
                client.send(request("PUT", name, "Content-Length: 3000000"));
                client.send(body).reply().is(201);
                client.get(name).holds(body);
            });
        }
    });
}

/// Accepts the proxy's connection, and exchanges prefaces.
fn accept(script: &Script) -> Client {
    let mut back_end = script.accept();
    back_end.send(frame(SETTINGS, 0, 0, &[])).bytes(24);
    back_end
}

/// Skips to the next frame of this kind.
fn expect(back_end: &mut Client, kind: u8) -> Frame {
    loop {
        let header = back_end.bytes(9);
        let payload =
            back_end.bytes(u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize);
        if header[3] == kind {
            let stream = u32::from_be_bytes(header[5..].try_into().unwrap());
            return Frame {
                kind,
                flags: header[4],
                stream,
                payload,
            };
        }
    }
}

fn answer(stream: u32, fields: &[(&str, &str)], content: &[u8], flags: u8) -> Vec<u8> {
    let head = [&[STATUS_200], &block(fields)[..]].concat();
    [
        frame(HEADERS, END_HEADERS, stream, &head),
        frame(DATA, flags, stream, content),
    ]
    .concat()
}

fn before_frames(driver: Driver, flags: &str) -> (Server, Script) {
    let script = Script::new();
    (
        driver.proxy(&format!("h2c://{} {flags}", script.address())),
        script,
    )
}

fn a_refused_stream_is_repeated_with_its_body(driver: Driver) {
    let (proxy, script) = before_frames(driver, "");
    let mut client = proxy.connect();
    client.send(request("POST", "/", "Content-Length: 6") + "abc");
    let mut closing = accept(&script);
    assert_eq!(expect(&mut closing, DATA).payload, b"abc");
    closing.send(frame(GOAWAY, 0, 0, &[0; 8]));
    let mut back_end = accept(&script);
    assert_eq!(expect(&mut back_end, DATA).payload, b"abc");
    client.send("def");
    assert_eq!(expect(&mut back_end, DATA).payload, b"def");
    back_end.send(answer(1, &[], b"ok", END_STREAM));
    client.reply().holds("ok");

    // One that the back end may have acted on is not.
    client.send(request("POST", "/", ""));
    expect(&mut back_end, HEADERS);
    drop(back_end);
    client.reply().is(502);
    script.has_no_caller(&proxy);
}

fn a_refused_stream_is_repeated_however_much_of_its_body_had_arrived(driver: Driver) {
    let ((proxy, script), body) = (before_frames(driver, ""), noise(400_000));
    let mut client = proxy.connect();
    // Reads the body up to `len`, from a window that is just as wide.
    let receive = |back_end: &mut Client, len: usize| {
        let more = (len as u32 - 65_535).to_be_bytes();
        expect(back_end, HEADERS);
        back_end.send([0, 1].map(|id| frame(WINDOW_UPDATE, 0, id, &more)).concat());
        let mut received = Vec::new();
        while received.len() < len {
            received.extend(expect(back_end, DATA).payload);
        }
        assert!(received == body[..len]);
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            client.send(request("PUT", "/", "Content-Length: 400000"));
            client.send(&body).reply().holds("ok");
        });
        let mut closing = accept(&script);
        receive(&mut closing, 131_000);
        closing.send(frame(GOAWAY, 0, 0, &[0; 8]));
        let mut back_end = accept(&script);
        receive(&mut back_end, body.len());
        back_end.send(answer(1, &[], b"ok", END_STREAM));
        back_end
    });
}

fn a_client_that_leaves_cancels_its_stream(driver: Driver) {
    let (proxy, script) = before_frames(driver, "");
    let mut client = proxy.connect();
    client.send(request("GET", "/", ""));
    let mut back_end = accept(&script);
    let stream = expect(&mut back_end, HEADERS).stream;
    vanish(client);
    let reset = expect(&mut back_end, RST_STREAM);
    assert_eq!((reset.stream, &reset.payload[..]), (stream, &CANCEL[..]));
}

fn a_broken_response_never_looks_complete(driver: Driver) {
    let internal_error = frame(RST_STREAM, 0, 1, &[0, 0, 0, 2]);
    for frames in [
        answer(1, &[("content-length", "9")], b"short", END_STREAM),
        answer(1, &[("content-length", "2")], b"long", END_STREAM),
        answer(1, &[("x", "a\r\nset-cookie: b")], b"", END_STREAM),
        [answer(1, &[], b"part", 0), internal_error].concat(),
    ] {
        let (proxy, script) = before_frames(driver, "");
        let mut client = proxy.connect();
        // Only an answer in gRPC may end with a status in place of a failure.
        client.send(request("POST", "/", "Content-Type: application/grpc"));
        let mut back_end = accept(&script);
        expect(&mut back_end, HEADERS);
        back_end.send(frames);
        client.reply().is(502);
    }
}

fn an_unread_response_holds_back_no_other(driver: Driver) {
    let (site, body) = (Site::new(), noise(40_000_000));
    site.write("large", &body);
    let mut command = highwater();
    command
        .args(["serve", "--listen", "127.0.0.1:0", "--workers", "1"])
        .arg(site.root());
    let back_end = Server::spawn(command).ready();
    let route = format!("[[site.route]]\nproxy = 'h2c://{}'", back_end.address());
    let proxy = driver.run_with(&site, "workers = 1\nspool-size = 0", &route);
    let mut slow = proxy.begin_download("/large");
    proxy.get("/large").holds(&body);
    assert!(slow.bytes(body.len()) == body);
}

fn a_back_end_without_http2_is_named(driver: Driver) {
    let (proxy, script) = before_frames(driver, "");
    let mut client = proxy.connect();
    client.send(request("GET", "/", ""));
    let mut back_end = script.accept();
    hear(&mut back_end);
    back_end.send("HTTP/1.1 400 Bad Request\r\n\r\n");
    client.reply().is(502);
    logs(&proxy, "does not speak HTTP/2");
}

fn a_tls_back_end_without_http2_gets_a_length(driver: Driver) {
    let site = Site::new();
    let ([key, cert], address, ready) = (certify(&site), free_address(), site.outside("ready"));
    let socket = format!("unix:{}", ready.display());
    let words = [
        PYTHON,
        "-m",
        "gunicorn",
        "--keyfile",
        &key,
        "--certfile",
        &cert,
    ];
    let words = [&words[..], &["-b", &address, "-b", &socket, "django_site"]].concat();
    let _gunicorn = Program::listening(&ready, &words);
    let proxy = driver.proxy(&format!("https://{address} --backend-insecure"));
    for _ in 0..2 {
        let reply = post_in_chunks(&proxy, "/", &noise(200_000));
        assert!(reply.text().starts_with("200000"), "{}", reply.text());
    }
}

fn health_is_checked_over_http2(driver: Driver) {
    let (proxy, script) = before_frames(driver, "--health-path /healthz");
    let mut back_end = accept(&script);
    let head = expect(&mut back_end, HEADERS);
    assert!(head.payload.windows(8).any(|it| it == b"/healthz"));
    let status = block(&[(":status", "503")]);
    back_end.send(frame(
        HEADERS,
        END_HEADERS | END_STREAM,
        head.stream,
        &status,
    ));
    logs(&proxy, "its health check failed: status 503");
}

fn a_frozen_back_end_is_ejected_though_every_client_leaves(driver: Driver) {
    let (proxy, script) = before_frames(driver, "--connect-timeout 1s");
    let mut client = proxy.connect();
    client.send(request("GET", "/", ""));
    let mut back_end = accept(&script);
    expect(&mut back_end, HEADERS);
    back_end.send(answer(1, &[], b"ok", END_STREAM));
    client.reply().holds("ok");
    eventually("it is ejected", || {
        let mut impatient = proxy.connect();
        impatient.send(request("GET", "/", ""));
        thread::sleep(Duration::from_millis(200));
        vanish(impatient);
        proxy.stderr().contains("is down")
    });
}

fn a_failed_upgrade_ejects_no_http2_back_end(driver: Driver) {
    let (proxy, script) = before_frames(driver, "");
    script.answer_all(|_| "\0\0\0\r\n\r\n".into());
    for _ in 0..5 {
        proxy
            .ask("GET", "/", "Connection: upgrade\nUpgrade: websocket")
            .is(502);
    }
    logs(&proxy, "malformed");
    assert!(!proxy.stderr().contains("is down"), "{}", proxy.stderr());
}
