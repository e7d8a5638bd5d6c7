//! Carries TCP connections on to their servers, on one thread.
//!
//! Bytes are peeked at, and taken from one socket only once the other has accepted them. So a
//! connection holds no buffer here, and a slow client slows its server.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use foldhash::HashMap;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketFlags, recv, send};
use socket2::{Domain, Socket, Type};

use super::real_address;

const CHUNK_BYTES: usize = 64 << 10;
/// How many chunks one connection may relay before the others are served.
const MAX_CHUNKS_AT_ONCE: usize = 16;
/// `TCP_NOTSENT_LOWAT` towards the client, so that a slow link's backlog stays in the server.
const UNSENT_BYTES: u32 = 64 << 10;

pub struct Handle {
    poller: Arc<OwnedFd>,
    listeners: Sender<Socket>,
}

/// Listeners are keyed by their descriptor, and pairs by the descriptor of the client's socket.
struct Relay {
    poller: Arc<OwnedFd>,
    new_listeners: Receiver<Socket>,
    listeners: HashMap<RawFd, Socket>,
    pairs: HashMap<RawFd, Pair>,
    chunk: Vec<u8>,
    /// The kinds of failure that have been reported to the user.
    reported: HashSet<ErrorKind>,
}

struct Pair {
    /// The client's side, then the server's.
    sockets: [Socket; 2],
    /// Whether each side has shut down its writing.
    ended: [bool; 2],
    server: SocketAddr,
}

pub fn start() -> io::Result<Handle> {
    let poller = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
    let (listeners, new_listeners) = channel();
    let relay = Relay {
        poller: Arc::clone(&poller),
        new_listeners,
        listeners: HashMap::default(),
        pairs: HashMap::default(),
        chunk: vec![0; CHUNK_BYTES],
        reported: HashSet::new(),
    };
    thread::Builder::new().spawn(move || {
        let Err(error) = relay.run();
        eprintln!("The link's gateway stopped: {error}");
    })?;
    Ok(Handle { poller, listeners })
}

impl Handle {
    /// No connection may reach the listener before this returns.
    pub fn serve(&self, listener: Socket) -> io::Result<()> {
        listener.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        watch(&self.poller, &listener, listener.as_raw_fd())?;
        self.listeners.send(listener).map_err(io::Error::other)
    }
}

impl Relay {
    fn run(mut self) -> io::Result<std::convert::Infallible> {
        let mut events = Vec::with_capacity(256);
        let mut unfinished: Vec<RawFd> = Vec::new();
        loop {
            let timeout = (!unfinished.is_empty()).then(Timespec::default);
            match epoll::wait(&*self.poller, spare_capacity(&mut events), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            let new = self.new_listeners.try_iter();
            self.listeners
                .extend(new.map(|listener| (listener.as_raw_fd(), listener)));
            unfinished.extend(events.drain(..).map(|event| event.data.u64() as RawFd));
            unfinished.sort_unstable();
            unfinished.dedup();
            unfinished.retain(|&key| self.accept(key) || self.advance(key));
        }
    }

    /// Takes one connection, if `key` is a listener that has one.
    fn accept(&mut self, key: RawFd) -> bool {
        let Some(listener) = self.listeners.get(&key) else {
            return false;
        };
        match rustix::net::accept_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC) {
            Ok(client) => {
                if let Err(error) = self.connect(client.into()) {
                    self.report_once("make a connection", &error);
                }
                true
            }
            Err(Errno::AGAIN) => false,
            Err(Errno::CONNABORTED | Errno::INTR) => true,
            Err(error) => {
                self.report_once("take a connection", &error.into());
                false
            }
        }
    }

    fn connect(&mut self, client: Socket) -> io::Result<()> {
        let address = client.local_addr()?.as_socket();
        let address = real_address(address.ok_or(ErrorKind::AddrNotAvailable)?);
        let server = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        server.set_tcp_nodelay(true)?;
        match server.connect(&address.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => {
                client.set_linger(Some(Duration::ZERO))?;
                return Err(error);
            }
            _ => {}
        }
        let key = client.as_raw_fd();
        watch(&self.poller, &client, key)?;
        watch(&self.poller, &server, key)?;
        let pair = Pair {
            sockets: [client, server],
            ended: [false; 2],
            server: address,
        };
        self.pairs.insert(key, pair);
        Ok(())
    }

    /// Moves a pair's bytes, and says whether more could move at once.
    fn advance(&mut self, key: RawFd) -> bool {
        let Some(pair) = self.pairs.get_mut(&key) else {
            return false;
        };
        let up = pair.pump(0, &mut self.chunk);
        // What a server said before it stopped listening still has to reach the client.
        let down = pair.pump(1, &mut self.chunk);
        match (up, down) {
            (Ok(up), Ok(down)) if pair.ended != [true; 2] => return up || down,
            (Ok(_), Ok(_)) => {}
            (Err(error), _) | (_, Err(error)) => {
                for socket in &pair.sockets {
                    let _ = socket.set_linger(Some(Duration::ZERO));
                }
                if ![Errno::CONNRESET, Errno::PIPE, Errno::NOTCONN].contains(&error) {
                    let what = format!("reach {}", pair.server);
                    self.report_once(&what, &error.into());
                }
            }
        }
        self.pairs.remove(&key);
        false
    }

    fn report_once(&mut self, what: &str, error: &io::Error) {
        if self.reported.insert(error.kind()) {
            eprintln!("The link's gateway cannot {what}: {error}");
        }
    }
}

impl Pair {
    /// Relays bytes from one side to the other. Gives true if it stopped at `MAX_CHUNKS_AT_ONCE`.
    fn pump(&mut self, side: usize, chunk: &mut [u8]) -> rustix::io::Result<bool> {
        let (from, to) = (&self.sockets[side], &self.sockets[1 - side]);
        if self.ended[side] {
            return Ok(false);
        }
        for _ in 0..MAX_CHUNKS_AT_ONCE {
            // At end-of-file, the empty send fails with EAGAIN while `to` is still connecting. That
            // delays the shutdown, which would abort the connect.
            let moved = recv(from, &mut *chunk, RecvFlags::PEEK)
                .and_then(|(length, _)| send(to, &chunk[..length], SendFlags::NOSIGNAL));
            match moved {
                Ok(0) => {
                    self.ended[side] = true;
                    return to
                        .shutdown(Shutdown::Write)
                        .map(|()| false)
                        .or(Err(Errno::NOTCONN));
                }
                Ok(sent) => recv(from, &mut chunk[..sent], RecvFlags::TRUNC)?,
                Err(Errno::AGAIN) => return Ok(false),
                Err(error) => return Err(error),
            };
        }
        Ok(true)
    }
}

fn watch(poller: &OwnedFd, socket: &Socket, key: RawFd) -> io::Result<()> {
    let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
    Ok(epoll::add(
        poller,
        socket,
        EventData::new_u64(key as u64),
        events,
    )?)
}
