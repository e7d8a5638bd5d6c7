//! Opens connections to one server, without running out of ports.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use highwater_io::Socket;
use highwater_transport::{ClientStream, tls};
use socket2::{SockAddr, Type};

use super::Failure;
use crate::schedule::Shard;

/// How many loopback addresses one connector takes in turn. The kernel's search for a port slows
/// down once half of an address's 28,000 are taken, and a closed connection keeps its port for
/// up to a minute.
const LOOPBACK_SOURCES: u32 = 1024;
/// So many connectors fill 127.1.0.0/16, which is all that a link gives its client. More share it.
const LOOPBACK_BLOCKS: u32 = (1 << 16) / LOOPBACK_SOURCES;
/// A run that needs no more connections than this comes from the usual address, which is the one
/// that a server's access rules expect.
const FROM_THE_USUAL_ADDRESS: u64 = 4096;
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Where and how to connect.
#[derive(Clone)]
pub struct Target {
    pub address: SockAddr,
    pub tls: Option<tls::Client>,
    /// The local addresses to take in turn. With none, a loopback target gets many.
    pub sources: Vec<IpAddr>,
    pub close_with_reset: bool,
    /// Turns Nagle's algorithm off. A connection that makes a single write can save the call.
    pub no_delay: bool,
    pub receive_buffer_bytes: Option<usize>,
}

impl Target {
    pub fn new(address: SockAddr) -> Self {
        Self {
            address,
            tls: None,
            sources: Vec::new(),
            close_with_reset: false,
            no_delay: true,
            receive_buffer_bytes: None,
        }
    }

    /// Of a name with several addresses, the first that takes a connection, IPv4 before IPv6.
    /// It blocks.
    pub fn resolve(host: &str, port: u16) -> Result<SockAddr> {
        let failed = || format!("cannot resolve {host}");
        let mut addresses: Vec<_> = (host, port)
            .to_socket_addrs()
            .with_context(failed)?
            .collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        addresses.dedup();
        let answers = |address: &&SocketAddr| {
            addresses.len() == 1 || TcpStream::connect_timeout(address, PROBE_TIMEOUT).is_ok()
        };
        let address = addresses.iter().find(answers).or(addresses.first());
        Ok((*address.with_context(failed)?).into())
    }
}

/// Opens one thread's connections to a [`Target`].
pub struct Connector {
    target: Target,
    shard: Shard,
    opened: Cell<u64>,
}

impl Connector {
    /// The shard decides which loopback addresses it uses.
    pub fn new(target: Target, shard: Shard) -> Self {
        Self {
            target,
            shard,
            opened: Cell::new(0),
        }
    }

    /// Ends with the TCP handshake.
    pub async fn connect(&self) -> Result<Socket, Failure> {
        self.connect_from(None).await
    }

    /// As [`Self::connect`], from `source` in place of the target's own choice of address.
    pub async fn connect_from(&self, source: Option<IpAddr>) -> Result<Socket, Failure> {
        let socket = self.socket(source).map_err(Failure::connecting)?;
        Socket::connect(socket, &self.target.address)
            .await
            .map_err(Failure::connecting)
    }

    /// Makes the TLS handshake, if the target has TLS.
    pub async fn secure(&self, socket: Socket) -> Result<ClientStream, Failure> {
        let Some(client) = &self.target.tls else {
            return Ok(ClientStream::plain(socket));
        };
        let handshake = async { ClientStream::secure(socket, client.session()?).await };
        Box::pin(handshake)
            .await
            .map_err(|error| Failure::transferring(&error))
    }

    fn socket(&self, source: Option<IpAddr>) -> io::Result<socket2::Socket> {
        let target = &self.target;
        let socket =
            socket2::Socket::new(target.address.domain(), Type::STREAM.nonblocking(), None)?;
        if let Some(bytes) = target.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        let Some(peer) = target.address.as_socket() else {
            return Ok(socket);
        };
        if target.no_delay {
            socket.set_tcp_nodelay(true)?;
        }
        if target.close_with_reset {
            socket.set_linger(Some(Duration::ZERO))?;
        }
        if let Some(source) = source.or_else(|| self.next_source(peer.ip())) {
            highwater_io::tcp::bind_address_no_port(socket.as_fd())?;
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        Ok(socket)
    }

    fn next_source(&self, peer: IpAddr) -> Option<IpAddr> {
        let turn = self.opened.replace(self.opened.get() + 1);
        let chosen = &self.target.sources;
        if !chosen.is_empty() {
            return Some(chosen[turn as usize % chosen.len()]);
        }
        let usual = FROM_THE_USUAL_ADDRESS / u64::from(self.shard.count);
        (peer.is_ipv4() && peer.is_loopback() && turn >= usual).then(|| {
            let block = u32::from(Ipv4Addr::new(127, 1, 0, 0))
                + self.shard.index % LOOPBACK_BLOCKS * LOOPBACK_SOURCES;
            Ipv4Addr::from(block + turn as u32 % LOOPBACK_SOURCES).into()
        })
    }
}
