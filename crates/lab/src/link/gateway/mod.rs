//! Reaches servers that are outside the link's namespaces.
//!
//! An ordinary user cannot inject packets into the machine's own network. So connections end at the
//! far side of the link, in a namespace that accepts every address, and the gateway relays their
//! bytes to the real address. The relay threads stay in the machine's namespace. [`PortForwarder`]
//! runs in the far side's, where it opens the sockets that face the client.

mod datagrams;
mod streams;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::thread;

use anyhow::Result;
use highwater_io::tun;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Socket, Type};

use super::end::{SERVER_V4, SERVER_V6, ServerEnd};
use super::packet::{Packet, UDP};
use super::spec::Spec;

/// Opens each port of the far side just before the first packet for it arrives.
pub struct PortForwarder {
    namespace: File,
    /// Each port, and whether it is IPv4's.
    listening: HashSet<(u16, bool)>,
    streams: streams::Handle,
    datagrams: datagrams::Handle,
    has_warned: bool,
}

/// Starts the gateway in the calling thread's namespace, and makes the far side.
pub fn start(spec: &Spec) -> Result<(ServerEnd, PortForwarder)> {
    let make_far_side = || -> Result<_> {
        let end = ServerEnd::for_gateway(spec)?;
        Ok((end, File::open("/proc/thread-self/ns/net")?))
    };
    let made = thread::scope(|scope| scope.spawn(make_far_side).join());
    let (end, namespace) = made.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    let ports = PortForwarder {
        namespace,
        listening: HashSet::new(),
        streams: streams::start()?,
        datagrams: datagrams::start()?,
        has_warned: false,
    };
    Ok((end, ports))
}

impl PortForwarder {
    /// Moves the calling thread to the far side.
    pub fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(
            self.namespace.as_fd(),
            Some(LinkNameSpaceType::Network),
        )?)
    }

    pub fn prepare_for(&mut self, frame: &[u8]) {
        let Some(packet) = Packet::parse(&frame[tun::HEADER_BYTES..]) else {
            return;
        };
        let opened = match &packet.segment {
            Some(segment) if segment.is_syn() => self.listen(packet.destination),
            None if packet.protocol == UDP && packet.destination.port() != 0 => {
                self.datagrams.open(packet.source, packet.destination)
            }
            _ => Ok(()),
        };
        if let Err(error) = opened
            && !std::mem::replace(&mut self.has_warned, true)
        {
            eprintln!("The link cannot relay to {}: {error}", packet.destination);
        }
    }

    fn listen(&mut self, address: SocketAddr) -> io::Result<()> {
        let port = (address.port(), address.is_ipv4());
        if self.listening.contains(&port) {
            return Ok(());
        }
        let listener = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        let any: IpAddr = match address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => {
                listener.set_only_v6(true)?;
                Ipv6Addr::UNSPECIFIED.into()
            }
        };
        listener.set_tcp_nodelay(true)?;
        listener.bind(&SocketAddr::new(any, address.port()).into())?;
        listener.listen(i32::MAX)?;
        self.streams.serve(listener)?;
        self.listening.insert(port);
        Ok(())
    }
}

/// The address on this machine for one behind the link: `SERVER_V4` and `SERVER_V6` mean loopback.
fn real_address(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(SERVER_V4) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(SERVER_V6) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
