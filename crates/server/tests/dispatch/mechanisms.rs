//! Each driver uses its own mechanism, and gets past that mechanism's traps.

use std::os::unix::net::UnixStream;

use crate::harness::*;
use crate::watch::Watched;

fn ask_together(server: &Watched, clients: &mut [Client]) {
    server.frozen(|| {
        for client in &mut *clients {
            client.send(request("GET", "/hello.txt", ""));
        }
    });
    for client in clients {
        client.reply().holds("hello");
    }
}

#[test]
fn each_driver_waits_with_its_own_call() {
    // Each row: the flags, a call with a detail that must appear, and one that must not.
    for (flags, used, unused) in [
        ("select", ("pselect6", ""), ("epoll_ctl", "")),
        ("poll", ("ppoll", "POLLIN"), ("epoll_ctl", "")),
        ("epoll", ("epoll_ctl", "EPOLLET"), ("pselect6", "")),
        (
            "epoll-level",
            ("epoll_ctl", "EPOLLIN"),
            ("epoll_ctl", "EPOLLET"),
        ),
        ("rtsig", ("rt_sigtimedwait", ""), ("epoll_ctl", "")),
        ("hybrid", ("fcntl", "F_SETSIG"), ("epoll_ctl", "")),
        (
            "uring",
            ("io_uring_enter", ""),
            ("io_uring_setup", "SETUP_SQPOLL"),
        ),
        (
            "uring --sqpoll",
            ("io_uring_setup", "SETUP_SQPOLL"),
            ("pselect6", ""),
        ),
    ] {
        let server = Watched::traced(&format!("--driver {flags}"));
        server.regulars(2);
        let calls = server.calls();
        assert_ne!(calls.count(used.0, used.1), 0, "{used:?}");
        assert_eq!(calls.count(unused.0, unused.1), 0, "{unused:?}");
    }
}

#[test]
fn rtsig_does_not_poll_for_requests() {
    let server = Watched::traced("--driver rtsig");
    let mut client = server.connect();
    (0..100).for_each(|_| client.is_usable());
    assert!(server.calls().count("ppoll", "") < 10);
}

#[test]
fn select_works_past_descriptor_1024() {
    highwater_io::process::raise_descriptor_limit().unwrap();
    let server = Watched::start("--driver select");
    let content = noise(8 << 20);
    server.site.write("large", &content);
    let mut clients = server.regulars(1100);
    assert!(server.open_descriptors() > 1100);
    ask_together(&server, &mut clients);
    clients[1099].get("/large").holds(content);
}

#[test]
fn a_batch_of_signals_takes_fewer_turns() {
    let turns = |batch| {
        let server = Watched::start(&format!("--driver rtsig --signal-batch {batch}"));
        let mut clients = server.regulars(32);
        (0..20).for_each(|_| ask_together(&server, &mut clients));
        server.stats().total("turns")
    };
    assert!(turns(1) >= 20 * 32);
    assert!(turns(32) < 10 * 32);
}

#[test]
fn an_overflow_of_the_signal_queue_loses_no_connection() {
    for flags in ["rtsig", "rtsig --signal-batch 8", "hybrid"] {
        for limit in ["--sigpending=0", "--sigpending=10"] {
            let flags = format!("--driver {flags} --workers 2");
            let server = Watched::under(Site::new(), &["prlimit", limit], &flags);
            let content = noise(8 << 20);
            server.site.write("large", &content);
            let mut clients = server.crowd(60, "");
            (0..3).for_each(|_| ask_together(&server, &mut clients));
            clients[0].get("/large").holds(content);
            drop(clients);
            assert_ne!(server.stats().total("signal_overflows"), 0);
        }
    }
}

#[test]
fn hybrid_polls_under_heavy_load_and_then_takes_signals_again() {
    let server = Watched::start("--driver hybrid");
    let mut clients = server.regulars(100);
    let waits_for_signals = || {
        let threads = format!("/proc/{}/task", server.pid().as_raw_nonzero());
        std::fs::read_dir(threads).unwrap().any(|thread| {
            let call = std::fs::read_to_string(thread.unwrap().path().join("syscall"));
            call.is_ok_and(|call| call.starts_with(&format!("{} ", libc::SYS_rt_sigtimedwait)))
        })
    };
    for _ in 0..3 {
        ask_together(&server, &mut clients);
        eventually("the worker waits for signals", waits_for_signals);
    }
    clients[0].is_usable();
    drop(clients);
    assert!(server.stats().total("hybrid_switches") >= 6);
}

#[test]
fn workers_that_take_signals_all_serve_a_shared_listener() {
    let site = Site::new();
    let path = site.outside("socket");
    let flags = format!(
        "--driver rtsig --workers 2 --max-conns 2 --listen unix:{}",
        path.display()
    );
    let server = Watched::under(site, &[], &flags);
    let mut clients = [(); 2].map(|()| Client::new(UnixStream::connect(&path).unwrap()));
    for _ in 0..2 {
        clients.iter_mut().for_each(Client::is_usable);
    }
    let stats = server.stats();
    for worker in 0..2 {
        assert_eq!(stats.0["workers"][worker]["accept"]["connections"], 1);
    }
}
