//! Opens a connection to a back end.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use highwater_http::{Refusal, Status};
use highwater_io::{Socket, now, sleep_until, timeout_at};
use highwater_transport::ClientStream;
use highwater_transport::tls::Protocol;
use socket2::{SockAddr, Type};

use super::failure::is_shortage;
use super::resolve::Addresses;
use super::{Failure, FailureKind};
use crate::config::{BackendConfig, Endpoint};

/// An address that could not be reached is tried last for this long.
const FAIL_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause between attempts on a full Unix socket doubles, between these.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(64);

const UNREACHABLE: Refusal = Refusal::new(Status::BAD_GATEWAY, "cannot connect to the back end");
const TOO_SLOW: Refusal = Refusal::new(
    Status::GATEWAY_TIMEOUT,
    "cannot connect to the back end within the connect timeout",
);

/// The addresses to try, in order. Empty for a back end that has no host name.
pub async fn resolve(
    addresses: &Addresses,
    config: &BackendConfig,
    deadline: Instant,
) -> Result<Vec<SocketAddr>, Failure> {
    match &config.endpoint {
        Endpoint::Name(host, port) => within(deadline, addresses.candidates(host, *port)).await,
        _ => Ok(Vec::new()),
    }
}

/// Returns the stream, and the one of `candidates` that it leads to. TLS offers `protocols`.
pub async fn connect(
    addresses: &Addresses,
    config: &BackendConfig,
    candidates: &[SocketAddr],
    protocols: &[Protocol],
    deadline: Instant,
) -> Result<(ClientStream, Option<SocketAddr>), Failure> {
    let connected = async {
        let (socket, address) = match &config.endpoint {
            Endpoint::Ip(address) => (open((*address).into()).await?, None),
            Endpoint::Unix(path) => (open_unix(SockAddr::unix(path)?).await?, None),
            Endpoint::Name(..) => open_any(addresses, candidates, deadline).await?,
            Endpoint::Program => return Err(io::ErrorKind::Unsupported.into()),
        };
        let stream = match &config.tls {
            Some(client) => {
                ClientStream::secure(socket, client.session_offering(protocols)?).await?
            }
            None => ClientStream::plain(socket),
        };
        Ok((stream, address))
    };
    within(deadline, connected).await
}

pub async fn within<T>(
    deadline: Instant,
    step: impl Future<Output = io::Result<T>>,
) -> Result<T, Failure> {
    let outcome = timeout_at(deadline, step).await;
    let outcome = outcome.ok_or(Failure::new(TOO_SLOW, FailureKind::Unreachable))?;
    outcome.map_err(|error| Failure::unsent(UNREACHABLE, FailureKind::Unreachable, error))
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
        pause = MAX_PAUSE.min(pause * 2);
    }
}

/// Tries each address in turn, with an equal share of the time that is left.
async fn open_any(
    addresses: &Addresses,
    candidates: &[SocketAddr],
    deadline: Instant,
) -> io::Result<(Socket, Option<SocketAddr>)> {
    let mut error = io::Error::other("its name has no address");
    for (index, &address) in candidates.iter().enumerate() {
        let share = (deadline - now()) / (candidates.len() - index) as u32;
        let opened = timeout_at(now() + share, open(address.into())).await;
        match opened {
            Some(Ok(socket)) => {
                addresses.on_connect(address);
                return Ok((socket, Some(address)));
            }
            // Another address's refusal says more: this one may be of a family that we lack.
            Some(Err(shortage)) if is_shortage(&shortage) => {
                error = if index == 0 { shortage } else { error };
                continue;
            }
            Some(Err(refused)) => error = refused,
            None => error = io::ErrorKind::TimedOut.into(),
        }
        addresses.avoid(address, FAIL_TIMEOUT);
    }
    Err(error)
}
