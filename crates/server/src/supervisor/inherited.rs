//! Listening sockets that another process opened, and which configured address each is for.

use std::net::SocketAddr;
use std::path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use socket2::Socket;

use crate::config::Address;

/// The sockets of one address.
pub struct Inherited {
    pub address: Address,
    pub label: Label,
    pub sockets: Vec<Socket>,
}

/// What a successor needs to know about an address and cannot learn from its sockets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Label {
    /// The address as it was configured, which for port 0 is not the one in use.
    pub asked: String,
    /// From socket activation: systemd keeps it open after the server exits.
    pub is_systemds: bool,
    pub is_admins: bool,
}

impl Inherited {
    pub fn new(socket: Socket, label: Label) -> anyhow::Result<Self> {
        let local = socket.local_addr()?;
        let unix = || Some(Address::Unix(local.as_pathname()?.into()));
        let address = local.as_socket().map(Address::Tcp).or_else(unix);
        Ok(Self {
            address: address.context("one has neither an IP address nor a path")?,
            label,
            sockets: vec![socket],
        })
    }

    pub fn from_systemd(socket: Socket) -> anyhow::Result<Self> {
        socket.set_nonblocking(true)?;
        let label = Label {
            is_systemds: true,
            ..Label::default()
        };
        Self::new(socket, label)
    }

    /// Whether this is just what binding `address` would give.
    pub fn is_for(&self, address: &Address) -> bool {
        match (&self.address, address) {
            (Address::Unix(ours), Address::Unix(wanted)) => {
                path::absolute(ours).ok() == path::absolute(wanted).ok()
            }
            _ => self.address == *address || self.label.asked == address.to_string(),
        }
    }

    /// Whether both are every interface at one port, in whichever family. `ListenStream=80` gives
    /// one IPv6 socket for what we would bind as two.
    pub fn is_like(&self, address: &Address) -> bool {
        wildcard_port(&self.address).is_some_and(|port| wildcard_port(address) == Some(port))
    }

    pub fn takes_both_families(&self) -> bool {
        self.sockets[0].only_v6().is_ok_and(|only| !only)
    }
}

fn wildcard_port(address: &Address) -> Option<u16> {
    let is_wildcard = |address: &SocketAddr| address.ip().is_unspecified();
    match address {
        Address::Tcp(address) if is_wildcard(address) => Some(address.port()),
        _ => None,
    }
}

/// Removes and returns the first that matches.
pub fn take(all: &mut Vec<Inherited>, is_wanted: impl Fn(&Inherited) -> bool) -> Option<Inherited> {
    Some(all.remove(all.iter().position(is_wanted)?))
}
