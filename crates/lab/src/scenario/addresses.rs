//! The addresses that a group's visitors come from.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

/// Ranges of addresses, each as its first address and its length.
#[derive(Clone)]
pub struct Addresses(Vec<(IpAddr, u64)>);

impl Addresses {
    /// Reads addresses and networks, such as `127.0.0.9` and `127.2.0.0/24`.
    pub fn parse(items: &[String]) -> Result<Self, String> {
        let range = |item: &String| {
            let network = item.parse().or(item.parse::<IpAddr>().map(IpNet::from));
            network.map(hosts).map_err(|_| {
                format!(
                    "{item:?} is not \"per-visitor\", an address, or a network such as 127.2.0.0/24"
                )
            })
        };
        items.iter().map(range).collect::<Result<_, _>>().map(Self)
    }

    /// Part `index` of `count` equal parts of a network, so that groups share no address.
    pub fn part_of(network: Ipv4Net, index: usize, count: usize) -> Self {
        let (first, length) = hosts(network.into());
        let length = (length / count as u64).max(1);
        Self(vec![(add(first, length * index as u64), length)])
    }

    /// After the last address comes the first.
    pub fn nth(&self, number: u64) -> IpAddr {
        let mut offset = number % self.0.iter().map(|(_, length)| length).sum::<u64>();
        for &(first, length) in &self.0 {
            if offset < length {
                return add(first, offset);
            }
            offset -= length;
        }
        unreachable!("the offset is below the sum of the lengths")
    }

    /// The first and the last address of each range.
    pub fn bounds(&self) -> impl Iterator<Item = IpAddr> {
        (self.0.iter()).flat_map(|&(first, length)| [first, add(first, length - 1)])
    }
}

/// Leaves out an IPv4 network's own address and its broadcast address.
fn hosts(network: IpNet) -> (IpAddr, u64) {
    let host_bits = network.max_prefix_len() - network.prefix_len();
    let length = 1 << host_bits.min(32);
    match network {
        IpNet::V4(_) if length > 2 => (add(network.network(), 1), length - 2),
        _ => (network.network(), length),
    }
}

fn add(address: IpAddr, offset: u64) -> IpAddr {
    match address {
        IpAddr::V4(address) => Ipv4Addr::from(address.to_bits() + offset as u32).into(),
        IpAddr::V6(address) => Ipv6Addr::from(address.to_bits() + u128::from(offset)).into(),
    }
}
