//! What only the drivers that take signals have to get right.

use std::io::Write;
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use highwater_io::DriverKind::{Hybrid, Rtsig};
use highwater_io::{Options, Socket, meter, now, sleep_until, timeout_at, yield_now};

use crate::{on, pair, run};

/// Sockets that will each signal their next input.
async fn listening_pairs(count: usize) -> Vec<(Socket, TcpStream)> {
    let mut pairs = Vec::new();
    for _ in 0..count {
        let (socket, peer) = pair().await;
        assert!(timeout_at(now(), socket.recv()).await.is_none());
        pairs.push((socket, peer));
    }
    yield_now().await;
    pairs
}

async fn exchange(pairs: &mut [(Socket, TcpStream)], byte: u8) {
    for (_, peer) in &mut *pairs {
        peer.write_all(&[byte]).unwrap();
    }
    for (socket, _) in &*pairs {
        assert_eq!(&*socket.recv().await.unwrap().unwrap(), [byte]);
        assert!(timeout_at(now(), socket.recv()).await.is_none());
    }
}

#[test]
fn a_turn_takes_a_batch_of_signals_and_no_more() {
    for batch in [1, 8] {
        let signal_batch = NonZeroUsize::new(batch).unwrap();
        run(
            Options {
                signal_batch,
                ..on(Rtsig)
            },
            async move {
                let mut pairs = listening_pairs(40).await;
                for (_, peer) in &mut pairs {
                    peer.write_all(b"x").unwrap();
                }
                meter::take();
                let mut most = 0;
                while !pairs.iter().all(|(socket, _)| socket.has_input()) {
                    yield_now().await;
                    most = most.max(meter::take().events);
                }
                assert_eq!(most, batch as u64);
            },
        );
    }
}

#[test]
fn signals_for_a_closed_descriptor_do_not_harm_its_next_owner() {
    run(on(Rtsig), async {
        // Other tests open descriptors too, so the number is not always reused.
        let mut reused = 0;
        while reused < 5 {
            let (old, mut old_peer) = listening_pairs(1).await.remove(0);
            let (ours, mut peer) = std::os::unix::net::UnixStream::pair().unwrap();
            ours.set_nonblocking(true).unwrap();
            old_peer.write_all(b"stale").unwrap();
            socket2::SockRef::from(&old_peer)
                .set_linger(Some(Duration::ZERO))
                .unwrap();
            drop(old_peer);
            let number = old.as_fd().as_raw_fd();
            drop(old);
            let socket = Socket::new(rustix::io::fcntl_dupfd_cloexec(ours, number).unwrap());
            reused += usize::from(socket.as_fd().as_raw_fd() == number);
            let soon = now() + Duration::from_millis(5);
            assert!(timeout_at(soon, socket.recv()).await.is_none());
            peer.write_all(b"fresh").unwrap();
            while !socket.has_input() {
                yield_now().await;
            }
            assert_eq!(&*socket.recv().await.unwrap().unwrap(), b"fresh");
        }
    });
}

#[test]
fn hybrid_switches_to_polling_and_back_and_loses_nothing() {
    run(on(Hybrid), async {
        let mut pairs = listening_pairs(100).await;
        for round in 0..3 {
            meter::take();
            for byte in 0..100 {
                exchange(&mut pairs[..1], byte).await;
                sleep_until(now() + Duration::from_millis(1)).await;
            }
            assert_eq!(meter::take().hybrid_switches, 0, "under light load");

            exchange(&mut pairs, round).await;
            assert_eq!(meter::take().hybrid_switches, 1, "under heavy load");

            // These are first watched while no signals are wanted.
            pairs.splice(..0, listening_pairs(1).await);
            while meter::take().hybrid_switches == 0 {
                sleep_until(now() + Duration::from_millis(10)).await;
            }
        }
    });
}
