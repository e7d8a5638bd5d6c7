//! How bytes reach the socket.

use crate::harness::*;
use crate::watch::{Calls, Watched};

const BODY: &str = "the-body";

/// The calls that serve a file twice, so that the second time it is in the cache.
fn calls_for(flags: &str, padding: usize) -> Calls {
    let server = Watched::traced(flags);
    let content = BODY.to_owned() + &" ".repeat(padding);
    server.site.write("file.bin", &content);
    let mut client = server.connect();
    for _ in 0..2 {
        client.get("/file.bin").holds(&content);
    }
    server.calls()
}

#[test]
fn each_method_sends_files_of_any_size_with_its_own_call() {
    for driver in ["epoll", "uring --eager-write"] {
        for padding in [0, 300_000] {
            for method in ["copy", "writev", "mmap", "sendfile", "splice"] {
                let calls = calls_for(&format!("--driver {driver} --send {method}"), padding);
                let alone = calls.count("sendto", &format!(", \"{BODY}"));
                let gathered = calls.count("sendmsg", &format!("iov_base=\"{BODY}"));
                let mapped = calls.count("mmap", "PROT_READ, MAP_SHARED|MAP_POPULATE");
                let seen = [
                    (alone == 2, "copy"),
                    (gathered == 2 && mapped == 0, "writev"),
                    (gathered == 2 && mapped >= 2, "mmap"),
                    (calls.count("sendfile", "") >= 2, "sendfile"),
                    (calls.count("splice", "") >= 4, "splice"),
                ];
                let seen = seen
                    .into_iter()
                    .filter_map(|(seen, name)| seen.then_some(name));
                assert_eq!(Vec::from_iter(seen), [method], "with {padding} more bytes");
            }
        }
    }
}

#[test]
fn auto_sends_a_small_file_with_its_head_and_a_large_one_by_sendfile() {
    assert_eq!(calls_for("--driver epoll", 0).count("sendto", BODY), 2);
    assert!(calls_for("--driver epoll", 300_000).count("sendfile", "") >= 2);
}

#[test]
fn slow_clients_share_one_pipe() {
    let server = Watched::start("--send splice");
    server.site.sparse("large", UNBUFFERABLE);
    let _first = server.begin_download("/large");
    let before = server.open_descriptors();
    let _more = [(); 10].map(|()| server.begin_download("/large"));
    server.connect().is_usable();
    assert!(server.open_descriptors() < before + 20);
}

#[test]
fn a_head_waits_for_its_file_only_when_corked() {
    for (when, corked) in [("on", 2), ("off", 0)] {
        let calls = calls_for(&format!("--send sendfile --cork {when}"), 0);
        assert_eq!(calls.count("sendto", "MSG_MORE"), corked);
    }
}

#[test]
fn connections_inherit_their_options_and_set_none() {
    for (flags, option, count) in [
        ("", "TCP_NODELAY, [1]", 1),
        ("--nodelay off", "TCP_NODELAY, [1]", 0),
        ("", "SO_SNDBUF", 0),
        ("--send-buffer 16KiB", "SO_SNDBUF, [16384]", 1),
    ] {
        let server = Watched::traced(flags);
        server.regulars(3);
        assert_eq!(server.calls().count("setsockopt", option), count);
    }
}

#[test]
fn a_small_send_buffer_makes_writes_block() {
    let server = Watched::start("--send-buffer 4KiB");
    server.site.sparse("file", 1 << 20);
    server.begin_download("/file").bytes(1 << 20);
    assert_ne!(server.stats().total("writes/would_block"), 0);
}
