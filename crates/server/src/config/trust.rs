//! Whose word is taken for who a client is.

use std::net::IpAddr;

use highwater_http::forwarded::Field;
use ipnet::IpNet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trust {
    pub proxies: Vec<Proxies>,
    pub field: Field,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proxies {
    Network(IpNet),
    /// Whoever can connect to one of our Unix sockets.
    Unix,
}

impl Trust {
    /// `peer` is `None` on a Unix socket.
    #[inline]
    pub fn covers(&self, peer: Option<IpAddr>) -> bool {
        self.proxies.iter().any(|proxies| match proxies {
            Proxies::Network(network) => {
                peer.is_some_and(|peer| network.contains(&peer.to_canonical()))
            }
            Proxies::Unix => peer.is_none(),
        })
    }
}

impl Proxies {
    pub fn parse(text: &str) -> Result<Self, String> {
        let alone = |_| text.parse().map(|address: IpAddr| address.into());
        match text.parse().or_else(alone) {
            Ok(network) => Ok(Self::Network(network)),
            Err(_) if text == "unix" => Ok(Self::Unix),
            Err(_) => Err("give an address, a network such as 10.0.0.0/8, or unix".into()),
        }
    }
}

pub fn forwarded_field(text: &str) -> Result<Field, String> {
    match text.to_ascii_lowercase().as_str() {
        "x-forwarded-for" => Ok(Field::XForwardedFor),
        "forwarded" => Ok(Field::Forwarded),
        _ => Err("give x-forwarded-for or forwarded".into()),
    }
}
