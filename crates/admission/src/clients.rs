//! A limit on the connections of one client. It holds an entry only while one of them is open.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;

#[derive(Debug, Default)]
pub struct Clients {
    open: HashMap<IpAddr, usize>,
}

impl Clients {
    /// Counts a connection, unless its client has `limit` already.
    pub fn admit(&mut self, address: IpAddr, limit: NonZeroUsize) -> bool {
        let open = self.open.entry(client_of(address)).or_default();
        let has_room = *open < limit.get();
        *open += usize::from(has_room);
        has_room
    }

    pub fn release(&mut self, address: IpAddr) {
        if let Entry::Occupied(mut open) = self.open.entry(client_of(address)) {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }
}

/// An IPv6 host may take any address of its /64, so those count as one.
pub fn client_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_of_one_client_share_its_limit() {
        for (first, second, is_same_client) in [
            ("192.0.2.1", "192.0.2.2", false),
            ("192.0.2.1", "::ffff:192.0.2.1", true),
            ("::ffff:192.0.2.1", "::ffff:192.0.2.2", false),
            ("2001:db8::1", "2001:db8::2", true),
            ("2001:db8::1", "2001:db8:0:1::1", false),
        ] {
            let (first, second) = (first.parse().unwrap(), second.parse().unwrap());
            let mut clients = Clients::default();
            assert!(clients.admit(first, NonZeroUsize::MIN));
            assert_eq!(clients.admit(second, NonZeroUsize::MIN), !is_same_client);
            clients.release(first);
            assert_eq!(clients.open.len(), usize::from(!is_same_client));
            assert!(clients.admit(first, NonZeroUsize::MIN));
        }
    }
}
