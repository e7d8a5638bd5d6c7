//! What HTTP/2 connections may cost the server, one by one and together.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use rustix::process::Signal;

use crate::DEFAULT;
use crate::frames::*;
use crate::harness::*;
use crate::tls_client::Pem;

const STATUS_200: u8 = 0x88;

/// A back end that gives every request this reply, and keeps its connections open. It counts them.
fn backend(reply: Vec<u8>) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, count) = (
        format!("http://{}", listener.local_addr().unwrap()),
        Arc::<AtomicUsize>::default(),
    );
    let (reply, counted) = (Arc::new(reply), Arc::clone(&count));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (reply, counted) = (Arc::clone(&reply), Arc::clone(&counted));
            thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                for _ in lines.filter(String::is_empty) {
                    counted.fetch_add(1, Relaxed);
                    let _ = (&stream).write_all(&reply);
                }
            });
        }
    });
    (url, count)
}

fn run(site: &Site, descriptors: u32, routes: &str) -> Server {
    let settings = "workers = 1\nadmission = 'off'\n[[listen]]\naddress = '127.0.0.1:0'\n[[site]]";
    site.write("../site.toml", format!("{settings}\n{routes}"));
    let mut command = Command::new("prlimit");
    command
        .arg(format!("--nofile={descriptors}"))
        .arg(highwater().get_program());
    command.arg("run").arg(site.outside("site.toml"));
    Server::spawn(command).ready()
}

#[test]
fn an_idle_connection_with_tls_holds_at_most_8_kib() {
    rustix::thread::disable_transparent_huge_pages(true).unwrap();
    let site = Site::new();
    site.write("page", noise(20_000));
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(
        DEFAULT,
        &site,
        "--workers 1 --admission off --idle-timeout 1h",
    );
    // Like a browser, it adds to HPACK's table until that is full: 100 bytes of each request.
    let request = |stream: u32| {
        let mut fields = get(stream, "/page")[9..].to_vec();
        fields.extend([&[0x40, 1, b'a', 99][..], format!("{stream:099}").as_bytes()].concat());
        frame(HEADERS, END_HEADERS | END_STREAM, stream, &fields)
    };
    let open = |_| {
        let mut stream = pem.trust().offering(Some("h2")).connect(&server);
        let requests = (1..80).step_by(2).flat_map(request);
        stream
            .write_all(&Vec::from_iter(preface(WIDEST).into_iter().chain(requests)))
            .unwrap();
        let mut ended = 0;
        while ended < 40 {
            let mut header = [0; 9];
            stream.read_exact(&mut header).unwrap();
            let len = u32::from_be_bytes([0, header[0], header[1], header[2]]);
            stream.read_exact(&mut vec![0; len as usize]).unwrap();
            ended += usize::from(header[3..5] == [DATA, END_STREAM]);
        }
        stream
    };
    let _first: Vec<_> = (0..100).map(open).collect();
    let before = server.heap_bytes();
    let idle: Vec<_> = (0..200).map(open).collect();
    let each = (server.heap_bytes() - before) / idle.len() as u64;
    assert!(each <= 8192, "{each} bytes");
}

#[test]
fn a_cached_file_is_answered_without_an_allocation() {
    let site = Site::new();
    site.write("page", noise(6000));
    let server = counting_allocations(&site, DEFAULT.command(&site.root(), "--admission off"));
    let (mut peer, mut streams) = (Peer::connect(&server, WIDEST), (1..).step_by(2));
    let mut get_both = || {
        for (path, stream) in ["/hello.txt", "/page"].into_iter().zip(&mut streams) {
            assert!(peer.send(&get(stream, path)).content(stream).is_some());
        }
    };
    get_both();
    server.signal(Signal::WINCH);
    eventually("the clock has stopped", || server.stdout().contains('!'));
    (0..3).for_each(|_| get_both());
    let before = server.stdout().len();
    (0..200).for_each(|_| get_both());
    assert_eq!(server.stdout().len(), before);
}

#[test]
fn event_streams_leave_descriptors_for_new_clients() {
    let site = Site::new();
    let head =
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (url, _) = backend(head.into());
    let routes = format!(
        "[[site.route]]\nproxy = '{url}'\n[[site.route]]\npath = '/healthz'\nrespond = 'ok'"
    );
    let server = run(&site, 256, &routes);
    let open = |_| {
        let mut peer = Peer::connect(&server, WIDEST);
        peer.send(&Vec::from_iter(
            (1..200).step_by(2).flat_map(|id| get(id, "/")),
        ));
        assert_eq!(peer.expect(HEADERS).payload[0], STATUS_200);
        peer
    };
    let _peers: Vec<_> = (0..12).map(open).collect();
    server.get("/healthz").is(200);
    server
        .connect()
        .send(request("GET", "/", ""))
        .head()
        .is(200);
    assert!(!server.stderr().contains("down"), "{}", server.stderr());
}

#[test]
fn requests_take_turns_when_descriptors_are_short() {
    let (site, content) = (Site::new(), noise(300_000));
    site.write("image", &content);
    let server = run(&site, 256, "[[site.route]]\nfiles = 'root'");
    let ask = |count: u32, window| {
        let mut peer = Peer::connect(&server, window);
        peer.send(&Vec::from_iter(
            (0..count).flat_map(|it| get(2 * it + 1, "/image")),
        ));
        peer
    };
    let mut unread: Vec<_> = (0..12).map(|_| ask(100, 0)).collect();
    unread
        .iter_mut()
        .for_each(|peer| drop(peer.expect(HEADERS)));
    let mut visitor = ask(30, WIDEST);
    for _ in 0..30 {
        assert_eq!(visitor.expect(HEADERS).payload[0], STATUS_200);
    }
}

#[test]
fn unread_replies_of_many_connections_hold_bounded_memory() {
    const CONNECTIONS: usize = 20;
    let site = Site::new();
    let head = b"HTTP/1.1 200 OK\r\nContent-Length: 250000\r\n\r\n";
    let (url, asked) = backend([&head[..], &noise(250_000)].concat());
    let server = run(
        &site,
        16_000,
        &format!("[[site.route]]\nproxy = '{url}'\nmax-in-flight = 2000"),
    );
    let open = |_| {
        let mut peer = Peer::connect(&server, 0);
        peer.send(&Vec::from_iter(
            (1..180).step_by(2).flat_map(|id| get(id, "/")),
        ));
        peer.expect(HEADERS);
        peer
    };
    let mut peers: Vec<_> = (0..CONNECTIONS).map(open).collect();
    eventually("the back end has been asked", || {
        asked.load(Relaxed) == CONNECTIONS * 90
    });
    // All the replies together are 450 MB.
    let peer = peers.last_mut().unwrap();
    peer.send(&initial_window(WIDEST));
    assert!(peer.content(179) == Some(noise(250_000)));
    let held = server.heap_bytes();
    assert!(held < 200 << 20, "{held} bytes");
    drop(peers);
    eventually("the memory is given back", || {
        server.heap_bytes() < held / 2
    });
}

#[test]
fn an_upload_s_window_grows_while_it_is_read() {
    let site = Site::new();
    let server = run(
        &site,
        1000,
        &format!("[[site.route]]\nproxy = '{}'", backend(Vec::new()).0),
    );
    let mut peer = Peer::connect(&server, WIDEST);
    peer.send(&head(1, END_HEADERS, "PUT", "/", &[]));
    let (mut window, mut sent) = (65_535, 0);
    while window < 1 << 20 {
        assert!(sent < 500 << 20, "the window stays at {window}");
        while window > 0 {
            let len = window.min(16_384);
            peer.send(&frame(DATA, 0, 1, &[0; 16_384][..len]));
            (window, sent) = (window - len, sent + len);
        }
        // The second answer to a ping follows the updates for all that was sent before the first.
        for _ in 0..2 {
            peer.send(&frame(PING, 0, 0, &[0; 8]));
            while let Some(next) = peer.next().filter(|next| next.kind != PING) {
                if (next.kind, next.stream) == (WINDOW_UPDATE, 1) {
                    window += u32::from_be_bytes(next.payload.try_into().unwrap()) as usize;
                }
            }
        }
        while window == 0 {
            let next = peer.expect(WINDOW_UPDATE);
            window += u32::from_be_bytes(next.payload.try_into().unwrap()) as usize
                * usize::from(next.stream == 1);
        }
    }
}

#[test]
fn bodies_that_nobody_reads_yet_leave_the_connection_s_window_open() {
    let (site, silent) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let route = format!(
        "[[site.route]]\nproxy = 'h2c://{}'",
        silent.local_addr().unwrap()
    );
    let server = run(&site, 1000, &route);
    let mut peer = Peer::connect(&server, WIDEST);
    peer.expect(WINDOW_UPDATE);
    for stream in (1..32).step_by(2) {
        peer.send(&head(stream, END_HEADERS, "PUT", "/", &[]));
        peer.send(&frame(DATA, 0, stream, &[0; 16_383]).repeat(4));
    }
    let is_news = |next: &Frame| matches!(next.kind, HEADERS | WINDOW_UPDATE);
    let next = std::iter::from_fn(|| peer.next()).find(is_news).unwrap();
    let increment = u32::from_be_bytes(next.payload[..4].try_into().unwrap());
    assert_eq!(
        (next.kind, next.stream, increment),
        (WINDOW_UPDATE, 0, 1 << 20)
    );
}

#[test]
fn unread_bodies_of_many_connections_are_bounded_together() {
    let (site, silent) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = silent.local_addr().unwrap();
    let waits = "max-in-flight = 4000\nconnect-timeout = '5m'";
    let server = run(
        &site,
        19_000,
        &format!("[[site.route]]\nproxy = 'h2c://{address}'\n{waits}"),
    );
    let (mut peers, content) = (Vec::new(), [0; 16_383]);
    // Each connection sends 15 bodies of 64 KiB.
    let first_reset = (0..200).find(|_| {
        let mut peer = Peer::connect(&server, WIDEST);
        for stream in (1..30).step_by(2) {
            peer.send(&head(stream, END_HEADERS, "PUT", "/", &[]));
            peer.send(&frame(DATA, 0, stream, &content).repeat(4));
        }
        peer.send(&frame(PING, 0, 0, &[0; 8]));
        let next =
            std::iter::from_fn(|| peer.next()).find(|it| matches!(it.kind, PING | RST_STREAM));
        peers.push(peer);
        next.unwrap().kind == RST_STREAM
    });
    assert_eq!(first_reset, Some((128 << 20) / (15 * 4 * content.len())));
}
