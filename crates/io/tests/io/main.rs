//! The loop against real sockets.

mod blocking_pool;
mod signals;
mod sockets;

use std::net::{TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::time::Duration;

use highwater_io::DriverKind::{self, *};
use highwater_io::{Eagerness, EventLoop, Options, SendMethod, Socket, now, timeout_at};

/// How long to wait for something that should happen at once. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(20);

fn on(driver: DriverKind) -> Options {
    Options {
        driver,
        ..Options::default()
    }
}

fn run(options: Options, test: impl Future<Output = ()> + 'static) {
    println!("with {options:?}");
    let mut event_loop = EventLoop::new(options).unwrap();
    let in_time = async { timeout_at(now() + PATIENCE, test).await.is_some() };
    assert!(event_loop.block_on(in_time).unwrap(), "an event was lost");
}

/// Each driver as it comes, and with its options turned the other way.
fn on_every_driver<F: Future<Output = ()> + 'static>(test: impl Fn() -> F) {
    for driver in [Uring, Epoll, EpollLevel, Poll, Select, Rtsig, Hybrid] {
        let waiting = Options {
            signal_batch: NonZeroUsize::new(16).unwrap(),
            eager_read: Eagerness::Off,
            eager_write: Eagerness::Off,
            ..on(driver)
        };
        let eager = Options {
            eager_read: Eagerness::On,
            eager_write: Eagerness::On,
            full_read: true,
            ..on(driver)
        };
        for options in [on(driver), waiting, eager] {
            run(options, test());
        }
    }
}

fn on_every_send_method<F: Future<Output = ()> + 'static>(test: impl Fn() -> F) {
    use SendMethod::*;
    on_every_driver(&test);
    for send in [Copy, Writev, Mmap, Splice] {
        for (driver, cork) in [(Uring, true), (Epoll, false)] {
            run(
                Options {
                    send,
                    cork,
                    ..on(driver)
                },
                test(),
            );
        }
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
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}
