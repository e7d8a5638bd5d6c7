//! Idle connections and slow readers, as the server sees them.

use std::io::{BufRead, Read, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{
    DRIVERS, OK, Scripted, assert_all_good, command, load, result_of, wait_until,
};

#[test]
fn idle_connections_stop_where_they_are_told_to() {
    let unfinished = "GET / HTTP/1.1\r\nHost: a.test\r\n";
    let whole = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
    for (mode, expected) in [
        ("silent", ""),
        ("mid-head", unfinished),
        ("after-reply", whole),
    ] {
        let (report, heard) = mpsc::channel();
        let server = Scripted::start(move |client| {
            let mut text = String::new();
            while client
                .stream
                .read_line(&mut text)
                .is_ok_and(|read| read > 0)
            {
                if text.ends_with("\r\n\r\n") {
                    client.send(OK);
                }
            }
            report.send((client.number, text)).unwrap();
        });
        let flags = format!("--burst 1 -d 100ms -t 2 --idle 20 --idle-mode {mode}");
        let result = load(&format!("a.test --connect-to {} {flags}", server.address));
        assert_all_good(&result, 1);
        assert_eq!(
            (result.connections.peak_held, result.connections.established),
            (20, 1)
        );
        // They are all open before the load's own connection.
        for (number, text) in heard.iter().take(21) {
            assert_eq!(text, if number < 20 { expected } else { whole }, "{mode}");
        }
    }
}

#[test]
fn inactive_clients_come_back_when_the_server_ends_them() {
    for (clients, driver) in [
        ("--idle 5", DRIVERS[0]),
        ("--idle 5", DRIVERS[1]),
        ("--slow-readers 5", DRIVERS[0]),
    ] {
        let accepted = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&accepted);
        let server = Scripted::start(move |_| {
            count.fetch_add(1, SeqCst);
        });
        let flags = format!(
            "{} --burst 1@99s -d 100s {clients} --driver {driver} -q --json -",
            server.url()
        );
        let lab = command(&flags).stdout(Stdio::piped()).spawn().unwrap();
        wait_until(|| accepted.load(SeqCst) >= 15);
        kill_process(Pid::from_child(&lab), Signal::INT).unwrap();
        assert!(
            result_of(&lab.wait_with_output().unwrap())
                .connections
                .held_reopened
                >= 5
        );
    }
}

#[test]
fn slow_readers_hold_their_replies_back() {
    let (report, sent) = mpsc::channel();
    let server = Scripted::start(move |client| {
        if !client
            .request()
            .is_some_and(|request| request.starts_with("GET /large "))
        {
            client.send(OK);
            let _ = client.stream.read(&mut [0]);
            return;
        }
        socket2::SockRef::from(client.stream.get_ref())
            .set_send_buffer_size(4096)
            .unwrap();
        let mut total = 0;
        while let Ok(count) = client.stream.get_mut().write(&[b'x'; 512]) {
            total += count;
        }
        report.send(total).unwrap();
    });
    let result = load(&format!(
        "{} --burst 1 -d 1500ms --slow-readers 3 --slow-path /large",
        server.url()
    ));
    assert_all_good(&result, 1);
    assert_eq!(
        (
            result.connections.peak_held,
            result.connections.held_reopened
        ),
        (3, 0)
    );
    for _ in 0..3 {
        let total = sent.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!((1..50_000).contains(&total), "{total}");
    }
}
