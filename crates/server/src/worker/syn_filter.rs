//! Has the kernel drop a share of the SYNs for one address, and never a later packet.
//!
//! Newer kernels allow a filter on a TCP socket only with `CAP_NET_ADMIN`, and every accepted socket
//! would inherit it. So under overload one more listener joins the address's `SO_REUSEPORT` group, a
//! sink that takes no connection, and the group steers the excess there. A handshake that has begun
//! stays with its own listener.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use highwater_io::tcp;
use socket2::{Domain, SockRef, Socket, Type};

use crate::config::{Dispatch, Model, Networks};

/// One listener's part of its address's SYN filter.
#[derive(Clone)]
pub struct SynFilter {
    group: Arc<Mutex<Group>>,
    index: usize,
}

struct Group {
    /// Bound from the start, while the process still may. It listens only while a share is below 1.
    sink: Socket,
    /// Each listener's admit ratio: the share of its SYNs that are let in.
    shares: Vec<f64>,
    /// The sink's count of drops when it was last read, and each listener's part not yet taken.
    drops: u32,
    untaken: Vec<f64>,
}

impl SynFilter {
    /// A filter for each of `listeners`, which are all that listen on one TCP address, in the order
    /// in which they began to. There are none unless this user owns them and may bind the address.
    pub fn for_each(listeners: &[Arc<OwnedFd>], dispatch: &Dispatch) -> Vec<Self> {
        if dispatch.admission.is_none() || dispatch.model != Model::Event {
            return Vec::new();
        }
        Self::bind(listeners).unwrap_or_default()
    }

    fn bind(listeners: &[Arc<OwnedFd>]) -> io::Result<Vec<Self>> {
        let first = SockRef::from(listeners.first().ok_or(io::ErrorKind::NotFound)?);
        let address = first.local_addr()?;
        let sink = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        if address.domain() == Domain::IPV6 {
            sink.set_only_v6(first.only_v6()?)?;
        }
        tcp::drop_everything(sink.as_fd(), address.is_ipv6())?;
        sink.set_reuse_address(true)?;
        sink.set_reuse_port(true)?;
        first.set_reuse_port(true)?;
        sink.bind(&address)?;
        let group = Arc::new(Mutex::new(Group {
            sink,
            shares: vec![1.0; listeners.len()],
            drops: 0,
            untaken: vec![0.0; listeners.len()],
        }));
        let syn_filter = |index| Self {
            group: Arc::clone(&group),
            index,
        };
        Ok((0..listeners.len()).map(syn_filter).collect())
    }

    /// Lets in this share of the listener's SYNs, and all of the `trusted` ones. After an error it
    /// lets in all of them.
    pub fn set(&self, share: f64, trusted: &Networks) -> io::Result<()> {
        let mut group = self.lock();
        if group.shares[self.index] == share {
            return Ok(());
        }
        group.collect_drops();
        group.shares[self.index] = share;
        let outcome = group.steer(trusted);
        if outcome.is_err() {
            group.shares.fill(1.0);
            group.open();
        }
        outcome
    }

    /// The listener's SYNs that were dropped since this was last asked.
    pub fn take_drops(&self) -> u64 {
        let mut group = self.lock();
        group.collect_drops();
        let drops = group.untaken[self.index].round();
        group.untaken[self.index] -= drops;
        drops as u64
    }

    fn lock(&self) -> MutexGuard<'_, Group> {
        self.group.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Group {
    fn steer(&self, trusted: &Networks) -> io::Result<()> {
        if self.shares.iter().all(|&share| share >= 1.0) {
            self.open();
            return Ok(());
        }
        self.sink.listen(0)?;
        let exempt: Vec<_> =
            (trusted.iter().map(|net| (net.network(), net.prefix_len()))).collect();
        tcp::steer(self.sink.as_fd(), &self.shares, &exempt)
    }

    /// Should the process die first, the kernel ignores a choice of the sink that has gone.
    fn open(&self) {
        let _ = tcp::stop_steering(self.sink.as_fd());
        // This ends the listening and keeps the address.
        let _ = self.sink.shutdown(std::net::Shutdown::Read);
    }

    /// The sink has one count for all, which is divided by what each listener turns away.
    fn collect_drops(&mut self) {
        let refused: f64 = self.shares.iter().map(|share| 1.0 - share).sum();
        if refused > 0.0 {
            let total = tcp::drops(self.sink.as_fd()).unwrap_or(self.drops);
            let recent = total.wrapping_sub(std::mem::replace(&mut self.drops, total));
            for (untaken, share) in self.untaken.iter_mut().zip(&self.shares) {
                *untaken += f64::from(recent) * (1.0 - share) / refused;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    const SYNS: usize = 400;

    fn listener(address: SocketAddr) -> Socket {
        let kind = Type::STREAM.nonblocking();
        let socket = Socket::new(Domain::for_address(address), kind, None).unwrap();
        socket.set_reuse_port(true).unwrap();
        socket.bind(&address.into()).unwrap();
        socket.listen(SYNS as i32).unwrap();
        socket
    }

    /// Sends one SYN from each of many clients. Gives what each listener accepted and dropped.
    fn offer(
        address: SocketAddr,
        listeners: &[Arc<OwnedFd>],
        filters: &[SynFilter],
    ) -> [[usize; 2]; 2] {
        let mut counts = [[0; 2]; 2];
        for sent in 1..=SYNS {
            let kind = Type::STREAM.nonblocking();
            let client = Socket::new(Domain::for_address(address), kind, None).unwrap();
            let _ = client.connect(&address.into());
            while counts.as_flattened().iter().sum::<usize>() < sent {
                for (index, [accepted, dropped]) in counts.iter_mut().enumerate() {
                    *accepted += usize::from(SockRef::from(&listeners[index]).accept().is_ok());
                    *dropped += filters[index].take_drops() as usize;
                }
            }
        }
        counts
    }

    #[test]
    fn each_listener_keeps_its_own_share_until_the_filter_opens() {
        let first = listener(([127, 0, 0, 1], 0).into());
        let address = first.local_addr().unwrap().as_socket().unwrap();
        let listeners = [first, listener(address)].map(|socket| Arc::new(OwnedFd::from(socket)));
        let filters = SynFilter::bind(&listeners).unwrap();
        for thinned in [0, 1] {
            filters[thinned].set(0.25, &Networks::default()).unwrap();
            let counts = offer(address, &listeners, &filters);
            let ([kept, dropped], other) = (counts[thinned], counts[1 - thinned]);
            assert!(kept > 10 && dropped > kept, "{counts:?}");
            assert!(other[0] > SYNS / 4 && other[1] == 0, "{counts:?}");

            filters[thinned].set(1.0, &Networks::default()).unwrap();
            let [first, second] = offer(address, &listeners, &filters);
            assert_eq!(first[0] + second[0], SYNS);
        }
    }

    #[test]
    fn no_syn_of_a_trusted_network_is_dropped() {
        for (own, trusted, is_exempt) in [
            ("127.0.0.1:0", "10.0.0.0/8 127.0.0.0/9 2001:db8::/32", true),
            ("127.0.0.1:0", "0.0.0.0/0", true),
            ("127.0.0.1:0", "127.0.0.2 ::/0", false),
            ("[::1]:0", "10.0.0.0/8 ::1", true),
            ("[::1]:0", "0.0.0.0/0 ::2/127", false),
        ] {
            let own: SocketAddr = own.parse().unwrap();
            if std::net::TcpListener::bind(own).is_err() {
                continue;
            }
            let first = listener(own);
            let address = first.local_addr().unwrap().as_socket().unwrap();
            let listeners = [first, listener(address)].map(|it| Arc::new(OwnedFd::from(it)));
            let filters = SynFilter::bind(&listeners).unwrap();
            let parse = |text| crate::config::Network::parse(text).unwrap();
            let networks = trusted.split(' ').map(parse).collect();
            filters[1].set(0.25, &networks).unwrap();
            let [_, [kept, dropped]] = offer(address, &listeners, &filters);
            assert!(
                kept > 10 && (dropped == 0) == is_exempt,
                "{trusted}: {dropped}"
            );
        }
    }
}
