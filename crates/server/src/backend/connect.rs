//! Opens a connection to a back end. Names are resolved on helper threads, and again as they age.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use highwater_http::{Refusal, Status};
use highwater_io::{Helpers, Socket, now, sleep_until, timeout_at};
use highwater_transport::Stream;
use socket2::{SockAddr, Type};

use super::{Backend, Blame, Failure, lock};
use crate::config::{Endpoint, Upstream};

/// The C library's resolver does not tell a record's own lifetime.
const NAME_LIFETIME: Duration = Duration::from_secs(30);
/// The lifetime of addresses none of which could be reached.
const DOUBTED_LIFETIME: Duration = Duration::from_secs(1);
/// The pause between attempts on a full Unix socket doubles, between these.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);

const UNREACHABLE: Refusal = Refusal::new(Status::BAD_GATEWAY, "cannot connect to the back end");
const TOO_SLOW: Refusal = Refusal::new(
    Status::GATEWAY_TIMEOUT,
    "cannot connect to the back end within the connect timeout",
);

static RESOLVERS: LazyLock<Helpers> = LazyLock::new(|| Helpers::new("resolver", 4));

/// What a back end's name stands for.
#[derive(Default)]
pub struct Addresses(Mutex<Option<Resolved>>);

struct Resolved {
    /// The one that last worked comes first.
    all: Vec<SocketAddr>,
    stale_at: Instant,
}

pub async fn connect(
    backend: &Arc<Backend>,
    upstream: &Upstream,
    timeout: Duration,
) -> Result<Stream, Failure> {
    let deadline = now() + timeout;
    let connected = timeout_at(deadline, async {
        let socket = match &upstream.endpoint {
            Endpoint::Ip(address) => open((*address).into()).await?,
            Endpoint::Unix(path) => open_unix(SockAddr::unix(path)?).await?,
            Endpoint::Name(host, port) => open_by_name(backend, host, *port, deadline).await?,
            Endpoint::Program => return Err(io::ErrorKind::Unsupported.into()),
        };
        match &upstream.tls {
            Some(client) => Stream::secure(socket, client.session()?).await,
            None => Ok(Stream::plain(socket)),
        }
    });
    match connected.await {
        Some(Ok(stream)) => Ok(stream),
        Some(Err(error)) => Err(Failure::new(UNREACHABLE, Blame::Unreachable).because(Some(error))),
        None => Err(Failure::new(TOO_SLOW, Blame::Unreachable)),
    }
}

async fn open(address: SockAddr) -> io::Result<Socket> {
    let socket = socket2::Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
    }
    Socket::connect(socket, &address).await
}

/// Where TCP would send its SYN again, a Unix socket whose listen queue is full fails with `EAGAIN`
/// (connect(2)), and no event tells when it has room.
async fn open_unix(address: SockAddr) -> io::Result<Socket> {
    let mut pause = FIRST_PAUSE;
    loop {
        match open(address.clone()).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
        sleep_until(now() + pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn open_by_name(
    backend: &Arc<Backend>,
    host: &str,
    port: u16,
    deadline: Instant,
) -> io::Result<Socket> {
    let addresses = addresses_of(backend, host, port).await?;
    let mut error = io::Error::other("its name has no address");
    for (index, &address) in addresses.iter().enumerate() {
        let share = (deadline - now()) / (addresses.len() - index) as u32;
        match timeout_at(now() + share, open(address.into())).await {
            Some(Ok(socket)) => {
                backend
                    .addresses
                    .change(|known| known.all.sort_by_key(|other| *other != address));
                return Ok(socket);
            }
            Some(Err(refused)) => error = refused,
            None => error = io::ErrorKind::TimedOut.into(),
        }
    }
    let soon = now() + DOUBTED_LIFETIME;
    backend
        .addresses
        .change(|known| known.stale_at = known.stale_at.min(soon));
    Err(error)
}

/// Stale addresses serve while new ones are fetched, and stay if the resolver fails.
async fn addresses_of(
    backend: &Arc<Backend>,
    host: &str,
    port: u16,
) -> io::Result<Vec<SocketAddr>> {
    let refresh = || resolve(Arc::clone(backend), host.to_owned(), port);
    let known = backend.addresses.change(|known| {
        if now() >= known.stale_at {
            known.stale_at = now() + NAME_LIFETIME;
            let refreshed = refresh();
            highwater_io::spawn(async { drop(refreshed.await) });
        }
        known.all.clone()
    });
    match known {
        Some(addresses) => Ok(addresses),
        None => refresh().await,
    }
}

async fn resolve(backend: Arc<Backend>, host: String, port: u16) -> io::Result<Vec<SocketAddr>> {
    let lookup = move || (host, port).to_socket_addrs().map(Vec::from_iter);
    let all = RESOLVERS.run(lookup).await?;
    *lock(&backend.addresses.0) = Some(Resolved {
        all: all.clone(),
        stale_at: now() + NAME_LIFETIME,
    });
    Ok(all)
}

impl Addresses {
    fn change<T>(&self, change: impl FnOnce(&mut Resolved) -> T) -> Option<T> {
        lock(&self.0).as_mut().map(change)
    }
}
