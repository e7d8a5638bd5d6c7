//! Bodies that are held in memory and on disk, so that a slow client occupies no back end.

use std::fs;
use std::thread;

use crate::harness::{Client, Server, Site, eventually, highwater, noise, request};
use crate::stage::{Driver, OK, Script, begin, hear, logs, post_in_chunks, shows};

on_both_drivers! {
    a_back_end_is_done_before_its_client_has_read,
    past_the_bound_a_back_end_waits_and_nothing_is_lost,
    no_byte_waits_for_the_rest_of_its_response,
    a_spooled_request_can_be_sent_again,
}

const MIB: usize = 1 << 20;

/// The sizes of the server's open files that have no name.
pub fn spool_files(server: &Server) -> Vec<u64> {
    let has_no_name = |link: &_| {
        fs::read_link(link).is_ok_and(|to| {
            let to = to.to_string_lossy();
            to.ends_with("(deleted)") && !to.starts_with("/memfd:")
        })
    };
    let files = server.descriptors().filter(has_no_name);
    files
        .filter_map(|link| Some(fs::metadata(link).ok()?.len()))
        .collect()
}

fn start(driver: Driver, settings: &str, keys: &str) -> (Server, Script, Site) {
    let (site, script) = (Site::new(), Script::new());
    let settings = format!("workers = 1\nadmin = '127.0.0.1:0'\n{settings}");
    let route = format!("[[site.route]]\nproxy = '{}'\n{keys}", script.url());
    (driver.run_with(&site, &settings, &route), script, site)
}

fn head_of(len: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {len}\r\n\r\n")
}

fn a_back_end_is_done_before_its_client_has_read(driver: Driver) {
    let (proxy, script, _site) = start(driver, "sandbox = true", "max-in-flight = 1");
    let (body, before) = (noise(30 * MIB), proxy.heap_bytes());
    let (mut slow, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(head_of(body.len())).send(&body);
    shows(&proxy, "in_flight", 0);
    assert_eq!(spool_files(&proxy).len(), 1);
    assert!(proxy.heap_bytes() < before + (8 << 20));
    slow.reply().holds(&body);
    eventually("the file is closed", || spool_files(&proxy).is_empty());

    // The same connection is used again, and a client that leaves frees its file too.
    slow.send(request("GET", "/", ""));
    hear(&mut back_end);
    back_end.send(head_of(body.len())).send(&body);
    drop(slow);
    eventually("the file is closed", || spool_files(&proxy).is_empty());
}

fn past_the_bound_a_back_end_waits_and_nothing_is_lost(driver: Driver) {
    let (proxy, script, _site) = start(driver, "spool-size = '2MiB'", "");
    let body = noise(24 * MIB);
    thread::scope(|scope| {
        let mut clients = Vec::new();
        for _ in 0..3 {
            let (client, mut back_end) = begin(&proxy, &script, "GET", "");
            let body = &body;
            scope.spawn(move || _ = back_end.send(head_of(body.len())).send(body));
            clients.push(client);
        }
        let spooled = || spool_files(&proxy).iter().sum::<u64>();
        eventually("the spool is full", || spooled() == 2 * MIB as u64);
        for client in &mut clients {
            client.head().is(200);
            for part in body.chunks(MIB) {
                assert!(client.bytes(MIB) == part);
                assert!(spool_files(&proxy).iter().all(|&len| len <= MIB as u64));
            }
        }
    });
}

fn no_byte_waits_for_the_rest_of_its_response(driver: Driver) {
    for keys in ["", "cache = true"] {
        let (proxy, script, _site) = start(driver, "", keys);
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
        back_end.send("HTTP/1.1 200 OK\r\nCache-Control: max-age=99\r\nContent-Length: 3\r\n\r\n");
        client.head().is(200).has("content-length", "3");
        for byte in ["a", "b", "c"] {
            back_end.send(byte);
            assert_eq!(client.bytes(1), byte.as_bytes());
        }
        if !keys.is_empty() {
            proxy
                .get("/")
                .has("cache-status", "highwater; hit")
                .holds("abc");
        }
    }
}

fn a_spooled_request_can_be_sent_again(driver: Driver) {
    let (proxy, script, _site) = start(driver, "", "");
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end.send(OK);
    client.reply().is(200);
    let body = noise(MIB + 1);
    client.send(request(
        "PUT",
        "/",
        &format!("Content-Length: {}", body.len()),
    ));
    client.send(&body);
    hear(&mut back_end);
    drop(back_end);
    let mut back_end = script.accept();
    hear(&mut back_end);
    assert!(back_end.bytes(body.len()) == body);
    back_end.send(OK);
    client.reply().holds("ok");
}

/// Expects an upload with a length to arrive whole, and one without to be refused.
fn has_no_room_for_uploads(proxy: &Server, script: &Script) {
    let body = noise(MIB);
    let mut client = proxy.connect();
    thread::scope(|scope| {
        let head = request("POST", "/", &format!("Content-Length: {MIB}"));
        scope.spawn(|| _ = client.send(head).send(&body).reply().holds("ok"));
        let mut back_end: Client = script.accept();
        assert!(hear(&mut back_end).contains(&format!("Content-Length: {MIB}")));
        assert!(back_end.bytes(MIB) == body);
        back_end.send(OK);
    });
    post_in_chunks(proxy, "/", &body[..140_000])
        .is(503)
        .has("retry-after", "1");
}

#[test]
fn an_upload_is_streamed_or_refused_while_others_fill_the_spool() {
    let (proxy, script, _site) = start(Driver("auto"), "spool-size = '1MiB'", "");
    let mut first = proxy.connect();
    first
        .send(request("POST", "/", "Content-Length: 9000000"))
        .send(noise(MIB + 1000));
    eventually("it has filled the quota", || {
        spool_files(&proxy) == [MIB as u64]
    });
    has_no_room_for_uploads(&proxy, &script);
    logs(&proxy, "spool-size");
}

#[test]
fn one_upload_never_takes_more_than_the_spool() {
    let (proxy, script, _site) = start(Driver("auto"), "spool-size = '1MiB'", "");
    let (mut client, body) = (proxy.connect(), noise(MIB + MIB / 4));
    client.send(request("POST", "/", "Transfer-Encoding: chunked") + "900000\r\n");
    client.send(&body).reply().is(413);

    let mut client = proxy.connect();
    client
        .send(request("POST", "/", "Content-Length: 9000000"))
        .send(&body);
    let mut back_end = script.accept();
    crate::stage::hear(&mut back_end);
    assert!(spool_files(&proxy).iter().all(|&len| len <= MIB as u64));
    assert!(back_end.bytes(body.len()) == body);
}

#[test]
fn without_a_temporary_directory_nothing_is_lost() {
    let (site, script) = (Site::new(), Script::new());
    let mut command = highwater();
    command.args(["proxy", "--listen", "127.0.0.1:0", &script.url()]);
    command.env("TMPDIR", site.outside("none"));
    let proxy = Server::spawn(command).ready();
    let body = noise(24 * MIB);
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    thread::scope(|scope| {
        let head = head_of(body.len()).replace("OK", "OK\r\nConnection: close");
        scope.spawn(|| _ = back_end.send(head).send(&body));
        logs(&proxy, "none: No such file");
        client.reply().holds(&body);
    });
    has_no_room_for_uploads(&proxy, &script);
}

#[test]
fn a_spooled_response_that_was_truncated_never_looks_complete() {
    let (proxy, script, _site) = start(Driver("auto"), "", "");
    let body = noise(16 * MIB);
    let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
    back_end
        .send(head_of(body.len() + 1))
        .send(&body)
        .half_close();
    logs(&proxy, "ended before it was complete");
    client.head().is(200);
    assert!(client.rest_until_cut() == body);
}

#[test]
fn unread_responses_share_a_bound_on_memory() {
    const STREAMS: u8 = 90;
    highwater_io::process::raise_descriptor_limit().unwrap();
    let (site, script) = (
        crate::cgi::site_with(&[("cat", "echo; cat")]),
        Script::new(),
    );
    let routes = format!(
        "[[site.route]]\nproxy = '{}'\nmax-in-flight = 90\n[[site.route]]\npath = '/cat'\ncgi = 'root/cat'",
        script.url()
    );
    let settings = "workers = 1\nadmin = '127.0.0.1:0'\nadmission = 'off'";
    let proxy = Driver("auto").run_with(&site, settings, &routes);
    let text = crate::harness::prose("spool").repeat(250_000 / 100)[..250_000].to_owned();
    let reply = head_of(text.len()) + &text;
    script.answer_all(move |_| reply.clone());
    // HTTP/2 clients whose window is zero, so that no body can leave for the kernel's buffers.
    let mut clients = Vec::new();
    for count in 1..=12 {
        let mut client = proxy.connect();
        client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0");
        for stream in 0..STREAMS {
            client.send(
                [
                    &b"\0\0\x0e\x01\x05\0\0\0"[..],
                    &[2 * stream + 1],
                    b"\x82\x86\x84\x01\x09localhost",
                ]
                .concat(),
            );
        }
        shows(&proxy, "admitted_total", count * u64::from(STREAMS));
        clients.push(client);
    }
    shows(&proxy, "in_flight", 0);
    // The bodies have 270 MB in all.
    assert!(proxy.heap_bytes() < 140 << 20, "{}", proxy.heap_bytes());
    proxy.get("/").holds(&text);

    // Bodies now reach the disk in parts of blocks, and must still arrive in order.
    let (body, mut client) = (noise(12 * MIB + 1), proxy.connect());
    client.socket().set_recv_buffer_size(64 << 10).unwrap();
    client.send(request(
        "POST",
        "/cat",
        &format!("Content-Length: {}", body.len()),
    ));
    client.send(&body).reply().holds(&body);
}
