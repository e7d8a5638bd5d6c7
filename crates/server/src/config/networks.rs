//! A set of clients by their addresses: who is allowed, denied or trusted.

use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks {
    /// Sorted, and no two overlap.
    networks: Vec<IpNet>,
    has_unix: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Network {
    Ip(IpNet),
    /// Whoever can connect to one of our Unix sockets.
    Unix,
}

impl Networks {
    pub fn iter(&self) -> impl Iterator<Item = &IpNet> {
        self.networks.iter()
    }

    /// `None` is a client on a Unix socket.
    #[inline]
    pub fn has(&self, client: Option<IpAddr>) -> bool {
        let Some(client) = client.map(|client| client.to_canonical()) else {
            return self.has_unix;
        };
        let after = self.networks.partition_point(|net| net.network() <= client);
        self.networks[..after]
            .last()
            .is_some_and(|net| net.contains(&client))
    }
}

impl FromIterator<Network> for Networks {
    fn from_iter<I: IntoIterator<Item = Network>>(given: I) -> Self {
        let (mut networks, mut has_unix) = (Vec::new(), false);
        for network in given {
            match network {
                Network::Ip(network) => networks.push(network),
                Network::Unix => has_unix = true,
            }
        }
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_by_key(IpNet::network);
        Self { networks, has_unix }
    }
}

impl Network {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let alone = |_| text.parse::<IpAddr>().map(IpNet::from);
        match text.parse().or_else(alone) {
            // No client would ever match it.
            Ok(network) if network.addr() != network.addr().to_canonical() => {
                Err("give an IPv4 address in its own form, without ::ffff:")
            }
            Ok(network) => Ok(Self::Ip(network)),
            Err(_) if text == "unix" => Ok(Self::Unix),
            Err(_) => Err("give an address, a network such as 10.0.0.0/8, or unix"),
        }
    }
}
