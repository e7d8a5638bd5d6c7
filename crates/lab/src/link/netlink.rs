//! Requests to the kernel about the network namespace in which they were opened: its interfaces
//! and routes (rtnetlink(7)), and the state of its sockets (sock_diag(7)).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, netdevice, netlink,
    recv, send, socket_with,
};

use super::packet::TCP;
use crate::results::TcpState;

const HEADER_BYTES: usize = 16;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
/// `NLM_F_ACK`, and that with `NLM_F_CREATE`.
const CHANGE: u16 = 4;
const CREATE: u16 = 0x404;

/// What becomes of packets for a network.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// They leave by the interface.
    Out = 1,
    /// They are this namespace's own.
    Local = 2,
    Unreachable = 7,
}

pub struct Routing(OwnedFd);

impl Routing {
    pub fn open() -> io::Result<Self> {
        open(None).map(Self)
    }

    pub fn index_of(&self, interface: &str) -> io::Result<u32> {
        Ok(netdevice::name_to_index(&self.0, interface)?)
    }

    pub fn bring_up(&self, index: u32, mtu: u32, queue_packets: u32) -> io::Result<()> {
        const RTM_NEWLINK: u16 = 16;
        const IFF_UP: u32 = 1;
        const IFLA_MTU: u16 = 4;
        const IFLA_TXQLEN: u16 = 13;
        let mut body = [0, index, IFF_UP, IFF_UP].map(u32::to_ne_bytes).concat();
        attribute(&mut body, IFLA_MTU, &mtu.to_ne_bytes());
        attribute(&mut body, IFLA_TXQLEN, &queue_packets.to_ne_bytes());
        ask(&self.0, RTM_NEWLINK, CHANGE, &body).map(drop)
    }

    pub fn add_address(&self, index: u32, address: IpAddr, prefix: u8) -> io::Result<()> {
        const RTM_NEWADDR: u16 = 20;
        const IFA_F_NODAD: u8 = 2;
        const IFA_LOCAL: u16 = 2;
        let mut body = [
            [family(address), prefix, IFA_F_NODAD, 0],
            index.to_ne_bytes(),
        ]
        .concat();
        attribute(&mut body, IFA_LOCAL, &octets(address));
        ask(&self.0, RTM_NEWADDR, CREATE, &body).map(drop)
    }

    /// Adds to the local table, which is consulted first, and where the longest prefix wins.
    pub fn add_route(
        &self,
        index: u32,
        network: IpAddr,
        prefix: u8,
        route: Route,
    ) -> io::Result<()> {
        const RTM_NEWROUTE: u16 = 24;
        const RT_TABLE_LOCAL: u8 = 255;
        const RTPROT_STATIC: u8 = 4;
        const RT_SCOPE_HOST: u8 = 254;
        const RTA_DST: u16 = 1;
        const RTA_OIF: u16 = 4;
        let scope = if route == Route::Local {
            RT_SCOPE_HOST
        } else {
            0
        };
        let mut body = [
            [family(network), prefix, 0, 0],
            [RT_TABLE_LOCAL, RTPROT_STATIC, scope, route as u8],
            [0; 4],
        ]
        .concat();
        attribute(&mut body, RTA_DST, &octets(network));
        if route != Route::Unreachable {
            attribute(&mut body, RTA_OIF, &index.to_ne_bytes());
        }
        ask(&self.0, RTM_NEWROUTE, CREATE, &body).map(drop)
    }
}

pub struct Sockets(OwnedFd);

impl Sockets {
    pub fn open() -> io::Result<Self> {
        open(Some(netlink::SOCK_DIAG)).map(Self)
    }

    /// The state of the TCP socket that a packet from `remote` to `local` would reach. Where
    /// none is left, that is the listener.
    pub fn state(&self, local: SocketAddr, remote: SocketAddr) -> io::Result<TcpState> {
        const SOCK_DIAG_BY_FAMILY: u16 = 20;
        // An `inet_diag_req_v2`, for any state, interface and cookie.
        let mut body = [0; 56];
        body[..2].copy_from_slice(&[family(local.ip()), TCP]);
        body[4..8].fill(0xff);
        body[48..].fill(0xff);
        for (end, port_at, address_at) in [(local, 8, 12), (remote, 10, 28)] {
            let address = octets(end.ip());
            body[port_at..][..2].copy_from_slice(&end.port().to_be_bytes());
            body[address_at..][..address.len()].copy_from_slice(&address);
        }
        // Numbered as in the kernel's tcp_states.h.
        Ok(match ask(&self.0, SOCK_DIAG_BY_FAMILY, 0, &body)?[1] {
            1 => TcpState::Established,
            3 | 12 => TcpState::Opening,
            4 => TcpState::FinWait1,
            _ => TcpState::Closing,
        })
    }
}

fn open(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )?)
}

/// Gives the first four bytes of the reply's body.
fn ask(socket: &OwnedFd, kind: u16, flags: u16, body: &[u8]) -> io::Result<[u8; 4]> {
    let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
    let [kind, flags] = [kind, flags | NLM_F_REQUEST].map(u16::to_ne_bytes);
    let request = [&length[..], &kind, &flags, &[0; 8], body].concat();
    send(socket, &request, SendFlags::empty())?;
    // The kernel answers within the send, and discards what does not fit here.
    let mut reply = [0; HEADER_BYTES + 4];
    recv(socket, &mut reply, RecvFlags::DONTWAIT)?;
    let [_, _, _, _, k0, k1, .., b0, b1, b2, b3] = reply;
    match (
        u16::from_ne_bytes([k0, k1]),
        i32::from_ne_bytes([b0, b1, b2, b3]),
    ) {
        (NLMSG_ERROR, error @ ..0) => Err(io::Error::from_raw_os_error(-error)),
        _ => Ok([b0, b1, b2, b3]),
    }
}

/// Every value here is a multiple of four bytes long, so none needs padding.
fn attribute(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend((4 + value.len() as u16).to_ne_bytes());
    body.extend(kind.to_ne_bytes());
    body.extend(value);
}

fn family(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(_) => AddressFamily::INET.as_raw() as u8,
        IpAddr::V6(_) => AddressFamily::INET6.as_raw() as u8,
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
