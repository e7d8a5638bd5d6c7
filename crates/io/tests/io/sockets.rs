//! The loop against real sockets, on every driver.

use std::io::{Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use highwater_io::{BlockingPool, Outgoing, now, sleep_until, timeout_at};

use crate::{connect, on_every_driver, on_every_send_method, pair, pattern};

#[test]
fn a_send_of_mixed_parts_arrives_whole_and_in_order() {
    on_every_send_method(|| async {
        for with_file in [false, true] {
            let (socket, mut peer) = pair().await;
            let reader = thread::spawn(move || {
                let mut all = Vec::new();
                peer.read_to_end(&mut all).map(|_| all)
            });
            let data = Bytes::from(pattern(9_000_000));
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&data).unwrap();
            let mut outgoing = Outgoing::from(&data[..10]);
            outgoing.push_shared(data.slice(10..8_000_000));
            outgoing
                .bytes()
                .extend_from_slice(&data[8_000_000..8_000_100]);
            match with_file {
                true => outgoing.push_file(Arc::new(file), 8_000_100..8_999_999),
                false => outgoing.push_shared(data.slice(8_000_100..8_999_999)),
            }
            outgoing.bytes().push(data[8_999_999]);
            outgoing.mark_last();
            socket.send(outgoing).await.unwrap();
            assert_eq!(socket.bytes_sent(), 9_000_000);
            socket.shutdown().unwrap();
            assert!(reader.join().unwrap().unwrap() == data);
        }
    });
}

#[test]
fn a_reply_is_awaited_through_a_send_that_blocks() {
    on_every_driver(|| async {
        let (socket, mut peer) = pair().await;
        let peer = thread::spawn(move || {
            for len in [1, 20_000_000, 1] {
                peer.read_exact(&mut vec![0; len]).unwrap();
                peer.write_all(b"ok").unwrap();
            }
        });
        for len in [1, 20_000_000, 1] {
            socket.start_send(Outgoing::from(&vec![7; len][..]));
            let reply = std::future::poll_fn(|cx| socket.poll_reply(cx)).await;
            assert_eq!(&*reply.unwrap().unwrap(), b"ok");
        }
        peer.join().unwrap();
    });
}

#[test]
fn receives_that_are_dropped_lose_no_bytes() {
    on_every_driver(|| async {
        let (socket, mut peer) = pair().await;
        assert!(timeout_at(now(), socket.recv()).await.is_none());
        thread::spawn(move || peer.write_all(&pattern(3_000_000)));
        let mut all = Vec::new();
        loop {
            match timeout_at(now(), socket.recv()).await.map(Result::unwrap) {
                Some(Some(bytes)) => all.extend_from_slice(&bytes),
                Some(None) => break,
                None => highwater_io::yield_now().await,
            }
        }
        assert!(all == pattern(3_000_000));
    });
}

#[test]
fn more_sockets_than_buffers_all_receive() {
    on_every_driver(|| async {
        let mut pairs = Vec::new();
        for _ in 0..400 {
            pairs.push(pair().await);
        }
        for round in 0..3 {
            for (socket, peer) in &mut pairs {
                assert!(timeout_at(now(), socket.recv()).await.is_none());
                peer.write_all(&[round]).unwrap();
            }
            for (socket, _) in &pairs {
                assert_eq!(&*socket.recv().await.unwrap().unwrap(), [round]);
            }
        }
    });
}

#[test]
fn dropping_a_socket_with_a_receive_pending_closes_it() {
    on_every_driver(|| async {
        let (socket, mut peer) = pair().await;
        assert!(
            timeout_at(now() + Duration::from_millis(2), socket.recv())
                .await
                .is_none()
        );
        drop(socket);
        let helpers = BlockingPool::new("peer", 1);
        assert_eq!(helpers.run(move || peer.read(&mut [0]).unwrap()).await, 0);
    });
}

#[test]
fn a_refused_connect_says_so() {
    on_every_driver(|| async {
        let bound =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        bound
            .bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        let error = connect(bound.local_addr().unwrap().as_socket().unwrap())
            .await
            .err()
            .unwrap();
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);
    });
}

#[test]
fn a_file_shorter_than_its_range_fails_the_send() {
    on_every_send_method(|| async {
        let (socket, _peer) = pair().await;
        let mut outgoing = Outgoing::new();
        outgoing.push_file(Arc::new(tempfile::tempfile().unwrap()), 0..10);
        assert_eq!(
            socket.send(outgoing).await.unwrap_err().kind(),
            std::io::ErrorKind::UnexpectedEof
        );
    });
}

#[test]
fn a_file_that_sendfile_refuses_is_copied() {
    on_every_driver(|| async {
        const UNSPLICEABLE: &str = "/proc/self/cmdline";
        let (socket, mut peer) = pair().await;
        let content = std::fs::read(UNSPLICEABLE).unwrap();
        let file = std::fs::File::open(UNSPLICEABLE).unwrap();
        let mut outgoing = Outgoing::new();
        outgoing.push_file(Arc::new(file), 1..content.len() as u64);
        socket.send(outgoing).await.unwrap();
        socket.shutdown().unwrap();
        let mut received = Vec::new();
        peer.read_to_end(&mut received).unwrap();
        assert_eq!(received, content[1..]);
    });
}

#[test]
fn a_sleep_never_ends_early() {
    on_every_driver(|| async {
        let deadline = now() + Duration::from_millis(70);
        sleep_until(deadline).await;
        assert!(std::time::Instant::now() >= deadline);
    });
}

#[test]
fn a_file_that_ends_within_a_page_is_not_padded() {
    on_every_send_method(|| async {
        let (socket, mut peer) = pair().await;
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"body").unwrap();
        let mut outgoing = Outgoing::from(&b"head "[..]);
        outgoing.push_file(Arc::new(file), 0..10);
        assert!(socket.send(outgoing).await.is_err());
        socket.shutdown().unwrap();
        assert_eq!(std::io::read_to_string(&mut peer).unwrap(), "head body");
    });
}

#[test]
fn a_blocked_file_send_leaves_nothing_for_the_next_socket() {
    on_every_send_method(|| async {
        let ((stalled, _unread), (socket, mut peer)) = (pair().await, pair().await);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"mine").unwrap();
        file.set_len(1 << 30).unwrap();
        let file = Arc::new(file);
        let [mut large, mut small] = [Outgoing::new(), Outgoing::new()];
        large.push_file(file.clone(), 4..1 << 30);
        small.push_file(file, 0..4);
        stalled.start_send(large);
        highwater_io::meter::take();
        while highwater_io::meter::take().writes_blocked == 0 {
            assert!(timeout_at(now(), stalled.flush()).await.is_none());
            highwater_io::yield_now().await;
        }
        socket.send(small).await.unwrap();
        socket.shutdown().unwrap();
        assert_eq!(std::io::read_to_string(&mut peer).unwrap(), "mine");
    });
}

#[test]
fn an_end_that_comes_with_the_last_bytes_is_seen() {
    on_every_driver(|| async {
        let (socket, mut peer) = pair().await;
        let soon = || now() + Duration::from_millis(3);
        assert!(timeout_at(soon(), socket.recv()).await.is_none());
        peer.write_all(b"last").unwrap();
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        for _ in 0..8 {
            highwater_io::yield_now().await;
        }
        assert_eq!(&*socket.recv().await.unwrap().unwrap(), b"last");
        assert!(socket.recv().await.unwrap().is_none());
    });
}

#[test]
fn input_that_nobody_reads_does_not_keep_the_loop_awake() {
    on_every_driver(|| async {
        let (socket, mut peer) = pair().await;
        assert!(timeout_at(now(), socket.recv()).await.is_none());
        peer.write_all(b"unread").unwrap();
        drop(peer);
        highwater_io::meter::take();
        sleep_until(now() + Duration::from_millis(20)).await;
        assert!(highwater_io::meter::take().events < 10);
        assert_eq!(&*socket.recv().await.unwrap().unwrap(), b"unread");
    });
}
