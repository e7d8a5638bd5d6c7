//! Whatever a server does, each request lands in the bucket that describes it.

use std::io::Write;
use std::thread;
use std::time::Duration;

use highwater_lab::results::Outcome;
use socket2::{Domain, Socket, Type};

use crate::harness::{Client, DRIVERS, OK, Scripted, assert_all_good, command, load, result_of};

#[track_caller]
fn assert_outcome(url: &str, flags: &str, outcome: Outcome) {
    for driver in DRIVERS {
        let result = load(&format!("{url} --burst 4 -d 1ms {flags} --driver {driver}"));
        let outcomes: Vec<_> = result.outcomes.iter().collect();
        assert_eq!(
            outcomes,
            [(outcome, 4)],
            "{flags} on {driver}: {:?}",
            result.failure_samples
        );
    }
}

fn once(reply: &'static str) -> Scripted {
    Scripted::start(move |client| {
        client.request();
        client.send(reply);
    })
}

#[test]
fn one_reply_and_a_close_is_judged_by_what_it_says() {
    for (reply, outcome) in [
        ("HTTP/1.0 200 OK\r\n\r\nuntil the close", Outcome::Good),
        (
            "HTTP/1.1 200 OK\nContent-Length: 1\nContent-Length: 1\n\nx",
            Outcome::Good,
        ),
        (
            "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1 \r\nx\n0\n\n",
            Outcome::Good,
        ),
        (
            "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
            Outcome::Good,
        ),
        (
            "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
            Outcome::Good,
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
            Outcome::Good,
        ),
        (
            "HTTP/1.1 301 Moved\r\nContent-Length: 0\r\n\r\n",
            Outcome::Status(301),
        ),
        (
            "HTTP/1.1 101 Switching Protocols\r\n\r\n",
            Outcome::Status(101),
        ),
        ("", Outcome::Reset),
        ("HTTP/1.1 200 OK\r\nContent-", Outcome::Reset),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort",
            Outcome::Reset,
        ),
        ("220 mail.test ESMTP\r\n", Outcome::Malformed),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
            Outcome::Malformed,
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n",
            Outcome::Malformed,
        ),
    ] {
        assert_outcome(&once(reply).url(), "--requests-per-conn 1", outcome);
    }
}

#[test]
fn a_server_that_is_down_is_refused_and_fails_the_command() {
    // Bound, so that the port is ours, and not listening.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket
        .bind(
            &"127.0.0.1:0"
                .parse::<std::net::SocketAddr>()
                .unwrap()
                .into(),
        )
        .unwrap();
    let url = format!(
        "http://{}/",
        socket.local_addr().unwrap().as_socket().unwrap()
    );
    assert_outcome(&url, "", Outcome::Refused);

    let output = command(&format!("{url} -d 500ms -T 30s --json -"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("Connection refused"));
    let result = result_of(&output);
    assert_eq!(result.outcomes.refused, result.scheduled);
}

#[test]
fn a_reset_is_a_reset() {
    let server = Scripted::start(|client| {
        client.request();
        client.reset_on_close();
    });
    assert_outcome(&server.url(), "", Outcome::Reset);
    assert_outcome(&server.url(), "--http2", Outcome::Reset);
}

#[test]
fn a_server_that_never_answers_times_out_in_every_protocol() {
    let server = Scripted::start(|client| {
        let _ = std::io::copy(&mut client.stream, &mut std::io::sink());
    });
    for flags in ["", "-c 1", "-c 1 --pipeline 3", "--http2 -c 1 --pipeline 3"] {
        assert_outcome(
            &server.url(),
            &format!("{flags} --timeout 1s"),
            Outcome::TimedOut,
        );
    }
    assert_outcome(
        &format!("https://{} -k", server.address),
        "--timeout 1s",
        Outcome::TimedOut,
    );
}

#[test]
fn a_reply_without_end_times_out_in_bounded_memory() {
    let endless = |head: &'static str, piece: &'static str| {
        Scripted::start(move |client| {
            let pieces = piece.repeat(10_000);
            client.request();
            client.send(head);
            while client.send(&pieces) {}
        })
    };
    for server in [
        endless("HTTP/1.1 200 OK\r\n\r\n", "0123456789"),
        endless(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
            "1\r\nx\r\n",
        ),
        endless("", "HTTP/1.1 100 Continue\r\n\r\n"),
    ] {
        for driver in DRIVERS {
            let flags =
                format!("--burst 2 -d 1ms --timeout 1s --expect-body end --driver {driver}");
            let result = load(&format!("{} {flags}", server.url()));
            assert_eq!(result.outcomes.timed_out, 2);
            assert!(result.generator.peak_memory_bytes < 100 << 20);
        }
    }
    assert_outcome(
        &endless("HTTP/1.1 200 OK\r\n", "A: b\r\n").url(),
        "",
        Outcome::Malformed,
    );
}

#[test]
fn garbage_in_place_of_tls_or_http2_is_named() {
    let server = Scripted::start(|client| {
        client.send("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
        let _ = std::io::copy(&mut client.stream, &mut std::io::sink());
    });
    assert_outcome(
        &format!("https://{}", server.address),
        "-k",
        Outcome::TlsFailed,
    );
    assert_outcome(&server.url(), "--http2", Outcome::Malformed);
}

#[test]
fn a_reply_may_come_a_byte_at_a_time() {
    let server = Scripted::start(|client| {
        while client.request().is_some() {
            for byte in OK.bytes() {
                let _ = client.stream.get_mut().write_all(&[byte]);
                thread::sleep(Duration::from_micros(300));
            }
        }
    });
    assert_outcome(&server.url(), "-c 1 --expect-body ok", Outcome::Good);
    assert_outcome(&server.url(), "--expect-body okay", Outcome::WrongBody);
    assert_outcome(
        &server.url(),
        "--expect-status 404,5xx",
        Outcome::Status(200),
    );
}

#[test]
fn a_second_reply_to_one_request_is_not_counted_for_the_next() {
    let server = Scripted::start(|client| client.answer_all(&OK.repeat(2)));
    assert_all_good(&load(&format!("{} --burst 6 -d 1ms -c 1", server.url())), 6);
    assert_eq!(server.requests().len(), 6);
}

#[test]
fn a_refusal_is_read_while_the_body_is_still_going_out() {
    let body = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&body, vec![b'x'; 16 << 20]).unwrap();
    let server = Scripted::start(|client: &mut Client| {
        client.stream.get_ref().peek(&mut [0]).unwrap();
        client.send("HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n");
        // It neither reads nor closes.
        thread::sleep(Duration::from_secs(60));
    });
    assert_outcome(
        &server.url(),
        &format!("-c 1 --body-file {}", body.path().display()),
        Outcome::Status(413),
    );
}

#[test]
fn the_rest_of_a_failed_session_is_not_sent() {
    let server = Scripted::start(|client| {
        let replies = if client.number == 0 { 2 } else { 5 };
        for _ in 0..replies {
            client.request();
            client.send(OK);
        }
        client.request();
    });
    let result = load(&format!(
        "{} --burst 3 -d 1ms --requests-per-conn 5",
        server.url()
    ));
    let outcomes: Vec<_> = result.outcomes.iter().collect();
    assert_eq!(
        outcomes,
        [
            (Outcome::Good, 12),
            (Outcome::Reset, 1),
            (Outcome::NotSent, 2)
        ]
    );
    assert_eq!((result.sessions.started, result.sessions.completed), (3, 2));
    let closing = server
        .requests()
        .into_iter()
        .filter(|request| request.contains("Connection: close"));
    assert_eq!(closing.count(), 2);
}

#[test]
fn a_dropped_syn_shows_apart_from_the_wait_after_it() {
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener
        .bind(
            &"127.0.0.1:0"
                .parse::<std::net::SocketAddr>()
                .unwrap()
                .into(),
        )
        .unwrap();
    // Room for one connection, so that the second one's SYN is dropped.
    listener.listen(0).unwrap();
    let address = listener.local_addr().unwrap().as_socket().unwrap();
    thread::spawn(move || {
        let mut waiting = [rustix::event::PollFd::new(
            &listener,
            rustix::event::PollFlags::IN,
        )];
        rustix::event::poll(&mut waiting, None).unwrap();
        crate::harness::wait_until(|| has_unanswered_syn(address.port()));
        for _ in 0..2 {
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(OK.as_bytes()).unwrap();
            let _ = std::io::copy(&mut client, &mut std::io::sink());
        }
    });
    let result = load(&format!(
        "{address} --burst 1 --burst 1@200ms -d 300ms --requests-per-conn 1"
    ));
    assert_all_good(&result, 2);
    assert_eq!(result.connections.served, 2);
    assert!(result.connections.served_on_first_syn < 2);
    assert!(result.latency.connect.max().unwrap() >= Duration::from_millis(950));
    let saved = result.latency.whole.mean().unwrap() - result.latency.after_connect.mean().unwrap();
    assert!(saved >= Duration::from_millis(450), "{saved:?}");
}

/// Whether the kernel lists a socket in SYN_SENT to this port.
#[test]
fn a_connect_timeout_ends_only_the_wait_for_a_handshake() {
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let any_port = std::net::SocketAddr::from(([127, 0, 0, 1], 0));
    listener.bind(&any_port.into()).unwrap();
    // Room for one connection, which is answered long after the second has given up.
    listener.listen(0).unwrap();
    let address = listener.local_addr().unwrap().as_socket().unwrap();
    thread::spawn(move || {
        crate::harness::wait_until(|| has_unanswered_syn(address.port()));
        crate::harness::wait_until(|| !has_unanswered_syn(address.port()));
        let (mut client, _) = listener.accept().unwrap();
        client.write_all(OK.as_bytes()).unwrap();
        let _ = std::io::copy(&mut client, &mut std::io::sink());
    });
    let result = load(&format!(
        "{address} --burst 1 --burst 1@200ms -d 300ms --requests-per-conn 1 --connect-timeout 900ms"
    ));
    assert_eq!((result.outcomes.good, result.outcomes.timed_out), (1, 1));
}

fn has_unanswered_syn(port: u16) -> bool {
    std::fs::read_to_string("/proc/net/tcp")
        .unwrap()
        .contains(&format!("0100007F:{port:04X} 02"))
}
