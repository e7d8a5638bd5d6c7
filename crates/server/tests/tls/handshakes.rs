//! Handshakes: those that resume, those that fail, and too many at once.

use std::io::{Read, Write};
use std::net::Shutdown;

use rcgen::{KeyPair, RsaKeySize};
use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use rustix::process::Signal;
use rustls::HandshakeKind;
use rustls::crypto::aws_lc_rs::cipher_suite::*;

use crate::client::{DRIVERS, Pem, body, curl, dial, flight, get, run};
use crate::harness::{Mode, Server, Site, eventually, noise, request};

fn freeze(server: &Server) {
    server.signal(Signal::STOP);
    let threads = || std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    eventually("it has stopped", || {
        threads().flatten().all(|thread| {
            let stat = std::fs::read_to_string(thread.path().join("stat"));
            stat.unwrap_or_default().contains(") T ")
        })
    });
}

#[test]
fn sessions_resume_with_any_worker_of_any_model() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let models = [
        Mode("--workers 3"),
        Mode("--model thread-per-conn"),
        Mode("--model fork"),
    ];
    for mode in models {
        let server = pem.serve(mode, &site, "");
        for suite in [
            TLS13_AES_128_GCM_SHA256,
            TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        ] {
            let trust = pem.trust_with(&[suite]);
            for round in 0..8 {
                let mut stream = trust.connect(&server);
                assert_eq!(get(&mut stream, "/hello.txt"), b"hello");
                let has_resumed = stream.conn.handshake_kind() == Some(HandshakeKind::Resumed);
                assert_eq!(has_resumed, round > 0, "{} {suite:?}", mode.0);
            }
        }
    }
}

#[test]
fn the_key_share_that_a_client_sends_first_is_taken() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(Mode(""), &site, "");
    let address = server.address().to_string();
    let mut client = std::process::Command::new("openssl");
    client.args(["s_client", "-groups", "X25519:P-384", "-connect", &address]);
    let said = String::from_utf8(client.output().unwrap().stdout).unwrap();
    assert!(said.contains("Temp Key: X25519"), "{said}");
}

#[test]
fn inetd_serves_tls() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(Mode("--model inetd"), &site, "");
    assert_eq!(
        get(&mut pem.trust().connect(&server), "/hello.txt"),
        b"hello"
    );
}

#[test]
fn openssl_gets_a_second_hello_its_protocol_and_no_old_version() {
    let site = Site::new();
    let server = DRIVERS[0].serve(&site, "--tls self-signed");
    let address = server.address();
    // The first share is for a group that the server lacks.
    let retried = "-k --curves X448:P-256 https://localhost/hello.txt";
    assert_eq!(curl(&site, address, retried), "hello");
    assert_eq!(
        curl(&site, address, "-k0 https://localhost/hello.txt"),
        "hello"
    );
    let says = |flags: &str| {
        let words = format!("s_client -connect {address} {flags}");
        let output = run("openssl", &site.root(), &words);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(says("-alpn other,http/1.1").contains("ALPN protocol: http/1.1"));
    assert!(says("-alpn other").contains("no application protocol"));
    assert!(says("-tls1_1 -cipher DEFAULT:@SECLEVEL=0").contains("SSL alert number"));
}

#[test]
fn plain_http_gets_a_readable_400() {
    let site = Site::new();
    let server = DRIVERS[0].serve(&site, "--tls self-signed");
    let reply = server.get("/hello.txt");
    assert!(reply.is(400).text().contains("this port expects HTTPS"));
}

#[test]
fn damaged_and_stalled_hellos_end_their_own_connections_alone() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(DRIVERS[0], &site, "--head-timeout 300ms");
    let hello = flight(&mut pem.trust().session("localhost"));
    let mut stalled = dial(server.address());
    stalled.write_all(&hello[..hello.len() - 1]).unwrap();
    let damage = noise(200);
    let sockets = damage.chunks(2).map(|pair| {
        let (mut hello, mut socket) = (hello.clone(), dial(server.address()));
        hello[usize::from(pair[0])] ^= pair[1];
        socket.write_all(&hello).unwrap();
        socket
    });
    for mut socket in sockets.collect::<Vec<_>>().into_iter().chain([stalled]) {
        let ended = socket.read_to_end(&mut Vec::new());
        assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
    }
    assert!(server.get("/").is(400).text().contains("HTTPS"));
}

#[test]
fn a_client_that_has_left_costs_no_signature() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    for mode in DRIVERS {
        let mut server = pem.serve(mode, &site, "--stats");
        freeze(&server);
        let mut socket = dial(server.address());
        let hello = flight(&mut pem.trust().session("localhost"));
        socket.write_all(&hello).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        server.signal(Signal::CONT);
        assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
        server.stop();
        let stats: serde_json::Value = serde_json::from_str(&server.stdout()).unwrap();
        assert_eq!(stats["total"]["refused"]["client_left"], 1);
    }
}

#[test]
fn an_open_connection_is_served_before_most_of_a_crowd_of_hellos() {
    const CROWD: usize = 200;
    let site = Site::new();
    let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_2048).unwrap();
    let pem = Pem::with_key(&site, "localhost", &key);
    let hello = flight(&mut pem.trust().session("localhost"));
    for mode in DRIVERS {
        let server = pem.serve(mode, &site, "");
        let mut open = pem.trust().connect(&server);
        get(&mut open, "/hello.txt");
        // A first byte gets each past the kernel's deferral.
        let descriptors = server.open_descriptors();
        let mut crowd: Vec<_> = (0..CROWD).map(|_| dial(server.address())).collect();
        (crowd.iter_mut()).for_each(|one| one.write_all(&hello[..1]).unwrap());
        eventually("all are accepted", || {
            server.open_descriptors() >= descriptors + CROWD
        });

        freeze(&server);
        (crowd.iter_mut()).for_each(|one| one.write_all(&hello[1..]).unwrap());
        let request = request("GET", "/hello.txt", "");
        open.write_all(request.as_bytes()).unwrap();
        // epoll reports sockets in the order in which they became ready.
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        for (number, socket) in (0..).zip([&open.sock].into_iter().chain(&crowd)) {
            let flags = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
            epoll::add(&set, socket, epoll::EventData::new_u64(number), flags).unwrap();
        }
        server.signal(Signal::CONT);
        let mut answered: Vec<epoll::Event> = Vec::with_capacity(CROWD + 2);
        eventually("all are answered", || {
            epoll::wait(
                &set,
                spare_capacity(&mut answered),
                Some(&Default::default()),
            )
            .unwrap();
            answered.len() > CROWD
        });
        let place = answered.iter().position(|event| { event.data }.u64() == 0);
        assert!(place.unwrap() < CROWD / 2, "{place:?}");
        assert_eq!(body(&mut open), b"hello");
    }
}

#[test]
fn the_protocol_is_the_one_that_alpn_chose() {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(Mode(""), &site, "");
    let http1 = request("GET", "/hello.txt", "");
    for (offered, sent, is_answered_in_http1) in [
        (Some("http/1.1"), PREFACE, true),
        (Some("h2"), http1.as_bytes(), false),
        (None, http1.as_bytes(), true),
        (None, PREFACE, false),
    ] {
        let mut stream = pem.trust().offering(offered).connect(&server);
        stream.write_all(sent).unwrap();
        let mut start = [0; 5];
        let _ = stream.read_exact(&mut start);
        assert_eq!(&start == b"HTTP/", is_answered_in_http1, "{offered:?}");
        if offered == Some("h2") {
            let mut rest = Vec::new();
            stream.read_to_end(&mut rest).unwrap();
            let goaway_protocol_error = b"\x07\0\0\0\0\0\0\0\0\0\0\0\0\x01";
            assert!(rest.ends_with(goaway_protocol_error), "{rest:?}");
        }
    }
}
