//! Who is at the other end, and its place under `--max-conns-per-client`.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use highwater_admission::Clients;

use crate::call::Origin;

/// One table for all workers, since a client's connections are spread over them.
static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);

pub struct Peer {
    /// `None` on a Unix socket.
    pub address: Option<IpAddr>,
    pub is_secure: bool,
    holds_place: bool,
}

impl Peer {
    #[inline]
    pub fn origin(&self) -> Origin {
        Origin {
            client: self.address,
            is_secure: self.is_secure,
            ..Origin::default()
        }
    }

    /// `None` if the client has `limit` connections already.
    #[inline]
    pub fn admit(address: Option<IpAddr>, limit: Option<NonZeroUsize>) -> Option<Self> {
        let Some((client, limit)) = address.zip(limit) else {
            return Some(Self {
                address,
                is_secure: false,
                holds_place: false,
            });
        };
        clients().admit(client, limit).then(|| Self {
            address,
            is_secure: false,
            holds_place: true,
        })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(client) = self.address.filter(|_| self.holds_place) {
            clients().release(client);
        }
    }
}

fn clients() -> MutexGuard<'static, Clients> {
    CLIENTS.lock().unwrap_or_else(PoisonError::into_inner)
}
