//! The loop against real sockets, on every driver.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use highwater_io::{
    DriverKind, EventLoop, Helpers, Options, Outgoing, Socket, now, sleep_until, timeout_at,
};

const DRIVERS: &[DriverKind] = &[DriverKind::Uring, DriverKind::Epoll];

fn on_every_driver<F: Future<Output = ()> + 'static>(test: impl Fn() -> F) {
    for &driver in DRIVERS {
        println!("on {driver}");
        let mut event_loop = EventLoop::new(Options {
            driver,
            ..Options::default()
        })
        .unwrap();
        event_loop.block_on(test()).unwrap();
    }
}

async fn connect(address: std::net::SocketAddr) -> std::io::Result<Socket> {
    let kind = socket2::Type::STREAM.nonblocking();
    Socket::connect(
        socket2::Socket::new(socket2::Domain::IPV4, kind, None)?,
        &address.into(),
    )
    .await
}

async fn pair() -> (Socket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = connect(listener.local_addr().unwrap()).await.unwrap();
    (socket, listener.accept().unwrap().0)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251) as u8).collect()
}

#[test]
fn a_send_of_mixed_parts_arrives_whole_and_in_order() {
    on_every_driver(|| async {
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
        let helpers = Helpers::new("peer", 1);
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
    on_every_driver(|| async {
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
fn a_sleep_never_ends_early() {
    on_every_driver(|| async {
        let deadline = now() + Duration::from_millis(70);
        sleep_until(deadline).await;
        assert!(std::time::Instant::now() >= deadline);
    });
}
